"""A NumPy array of any numeric type and order, read in cache-sized tiles and never copied whole."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from penreg.arrays import Floats, Indices
from penreg.matrices.base import (
    TILE_ROWS,
    Matrix,
    Stored,
    Sums,
    even_slices,
    origin_from_sample,
    sum_in_threads,
)
from penreg.matrices.gram import add_set_products, dense_gram
from penreg.matrices.products import add_moments, has_contiguous_lines, product
from penreg.parallel import free_threads, thread_map

# A tile that is copied stays in cache. One that is read in place only lets Ctrl-C through.
_TILE_ENTRIES = 2**18
_ENTRIES_IN_PLACE = 2**23
_FEWEST_LINES = 16
_ENTRIES_WORTH_THREADS = 2**19
_PRODUCTS_WORTH_THREADS = 5 * 10**7
_PRODUCTS_AT_ONCE = 10**10
_FEWEST_ROWS_OF_A_GRAM = 512
_SAMPLED_ROWS = 32
_LARGEST_SET_BY_PAIRS = 16
# Up to so many products in a set, a call for it would cost more than they do.
_PRODUCTS_BY_PAIRS = 2**18
_ALL = slice(None)


class Dense(Matrix):
    #: Kept here by `Rounded.of`.
    rounded: Any = None

    def __init__(self, values: NDArray[Any], origin: Floats | None = None) -> None:
        self.values = values
        self.origin = origin
        self.shape = (values.shape[0], values.shape[1])
        #: Whether kernels can read `values` as they are.
        self.is_plain = origin is None and values.dtype == float and has_contiguous_lines(values)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the rounded copy, which is made again when it is needed."""
        return {"values": self.values, "origin": self.origin}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Dense.__init__(self, state["values"], state["origin"])

    @classmethod
    def near_zero(cls, values: NDArray[Any]) -> "Dense":
        """Wrap `values`, with an origin for the columns that need one."""
        step = max(1, len(values) // _SAMPLED_ROWS)
        return cls(values, origin_from_sample(values[::step]))

    def tile(self, rows: slice = _ALL, columns: slice = _ALL) -> Floats:
        tile = self.values[rows, columns]
        if self.is_plain:
            return tile
        return tile.astype(float) if self.origin is None else tile - self.origin[columns]

    def to_array(self) -> Floats:
        return self.tile()

    def _slices(
        self, axis: int, at_least: int = _FEWEST_LINES, is_heavy: bool = False
    ) -> list[slice]:
        """Return slices of the rows or the columns, for kernels to go through."""
        length = self.shape[axis]
        entries = _ENTRIES_IN_PLACE if self.is_plain else _TILE_ENTRIES
        step = max(at_least, entries // max(1, self.shape[1 - axis]))
        if is_heavy or self.values.size > _ENTRIES_WORTH_THREADS:
            step = min(step, -(-length // free_threads()))
        return even_slices(length, step)

    def _by_column(self, function: Callable[[Floats, slice], Floats]) -> Floats:
        """Return `function(tile, rows)`, a (q, columns) sum over rows, for the whole matrix."""
        if self.values.size <= _TILE_ENTRIES:
            return function(self.tile(), _ALL)
        if self.shape[0] >= self.shape[1]:
            return self.sum_over_stored(lambda stored, rows: (function(stored.dense, rows),))[0]
        parts = thread_map(lambda at: function(self.tile(_ALL, at), _ALL), self._slices(1))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def times(self, coefficients: Floats) -> Floats:
        if self.values.size <= _TILE_ENTRIES:
            return product(coefficients, self.tile().T)
        if self.shape[0] < self.shape[1]:
            return sum_in_threads(
                lambda at: (product(coefficients[:, at], self.tile(_ALL, at).T),), self._slices(1)
            )[0]
        parts = thread_map(lambda rows: product(coefficients, self.tile(rows).T), self._slices(0))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def transpose_times(self, vectors: Floats) -> Floats:
        return self._by_column(lambda tile, rows: product(vectors[:, rows], tile))

    def moments(self, weights: Floats) -> tuple[Floats, Floats]:
        def of_tile(tile: Floats, rows: slice) -> Floats:
            sums = np.zeros((2, tile.shape[1]))
            add_moments(tile, np.ascontiguousarray(weights[rows]), sums)
            return sums

        sums, squares = self._by_column(of_tile)
        return sums, squares

    def cross(
        self, weights: Floats, centre: Floats, scale: Floats, Y: Floats, rough: bool = False
    ) -> Floats:
        def of_rows(rows: slice) -> Sums:
            return (dense_gram(self.tile(rows), Y[:, rows], weights[rows], centre, scale, rough),)

        # Short tiles would spend their time adding up p x p results.
        n, p = self.shape
        is_heavy = n * p * p > _PRODUCTS_WORTH_THREADS
        least_rows = min(2 * p, max(_FEWEST_ROWS_OF_A_GRAM, _PRODUCTS_AT_ONCE // max(p, 1) ** 2))
        return sum_in_threads(of_rows, self._slices(0, least_rows, is_heavy))[0]

    def crosses(self, sets: Indices, weights: Floats, centre: Floats) -> Floats:
        size = sets.shape[1]
        is_small = size <= _LARGEST_SET_BY_PAIRS or len(weights) * size**2 <= _PRODUCTS_BY_PAIRS
        if not (self.is_plain and is_small):
            return super().crosses(sets, weights, centre)

        def of_rows(stored: Stored, rows: slice) -> Sums:
            out = np.zeros((*sets.shape, size))
            add_set_products(stored.dense, sets.ravel(), np.array(weights[rows]), centre, out)
            return (out,)

        return self.sum_over_stored(of_rows)[0]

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
        self, function: Callable[..., Sums], per_row: Any, *args: Any, in_tiles: bool = True
    ) -> Sums:
        n, p = self.shape
        step = max(_FEWEST_LINES, min(TILE_ROWS, _TILE_ENTRIES // max(1, p)))
        if not in_tiles or n <= step or n < p // 4:
            return function(self, per_row, *args)
        return sum_in_threads(
            lambda rows: function(Dense(self.tile(rows)), per_row[rows], *args),
            even_slices(n, step),
        )

    def in_one_piece(self) -> Stored | None:
        is_small = self.values.size <= _ENTRIES_WORTH_THREADS
        return Stored(self.values) if self.is_plain and is_small else None

    def sum_over_stored(self, function: Callable[[Stored, slice], Sums]) -> Sums:
        return sum_in_threads(lambda rows: function(Stored(self.tile(rows)), rows), self._slices(0))
