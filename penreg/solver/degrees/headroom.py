"""How much closer to the rows a penalized fit could come, as a share of its deviance.

This is the Newton decrement (Boyd and Vandenberghe 2004, section 9.5.1), which is exact for squared
error.
"""

import numpy as np

from penreg.solver.problem.posed import Problem
from penreg.solver.problem.solutions import Solutions
from penreg.solver.quadratic.model import positive

_MOST_VARIABLES = 1500
# This share of the diagonal keeps dependent columns from counting as a way to gain.
_DAMPING = 1e-11


class Headroom:
    def __init__(self, problem: Problem, solution: Solutions) -> None:
        penalty = problem.penalty
        (point,) = problem.as_points(solution)
        losses, gradients = problem.loss.evaluate(point[None])
        self._loss = problem.loss
        self._point = point
        self._gradient = gradients[0]
        self._half_deviance = losses[0] - problem.least_loss
        #: Whether the bounds let a variable go downhill.
        self._can_move = np.where(self._gradient < 0, point < penalty.upper, point > penalty.lower)

    def of_all_columns(self) -> float:
        """Return what the unpenalized fit would gain; 0 for too many columns."""
        if len(self._point) > _MOST_VARIABLES:
            return 0.0
        hessian = self._loss.hessian(self._point)[self._can_move][:, self._can_move]
        hessian[np.diag_indices(len(hessian))] += _DAMPING * hessian.diagonal().max(initial=0)
        gradient = self._gradient[self._can_move]
        step = np.linalg.solve(hessian, gradient) if hessian.any() else gradient * 0
        return float(gradient @ step / 2 / self._half_deviance)

    def of_one_column(self) -> float:
        """Return the most that one of the columns which are left out would gain by itself."""
        can_enter = self._can_move & (self._point == 0)
        if not can_enter.any():
            return 0.0
        gains = self._gradient**2 / positive(self._loss.diagonal(self._point)) / 2
        return float(gains[can_enter].max() / self._half_deviance)
