"""The path loop: screen, solve a block of lambdas on a working set, check all columns, repeat."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.lanes.vectors import LANES
from penreg.solver.checks import NOTHING, Checker, Verdict
from penreg.solver.losses import GramLoss
from penreg.solver.newton import Newton
from penreg.solver.problem import Problem
from penreg.solver.screening import Point, Trail, with_candidates
from penreg.solver.steps import Search

# A block shares a Hessian and a working set, so its lambdas lie within this factor.
_BLOCK_SPAN = 4.5


class Block(NamedTuple):
    """Certified solutions at consecutive lambdas. All variables but these are 0."""

    variables: Indices
    points: Floats
    losses: Floats
    #: Each violation as a share of its tolerance.
    accuracies: Floats

    def at(self, rows: slice | Indices) -> "Block":
        return Block(self.variables, self.points[rows], self.losses[rows], self.accuracies[rows])


class PathLoop:
    """Solves decreasing positive lambdas from `start`. A ridge may have `hints` of solutions."""

    def __init__(
        self,
        problem: Problem,
        lambdas: Floats,
        start: Point,
        hints: Callable[[slice], Floats] | None = None,
    ) -> None:
        self.problem, self.lambdas, self.hints = problem, lambdas, hints
        self.loss, self.penalty = problem.loss, problem.penalty
        if problem.settings.alpha == 0:
            self.penalty = self.penalty.ungrouped()
        self.strengths, self.trail = problem.strengths(lambdas), Trail(start)
        if problem.family.ignores_common_shift and problem.outputs % 2 == 0:
            # The shift in `Problem.identify` may gather the violations of all classes in one.
            self.strengths[2] /= problem.outputs
        self.newton: Newton | None = None
        #: The working set's blocks; None once it is everything.
        self.blocks: Mask | None = None
        self._is_front_exact = True
        if self._screens():
            self.blocks = np.zeros(len(self.penalty.starts) - 1, dtype=bool)
            self._checker = Checker(self.loss, self.penalty, len(lambdas))
            # With the intercepts, used or not, a working set has every variable of its matrix.
            self._forced = self.penalty.unpenalized()
            self._forced[: 1 if self.penalty.has_groups else problem.outputs] = True

    def _screens(self) -> bool:
        matrix, size = self.problem.matrix, len(self.loss.variables)
        if size <= 64 or matrix.split_by_rows or self.problem.settings.alpha == 0:
            return False
        if isinstance(self.loss, GramLoss):
            return self.penalty.has_groups
        return size > 160 or matrix.shape[0] < 10 * size

    def _block_size(self, position: int) -> int:
        matrix, size, outputs = self.problem.matrix, len(self.loss.variables), self.problem.outputs
        most, span, (n, p) = LANES, _BLOCK_SPAN, matrix.shape
        if isinstance(self.loss, GramLoss) and not self.penalty.has_groups:
            if size <= 100:
                return len(self.lambdas) - position
            most = 2 * LANES
        elif matrix.passes_are_costly:
            most, span = int(np.clip(matrix.vectors_per_pass // outputs, 4, 24)), 10
        elif not self.problem.family.is_sum_over_rows and n > 2**14:
            # Every lambda's predictor is held for all rows at once.
            most = int(np.clip(p // 8, 2, LANES))
        elif matrix.stored * outputs < 2**14:
            # Here the calls cost more than the arithmetic.
            most, span = 3 * LANES, 10
        elif self.blocks is None and outputs == 1 and n >= 10 * p and not matrix.is_sparse:
            # No column can be missed, and the curvature changes slowly along the path.
            most = 2 * LANES
        lambdas = self.lambdas[position : position + most].tolist()
        return sum(lam * span >= lambdas[0] for lam in lambdas)

    def __iter__(self) -> Iterator[Block]:
        """Yield solutions in order, ending early at a lambda that cannot be solved."""
        position, count, is_cautious = 0, 1, False
        while position < len(self.lambdas):
            rows = slice(position, position + (1 if is_cautious else self._block_size(position)))
            block, is_stalled = self._solve(rows, may_drop=count > 0)
            if is_stalled and is_cautious:
                return
            count = len(block.points)
            position, is_cautious = position + count, is_stalled or is_cautious and not count
            if count:
                yield block

    def _solve(self, rows: slice, may_drop: bool) -> tuple[Block, bool]:
        """Return the lambdas that are solved before any is not, and whether the first stalled."""
        lambdas, strengths = self.lambdas[rows], self.strengths[:, rows].copy()
        self.newton = newton = self._on_working_set(lambdas, strengths[0], may_drop)
        search = self._search(newton, rows, strengths)
        variables = newton.loss.variables
        trail = self.trail
        verdict = Verdict(search.gradients, search.violations)
        if self.blocks is not None:
            verdict = self._checker.verdict(newton.loss, self.blocks, search)
        accuracies = verdict.violations / strengths[2]
        count = [*(accuracies <= 1).tolist(), False].index(False)

        def point_at(row: int) -> Point:
            x = np.zeros(len(self.loss.variables))
            x[variables] = search.points[row]
            return Point(lambdas[row], x, verdict.gradients[row].copy(), search.losses[row])

        if is_stalled := not search.violations[0] <= strengths[2, 0]:
            trail.starts, trail.missed = trail.starts[:1], NOTHING
        elif rows.start + count < len(self.lambdas):
            kept = slice(count, None) if len(verdict.missed) else slice(count - 1, count)
            trail.variables, trail.starts = variables, search.points[kept].copy()
            trail.missed, self._is_front_exact = verdict.missed, verdict.is_exact
            trail.extend(point_at, len(lambdas) if len(verdict.missed) else count)
        points = search.points[:count].copy()
        return Block(variables, points, search.losses[:count], accuracies[:count]), is_stalled

    def _search(self, newton: Newton, rows: slice, strengths: Floats) -> Search:
        if self.hints is not None:
            return newton.minimize(strengths, self.hints(rows))
        lambdas, variables, trail = self.lambdas[rows], newton.loss.variables, self.trail
        starts, guesses, front = trail.starts_on(variables, len(lambdas)), None, trail.front
        if not self.loss.is_quadratic or newton.kind(len(lambdas)).needs_a_guess:
            guesses = trail.guesses(lambdas, variables, newton.penalty)
        if not self._is_front_exact or np.count_nonzero(starts[0] != front.x[variables]):
            return newton.minimize(strengths, starts, guesses)
        evaluated = np.array([front.loss]), front.gradient[variables][None]
        return newton.minimize(strengths, starts[:1], guesses, evaluated)

    def _on_working_set(self, lambdas: Floats, l1: Floats, may_drop: bool) -> Newton:
        """Return a Newton loop for these lambdas. Dropping only after progress ends the loop."""
        earlier, loss, penalty, matrix = self.newton, self.loss, self.penalty, self.problem.matrix
        if self.blocks is not None:
            kept = self._forced | self.trail.in_use(penalty)
            if not may_drop:
                kept |= self.blocks
            scores = self.trail.scores(penalty, lambdas, l1)
            blocks = with_candidates(kept, scores, matrix, len(loss.variables) / len(kept))
            if earlier is not None and not (blocks > self.blocks).any():
                return earlier
            variables = penalty.variables_of(blocks)
            if earlier is not None:
                earlier.forget_model()
            if loss.is_worth_restricting(len(variables)) or matrix.passes_are_costly:
                loss = loss.part(variables, earlier.loss if earlier else None)
                self.blocks, penalty = blocks, penalty.part(blocks)
            else:
                self.blocks = None
        elif earlier is not None:
            return earlier
        return Newton(loss, penalty, self.problem.noise, bool(earlier and earlier.wants_hessian))
