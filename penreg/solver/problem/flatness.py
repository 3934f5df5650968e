"""Look for directions in which a loss is flat, at the end of a search without a penalty.

Along a separating direction the curvature vanishes with the slopes. So a Hessian that is clearly
positive rules out separation, at far less cost than a projection on the margins.
"""

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.matrices.sparse import Sparse
from penreg.parallel import check_cancelled, interruptibly
from penreg.simd.vectors import LANES
from penreg.solver import costs
from penreg.solver.losses.rows import RowLoss

# A row's curvature is at most this multiple of its slope, in the tail of any link.
_CURVATURE_PER_SLOPE = 50
# The step of a central difference. As a share of the curvature, it is far above the error too.
_DIFFERENCE = 1e-6
# Each of these keeps the flat directions, and shrinks the others by their curvature.
_SHIFTED_SOLVES = 2


class Flatness:
    """`is_free` flags the variables that can move. No entry of the gradient is above `slope`."""

    def __init__(self, loss: RowLoss, point: Floats, is_free: Mask, slope: float) -> None:
        size = len(point)
        self._is_long = size > costs.LARGEST_QUICK_HESSIAN
        #: The most curvature that a separating direction could have.
        self._if_separated = _CURVATURE_PER_SLOPE * _longest_row(loss) * np.sqrt(size) * slope
        if loss.family.is_sum_over_rows:
            hessian = loss.hessian(point)
        else:
            # Such a family's own curvature is only an upper bound.
            hessian = _differenced_hessian(loss, point)
            self._if_separated += _DIFFERENCE * hessian.diagonal().max()
        if loss.family.ignores_common_shift and loss.coordinates.is_whole:
            # A shift of all classes moves no margin, so the last class may as well stand still.
            by_class = point.reshape(-1, loss.outputs)
            point = (by_class - by_class[:, -1:]).ravel()
            is_free = is_free & (loss.variables % loss.outputs < loss.outputs - 1)
        self._point = point
        self._is_free = is_free
        self._hessian = hessian[np.ix_(is_free, is_free)]

    def _shifted(self, shift: float) -> Floats:
        shifted = self._hessian.copy()
        shifted[np.diag_indices_from(shifted)] += shift
        return shifted

    def rules_out_separation(self) -> bool:
        excess = self._shifted(-self._if_separated)
        try:
            interruptibly(self._is_long, lambda: np.linalg.cholesky(excess))
        except np.linalg.LinAlgError:
            return False
        return True

    def flat_part(self) -> Floats:
        """Return the part of the point that lies along the flat directions."""
        system = self._shifted(self._if_separated) / self._if_separated
        part = self._point * self._is_free
        for _ in range(_SHIFTED_SOLVES):
            part[self._is_free] = interruptibly(
                self._is_long, lambda: np.linalg.solve(system, part[self._is_free])
            )
        return part


def _longest_row(loss: RowLoss) -> float:
    """Return a bound on the length of a standardized row, and so on how far a step moves it."""
    weights = loss.outcome.weights
    longest = np.sqrt(len(loss.variables) / weights[weights > 0].min())
    matrix = loss.matrix.matrix
    scaling = loss.matrix.scaling
    if not isinstance(matrix, Sparse) or scaling.basis is not None:
        return float(longest)
    squares = matrix.in_scipy().power(2) @ scaling.inverse_scale**2
    of_centre = np.linalg.norm(scaling.centre * scaling.inverse_scale)
    return float(min(longest, 1 + np.sqrt(squares.max()) + of_centre))


def _differenced_hessian(loss: RowLoss, point: Floats) -> Floats:
    size = len(point)
    hessian = np.empty((size, size))
    for first in range(0, size, LANES):
        check_cancelled()
        steps = _DIFFERENCE * np.eye(min(LANES, size - first), size, first)
        changes = loss.evaluate(point + steps)[1] - loss.evaluate(point - steps)[1]
        hessian[first : first + LANES] = changes / (2 * _DIFFERENCE)
    return hessian
