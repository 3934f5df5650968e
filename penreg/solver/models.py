"""Quadratic models of the loss. Each proposes the next trial points of the Newton loop."""

from abc import ABC, abstractmethod

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.products import product
from penreg.penalty import Penalty
from penreg.solver.active_set import empty_factor, minimize_quadratics
from penreg.solver.losses import CALL, FLOP, Loss
from penreg.solver.proximal import proximal_steps, sweep_blocks, update_stiffnesses
from penreg.solver.steps import Search

#: The most variables whose Hessian is ever formed.
LARGEST_HESSIAN = 6000
# Added to the Hessian's diagonal, as a share of it: just above its rounding error.
_DAMPING, _ROUGH_DAMPING = 1e-12, 1e-5
_LARGEST_REFACTORED_PER_LAMBDA = 100
_MOST_GROUP_DROPS = 20
# About how many iterations a block takes with the diagonal alone.
_DIAGONAL_ITERATIONS = 25


class Model(ABC):
    #: Rough seconds to make it anew, and to propose one trial.
    cost: float
    step_cost = 0.0
    #: Whether its steps gain from a start that already follows the path.
    needs_a_guess = True
    #: How many past steps the acceleration combines, and how; see `accelerate`.
    depth, chains_steps = 4, False
    #: A search has stalled when this many iterations have not halved a violation.
    patience = 3000

    @abstractmethod
    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        """Model the loss around `point`. `rough` allows single precision."""

    def observe(self, search: Search, rows: Indices) -> None:  # noqa: B027
        """Learn from the last step of each of `rows`."""

    @abstractmethod
    def propose(
        self, search: Search, rows: Indices, centres: Floats, gradients: Floats, known: int
    ) -> Floats:
        """Return a trial for each of `rows`, given a centre and the loss's gradient there.

        Rows after the first `known` are only copies of the one before, as yet.
        """


def factor_cost(loss: Loss) -> float:
    return loss.hessian_cost() + CALL + FLOP * len(loss.variables) ** 3 / 2


def _positive(diagonal: Floats) -> Floats:
    return np.maximum(diagonal, max(1e-6 * diagonal.max(), 1e-300))


def _block_maxima(penalty: Penalty, values: Floats) -> Floats:
    if not penalty.has_groups:
        return values
    return np.repeat(np.maximum.reduceat(values, penalty.starts[:-1]), np.diff(penalty.starts))


class Factored(Model):
    """A Hessian, whose penalized quadratic the active-set method solves exactly."""

    needs_a_guess, patience = False, 60

    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        rough = rough and not loss.is_quadratic
        hessian = loss.hessian(point, rough)
        damping = (_ROUGH_DAMPING if rough else _DAMPING) * _positive(hessian.diagonal())
        self._factor, self._penalty = empty_factor(hessian, damping), penalty
        self._is_exact = loss.is_quadratic and len(point) <= _LARGEST_REFACTORED_PER_LAMBDA
        self._ridge, self._backwards = -1.0, True
        self.cost = factor_cost(loss)
        self.step_cost = 30 * FLOP * len(point) * np.count_nonzero(point)

    def propose(
        self, search: Search, rows: Indices, centres: Floats, gradients: Floats, known: int
    ) -> Floats:
        l2, points = search.l2[rows], search.points[rows]
        # With under half of the true ridge in the factor, a step could overshoot.
        if self._ridge < 0.6 * l2[0]:
            self._ridge = max(0.6 * l2[0], np.sqrt(l2[0] * l2[-1]))
        ridges = l2 if self._is_exact else np.full(len(rows), self._ridge)
        targets = np.empty_like(centres)
        targets[:known] = product(centres[:known], self._factor.hessian.T)
        targets[known:] = targets[known - 1]
        targets -= gradients
        # Every other sweep runs back, from where the last one left the factor.
        self._backwards = known == len(rows) and not self._backwards
        slacks = 0.01 * search.tolerances[rows]
        minimize_quadratics(
            self._factor, self._penalty, centres, targets, search.l1[rows], l2, ridges, slacks,
            known, self._backwards, points,
        )  # fmt: skip
        return points


