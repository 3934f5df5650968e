"""The Newton loop: solve a block of lambdas together on one working set.

Only gradients need be exact, so the lambdas share one model of the loss, which is remade when the
iterations that it has wasted would have paid for a new one.
"""

import numpy as np

from penreg.arrays import Floats
from penreg.parallel import check_cancelled
from penreg.penalty import Penalty
from penreg.solver.iterated import Grouped, MatrixFree, hessian_budget
from penreg.solver.losses import CALL, FLOP, Loss
from penreg.solver.models import LARGEST_HESSIAN, Factored, Model, factor_cost
from penreg.solver.steps import Search, Task, new_search, review

#: Losses and gradients.
Values = tuple[Floats, Floats]

# A search has stalled when this many iterations have not halved a violation.
_PATIENCE = 60
# A row that is being shortened holds off a new model for so many of those.
_USUAL_WAIT = 3
# The iterations that a block takes with a fresh Hessian.
_USUAL_ITERATIONS = 2
# With no violation above this multiple of its tolerance, the old Hessian will do for one more step.
_NEARLY_SOLVED = 8
# Conjugate steps for a block cost about as much as this many evaluations of its loss.
_MATRIX_FREE_EVALUATIONS = 16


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

    def forget_model(self) -> None:
        self._model, self._wasted = None, 0.0

    def minimize(
        self,
        strengths: Floats,
        starts: Floats,
        guesses: Floats | None = None,
        evaluated: Values | None = None,
    ) -> Search:
        """Return the search, in which each violation is within its tolerance unless it stalled.

        `strengths` has rows of l1, l2 and tolerances, with a column for each decreasing lambda.
        `starts` has a point of finite loss for the first lambdas, and the last serves the rest;
        `evaluated` may give their losses and gradients. `guesses`, one per lambda, may be closer.
        """
        count = strengths.shape[1]
        kind = self.kind(count)
        search, task = new_search(strengths, starts.shape[1], kind.depth(self.loss))
        first, values = self._first_trials(kind, starts, guesses, evaluated)
        unsolved = review(search, task, self.penalty, count, first, *values, self._noise)[0]
        if unsolved:
            if self._model is None or self._wasted >= self._model.cost / 2:
                self._remake(kind, starts[-1] if guesses is None else guesses[count // 2], True)
            known = max(1, int(task.rows[:unsolved].searchsorted(len(first))))
            self._iterate(search, task, unsolved, known)
        return search

    def _first_trials(
        self, kind: type[Model], starts: Floats, guesses: Floats | None, evaluated: Values | None
    ) -> tuple[Floats, Values]:
        # If the starts need evaluating anyway, the guesses cost no more.
        is_free = not (evaluated or self.loss.is_quadratic)
        if guesses is not None and (kind.needs_a_guess or is_free):
            values = self.loss.evaluate(guesses)
            if np.isfinite(values[0]).all() and np.isfinite(values[1]).all():
                return guesses, values
        return starts, evaluated or self.loss.evaluate(starts)

    def _iterate(self, search: Search, task: Task, count: int, known: int) -> None:
        loss, shortened, until_hessian = self.loss, 0, np.inf
        usual = 1 if loss.is_quadratic else _USUAL_ITERATIONS
        if isinstance(self._model, MatrixFree):
            usual, until_hessian = 1, hessian_budget(loss, self.penalty, count)
        best, waited, spent, remade = np.inf, 0, 0.0, 0
        while (model := self._model) is not None and waited < _PATIENCE:
            check_cancelled()
            model.propose(task, count, known)
            if shortened:
                task.trials[task.is_shortened] = task.centres[task.is_shortened]
            trials = task.trials[:count]
            known, shortened, closest, furthest = review(
                search, task, self.penalty, count, trials, *loss.evaluate(trials), self._noise
            )
            if not known:
                return
            usual, waited = usual - 1, waited + 1
            if closest < best / 2 or known < count:
                best, waited, count = closest, 0, known
            if usual > 0:
                continue
            cost = loss.evaluation_cost(count) + count * model.step_cost
            self._wasted, spent = self._wasted + cost, spent + cost
            is_nearly_done = furthest <= _NEARLY_SOLVED and waited <= 1
            is_due = spent > max(model.cost, 2.5 * cost) and not is_nearly_done
            kind, until_hessian = type(model), until_hessian - cost
            if kind is MatrixFree and until_hessian < 0:
                kind = explicit_kind(loss, self.penalty) or MatrixFree
                self.wants_hessian = kind is not MatrixFree
            if (is_due or kind is not type(model)) and (not shortened or waited > _USUAL_WAIT):
                del model  # So that two Hessians are never held at once.
                remade, spent, usual = remade + 1, 0.0, 1
                self._remake(kind, search.points[task.rows[count // 2]], rough=remade < 3)

    def _remake(self, kind: type[Model], point: Floats, rough: bool) -> None:
        self.forget_model()
        is_worth_rounding = rough and self.loss.hessian_cost() > 3 * CALL
        with np.errstate(over="ignore", invalid="ignore"):
            self._model = kind(self.loss, self.penalty, point, is_worth_rounding)
