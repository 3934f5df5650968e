"""Weighted cross-products of the columns `[1, (X - centre) * scale, Y]`, in one pass over X.

Source: a blocked product on packed panels (Goto and van de Geijn 2008), of one triangle only. The
columns are centred, scaled and weighted as they are packed.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.simd.blocks import add_block, transpose
from penreg.simd.compiled import (
    ANY_MATRIX,
    INDICES,
    OUT_MATRIX,
    OUT_PANELS,
    VECTOR,
    in_place_kernel,
    inlined,
    kernel,
    kernel_for,
    subroutine,
)
from penreg.simd.panels import get, new_panels, put, read_panel
from penreg.simd.triangles import triangular
from penreg.simd.turns import await_turn, give_up_turn
from penreg.simd.vectors import (
    ITEM_BYTES,
    LANES,
    filled,
    load,
    load_some,
    prefetch,
    store,
    store_some,
)

# The rows that are packed at a time, and how many of their panels stay in cache together.
_DEPTH = 128
_PANELS_IN_CACHE = 48
# Adding one number again and again rounds the same way each time. In much longer sums, that would
# make the cross-products of collinear columns indefinite.
_TERMS_OF_A_SHORT_SUM = 512
_TINY = 1e-300


def dense_gram(
    X: Floats, Y: Floats, weights: Floats, centre: Floats, scale: Floats, rough: bool
) -> Floats:
    """`X` has contiguous lines, and `Y` a contiguous row per column. `rough` sums in float32."""
    size = 1 + X.shape[1] + len(Y)
    gram = np.empty((size, size))
    fill_gram = _in_single if rough else _in_double
    fill_gram(X, Y, weights, centre, scale, gram)
    return gram


@subroutine
def _read_columns(
    X: Floats, Y: Floats, centre: Floats, scale: Floats, first: int, panel: Floats
) -> None:
    """Fill a panel with eight of the columns, from number `first`, which is 0 for the ones."""
    n, p = X.shape
    j = first - 1
    read_panel(X, j, panel)
    centres = load_some(centre, j, -j, p - j)
    scales = load_some(scale, j, -j, p - j)
    for i in range(n):
        put(panel, i, (get(panel, i) - centres) * scales)
    if first == 0:
        for i in range(n):
            panel[i, 0] = 1.0
    for output in range(max(0, j - p), min(len(Y), j + LANES - p)):
        for i in range(n):
            panel[i, np.uintp(p + output - j)] = Y[output, i]


@inlined
def _prefetch_column(X: Floats, j: int) -> None:
    """The processor foresees the next rows of a few columns, but not those of many."""
    if j < X.shape[1] and X.strides[0] == ITEM_BYTES:
        for i in range(0, len(X), LANES):
            prefetch(X, j * (X.strides[1] // ITEM_BYTES) + i)


@inlined
def _add_squares(packed: Any, depth: int, size: int, sums: Any, next_rows: Floats) -> None:
    """Add the product of each two packed panels to its square in the lower triangle."""
    width = packed.shape[2]
    n_blocks = triangular(len(packed)) * (width // LANES)
    columns_per_block = (size + n_blocks - 1) // n_blocks
    n_fetched = 0
    for begin in range(0, len(packed), _PANELS_IN_CACHE):
        end = min(begin + _PANELS_IN_CACHE, len(packed))
        for right in range(end):
            for left in range(max(begin, right), end):
                square = sums[triangular(left) + right]
                columns = packed[left, :depth].T
                for first in range(0, min(width, size - left * width), LANES):
                    for j in range(n_fetched, n_fetched + columns_per_block):
                        _prefetch_column(next_rows, j)
                    n_fetched += columns_per_block
                    add_block(columns, first, packed[right], square, 0)


@inlined
def _unpack(sums: Any, unit: float, block: Floats, gram: Floats) -> None:
    """Fill both triangles of `gram` with `unit` times the squares, through a block to work in."""
    size = len(gram)
    width = sums.shape[2]
    for i in range(0, size, LANES):
        for j in range(0, i + 1, LANES):
            square = sums[triangular(i // width) + j // width]
            for row in range(LANES):
                values = unit * filled(load(square, (i % width + row) * width + j % width))
                put(block, row, values)
                if i + row < size:
                    store_some(gram, (i + row) * size + j, values, size - j)
            if j < i:
                transpose(block, 0)
                for row in range(LANES):
                    store_some(gram, (j + row) * size + i, get(block, row), size - i)


def _gram_in(precision: Any) -> Any:
    width = LANES * ITEM_BYTES // np.dtype(precision).itemsize

    def fill_gram(
        X: Floats, Y: Floats, weights: Floats, centre: Floats, scale: Floats, gram: Floats
    ) -> None:
        give_up_turn()
        size = len(gram)
        # In units of the largest weight, single precision neither overflows nor vanishes.
        unit = _TINY
        for i in range(len(weights)):
            unit = max(unit, weights[i])
        count = (size + width - 1) // width
        roots = np.empty(_DEPTH)
        panel = new_panels(1, _DEPTH)[0]
        packed: Any = new_panels(count, min(len(X), _DEPTH)).view(precision)
        sums: Any = new_panels(triangular(count), width).view(precision)
        for begin in range(0, len(X), _DEPTH):
            rows = X[begin : begin + _DEPTH]
            responses = Y[:, begin : begin + _DEPTH]
            for i in range(len(rows)):
                roots[i] = np.sqrt(weights[begin + i] / unit)
            for first in range(0, size, LANES):
                _read_columns(rows, responses, centre, scale, first, panel)
                target = packed[first // width]
                lane = first % width
                for i in range(len(rows)):
                    store(target, i * width + lane, roots[i] * get(panel, i))
            _add_squares(packed, len(rows), size, sums, X[begin + _DEPTH : begin + 2 * _DEPTH])
        _unpack(sums, unit, panel, gram)
        await_turn()

    return kernel_for(ANY_MATRIX, ANY_MATRIX, VECTOR, VECTOR, VECTOR, OUT_MATRIX)(fill_gram)


_in_single = _gram_in(np.float32)
_in_double = _gram_in(np.float64)


@kernel_for(ANY_MATRIX, INDICES, VECTOR, VECTOR, OUT_PANELS)
def add_set_products(
    X: Floats, columns: Indices, weights: Floats, centre: Floats, out: Floats
) -> None:
    """Add to each square of `out` the products among the next few `columns` of `X - centre`."""
    give_up_turn()
    size = out.shape[1]
    vectors = np.empty((size, _DEPTH))
    for begin in range(0, len(X), _DEPTH):
        rows = X[begin : begin + _DEPTH]
        row_weights = weights[begin:]
        for at in range(len(out)):
            for a in range(size):
                j = columns[at * size + a]
                column = rows[:, j]
                mean = centre[j]
                vector = vectors[a]
                for i in range(len(rows)):
                    vector[i] = column[i] - mean
                for b in range(a + 1):
                    other = vectors[b]
                    running = 0.0
                    for i in range(len(rows)):
                        running += row_weights[i] * vector[i] * other[i]
                    out[at, a, b] += running
                    out[at, b, a] = out[at, a, b]
    await_turn()


@subroutine
def _carry(gram: Floats, diagonal: Floats, j: int) -> None:
    """Move the sums in row j of the lower triangle to the totals above the diagonal."""
    diagonal[j] += gram[j, j]
    gram[j, j] = 0.0
    for k in range(j):
        gram[k, j] += gram[j, k]
        gram[j, k] = 0.0


@subroutine
def _mirror_lower_triangle(gram: Floats) -> None:
    """Copy a cache line at a time."""
    for begin in range(0, len(gram), LANES):
        for k in range(min(begin + LANES, len(gram))):
            for j in range(max(begin, k), min(begin + LANES, len(gram))):
                gram[k, np.uintp(j)] = gram[np.uintp(j), k]


@kernel
def add_sparse_gram(
    begins: Indices, columns: Any, data: Floats, weights: Floats, gram: Floats
) -> None:
    """Put the products of `[1, X]` in the corner of `gram`, which must start as zeros.

    X is in sorted compressed rows.
    """
    give_up_turn()
    n_terms = np.zeros(len(gram), np.uint32)
    diagonal = np.zeros(len(gram))
    one = np.uintp(1)
    for i in range(len(weights)):
        if i % _TERMS_OF_A_SHORT_SUM == 0:
            _carry(gram, diagonal, 0)
        if weights[i] == 0:
            continue
        gram[0, 0] += weights[i]
        first = np.uintp(begins[i])
        for a in range(first, np.uintp(begins[i + 1])):
            j = np.uintp(columns[a]) + one
            row = gram[j]
            value = weights[i] * data[a]
            row[0] += value
            for b in range(first, a + one):
                row[np.uintp(columns[b]) + one] += value * data[b]
            n_terms[j] += 1
            if n_terms[j] % _TERMS_OF_A_SHORT_SUM == 0:
                _carry(gram, diagonal, np.intp(j))
    for k in range(len(gram)):
        gram[k, k] += diagonal[k]
        if n_terms[k] >= _TERMS_OF_A_SHORT_SUM:
            for earlier in range(k):
                gram[k, earlier] += gram[earlier, k]
    _mirror_lower_triangle(gram)
    await_turn()


@kernel
def standardize_gram(raw: Floats, unit: float, centre: Floats, scale: Floats, gram: Floats) -> None:
    """Fill `gram` from the products of `[1, X]` in the corner of `raw`, which may be itself."""
    weight = raw[0, 0]
    # With these, centring is a symmetric update of rank two.
    halfway = np.empty(len(centre))
    gram[0, 0] = weight / unit
    for j in range(len(centre)):
        halfway[j] = raw[0, j + 1] - weight * centre[j] / 2
    for j in range(len(centre)):
        given = raw[j + 1, 1:]
        row = gram[j + 1, 1:]
        factor = scale[j] / unit
        gram[0, j + 1] = gram[j + 1, 0] = (halfway[j] - weight * centre[j] / 2) * factor
        for k in range(len(centre)):
            centred = given[k] - centre[j] * halfway[k] - halfway[j] * centre[k]
            row[k] = centred * factor * scale[k]


@in_place_kernel
def _take_square(matrix: Floats, index: Indices, out: Floats) -> None:
    for i in range(len(index)):
        given = matrix[index[i]]
        row = out[i]
        for j in range(len(index)):
            row[j] = given[np.uintp(index[j])]


def square_of(matrix: Floats, index: Indices) -> Floats:
    """Return `matrix[np.ix_(index, index)]`, several times sooner."""
    out = np.empty((len(index), len(index)))
    _take_square(matrix, index, out)
    return out
