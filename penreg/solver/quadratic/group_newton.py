"""A projected Newton step on the nonzero groups of a penalized quadratic.

Source: Bertsekas (1982), with a group that the step would take through 0 set to 0.

Invariant: a step is taken only if it lowers the penalized quadratic.
"""

import numpy as np

from penreg.arrays import Floats
from penreg.matrices.gram import square_of
from penreg.penalties import PosedPenalty
from penreg.penalties.posed import subtract_radial
from penreg.solver.quadratic.factored import solve_positive
from penreg.solver.quadratic.model import positive

_DAMPING = 1e-10
_LONGEST_STEP = 1e150
# After the whole step, these shares of the way to the first obstacle are tried.
_BACKTRACKING = (1, 1 / 2, 1 / 8, 1 / 64)


def newton_step(
    hessian: Floats, penalty: PosedPenalty, l1: float, l2: float, x: Floats, gradient: Floats
) -> bool:
    """Update `x` and the quadratic's `gradient`; return whether 0 or a bound cut the step short."""
    here = penalty.evaluate(l1, l2, x, gradient)
    free = np.flatnonzero(penalty.is_free(x))
    diagonal, radial = penalty.curvature(l1, l2, x, free)
    system = square_of(hessian, free)
    subtract_radial(system, radial)
    system.flat[:: len(free) + 1] += diagonal + _DAMPING * positive(hessian.diagonal())[free]
    step = np.zeros(len(x))
    step[free] = solve_positive(system, -here.slopes[free])
    # A fit on its way to separation may have lost all curvature.
    if not np.abs(step).max() < _LONGEST_STEP:
        return False

    to_zero = _shares_to_zero(penalty, x, step)
    with np.errstate(divide="ignore", invalid="ignore"):
        to_bound = (np.where(step > 0, penalty.upper, penalty.lower) - x) / step
    to_obstacle = min(1.0, to_zero.min(), to_bound[step != 0].min(initial=1))
    for share in (1.0, *(to_obstacle * part for part in _BACKTRACKING)):
        moved = np.where(share < to_zero, x + share * step, 0.0).clip(penalty.lower, penalty.upper)
        change = hessian @ (moved - x)
        loss_rise = (gradient + change / 2) @ (moved - x)
        if loss_rise + penalty.evaluate(l1, l2, moved, gradient).value < here.value:
            x[:] = moved
            gradient += change
            return to_obstacle < 1 and share >= to_obstacle
    return False


def _shares_to_zero(penalty: PosedPenalty, x: Floats, step: Floats) -> Floats:
    """Return, for each variable, the share of the step at which the penalty would hold it at 0."""
    squares = x * x
    inward = -x * step
    if not penalty.norm.selects_within_groups:
        squares = penalty.of_variables(np.add.reduceat(squares, penalty.starts[:-1]))
        inward = penalty.of_variables(np.add.reduceat(inward, penalty.starts[:-1]))
    is_approaching = (inward > 0) & (penalty.lasso > 0)
    with np.errstate(over="ignore"):
        return np.divide(squares, inward, out=np.full(len(x), np.inf), where=is_approaching)
