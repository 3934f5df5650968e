"""The models that are solved by conjugate steps: for groups, and for large working sets."""

from abc import abstractmethod

import numpy as np

from penreg.arrays import Floats
from penreg.lanes.panels import aligned_rows
from penreg.lanes.vectors import LANES
from penreg.matrices.gram import square_of
from penreg.matrices.products import product
from penreg.parallel import check_cancelled
from penreg.penalty import Penalty, subtract_radial
from penreg.solver import conjugate
from penreg.solver.active_set import solve_positive
from penreg.solver.losses import CALL, FLOP, Loss
from penreg.solver.models import Model, factor_cost, positive
from penreg.solver.sources import Source, hessian_source
from penreg.solver.spikes import find_spikes
from penreg.solver.steps import Task

_MOST_GROUP_DROPS = 20
# The Newton loop takes stock after so many steps, depending on their cost.
_FEWEST_STEPS, _MOST_STEPS = 60, 400
# When violations are this many times their goal, a rounded gradient is made exact again.
_DISTANCE_AT_REFRESH = 15.0
# Uncorrelated columns seldom need a stiffness above this. A search for spikes costs so many steps.
_STIFFNESS_OF_SPIKES, _STEPS_FOR_SPIKES = 15.0, 12
# Ctrl-C gets through between two runs of steps.
_SECONDS_A_RUN = 0.1


def _block_maxima(penalty: Penalty, values: Floats) -> Floats:
    if not penalty.has_groups:
        return values
    return np.repeat(np.maximum.reduceat(values, penalty.starts[:-1]), penalty.sizes)


def hessian_budget(loss: Loss, penalty: Penalty, count: int) -> float:
    """Return the rough seconds of steps on `count` lambdas that would have paid for a Hessian."""
    # Groups need a factorization for each lambda.
    return 2 * factor_cost(loss) * (count if penalty.has_groups else 1)


