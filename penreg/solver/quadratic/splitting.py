"""Douglas-Rachford splitting on a quadratic plus a norm of groups, for a lambda in each lane.

Source: Lions and Mercier (1979), over-relaxed as in Eckstein and Bertsekas (1992).

Each iteration takes a proximal step on the penalty and then one on the quadratic. Their metric is
about the norm's own curvature, a group's threshold over its length. That makes the two nearly a
Newton step, however ill-conditioned the Hessian is, and one Cholesky factor serves a whole batch.

Invariant: nothing here can change a solution. Conjugate steps judge the result as their next trial.
"""

import numpy as np

from penreg.arrays import Floats, Mask, reciprocal
from penreg.matrices.gram import square_of
from penreg.matrices.products import product
from penreg.matrices.triangular import root_of_inverse
from penreg.parallel import check_cancelled, interruptibly
from penreg.penalties import PosedPenalty
from penreg.penalties.weights import ProximalStep, Weights
from penreg.simd.compiled import call, in_place_kernel
from penreg.simd.vectors import LANES
from penreg.solver import costs
from penreg.solver.losses.base import Loss
from penreg.solver.quadratic.iterated import OnHessian
from penreg.solver.quadratic.model import DAMPING_IF_ROUGH, Task
from penreg.solver.quadratic.state import State

# For turning a group's coefficients 2 would be exact, and for changing their length 1.
_RELAXATION = 1.5
# A group at or near 0 would otherwise have so large a metric that it could not move.
_LARGEST_MULTIPLE_OF_MEDIAN = 5.0
_UNPENALIZED_SHARE_OF_MEDIAN = 0.01
# Splitting stops at this multiple of the goal, as a few conjugate steps then reach that.
_MULTIPLE_OF_GOAL = 2.0
# Splitting gives way to conjugate steps once it leaves more than this share of a violation.
_MOST_LEFT = 0.2


@in_place_kernel
def _take_proximal_step(address: int, weights: Weights, step: ProximalStep) -> None:
    call(address, (weights, step))


def _metric_and_moving(penalty: PosedPenalty, state: State, count: int) -> tuple[Floats, Mask]:
    """Return a metric for each group, and the variables that may move, from the end lanes."""
    panels = state.panels
    lanes = state.lanes
    size = len(penalty.lasso)
    ends = [0, count - 1]
    inverse_curvatures = np.zeros(penalty.n_groups)
    is_moving = np.zeros(size, dtype=bool)
    for lane in ends:
        x = panels.point[:size, lane]
        here = penalty.evaluate(lanes.l1[lane], lanes.l2[lane], x, panels.gradient[:size, lane])
        inverse_curvatures += reciprocal(here.isotropic) / len(ends)
        is_moving |= penalty.is_free(x) | (here.slopes != 0)
    metric = reciprocal(inverse_curvatures)
    is_curved = metric > 0
    median = np.median(metric[is_curved]) if is_curved.any() else state.diagonal.max()
    largest = _LARGEST_MULTIPLE_OF_MEDIAN * median
    metric = np.where(is_curved, np.minimum(metric, largest), largest)
    metric[penalty.of_groups(penalty.lasso) == 0] = _UNPENALIZED_SHARE_OF_MEDIAN * median
    metric += lanes.l2[ends].mean() * penalty.of_groups(penalty.ridge)
    return np.maximum(metric, DAMPING_IF_ROUGH * state.diagonal), is_moving


