"""The trace of `H @ inv(H + C)`, for the curvatures of the loss and of the penalty at a solution.

It is found on the free variables or, where they outnumber the rows, on the rows (by Woodbury's
identity). Where a factorization would cost more than the fit, it is estimated.
"""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.gram import dense_gram, square_of
from penreg.matrices.triangular import forward_solved
from penreg.penalties import Strengths
from penreg.solver.degrees.curvature import PenaltyCurvature
from penreg.solver.degrees.estimated import estimated_trace, probes_needed, signs_of
from penreg.solver.losses.base import Loss
from penreg.solver.losses.gram import GramLoss
from penreg.solver.losses.rows import RowLoss
from penreg.solver.problem.posed import Problem

_REGULAR = 1e-11
_TINY = 1e-300
# On the rows, this share of the loss's curvature stands in for a penalty that has none.
_LEAST_PENALTY_CURVATURE = 1e-9

# Work is counted in multiplications. A trace is exact if it takes no more than that of 750
# variables, or than this many products with its columns, which is a few times an estimate's.
_WORK_ALWAYS_EXACT = 750**3
_PRODUCTS_FOR_EXACT = 3000
# A row's curvature, without and with a search for the effects of levels.
_WORK_ON_A_ROW = 500
_WORK_WITH_LEVELS = 8000


def regularizer(loss_diagonal: Floats, penalty_diagonal: Floats) -> Floats:
    """Return what to add to a system's diagonal, so that flat directions count as nothing."""
    # Rounding can take a vanishing curvature below 0.
    return _REGULAR * (np.abs(loss_diagonal) + penalty_diagonal) + _TINY


