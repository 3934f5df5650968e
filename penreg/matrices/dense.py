"""A NumPy array of any numeric type and order, read in cache-sized tiles and never copied whole."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from penreg.arrays import Floats, Indices
from penreg.matrices.base import (
    TILE_ROWS,
    Matrix,
    Sums,
    even_slices,
    origin_from_sample,
    sum_in_threads,
)
from penreg.matrices.products import add_moments, centre_and_weigh, product, suits_kernels
from penreg.parallel import free_threads, thread_map

_TILE_ENTRIES = 2**18
_PRODUCTS_WORTH_THREADS = 10**8
_SAMPLED_ROWS = 32
_ALL = slice(None)


class Dense(Matrix):
    def __init__(self, values: NDArray[Any], origin: Floats | None = None) -> None:
        self.values, self.origin = values, origin
        self.shape = (values.shape[0], values.shape[1])

    @classmethod
    def near_zero(cls, values: NDArray[Any]) -> "Dense":
        """Wrap `values`, with an origin for the columns that need one."""
        step = max(1, len(values) // _SAMPLED_ROWS)
        return cls(values, origin_from_sample(values[::step]))

    def _tile(self, rows: slice = _ALL, columns: slice = _ALL) -> Floats:
        tile = self.values[rows, columns]
        return (
            tile.astype(float, copy=False) if self.origin is None else tile - self.origin[columns]
        )

    def to_array(self) -> Floats:
        return self._tile()

    def _row_slices(self, at_least: int = 16) -> list[slice]:
        step = min(TILE_ROWS, _TILE_ENTRIES // max(1, self.shape[1]))
        return even_slices(self.shape[0], max(at_least, step))

    def _column_slices(self) -> list[slice]:
        # A tile that is read in place need not fit in cache.
        is_copied = self.origin is not None or self.values.dtype != float
        entries = _TILE_ENTRIES if is_copied else np.clip(self.stored // 2, _TILE_ENTRIES, 2**21)
        return even_slices(self.shape[1], max(16, int(entries) // max(1, self.shape[0])))

    def _by_column(self, function: Callable[[Floats, slice], Floats]) -> Floats:
        """Return `function(tile, rows)`, a (q, columns) sum over rows, for the whole matrix."""
        if self.shape[0] >= self.shape[1]:
            return sum_in_threads(
                lambda rows: (function(self._tile(rows), rows),), self._row_slices()
            )[0]
        parts = thread_map(lambda at: function(self._tile(_ALL, at), _ALL), self._column_slices())
        return np.concatenate(parts, axis=1)

    def times(self, coefficients: Floats) -> Floats:
        if self.stored <= _TILE_ENTRIES:
            return product(coefficients, self._tile().T)
        if self.shape[0] < self.shape[1]:
            return sum_in_threads(
                lambda at: (product(coefficients[:, at], self._tile(_ALL, at).T),),
                self._column_slices(),
            )[0]
        parts = thread_map(
            lambda rows: product(coefficients, self._tile(rows).T), self._row_slices()
        )
        return np.concatenate(parts, axis=1)

    def transpose_times(self, vectors: Floats) -> Floats:
        if self.stored <= _TILE_ENTRIES:
            return product(vectors, self._tile())
        return self._by_column(lambda tile, rows: product(vectors[:, rows], tile))

    def moments(self, weights: Floats) -> tuple[Floats, Floats]:
        def of_tile(tile: Floats, rows: slice) -> Floats:
            if suits_kernels(tile):
                add_moments(
                    tile, np.ascontiguousarray(weights[rows]), sums := np.zeros((2, tile.shape[1]))
                )
                return sums
            with np.errstate(over="ignore", invalid="ignore"):
                return np.array([weights[rows] @ tile, weights[rows] @ (tile * tile)])

        sums, squares = self._by_column(of_tile)
        return sums, squares

    def cross(self, weights: Floats, centre: Floats, rough: bool = False) -> tuple[Floats, Floats]:
        largest = weights.max(initial=0.0) or 1.0
        plain = weights.min(initial=largest) == largest and not centre.any()

        def of_rows(rows: slice) -> Sums:
            tile: NDArray[Any] = self._tile(rows)
            roots: NDArray[Any] = np.sqrt(weights[rows] / largest)
            if rough and suits_kernels(tile):
                is_by_rows = tile.strides[1] == tile.itemsize
                single = np.empty(tile.shape, np.float32, order="C" if is_by_rows else "F")
                centre_and_weigh(tile, centre, roots, single if is_by_rows else single.T)
                tile, roots = single, roots.astype(np.float32)
            elif not plain:
                tile = tile - centre
                tile *= roots[:, None]
            with np.errstate(over="ignore", invalid="ignore"):
                return tile.T @ tile, roots @ tile

        # Short tiles would spend their time adding up p x p results.
        (n, p), slices = self.shape, self._row_slices(at_least=2 * self.shape[1])
        if len(slices) == 1 and n * p * p > _PRODUCTS_WORTH_THREADS:
            slices = even_slices(n, -(-n // free_threads()))
        products, sums = sum_in_threads(of_rows, slices)
        return np.multiply(products, largest, dtype=float), np.multiply(sums, largest, dtype=float)

    def columns(self, index: Indices) -> "Dense":
        if self.values.flags.c_contiguous:
            taken = self.values.take(index, axis=1)
        else:
            taken = self.values[:, index]
        taken = taken.astype(float, copy=False)
        if self.origin is not None:
            taken -= self.origin[index]
        return Dense(taken)

    def rows(self, index: Indices) -> "Dense":
        if self.values.flags.f_contiguous:
            return Dense(self.values.T.take(index, axis=1).T, self.origin)
        return Dense(self.values[index], self.origin)

    def sum_over_rows(
        self, function: Callable[..., Sums], per_row: Any, *args: Any, least_rows: int = 16
    ) -> Sums:
        if len(self._row_slices(least_rows)) == 1 or self.shape[0] < self.shape[1] // 4:
            return function(self, per_row, *args)
        return sum_in_threads(
            lambda rows: function(_Tile(self._tile(rows)), per_row[rows], *args),
            self._row_slices(least_rows),
        )


class _Tile(Dense):
    """Rows that are already one thread's share."""

    def times(self, coefficients: Floats) -> Floats:
        return product(coefficients, self.values.T)

    def transpose_times(self, vectors: Floats) -> Floats:
        return product(vectors, self.values)
