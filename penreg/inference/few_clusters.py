"""The correction of clustered errors for few or uneven clusters: CR2 (Bell and McCaffrey 2002).

A fit follows its own clusters, so their residuals are too small. With H the cluster's block of the
hat matrix, `(I - H) ** -0.5` undoes that. Satterthwaite's degrees of freedom then allow for the
noise in an error that few clusters decide.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.inference.expansion import Expansion, reciprocal

# A cluster that keeps less than this share of a direction's variance is fitted exactly along it.
_LEAST_RESIDUAL_SHARE = 1e-6
# With more degrees of freedom, their exact number changes an interval by under 0.5%.
_MANY_DF = 300
# The correction holds the design as one dense array. On more entries, it is a constant (CR1).
_MOST_ENTRIES = 2**27
_ENTRIES_PER_BATCH = 2**21


class Clusters:
    """`codes` number the rows' clusters from 0. `axes` are as in `Covariance`."""

    def __init__(self, codes: Indices, fit: Expansion, axes: Iterable[Floats], rank: int) -> None:
        self.codes = codes
        self.count = int(np.count_nonzero(np.bincount(codes, fit.outcome.weights)))
        self._order = np.argsort(codes, kind="stable")
        self._begins = np.append(0, np.cumsum(np.bincount(codes)))
        #: Times a line's whitened values, what each row's score lacks.
        self._lost = np.zeros(len(codes))
        self._factor = 1.0
        if len(codes) * rank > _MOST_ENTRIES:
            self._hat_roots = np.zeros((len(codes), 0))
            self._factor = np.sqrt(self.count / (self.count - 1))
            return
        self._hat_roots = np.empty((len(codes), rank))
        scores = np.empty((len(self._begins) - 1, rank))
        end = 0
        for lines in axes:
            batch = slice(end, end + len(lines))
            end = batch.stop
            self._hat_roots[:, batch] = fit.whitened(lines).T
            scores[:, batch] = self._summing(np.ones(len(codes))) @ fit.scores(lines).T
        for clusters, rows in self._by_size(rank):
            self._correct(rows, scores[clusters])

    def _summing(self, weights: Floats) -> Floats:
        """Return the sparse matrix that takes weighted sums of rows by cluster."""
        from scipy import sparse

        return sparse.csr_array((weights[self._order], self._order, self._begins))

    def _by_size(self, rank: int) -> Iterator[tuple[Indices, Indices]]:
        """Yield clusters of one size, and their rows as (clusters, size)."""
        sizes = np.diff(self._begins)
        for size in np.unique(sizes[sizes > 0]).tolist() if rank else ():
            alike = np.flatnonzero(sizes == size)
            count = max(1, _ENTRIES_PER_BATCH // (size * rank))
            for clusters in np.split(alike, range(count, len(alike), count)):
                yield clusters, self._order[self._begins[clusters, None] + np.arange(size)]

    def _correct(self, rows: Indices, scores: Floats) -> None:
        """Correct these clusters' scores and hat roots, by the smaller of their two Grams."""
        roots = self._hat_roots[rows]
        is_tall = roots.shape[1] > roots.shape[2]
        leverages, axes = np.linalg.eigh(
            roots.swapaxes(1, 2) @ roots if is_tall else roots @ roots.swapaxes(1, 2)
        )
        kept = np.sqrt(np.where(1 - leverages > _LEAST_RESIDUAL_SHARE, 1 - leverages, 0))

        def applied(factors: Floats) -> Floats:
            matrices = (axes * factors[:, None]) @ axes.swapaxes(1, 2)
            return roots @ matrices if is_tall else matrices @ roots

        # This is (1 / kept - 1) / leverages, in a form that holds at a leverage of 0.
        gains = reciprocal(kept * (1 + kept))
        self._lost[rows] = np.einsum("grk,gk->gr", applied(gains), scores)
        self._hat_roots[rows] = applied(reciprocal(kept))

    def sums(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.codes, values), dtype=float)

    def corrected(self, scores: Floats, whitened: Floats) -> Floats:
        """Return the rows' scores along a line, so that their sums by cluster are unbiased."""
        return self._factor * (scores + whitened * self._lost)

    def df(self, whitened: Floats) -> float:
        """Return the degrees of freedom of the variance along a line."""
        shares = self.sums(whitened**2)
        spread = shares @ shares
        if shares.sum() ** 2 < _MANY_DF * spread:
            fitted = self._summing(whitened) @ self._hat_roots
            products = fitted @ fitted.T if len(fitted) < fitted.shape[1] else fitted.T @ fitted
            spread += np.sum(products**2) - np.sum(np.sum(fitted**2, axis=1) ** 2)
        return float(np.clip(shares.sum() ** 2 / spread, 1, self.count - 1)) if spread else 1.0
