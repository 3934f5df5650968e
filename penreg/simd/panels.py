"""Loops over panels. A panel has a row of lanes for each entry of eight vectors.

It is padded to whole blocks of eight rows. Each entry of a matrix that multiplies a panel costs one
instruction, and the matrix is read where it lies; BLAS would spend longer on repacking it.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from penreg.arrays import Floats, Indices, Singles
from penreg.simd.blocks import add_block, transpose
from penreg.simd.compiled import (
    ANY_MATRIX,
    ANY_OUT_MATRIX,
    allocator,
    inlined,
    subroutine,
    subroutine_for,
)
from penreg.simd.vectors import (
    ITEM_BYTES,
    LANES,
    filled,
    load_some,
    loader,
    prefetch,
    store_some,
    storer,
)

#: `get(panel, row)` reads a row of lanes, and `put(panel, row, values)` or `add_to` writes it.
get: Any = loader(LANES)
put: Any = storer(LANES)
add_to: Any = storer(LANES, adds=True)

# A matrix's rows are prefetched this many columns ahead.
_COLUMNS_AHEAD = 3 * LANES


@inlined
def blocks_in(length: int) -> int:
    return (length + LANES - 1) // LANES


def aligned_rows(make: Callable[[int], Floats], rows: int) -> Floats:
    """Return rows of lanes from `np.zeros` or `np.empty`, none of them across two cache lines."""
    space = make((rows + 1) * LANES)
    # Several times quicker than `space.ctypes.data`.
    address = ctypes.addressof(ctypes.c_char.from_buffer(space.data))
    skip = -address // ITEM_BYTES % LANES
    return space[skip : skip + rows * LANES].reshape(rows, LANES)


def zero_panels(count: int, rows: int) -> Floats:
    """Return aligned panels of zeros, each with at least so many rows."""
    # An odd number of blocks keeps the panels from competing for the same cache sets.
    length = ((rows // LANES + 1) | 1) * LANES if rows else 0
    return aligned_rows(np.zeros, count * length).reshape(count, length, LANES)


def single_panels(count: int, rows: int) -> Singles:
    """Return panels as `zero_panels` does, in float32."""
    doubles = zero_panels(count, (rows + 1) // 2)
    return doubles.view(np.float32).reshape(count, 2 * doubles.shape[1], LANES)


@allocator
def new_panels(count: int, length: int) -> Floats:
    """Return panels of zeros, aligned as `aligned_rows` are, within a kernel."""
    rows = blocks_in(length) * LANES
    space = np.empty((count * rows + 1) * LANES)
    for i in range(len(space)):
        space[i] = 0.0
    skip = -np.intp(space.ctypes.data) // ITEM_BYTES % LANES
    return space[skip : skip + count * rows * LANES].reshape((count, rows, LANES))


@inlined
def clear(panels: Floats) -> None:
    for row in range(panels.size // LANES):
        put(panels, row, filled(0))


@subroutine_for(ANY_MATRIX, types.intp, ANY_OUT_MATRIX)
def read_panel(matrix: Floats, first: int, panel: Floats) -> None:
    """Copy the eight columns from `first` to a panel, with 0 for any that the matrix lacks.

    The matrix has contiguous rows or columns.
    """
    n, p = matrix.shape
    row_step = matrix.strides[0] // ITEM_BYTES
    column_step = matrix.strides[1] // ITEM_BYTES
    if column_step == 1 or p == 1:
        for i in range(n):
            at = i * row_step + first
            prefetch(matrix, at + _COLUMNS_AHEAD)
            put(panel, i, load_some(matrix, at, -first, p - first))
        return
    for i in range(0, n, LANES):
        for lane in range(LANES):
            # Even a prefetch or an empty load is slow where no memory lies.
            column = first + lane
            values = filled(0)
            if 0 <= column < p:
                values = load_some(matrix, column * column_step + i, 0, n - i)
            if 0 <= column + LANES < p:
                prefetch(matrix, (column + LANES) * column_step + i)
            put(panel, i + lane, values)
        transpose(panel, i)


@subroutine_for(ANY_OUT_MATRIX, ANY_OUT_MATRIX)
def write_vectors(panel: Floats, vectors: Floats) -> None:
    """Copy a panel's first lanes to the contiguous rows of `vectors`, and spoil the panel."""
    count, length = vectors.shape
    row_step = vectors.strides[0] // ITEM_BYTES
    for i in range(0, length, LANES):
        transpose(panel, i)
        for lane in range(min(count, LANES)):
            store_some(vectors, lane * row_step + i, get(panel, i + lane), length - i)


@subroutine
def unscale(given: Floats, gap: int, centre: Floats, scale: Floats, out: Floats) -> None:
    """Turn every `gap`th row, a standardized coefficient, into an intercept and slopes on X."""
    intercepts = get(given, 0)
    for j in range(len(centre)):
        slopes = scale[j] * get(given, (j + 1) * gap)
        put(out, j + 1, slopes)
        intercepts -= centre[j] * slopes
    put(out, 0, intercepts)


@subroutine
def standardize(given: Floats, centre: Floats, scale: Floats, gap: int, out: Floats) -> None:
    """Do the transpose of `unscale`, to a sum and products with X."""
    sums = get(given, 0)
    put(out, 0, sums)
    for j in range(len(centre)):
        products = get(given, j + 1) - centre[j] * sums
        put(out, (j + 1) * gap, scale[j] * products)


@subroutine
def add_product(matrix: Any, panel: Any, out: Any, ahead: int) -> None:
    """Add `matrix @ panel` to the panel `out`, and prefetch the entries `ahead` bytes on."""
    for first in range(0, len(matrix), LANES):
        add_block(matrix, first, panel, out, ahead)


@inlined
def entries(begins: Indices, line: int) -> Any:
    """Return the range of a sparse line's entries. Unsigned numbers index without a sign test."""
    return range(np.uintp(begins[np.uintp(line)]), np.uintp(begins[np.uintp(line + 1)]))


@subroutine
def gather(
    begins: Indices, places: Any, data: Floats, order: Indices, panel: Floats, out: Floats
) -> None:
    """Add `S @ panel` to `out`, where row i of S has `data` at `places`, from `begins[i]` on.

    `order` lists the rows, or is empty for all of them in turn.
    """
    n_rows = len(order) if len(order) else len(begins) - 1
    for turn in range(n_rows):
        i = order[turn] if len(order) else turn
        running = get(out, i)
        for k in entries(begins, i):
            running += data[k] * get(panel, places[k])
        put(out, i, running)


@subroutine
def scatter(
    begins: Indices, places: Any, data: Floats, order: Indices, panel: Floats, out: Floats
) -> None:
    """Add `S.T @ panel` to `out`, for S as in `gather`."""
    n_rows = len(order) if len(order) else len(begins) - 1
    for turn in range(n_rows):
        i = order[turn] if len(order) else turn
        values = get(panel, i)
        for k in entries(begins, i):
            add_to(out, places[k], data[k] * values)
