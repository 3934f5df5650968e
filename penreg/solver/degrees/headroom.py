"""How much closer the unpenalized fit would come to the rows than a penalized one does.

This is the Newton decrement (Boyd and Vandenberghe 2004, section 9.5.1), which is exact for squared
error.
"""

import numpy as np

from penreg.solver.problem.posed import Problem
from penreg.solver.problem.solutions import Solutions

_MOST_VARIABLES = 1500
# This share of the diagonal keeps dependent columns from counting as a way to gain.
_DAMPING = 1e-11


def headroom(problem: Problem, solution: Solutions) -> float:
    """Return the share of one solution's deviance that is left to gain; 0 for too many columns."""
    loss, penalty = problem.loss, problem.penalty
    if len(loss.variables) > _MOST_VARIABLES:
        return 0.0
    x = problem.as_points(solution)
    values, gradients = loss.evaluate(x)
    point, gradient = x[0], gradients[0]
    can_move = np.where(gradient < 0, point < penalty.upper, point > penalty.lower)
    hessian = loss.hessian(point)[can_move][:, can_move]
    hessian[np.diag_indices(len(hessian))] += _DAMPING * hessian.diagonal().max(initial=0)
    step = np.linalg.solve(hessian, gradient[can_move]) if hessian.any() else gradient[can_move] * 0
    return float(gradient[can_move] @ step / 2 / (values[0] - problem.least_loss))
