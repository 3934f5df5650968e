"""Products of a matrix with a few vectors, eight at a time for about the price of one.

BLAS repacks the whole matrix first, which for so few vectors takes longer than the arithmetic.
Here the vectors are interleaved instead, so that each entry of the matrix costs one instruction.
"""

import numpy as np
from numba import types

from penreg.arrays import Floats, Indices
from penreg.compiled import kernel, kernel_for, subroutine
from penreg.lanes import LANES, add_multiple, entry, load, prefetch, store, zeros

_MOST_VECTORS, _FEWEST_ENTRIES = 96, 2**13
# The interleaved vectors, and the piece of the matrix that they all pass over, stay in cache.
_SPAN, _PIECE_ENTRIES = 512, 2**15
_ANY_LAYOUT = types.Array(types.float64, 2, "A", readonly=True)
_VECTOR = types.Array(types.float64, 1, "C", readonly=True)
_C_ORDER = types.Array(types.float64, 2, "C")


def suits_kernels(matrix: Floats) -> bool:
    """Say whether a float64 matrix has contiguous rows or columns, and is worth a kernel's call."""
    return matrix.size >= _FEWEST_ENTRIES and 8 in matrix.strides and matrix.flags.aligned


def product(vectors: Floats, matrix: Floats) -> Floats:
    """Return `vectors @ matrix`, as a new C-ordered array."""
    if not (1 < len(vectors) <= _MOST_VECTORS and suits_kernels(matrix)):
        return vectors @ matrix
    out = np.empty((len(vectors), matrix.shape[1]))
    _multiply(vectors, matrix, out)
    return out


@kernel
def _workspace(rows: int) -> Floats:
    """Return rows of lanes, none of which straddles two cache lines."""
    space = np.empty((rows + 1) * LANES)
    skip = -np.intp(space.ctypes.data) // 8 % LANES
    return space[skip : skip + rows * LANES].reshape((rows, LANES))


