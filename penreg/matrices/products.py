"""Products of a dense or sparse matrix with a few vectors, eight for about the price of one."""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.simd.compiled import (
    ANY_MATRIX,
    INDICES,
    OUT_MATRIX,
    VECTOR,
    in_place_kernel,
    kernel,
    kernel_for,
)
from penreg.simd.panels import (
    add_product,
    blocks_in,
    clear,
    gather,
    new_panels,
    read_panel,
    scatter,
    write_vectors,
)
from penreg.simd.turns import await_turn, give_up_turn
from penreg.simd.vectors import ITEM_BYTES, LANES, filled, load_some, prefetch, store_some, total

# Beyond these, BLAS is as fast.
_MOST_VECTORS = 128
_FEWEST_ENTRIES = 2**13
# The (rows, columns) of a tile that stays in cache, for a matrix stored by rows and by columns.
_TILE_BY_ROWS = (64, 2048)
_TILE_BY_COLUMNS = (512, 16)
_ROWS_AHEAD = 2 * LANES
_LINES_GATHERED_AT_ONCE = 128
_ROWS_COPIED_AT_ONCE = 512


def has_contiguous_lines(matrix: Floats) -> bool:
    """Say whether kernels can read a float64 matrix where it lies."""
    return ITEM_BYTES in matrix.strides and matrix.flags.aligned


def product(vectors: Floats, matrix: Floats) -> Floats:
    """Return `vectors @ matrix`, as a new C-ordered array."""
    is_worthwhile = 1 < len(vectors) <= _MOST_VECTORS and matrix.size >= _FEWEST_ENTRIES
    if not (is_worthwhile and has_contiguous_lines(matrix)):
        return vectors @ matrix
    out = np.empty((len(vectors), matrix.shape[1]))
    if not has_contiguous_lines(vectors):
        vectors = vectors.copy()
    _multiply(matrix.T, vectors.T, out)
    return out


@kernel_for(ANY_MATRIX, ANY_MATRIX, OUT_MATRIX)
def _multiply(matrix: Floats, columns: Floats, out: Floats) -> None:
    """Fill `out` with the transpose of `matrix @ columns`."""
    give_up_turn()
    n, p = matrix.shape
    if matrix.strides[1] == ITEM_BYTES:
        height, depth = _TILE_BY_ROWS
        bytes_ahead = _ROWS_AHEAD * matrix.strides[0] if p <= depth else 0
    else:
        height, depth = _TILE_BY_COLUMNS
        bytes_ahead = depth * matrix.strides[1]
    n_panels = blocks_in(len(out))
    panels = new_panels(n_panels, p)
    totals = new_panels(n_panels, min(n, height))
    for k in range(n_panels):
        read_panel(columns, k * LANES, panels[k])
    for i in range(0, n, height):
        for j in range(0, p, depth):
            tile = matrix[i : i + height, j : j + depth]
            for k in range(n_panels):
                # Later panels find the tile in cache.
                add_product(tile, panels[k, j:], totals[k], bytes_ahead if k == 0 else 0)
        for k in range(n_panels):
            write_vectors(totals[k], out[k * LANES :, i : i + height])
            clear(totals[k])
    await_turn()


@kernel
def multiply_sparse(
    begins: Indices, places: Any, data: Floats, vectors: Floats, gathers: bool, out: Floats
) -> None:
    """Fill `out` with `vectors @ S.T` if it `gathers`, or else `vectors @ S`; see `gather`."""
    give_up_turn()
    length = out.shape[1]
    in_turn = begins[:0]
    # Gathered sums are complete line by line, so they go out while they are still in cache.
    step = _LINES_GATHERED_AT_ONCE if gathers else max(length, 1)
    panel = new_panels(1, vectors.shape[1])[0]
    totals = new_panels(1, step)[0]
    for first in range(0, len(vectors), LANES):
        read_panel(vectors.T, first, panel)
        for at in range(0, length, step):
            if gathers:
                gather(begins[at : at + step + 1], places, data, in_turn, panel, totals)
            else:
                scatter(begins, places, data, in_turn, panel, totals)
            write_vectors(totals, out[first:, at : at + step])
            clear(totals)
    await_turn()


@kernel_for(ANY_MATRIX, VECTOR, OUT_MATRIX)
def add_moments(matrix: Floats, weights: Floats, out: Floats) -> None:
    """Add the weighted sums of the columns, and of their squares, to the two rows of `out`."""
    give_up_turn()
    n, p = matrix.shape
    row_step = matrix.strides[0] // ITEM_BYTES
    column_step = matrix.strides[1] // ITEM_BYTES
    if column_step == 1:
        # A lane for each of eight columns.
        for begin in range(0, n, LANES):
            for j in range(0, p, LANES):
                sums = load_some(out, j, 0, p - j)
                squares = load_some(out, p + j, 0, p - j)
                for i in range(begin, min(begin + LANES, n)):
                    values = load_some(matrix, i * row_step + j, 0, p - j)
                    prefetch(matrix, min(i + LANES, n - 1) * row_step + j)
                    weighted = weights[i] * values
                    sums += weighted
                    squares += weighted * values
                store_some(out, j, sums, p - j)
                store_some(out, p + j, squares, p - j)
    else:
        # A lane for each of eight rows.
        for j in range(p):
            sums = squares = filled(0)
            for i in range(0, n, LANES):
                values = load_some(matrix, j * column_step + i, 0, n - i)
                weighted = load_some(weights, i, 0, n - i) * values
                sums += weighted
                squares += weighted * values
            out[0, j] += total(sums)
            out[1, j] += total(squares)
    await_turn()


@in_place_kernel
def add_sparse_moments(
    begins: Indices, rows: Any, data: Floats, weights: Floats, out: Floats
) -> None:
    """Do as `add_moments` does, for compressed columns."""
    for j in range(len(begins) - 1):
        sums = squares = 0.0
        for k in range(np.uintp(begins[j]), np.uintp(begins[j + 1])):
            weighted = weights[np.uintp(rows[k])] * data[k]
            sums += weighted
            squares += weighted * data[k]
        out[0, j] += sums
        out[1, j] += squares


@kernel_for(ANY_MATRIX, INDICES, VECTOR, VECTOR, INDICES, OUT_MATRIX)
def copy_columns(
    matrix: Floats, columns: Indices, centre: Floats, scale: Floats, rows: Indices, out: Floats
) -> None:
    """Fill these `rows` of `out` with those `columns` of `matrix`, each centred and scaled."""
    give_up_turn()
    for begin in range(0, len(matrix), _ROWS_COPIED_AT_ONCE):
        for at in range(len(columns)):
            given = matrix[begin:, columns[at]]
            row = out[rows[at], begin : begin + _ROWS_COPIED_AT_ONCE]
            shift = centre[at]
            factor = scale[at]
            if matrix.strides[0] == ITEM_BYTES:
                for i in range(0, len(row), LANES):
                    values = load_some(given, i, 0, len(row) - i)
                    store_some(row, i, (values - shift) * factor, len(row) - i)
            else:
                for i in range(len(row)):
                    row[i] = (given[i] - shift) * factor
    await_turn()


@in_place_kernel
def standardize_products(
    totals: Floats, raw: Floats, centre: Floats, inverse_scale: Floats, out: Floats
) -> None:
    """Fill each row of `out` with its total, then `(raw - total * centre) * inverse_scale`."""
    for row in range(len(raw)):
        out[row, 0] = totals[row]
        for j in range(len(centre)):
            out[row, j + 1] = (raw[row, j] - totals[row] * centre[j]) * inverse_scale[j]