class _Iterated(Model):
    """A quadratic that is solved roughly, by conjugate steps for eight lambdas at a time."""

    _product_cost: float

    def __init__(self, loss: Loss, penalty: Penalty, diagonal: Floats, is_true: bool) -> None:
        self._loss, self._penalty, self._stiffness = loss, penalty, 2.0
        # A model that is not true to the loss leaves about this share of a violation anyway.
        self._gain = 0.0 if is_true else 0.03
        diagonal = _block_maxima(penalty, positive(diagonal))
        self._table = np.array([*penalty[1:], diagonal, 1 / diagonal])
        # An odd number of blocks keeps the panels from competing for the same cache sets.
        length = (len(diagonal) // LANES + 1 | 1) * LANES
        self._state = aligned_rows(np.empty, 9 * length).reshape(9, length, LANES)
        self._spikes, self._may_have_spikes = conjugate.Spikes(), True

    @abstractmethod
    def _iterate(self, lanes: Floats, centres: Floats, gradients: Floats) -> float:
        """Step until the goals are met, or for long enough; return the rough seconds spent."""

    @abstractmethod
    def _times(self, rows: Floats) -> Floats:
        """Return the rows times the Hessian."""

    def _run(
        self, lanes: Floats, source: Source | None, until: float, most: int
    ) -> tuple[int, bool]:
        arrays, count, is_far = (self._state, self._penalty.starts, self._table, lanes), 0, True
        while is_far and count < most:
            check_cancelled()
            steps = 1 + _SECONDS_A_RUN / self._product_cost
            if self._may_have_spikes:
                steps = min(steps, _STEPS_FOR_SPIKES + 10 * CALL / self._product_cost)
            more, is_far = conjugate.run(
                arrays, source, self._spikes, until, int(min(steps, most - count))
            )
            count += more
            stiffnesses = lanes[
                conjugate.STIFFNESS, lanes[conjugate.VIOLATION] > lanes[conjugate.GOAL]
            ]
            if self._may_have_spikes and is_far and stiffnesses.max() > _STIFFNESS_OF_SPIKES:
                self._spikes = find_spikes(
                    self._times, self._table[conjugate.DIAGONAL], self._loss.outputs
                )
                self._may_have_spikes = False
        return count, is_far

    def propose(self, task: Task, count: int, known: int) -> None:
        spent, size = 0.0, task.trials.shape[1]
        for first in range(0, count, LANES):
            some, lanes = slice(first, min(first + LANES, count)), np.zeros((8, LANES))
            used = lanes[:, : some.stop - first]
            used[conjugate.L1], used[conjugate.L2], tolerances, violations = task.strengths[:, some]
            used[conjugate.GOAL] = np.maximum(0.9 * tolerances, self._gain * violations)
            lanes[conjugate.STIFFNESS], used[conjugate.VIOLATION] = self._stiffness, np.inf
            model = task.centres[some], task.gradients[some]
            conjugate.start(task.trials[some], *model, self._state)
            spent += self._iterate(lanes, *model)
            task.trials[some] = self._state[conjugate.POINT, :size, : used.shape[1]].T
            self._stiffness = min(lanes[conjugate.STIFFNESS, 0], size)
        self.step_cost = spent / count


class Grouped(_Iterated):
    """A Hessian, for groups. Where conjugate steps crawl, it also allows Newton's."""

    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        self._hessian = hessian = loss.hessian(point, rough and not loss.is_quadratic)
        super().__init__(loss, penalty, hessian.diagonal(), loss.is_quadratic)
        self.cost = np.inf if loss.is_quadratic else loss.hessian_cost() + CALL
        # Squared error has the same Hessian for each output, and none between them.
        gap = loss.outputs if loss.is_quadratic else 1
        self._source = hessian_source(np.ascontiguousarray(hessian[::gap, ::gap]), gap)
        self._product_cost = FLOP * LANES * len(point) * (2.5 * len(point) / gap + 150)

    def _iterate(self, lanes: Floats, centres: Floats, gradients: Floats) -> float:
        state, is_used = self._state[:, : len(self._hessian)], lanes[conjugate.GOAL] > 0
        free = np.count_nonzero(state[conjugate.TRIAL].any(axis=1))
        newton_cost = 6 * CALL + FLOP * free**2 * (0.5 * free + 300)
        most = int(30 + np.count_nonzero(is_used) * newton_cost / self._product_cost)
        spent = self._run(lanes, self._source, 1.0, most)[0] * self._product_cost
        for lane in np.flatnonzero(lanes[conjugate.VIOLATION] > lanes[conjugate.GOAL]):
            x = state[conjugate.POINT, :, lane]
            # The steps' own gradient drifts, which would send a flat direction far away.
            gradient = gradients[lane] + self._hessian @ (x - centres[lane])
            l1, l2 = lanes[conjugate.L1, lane], lanes[conjugate.L2, lane]
            for _ in range(_MOST_GROUP_DROPS):
                spent += newton_cost
                if not self._newton_step(l1, l2, x, gradient):
                    break
        return spent

    def _times(self, rows: Floats) -> Floats:
        return product(rows, self._hessian.T)

    def _newton_step(self, l1: float, l2: float, x: Floats, gradient: Floats) -> bool:
        """Step on the nonzero groups, in place; return whether a group or a bound cut it short."""
        penalty, hessian, sizes = self._penalty, self._hessian, self._penalty.sizes
        norms = np.repeat(penalty.block_norms(x), sizes)
        is_inside = (penalty.lower < x) & (x < penalty.upper)
        free = np.flatnonzero(((norms > 0) | (penalty.lasso == 0)) & is_inside)
        outward = x / np.where(norms > 0, norms, 1)
        slopes = gradient + l2 * penalty.ridge * x + l1 * penalty.lasso * outward
        diagonal, radial = penalty.curvature(l1, l2, x, free)
        system = square_of(hessian, free)
        subtract_radial(system, radial)
        system.flat[:: len(free) + 1] += diagonal + 1e-10 * self._table[conjugate.DIAGONAL, free]
        step = np.zeros(len(x))
        step[free] = solve_positive(system, -slopes[free])
        inward = -np.repeat(np.add.reduceat(step * outward, penalty.starts[:-1]), sizes)
        with np.errstate(divide="ignore", invalid="ignore"):
            to_zero = np.where((inward > 0) & (penalty.lasso > 0), norms / inward, np.inf)
            to_bound = (np.where(step > 0, penalty.upper, penalty.lower) - x) / step
        first = min(1.0, to_zero.min(), to_bound[step != 0].min(initial=1))
        before = penalty.value(l1, l2, x)
        for share in (1.0, first, first / 2, first / 8, first / 64):
            moved = np.clip((x + share * step) * (share < to_zero), penalty.lower, penalty.upper)
            change = hessian @ (moved - x)
            if (gradient + change / 2) @ (moved - x) + penalty.value(l1, l2, moved) < before:
                x[:] = moved
                gradient += change
                return first < 1 and share >= first
        return False


class MatrixFree(_Iterated):
    """For large working sets: products with a rounded Hessian, or else the true gradient."""

    @classmethod
    def depth(cls, loss: Loss) -> int:
        return 2

    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        rounded = loss.rounded_source(point) if rough else None
        self._source, self._is_rounded = rounded or loss.true_source(), rounded is not None
        super().__init__(loss, penalty, loss.diagonal(point), loss.is_quadratic or not rounded)
        # The true gradient of a curved loss has no one Hessian.
        self._point, self._may_have_spikes = point.copy(), loss.is_quadratic or self._is_rounded
        self.cost = (20 if rounded else np.inf) * loss.evaluation_cost(1)
        self._product_cost = loss.evaluation_cost(LANES) / (3 if rounded else 1)
        affordable = hessian_budget(loss, penalty, LANES) / self._product_cost
        self._most_steps = int(min(max(affordable, _FEWEST_STEPS), _MOST_STEPS))

    def _times(self, rows: Floats) -> Floats:
        size = (np.abs(self._point).max() or 1.0) * (1.0 if self._loss.is_quadratic else 1e-6)
        gradients = self._loss.evaluate(np.vstack([self._point, self._point + size * rows]))[1]
        return (gradients[1:] - gradients[0]) / size

    def _gradients_less(self, points: int, known: int) -> Floats:
        """Fill the panel of changes with the gradients at one panel, less another."""
        state = self._state[:, : self._table.shape[1]]
        gradients = self._loss.evaluate(state[points].T.copy())[1]
        return np.subtract(gradients.T, state[known], out=state[conjugate.STEP_CHANGE])

    def _step_until(self, lanes: Floats, until: float) -> int:
        if self._source:
            return self._run(lanes, self._source, until, self._most_steps)[0]
        count, is_far = 0, True
        while is_far and count < self._most_steps:
            self._gradients_less(conjugate.TRIAL, conjugate.CENTRE_GRADIENT)
            count, is_far = count + 1, self._run(lanes, None, until, 1)[1]
        return count

    def _iterate(self, lanes: Floats, centres: Floats, gradients: Floats) -> float:
        count = 0
        if self._is_rounded and self._loss.is_quadratic:
            # Rounding errors add up to about the goal. Late on, little way is left to add more.
            count = self._step_until(lanes, _DISTANCE_AT_REFRESH)
            drift = self._gradients_less(conjugate.POINT, conjugate.GRADIENT)
            for panel in (conjugate.GRADIENT, conjugate.CENTRE_GRADIENT):
                self._state[panel, : len(drift)] += drift
            lanes[conjugate.VIOLATION, lanes[conjugate.GOAL] > 0] = np.inf
        return (count + self._step_until(lanes, 1.0)) * self._product_cost
