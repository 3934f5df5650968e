"""Products of a dense or sparse matrix with a few vectors, eight for about the price of one."""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.simd.compiled import ANY_MATRIX, INDICES, OUT_MATRIX, VECTOR, kernel, kernel_for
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
from penreg.simd.vectors import LANES, filled, load_some, store_some, total

_MOST_VECTORS, _FEWEST_ENTRIES = 128, 2**13
# Lengths of the piece of a matrix that stays in cache: along its memory, and across.
_LONG, _SHORT = 512, 16


def has_contiguous_lines(matrix: Floats) -> bool:
    """Say whether kernels can read a float64 matrix where it lies."""
    return 8 in matrix.strides and matrix.flags.aligned


def product(vectors: Floats, matrix: Floats) -> Floats:
    """Return `vectors @ matrix`, as a new C-ordered array."""
    is_worthwhile = 1 < len(vectors) <= _MOST_VECTORS and matrix.size >= _FEWEST_ENTRIES
    if not (is_worthwhile and has_contiguous_lines(matrix)):
        return vectors @ matrix
    out = np.empty((len(vectors), matrix.shape[1]))
    _multiply(matrix.T, (vectors if has_contiguous_lines(vectors) else vectors.copy()).T, out)
    return out


@kernel_for(ANY_MATRIX, ANY_MATRIX, OUT_MATRIX)
def _multiply(matrix: Floats, columns: Floats, out: Floats) -> None:
    """Fill `out` with the transpose of `matrix @ columns`."""
    give_up_turn()
    (n, p), stacks = matrix.shape, blocks_in(len(out))
    panels, totals = new_panels(stacks, p), new_panels(stacks, min(n, _LONG))
    for stack in range(stacks):
        read_panel(columns, stack * LANES, panels[stack])
    is_by_rows = matrix.strides[1] == 8
    height, depth = (4 * _SHORT, 4 * _LONG) if is_by_rows else (_LONG, _SHORT)
    ahead = (
        2 * LANES * matrix.strides[0] * (p <= depth) if is_by_rows else depth * matrix.strides[1]
    )
    for i in range(0, n, height):
        for j in range(0, p, depth):
            piece = matrix[i : i + height, j : j + depth]
            for stack in range(stacks):
                add_product(piece, panels[stack, j:], totals[stack], ahead * (stack == 0))
        for stack in range(stacks):
            write_vectors(totals[stack], out[stack * LANES :, i : i + height])
            clear(totals[stack, :height])
    await_turn()


@kernel
def multiply_sparse(
    begins: Indices, places: Any, data: Floats, vectors: Floats, gathers: bool, out: Floats
) -> None:
    """Fill `out` with `vectors @ S.T` if it `gathers`, or else `vectors @ S`; see `gather`."""
    give_up_turn()
    # Gathered sums are complete line by line, so they go out while they are still in cache.
    length, in_turn = out.shape[1], begins[:0]
    step = _LONG // 4 if gathers else max(length, 1)
    panel, totals = new_panels(1, vectors.shape[1])[0], new_panels(1, step)[0]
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
    (n, p), down, along = matrix.shape, matrix.strides[0] // 8, matrix.strides[1] // 8
    if along == 1:
        for begin in range(0, n, LANES):
            for j in range(0, p, LANES):
                sums, squares = load_some(out, j, 0, p - j), load_some(out, p + j, 0, p - j)
                for i in range(begin, min(begin + LANES, n)):
                    values = load_some(matrix, i * down + j, 0, p - j)
                    weighted = weights[i] * values
                    sums, squares = sums + weighted, squares + weighted * values
                store_some(out, j, sums, p - j)
                store_some(out, p + j, squares, p - j)
    for j in range(p * (along != 1)):
        sums = squares = filled(0)
        for i in range(0, n, LANES):
            values = load_some(matrix, j * along + i, 0, n - i)
            weighted = load_some(weights, i, 0, n - i) * values
            sums, squares = sums + weighted, squares + weighted * values
        out[0, j] += total(sums)
        out[1, j] += total(squares)
    await_turn()


@kernel
def add_sparse_moments(
    begins: Indices, rows: Any, data: Floats, weights: Floats, out: Floats
) -> None:
    """Do as `add_moments` does, for compressed columns."""
    for j in range(len(begins) - 1):
        sums = squares = 0.0
        for k in range(np.uintp(begins[j]), np.uintp(begins[j + 1])):
            weighted = weights[np.uintp(rows[k])] * data[k]
            sums, squares = sums + weighted, squares + weighted * data[k]
        out[0, j] += sums
        out[1, j] += squares


@kernel_for(ANY_MATRIX, INDICES, VECTOR, VECTOR, INDICES, OUT_MATRIX)
def copy_columns(
    matrix: Floats, columns: Indices, centre: Floats, scale: Floats, rows: Indices, out: Floats
) -> None:
    """Fill these `rows` of `out` with those `columns` of `matrix`, each centred and scaled."""
    give_up_turn()
    for begin in range(0, len(matrix), _LONG):
        for at in range(len(columns)):
            given, row = matrix[begin:, columns[at]], out[rows[at], begin : begin + _LONG]
            shift, factor = centre[at], scale[at]
            if matrix.strides[0] == 8:
                for i in range(0, len(row), LANES):
                    values = load_some(given, i, 0, len(row) - i)
                    store_some(row, i, (values - shift) * factor, len(row) - i)
            else:
                for i in range(len(row)):
                    row[i] = (given[i] - shift) * factor
    await_turn()


@kernel
def standardize_products(
    totals: Floats, raw: Floats, centre: Floats, inverse_scale: Floats, out: Floats
) -> None:
    """Fill each row of `out` with its total, then `(raw - total * centre) * inverse_scale`."""
    for row in range(len(raw)):
        out[row, 0] = totals[row]
        for j in range(len(centre)):
            out[row, j + 1] = (raw[row, j] - totals[row] * centre[j]) * inverse_scale[j]
