"""The models that are minimized by conjugate steps: for groups, ridges and large working sets."""

import copy
from abc import abstractmethod

import numpy as np

from penreg.arrays import Floats
from penreg.parallel import check_cancelled
from penreg.penalties import PosedPenalty
from penreg.simd.vectors import LANES
from penreg.solver import costs
from penreg.solver.losses.base import Loss
from penreg.solver.losses.coordinates import for_each_output, times_by_output
from penreg.solver.losses.sources import Source, hessian_source
from penreg.solver.quadratic import conjugate
from penreg.solver.quadratic.group_newton import newton_step
from penreg.solver.quadratic.low_rank import LowRank, find_low_rank
from penreg.solver.quadratic.model import QuadraticModel, Task, goals, positive
from penreg.solver.quadratic.state import new_state

_FIRST_LIPSCHITZ = 2.0
_MOST_GROUP_DROPS = 20
# Uncorrelated columns seldom need a Lipschitz estimate above this.
_LIPSCHITZ_IF_CORRELATED = 15.0
# The gradient at a centre is extrapolated, which on a curved loss leaves an error. After a short
# step that looks like a far greater curvature, which would make the next step shorter still.
_FASTEST_RISE = 1.5
# The step of a finite difference, as a share of the point.
_DIFFERENCE = 1e-6


def copies_in_hessian(loss: Loss) -> int:
    """Squared error has the same Hessian for each output, and none between them."""
    return loss.outputs if loss.is_quadratic else 1


class _Iterated(QuadraticModel):
    """A quadratic that is minimized roughly, for eight lambdas at a time."""

    def __init__(self, loss: Loss, penalty: PosedPenalty, diagonal: Floats, is_true: bool) -> None:
        self._loss = loss
        self._penalty = penalty
        self._size = len(diagonal)
        self._is_true = is_true
        self._cost_of_a_step = self.step_cost_on(loss)
        self._state = new_state(
            penalty, np.maximum.reduceat(positive(diagonal), penalty.starts[:-1])
        )
        self._lipschitz = _FIRST_LIPSCHITZ
        self._low_rank = LowRank()
        self._may_have_low_rank = True

    @abstractmethod
    def _iterate(self, centres: Floats, gradients: Floats) -> float:
        """Step until the goals are met, or for long enough; return the rough seconds spent."""

    @abstractmethod
    def _times(self, rows: Floats) -> Floats:
        """Return the rows times the Hessian."""

    def propose(self, task: Task, count: int, known: int, is_cautious: bool) -> None:
        if is_cautious and not (self._is_true or self._penalty.kind.is_convex):
            self._propose_with_tangents(task, count, known)
            return
        spent = 0.0
        for first in range(0, count, LANES):
            rows = slice(first, min(first + LANES, count))
            self._start(task, rows)
            spent += self._iterate(task.centres[rows], task.gradients[rows])
            task.trials[rows] = self._state.panels.point[: self._size, : rows.stop - first].T
            self._lipschitz = min(self._state.lanes.lipschitz[0], self._size)
        self.step_cost = spent / count
        self.n_steps = spent / self._cost_of_a_step

    def _propose_with_tangents(self, task: Task, count: int, known: int) -> None:
        """Replace the concave remainder by its tangent, which lies above it (Zou and Li 2008)."""
        gradients = task.gradients.copy()
        for row in range(count):
            l1 = task.strengths.l1[row]
            gradients[row] += self._penalty.remainder_gradient(l1, task.trials[row])
        convex = copy.copy(self)
        convex._penalty = self._penalty.without_remainder()
        convex._state = self._state._replace(addresses=convex._penalty.addresses)
        convex.propose(task._replace(gradients=gradients), count, known, False)

    def _start(self, task: Task, rows: slice) -> None:
        lanes = self._state.lanes
        used = slice(rows.stop - rows.start)
        for values in lanes:
            values.fill(0)
        lanes.l1[used] = task.strengths.l1[rows]
        lanes.l2[used] = task.strengths.l2[rows]
        lanes.goal[used] = goals(task, rows, self._is_true)
        lanes.violation[used] = np.inf
        lanes.lipschitz.fill(self._lipschitz)
        lanes.fastest_rise.fill(np.inf)
        panels = self._state.panels
        conjugate.start(task.trials[rows], task.centres[rows], task.gradients[rows], panels)

    def _run(self, source: Source | None, most: int) -> tuple[int, bool]:
        """Do as `conjugate.run` does, pausing for Ctrl-C and to look for a low-rank part."""
        count = 0
        is_far = True
        while is_far and count < most:
            check_cancelled()
            steps = min(
                costs.steps_in_a_run(self._cost_of_a_step, self._may_have_low_rank), most - count
            )
            more, is_far = conjugate.run(self._state, source, self._low_rank, steps)
            count += more
            if self._may_have_low_rank and is_far:
                self._look_for_low_rank()
        return count, is_far

    def _look_for_low_rank(self) -> None:
        lanes = self._state.lanes
        if lanes.lipschitz[lanes.violation > lanes.goal].max() > _LIPSCHITZ_IF_CORRELATED:
            diagonal = self._penalty.of_variables(self._state.diagonal)
            self._low_rank = find_low_rank(self._times, diagonal, self._loss.outputs)
            self._may_have_low_rank = False


