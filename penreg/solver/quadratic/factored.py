"""The usual model: an explicit Hessian, whose penalized quadratic is minimized exactly."""

import numpy as np

from penreg.arrays import Floats
from penreg.parallel import interruptibly
from penreg.penalties import PosedPenalty, Strengths
from penreg.simd.compiled import Function, pinned
from penreg.solver import costs
from penreg.solver.losses.base import Loss
from penreg.solver.quadratic.active_set import (
    EACH_OWN_RIDGE,
    LEAST_RIDGE_SHARE,
    minimize_quadratics,
)
from penreg.solver.quadratic.active_set_state import (
    Plan,
    Quadratics,
    Remainder,
    Space,
    empty_cholesky,
    new_space,
)
from penreg.solver.quadratic.model import (
    DAMPING_IF_CONCAVE,
    DAMPING_IF_ROUGH,
    QuadraticModel,
    Task,
    positive,
)

# Added to a system's diagonal, as a share of it: just above its rounding error.
_DAMPING_OF_A_SYSTEM = 1e-14
# A column that keeps this share of its curvature separates no rows. Damping it would only hold back
# the long steps that nearly collinear columns need.
_CURVATURE_IF_NOT_SEPARATING = 0.1
_MOST_LINEARIZATIONS = 1000

_minimize_convex = pinned(minimize_quadratics)
_minimize_concave = pinned(minimize_quadratics)


def _aside(minimize: Function) -> Function:
    return lambda *arguments: interruptibly(True, lambda: minimize(*arguments))


class Factored(QuadraticModel):
    needs_a_guess = False

    def __init__(self, loss: Loss, penalty: PosedPenalty, point: Floats, rough: bool) -> None:
        rough = rough and not loss.is_quadratic
        hessian = np.ascontiguousarray(loss.hessian(point, rough))
        damping = (DAMPING_IF_ROUGH if rough else loss.hessian_error) * positive(hessian.diagonal())
        self._cholesky = empty_cholesky(hessian, damping)
        self._space: Space | None = None
        self._weights = penalty.weights
        self._is_true = loss.is_quadratic
        self._remainder = penalty.addresses.remainder
        self._ridge = EACH_OWN_RIDGE
        self._backwards = True
        self.cost = costs.factorization(loss.hessian_cost(), len(point))
        self.step_cost = costs.active_set_step(len(point), int(np.count_nonzero(point)))

    def propose(self, task: Task, count: int, known: int, is_cautious: bool) -> None:
        largest_ridge = task.strengths.l2.item(0)
        least_ridge = LEAST_RIDGE_SHARE * largest_ridge
        # A model that is only near the loss is not worth each lambda's exact ridge.
        if not self._is_true and self._ridge < least_ridge:
            middle = largest_ridge**0.5 * task.strengths.l2.item(count - 1) ** 0.5
            self._ridge = max(least_ridge, middle)
        # Every other sweep runs back, from where the last one left the Cholesky factor.
        self._backwards = known == count and not self._backwards
        linearizations = 0 if is_cautious else _MOST_LINEARIZATIONS
        minimize = _minimize_concave if self._remainder else _minimize_convex
        if task.trials.shape[1] > costs.LARGEST_QUICK_HESSIAN:
            minimize = _aside(minimize)
        is_first_task = self._space is None
        if is_first_task and self._remainder and not self._is_true:
            # The Cholesky factor holds the damping, so the first task fixes it for all that follow.
            # The lambda that is nearest to its solution must not be held back.
            l1, l2, _ = task.strengths.at(slice(count))
            share = DAMPING_IF_CONCAVE * np.min(task.violations[:count] / (l1 + l2))
            kept = self._cholesky.hessian.diagonal() / _CURVATURE_IF_NOT_SEPARATING
            lost = np.maximum(self._weights.null_curvatures - kept, 0)
            self._cholesky.damping[:] += share * lost
        if self._space is None or len(self._space.targets) < count:
            self._space = new_space(task.trials.shape[1], count, bool(self._remainder))
        minimize(
            self._cholesky,
            self._space,
            self._weights,
            Quadratics(task.strengths, task.violations, task.centres[:known], task.gradients),
            Plan(self._ridge, bool(self._backwards), self._is_true),
            Remainder(self._remainder, linearizations) if self._remainder else None,
            task.trials[:count],
        )


class GramLasso:
    """Minimizes `x @ gram @ x / 2 + linear @ x + l1 * lasso @ |x|` many times for one gram."""

    def __init__(self, gram: Floats, lasso: Floats, damping: Floats) -> None:
        self._cholesky = empty_cholesky(gram, damping)
        self._space = new_space(len(gram), 1, False)
        self._weights = PosedPenalty.lasso_on(lasso).weights
        #: These may be changed between calls.
        self.lower = self._weights.lower
        self.upper = self._weights.upper

    def minimize(self, linear: Floats, l1: float, tolerance: float, x: Floats) -> None:
        """Overwrite `x`, which is also the start."""
        quadratic = Quadratics(
            Strengths.of_one(l1, 0.0, tolerance),
            violations=np.full(1, np.inf),
            centres=np.zeros((1, len(x))),
            gradients=linear[None],
        )
        minimize_quadratics(
            self._cholesky,
            self._space,
            self._weights,
            quadratic,
            Plan(0.0, False, True),
            None,
            x[None],
        )


def solve_positive(system: Floats, side: Floats) -> Floats:
    """Solve a positive semidefinite system, where a Cholesky factorization would fail."""
    solution = np.zeros(len(side))
    unpenalized = GramLasso(system, np.zeros(len(side)), _DAMPING_OF_A_SYSTEM * system.diagonal())
    is_long = len(side) > costs.LARGEST_QUICK_HESSIAN
    interruptibly(is_long, lambda: unpenalized.minimize(-side, 0.0, 0.0, solution))
    return solution
