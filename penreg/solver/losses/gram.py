"""Squared error from cross-products, which needs no rows."""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.gram import square_of
from penreg.solver import costs
from penreg.solver.losses.base import Loss
from penreg.solver.losses.coordinates import for_each_output, times_by_output


class GramLoss(Loss):
    """The loss `constant - targets @ b + b @ gram @ b / 2`, summed over the outputs."""

    is_quadratic = True

    def __init__(self, gram: Floats, targets: Floats, constant: float) -> None:
        self.gram = gram
        self.targets = targets
        self.constant = constant
        self.outputs = len(targets) // len(gram)
        self.variables = np.arange(len(targets))

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        gradients = times_by_output(points, self.gram)
        gradients -= self.targets
        doubled = points[:, None] @ (gradients - self.targets)[:, :, None]
        return doubled[:, 0, 0] / 2 + self.constant, gradients

    def hessian(self, point: Floats, rough: bool = False) -> Floats:
        return for_each_output(self.gram, self.outputs)

    def shared_hessian(self, point: Floats, rough: bool = False) -> Floats:
        return self.gram

    def diagonal(self, point: Floats) -> Floats:
        return np.repeat(self.gram.diagonal(), self.outputs)

    def random_products(self, rng: np.random.Generator, count: int) -> Floats:
        return times_by_output(rng.normal(size=(count, len(self.variables))), self.gram)

    def part(self, variables: Indices, earlier: Loss | None = None) -> "GramLoss":
        columns = variables[:: self.outputs] // self.outputs
        part = GramLoss(square_of(self.gram, columns), self.targets[variables], self.constant)
        part.variables = variables
        return part

    def evaluation_cost(self, count: int) -> float:
        return costs.gram_evaluation(self.gram.size, count * self.outputs)

    def hessian_cost(self) -> float:
        return 0.0
