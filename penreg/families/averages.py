"""The part of a curvature that couples rows, in a loss that compares them with each other."""

from abc import ABC, abstractmethod

from penreg.arrays import Floats


class Averages(ABC):
    """A few weighted sums over the rows, which a loss that compares rows does not see."""

    count: int

    @abstractmethod
    def as_rows(self) -> Floats:
        """Return the weights, as (count, rows)."""

    def of(self, columns: Floats) -> Floats:
        """Return `columns @ as_rows().T`."""
        return columns @ self.as_rows().T


class ListedAverages(Averages):
    def __init__(self, weights: Floats) -> None:
        self.count = len(weights)
        self._weights = weights

    def as_rows(self) -> Floats:
        return self._weights
