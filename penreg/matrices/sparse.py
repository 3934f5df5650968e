"""A sparse matrix in compressed columns or rows, which is never densified or centred."""

from collections.abc import Callable
from typing import Any

import numpy as np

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
from penreg.matrices.gram import add_sparse_gram, standardize_gram
from penreg.matrices.products import add_sparse_moments, multiply_sparse
from penreg.parallel import free_threads
from penreg.simd.compiled import INDICES, SHORT_INDICES, VECTOR, kernel_for

_ENTRIES_WORTH_THREADS = 2**17
# What a row costs a pass, whatever its entries.
_ENTRIES_LIKE_A_ROW = 5
_ENTRIES_AT_ONCE = 2**23
_SAMPLED_ROWS = 32
# A tile has enough entries to be worth a walk over the columns.
_ENTRIES_PER_COLUMN_OF_A_TILE = 8
# Each thread fills cross-products of its own, so each of them must take this many products.
_PRODUCTS_PER_ENTRY_WORTH_THREADS = 4
# Weights are divided by their largest, which may be 0.
_LEAST_UNIT = 1e-100


class Sparse(Matrix):
    """The entries of `lines` are sorted, and `origin` is already subtracted from them."""

    is_sparse = True

    def __init__(self, lines: Stored, shape: tuple[int, int], origin: Floats | None = None) -> None:
        self.lines = lines
        self.shape = shape
        self.origin = origin
        # The same entries in the other format.
        self._converted: Stored | None = None

    @classmethod
    def of(cls, values: Any, origin: Floats | None = None) -> "Sparse":
        """Wrap a float64 CSC or CSR array."""
        values.sum_duplicates()
        lines = Stored(
            begins=values.indptr.astype(np.intp),
            places=values.indices.astype(np.int32, copy=False),
            data=values.data,
            lines_are_rows=values.format == "csr",
        )
        return cls(lines, values.shape, origin)

    @classmethod
    def near_zero(cls, given: Any) -> "Sparse":
        """Copy any sparse matrix. Only a column without zeros can need an origin."""
        from scipy import sparse

        matrix = cls.of(sparse.csc_array(given, dtype=float, copy=True))
        n, p = matrix.shape
        begins = matrix.lines.begins
        data = matrix.lines.data
        full = np.flatnonzero(np.diff(begins) == n)
        sampled = np.arange(0, n, max(1, n // _SAMPLED_ROWS))
        far = origin_from_sample(data[begins[full] + sampled[:, None]])
        if far is not None:
            matrix.origin = np.zeros(p)
            matrix.origin[full] = far
            data -= np.repeat(matrix.origin, np.diff(begins))
        return matrix

    @property
    def stored(self) -> int:
        return self.lines.begins.item(-1) - self.lines.begins.item(0)

    def in_scipy(self) -> Any:
        from scipy import sparse

        _, begins, places, data, lines_are_rows = self.lines
        entries = slice(begins[0], begins[-1])
        begins = begins - begins[0]
        # SciPy would widen the places to match.
        if self.stored <= np.iinfo(np.int32).max:
            begins = begins.astype(np.int32)
        kind = sparse.csr_array if lines_are_rows else sparse.csc_array
        return kind((data[entries], places[entries], begins), shape=self.shape)

    def _in_lines(self, of_rows: bool) -> Stored:
        if self.lines.lines_are_rows == of_rows:
            return self.lines
        if self._converted is None:
            self._converted = Sparse.of(self.in_scipy().asformat("csr" if of_rows else "csc")).lines
        return self._converted

    def by_columns(self) -> Stored:
        return self._in_lines(of_rows=False)

    def _product(self, vectors: Floats, length: int, gathers: bool) -> Floats:
        out = np.empty((len(vectors), length))
        _, begins, places, data, _ = self.lines
        multiply_sparse(begins, places, data, np.ascontiguousarray(vectors), gathers, out)
        return out

    def times(self, coefficients: Floats) -> Floats:
        return self._product(coefficients, self.shape[0], self.lines.lines_are_rows)

    def transpose_times(self, vectors: Floats) -> Floats:
        return self._product(vectors, self.shape[1], not self.lines.lines_are_rows)

    def moments(self, weights: Floats) -> tuple[Floats, Floats]:
        out = np.zeros((2, self.shape[1]))
        _, begins, places, data, _ = self.by_columns()
        add_sparse_moments(begins, places, data, np.ascontiguousarray(weights), out)
        return out[0], out[1]

    def _row_slices(self, step: int) -> list[tuple[Stored, slice]]:
        lines = self._in_lines(of_rows=True)
        n = self.shape[0]
        ends = (rows.indices(n)[:2] for rows in even_slices(n, step))
        return [(lines._replace(begins=lines.begins[a : b + 1]), slice(a, b)) for a, b in ends]

    def _long_row_slices(self) -> list[tuple[Stored, slice]]:
        entries = self.stored + _ENTRIES_LIKE_A_ROW * self.shape[0]
        threads = free_threads() if entries > _ENTRIES_WORTH_THREADS else 1
        return self._row_slices(-(-self.shape[0] // max(threads, self.stored // _ENTRIES_AT_ONCE)))

    def sum_over_rows(
        self, function: Callable[..., Sums], per_row: Any, *args: Any, in_tiles: bool = True
    ) -> Sums:
        n, p = self.shape
        step = max(TILE_ROWS, _ENTRIES_PER_COLUMN_OF_A_TILE * n * p // max(1, self.stored))
        if not in_tiles or n <= step:
            return function(self, per_row, *args)

        def of_tile(tile: tuple[Stored, slice]) -> Sums:
            lines, rows = tile
            return function(Sparse(lines, (rows.stop - rows.start, p)), per_row[rows], *args)

        return sum_in_threads(of_tile, self._row_slices(step))

    def in_one_piece(self) -> Stored | None:
        # A pass by whole columns holds its predictors for every row.
        is_short = self.shape[0] <= max(TILE_ROWS, self.shape[1]) and self.stored < _ENTRIES_AT_ONCE
        return self.lines if is_short and not self.lines.lines_are_rows else None

    def sum_over_stored(self, function: Callable[[Stored, slice], Sums]) -> Sums:
        return sum_in_threads(lambda piece: function(*piece), self._long_row_slices())

    def cross(
        self, weights: Floats, centre: Floats, scale: Floats, Y: Floats, rough: bool = False
    ) -> Floats:
        size = 1 + self.shape[1]
        # Equal weights become ones, whose sums are exact.
        unit = max(float(weights.max(initial=0)), _LEAST_UNIT)

        def of_rows(piece: tuple[Stored, slice]) -> Sums:
            lines, rows = piece
            gram = np.zeros((size + len(Y), size + len(Y)))
            add_sparse_gram(lines.begins, lines.places, lines.data, weights[rows] / unit, gram)
            return (gram,)

        is_heavy = self.stored**2 > _PRODUCTS_PER_ENTRY_WORTH_THREADS * size**2 * self.shape[0]
        pieces = self._long_row_slices() if is_heavy else self._row_slices(self.shape[0])
        (gram,) = sum_in_threads(of_rows, pieces)
        standardize_gram(gram, 1 / unit, centre, scale, gram)
        for row, weighted in enumerate(Y * weights, size):
            products = (self.moments(weighted)[0] - weighted.sum() * centre) * scale
            gram[row] = gram[:, row] = np.concatenate([[weighted.sum()], products, Y @ weighted])
        return gram

    def _taken(self, index: Indices, of_rows: bool) -> Stored:
        _, begins, places, data, _ = self._in_lines(of_rows)
        taken = _take_lines(begins, places, data, np.ascontiguousarray(index, dtype=np.intp))
        return Stored._make([self.lines.dense, *taken, of_rows])

    def columns(self, index: Indices) -> "Sparse":
        return Sparse(self._taken(index, of_rows=False), (self.shape[0], len(index)))

    def rows(self, index: Indices) -> "Sparse":
        return Sparse(self._taken(index, of_rows=True), (len(index), self.shape[1]), self.origin)

    def to_array(self) -> Floats:
        return self.in_scipy().toarray()


@kernel_for(INDICES, SHORT_INDICES, VECTOR, INDICES)
def _take_lines(
    begins: Indices, places: Any, data: Floats, index: Indices
) -> tuple[Indices, Any, Floats]:
    new_begins = np.empty(len(index) + 1, np.intp)
    new_begins[0] = 0
    for line in range(len(index)):
        new_begins[line + 1] = new_begins[line] + begins[index[line] + 1] - begins[index[line]]
    new_places = np.empty(new_begins[-1], np.int32)
    new_data = np.empty(new_begins[-1])
    for line in range(len(index)):
        source = np.uintp(begins[index[line]])
        for at in range(np.uintp(new_begins[line]), np.uintp(new_begins[line + 1])):
            new_places[at] = places[source]
            new_data[at] = data[source]
            source += np.uintp(1)
    return new_begins, new_places, new_data
