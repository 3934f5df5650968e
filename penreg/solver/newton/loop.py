"""The proximal Newton method, for a batch of lambdas on one working set.

Source: Lee, Sun and Saunders (2014), with one Hessian kept over many steps and lambdas.

Each iteration minimizes a penalized quadratic model for each unsolved lambda, and evaluates the
true loss at all those trials in one pass. `upkeep` says when the model is remade.

Invariant: a lambda counts as solved only by its exact gradient. So the model may be rounded, stale
or an upper bound, which costs only iterations.
"""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, count_leading
from penreg.parallel import check_cancelled
from penreg.penalties import PosedPenalty, Strengths
from penreg.solver import costs
from penreg.solver.losses.base import Loss
from penreg.solver.newton.search import Search, Standing, Trials, new_search, review
from penreg.solver.newton.upkeep import Experience, ModelKind, Upkeep
from penreg.solver.quadratic.factored import Factored
from penreg.solver.quadratic.model import QuadraticModel, Task
from penreg.solver.quadratic.splitting import Split

# A search has stalled when this many iterations have not halved a violation.
_PATIENCE = 60
# Where a local minimum vanishes, the violation grows for much of the way to the next. Along the
# straight part of a loss with a corner, it stays as it is.
_LONG_PATIENCE = 300
# Past this many shortened steps, the lambdas of a batch are too far apart to share a model.
_MOST_SHORTENINGS = 3
_MOST_SHORTENINGS_IF_CONCAVE = 1
# A loss with a corner is widened by this factor at a time.
_WIDENING = 3.0
_MOST_WIDENINGS = 10


class Guesses(NamedTuple):
    """A point for each lambda, which may be closer than its start."""

    points: Floats
    #: The loss falls along a path, so a guess above that of the last solution has overshot.
    highest_loss: float


class _StallWatch:
    """Counts the iterations since a lambda was solved, or the least violation was halved."""

    def __init__(self, n_unsolved: int, patience: int) -> None:
        self.patience = patience
        self.waited = 0
        self._n_unsolved = n_unsolved
        self._closest = np.inf

    def note(self, standing: Standing) -> None:
        self.waited += 1
        if standing.closest < self._closest / 2 or standing.n_unsolved < self._n_unsolved:
            self.waited = 0
            self._closest = standing.closest
            self._n_unsolved = standing.n_unsolved


