"""Predict, from the path so far, which groups the next lambdas need and where they will lie.

Source: the strong rules of Tibshirani et al. (2012), with the gradient extrapolated along the path.

Invariant: nothing here can change a solution. A wrong prediction costs another round.
"""

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.matrices.base import Matrix
from penreg.penalties import PosedPenalty
from penreg.simd.compiled import in_place_kernel
from penreg.simd.vectors import larger, lesser
from penreg.solver import costs
from penreg.solver.newton.loop import Guesses
from penreg.solver.newton.search import Search, Trials
from penreg.solver.path.checks import NO_GROUPS, Verdict
from penreg.solver.problem.solutions import Point

# Two lambdas that are closer than this give no slope to extrapolate by.
_LEAST_LAMBDA_RATIO = 1.001


class History:
    """What the lambdas so far tell about the next ones."""

    def __init__(self, start: Point) -> None:
        #: The furthest point known, and an earlier one to extrapolate from.
        self.front = start
        self.behind = start
        #: Where the next batch starts: at the last solution or, if `missed` lists groups that the
        #: working set lacked, at the points that were right on it alone.
        self._starts = start.x[None]
        self.missed = self._n_held_up = NO_GROUPS
        #: Whether that is at the front alone, and its gradient is not from a rounded copy.
        self._is_start_evaluated = True
        self._last_solved_loss = start.loss

    def record(
        self, lambdas: Floats, variables: Indices, search: Search, verdict: Verdict, n_solved: int
    ) -> None:
        """Move on past a batch, in which a lambda was solved or a missed group was found."""
        # The unsolved points are right on the working set, and so the best guide to the rest.
        starts = range(n_solved, len(lambdas)) if len(verdict.missed) else [n_solved - 1]
        last = starts[-1]
        first = max(0, min(starts[0], last - 1))
        points = np.zeros((last + 1 - first, len(self.front.x)))
        points[:, variables] = search.points[first : last + 1]

        def point_at(row: int) -> Point:
            gradient = verdict.gradients[row].copy()
            return Point(lambdas[row], points[row - first], gradient, search.losses[row])

        self._starts = points[-len(starts) :]
        if n_solved:
            self._last_solved_loss = search.losses[n_solved - 1]
        self.missed = verdict.missed
        self._n_held_up = verdict.n_held_up
        self._is_start_evaluated = verdict.is_exact and len(starts) == 1
        behind = point_at(last - 1) if last > 0 else self.front
        self.front = point_at(last)
        if behind.lam > self.front.lam:
            self.behind = behind

    def narrow_to_first(self) -> None:
        """Keep only the first lambda's start, for a second try by itself."""
        self._starts = self._starts[:1]
        self.missed = NO_GROUPS

    def forget_slope(self) -> None:
        """Make no guesses from points that a search has given up on."""
        self.behind = self.front

    def has_a_slope(self) -> bool:
        return self.front.lam * _LEAST_LAMBDA_RATIO < self.behind.lam

    def in_use(self, penalty: PosedPenalty) -> Mask:
        return penalty.any_in_group((self._starts != 0).any(axis=0))

    def starts_on(self, variables: Indices, count: int) -> Floats | Trials:
        """Return at most `count` starts, on a working set that has all that are in use."""
        starts = self._starts[:count].take(variables, axis=1)
        if not self._is_start_evaluated:
            return starts
        return Trials(starts, np.array([self.front.loss]), self.front.gradient[variables][None])

    def scores(self, penalty: PosedPenalty, lambdas: Floats, l1: Floats) -> Floats:
        """Return each group's predicted gradient at the last lambda, as a share of its threshold.

        Groups that the last working set is known to have missed outrank all others, and the
        more so the sooner they were needed.
        """
        front = self.front
        gradient = front.gradient
        if self.has_a_slope():
            reach = (front.lam - lambdas[-1]) / (self.behind.lam - front.lam)
            gradient = gradient + reach * (gradient - self.behind.gradient)
        scores = penalty.entry_shares(gradient, l1[-1])
        if len(self.missed):
            at_front = penalty.entry_shares(front.gradient, l1[: len(self._starts)][-1])
            np.maximum(scores, at_front, out=scores)
            scores[self.missed] += (scores.max() + 1) * self._n_held_up
        return scores

    def guesses(self, lambdas: Floats, variables: Indices, penalty: PosedPenalty) -> Guesses:
        """Extend the path on a working set, within the bounds.

        A guess may cross 0. Held there alone, it would put the predictors far off the path.
        """
        # A lasso is linear in lambda, and a fit near separation in its log; the root lies between.
        front_root = self.front.lam**0.5
        reaches = (np.sqrt(lambdas) - front_root) / (front_root - self.behind.lam**0.5)
        front = self.front.x[variables]
        guesses = np.empty((len(lambdas), len(variables)))
        _extend(self.behind.x[variables], front, reaches, penalty.lower, penalty.upper, guesses)
        if len(self.missed):
            guesses[: len(self._starts)] = self._starts[: len(lambdas), variables]
        return Guesses(guesses, self._last_solved_loss)


@in_place_kernel
def _extend(
    behind: Floats, front: Floats, reaches: Floats, lower: Floats, upper: Floats, out: Floats
) -> None:
    """Fill each row of `out` with the point that lies so many moves beyond the front."""
    for row in range(len(out)):
        for j in range(len(front)):
            ahead = front[j] + reaches[row] * (front[j] - behind[j])
            out[row, j] = lesser(larger(ahead, lower[j]), upper[j])


def with_candidates(kept: Mask, scores: Floats, matrix: Matrix, penalty: PosedPenalty) -> Mask:
    """Return the kept groups and the likeliest others, as many as are cheaper than another pass."""
    group_size = len(penalty.lasso) / penalty.n_groups
    most, least_score = costs.candidates(matrix, int(np.count_nonzero(kept)), group_size)
    (candidates,) = ((scores > least_score) & ~kept).nonzero()
    if len(candidates) > most:
        candidates = candidates[np.argpartition(scores[candidates], -most)[-most:]]
    kept[candidates] = True
    return kept