@subroutine
def _interleave(vectors: Floats, out: Floats) -> None:
    """Fill row `stack * length + i` of `out` with entry i of that stack's vectors."""
    count, length = vectors.shape
    for first in range(0, count, LANES):
        rows = out[first // LANES * length :]
        for i in range(length):
            for lane in range(LANES):
                rows[i, lane] = vectors[np.uintp(min(first + lane, count - 1)), i]


@subroutine
def _separate(totals: Floats, out: Floats, first: int, begin: int, end: int) -> None:
    """Copy interleaved totals to `out[first : first + LANES, begin:end]`."""
    last = len(out) - 1
    for i in range(end - begin):
        # Spare lanes repeat the last vector, so they may land on its row.
        for lane in range(LANES):
            out[np.uintp(min(first + lane, last)), np.uintp(begin + i)] = totals[i, lane]


@subroutine
def _dot_piece(piece: Floats, vectors: Floats, totals: Floats) -> None:
    """Set `totals` to `piece @ vectors`, both interleaved, six rows at a time.

    Up to five rows of `totals` beyond the piece's are overwritten.
    """
    (n, p), stride = piece.shape, piece.strides[0] // 8
    for i in range(0, n, 6):
        r0, r1, r2 = piece[i], piece[min(i + 1, n - 1)], piece[min(i + 2, n - 1)]
        r3, r4, r5 = piece[min(i + 3, n - 1)], piece[min(i + 4, n - 1)], piece[min(i + 5, n - 1)]
        t0 = t1 = t2 = t3 = t4 = t5 = zeros()
        for j in range(p):
            prefetch(r0, (6 + j % 8) * stride + j)
            v = load(vectors, j * LANES)
            t0, t1 = add_multiple(t0, entry(r0, j), v), add_multiple(t1, entry(r1, j), v)
            t2, t3 = add_multiple(t2, entry(r2, j), v), add_multiple(t3, entry(r3, j), v)
            t4, t5 = add_multiple(t4, entry(r4, j), v), add_multiple(t5, entry(r5, j), v)
        store(totals, i * LANES, t0)
        store(totals, (i + 1) * LANES, t1)
        store(totals, (i + 2) * LANES, t2)
        store(totals, (i + 3) * LANES, t3)
        store(totals, (i + 4) * LANES, t4)
        store(totals, (i + 5) * LANES, t5)


@subroutine
def _add_piece(piece: Floats, vectors: Floats, totals: Floats) -> None:
    """Add `piece.T @ vectors` to `totals`, both interleaved, six rows at a time."""
    (n, p), stride = piece.shape, piece.strides[0] // 8
    for i in range(0, n - 5, 6):
        v0, v1 = load(vectors, i * LANES), load(vectors, (i + 1) * LANES)
        v2, v3 = load(vectors, (i + 2) * LANES), load(vectors, (i + 3) * LANES)
        v4, v5 = load(vectors, (i + 4) * LANES), load(vectors, (i + 5) * LANES)
        r0, r1, r2 = piece[i], piece[i + 1], piece[i + 2]
        r3, r4, r5 = piece[i + 3], piece[i + 4], piece[i + 5]
        for j in range(p):
            prefetch(r0, (6 + j % 8) * stride + j)
            t = add_multiple(load(totals, j * LANES), entry(r0, j), v0)
            t = add_multiple(add_multiple(t, entry(r1, j), v1), entry(r2, j), v2)
            t = add_multiple(add_multiple(t, entry(r3, j), v3), entry(r4, j), v4)
            store(totals, j * LANES, add_multiple(t, entry(r5, j), v5))
    for i in range(n - n % 6, n):
        v0 = load(vectors, i * LANES)
        for j in range(p):
            store(totals, j * LANES, add_multiple(load(totals, j * LANES), piece[i, j], v0))


@kernel_for(_ANY_LAYOUT, _ANY_LAYOUT, _C_ORDER)
def _multiply(vectors: Floats, matrix: Floats, out: Floats) -> None:
    """Fill `out` with `vectors @ matrix`, reading the matrix in the order that it is stored."""
    (n, p), stacks = matrix.shape, (len(vectors) + LANES - 1) // LANES
    space = _workspace(stacks * (n + min(_SPAN, p)) + 6)
    totals = space[stacks * n :]
    _interleave(vectors, space)
    if matrix.strides[1] != 8:
        step = min(_SPAN, 6 * max(1, _PIECE_ENTRIES // (6 * n)))
        for begin in range(0, p, step):
            for stack in range(stacks):
                _dot_piece(matrix.T[begin : begin + step], space[stack * n :], totals)
                _separate(totals, out, stack * LANES, begin, min(begin + step, p))
        return
    span = min(_SPAN, p)
    step = 6 * max(1, _PIECE_ENTRIES // (6 * span))
    for begin in range(0, p, span):
        for at in range(stacks * span):
            store(totals, at * LANES, zeros())
        for i in range(0, n, step):
            for stack in range(stacks):
                piece = matrix[i : i + step, begin : begin + span]
                _add_piece(piece, space[stack * n + i :], totals[stack * span :])
        for stack in range(stacks):
            _separate(totals[stack * span :], out, stack * LANES, begin, min(begin + span, p))


@kernel_for(_ANY_LAYOUT, _VECTOR, _C_ORDER)
def add_moments(matrix: Floats, weights: Floats, out: Floats) -> None:
    """Add the weighted sums of the columns, and of their squares, to the two rows of `out`."""
    n, p = matrix.shape
    if matrix.strides[1] == 8:
        for i in range(n):
            row = matrix[i]
            for j in range(p):
                out[0, j] += weights[i] * entry(row, j)
                out[1, j] += weights[i] * entry(row, j) * entry(row, j)
        return
    for j in range(p):
        column, total, square = matrix[:, j], 0.0, 0.0
        for i in range(n):
            total += weights[i] * entry(column, i)
            square += weights[i] * entry(column, i) * entry(column, i)
        out[0, j] += total
        out[1, j] += square


@kernel_for(_ANY_LAYOUT, _VECTOR, _VECTOR, types.float32[:, ::1])
def centre_and_weigh(matrix: Floats, centre: Floats, roots: Floats, out: Floats) -> None:
    """Fill `out` with `(matrix - centre) * roots[:, None]`, transposed if stored by columns."""
    n, p = matrix.shape
    if matrix.strides[1] == 8:
        for i in range(n):
            row = matrix[i]
            for j in range(p):
                out[i, j] = (entry(row, j) - centre[j]) * roots[i]
        return
    for j in range(p):
        column = matrix[:, j]
        for i in range(n):
            out[j, i] = (entry(column, i) - centre[j]) * roots[i]


@kernel
def scatter(begins: Indices, rows: Indices, data: Floats, vectors: Floats, out: Floats) -> None:
    """Fill `out` with `vectors @ X.T`, for a CSC matrix and at most `LANES` vectors."""
    n, p = out.shape[1], vectors.shape[1]
    space = _workspace(n + p)
    _interleave(vectors, space[n:])
    for i in range(n):
        store(space, i * LANES, zeros())
    for j in range(p):
        v = load(space, (n + j) * LANES)
        for k in range(np.uintp(begins[j]), np.uintp(begins[j + 1])):
            at = rows[k] * LANES
            store(space, at, add_multiple(load(space, at), data[k], v))
    for begin in range(0, n, _SPAN):
        _separate(space[begin:], out, 0, begin, min(begin + _SPAN, n))


@kernel
def gather(begins: Indices, rows: Indices, data: Floats, vectors: Floats, out: Floats) -> None:
    """Fill `out` with `vectors @ X`, for a CSC matrix and at most `LANES` vectors."""
    n, p = vectors.shape[1], out.shape[1]
    space = _workspace(n + p)
    _interleave(vectors, space)
    for j in range(p):
        total = zeros()
        for k in range(np.uintp(begins[j]), np.uintp(begins[j + 1])):
            total = add_multiple(total, data[k], load(space, rows[k] * LANES))
        store(space, (n + j) * LANES, total)
    for begin in range(0, p, _SPAN):
        _separate(space[n + begin :], out, 0, begin, min(begin + _SPAN, p))


@kernel
def add_outer_products(
    begins: Indices, columns: Indices, data: Floats, weights: Floats, out: Floats
) -> None:
    """Add the lower triangle of `X.T @ diag(weights) @ X` to `out`, for a sorted CSR matrix."""
    for i in range(len(weights)):
        first = np.uintp(begins[i])
        for a in range(first, np.uintp(begins[i + 1])):
            j, value = np.uintp(columns[a]), weights[i] * data[a]
            for b in range(first, a + np.uintp(1)):
                out[j, np.uintp(columns[b])] += value * data[b]


@kernel
def standardize_products(
    totals: Floats, raw: Floats, centre: Floats, inverse_scale: Floats, out: Floats
) -> None:
    """Fill each row of `out` with its total, then `(raw - total * centre) * inverse_scale`."""
    for row in range(len(raw)):
        out[row, 0] = totals[row]
        for j in range(len(centre)):
            out[row, j + 1] = (raw[row, j] - totals[row] * centre[j]) * inverse_scale[j]