class Swept(Model):
    """A Hessian, on which groups take turns to step."""

    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        self._hessian, self._penalty = loss.hessian(point, rough), penalty
        block = np.repeat(np.arange(len(penalty.starts) - 1), np.diff(penalty.starts))
        # No eigenvalue of a block exceeds its largest absolute row sum.
        row_sums = np.abs(self._hessian).sum(axis=1, where=block[:, None] == block)
        self._curvatures = _block_maxima(penalty, _positive(row_sums))
        self._loss = loss
        self.cost = np.inf if loss.is_quadratic else loss.hessian_cost() + CALL

    def propose(
        self, search: Search, rows: Indices, centres: Floats, gradients: Floats, known: int
    ) -> Floats:
        goals = np.maximum(0.01 * search.violations[rows], 0.1 * search.tolerances[rows])
        sweep_cost = 20 * FLOP * self._hessian.size * len(rows)
        most_sweeps = int(min(100, 1 + 2 * self._loss.evaluation_cost(len(rows)) / sweep_cost))
        l1, l2 = search.l1[rows], search.l2[rows]
        fixed = (self._hessian, self._penalty, self._curvatures, l1, l2, goals)
        sweep_blocks(*fixed, most_sweeps, gradients, centres)
        # Sweeps crawl on correlated groups. Once they have cost a factorization, make one.
        solve_costs = 4 * CALL + 3 * FLOP * np.count_nonzero(centres, axis=1) ** 3
        spent = (search.counts[rows] - 4) * (most_sweeps * sweep_cost + CALL) / len(rows)
        slow = np.flatnonzero(spent > solve_costs)
        for at in slow:
            for _ in range(_MOST_GROUP_DROPS):
                if not self._newton_step(l1[at], l2[at], centres[at], gradients[at]):
                    break
        if len(slow):
            sweep_blocks(*fixed, 1, gradients, centres)
        return centres

    def _newton_step(self, l1: float, l2: float, x: Floats, gradient: Floats) -> bool:
        """Step on the nonzero groups, in place; return whether a group or a bound cut it short."""
        penalty, hessian, sizes = self._penalty, self._hessian, np.diff(self._penalty.starts)
        norms = np.repeat(penalty.block_norms(x), sizes)
        is_inside = (penalty.lower < x) & (x < penalty.upper)
        free = np.flatnonzero(((norms > 0) | (penalty.lasso == 0)) & is_inside)
        outward = x / np.where(norms > 0, norms, 1)
        slopes = gradient + l2 * penalty.ridge * x + l1 * penalty.lasso * outward
        system = hessian[np.ix_(free, free)] + penalty.curvature(l1, l2, x, free)
        system.flat[:: len(free) + 1] += 1e-10 * self._curvatures[free]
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


class Diagonal(Model):
    """Only the Hessian's diagonal, for large working sets; acceleration does the rest."""

    depth, chains_steps = 2, True

    def __init__(self, loss: Loss, penalty: Penalty, point: Floats, rough: bool) -> None:
        self._diagonal = _block_maxima(penalty, _positive(loss.diagonal(point)))
        self._penalty = penalty
        self._stiffnesses = np.full(1, 2.0)
        self.cost = np.inf if loss.is_quadratic else 20 * loss.evaluation_cost(1)

    def observe(self, search: Search, rows: Indices) -> None:
        if len(self._stiffnesses) != len(search.l1):
            self._stiffnesses = np.full(len(search.l1), self._stiffnesses.max())
        update_stiffnesses(
            search.steps, search.changes, search.counts, rows, search.points, self._diagonal,
            self._stiffnesses,
        )  # fmt: skip

    def propose(
        self, search: Search, rows: Indices, centres: Floats, gradients: Floats, known: int
    ) -> Floats:
        points = search.points[rows]
        proximal_steps(
            self._penalty, self._diagonal, self._stiffnesses[rows], search.l1[rows],
            search.l2[rows], gradients, centres, points,
        )  # fmt: skip
        return points


def explicit_kind(loss: Loss, penalty: Penalty) -> type[Model] | None:
    """Return the kind of model that uses this loss's Hessian, if that is not too large."""
    if len(loss.variables) > LARGEST_HESSIAN:
        return None
    return Swept if penalty.has_groups else Factored


def best_kind(loss: Loss, penalty: Penalty, count: int) -> type[Model]:
    """Return the kind of model that should solve a block of `count` lambdas soonest."""
    if penalty.has_groups:
        cost = loss.hessian_cost() + 130 * FLOP * count * len(loss.variables) ** 2
    else:
        cost = factor_cost(loss) / 2 if loss.hessian_cost() else 0.0
    is_cheap = cost < _DIAGONAL_ITERATIONS * loss.evaluation_cost(count)
    return is_cheap and explicit_kind(loss, penalty) or Diagonal
