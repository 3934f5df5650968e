"""All that squared error needs of the rows. Sets of rows add and subtract, so CV takes one pass."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.families import Outcome
from penreg.matrices.base import Matrix, Sums
from penreg.solver.models import LARGEST_HESSIAN
from penreg.solver.solutions import Solutions


def are_worth_forming(matrix: Matrix) -> bool:
    n, p = matrix.shape
    if matrix.is_sparse:
        return p <= 300 or p * p <= min(matrix.stored, 1500**2)
    return p <= LARGEST_HESSIAN and (p <= max(n, 100) or matrix.split_by_rows)


def shifted_response(outcome: Outcome, origin: Floats) -> Floats:
    y = outcome.y - origin[:, None]
    return y if outcome.offset is None else np.subtract(y, outcome.offset, out=y)


def sums_of_rows(matrix: Matrix, outcome: Outcome, origin: Floats) -> Sums:
    """Return the fields of `CrossProducts` after the first."""
    y, weights = shifted_response(outcome, origin), outcome.weights
    with np.errstate(over="ignore", invalid="ignore"):
        products, sums = matrix.cross(weights, np.zeros(matrix.shape[1]))
        weighted = y * weights
        squares = np.einsum("kn,kn->k", y, weighted)
        with_y = matrix.transpose_times(weighted)
    return weights.sum(), sums, products, weighted.sum(axis=1), squares, with_y, np.sum(weights > 0)


@dataclass(frozen=True)
class CrossProducts:
    """Weighted sums, in which y is the response less its offset and `origin`."""

    origin: Floats
    weight: Any
    x: Floats
    xx: Floats
    y: Floats
    yy: Floats
    yx: Floats
    rows: Any

    @classmethod
    def of(cls, matrix: Matrix, outcome: Outcome, origin: Floats) -> "CrossProducts":
        least_rows = 2 * matrix.shape[1]
        return cls(
            origin, *matrix.sum_over_rows(sums_of_rows, outcome, origin, least_rows=least_rows)
        )

    def _sums(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "origin"}

    def __sub__(self, other: "CrossProducts") -> "CrossProducts":
        theirs = other._sums()
        return replace(self, **{name: mine - theirs[name] for name, mine in self._sums().items()})

    def mean_squared_errors(self, solutions: Solutions) -> Floats:
        """Return each solution's error on these rows, summed over outputs."""
        used, slopes = solutions.columns, solutions.slopes
        intercepts = solutions.intercepts - self.origin
        xx = self.xx if len(used) == len(self.x) else self.xx.take(used, axis=0).take(used, axis=1)
        pulled = (slopes.reshape(intercepts.size, len(used)) @ xx).reshape(slopes.shape)
        errors = self.yy + (slopes * (pulled - 2 * self.yx[:, used])).sum(axis=2)
        errors += intercepts * (intercepts * self.weight + 2 * (slopes @ self.x[used] - self.y))
        return np.maximum(errors.sum(axis=1) / self.weight, 0)