class HatTraces:
    def __init__(
        self, problem: Problem, variables: Indices, points: Floats, strengths: Strengths
    ) -> None:
        """`points` are on `variables`, and all others are 0."""
        self._problem = problem
        self._strengths = strengths
        self._n = problem.matrix.shape[0]
        #: No trace can be larger.
        self.most = (problem.rows_used() - problem.fixed_df) * problem.outputs
        penalty = problem.penalty
        is_used = problem.is_forced()
        is_used[variables] |= points.any(axis=0)
        is_used[: problem.outputs] = True
        groups = penalty.any_in_group(is_used)
        used = penalty.variables_in(groups)
        self._penalty = penalty.part(groups)
        self._loss = problem.loss if groups.all() else problem.loss.part(used)
        self._points = points
        if not np.array_equal(variables, used):
            self._points = np.zeros((len(points), len(used)))
            is_shared = np.isin(variables, used)
            self._points[:, used.searchsorted(variables[is_shared])] = points[:, is_shared]

        n_free = np.count_nonzero(self._penalty.is_free(self._points), axis=1).astype(float)
        has_row_weights = problem.outputs == 1 and problem.family.is_sum_over_rows
        has_rows = isinstance(self._loss, RowLoss) and not problem.matrix.split_by_rows
        #: The work of each exact trace, and then whether it is found on the rows.
        self.work = n_free**3
        if isinstance(problem.loss, RowLoss) or not problem.loss.is_quadratic:
            filled = self._entries_per_column**2 / self._n
            self.work += filled * n_free**2
        work_on_rows = self._n**2 * (self._n + n_free)
        # The variables give a more accurate trace, so the rows must save much.
        self._is_on_rows = (2 * work_on_rows < self.work) & (has_row_weights and has_rows)
        self.work[self._is_on_rows] = work_on_rows[self._is_on_rows]
        is_gram = isinstance(problem.loss, GramLoss)
        per_variable = problem.matrix.shape[1] if is_gram else self._entries_per_column
        products = _PRODUCTS_FOR_EXACT * per_variable * n_free
        self.is_exact = self.work <= np.maximum(products, _WORK_ALWAYS_EXACT)
        if problem.matrix.split_by_rows:
            # Each step of an estimate would be a pass over the data.
            self.is_exact[:] = True
        if not problem.loss.is_quadratic:
            self.work += self._n * (_WORK_ON_A_ROW if problem.levels is None else _WORK_WITH_LEVELS)

        self._signs = None if self.is_exact.all() else signs_of(len(problem.loss.variables))
        self._hessian = None
        is_on_variables = self.is_exact & ~self._is_on_rows
        if self._loss.is_quadratic and len(used) ** 2 <= np.sum(n_free[is_on_variables] ** 2):
            self._hessian = self._loss.hessian(self._points[0])

    @property
    def _entries_per_column(self) -> float:
        matrix = self._problem.matrix
        return matrix.stored / max(matrix.shape[1], 1)

    def curvature(self, row: int) -> PenaltyCurvature:
        l1, l2, _ = self._strengths
        return PenaltyCurvature.at(self._penalty, l1[row], l2[row], self._points[row])

    def at(self, row: int) -> float:
        x = self._points[row]
        curvature = self.curvature(row)
        if not self.is_exact[row]:
            return self._estimate(x, curvature)
        if self._is_on_rows[row]:
            return self._on_rows(x, curvature)
        if self._hessian is not None:
            system = square_of(self._hessian, curvature.free)
        else:
            loss, point, free = self._part_for(x, curvature.free)
            system = square_of(loss.hessian(point), free)
        regular = curvature.plus(regularizer(system.diagonal(), curvature.across))
        root = regular.add_to(np.zeros_like(system), 0.5)
        trace = len(system) - _trace_of_inverse(regular.add_to(system), root)
        # Where the penalty is not curved, the trace is a rank.
        return trace if curvature.across.any() else float(np.round(trace))

    def _part_for(self, x: Floats, free: Indices) -> tuple[Loss, Floats, Indices]:
        """Return the loss on the groups that a point uses, and the point and `free` on those."""
        is_used = x != 0
        is_used[free] = True
        is_used[: self._problem.outputs] = True
        used = self._penalty.variables_in(self._penalty.any_in_group(is_used))
        loss = self._loss
        if len(used) < len(x):
            loss = self._problem.loss.part(loss.variables[used], loss)
        return loss, x[used], used.searchsorted(free)

    def _estimate(self, x: Floats, curvature: PenaltyCurvature) -> float:
        assert self._signs is not None
        problem = self._problem
        n_probes = probes_needed(min(len(curvature.free), self.most))
        signs = self._signs[:n_probes, self._loss.variables[curvature.free]].astype(float)
        trace = estimated_trace(*self._part_for(x, curvature.free), curvature, signs)
        # The estimate counts every unpenalized direction, even one in which the loss is flat.
        if problem.family.ignores_common_shift and problem.settings.intercept:
            trace -= 1
        return min(trace, self.most)

    def _on_rows(self, x: Floats, curvature: PenaltyCurvature) -> float:
        """Return n less the trace of `inv(I + Z @ inv(C) @ Z.T)`, for the weighted columns Z."""
        loss = self._loss
        assert isinstance(loss, RowLoss)
        n = self._n
        weights = loss.row_curvatures(x)
        columns = loss.coordinates.columns_and_outputs()[0][curvature.free]
        least = _REGULAR * curvature.across + _LEAST_PENALTY_CURVATURE * weights.sum()
        vectors = loss.matrix.vectors(columns)
        vectors = curvature.plus(least).times(vectors.T, -0.5).T
        no_responses = np.zeros((0, len(vectors)))
        with_ones = dense_gram(
            vectors, no_responses, np.ones(len(vectors)), np.zeros(n), np.sqrt(weights), False
        )
        system = with_ones[1:, 1:]
        system[np.diag_indices(n)] += 1
        return n - _trace_of_inverse(system, np.eye(n))


def _trace_of_inverse(system: Floats, vectors: Floats) -> float:
    """Return the trace of `vectors @ inv(system) @ vectors.T`, where no axis adds more than 1."""
    try:
        solved = forward_solved(np.linalg.cholesky(system), vectors)
    except np.linalg.LinAlgError:
        return _trace_by_axes(system, vectors)
    return float(np.vdot(solved, solved))


def _trace_by_axes(system: Floats, vectors: Floats) -> float:
    """Return that trace as a sum over the system's eigenvectors.

    Under separation, the loss's curvature along one can be lost to rounding. It then adds 1.
    """
    scales = 1 / np.sqrt(np.abs(system.diagonal()) + _TINY)
    curvatures, axes = np.linalg.eigh(system * scales * scales[:, None])
    of_penalty = np.sum(((vectors * scales) @ axes) ** 2, axis=0) + _TINY
    return float(np.sum(of_penalty / np.maximum(curvatures, of_penalty)))
