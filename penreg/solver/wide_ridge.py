"""Ridge with more columns than rows, restated on as many columns as there are rows.

The solution lies in the span of the rows, so with `Z @ Z.T = L @ L.T` a ridge on `L` has the same
fit. No p x p matrix is formed.
"""

import copy

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.base import Sums, sum_in_threads
from penreg.matrices.products import product
from penreg.matrices.standardized import Standardized
from penreg.matrices.triangular import forward_solved
from penreg.penalty import Penalty
from penreg.solver.models import LARGEST_HESSIAN
from penreg.solver.problem import Problem
from penreg.solver.row_loss import RowLoss


def is_wide_ridge(problem: Problem) -> bool:
    (n, p), settings = problem.matrix.shape, problem.settings
    has_rows = isinstance(problem.loss, RowLoss)
    is_wide = p > 1.5 * n and n <= (500 if problem.matrix.is_sparse else LARGEST_HESSIAN)
    return settings.alpha == 0 and settings.bounds is None and has_rows and is_wide


def reduction_of(problem: Problem) -> "WideRidge":
    """Return the problem's reduction, which is made once."""
    if problem.reduction is None or problem.reduction.ridge is not problem.penalty.ridge:
        problem.reduction = WideRidge(problem)
    return problem.reduction


class WideRidge:
    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.loss, RowLoss)
        self._loss, outputs = problem.loss, problem.outputs
        matrix, n = self._loss.matrix, problem.matrix.shape[0]
        self.ridge = problem.penalty.ridge
        ridge = self.ridge[::outputs]
        self._kept = np.flatnonzero(ridge == 0)
        self._softness = np.reciprocal(ridge, where=ridge > 0, out=np.zeros(len(ridge)))
        kernel = self._kernel()
        kernel[np.diag_indices(n)] += 1e-13 * np.trace(kernel) / np.sqrt(n) or 1.0
        root = np.linalg.cholesky(kernel)
        self._inverse_root = forward_solved(root, np.eye(n)).T
        columns = np.column_stack([matrix.vectors(self._kept[1:]).T, root])

        self._head = (self._kept[:, None] * outputs + np.arange(outputs)).ravel()
        variables, ones = np.arange((1 + columns.shape[1]) * outputs), np.ones(n * outputs)
        penalty = problem.penalty
        unit = np.sqrt(outputs) * (penalty.units * np.sqrt(penalty.ridge)).max()
        tails = (ones, ones, -np.inf * ones, np.inf * ones, unit * ones)
        fields = [np.append(v[self._head], t) for v, t in zip(penalty[1:], tails, strict=True)]
        self._penalty = Penalty(np.arange(len(variables) + 1), *fields)
        copied = Standardized.as_it_is(columns)
        self._reduced_loss = RowLoss(copied, self._loss.outcome, problem.family, variables)
        self._columns = (problem.scaling.width, outputs)

    def reduced(self, problem: Problem) -> Problem:
        """Return the problem on its unpenalized columns, then those of `L`."""
        reduced = copy.copy(problem)
        reduced.loss, reduced.penalty = self._reduced_loss, self._penalty
        return reduced

    def _kernel(self) -> Floats:
        matrix, penalized = self._loss.matrix, np.flatnonzero(self._softness)
        pieces = np.array_split(penalized, 1 + len(penalized) // max(1024, matrix.shape[0]))

        def of_piece(piece: Indices) -> Sums:
            return (Standardized.as_it_is(matrix.vectors(piece)).gram(self._softness[piece]),)

        return sum_in_threads(of_piece, pieces)[0][1:, 1:]

    def reduce(self, points: Floats) -> Floats:
        """Return points of the reduced problem with the same fit."""
        count, (width, outputs) = len(points), self._columns
        slopes = points.reshape(count, width, outputs).transpose(0, 2, 1) * (self._softness > 0)
        tails = self._loss.matrix.times(slopes.reshape(-1, width)) @ self._inverse_root.T
        tails = tails.reshape(count, outputs, -1).transpose(0, 2, 1).reshape(count, -1)
        return np.hstack([points[:, self._head], tails])

    def expand(self, points: Floats) -> Floats:
        """Return the original problem's points, given points of the reduced one."""
        count, (width, outputs) = len(points), self._columns
        tails = points[:, len(self._head) :].reshape(count, -1, outputs).transpose(0, 2, 1)
        duals = product(tails.reshape(count * outputs, -1), self._inverse_root)
        slopes = self._loss.matrix.transpose_times(duals) * self._softness
        whole = slopes.reshape(count, outputs, width).transpose(0, 2, 1).reshape(count, -1)
        whole[:, self._head] = points[:, : len(self._head)]
        return whole
