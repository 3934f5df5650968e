"""The loss as a function of the solver's variables: column j for output k is `j * outputs + k`."""

from abc import ABC, abstractmethod

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.gram import square_of
from penreg.matrices.products import product
from penreg.solver.coordinates import swapped
from penreg.solver.sources import Source, hessian_source

# Rough seconds for a call from Python, and for an operation in a matrix product. Only their ratios
# matter: they decide when a Hessian is worth making.
CALL = 3e-5
FLOP = 1e-11


class Loss(ABC):
    """Points and gradients are rows, over `variables`, a sorted subset of the whole problem's."""

    variables: Indices
    outputs: int
    is_quadratic: bool

    @abstractmethod
    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the loss and the gradient at each point."""

    @abstractmethod
    def hessian(self, point: Floats, rough: bool = False) -> Floats:
        """Return the Hessian, or a close upper bound. `rough` allows single precision."""

    @abstractmethod
    def diagonal(self, point: Floats) -> Floats:
        """Return about the Hessian's diagonal."""

    def rounded_source(self, point: Floats) -> Source | None:
        """Return quick and rough products with the Hessian, if this loss has them."""
        return None

    def true_source(self) -> Source | None:
        """Return exact changes in the gradient, if there is a quicker way than `evaluate`."""
        return None

    @abstractmethod
    def part(self, variables: Indices, earlier: "Loss | None" = None) -> "Loss":
        """Return the whole loss with all other variables at 0. `earlier` may save work."""

    def is_worth_restricting(self, count: int) -> bool:
        """Say whether a part with this many variables would save enough to pay for its checks."""
        return 2 * count <= len(self.variables)

    def gradients_at(self, part: "Loss", points: Floats) -> Floats:
        """Return the whole loss's gradients at points of a part."""
        whole = np.zeros((len(points), len(self.variables)))
        whole[:, part.variables] = points
        return self.evaluate(whole)[1]

    @abstractmethod
    def evaluation_cost(self, count: int) -> float: ...

    @abstractmethod
    def hessian_cost(self) -> float: ...


class GramLoss(Loss):
    """Squared error from cross-products: `constant - targets @ b + b @ gram @ b / 2`."""

    is_quadratic = True

    def __init__(self, gram: Floats, targets: Floats, constant: float) -> None:
        self.gram, self.targets, self.constant = gram, targets, constant
        self.outputs = len(targets) // len(gram)
        self.variables = np.arange(len(targets))

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        if self.outputs == 1:
            gradients = product(points, self.gram.T)
        else:
            stacked = swapped(points, len(self.gram), self.outputs).reshape(-1, len(self.gram))
            gradients = swapped(product(stacked, self.gram.T), self.outputs, len(self.gram))
        gradients -= self.targets
        doubled = points[:, None] @ (gradients - self.targets)[:, :, None]
        return doubled[:, 0, 0] / 2 + self.constant, gradients

    def hessian(self, point: Floats, rough: bool = False) -> Floats:
        return (
            self.gram
            if self.outputs == 1
            else np.kron(self.gram, np.eye(self.outputs)).astype(float, copy=False)
        )

    def true_source(self) -> Source:
        return hessian_source(self.gram, self.outputs)

    def diagonal(self, point: Floats) -> Floats:
        return np.repeat(self.gram.diagonal(), self.outputs)

    def part(self, variables: Indices, earlier: Loss | None = None) -> "GramLoss":
        columns = variables[:: self.outputs] // self.outputs
        gram = square_of(self.gram, columns)
        part = GramLoss(gram, self.targets[variables], self.constant)
        part.variables = variables
        return part

    def evaluation_cost(self, count: int) -> float:
        return CALL + 2 * FLOP * self.gram.size * max(6, count * self.outputs)

    def hessian_cost(self) -> float:
        return 0.0
