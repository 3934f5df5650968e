"""The correction of clustered errors for few or uneven clusters (Bell and McCaffrey 2002).

A fit follows its own clusters, so their residuals are too small. With H the cluster's block of the
hat matrix, the inverse of `I - H` gives those of a fit that leaves the cluster out. That is CR3, or
the jackknife. The milder CR2 covered only 90% with 15 uneven clusters. Its degrees of freedom, by
Satterthwaite's method, allow for the noise in an error that few clusters decide.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, reciprocal
from penreg.inference.expansion import Expansion

# A cluster that keeps less than this share of a direction's variance is fitted exactly along it.
_LEAST_RESIDUAL_SHARE = 1e-6
# With more degrees of freedom, their exact number changes an interval by under 0.5%.
_MANY_DF = 300
# Clusters that together hold this share of a variance hardly bear on its degrees of freedom.
_NEGLIGIBLE_SHARE = 0.005
# The correction holds the design as one dense array. On more entries, it is a constant.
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
        self.is_jackknife = len(codes) * rank <= _MOST_ENTRIES
        if not self.is_jackknife:
            self._hat_roots = np.zeros((len(codes), 0))
            self._factor = self.count / (self.count - 1)
            return
        # A baseline hazard or thresholds follow a cluster as an intercept would.
        has_baseline = not fit.family.is_sum_over_rows
        rank += has_baseline
        self._hat_roots = np.empty((len(codes), rank))
        scores = np.empty((len(self._begins) - 1, rank))
        if has_baseline:
            total = fit.information.sum()
            self._hat_roots[:, -1] = np.sqrt(fit.information / total)
            scores[:, -1] = self.sums(fit.slopes) / np.sqrt(total)
        end = 0
        for lines in axes:
            batch = slice(end, end + len(lines))
            end = batch.stop
            self._hat_roots[:, batch] = fit.whitened(lines).T
            scores[:, batch] = self._summing(np.ones(len(codes))) @ fit.scores(lines).T
        for clusters, rows in self._by_size(rank):
            self._correct(rows, scores[clusters])

    def _summing(self, weights: Floats) -> Any:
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
        gains = reciprocal(np.where(1 - leverages > _LEAST_RESIDUAL_SHARE, 1 - leverages, 0))

        def applied(factors: Floats) -> Floats:
            matrices = (axes * factors[:, None]) @ axes.swapaxes(1, 2)
            return roots @ matrices if is_tall else matrices @ roots

        self._lost[rows] = np.einsum("grk,gk->gr", applied(gains), scores)
        self._hat_roots[rows] = applied(np.sqrt(gains))

    def sums(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.codes, values), dtype=float)

    def corrected(self, scores: Floats, whitened: Floats) -> Floats:
        """Return scores along a line whose sum in each cluster is as if it were left out."""
        return self._factor * (scores + whitened * self._lost)

    def _deciding(self, shares: Floats) -> Indices | slice:
        """Among many clusters, return those that hold nearly all of a line's variance."""
        if self.count <= _MANY_DF:
            return slice(None)
        order = np.argsort(shares)
        return order[np.cumsum(shares[order]) > _NEGLIGIBLE_SHARE * shares.sum()]

    def df(self, whitened: Floats) -> float:
        """Return the degrees of freedom of the variance along a line."""
        shares = self.sums(whitened**2)
        spread = shares @ shares
        if shares.sum() ** 2 < _MANY_DF * spread:
            fitted = self._summing(whitened)[self._deciding(shares)] @ self._hat_roots
            products = fitted @ fitted.T if len(fitted) < fitted.shape[1] else fitted.T @ fitted
            spread += np.sum(products**2) - np.sum(np.sum(fitted**2, axis=1) ** 2)
        return float(np.clip(shares.sum() ** 2 / spread, 1, self.count - 1)) if spread else 1.0