class Newton:
    def __init__(
        self, loss: Loss, penalty: PosedPenalty, noise: float, experience: Experience
    ) -> None:
        """`noise` is the rounding error of the loss."""
        self.loss = loss
        self.penalty = penalty
        self.experience = experience
        #: Whether the last search left lambdas unsolved that may do better one at a time.
        self.has_given_up = False
        self._noise = noise
        self._model: QuadraticModel | None = None
        self._kind: ModelKind | None = None
        #: Rough seconds of the iterations that a fresh model would not have needed.
        self._wasted = 0.0

    def prepare(self, count: int) -> ModelKind:
        """Choose the kind of model for the next search, which has `count` lambdas."""
        self._kind = self.experience.best_kind(self.loss, self.penalty, count)
        if type(self._model) is not self._kind:
            self.forget_model()
        return self._kind

    def is_failure_dear(self) -> bool:
        """Say whether a search that is given up has wasted a large factorization."""
        # On a wrong Hessian, the active-set method may also move most variables in and out again.
        is_factored = self._kind in (Factored, Split)
        return is_factored and costs.exchanges_are_dear(len(self.loss.variables))

    def forget_model(self) -> None:
        self._model = None
        self._wasted = 0.0

    def trials_at(self, points: Floats) -> Trials:
        return Trials(points, *self.loss.evaluate(points))

    def minimize(
        self, strengths: Strengths, starts: Floats | Trials, guesses: Guesses | None = None
    ) -> Search:
        """Return the search, in which each violation is within its tolerance unless it stalled.

        `starts` has a point of finite loss for the first lambdas, and the last serves the rest.
        """
        search = self._search(strengths, starts, guesses)
        if len(search.points) > 1:
            return search
        return self._through_wider_losses(search, _MOST_WIDENINGS)

    def _through_wider_losses(self, search: Search, n_widenings: int) -> Search:
        """Where few rows lie within a loss's corner, a search needs the start of a wider one."""
        strengths = search.strengths
        is_solved = search.violations[0] <= strengths.tolerances[0]
        if is_solved or not n_widenings or (loss := self.loss.widened(_WIDENING)) is None:
            return search
        wider = Newton(loss, self.penalty, self._noise, self.experience)
        self.forget_model()
        start = wider._search(strengths, search.points)
        start = wider._through_wider_losses(start, n_widenings - 1)
        wider.forget_model()
        return self._search(strengths, start.points, is_last_try=True)

    def _search(
        self,
        strengths: Strengths,
        starts: Floats | Trials,
        guesses: Guesses | None = None,
        is_last_try: bool = False,
    ) -> Search:
        count = len(strengths.l1)
        self.has_given_up = False
        kind = self._kind or self.prepare(count)
        search, task = new_search(strengths, self.penalty, kind.memory(self.loss))
        first, middle = self._first_trials(kind, starts, guesses)
        standing = review(search, task, self.penalty, count, first, self._noise)
        if not standing.n_unsolved:
            return search
        if self._model is None or self._wasted >= self._model.cost / 2:
            self._remake(kind, middle, rough=True)
        with_own_start = int(task.rows[: standing.n_unsolved].searchsorted(len(first.points)))
        upkeep = Upkeep(self.loss, self.penalty, self.experience, kind, standing.n_unsolved)
        is_patient = is_last_try or not self.penalty.kind.is_convex
        watch = _StallWatch(standing.n_unsolved, _LONG_PATIENCE if is_patient else _PATIENCE)
        self._iterate(search, task, standing, max(1, with_own_start), upkeep, watch)
        upkeep.close(self._kind or kind)
        return search

    def _first_trials(
        self, kind: ModelKind, starts: Floats | Trials, guesses: Guesses | None
    ) -> tuple[Trials, Floats]:
        """Return the points to start from, and one at which to make a model for them all."""
        if guesses is None:
            trials = self._evaluated(starts)
            return trials, trials.points[-1]
        middle = len(guesses.points) // 2
        # If the starts need evaluating anyway, the guesses cost no more.
        are_free = not (isinstance(starts, Trials) or self.loss.is_quadratic)
        if not (kind.needs_a_guess or are_free):
            return self._evaluated(starts), guesses.points[middle]
        trials = self.trials_at(guesses.points)
        is_finite = np.isfinite(trials.gradients).all(axis=1)
        n_usable = count_leading((trials.losses <= guesses.highest_loss) & is_finite)
        if not n_usable:
            return self._first_trials(kind, starts, None)
        usable = Trials(*(values[:n_usable] for values in trials))
        return usable, guesses.points[min(middle, n_usable - 1)]

    def _evaluated(self, starts: Floats | Trials) -> Trials:
        return starts if isinstance(starts, Trials) else self.trials_at(starts)

    def _step(
        self, search: Search, task: Task, standing: Standing, known: int, is_cautious: bool
    ) -> Standing:
        assert self._model is not None
        check_cancelled()
        count = standing.n_unsolved
        self._model.propose(task, count, known, is_cautious)
        if standing.n_shortened:
            task.trials[task.is_shortened] = task.centres[task.is_shortened]
        trials = self.trials_at(task.trials[:count])
        return review(search, task, self.penalty, count, trials, self._noise)

    def _iterate(
        self,
        search: Search,
        task: Task,
        standing: Standing,
        known: int,
        upkeep: Upkeep,
        watch: _StallWatch,
    ) -> None:
        """Step until all are solved or the search stalls. `known` is as `propose` takes it."""
        is_concave = not self.penalty.kind.is_convex
        most_shortenings = 0 if self.is_failure_dear() else _MOST_SHORTENINGS
        if is_concave:
            most_shortenings = _MOST_SHORTENINGS_IF_CONCAVE
        is_cautious = False
        n_shortenings = 0
        while watch.waited < watch.patience:
            n_proposed = standing.n_unsolved
            standing = self._step(search, task, standing, known, is_cautious)
            assert self._model is not None
            upkeep.note_step(self._model)
            if not standing.n_unsolved:
                return
            # From the first step on, every lambda has a point of its own.
            known = standing.n_unsolved
            n_shortenings += standing.n_shortened > 0
            if len(search.points) > 1 and n_shortenings > most_shortenings:
                self.has_given_up = True
                self.forget_model()
                return
            watch.note(standing)
            if is_concave and standing.n_shortened and not is_cautious:
                # The objective may rise all the way to a far minimum of the model.
                task.centres[task.is_shortened] = task.trials[task.is_shortened]
                standing = standing._replace(n_shortened=0)
                is_cautious = True
            elif not (watch.waited or standing.n_shortened):
                is_cautious = False

            self._wasted += upkeep.charge(self._model, n_proposed)
            if kind := upkeep.due_kind(self._model, standing, watch.waited):
                middle = search.points[task.rows[standing.n_unsolved // 2]]
                self._remake(kind, middle, rough=upkeep.note_remake())

    def _remake(self, kind: ModelKind, point: Floats, rough: bool) -> None:
        # The old model goes first, so that two Hessians are never held at once.
        self.forget_model()
        self._kind = kind
        is_costly = self.loss.hessian_cost() > costs.LEAST_HESSIAN_WORTH_ROUNDING
        rough = rough and (is_costly or self.loss.is_quadratic)
        with np.errstate(over="ignore", invalid="ignore"):
            self._model = kind(self.loss, self.penalty, point, rough)
