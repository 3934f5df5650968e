"""Solutions along a path, stored only for the columns that are ever used."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.base import Matrix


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

    def __len__(self) -> int:
        return len(self.lambdas)

    def __getitem__(self, rows: Any) -> "Solutions":
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        slopes = self.slopes[rows]
        used = slopes.any(axis=(0, 1))
        per_lambda = (self.intercepts, self.explained, self.kkt, self.sizes)
        return Solutions(
            self.lambdas[rows],
            self.columns[used],
            slopes[:, :, used],
            *(v[rows] for v in per_lambda),
        )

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
        return replace(parts[-1], columns=columns, slopes=slopes, **stacked)

    def blended(self, other: "Solutions", share: float) -> "Solutions":
        """Return `share` of these coefficients plus the rest of another's, on the same columns."""
        slopes = share * self.slopes + (1 - share) * other.on_columns(self.columns)
        intercepts = share * self.intercepts + (1 - share) * other.intercepts
        return replace(self, slopes=slopes, intercepts=intercepts)

    def predictors(self, matrix: Matrix, offset: Floats | None, rows: Any = slice(None)) -> Floats:
        """Return the linear predictors, (lambdas, outputs, n), of a matrix of `self.columns`."""
        slopes = self.slopes[rows]
        eta = matrix.times(slopes.reshape(len(slopes) * slopes.shape[1], slopes.shape[2]))
        eta = eta.reshape(*slopes.shape[:2], -1)
        eta += self.intercepts[rows, :, None]
        return eta if offset is None else np.add(eta, offset, out=eta)
