"""Predict, from the path so far, which blocks the next lambdas need and where they will lie."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.compiled import kernel
from penreg.matrices.base import Matrix
from penreg.penalty import Penalty
from penreg.solver.checks import NOTHING, entry_strengths

# Blocks are candidates once their predicted gradient is this share of the threshold.
_CANDIDATE_SHARE, _CANDIDATE_SHARE_IF_SPARSE, _CANDIDATE_SHARE_ON_DISK = 0.97, 0.94, 0.85


class Point(NamedTuple):
    """A solution on all variables, with the loss's gradient and value there."""

    lam: float
    x: Floats
    gradient: Floats
    loss: float


class Trail:
    """What the lambdas so far tell about the next ones."""

    def __init__(self, start: Point) -> None:
        #: The furthest point known, and an earlier one to extrapolate from.
        self.front, self.behind = start, start
        #: Where the next block starts, on `variables`: at the last solution or, if `missed` lists
        #: blocks that the working set lacked, at the points that were right on it alone.
        (self.variables,) = start.x.nonzero()
        self.starts, self.missed = start.x[self.variables][None], NOTHING

    def extend(self, point_at: Callable[[int], Point], known: int) -> None:
        """Move on to the last of a block's `known` points."""
        front = point_at(known - 1)
        behind = point_at(known - 2) if known > 1 else self.front
        self.front, self.behind = front, behind if behind.lam > front.lam else self.behind

    def _has_a_slope(self) -> bool:
        return self.front.lam * 1.001 < self.behind.lam

    def in_use(self, penalty: Penalty) -> Mask:
        is_used = np.zeros(len(penalty.lasso), dtype=bool)
        is_used[self.variables] = self.starts.any(axis=0)
        return penalty.any_in_block(is_used)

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

    def scores(self, penalty: Penalty, lambdas: Floats, l1: Floats) -> Floats:
        """Return each block's predicted gradient at the last lambda, as a share of its threshold.

        Blocks that the last working set is known to have missed outrank all others.
        """
        front, behind, gradient = self.front, self.behind, self.front.gradient
        if self._has_a_slope():
            reach = (front.lam - lambdas[-1]) / (behind.lam - front.lam)
            gradient = gradient + reach * (gradient - behind.gradient)
        scores = entry_strengths(penalty, gradient, l1[-1])
        if len(self.missed):
            at_front = entry_strengths(penalty, front.gradient, l1[: len(self.starts)][-1])
            np.maximum(scores, at_front, out=scores)
            scores[self.missed] += scores.max() + 2
        return scores

    def guesses(self, lambdas: Floats, variables: Indices, penalty: Penalty) -> Floats | None:
        """Extend the path on a working set, without crossing 0 or a bound."""
        front, behind = self.front, self.behind
        if not self._has_a_slope():
            return None
        # A lasso is linear in lambda, and a fit near separation in its log; the root lies between.
        reach = (np.sqrt(lambdas) - front.lam**0.5) / (front.lam**0.5 - behind.lam**0.5)
        guesses = np.empty((len(lambdas), len(variables)))
        _extrapolate(penalty, variables, front.x, behind.x, reach, guesses)
        if len(self.missed):
            guesses[: len(self.starts)] = self.starts_on(variables, len(lambdas))
        return guesses


@kernel
def _extrapolate(
    penalty: Penalty, variables: Indices, front: Floats, behind: Floats, reach: Floats, out: Floats
) -> None:
    for block in range(len(penalty.starts) - 1):
        begin, end = penalty.starts[block], penalty.starts[block + 1]
        size = growth = 0.0
        for j in variables[begin:end]:
            size, growth = size + front[j] ** 2, growth + front[j] * (front[j] - behind[j])
        for j in range(begin, end):
            x, way = front[variables[j]], front[variables[j]] - behind[variables[j]]
            for row in range(len(reach)):
                is_kept = penalty.lasso[j] == 0 or size + reach[row] * growth > 0
                out[row, j] = (
                    min(max(x + reach[row] * way, penalty.lower[j]), penalty.upper[j]) * is_kept
                )


def with_candidates(kept: Mask, scores: Floats, matrix: Matrix, block_size: float) -> Mask:
    """Return the kept blocks and the likeliest others, as many as are cheaper than another pass."""
    n, count = matrix.shape[0], int(np.count_nonzero(kept))
    if matrix.passes_are_costly:
        most, share = int(np.clip(2**24 // n, 100, 2000)), _CANDIDATE_SHARE_ON_DISK
    elif matrix.is_sparse:
        most, share = max(n // 8, 2 * count, 64), _CANDIDATE_SHARE_IF_SPARSE
    else:
        most = int(max(min(n / 3, 200) / block_size**0.5, 0.6 * count, 32))
        share = _CANDIDATE_SHARE
    (candidates,) = ((scores > share) > kept).nonzero()
    if len(candidates) > most:
        candidates = candidates[np.argpartition(scores[candidates], -most)[-most:]]
    kept[candidates] = True
    return kept