class _Splitting:
    """It is made at the best points of `count` lanes. Several outputs may share `hessian`."""

    def __init__(self, hessian: Floats, penalty: PosedPenalty, state: State, count: int) -> None:
        self._penalty = penalty
        self._metric, is_moving = _metric_and_moving(penalty, state, count)
        outputs = len(is_moving) // len(hessian)
        is_column_moving = is_moving.reshape(-1, outputs).any(axis=1)
        self._moving = np.flatnonzero(is_column_moving.repeat(outputs))
        system = square_of(hessian, np.flatnonzero(is_column_moving))
        metric = penalty.of_variables(self._metric)[self._moving]
        system.flat[:: len(system) + 1] += metric[::outputs]
        is_long = len(system) > costs.LARGEST_QUICK_HESSIAN
        self._inverse_root = interruptibly(is_long, lambda: root_of_inverse(system))

    def _solved(self, panel: Floats) -> Floats:
        """Return the inverse of the Hessian plus the metric, times a panel of moving variables."""
        sides = panel.reshape(len(self._inverse_root), -1).T
        halfway = product(sides, self._inverse_root)
        return product(halfway, self._inverse_root.T).T.reshape(-1, LANES)

    def make_trial(self, state: State) -> int:
        """Iterate from the best points, and leave the result as the trial; return how often."""
        penalty = self._penalty
        moving = self._moving
        panels = state.panels
        lanes = state.lanes
        step = state.proximal
        size = len(penalty.lasso)
        ridges = np.outer(penalty.of_groups(penalty.ridge), lanes.l2)
        step.curvatures[: penalty.n_groups] = self._metric[:, None] + ridges
        metric = penalty.of_variables(self._metric)[:, None]
        step.linear[:size] = panels.gradient[:size] - metric * panels.point[:size]

        metric = metric[moving]
        units = penalty.without_norm().units[moving, None]
        goals = np.where(lanes.violation > lanes.goal, _MULTIPLE_OF_GOAL * lanes.goal, np.inf)
        x = panels.point[moving]
        count = 0
        while count < costs.MOST_SPLITS:
            count += 1
            check_cancelled()
            _take_proximal_step(state.proximal_address, state.weights, step)
            shrunk = step.points[moving]
            # This is the gradient mapping, with its sign reversed: about the violation at x.
            pull = metric * (shrunk - x)
            if (np.abs(pull * units) <= goals).all():
                break
            pull *= _RELAXATION
            move = self._solved(pull)
            x += move
            # This is the gradient less metric * x, and the gradient gains pull - metric * move.
            step.linear[moving] += pull - 2 * metric * move

        lower = penalty.lower[moving, None]
        upper = penalty.upper[moving, None]
        is_held = (shrunk == 0) | (shrunk == lower) | (shrunk == upper)
        panels.trial[:] = panels.point
        panels.trial[moving] = np.where(is_held, shrunk, x.clip(lower, upper))
        _centre_on_best_points(state)
        return count


def _centre_on_best_points(state: State) -> None:
    panels = state.panels
    np.subtract(panels.trial, panels.point, out=panels.step)
    panels.centre_gradient[:] = panels.gradient
    panels.move.fill(0)
    panels.move_change.fill(0)
    # If this trial fails, that says nothing about the Lipschitz estimate.
    state.lanes.is_restarted.fill(0)


class Split(OnHessian):
    """For groups on an ill-conditioned Hessian, where conjugate steps would take hundreds.

    Splitting takes the place of the Newton steps.
    """

    def __init__(self, loss: Loss, penalty: PosedPenalty, point: Floats, rough: bool) -> None:
        # Its trials lie far off, so rounded products would spoil an exact gradient.
        super().__init__(loss, penalty, point, rough and not loss.is_quadratic)
        self.cost += costs.splitting_factor(len(self._hessian))
        self._splitting: _Splitting | None = None
        self._least_l1 = np.inf

    def propose(self, task: Task, count: int, known: int, is_cautious: bool) -> None:
        # Lambdas only fall, and the metric falls with them.
        is_new_batch = task.strengths.l1[0] < self._least_l1
        if is_new_batch:
            self._least_l1 = task.strengths.l1[count - 1]
            self._splitting = None
        super().propose(task, count, known, is_cautious)

    def _iterate(self, centres: Floats, gradients: Floats) -> float:
        state = self._state
        n_steps, is_far = self._run(self._source, 1)
        n_splits = 0
        furthest = np.inf
        while is_far:
            furthest_before = furthest
            furthest = np.max(state.lanes.violation * reciprocal(state.lanes.goal))
            if not furthest < _MOST_LEFT * furthest_before:
                break
            try:
                if self._splitting is None:
                    self._splitting = _Splitting(self._hessian, self._penalty, state, len(centres))
            except np.linalg.LinAlgError:  # The Hessian's rounding error outweighs the metric.
                break
            n_splits += self._splitting.make_trial(state)
            # Past as many steps as there may be splits, splitting again is the better bet.
            more, is_far = self._run(self._source, costs.MOST_SPLITS)
            n_steps += more
        if is_far:
            n_steps += self._run(self._source, costs.MOST_STEPS)[0]
        return n_steps * self._cost_of_a_step + n_splits * costs.split(self._cost_of_a_step)
