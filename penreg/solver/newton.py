"""The Newton loop: solve a block of lambdas together on one working set.

Only gradients need be exact, so the lambdas share one model of the loss, which is remade when the
iterations that it has wasted would have paid for a new one.
"""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.parallel import check_cancelled
from penreg.penalty import Penalty
from penreg.solver.losses import CALL, Loss
from penreg.solver.models import LARGEST_HESSIAN, Diagonal, Factored, Model, Swept, factor_cost
from penreg.solver.steps import DEPTH, SHORTENED, Search, accelerate, review

# A search has stalled when this many iterations have not halved any violation.
_PATIENCE = {Factored: 60, Swept: 2000, Diagonal: 3000}
# The iterations that a block takes with a fresh Hessian, and about those with a diagonal alone.
_USUAL_ITERATIONS, _DIAGONAL_ITERATIONS = 3, 25


class Strengths(NamedTuple):
    """For each of some decreasing lambdas: the penalty's two parts, and the violation allowed."""

    l1: Floats
    l2: Floats
    tolerances: Floats

    def at(self, rows: slice | Indices) -> "Strengths":
        return Strengths(self.l1[rows], self.l2[rows], self.tolerances[rows])


class Newton:
    def __init__(self, loss: Loss, penalty: Penalty, noise: float, wants_hessian: bool = False):
        """`noise` is the rounding error of the loss."""
        self.loss, self.penalty, self._noise = loss, penalty, noise
        #: Set once a diagonal has proved too slow on this problem.
        self.wants_hessian = wants_hessian
        self._model: Model | None = None
        self._wasted = 0.0

    def minimize(
        self, strengths: Strengths, starts: Floats, guesses: Floats | None = None
    ) -> Search:
        """Return the search, in which each violation is within its tolerance unless it stalled.

        `starts` has a point of finite loss for the first lambdas, and the last serves the rest.
        `guesses`, one per lambda, may be closer.
        """
        count, loss = len(strengths.l1), self.loss
        middle = (starts if guesses is None else guesses)[count // 2 if guesses is not None else -1]
        if self._model is None or self._wasted >= self._model.cost / 2:
            self._model = None
        kind = type(self._model) if self._model else self._kind(count)
        search, known = self._open(strengths, starts, guesses if kind.needs_a_guess else None)
        rows = np.flatnonzero(search.violations > search.tolerances)
        if len(rows) and self._model is None:
            self._remake(kind, middle, rough=True)
        known = max(1, int(np.searchsorted(rows, known)))
        best, waited, spent, remade = np.inf, 0, 0.0, 0
        usual, shortened = 1 if loss.is_quadratic else _USUAL_ITERATIONS, 0
        while len(rows) and waited < _PATIENCE[kind] and np.isfinite(search.ceilings[rows[0]]):
            check_cancelled()
            shortened = self._step(search, rows, known, shortened)
            cost = loss.evaluation_cost(len(rows))
            rows = rows[search.violations[rows] > search.tolerances[rows]]
            known, usual = len(rows), usual - 1
            if not len(rows):
                break
            assert self._model is not None
            worst = (search.violations[rows] / search.tolerances[rows]).min()
            best, waited = (
                (worst, 0) if worst < best / 2 or worst > 100 * best else (best, waited + 1)
            )
            if usual <= 0:
                self._wasted, spent = self._wasted + cost, spent + cost
            if kind is Diagonal and spent > 2 * factor_cost(loss) and self._fits():
                self.wants_hessian, kind, spent = True, self._kind(count), np.inf
            if spent > max(self._model.cost, 3 * cost) and not shortened:
                remade, spent, usual = remade + 1, 0.0, 1
                self._remake(kind, search.points[rows[len(rows) // 2]], rough=remade < 3)
        return search

    def needs_a_guess(self, count: int) -> bool:
        return (type(self._model) if self._model else self._kind(count)).needs_a_guess

    def _fits(self) -> bool:
        return len(self.loss.variables) <= LARGEST_HESSIAN

    def _kind(self, count: int) -> type[Factored | Swept | Diagonal]:
        loss = self.loss
        if self._fits():
            budget = _DIAGONAL_ITERATIONS * loss.evaluation_cost(count)
            if self.penalty.has_groups:
                sweeps = 20 * count * 1e-10 * len(loss.variables) ** 2
                if self.wants_hessian or loss.hessian_cost() + sweeps < budget:
                    return Swept
            elif self.wants_hessian or factor_cost(loss) < 2 * budget or not loss.hessian_cost():
                return Factored
        return Diagonal

    def _remake(self, kind: type[Factored | Swept | Diagonal], point: Floats, rough: bool) -> None:
        self._model, self._wasted = None, 0.0
        is_worth_rounding = rough and self.loss.hessian_cost() > 10 * CALL
        with np.errstate(over="ignore", invalid="ignore"):
            self._model = kind(self.loss, self.penalty, point, is_worth_rounding)

    def _open(
        self, strengths: Strengths, starts: Floats, guesses: Floats | None
    ) -> tuple[Search, int]:
        """Return a search at its first points, and how many of them are not copies."""
        count, size = len(strengths.l1), starts.shape[1]
        points, gradients, slopes = np.zeros((3, count, size))
        losses, violations, ceilings = np.full((3, count), np.inf)
        steps, changes = np.empty((2, count, DEPTH, size))
        counts, states = np.full(count, -1, dtype=np.intp), np.zeros(count, dtype=np.intp)
        search = Search(
            *strengths, points, losses, gradients, violations, ceilings, slopes, steps, changes,
            counts, states,
        )  # fmt: skip
        rows = np.arange(count)
        if guesses is not None:
            review(search, self.penalty, rows, guesses, *self.loss.evaluate(guesses), self._noise)
            rows = rows[counts < 0]
        if len(rows):
            source = np.minimum(rows, len(starts) - 1)
            values, slopes = self.loss.evaluate(starts)
            review(search, self.penalty, rows, starts[source], values[source], slopes[source], 0.0)
        return search, len(starts) if guesses is None else count

    def _step(self, search: Search, rows: Indices, known: int, shortened: int) -> int:
        assert self._model is not None
        centres, gradients = np.empty((2, len(rows), search.points.shape[1]))
        accelerate(search, self.penalty, rows, centres, gradients)
        trials = self._model.propose(search, rows, centres, gradients, known)
        if shortened:
            is_short = search.states[rows] == SHORTENED
            short = rows[is_short]
            trials[is_short] = search.points[short] + 0.25 * search.steps[short, 0]
        return review(search, self.penalty, rows, trials, *self.loss.evaluate(trials), self._noise)
