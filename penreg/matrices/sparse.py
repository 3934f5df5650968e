"""A SciPy sparse matrix, stored by columns and never densified or centred."""

from typing import Any

import numpy as np
from scipy import sparse

from penreg.arrays import Floats, Indices
from penreg.matrices.base import Matrix, origin_from_sample
from penreg.matrices.sparse_kernels import LANES, gather, scatter
from penreg.parallel import free_threads, thread_map

_ENTRIES_WORTH_A_THREAD = 50_000


class Sparse(Matrix):
    is_sparse = True

    def __init__(self, values: Any, origin: Floats | None = None) -> None:
        """`values` is a float64 CSC array from which `origin` is already subtracted."""
        self.values, self.origin, self.shape = values, origin, values.shape
        self._arrays = (values.indptr, values.indices, values.data)

    @classmethod
    def near_zero(cls, given: Any) -> "Sparse":
        """Copy any sparse matrix. Only a column without zeros can need an origin."""
        values = sparse.csc_array(given, dtype=float, copy=True)
        values.sum_duplicates()
        full = np.flatnonzero(np.diff(values.indptr) == values.shape[0])
        sampled = np.arange(0, values.shape[0], max(1, values.shape[0] // 32))
        far = origin_from_sample(values.data[values.indptr[full] + sampled[:, None]])
        if far is None:
            return cls(values)
        origin = np.zeros(values.shape[1])
        origin[full] = far
        values.data -= np.repeat(origin, np.diff(values.indptr))
        return cls(values, origin)

    @property
    def stored(self) -> int:
        return int(self.values.indptr[-1])

    def _product(self, product: Any, vectors: Floats, length: int) -> Floats:
        vectors = np.ascontiguousarray(vectors)
        out = np.empty((len(vectors), length))
        threads = free_threads() if self.stored > _ENTRIES_WORTH_A_THREAD else 1
        thread_map(
            lambda at: product(*self._arrays, vectors[at : at + LANES], out[at : at + LANES]),
            range(0, len(vectors), LANES),
            threads,
        )
        return out

    def times(self, coefficients: Floats) -> Floats:
        return self._product(scatter, coefficients, self.shape[0])

    def transpose_times(self, vectors: Floats) -> Floats:
        return self._product(gather, vectors, self.shape[1])

    def _with_data(self, data: Floats) -> Any:
        return sparse.csc_array((data, self.values.indices, self.values.indptr), shape=self.shape)

    def moments(self, weights: Floats) -> tuple[Floats, Floats]:
        with np.errstate(over="ignore"):
            return weights @ self.values, weights @ self._with_data(self.values.data**2)

    def cross(self, weights: Floats, centre: Floats, rough: bool = False) -> tuple[Floats, Floats]:
        weighted = self._with_data(self.values.data * weights[self.values.indices])
        products = (weighted.T @ self.values.tocsr()).toarray()
        sums = weights @ self.values
        centred_sums = sums - weights.sum() * centre
        if centre.any():
            products -= np.outer(centre, sums)
            products -= np.outer(centred_sums, centre)
        return products, centred_sums

    def columns(self, index: Indices) -> "Sparse":
        return Sparse(self.values[:, index])

    def rows(self, index: Indices) -> "Sparse":
        return Sparse(self.values[index], self.origin)

    def to_array(self) -> Floats:
        return self.values.toarray()
