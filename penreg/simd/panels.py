"""Loops over panels. A panel has a row of lanes for each entry of eight vectors.

It is padded to whole blocks of eight rows. Each entry of a matrix that multiplies a panel costs one
instruction, and the matrix is read where it lies; BLAS would spend longer on repacking it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.simd.blocks import add_block, transpose
from penreg.simd.compiled import allocator, inlined, subroutine
from penreg.simd.vectors import LANES, filled, load, load_some, prefetch, store, store_some


@inlined
def blocks_in(length: int) -> int:
    return (length + LANES - 1) // LANES


@inlined
def get(panel: Floats, row: int) -> Any:
    return load(panel, np.intp(row) * LANES)


@inlined
def put(panel: Floats, row: int, values: Any) -> None:
    store(panel, np.intp(row) * LANES, values)


@inlined
def add_to(panel: Floats, row: int, values: Any) -> None:
    put(panel, row, get(panel, row) + values)


def aligned_rows(make: Callable[[int], Floats], rows: int) -> Floats:
    """Return rows of lanes from `np.zeros` or `np.empty`, none of them across two cache lines."""
    space = make((rows + 1) * LANES)
    skip = -space.ctypes.data // 8 % LANES
    return space[skip : skip + rows * LANES].reshape(rows, LANES)


@allocator
def new_panels(count: int, length: int) -> Floats:
    """Return panels of zeros, aligned as `aligned_rows` are, within a kernel."""
    rows = blocks_in(length) * LANES
    space = np.empty((count * rows + 1) * LANES)
    for i in range(len(space)):
        space[i] = 0.0
    skip = -np.intp(space.ctypes.data) // 8 % LANES
    return space[skip : skip + count * rows * LANES].reshape((count, rows, LANES))


@inlined
def clear(panels: Floats) -> None:
    for at in range(0, panels.size, LANES):
        store(panels, at, filled(0))


@subroutine
def read_panel(matrix: Floats, first: int, panel: Floats) -> None:
    """Copy the eight columns from `first` to a panel, with 0 for any that the matrix lacks.

    The matrix has contiguous rows or columns.
    """
    (n, p), down, along = matrix.shape, matrix.strides[0] // 8, matrix.strides[1] // 8
    if along == 1 or p == 1:
        for i in range(n):
            prefetch(matrix, i * down + first + 3 * LANES)
            store(panel, i * LANES, load_some(matrix, i * down + first, -first, p - first))
        return
    for i in range(0, n, LANES):
        for lane in range(LANES):
            at, end = (first + lane) * along + i, n - i if 0 <= first + lane < p else 0
            prefetch(matrix, at + LANES * along)
            store(panel, (i + lane) * LANES, load_some(matrix, at, 0, end))
        transpose(panel, i * LANES)


@subroutine
def write_vectors(panel: Floats, vectors: Floats) -> None:
    """Copy a panel's first lanes to the contiguous rows of `vectors`, and spoil the panel."""
    (count, length), down = vectors.shape, vectors.strides[0] // 8
    for i in range(0, length, LANES):
        transpose(panel, i * LANES)
        for lane in range(min(count, LANES)):
            store_some(vectors, lane * down + i, load(panel, (i + lane) * LANES), length - i)


@subroutine
def unscale(given: Floats, gap: int, centre: Floats, scale: Floats, out: Floats) -> None:
    """Turn every `gap`th row, a standardized coefficient, into an intercept and slopes on X."""
    intercepts = load(given, 0)
    for j in range(len(centre)):
        slopes = scale[j] * load(given, (j + 1) * gap * LANES)
        store(out, (j + 1) * LANES, slopes)
        intercepts -= centre[j] * slopes
    store(out, 0, intercepts)


@subroutine
def standardize(given: Floats, centre: Floats, scale: Floats, gap: int, out: Floats) -> None:
    """Do the transpose of `unscale`, to a sum and products with X."""
    sums = load(given, 0)
    store(out, 0, sums)
    for j in range(len(centre)):
        products = load(given, (j + 1) * LANES) - centre[j] * sums
        store(out, (j + 1) * gap * LANES, scale[j] * products)


@subroutine
def add_product(matrix: Any, panel: Any, out: Any, ahead: int) -> None:
    """Add `matrix @ panel` to the panel `out`, and prefetch the entries `ahead` bytes on."""
    for first in range(0, len(matrix), LANES):
        add_block(matrix, first, panel, out, ahead)


@subroutine
def gather(
    begins: Indices, places: Any, data: Floats, order: Indices, panel: Floats, out: Floats
) -> None:
    """Add `S @ panel` to `out`, where row i of S has `data` at `places`, from `begins[i]` on.

    `order` lists the rows, or is empty for all of them in turn.
    """
    for turn in range(len(order) or len(begins) - 1):
        i = order[turn] if len(order) else turn
        running = load(out, i * LANES)
        for k in range(np.uintp(begins[np.uintp(i)]), np.uintp(begins[np.uintp(i + 1)])):
            running += data[k] * load(panel, places[k] * LANES)
        store(out, i * LANES, running)


@subroutine
def scatter(
    begins: Indices, places: Any, data: Floats, order: Indices, panel: Floats, out: Floats
) -> None:
    """Add `S.T @ panel` to `out`, for S as in `gather`."""
    for turn in range(len(order) or len(begins) - 1):
        i = order[turn] if len(order) else turn
        values = load(panel, i * LANES)
        for k in range(np.uintp(begins[np.uintp(i)]), np.uintp(begins[np.uintp(i + 1)])):
            at = places[k] * LANES
            store(out, at, load(out, at) + data[k] * values)
