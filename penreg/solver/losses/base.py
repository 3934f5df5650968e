"""What the solver may ask of a loss."""

from abc import ABC, abstractmethod

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.solver.losses.sources import Source


class Loss(ABC):
    """Points and gradients are rows, over `variables`, a sorted subset of the whole problem's."""

    variables: Indices
    outputs: int
    is_quadratic: bool
    #: Just above the rounding error of the Hessian, as a share of its diagonal.
    hessian_error = 1e-12

    @abstractmethod
    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the loss and the gradient at each point."""

    @abstractmethod
    def hessian(self, point: Floats, rough: bool = False) -> Floats:
        """Return the Hessian, or a close upper bound. `rough` allows single precision."""

    def shared_hessian(self, point: Floats, rough: bool = False) -> Floats:
        """Return the Hessian or, under squared error, the block that all outputs have alike.

        That has a row for each column, and not for each variable.
        """
        return self.hessian(point, rough)

    @abstractmethod
    def diagonal(self, point: Floats) -> Floats:
        """Return about the Hessian's diagonal."""

    @abstractmethod
    def random_products(self, rng: np.random.Generator, count: int) -> Floats:
        """Return so many gradients as random residuals would give, on the rows with weight."""

    def can_be_rounded(self) -> bool:
        return False

    def rounded_source(self) -> Source:
        """Return quick and rough products with the Hessian, if the loss `can_be_rounded`."""
        raise NotImplementedError

    def curve_at(self, source: Source, points: Floats) -> None:
        """Give each lane of a rounded source the Hessian at one of these points."""
        raise NotImplementedError

    def true_source(self) -> Source | None:
        """Return exact changes in the gradient, if there is a quicker way than `evaluate`."""
        return None

    @abstractmethod
    def part(self, variables: Indices, earlier: "Loss | None" = None) -> "Loss":
        """Return the whole loss with all other variables at 0. `earlier` may save work."""

    def is_worth_restricting(self, variables: Indices) -> bool:
        """Say whether a part with these variables would save enough to pay for its checks."""
        return 2 * len(variables) <= len(self.variables)

    def widened(self, factor: float) -> "Loss | None":
        """Return the loss with its corner so much wider, if it has one. Its slopes are the same."""
        return None

    def gradients_at(self, part: "Loss", points: Floats) -> Floats:
        """Return the whole loss's gradients at points of a part."""
        whole = np.zeros((len(points), len(self.variables)))
        whole[:, part.variables] = points
        return self.evaluate(whole)[1]

    @abstractmethod
    def evaluation_cost(self, count: int) -> float:
        """Return the rough seconds that `evaluate` takes for this many points."""

    @abstractmethod
    def hessian_cost(self) -> float:
        """Return the rough seconds that `hessian` takes."""
