"""The trace of `H @ inv(H + C)`, for the curvatures of the loss and of the penalty at a solution.

It is found on the free variables or, where they outnumber the rows, on the rows (by Woodbury's
identity).
"""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.gram import dense_gram, square_of
from penreg.matrices.products import product
from penreg.matrices.triangular import forward_solved
from penreg.penalties.posed import subtract_radial
from penreg.solver import costs
from penreg.solver.losses.rows import RowLoss
from penreg.solver.problem.posed import Problem

#: With more nonzero coefficients than this, a trace that needs its own factorization is NaN.
LARGEST_TRACE = 2500
_REGULAR = 1e-11
_TINY = 1e-300
# On the rows, this share of the loss's curvature stands in for a penalty that has none.
_LEAST_PENALTY_CURVATURE = 1e-9


def add_to_diagonal(system: Floats, diagonal: Floats) -> Floats:
    """Add a diagonal and a little more, so that flat directions count as nothing; return it all."""
    added = diagonal + _REGULAR * (system.diagonal() + diagonal) + _TINY
    system.flat[:: len(system) + 1] += added
    return added


class HatTraces:
    def __init__(self, problem: Problem, variables: Indices, points: Floats) -> None:
        """`points` are on `variables`, and all others are 0."""
        penalty = problem.penalty
        self._whole = problem.loss
        self._outputs = problem.outputs
        self._n = problem.matrix.shape[0]
        self._is_small = np.count_nonzero(points, axis=1) <= LARGEST_TRACE + problem.outputs

        is_used = problem.is_forced()
        is_used[variables] |= points[self._is_small].any(axis=0)
        is_used[: problem.outputs] = True
        groups = penalty.any_in_group(is_used)
        used = penalty.variables_in(groups)
        self._penalty = penalty.part(groups)
        self._loss = self._whole if groups.all() else self._whole.part(used)
        self._points = np.zeros((len(points), len(used)))
        is_shared = np.isin(variables, used)
        self._points[:, used.searchsorted(variables[is_shared])] = points[:, is_shared]

        has_row_weights = problem.outputs == 1 and problem.family.is_sum_over_rows
        has_rows = isinstance(self._loss, RowLoss) and not problem.matrix.split_by_rows
        self._may_use_rows = has_row_weights and has_rows
        has_few = (
            not self._may_use_rows or len(used) < costs.VARIABLES_PER_ROW_FOR_HESSIAN * self._n
        )
        is_constant = self._loss.is_quadratic and has_few
        self._hessian = self._loss.hessian(self._points[0]) if is_constant else None

    def at(self, row: int, l1: float, l2: float) -> float:
        if not self._is_small[row]:
            return np.nan
        x = self._points[row]
        free = np.flatnonzero(self._penalty.is_free(x))
        diagonal, radial = self._penalty.curvature(l1, l2, x, free)
        if self._may_use_rows and costs.trace_on_rows_pays(len(free), self._n):
            return self._on_rows(x, free, diagonal, radial)
        system = self._hessian_on(x, free)
        diagonal = add_to_diagonal(system, diagonal)
        subtract_radial(system, radial)
        inverse_diagonal, along_radial = _inverse_forms(system, radial)
        return float(len(free) - diagonal @ inverse_diagonal + along_radial.sum())

    def _hessian_on(self, x: Floats, free: Indices) -> Floats:
        if self._hessian is not None:
            return square_of(self._hessian, free)
        is_used = x != 0
        is_used[free] = True
        is_used[: self._outputs] = True
        used = self._penalty.variables_in(self._penalty.any_in_group(is_used))
        loss = self._loss
        if len(used) < len(x):
            loss = self._whole.part(loss.variables[used], loss)
        return square_of(loss.hessian(x[used]), used.searchsorted(free))

    def _on_rows(self, x: Floats, free: Indices, diagonal: Floats, radial: Floats) -> float:
        """Return n less the trace of `inv(I + Z @ inv(C) @ Z.T)`, for the weighted columns Z."""
        loss = self._loss
        assert isinstance(loss, RowLoss)
        n = self._n
        weights = loss.row_curvatures(x)
        columns = loss.coordinates.columns_and_outputs()[0][free]
        diagonal = diagonal * (1 + _REGULAR) + _LEAST_PENALTY_CURVATURE * weights.sum()
        ones = np.ones((int(columns[0] == 0), n))
        vectors = np.concatenate([ones, loss.matrix.vectors(columns[columns > 0])])
        inverses = 1 / diagonal
        if len(radial):
            # The inverse of a group's curvature, by Sherman and Morrison.
            across = diagonal[np.abs(radial).argmax(axis=1)]
            along = across - (radial * radial).sum(axis=1)
            inverses = np.append(inverses, 1 / (across * along))
            vectors = np.concatenate([vectors, product(radial, vectors)])
        no_responses = np.zeros((0, len(vectors)))
        with_ones = dense_gram(
            vectors, no_responses, inverses, np.zeros(n), np.sqrt(weights), False
        )
        system = with_ones[1:, 1:]
        system[np.diag_indices(n)] += 1
        return float(n - _inverse_forms(system, np.zeros((0, n)))[0].sum())


def _inverse_forms(system: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """Return the diagonal of the inverse of a positive definite system, and `v @ inverse @ v`."""
    solved = forward_solved(np.linalg.cholesky(system), np.vstack([np.eye(len(system)), vectors]))
    forms = np.einsum("ij,ij->i", solved, solved)
    return forms[: len(system)], forms[len(system) :]