class OnHessian(_Iterated):
    """An explicit Hessian, for groups and ridges. Where steps crawl, it also allows Newton's."""

    @classmethod
    def step_cost_on(cls, loss: Loss) -> float:
        size = len(loss.variables)
        return costs.conjugate_step(costs.hessian_product(size, copies_in_hessian(loss)), size)

    def __init__(self, loss: Loss, penalty: PosedPenalty, point: Floats, rough: bool) -> None:
        hessian = loss.shared_hessian(point, rough and not loss.is_quadratic)
        self._copies = copies_in_hessian(loss)
        super().__init__(loss, penalty, hessian.diagonal().repeat(self._copies), loss.is_quadratic)
        self._hessian = hessian
        self.cost = np.inf if loss.is_quadratic else loss.hessian_cost() + costs.CALL
        # Where a concave penalty is flat, rounding would bend a singular Hessian downward.
        self.is_rounded = rough and penalty.kind.is_convex
        self._source = hessian_source(hessian, self._copies, self.is_rounded)

    def _times(self, rows: Floats) -> Floats:
        return times_by_output(rows, self._hessian)

    def _iterate(self, centres: Floats, gradients: Floats) -> float:
        panels = self._state.panels
        lanes = self._state.lanes
        newton_cost = costs.group_newton_step(int(np.count_nonzero(panels.trial.any(axis=1))))
        most = costs.steps_before_newton(len(centres) * newton_cost, self._cost_of_a_step)
        spent = self._run(self._source, most)[0] * self._cost_of_a_step
        unsolved = np.flatnonzero(lanes.violation > lanes.goal)
        if not len(unsolved):
            return spent
        hessian = for_each_output(self._hessian, self._copies)
        for lane in unsolved:
            x = panels.point[: self._size, lane]
            # The steps' own gradient drifts, which would send a flat direction far away.
            gradient = gradients[lane] + hessian @ (x - centres[lane])
            for _ in range(_MOST_GROUP_DROPS):
                spent += newton_cost
                is_cut_short = newton_step(
                    hessian, self._penalty, lanes.l1[lane], lanes.l2[lane], x, gradient
                )
                if not is_cut_short:
                    break
        return spent


class MatrixFree(_Iterated):
    """For large working sets: products with a rounded Hessian, or else the true gradient."""

    @classmethod
    def memory(cls, loss: Loss) -> int:
        return 2

    @classmethod
    def step_cost_on(cls, loss: Loss) -> float:
        product = loss.evaluation_cost(LANES)
        if loss.can_be_rounded():
            product /= costs.SPEEDUP_BY_ROUNDING
        return costs.conjugate_step(product, len(loss.variables))

    def __init__(self, loss: Loss, penalty: PosedPenalty, point: Floats, rough: bool) -> None:
        rounded = loss.rounded_source() if rough and loss.can_be_rounded() else None
        self.is_rounded = rounded is not None
        self.follows_curvature = self.is_rounded and not loss.is_quadratic
        self._source = rounded or loss.true_source()
        super().__init__(loss, penalty, loss.diagonal(point), loss.is_quadratic or not rounded)
        self._point = point.copy()
        # The true gradient of a curved loss has no one Hessian.
        self._may_have_low_rank = loss.is_quadratic or self.is_rounded
        self.cost = np.inf

    def _times(self, rows: Floats) -> Floats:
        step = np.abs(self._point).max() or 1.0
        if not self._loss.is_quadratic:
            step *= _DIFFERENCE
        gradients = self._loss.evaluate(np.vstack([self._point, self._point + step * rows]))[1]
        return (gradients[1:] - gradients[0]) / step

    def _start(self, task: Task, rows: slice) -> None:
        super()._start(task, rows)
        if self._source and self.is_rounded:
            self._loss.curve_at(self._source, task.trials[rows])
        elif not self._loss.is_quadratic:
            self._state.lanes.fastest_rise.fill(_FASTEST_RISE)

    def _iterate(self, centres: Floats, gradients: Floats) -> float:
        if self._source:
            return self._run(self._source, costs.MOST_STEPS)[0] * self._cost_of_a_step
        panels = self._state.panels
        used = slice(self._size)
        count = 0
        is_far = True
        while is_far and count < costs.MOST_STEPS:
            at_trials = self._loss.evaluate(panels.trial[used].T.copy())[1]
            np.subtract(at_trials.T, panels.centre_gradient[used], out=panels.step_change[used])
            is_far = self._run(None, 1)[1]
            count += 1
        return count * self._cost_of_a_step
