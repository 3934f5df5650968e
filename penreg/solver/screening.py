"""Predict, from the path so far, which blocks the next lambdas need and where they will lie."""

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.matrices.base import Matrix
from penreg.penalty import Penalty
from penreg.solver.problem import Point

# Blocks are candidates once their predicted gradient is this share of the threshold.
_CANDIDATE_SHARE, _CANDIDATE_SHARE_ON_DISK = 0.97, 0.85
_POINTS_REMEMBERED = 4


class Trail:
    """The last solutions, then those `ahead` that were right on their working set only."""

    def __init__(self, start: Point) -> None:
        self.solved, self.ahead = [start], list[Point]()

    def extend(self, solved: list[Point], ahead: list[Point]) -> None:
        self.solved, self.ahead = (self.solved + solved)[-_POINTS_REMEMBERED:], ahead

    def starts(self, count: int) -> list[Point]:
        return self.ahead[:count] or self.solved[-1:]

    def _ends(self) -> tuple[Point, Point | None]:
        """Return the furthest point known, and an earlier one to extrapolate from."""
        known = (self.solved + self.ahead)[-_POINTS_REMEMBERED:]
        return known[-1], known[0] if known[-1].lam * 1.001 < known[0].lam else None

    def in_use(self, penalty: Penalty) -> Mask:
        is_used = self.solved[-1].x != 0
        for point in self.ahead:
            is_used |= point.x != 0
        return penalty.any_in_block(is_used)

    def scores(self, penalty: Penalty, lambdas: Floats, l1: Floats) -> Floats:
        """Return each block's predicted gradient at the last lambda, as a share of its threshold.

        Blocks that the last working set is known to have missed outrank all others.
        """
        front, behind = self._ends()
        gradient = front.gradient
        if behind is not None:
            reach = (front.lam - lambdas[-1]) / (behind.lam - front.lam)
            gradient = gradient + reach * (gradient - behind.gradient)
        scores = penalty.entry_strengths(gradient) / l1[-1]
        if self.ahead:
            at_front = penalty.entry_strengths(front.gradient) / l1[: len(self.ahead)][-1]
            scores = np.maximum(scores, at_front)
            scores[penalty.entry_strengths(self.ahead[0].gradient) > l1[0]] += scores.max() + 2
        return scores

    def guesses(self, lambdas: Floats, variables: Indices, penalty: Penalty) -> Floats | None:
        """Extend the path on a working set, without crossing 0 or a bound.

        A lasso is linear in lambda, and a fit near separation in its log; the root lies between.
        """
        front, behind = self._ends()
        if behind is None:
            return None
        x = front.x[variables]
        reach = (np.sqrt(lambdas) - front.lam**0.5) / (front.lam**0.5 - behind.lam**0.5)
        guesses = x + reach[:, None] * (x - behind.x[variables])
        guesses[(guesses * x <= 0) & (penalty.lasso > 0)] = 0
        for row, point in enumerate(self.ahead[: len(guesses)]):
            guesses[row] = point.x[variables]
        return np.minimum(np.maximum(guesses, penalty.lower), penalty.upper)


def with_candidates(kept: Mask, scores: Floats, matrix: Matrix, block_size: float) -> Mask:
    """Return the kept blocks and the likeliest others, as many as are cheaper than another pass."""
    n, count = matrix.shape[0], int(np.count_nonzero(kept))
    if matrix.passes_are_costly:
        most = int(np.clip(2**24 // n, 100, 2000))
    elif matrix.is_sparse:
        most = max(n // 8, 2 * count, 64)
    else:
        most = int(max(min(n / 3, 200) / block_size**0.5, 0.6 * count, 32))
    scores[kept] = 0
    share = _CANDIDATE_SHARE_ON_DISK if matrix.passes_are_costly else _CANDIDATE_SHARE
    candidates = np.flatnonzero(scores > share)
    if len(candidates) > most:
        candidates = candidates[np.argpartition(scores[candidates], -most)[-most:]]
    kept[candidates if count or len(candidates) else scores.argmax()] = True
    return kept
