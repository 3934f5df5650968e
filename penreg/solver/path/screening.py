"""Predict, from the path so far, which groups the next lambdas need and where they will lie.

Source: the strong rules of Tibshirani et al. (2012), with the gradient extrapolated along the path.

Invariant: nothing here can change a solution. A wrong prediction costs another round.
"""

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.matrices.base import Matrix
from penreg.penalties import PosedPenalty
from penreg.solver import costs
from penreg.solver.newton.search import Search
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
        #: Whether the front's gradient is exact, and not from a rounded copy of the matrix.
        self.is_front_exact = True
        #: Where the next batch starts, on `variables`: at the last solution or, if `missed` lists
        #: groups that the working set lacked, at the points that were right on it alone.
        self.variables = start.x.nonzero()[0]
        self.starts = start.x[self.variables][None]
        self.missed = NO_GROUPS

    def record(
        self, lambdas: Floats, variables: Indices, search: Search, verdict: Verdict, n_solved: int
    ) -> None:
        """Move on past a batch, in which a lambda was solved or a missed group was found."""

        def point_at(row: int) -> Point:
            x = np.zeros(len(self.front.x))
            x[variables] = search.points[row]
            return Point(lambdas[row], x, verdict.gradients[row].copy(), search.losses[row])

        if len(verdict.missed):
            # The unsolved points are right on the working set, and so the best guide to the rest.
            last = len(lambdas) - 1
            self.starts = search.points[n_solved:].copy()
        else:
            last = n_solved - 1
            self.starts = search.points[last:n_solved].copy()
        self.variables = variables
        self.missed = verdict.missed
        self.is_front_exact = verdict.is_exact
        behind = point_at(last - 1) if last > 0 else self.front
        self.front = point_at(last)
        if behind.lam > self.front.lam:
            self.behind = behind

    def narrow_to_first(self) -> None:
        """Keep only the first lambda's start, for a second try by itself."""
        self.starts = self.starts[:1]
        self.missed = NO_GROUPS

    def has_a_slope(self) -> bool:
        return self.front.lam * _LEAST_LAMBDA_RATIO < self.behind.lam

    def in_use(self, penalty: PosedPenalty) -> Mask:
        is_used = np.zeros(len(penalty.lasso), dtype=bool)
        is_used[self.variables] = self.starts.any(axis=0)
        return penalty.any_in_group(is_used)

    def starts_on(self, variables: Indices, count: int) -> Floats:
        """Return at most `count` starts, on a working set that has all that are in use."""
        if variables is self.variables:
            return self.starts[:count]
        whole = np.zeros(len(self.front.x))
        starts = np.empty((min(count, len(self.starts)), len(variables)))
        for row, start in zip(starts, self.starts, strict=False):
            whole[self.variables] = start
            whole.take(variables, out=row)
        return starts

    def scores(self, penalty: PosedPenalty, lambdas: Floats, l1: Floats) -> Floats:
        """Return each group's predicted gradient at the last lambda, as a share of its threshold.

        Groups that the last working set is known to have missed outrank all others.
        """
        front = self.front
        gradient = front.gradient
        if self.has_a_slope():
            reach = (front.lam - lambdas[-1]) / (self.behind.lam - front.lam)
            gradient = gradient + reach * (gradient - self.behind.gradient)
        scores = penalty.entry_shares(gradient, l1[-1])
        if len(self.missed):
            at_front = penalty.entry_shares(front.gradient, l1[: len(self.starts)][-1])
            np.maximum(scores, at_front, out=scores)
            scores[self.missed] += scores.max() + 2
        return scores

    def guesses(self, lambdas: Floats, variables: Indices, penalty: PosedPenalty) -> Floats:
        """Extend the path on a working set, within the bounds.

        A guess may cross 0. Held there alone, it would put the predictors far off the path.
        """
        # A lasso is linear in lambda, and a fit near separation in its log; the root lies between.
        front_root = self.front.lam**0.5
        reaches = (np.sqrt(lambdas) - front_root) / (front_root - self.behind.lam**0.5)
        front = self.front.x[variables]
        guesses = front + reaches[:, None] * (front - self.behind.x[variables])
        np.minimum(np.maximum(guesses, penalty.lower, out=guesses), penalty.upper, out=guesses)
        if len(self.missed):
            guesses[: len(self.starts)] = self.starts_on(variables, len(lambdas))
        return guesses


def with_candidates(kept: Mask, scores: Floats, matrix: Matrix, penalty: PosedPenalty) -> Mask:
    """Return the kept groups and the likeliest others, as many as are cheaper than another pass."""
    group_size = len(penalty.lasso) / penalty.n_groups
    most, least_score = costs.candidates(matrix, int(np.count_nonzero(kept)), group_size)
    (candidates,) = ((scores > least_score) & ~kept).nonzero()
    if len(candidates) > most:
        candidates = candidates[np.argpartition(scores[candidates], -most)[-most:]]
    kept[candidates] = True
    return kept
