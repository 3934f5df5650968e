"""All that squared error needs of the rows. Sets of rows add and subtract, so CV takes one pass.

Source: the covariance updates of Friedman, Hastie and Tibshirani (2010), section 2.2.
"""

from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats
from penreg.families import Outcome
from penreg.matrices.base import Matrix, Sums
from penreg.matrices.products import product
from penreg.solver.problem.solutions import Solutions


def shifted_response(outcome: Outcome, origin: Floats) -> Floats:
    y = outcome.y - origin[:, None]
    if outcome.offset is not None:
        y -= outcome.offset
    return y


def _sums_of_rows(matrix: Matrix, outcome: Outcome, origin: Floats) -> Sums:
    y = shifted_response(outcome, origin)
    p = matrix.shape[1]
    sums = matrix.cross(outcome.weights, np.zeros(p), np.ones(p), y)
    return sums, np.count_nonzero(outcome.weights)


@dataclass(frozen=True)
class CrossProducts:
    """`sums` has the weighted products of `[1, X, y]`, y being less its offset and `origin`."""

    origin: Floats
    sums: Floats
    #: How many have weight.
    rows: int

    @classmethod
    def of(cls, matrix: Matrix, outcome: Outcome, origin: Floats) -> "CrossProducts":
        with np.errstate(over="ignore", invalid="ignore"):
            sums, rows = matrix.sum_over_rows(_sums_of_rows, outcome, origin, in_tiles=False)
        return cls(origin, sums, rows)

    @property
    def weight(self) -> float:
        return self.sums[0, 0]

    @property
    def of_x(self) -> slice:
        return slice(1, -len(self.origin))

    @property
    def of_y(self) -> slice:
        return slice(-len(self.origin), None)

    def moments(self, columns: slice) -> tuple[Floats, Floats]:
        """Return the mean of these columns, and of their squares."""
        return self.sums[0, columns] / self.weight, self.sums.diagonal()[columns] / self.weight

    def __sub__(self, other: "CrossProducts") -> "CrossProducts":
        return CrossProducts(self.origin, self.sums - other.sums, self.rows - other.rows)

    def mean_squared_errors(self, solutions: Solutions) -> Floats:
        """Return each solution's error on these rows, summed over outputs."""
        count, outputs, _ = solutions.slopes.shape
        # Each residual is a combination of the columns of [1, X, y].
        residuals = np.zeros((count, outputs, len(self.sums)))
        residuals[:, :, 0] = solutions.intercepts - self.origin
        residuals[:, :, 1 + solutions.columns] = solutions.slopes
        residuals[:, :, self.of_y] = -np.eye(outputs)
        flat = residuals.reshape(count * outputs, -1)
        errors = (flat * product(flat, self.sums.T)).reshape(count, -1).sum(axis=1)
        return np.maximum(errors / self.weight, 0)
