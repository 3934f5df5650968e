"""The path loop: screen, solve a block of lambdas on a working set, check all columns, repeat."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.families import Multinomial
from penreg.lanes.vectors import LANES
from penreg.solver.iterated import MatrixFree
from penreg.solver.losses import GramLoss
from penreg.solver.newton import Newton
from penreg.solver.problem import Problem
from penreg.solver.row_loss import RowLoss
from penreg.solver.screening import Point, Trail, first_miss, with_candidates
from penreg.solver.steps import Search

# A block shares a Hessian and a working set, so its lambdas lie within this factor.
_BLOCK_SPAN = 4.5
_NOTHING = np.zeros(0, dtype=np.intp)


class Block(NamedTuple):
    """Certified solutions at consecutive lambdas, on variables among which are all that they use."""

    variables: Indices
    points: Floats
    losses: Floats
    #: Each violation as a share of its tolerance.
    accuracies: Floats

    def at(self, rows: slice | Indices) -> "Block":
        return Block(self.variables, self.points[rows], self.losses[rows], self.accuracies[rows])


class PathLoop:
    """Solves decreasing positive lambdas from `start`. `hints` gives near-solutions by position."""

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
        if isinstance(problem.family, Multinomial) and problem.outputs % 2 == 0:
            # The shift in `Problem.identify` may gather the violations of all classes in one.
            self.strengths[2] /= problem.outputs
        self.newton: Newton | None = None
        #: The working set's blocks; None once it is everything.
        self.blocks: Mask | None = None
        self._rounded: RowLoss | None = None
        if self._screens():
            self._start_screening()

    def _start_screening(self) -> None:
        loss, penalty = self.loss, self.penalty
        self.blocks, self._forced = np.zeros(len(penalty.starts) - 1, bool), penalty.unpenalized()
        # With the intercepts, used or not, a working set has every variable of its matrix.
        self._forced[: 1 if penalty.has_groups else self.problem.outputs] = True
        self._by_block = np.zeros((3, len(self.blocks)))
        firsts = penalty.starts[:-1] if penalty.has_groups else slice(None)
        self._by_block[0], self._by_block[1] = penalty.lasso[firsts], penalty.units[firsts]
        if isinstance(loss, RowLoss) and loss.matrix.is_worth_rounding(len(self.lambdas) // LANES):
            self._rounded, self._by_block[2] = loss, penalty.block_norms(loss.rounding_units())

    def _screens(self) -> bool:
        matrix, size = self.problem.matrix, len(self.loss.variables)
        if size <= 64 or matrix.split_by_rows or self.problem.settings.alpha == 0:
            return False
        if isinstance(self.loss, GramLoss):
            return self.penalty.has_groups
        return size > 160 or matrix.shape[0] < 10 * size

    def _block_size(self, position: int) -> int:
        matrix, size = self.problem.matrix, len(self.loss.variables)
        most, span = 2 * LANES, _BLOCK_SPAN
        if isinstance(self.loss, GramLoss) and size <= 100 and not self.penalty.has_groups:
            return len(self.lambdas) - position
        if matrix.passes_are_costly:
            most, span = int(np.clip(matrix.vectors_per_pass // self.problem.outputs, 4, 24)), 10
        elif not self.problem.family.is_sum_over_rows and matrix.shape[0] > 2**14:
            # Every lambda's predictor is held for all rows at once.
            most = int(np.clip(matrix.shape[1] // 8, 2, LANES))
        elif matrix.stored * self.problem.outputs < 2**14:
            # Here the calls cost more than the arithmetic.
            most, span = 3 * LANES, 10
        elif isinstance(self.loss, RowLoss) and (
            self.blocks is not None or matrix.is_sparse or self.problem.outputs > 1 or self.hints
        ):
            # A long block would often miss a column, and its lambdas would differ much in curvature.
            most = LANES
        elif self.newton and self.newton.kind(most) is MatrixFree:
            most = LANES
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
        strengths = self.strengths[:, rows].copy()
        search = self._search(rows, strengths, may_drop)
        assert self.newton is not None
        variables, trail = self.newton.loss.variables, self.trail
        is_stalled = not search.violations[0] <= strengths[2, 0]
        gradients, violations, missed = self._check(search)
        accuracies = violations / strengths[2]
        is_solved = (accuracies <= 1).tolist()
        count = is_solved.index(False) if False in is_solved else len(is_solved)

        def point_at(row: int) -> Point:
            x = np.zeros(gradients.shape[1])
            x[variables] = search.points[row]
            return Point(self.lambdas[rows][row], x, gradients[row].copy(), search.losses[row])

        if is_stalled:
            trail.starts, trail.missed = trail.starts[:1], missed[:0]
        elif rows.start + count < len(self.lambdas):
            kept = slice(count, None) if len(missed) else slice(count - 1, count)
            trail.variables, trail.starts, trail.missed = (
                variables,
                search.points[kept].copy(),
                missed,
            )
            trail.extend(point_at, len(is_solved) if len(missed) else count)
        points = search.points[:count].copy()
        return Block(variables, points, search.losses[:count], accuracies[:count]), is_stalled

    def _search(self, rows: slice, strengths: Floats, may_drop: bool) -> Search:
        lambdas, hinted = self.lambdas[rows], None if self.hints is None else self.hints(rows)
        self.newton = newton = self._on_working_set(lambdas, strengths[0], may_drop, hinted)
        variables, trail = newton.loss.variables, self.trail
        if hinted is not None:
            return newton.minimize(strengths, hinted.take(variables, axis=1))
        starts, guesses, evaluated = trail.starts_on(variables, len(lambdas)), None, None
        if not self.loss.is_quadratic or newton.kind(len(lambdas)).needs_a_guess:
            guesses = trail.guesses(lambdas, variables, newton.penalty)
        if self._rounded is None and np.array_equal(starts[0], trail.front.x[variables]):
            starts, evaluated = (
                starts[:1],
                (np.array([trail.front.loss]), trail.front.gradient[variables][None]),
            )
        return newton.minimize(strengths, starts, guesses, evaluated)

    def _check(self, search: Search) -> tuple[Floats, Floats, Indices]:
        """Return the gradients on all variables, the violations as far as the first that is too
        large, and the blocks outside the working set that are at fault there."""
        if self.blocks is None:
            return search.gradients, search.violations, _NOTHING
        assert self.newton is not None
        if self._rounded is None:
            gradients = self.loss.gradients_at(self.newton.loss, search.points)
            errors = np.zeros(len(gradients))
        else:
            gradients, errors = self._rounded.rounded_gradients_at(self.newton.loss, search.points)
        violations, excesses = search.violations.copy(), np.empty(gradients.shape[1])
        has_failed = first_miss(
            self.penalty, self._by_block, self.blocks, search.strengths, gradients, errors,
            violations, excesses,
        )  # fmt: skip
        missed = (excesses[: len(self.blocks)] != 0).nonzero()[0] if has_failed else _NOTHING
        return gradients, violations, missed

    def _on_working_set(
        self, lambdas: Floats, l1: Floats, may_drop: bool, hinted: Floats | None
    ) -> Newton:
        """Return a Newton loop for these lambdas. Dropping only after progress ends the loop."""
        earlier, loss, penalty, matrix = self.newton, self.loss, self.penalty, self.problem.matrix
        if self.blocks is not None:
            kept = self._forced | self.trail.in_use(penalty)
            if hinted is not None:
                kept |= penalty.any_in_block(np.count_nonzero(hinted, axis=0) > 0)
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
