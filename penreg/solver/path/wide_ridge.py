"""Ridge with more columns than rows, restated on as many columns as there are rows.

Source: Hastie and Tibshirani (2004). The solution lies in the span of the rows, so with
`Z @ Z.T = L @ L.T` a ridge on `L` has the same fit. No p x p matrix is formed.

Invariant: a reduced point and its expansion have the same linear predictor and the same penalty.
"""

import copy

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.base import Sums, sum_in_threads
from penreg.matrices.products import product
from penreg.matrices.standardized import Standardized
from penreg.matrices.triangular import forward_solved
from penreg.penalties import PosedPenalty
from penreg.solver import costs
from penreg.solver.losses.rows import RowLoss
from penreg.solver.problem.posed import Problem

# This share of the kernel's size, on its diagonal, outweighs its rounding error.
_JITTER = 1e-13
_LEAST_COLUMNS_AT_ONCE = 1024


def is_wide_ridge(problem: Problem) -> bool:
    is_plain_ridge = problem.settings.alpha == 0 and problem.settings.bounds is None
    has_rows = isinstance(problem.loss, RowLoss)
    return is_plain_ridge and has_rows and costs.dual_ridge_pays(problem.matrix)


def reduction_of(problem: Problem) -> "WideRidge":
    """Return the problem's reduction, which is made once."""
    if problem.reduction is None or problem.reduction.ridge is not problem.penalty.ridge:
        problem.reduction = WideRidge(problem)
    return problem.reduction


class WideRidge:
    """The reduced problem has the unpenalized columns first, and then those of L."""

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.loss, RowLoss)
        self._matrix = problem.loss.matrix
        self._outputs = outputs = problem.outputs
        self.ridge = problem.penalty.ridge
        ridge = self.ridge[::outputs]
        self._inverse_ridge = np.reciprocal(ridge, where=ridge > 0, out=np.zeros(len(ridge)))
        unpenalized = np.flatnonzero(ridge == 0)
        self._kept = (unpenalized[:, None] * outputs + np.arange(outputs)).ravel()

        root = np.linalg.cholesky(self._kernel())
        self._inverse_root = forward_solved(root, np.eye(len(root))).T
        columns = np.column_stack([self._matrix.vectors(unpenalized[1:]).T, root])
        variables = np.arange((1 + columns.shape[1]) * outputs)
        self._reduced_loss = RowLoss(
            Standardized.as_it_is(columns), problem.loss.outcome, problem.family, variables
        )
        self._reduced_penalty = self._penalty_on(problem.penalty, len(variables))

    def _kernel(self) -> Floats:
        n = self._matrix.shape[0]
        penalized = np.flatnonzero(self._inverse_ridge)
        pieces = np.array_split(penalized, 1 + len(penalized) // max(_LEAST_COLUMNS_AT_ONCE, n))

        def of_piece(piece: Indices) -> Sums:
            turned = Standardized.as_it_is(self._matrix.vectors(piece))
            return (turned.gram(self._inverse_ridge[piece]),)

        kernel = sum_in_threads(of_piece, pieces)[0][1:, 1:]
        kernel[np.diag_indices(n)] += _JITTER * np.trace(kernel) / np.sqrt(n) or 1.0
        return kernel

    def _penalty_on(self, whole: PosedPenalty, size: int) -> PosedPenalty:
        unit = np.sqrt(self._outputs) * (whole.units * np.sqrt(whole.ridge)).max()
        table = np.tile([[1], [1], [-np.inf], [np.inf], [unit]], size)
        of_whole = (whole.lasso, whole.ridge, whole.lower, whole.upper, whole.units)
        table[:, : len(self._kept)] = [values[self._kept] for values in of_whole]
        return PosedPenalty.of(np.arange(size + 1, dtype=np.intp), table)

    def reduced(self, problem: Problem) -> Problem:
        reduced = copy.copy(problem)
        reduced.loss = self._reduced_loss
        reduced.penalty = self._reduced_penalty
        return reduced

    def _by_output(self, points: Floats) -> Floats:
        """Return a row of coefficients for each point and output."""
        turned = points.reshape(len(points), -1, self._outputs).transpose(0, 2, 1)
        return turned.reshape(len(points) * self._outputs, -1)

    def _as_points(self, rows: Floats) -> Floats:
        """Undo `_by_output`."""
        turned = rows.reshape(-1, self._outputs, rows.shape[1]).transpose(0, 2, 1)
        return turned.reshape(len(turned), -1)

    def reduce(self, points: Floats) -> Floats:
        """Return points of the reduced problem with the same fit."""
        penalized_part = self._matrix.times(self._by_output(points) * (self._inverse_ridge > 0))
        on_root = self._as_points(penalized_part @ self._inverse_root.T)
        return np.hstack([points[:, self._kept], on_root])

    def expand(self, points: Floats) -> Floats:
        """Return the original problem's points, given points of the reduced one."""
        duals = product(self._by_output(points[:, len(self._kept) :]), self._inverse_root)
        whole = self._as_points(self._matrix.transpose_times(duals) * self._inverse_ridge)
        whole[:, self._kept] = points[:, : len(self._kept)]
        return whole
