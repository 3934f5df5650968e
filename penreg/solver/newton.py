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
from penreg.solver.models import MatrixFree, Model, best_kind, explicit_kind, factor_cost
from penreg.solver.steps import SHORTENED, Search, accelerate, new_search, review

# The iterations that a block takes with a fresh Hessian.
_USUAL_ITERATIONS = 2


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
        #: Set once conjugate steps have proved too slow on this problem.
        self.wants_hessian = wants_hessian
        self._model: Model | None = None
        self._wasted = 0.0

    def kind(self, count: int) -> type[Model]:
        """Return the kind of model that a block of `count` lambdas would use."""
        if self._model is not None:
            return type(self._model)
        explicit = explicit_kind(self.loss, self.penalty) if self.wants_hessian else None
        return explicit or best_kind(self.loss, self.penalty, count)

    def minimize(
        self,
        strengths: Strengths,
        starts: Floats,
        guesses: Floats | None = None,
        evaluated: tuple[Floats, Floats] | None = None,
    ) -> Search:
        """Return the search, in which each violation is within its tolerance unless it stalled.

        `starts` has a point of finite loss for the first lambdas, and the last serves the rest;
        `evaluated` may give their losses and gradients. `guesses`, one per lambda, may be closer.
        """
        count = len(strengths.l1)
        kind = self.kind(count)
        search, rows = new_search(*strengths, starts.shape[1]), np.arange(count)
        known = len(starts)
        if guesses is not None and kind.needs_a_guess:
            review(search, self.penalty, rows, guesses, *self.loss.evaluate(guesses), self._noise)
            rows, known = np.flatnonzero(search.counts < 0), count
        if len(rows):
            losses, gradients = evaluated or self.loss.evaluate(starts)
            at = np.minimum(rows, len(starts) - 1)
            review(search, self.penalty, rows, starts[at], losses[at], gradients[at], 0.0)
        rows = np.flatnonzero((search.violations > search.tolerances) & (search.counts >= 0))
        if len(rows):
            if self._model is None or self._wasted >= self._model.cost / 2:
                self._remake(kind, starts[-1] if guesses is None else guesses[count // 2], True)
            self._iterate(search, rows, max(1, int(np.searchsorted(rows, known))))
        return search

    def _iterate(self, search: Search, rows: Indices, known: int) -> None:
        loss, shortened = self.loss, 0
        usual = 1 if loss.is_quadratic else _USUAL_ITERATIONS
        best, waited, spent, remade = np.inf, 0, 0.0, 0
        until_hessian = 2 * factor_cost(loss) if isinstance(self._model, MatrixFree) else np.inf
        while self._model is not None and waited < self._model.patience:
            check_cancelled()
            known, shortened, closest = self._step(search, rows, known, shortened)
            if not known:
                return
            usual, waited = usual - 1, waited + 1
            if closest < best / 2 or known < len(rows):
                best, waited, rows = closest, 0, rows[:known]
            if usual > 0:
                continue
            cost = loss.evaluation_cost(len(rows)) + len(rows) * self._model.step_cost
            self._wasted, spent = self._wasted + cost, spent + cost
            kind, is_due = type(self._model), spent > max(self._model.cost, 2.5 * cost)
            until_hessian -= cost
            if kind is MatrixFree and until_hessian < 0:
                kind = explicit_kind(loss, self.penalty) or MatrixFree
                self.wants_hessian = kind is not MatrixFree
            if (is_due or kind is not type(self._model)) and not shortened:
                remade, spent, usual = remade + 1, 0.0, 1
                self._remake(kind, search.points[rows[len(rows) // 2]], rough=remade < 3)

    def _remake(self, kind: type[Model], point: Floats, rough: bool) -> None:
        self._model, self._wasted = None, 0.0
        is_worth_rounding = rough and self.loss.hessian_cost() > 10 * CALL
        with np.errstate(over="ignore", invalid="ignore"):
            self._model = kind(self.loss, self.penalty, point, is_worth_rounding)

    def _step(
        self, search: Search, rows: Indices, known: int, shortened: int
    ) -> tuple[int, int, float]:
        assert self._model is not None
        centres, gradients = np.empty((2, len(rows), search.points.shape[1]))
        if shortened:
            is_short = search.states[rows] == SHORTENED
            shorter = search.points[rows[is_short]] + 0.25 * search.steps[rows[is_short], 0]
        accelerate(search, self.penalty, rows, centres, gradients)
        trials = self._model.propose(search, rows, centres, gradients, known)
        if shortened:
            trials[is_short] = shorter
        return review(search, self.penalty, rows, trials, *self.loss.evaluate(trials), self._noise)
