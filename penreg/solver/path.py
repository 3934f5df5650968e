"""The path loop: screen, solve a block of lambdas on a working set, check all columns, repeat."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.families import Multinomial
from penreg.solver.losses import GramLoss
from penreg.solver.models import Diagonal
from penreg.solver.newton import Newton, Strengths
from penreg.solver.problem import Point, Problem
from penreg.solver.steps import violations_of

# A block shares a Hessian and a working set, so its lambdas lie within this factor.
_BLOCK_SPAN = 4.5
# Columns are candidates once their predicted gradient is this share of the threshold.
_CANDIDATE_SHARE = 0.85


class Block(NamedTuple):
    """Certified solutions at consecutive lambdas, on the variables that any of them uses."""

    variables: Indices
    points: Floats
    losses: Floats
    #: Each violation as a share of its tolerance.
    accuracies: Floats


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
        self.strengths = problem.strengths(lambdas)
        # The last solutions, then those that were right on their working set only.
        self.solved, self.ahead = [start], list[Point]()
        self.newton: Newton | None = None
        self.blocks = np.zeros(len(self.penalty.starts) - 1, dtype=bool)
        self.is_whole = self._is_whole_from_the_start()

    def _is_whole_from_the_start(self) -> bool:
        matrix, size = self.problem.matrix, len(self.loss.variables)
        if isinstance(self.loss, GramLoss):
            return not self.penalty.has_groups or size <= 64
        is_narrow = size <= 64 or size <= 160 and matrix.shape[0] > 10 * size
        return is_narrow or matrix.split_by_rows or self.problem.settings.alpha == 0

    def _block_size(self, position: int) -> int:
        matrix, size = self.problem.matrix, len(self.loss.variables)
        most, span = 16, _BLOCK_SPAN
        if isinstance(self.loss, GramLoss) and size <= 100 and not self.penalty.has_groups:
            return len(self.lambdas) - position
        if matrix.passes_are_costly:
            most, span = int(np.clip(matrix.vectors_per_pass // self.problem.outputs, 4, 24)), 10
        elif not self.problem.family.is_sum_over_rows and matrix.shape[0] > 2**14:
            most = int(np.clip(matrix.shape[1] // 8, 2, 16))
        elif self.newton and self.newton.kind(most) is Diagonal:
            most = 8
        within = self.lambdas[position : position + most] * span >= self.lambdas[position]
        return int(np.count_nonzero(within))

    def __iter__(self) -> Iterator[Block]:
        """Yield solutions in order, ending early at a lambda that cannot be solved."""
        position, has_advanced, is_cautious = 0, True, False
        while position < len(self.lambdas):
            rows = slice(position, position + (1 if is_cautious else self._block_size(position)))
            strengths = self.strengths.at(rows)
            hinted = None if self.hints is None else self.hints(rows)
            newton = self._prepare(rows, has_advanced, hinted)
            variables = newton.loss.variables
            if hinted is None:
                known = self.ahead[: len(strengths.l1)] or self.solved[-1:]
                starts = np.array([point.x[variables] for point in known])
                guesses = self._guesses(rows, newton)
                gradients = np.array([point.gradient[variables] for point in known])
                evaluated = np.array([point.loss for point in known]), gradients
            else:
                starts, guesses, evaluated = hinted.take(variables, axis=1), None, None
            search = newton.minimize(self._inner(strengths), starts, guesses, evaluated)
            points, gradients, violations = search.points, search.gradients, search.violations
            is_stalled = not violations[0] <= strengths.tolerances[0]
            if is_stalled and is_cautious:
                return
            if not self.is_whole:
                points = np.zeros((len(points), len(self.loss.variables)))
                points[:, variables] = search.points
                gradients = self.loss.gradients_at(newton.loss, search.points)
            if not self.is_whole or isinstance(self.problem.family, Multinomial):
                self.problem.identify(points)
                violations = np.empty(len(points))
                violations_of(self.penalty, *strengths[:2], points, gradients, violations)
            accuracies = np.maximum(violations, search.violations) / strengths.tolerances
            count = int(np.append(accuracies <= 1, False).argmin())
            found = (
                list(map(Point, self.lambdas[rows], points, gradients, search.losses))
                if count < len(points) or rows.stop < len(self.lambdas)
                else []
            )
            self.solved = (self.solved + found[:count])[-4:]
            self.ahead = [] if is_stalled else found[count:]
            has_advanced, is_cautious = count > 0, is_stalled or is_cautious and not count
            position += count
            if count:
                used = np.flatnonzero(points[:count].any(axis=0))
                yield Block(used, points[:count, used], search.losses[:count], accuracies[:count])

    def _inner(self, strengths: Strengths) -> Strengths:
        """Leave room for the violation that `Problem.identify` may gather from all classes."""
        outputs = self.problem.outputs
        if isinstance(self.problem.family, Multinomial) and outputs % 2 == 0:
            return strengths._replace(tolerances=strengths.tolerances / outputs)
        return strengths

    def _prepare(self, rows: slice, has_advanced: bool, hinted: Floats | None) -> Newton:
        """Return a Newton loop on a working set for these lambdas."""
        earlier = self.newton
        if earlier is not None and self.is_whole:
            return earlier
        if not self.is_whole:
            blocks = self._screen(rows, has_advanced, hinted)
            if earlier is not None and not (blocks > self.blocks).any():
                return earlier
            self.blocks, variables = blocks, self.penalty.variables_of(blocks)
            is_most = 2 * len(variables) > len(self.loss.variables)
            self.is_whole = is_most and not self.problem.matrix.passes_are_costly
        loss, penalty = self.loss, self.penalty
        if not self.is_whole:
            loss, penalty = (
                loss.part(variables, earlier and earlier.loss),
                penalty.part(self.blocks),
            )
        self.newton = Newton(
            loss, penalty, self.problem.noise, bool(earlier and earlier.wants_hessian)
        )
        return self.newton

    def _trend(self) -> tuple[Point, Point | None]:
        """Return the furthest point known, and an earlier one to extrapolate from."""
        known = (self.solved + self.ahead)[-4:]
        is_apart = known[-1].lam * 1.001 < known[0].lam < np.inf
        return known[-1], known[0] if is_apart else None

    def _screen(self, rows: slice, has_advanced: bool, hinted: Floats | None) -> Mask:
        penalty, (front, behind) = self.penalty, self._trend()
        lam, l1 = self.lambdas[rows][-1], self.strengths.l1[rows]
        blocks = penalty.unpenalized() | penalty.any_in_block(front.x != 0)
        for point in (self.solved[-1], *self.ahead[:-1]):
            blocks |= penalty.any_in_block(point.x != 0)
        if hinted is not None:
            blocks |= penalty.any_in_block(hinted.any(axis=0))
        # Dropping candidates only after progress is what makes the loop end.
        if not has_advanced:
            blocks |= self.blocks
        gradient = front.gradient
        if behind is not None:
            gradient = gradient + (gradient - behind.gradient) * (front.lam - lam) / (
                behind.lam - front.lam
            )
        scores = penalty.entry_strengths(gradient) / l1[-1]
        if self.ahead:
            missed = penalty.entry_strengths(self.ahead[0].gradient) / l1[0]
            scores = np.maximum(
                scores,
                penalty.entry_strengths(front.gradient) / l1[min(len(self.ahead), len(l1)) - 1],
            )
            scores[missed > 1] += scores.max()
        scores[blocks] = 0
        candidates = np.flatnonzero(scores > _CANDIDATE_SHARE)
        most = self._most_candidates(int(np.count_nonzero(blocks)))
        if len(candidates) > most:
            candidates = candidates[np.argpartition(scores[candidates], -most)[-most:]]
        blocks[candidates] = True
        if not blocks.any():
            blocks[scores.argmax()] = True
        return blocks

    def _most_candidates(self, kept: int) -> int:
        matrix = self.problem.matrix
        if matrix.passes_are_costly:
            return int(np.clip(2**24 // matrix.shape[0], 100, 2000))
        if matrix.is_sparse:
            return max(matrix.shape[0] // 8, 2 * kept, 64)
        per_block = len(self.loss.variables) / len(self.blocks)
        return int(max(min(matrix.shape[0] / 3, 200) / per_block**0.5, 0.6 * kept, 32))

    def _guesses(self, rows: slice, newton: Newton) -> Floats | None:
        """Extend the path, without crossing 0 or a bound.

        A lasso is linear in lambda, and a fit near separation in its log; the root lies between.
        """
        (front, behind), variables = self._trend(), newton.loss.variables
        if (
            behind is None
            or self.loss.is_quadratic
            and not newton.kind(rows.stop - rows.start).needs_a_guess
        ):
            return None
        x = front.x[variables]
        reach = (np.sqrt(self.lambdas[rows]) - front.lam**0.5) / (front.lam**0.5 - behind.lam**0.5)
        guesses = x + reach[:, None] * (x - behind.x[variables])
        guesses[(guesses * x <= 0) & (newton.penalty.lasso > 0)] = 0
        for row, point in enumerate(self.ahead[: len(guesses)]):
            guesses[row] = point.x[variables]
        return np.minimum(np.maximum(guesses, newton.penalty.lower), newton.penalty.upper)
