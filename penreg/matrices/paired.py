"""A matrix whose columns are products of pairs of vectors, formed only when they are asked for.

Source: Lim and Hastie (2015). With the vectors as the columns of Z, the products of all pairs with
a residual r are the entries of `Z.T @ diag(r) @ Z`.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.base import (
    Matrix,
    Stored,
    Sums,
    even_slices,
    origin_from_sample,
    sum_in_threads,
)
from penreg.matrices.dense import Dense
from penreg.parallel import Result, Task, check_cancelled, thread_map
from penreg.simd.compiled import kernel

_TILE_ENTRIES = 2**20
_FEWEST_TILE_ROWS = 8
_SAMPLED_ROWS = 32
_VECTORS_IN_A_BAND = 64
_ROWS_AT_ONCE = 2048
_MOST_COLUMNS_IN_PARALLEL = 2**18


class _Band(NamedTuple):
    """The columns whose left vectors are neighbours, and the range of their right ones."""

    left: slice
    right: slice
    columns: Indices
    #: Where each of `columns` lies among the products of the two ranges, row after row.
    places: Indices


class Paired(Matrix):
    """Column j is `vectors[left[j]] * vectors[right[j]]`. A vector of ones gives plain columns."""

    def __init__(
        self, vectors: Floats, left: Indices, right: Indices, origin: Floats | None = None
    ) -> None:
        self.vectors = np.ascontiguousarray(vectors)
        self.left = left
        self.right = right
        self.origin = origin
        self.shape = (vectors.shape[1], len(left))
        self._shift = np.zeros(len(left)) if origin is None else origin

    def near_zero(self) -> "Paired":
        """Return this matrix with an origin for the columns that need one."""
        n, p = self.shape
        sample = self.rows(np.arange(0, n, max(1, n // _SAMPLED_ROWS)))
        origin = np.zeros(p)
        for some in even_slices(p, _TILE_ENTRIES // sample.shape[0]):
            far = origin_from_sample(sample._formed(slice(None), some))
            if far is not None:
                origin[some] = far
        return Paired(self.vectors, self.left, self.right, origin if origin.any() else None)

    def _formed(self, rows: slice, columns: slice | Indices) -> Floats:
        top, bottom, _ = rows.indices(self.shape[0])
        left = self.left[columns]
        out = np.empty((len(left), bottom - top))
        _form(self.vectors, left, self.right[columns], self._shift[columns], top, out)
        return out.T

    def _tiles(self, width: int, fewest_rows: int = _FEWEST_TILE_ROWS) -> list[slice]:
        return even_slices(self.shape[0], max(fewest_rows, _TILE_ENTRIES // max(1, width)))

    def to_array(self) -> Floats:
        return self._formed(slice(None), slice(None))

    def columns(self, index: Indices) -> Dense:
        return Dense(self._formed(slice(None), index))

    def rows(self, index: Indices) -> "Paired":
        return Paired(self.vectors[:, index], self.left, self.right, self.origin)

    def times(self, coefficients: Floats) -> Floats:
        used = np.flatnonzero(coefficients.any(axis=0))
        slopes = coefficients[:, used]
        parts = thread_map(
            lambda rows: Dense(self._formed(rows, used)).times(slopes), self._tiles(len(used))
        )
        return np.concatenate(parts, axis=1)

    @cached_property
    def _bands(self) -> list[_Band]:
        band_of_column = self.left // _VECTORS_IN_A_BAND
        order = np.argsort(band_of_column, kind="stable")
        bands = []
        for columns in np.split(order, 1 + np.flatnonzero(np.diff(band_of_column[order]))):
            left = self.left[columns]
            right = self.right[columns]
            lefts = slice(left.min(), left.max() + 1)
            rights = slice(right.min(), right.max() + 1)
            places = (left - lefts.start) * (rights.stop - rights.start) + (right - rights.start)
            bands.append(_Band(lefts, rights, columns, places))
        return bands

    def transpose_times(self, vectors: Floats) -> Floats:
        out = np.zeros((len(vectors), self.shape[1]))

        def fill(band: _Band) -> None:
            for rows in even_slices(self.shape[0], _ROWS_AT_ONCE):
                check_cancelled()
                left = self.vectors[band.left, rows]
                right = self.vectors[band.right, rows]
                for products, vector in zip(out, vectors[:, rows], strict=True):
                    products[band.columns] += ((left * vector) @ right.T).take(band.places)

        thread_map(fill, self._bands)
        if self.origin is not None:
            for products, vector in zip(out, vectors, strict=True):
                products -= vector.sum() * self.origin
        return out

    def moments(self, weights: Floats) -> tuple[Floats, Floats]:
        sums, squares = np.empty((2, self.shape[1]))
        weights = np.array(weights)
        _fill_moments(self.vectors, self.left, self.right, self._shift, weights, sums, squares)
        return sums, squares

    def cross(
        self, weights: Floats, centre: Floats, scale: Floats, Y: Floats, rough: bool = False
    ) -> Floats:
        def of_rows(rows: slice) -> Sums:
            tile = Dense(self._formed(rows, slice(None)))
            return (tile.cross(weights[rows], centre, scale, Y[:, rows], rough),)

        # Short tiles would spend their time adding up p x p results.
        return sum_in_threads(of_rows, self._tiles(self.shape[1], self.shape[1]))[0]

    def crosses(self, sets: Indices, weights: Floats, centre: Floats) -> Floats:
        out = np.zeros((*sets.shape, sets.shape[1]))
        shift = self._shift + centre
        sets = np.ascontiguousarray(sets)
        _add_set_products(self.vectors, self.left, self.right, shift, np.sqrt(weights), sets, out)
        return out

    def sum_over_stored(self, function: Callable[[Stored, slice], Sums]) -> Sums:
        return sum_in_threads(
            lambda rows: function(Stored(self._formed(rows, slice(None))), rows),
            self._tiles(self.shape[1]),
        )

    def in_parallel(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int | None
    ) -> list[Result]:
        """With very many columns, each fit takes much memory. So they share the threads in turn."""
        if n_threads is None and self.shape[1] > _MOST_COLUMNS_IN_PARALLEL:
            return [function(task) for task in tasks]
        return thread_map(function, tasks, n_threads)


@kernel
def _form(
    vectors: Floats, left: Indices, right: Indices, shift: Floats, top: int, out: Floats
) -> None:
    for j in range(len(left)):
        first = vectors[left[j], top:]
        second = vectors[right[j], top:]
        column = out[j]
        for i in range(len(column)):
            column[i] = first[i] * second[i] - shift[j]


@kernel
def _fill_moments(
    vectors: Floats,
    left: Indices,
    right: Indices,
    shift: Floats,
    weights: Floats,
    sums: Floats,
    squares: Floats,
) -> None:
    for j in range(len(left)):
        first = vectors[left[j]]
        second = vectors[right[j]]
        total = 0.0
        square = 0.0
        for i in range(len(weights)):
            entry = first[i] * second[i] - shift[j]
            total += weights[i] * entry
            square += weights[i] * entry * entry
        sums[j] = total
        squares[j] = square


@kernel
def _add_set_products(
    vectors: Floats,
    left: Indices,
    right: Indices,
    shift: Floats,
    roots: Floats,
    sets: Indices,
    out: Floats,
) -> None:
    size = sets.shape[1]
    tile = np.empty((size, _ROWS_AT_ONCE))
    for top in range(0, len(roots), _ROWS_AT_ONCE):
        scales = roots[top : top + _ROWS_AT_ONCE]
        for at in range(len(sets)):
            for a in range(size):
                j = sets[at, a]
                first = vectors[left[j], top:]
                second = vectors[right[j], top:]
                column = tile[a]
                for i in range(len(scales)):
                    column[i] = (first[i] * second[i] - shift[j]) * scales[i]
                for b in range(a + 1):
                    other = tile[b]
                    total = 0.0
                    for i in range(len(scales)):
                        total += column[i] * other[i]
                    out[at, a, b] += total
                    out[at, b, a] = out[at, a, b]
