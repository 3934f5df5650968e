"""Quadratic models of the loss. Each proposes the next trial points of the Newton loop."""

from abc import ABC, abstractmethod

import numpy as np

from penreg.arrays import Floats
from penreg.lanes.panels import aligned_rows
from penreg.lanes.vectors import LANES
from penreg.matrices.gram import square_of
from penreg.parallel import check_cancelled
from penreg.penalty import Penalty
from penreg.solver import conjugate
from penreg.solver.active_set import empty_factor, minimize_quadratics
from penreg.solver.losses import CALL, FLOP, Loss
from penreg.solver.steps import Search, Task

#: The most variables whose Hessian is ever formed.
LARGEST_HESSIAN = 6000
# Added to the Hessian's diagonal, as a share of it: just above its rounding error.
_DAMPING, _ROUGH_DAMPING = 1e-12, 1e-5
_LARGEST_REFACTORED_PER_LAMBDA = 100
_MOST_GROUP_DROPS, _MOST_STEPS = 20, 200
_DISTANCE_AT_REFRESH = 15
_NO_HESSIAN = np.zeros((0, 0))
# Conjugate steps for a block cost about as much as this many evaluations of its loss.
_MATRIX_FREE_EVALUATIONS = 16


class Model(ABC):
    #: Rough seconds to make it anew, and to propose one trial.
    cost: float
    step_cost = 0.0
    #: Whether its steps gain from a start that already follows the path.
    needs_a_guess = True
    #: A search has stalled when this many iterations have not halved a violation.
    patience = 60

    @classmethod
    def depth(cls, loss: Loss) -> int:
        """Return how many past steps are worth combining, which is fewer the truer the model."""
        return 2 if loss.is_quadratic or cls is MatrixFree else 4

    @abstractmethod
    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        """Model the loss around `point`. `rough` allows single precision."""

    @abstractmethod
    def propose(self, search: Search, task: Task, count: int, known: int) -> None:
        """Overwrite the task's first `count` trials, and perhaps its gradients.

        Rows after the first `known` are only copies of the one before, as yet.
        """


def factor_cost(loss: Loss) -> float:
    return loss.hessian_cost() + CALL + 0.4 * FLOP * len(loss.variables) ** 3


def _positive(diagonal: Floats) -> Floats:
    return np.maximum(diagonal, max(1e-6 * diagonal.max(), 1e-300))


def _block_maxima(penalty: Penalty, values: Floats) -> Floats:
    if not penalty.has_groups:
        return values
    return np.repeat(np.maximum.reduceat(values, penalty.starts[:-1]), np.diff(penalty.starts))


class Factored(Model):
    """A Hessian, whose penalized quadratic the active-set method solves exactly."""

    needs_a_guess = False

    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        rough = rough and not loss.is_quadratic
        hessian = loss.hessian(point, rough)
        damping = (_ROUGH_DAMPING if rough else _DAMPING) * _positive(hessian.diagonal())
        self._factor, self._penalty = empty_factor(hessian, damping), penalty
        self._is_exact = loss.is_quadratic and len(point) <= _LARGEST_REFACTORED_PER_LAMBDA
        self._ridge, self._backwards = -1.0, True
        self.cost = factor_cost(loss)
        self.step_cost = FLOP * len(point) * (3000 + 20 * np.count_nonzero(point))

    def propose(self, search: Search, task: Task, count: int, known: int) -> None:
        most = task.strengths.item(1, 0)
        # With under half of the true ridge in the factor, a step could overshoot.
        if not self._is_exact and self._ridge < 0.6 * most:
            self._ridge = max(0.6 * most, most**0.5 * task.strengths.item(1, count - 1) ** 0.5)
        # Every other sweep runs back, from where the last one left the factor.
        self._backwards = known == count and not self._backwards
        minimize_quadratics(
            self._factor, self._penalty, task.strengths, self._ridge, task.centres[:known],
            task.gradients, self._backwards, task.trials[:count],
        )  # fmt: skip


