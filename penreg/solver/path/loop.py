"""The path loop: screen, solve a batch of lambdas on a working set, check all columns, repeat.

Source: the pathwise strategy of Friedman, Hastie and Tibshirani (2010), with working sets as in
Johnson and Guestrin (2015).

Invariant: a solution is yielded only once it is optimal on all variables, and after all before it.
Until one is, the working set only grows, so the loop ends.
"""

from collections.abc import Callable, Iterator

import numpy as np

from penreg.arrays import Floats, Mask, count_leading
from penreg.penalties import Strengths
from penreg.simd.vectors import LANES
from penreg.solver import costs
from penreg.solver.losses.gram import GramLoss
from penreg.solver.newton.loop import Newton
from penreg.solver.newton.search import Search
from penreg.solver.newton.upkeep import Experience, ModelKind
from penreg.solver.path.batches import Batch
from penreg.solver.path.checks import Checker, Verdict
from penreg.solver.path.screening import History, with_candidates
from penreg.solver.path.shift import tolerance_share
from penreg.solver.path.twins import without_twins
from penreg.solver.problem.posed import Problem
from penreg.solver.problem.solutions import Point

# Where a failure is dear, batches stay so many times shorter than the last that was given up.
_SAFETY = 4


class PathLoop:
    """Solves decreasing positive lambdas from `start`. A ridge may have `hints` of solutions.

    Without `retries`, the path ends at the first sign that its steps are too long.
    """

    def __init__(
        self,
        problem: Problem,
        lambdas: Floats,
        start: Point,
        hints: Callable[[slice], Floats] | None = None,
        retries: bool = True,
    ) -> None:
        self._retries = retries
        self._problem = problem
        self._lambdas = lambdas
        self._hints = hints
        self._loss = problem.loss
        is_ridge = problem.settings.alpha == 0
        if is_ridge:
            self._penalty = problem.penalty.without_norm()
        else:
            self._penalty = without_twins(problem, start)
        self._strengths = problem.strengths(lambdas)
        self._strengths.tolerances[:] *= tolerance_share(problem)
        self._history = History(start)
        # Where the path jumps or its curvature turns quickly, lambdas cannot share a Hessian.
        self._most_that_share = len(lambdas)
        #: The most lambdas in a batch whose failure would be dear.
        self._safe_count = len(lambdas)
        size = len(self._loss.variables)
        self._n_panels = costs.panels_in_a_batch(self._loss.evaluation_cost(LANES), size)
        self._newton: Newton | None = None
        self._experience = Experience(is_ridge=is_ridge)
        #: The groups of the working set; None once it is everything.
        self._working: Mask | None = None
        width = size // problem.outputs
        is_gram = isinstance(self._loss, GramLoss)
        has_groups = self._penalty.has_groups
        if not is_ridge and costs.screening_pays(problem.matrix, width, is_gram, has_groups):
            self._working = np.zeros(self._penalty.n_groups, dtype=bool)
            self._checker = Checker(self._loss, self._penalty, len(lambdas))
            # With the intercepts, used or not, a working set has every variable of its matrix.
            self._forced = self._penalty.unpenalized()
            self._forced[: 1 if has_groups else problem.outputs] = True

    def __iter__(self) -> Iterator[Batch]:
        """Yield solutions in order, ending early at a lambda that cannot be solved."""
        position = 0
        has_advanced = True
        # After a stall, a lambda gets one more try by itself.
        is_alone = False
        while position < len(self._lambdas):
            count = 1 if is_alone else self._batch_size(position)
            batch, is_stalled = self._solve(slice(position, position + count), has_advanced)
            assert self._newton is not None
            has_advanced = len(batch.points) > 0
            if has_advanced:
                yield batch
            # A batch of two is given up only if a single step changes the curvature too much.
            is_step_too_long = is_stalled or (self._newton.has_given_up and count == 2)
            if (is_stalled and is_alone) or (is_step_too_long and not self._retries):
                return
            is_alone = is_stalled or (is_alone and not has_advanced)
            position += len(batch.points)
            self._adapt_batches(self._newton, count)

    def _adapt_batches(self, newton: Newton, count: int) -> None:
        """After a batch of `count` lambdas, allow twice as many, or one if it was given up."""
        self._most_that_share = min(2 * self._most_that_share, len(self._lambdas))
        if newton.has_given_up:
            self._most_that_share = 1
            self._safe_count = max(1, count // _SAFETY)
        if newton.is_failure_dear():
            self._most_that_share = min(self._most_that_share, self._safe_count)

    def _batch_size(self, position: int) -> int:
        problem = self._problem
        matrix = problem.matrix
        n, p = matrix.shape
        most = LANES
        span = costs.BATCH_SPAN
        if isinstance(self._loss, GramLoss) and not self._penalty.has_groups:
            # The model is exact, and no column can be missed.
            most = 2 * self._n_panels * LANES
            span = np.inf
        elif matrix.passes_are_costly:
            most = costs.lambdas_in_a_costly_pass(matrix, problem.outputs)
            span = costs.LONG_BATCH_SPAN
        elif not problem.family.is_sum_over_rows and n > costs.MANY_ROWS:
            # Every lambda's predictor is held for all rows at once.
            most = int(np.clip(p // LANES, 2, LANES))
        elif not self._penalty.kind.is_convex:
            # The start decides the local minimum, so batches are short.
            most = LANES
        elif self._n_panels > 1:
            most = min(self._n_panels, costs.MOST_PANELS_ON_ONE_HESSIAN) * LANES
            span = costs.LONG_BATCH_SPAN
        elif self._working is None and problem.outputs == 1 and not matrix.is_sparse:
            # No column can be missed.
            is_tall = n >= costs.ROWS_PER_COLUMN_IF_TALL * p
            most = 2 * LANES if is_tall and not problem.family.has_corner else LANES
        if problem.settings.parents is not None:
            n_nonzero = int(np.count_nonzero(self._history.front.x))
            most = min(most, costs.lambdas_among_pairs(len(self._loss.variables), n_nonzero))
        lambdas = self._lambdas[position : position + min(most, self._most_that_share)].tolist()
        return sum(lam * span >= lambdas[0] for lam in lambdas)

    def _solve(self, rows: slice, may_drop: bool) -> tuple[Batch, bool]:
        """Return the lambdas that are solved before any is not, and whether the first stalled."""
        strengths = self._strengths.at(rows)
        self._newton = newton = self._on_working_set(rows, may_drop)
        search = self._search(newton, rows, strengths)
        verdict = Verdict(search.gradients, search.violations)
        if self._working is not None:
            verdict = self._checker.verdict(newton.loss, self._working, search)
        accuracies = verdict.violations / strengths.tolerances
        n_solved = count_leading(accuracies <= 1)
        is_stalled = not search.violations[0] <= strengths.tolerances[0]
        if is_stalled:
            self._history.narrow_to_first()
        elif rows.start + n_solved < len(self._lambdas):
            self._history.record(
                self._lambdas[rows], newton.loss.variables, search, verdict, n_solved
            )
        if is_stalled or newton.has_given_up:
            self._history.forget_slope()
        solved = slice(n_solved)
        points = search.points[solved].copy()
        batch = Batch(newton.loss.variables, points, search.losses[solved], accuracies[solved])
        return batch, is_stalled

    def _gains_from_guesses(self, kind: ModelKind) -> bool:
        """Without guesses, the active-set method starts each lambda from the one before."""
        return kind.needs_a_guess or (self._penalty.kind.is_convex and not self._loss.is_quadratic)

    def _search(self, newton: Newton, rows: slice, strengths: Strengths) -> Search:
        kind = newton.prepare(len(strengths.l1))
        if self._hints is not None:
            return newton.minimize(strengths, self._hints(rows))
        lambdas = self._lambdas[rows]
        variables = newton.loss.variables
        history = self._history
        starts = history.starts_on(variables, len(lambdas))
        guesses = None
        if history.has_a_slope() and self._gains_from_guesses(kind):
            guesses = history.guesses(lambdas, variables, newton.penalty)
        return newton.minimize(strengths, starts, guesses)

    def _on_working_set(self, rows: slice, may_drop: bool) -> Newton:
        """Return a Newton loop for these lambdas."""
        earlier = self._newton
        loss = self._loss
        penalty = self._penalty
        matrix = self._problem.matrix
        if self._working is None:
            return earlier or Newton(loss, penalty, self._problem.noise, self._experience)

        kept = self._forced | self._history.in_use(penalty)
        if not may_drop:
            kept |= self._working
        scores = self._history.scores(penalty, self._lambdas[rows], self._strengths.l1[rows])
        working = with_candidates(kept, scores, matrix, penalty)
        if earlier is not None:
            if not (working & ~self._working).any():
                return earlier
            earlier.forget_model()
        variables = penalty.variables_in(working)
        self._working = None
        has_pairs = self._problem.settings.parents is not None
        if has_pairs or loss.is_worth_restricting(variables) or matrix.passes_are_costly:
            self._working = working
            loss = loss.part(variables, earlier.loss if earlier else None)
            penalty = penalty.part(working)
        if has_pairs and costs.hessian_pays_for_pairs(matrix, len(loss.variables)):
            self._experience.needs_hessian = True
        return Newton(loss, penalty, self._problem.noise, self._experience)
