"""How much closer to the rows a penalized fit could come, as a share of its deviance.

This is the Newton decrement (Boyd and Vandenberghe 2004, section 9.5.1), which is exact for squared
error.
"""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.solver.problem.posed import Problem
from penreg.solver.problem.solutions import Solutions
from penreg.solver.quadratic.model import positive

_MOST_VARIABLES = 1500
# This share of the diagonal keeps dependent columns from counting as a way to gain.
_DAMPING = 1e-11


class _Slope(NamedTuple):
    point: Floats
    gradient: Floats
    #: Whether the bounds let a variable go downhill.
    can_move: Mask
    half_deviance: float


def _slope_at(problem: Problem, solution: Solutions) -> _Slope:
    penalty = problem.penalty
    (point,) = problem.as_points(solution)
    (loss,), (gradient,) = problem.loss.evaluate(point[None])
    can_move = np.where(gradient < 0, point < penalty.upper, point > penalty.lower)
    return _Slope(point, gradient, can_move, loss - problem.least_loss)


def headroom(problem: Problem, solution: Solutions) -> float:
    """Return what the unpenalized fit would gain on one solution; 0 for too many columns."""
    if len(problem.loss.variables) > _MOST_VARIABLES:
        return 0.0
    point, gradient, can_move, half_deviance = _slope_at(problem, solution)
    hessian = problem.loss.hessian(point)[can_move][:, can_move]
    hessian[np.diag_indices(len(hessian))] += _DAMPING * hessian.diagonal().max(initial=0)
    step = np.linalg.solve(hessian, gradient[can_move]) if hessian.any() else gradient[can_move] * 0
    return float(gradient[can_move] @ step / 2 / half_deviance)


def headroom_of_one_column(problem: Problem, solution: Solutions) -> float:
    """Return the most that one of the columns which a solution leaves out would gain by itself."""
    point, gradient, can_move, half_deviance = _slope_at(problem, solution)
    can_enter = can_move & (point == 0)
    if not can_enter.any():
        return 0.0
    gains = gradient**2 / positive(problem.loss.diagonal(point)) / 2
    return float(gains[can_enter].max() / half_deviance)