class _Iterated(Model):
    """A quadratic that is solved roughly, by conjugate steps for eight lambdas at a time."""

    def __init__(self, loss: Loss, penalty: Penalty, diagonal: Floats, is_true: bool) -> None:
        self._loss, self._penalty, self._stiffness = loss, penalty, 2.0
        # A model that is not true to the loss leaves about this share of a violation anyway.
        self._gain = 0.0 if is_true else 0.03
        diagonal = _block_maxima(penalty, _positive(diagonal))
        self._table = np.array([*penalty[1:], diagonal, 1 / diagonal])
        # An odd number of blocks keeps the panels from competing for the same cache sets.
        length = (len(diagonal) // LANES + 1 | 1) * LANES
        self._state = aligned_rows(np.empty, 8 * length).reshape(8, length, LANES)

    @abstractmethod
    def _iterate(self, lanes: Floats) -> float:
        """Step until the goals are met, or for long enough; return the rough seconds spent."""

    def propose(self, search: Search, task: Task, count: int, known: int) -> None:
        spent, size, violations = 0.0, task.trials.shape[1], search.violations[task.rows]
        for first in range(0, count, LANES):
            some, lanes = slice(first, min(first + LANES, count)), np.zeros((8, LANES))
            used = lanes[:, : some.stop - first]
            used[conjugate.L1], used[conjugate.L2], tolerances = task.strengths[:, some]
            used[conjugate.GOAL] = np.maximum(0.9 * tolerances, self._gain * violations[some])
            lanes[conjugate.STIFFNESS], used[conjugate.VIOLATION] = self._stiffness, np.inf
            conjugate.start(
                task.trials[some], task.centres[some], task.gradients[some], self._state
            )
            spent += self._iterate(lanes)
            task.trials[some] = self._state[conjugate.POINT, :size, : used.shape[1]].T
            self._stiffness = min(lanes[conjugate.STIFFNESS, 0], size)
        self.step_cost = spent / count


class Grouped(_Iterated):
    """A Hessian, for groups."""

    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        self._hessian = loss.hessian(point, rough and not loss.is_quadratic)
        super().__init__(loss, penalty, self._hessian.diagonal(), loss.is_quadratic)
        self.cost = np.inf if loss.is_quadratic else loss.hessian_cost() + CALL

    def _iterate(self, lanes: Floats) -> float:
        state, m, starts = self._state, len(self._hessian), self._penalty.starts
        # Steps crawl on correlated groups. Once they have cost a few factorizations, make those.
        step_cost = FLOP * LANES * m * (2 * m + 100)
        most = int(30 + 4 * (4 * CALL + 3 * FLOP * m**3) / step_cost)
        count = conjugate.advance(state, starts, self._table, lanes, self._hessian, most)[0]
        for lane in np.flatnonzero(lanes[conjugate.VIOLATION] > lanes[conjugate.GOAL]):
            l1, l2 = lanes[conjugate.L1, lane], lanes[conjugate.L2, lane]
            x, gradient = state[conjugate.POINT, :m, lane], state[conjugate.GRADIENT, :m, lane]
            for _ in range(_MOST_GROUP_DROPS):
                if not self._newton_step(l1, l2, x, gradient):
                    break
        return count * step_cost

    def _newton_step(self, l1: float, l2: float, x: Floats, gradient: Floats) -> bool:
        """Step on the nonzero groups, in place; return whether a group or a bound cut it short."""
        penalty, hessian, sizes = self._penalty, self._hessian, np.diff(self._penalty.starts)
        norms = np.repeat(penalty.block_norms(x), sizes)
        is_inside = (penalty.lower < x) & (x < penalty.upper)
        free = np.flatnonzero(((norms > 0) | (penalty.lasso == 0)) & is_inside)
        outward = x / np.where(norms > 0, norms, 1)
        slopes = gradient + l2 * penalty.ridge * x + l1 * penalty.lasso * outward
        system = square_of(hessian, free) + penalty.curvature(l1, l2, x, free)
        system.flat[:: len(free) + 1] += 1e-10 * self._table[conjugate.DIAGONAL, free]
        step = np.zeros(len(x))
        step[free] = np.linalg.solve(system, -slopes[free])
        inward = -np.repeat(np.add.reduceat(step * outward, penalty.starts[:-1]), sizes)
        with np.errstate(divide="ignore", invalid="ignore"):
            to_zero = np.where((inward > 0) & (penalty.lasso > 0), norms / inward, np.inf)
            to_bound = (np.where(step > 0, penalty.upper, penalty.lower) - x) / step
        first, before = (
            min(1.0, to_zero.min(), to_bound[step != 0].min(initial=1)),
            penalty.value(l1, l2, x),
        )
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

    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        self._rounded = loss.rounded_hessian(point) if rough else None
        self._gradients_less = loss.panel_gradients()
        is_true = self._rounded is None or loss.is_quadratic
        super().__init__(loss, penalty, loss.diagonal(point), is_true)
        self.cost = (20 if self._rounded else np.inf) * loss.evaluation_cost(1)

    def _iterate(self, lanes: Floats) -> float:
        state, starts, rounded = self._state, self._penalty.starts, self._rounded
        point, gradient, trial, centre_gradient, step, change = state[:6]
        may_drift, count, distance = rounded and self._loss.is_quadratic, 0, np.inf
        while distance > 1 and (count := count + 1) < _MOST_STEPS:
            check_cancelled()
            if may_drift and distance < _DISTANCE_AT_REFRESH:
                # Rounding errors have added up to about the goal, and little way is left to go.
                self._gradients_less(point, gradient, change)
                gradient += change
                centre_gradient += change
                lanes[conjugate.VIOLATION, lanes[conjugate.GOAL] > 0], may_drift = np.inf, False
            if rounded:
                rounded.multiply(step, change)
            else:
                self._gradients_less(trial, centre_gradient, change)
            distance = conjugate.advance(state, starts, self._table, lanes, _NO_HESSIAN, 1)[1]
        return count * self._loss.evaluation_cost(LANES) / (3 if rounded else 1)


def explicit_kind(loss: Loss, penalty: Penalty) -> type[Model] | None:
    """Return the kind of model that uses this loss's Hessian, if that is not too large."""
    if len(loss.variables) > LARGEST_HESSIAN:
        return None
    return Grouped if penalty.has_groups else Factored


def best_kind(loss: Loss, penalty: Penalty, count: int) -> type[Model]:
    """Return the kind of model that should solve a block of `count` lambdas soonest."""
    if penalty.has_groups:
        cost = loss.hessian_cost() + 130 * FLOP * count * len(loss.variables) ** 2
    else:
        cost = factor_cost(loss) / 2 if loss.hessian_cost() else 0.0
    is_cheap = cost < _MATRIX_FREE_EVALUATIONS * loss.evaluation_cost(count)
    return is_cheap and explicit_kind(loss, penalty) or MatrixFree
