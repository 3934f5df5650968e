"""A SciPy sparse matrix, stored by columns and never densified or centred."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from penreg.arrays import Floats, Indices
from penreg.lanes import LANES
from penreg.matrices.base import (
    TILE_ROWS,
    Matrix,
    Sums,
    even_slices,
    origin_from_sample,
    sum_in_threads,
)
from penreg.matrices.products import add_outer_products, gather, scatter
from penreg.parallel import thread_map

_ENTRIES_WORTH_A_THREAD = 200_000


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

        def multiply(first: int) -> None:
            stack = slice(first, first + LANES)
            product(*self._arrays, vectors[stack], out[stack])

        firsts = range(0, len(vectors), LANES)
        if self.stored > _ENTRIES_WORTH_A_THREAD:
            thread_map(multiply, firsts)
        else:
            for first in firsts:
                multiply(first)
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

    @cached_property
    def _by_rows(self) -> Any:
        return self.values.tocsr()

    @cached_property
    def _tiles(self) -> list[tuple[slice, "Sparse"]]:
        """Slices of the rows, each with enough entries to be worth a walk over the columns."""
        n, p = self.shape
        slices = even_slices(n, max(TILE_ROWS, 8 * n * p // max(1, self.stored)))
        if len(slices) == 1:
            return [(slices[0], self)]
        return [(rows, Sparse(self._by_rows[rows].tocsc())) for rows in slices]

    def sum_over_rows(
        self, function: Callable[..., Sums], per_row: Any, *args: Any, least_rows: int = 16
    ) -> Sums:
        if least_rows > 16 or self.shape[0] <= TILE_ROWS:
            return function(self, per_row, *args)
        return sum_in_threads(lambda tile: function(tile[1], per_row[tile[0]], *args), self._tiles)

    def cross(self, weights: Floats, centre: Floats, rough: bool = False) -> tuple[Floats, Floats]:
        rows, lower = self._by_rows, np.zeros((self.shape[1],) * 2)
        add_outer_products(rows.indptr, rows.indices, rows.data, np.array(weights), lower)
        lower.flat[:: len(lower) + 1] /= 2
        sums = weights @ self.values
        if centre.any():
            lower -= np.outer(centre, sums - weights.sum() * centre / 2)
        return lower + lower.T, sums - weights.sum() * centre

    def columns(self, index: Indices) -> "Sparse":
        return Sparse(self.values[:, index])

    def rows(self, index: Indices) -> "Sparse":
        return Sparse(self._by_rows[index].tocsc(), self.origin)

    def to_array(self) -> Floats:
        return self.values.toarray()
