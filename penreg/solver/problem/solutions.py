"""Solutions along a path, stored only for the columns that are ever used."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.base import Matrix


class Point(NamedTuple):
    """A solution on all of the solver's variables, with the loss's gradient and value there."""

    lam: float
    x: Floats
    gradient: Floats
    loss: float


@dataclass(frozen=True)
class Solutions:
    """`slopes` is (lambdas, outputs, columns), in the data's units.

    `intercepts` is (lambdas, outputs), for the matrix less its origin. `sizes` counts features.
    """

    lambdas: Floats
    columns: Indices
    slopes: Floats
    intercepts: Floats
    explained: Floats
    kkt: Floats
    sizes: Indices
    #: Why the path has fewer lambdas than were asked for.
    ending: str | None = None
    #: Whether that is because one could not be solved.
    has_failed: bool = False
    #: Where groups overlap, the slopes of each group's own copy of a column, which add up to these.
    by_copy: "Solutions | None" = None

    def __len__(self) -> int:
        return len(self.lambdas)

    def __getitem__(self, rows: Any) -> "Solutions":
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        slopes = self.slopes[rows]
        used = slopes.any(axis=(0, 1))
        return Solutions(
            self.lambdas[rows],
            self.columns[used],
            slopes[:, :, used],
            self.intercepts[rows],
            self.explained[rows],
            self.kkt[rows],
            self.sizes[rows],
            by_copy=None if self.by_copy is None else self.by_copy[rows],
        )

    @property
    def on_copies(self) -> "Solutions":
        """These solutions with a slope for each copy of a column, as `Settings` numbers them."""
        return self if self.by_copy is None else self.by_copy

    def summed(self, column_of_copy: Indices) -> "Solutions":
        """Return the solutions on columns, given that these are on copies."""
        columns, places = np.unique(column_of_copy[self.columns], return_inverse=True)
        slopes = np.zeros((*self.intercepts.shape, len(columns)))
        np.add.at(slopes.T, places, self.slopes.T)
        return replace(self, columns=columns, slopes=slopes, by_copy=self)

    def on_columns(self, columns: Indices) -> Floats:
        """Return the slopes on a sorted superset of `self.columns`."""
        slopes = np.zeros((*self.intercepts.shape, len(columns)))
        slopes[:, :, np.searchsorted(columns, self.columns)] = self.slopes
        return slopes

    @staticmethod
    def joined(parts: Sequence["Solutions"]) -> "Solutions":
        columns = np.unique(np.concatenate([part.columns for part in parts]))
        fields = ("lambdas", "intercepts", "explained", "kkt", "sizes")
        stacked: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in fields
        }
        slopes = np.concatenate([part.on_columns(columns) for part in parts])
        if parts[-1].by_copy is not None:
            stacked["by_copy"] = Solutions.joined([part.on_copies for part in parts])
        return replace(parts[-1], columns=columns, slopes=slopes, **stacked)

    def blended(self, other: "Solutions", share: float) -> "Solutions":
        """Return `share` of these coefficients plus the rest of another's, on the same columns."""
        slopes = share * self.slopes + (1 - share) * other.on_columns(self.columns)
        intercepts = share * self.intercepts + (1 - share) * other.intercepts
        by_copy = None
        if self.by_copy is not None:
            by_copy = replace(self.by_copy.blended(other.on_copies, share), intercepts=intercepts)
        return replace(self, slopes=slopes, intercepts=intercepts, by_copy=by_copy)

    def predictors(self, matrix: Matrix, offset: Floats | None, rows: Any = slice(None)) -> Floats:
        """Return the linear predictors, (lambdas, outputs, n), of a matrix of `self.columns`."""
        slopes = self.slopes[rows]
        eta = matrix.times(slopes.reshape(len(slopes) * slopes.shape[1], slopes.shape[2]))
        eta = eta.reshape(*slopes.shape[:2], -1)
        eta += self.intercepts[rows, :, None]
        return eta if offset is None else np.add(eta, offset, out=eta)
