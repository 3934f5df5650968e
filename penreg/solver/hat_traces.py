"""The trace of `H @ inv(H + C)`, for the curvatures of the loss and of the penalty at a solution.

It is found on the free variables or, where they outnumber the rows, on the rows.
"""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.gram import dense_gram, square_of
from penreg.matrices.products import product
from penreg.matrices.triangular import forward_solved
from penreg.penalty import subtract_radial
from penreg.solver.problem import Problem
from penreg.solver.row_loss import RowLoss

#: With more nonzero coefficients than this, a trace that needs its own factorization is NaN.
LARGEST_TRACE = 2500
#: This share of the diagonal makes flat directions, such as softmax's shift, count as nothing.
REGULAR = 1e-11
# On the rows, this share of the loss's curvature stands in for a penalty that has none.
_LEAST_STIFFNESS = 1e-9


class HatTraces:
    def __init__(self, problem: Problem, variables: Indices, points: Floats) -> None:
        """`points` are on `variables`, and all others are 0."""
        penalty, self._whole = problem.penalty, problem.loss
        self._is_small = np.count_nonzero(points, axis=1) <= LARGEST_TRACE + problem.outputs
        is_used = (penalty.lasso == 0) & (penalty.lower < penalty.upper)
        is_used[variables] |= points[self._is_small].any(axis=0)
        is_used[: problem.outputs] = True
        blocks = penalty.any_in_block(is_used)
        self._penalty, used = penalty.part(blocks), penalty.variables_of(blocks)
        self._loss = self._whole if blocks.all() else self._whole.part(used)
        self._points, is_shared = np.zeros((len(points), len(used))), np.isin(variables, used)
        self._points[:, used.searchsorted(variables[is_shared])] = points[:, is_shared]
        self._outputs, self._n = problem.outputs, problem.matrix.shape[0]
        self._may_use_rows = problem.outputs == 1 and problem.family.is_sum_over_rows
        self._may_use_rows &= isinstance(self._loss, RowLoss) and not problem.matrix.split_by_rows
        has_few = not self._may_use_rows or len(used) < 3 * self._n
        is_constant = self._loss.is_quadratic and has_few
        self._hessian = self._loss.hessian(self._points[0]) if is_constant else None

    def at(self, row: int, l1: float, l2: float) -> float:
        if not self._is_small[row]:
            return np.nan
        x, penalty = self._points[row], self._penalty
        is_free = ((x != 0) | (penalty.lasso == 0)) & (penalty.lower < x) & (x < penalty.upper)
        (free,) = is_free.nonzero()
        diagonal, radial = penalty.curvature(l1, l2, x, free)
        if self._may_use_rows and len(free) > max(100, 1.2 * self._n):
            return self._on_rows(x, free, diagonal, radial)
        system = self._hessian_on(x, free)
        diagonal += REGULAR * (system.diagonal() + diagonal) + 1e-300
        subtract_radial(system, radial)
        system.flat[:: len(free) + 1] += diagonal
        own, along = _inverse_forms(system, radial)
        return float(len(free) - diagonal @ own + along.sum())

    def _hessian_on(self, x: Floats, free: Indices) -> Floats:
        if self._hessian is not None:
            return square_of(self._hessian, free)
        is_used = x != 0
        is_used[free] = is_used[: self._outputs] = True
        at = self._penalty.variables_of(self._penalty.any_in_block(is_used))
        loss = self._loss
        if len(at) < len(x):
            loss = self._whole.part(loss.variables[at], loss)
        return square_of(loss.hessian(x[at]), at.searchsorted(free))

    def _on_rows(self, x: Floats, free: Indices, diagonal: Floats, radial: Floats) -> float:
        """Return n less the trace of `inv(I + Z @ inv(C) @ Z.T)`, for the weighted columns Z."""
        loss = self._loss
        assert isinstance(loss, RowLoss)
        weights, columns = loss.row_curvatures(x), loss.coordinates.columns_and_outputs()[0][free]
        diagonal = diagonal * (1 + REGULAR) + _LEAST_STIFFNESS * weights.sum()
        ones = np.ones((int(columns[0] == 0), self._n))
        vectors = np.concatenate([ones, loss.matrix.vectors(columns[columns > 0])])
        softness = 1 / diagonal
        if len(radial):
            # The inverse of a group's curvature, by Sherman and Morrison.
            own = diagonal[np.abs(radial).argmax(axis=1)]
            softness = np.append(softness, 1 / (own * (own - (radial * radial).sum(axis=1))))
            vectors = np.concatenate([vectors, product(radial, vectors)])
        nothing, centre = np.zeros((0, len(vectors))), np.zeros(self._n)
        system = dense_gram(vectors, nothing, softness, centre, np.sqrt(weights), False)[1:, 1:]
        system[np.diag_indices(self._n)] += 1
        return float(self._n - _inverse_forms(system, np.zeros((0, self._n)))[0].sum())


def _inverse_forms(system: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """Return the diagonal of the inverse of a positive definite system, and `v @ inverse @ v`."""
    solved = forward_solved(np.linalg.cholesky(system), np.vstack([np.eye(len(system)), vectors]))
    forms = np.einsum("ij,ij->i", solved, solved)
    return forms[: len(system)], forms[len(system) :]
