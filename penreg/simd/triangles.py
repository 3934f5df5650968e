"""Solve against, extend and shrink an upper triangular matrix R, such as a Cholesky factor.

R is packed as panels of eight columns, each only as long as it needs to be. Below the diagonal and
past the last column there may be any finite numbers. `inverses` has 1 over each diagonal entry.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.simd.blocks import add_block, transpose
from penreg.simd.compiled import inlined, subroutine
from penreg.simd.vectors import LANES, filled, in_lane, load, load_some, store


def packed_rows(size: int) -> int:
    """Return how many rows of lanes a triangle of this size needs, with a block to spare."""
    panels = -(-size // LANES)
    return LANES * (panels * (panels + 1) // 2 + 1)


@inlined
def _start(base: int) -> int:
    """Return the row at which the panel begins whose first column is `base`."""
    return base * (base + LANES) // (2 * LANES)


@subroutine
def solve_forward(R: Floats, inverses: Floats, begin: int, end: int, side: Floats) -> None:
    """Overwrite `side[begin:end]` with the solution against `R.T`, given its earlier entries."""
    for base in range(begin // LANES * LANES, end, LANES):
        panel = R[_start(base) :]
        t0 = t1 = t2 = t3 = filled(0)
        for i in range(0, base, 4):
            t0 += side[np.uintp(i)] * load(panel, i * LANES)
            t1 += side[np.uintp(i + 1)] * load(panel, (i + 1) * LANES)
            t2 += side[np.uintp(i + 2)] * load(panel, (i + 2) * LANES)
            t3 += side[np.uintp(i + 3)] * load(panel, (i + 3) * LANES)
        rest = load(side, base) - ((t0 + t1) + (t2 + t3))
        for lane in range(LANES):
            at = np.uintp(base + lane)
            if begin <= base + lane < end:
                side[at] = in_lane(rest, lane) * inverses[at]
            rest -= side[at] * load(panel, (base + lane) * LANES)


@subroutine
def solve_block_back(
    R: Floats, inverses: Floats, base: int, size: int, side: Floats, solution: Floats, block: Floats
) -> None:
    """Fill eight entries of `solution` against R from `base` on, given those after them."""
    t0 = t1 = t2 = t3 = t4 = t5 = t6 = t7 = filled(0)
    for later in range(base + LANES, size, LANES):
        rows, known = R[_start(later) + base :], load(solution, later)
        t0, t1 = t0 + known * load(rows, 0), t1 + known * load(rows, 8)
        t2, t3 = t2 + known * load(rows, 16), t3 + known * load(rows, 24)
        t4, t5 = t4 + known * load(rows, 32), t5 + known * load(rows, 40)
        t6, t7 = t6 + known * load(rows, 48), t7 + known * load(rows, 56)
    sums, rest, rows = (t0, t1, t2, t3, t4, t5, t6, t7), load(side, base), R[_start(base) + base :]
    for lane in range(LANES):
        store(block, lane * LANES, sums[lane])
        store(block, (LANES + lane) * LANES, load(rows, lane * LANES))
    transpose(block, 0)
    transpose(block, LANES * LANES)
    for lane in range(LANES):
        rest -= load(block, lane * LANES)
    for lane in range(LANES - 1, -1, -1):
        at = np.uintp(base + lane)
        value = in_lane(rest, lane) * inverses[at] if base + lane < size else 0.0
        solution[at] = value
        rest -= value * load(block, (LANES + lane) * LANES)


@subroutine
def solve_panel_forward(R: Floats, inverses: Floats, begin: int, size: int, sides: Floats) -> None:
    """Do as `solve_forward` does to a panel that is 0 before `begin`; it comes out negated."""
    for base in range(begin // LANES * LANES, size, LANES):
        panel, rows = R[_start(base) :], sides[base:]
        add_block(panel[begin:base].T, 0, sides[begin:], rows, 0)
        for lane in range(min(LANES, size - base)):
            solved = -inverses[base + lane] * load(rows, lane * LANES)
            store(rows, lane * LANES, solved)
            for later in range(LANES):
                if later > lane:
                    share = panel[np.uintp(base + lane), later]
                    store(rows, later * LANES, load(rows, later * LANES) + share * solved)


@subroutine
def append_column(R: Floats, inverses: Floats, size: int, negated: Floats, diagonal: float) -> None:
    column = R[_start(size // LANES * LANES) :, size % LANES]
    for i in range(size):
        column[i] = -negated[i]
    column[size], inverses[size] = diagonal, 1 / diagonal


@inlined
def _shifted(panel: Floats, base: int, kept: int, ends_at: int, i: int) -> Any:
    """Return a panel's row in which all but the first `kept` columns come from one to the right."""
    own = load_some(panel, i * LANES, 0, kept) + load_some(panel, i * LANES + 1, kept, LANES - 1)
    return own + load_some(panel, (base + LANES + i - 1) * LANES + 1, LANES - 1, ends_at)


@subroutine
def delete_column(
    R: Floats, inverses: Floats, size: int, position: int, solved: Floats, turns: Floats
) -> None:
    """Rotate the later columns back into a triangle, and a forward solution along with them."""
    cosines, sines = turns[0], turns[1]
    for base in range(position // LANES * LANES, (size - 1) * (position < size - 1), LANES):
        panel, kept, ends_at = R[_start(base) :], position - base, size - 1 - base
        for i in range(position):
            store(panel, i * LANES, _shifted(panel, base, kept, ends_at, i))
        carried = _shifted(panel, base, kept, ends_at, position)
        for i in range(position, min(base + LANES, size - 1)):
            below, at = _shifted(panel, base, kept, ends_at, i + 1), np.uintp(i)
            if i >= base:
                upper, lower = in_lane(carried, i - base), in_lane(below, i - base)
                inverses[at] = inverse = 1 / np.sqrt(upper * upper + lower * lower)
                cosines[at], sines[at] = upper * inverse, lower * inverse
                first, second = solved[at], solved[i + 1]
                solved[at] = cosines[at] * first + sines[at] * second
                solved[i + 1] = cosines[at] * second - sines[at] * first
            store(panel, i * LANES, cosines[at] * carried + sines[at] * below)
            carried = cosines[at] * below - sines[at] * carried


@subroutine
def solve_with_identity(lower: Floats, size: int, sides: Floats) -> None:
    """In each lane, solve `(I + A) x = side` in place, for a positive semidefinite A of its own.

    `lower` has the rows of A's lower triangle end to end, and is spoilt.
    """
    for last in range(size - 1, -1, -1):
        row = last * (last + 1) // 2
        inverse = 1.0 / (1.0 + load(lower, (row + last) * LANES))
        for i in range(last - 1, -1, -1):
            share, own = load(lower, (row + i) * LANES) * inverse, i * (i + 1) // 2
            store(sides, i * LANES, load(sides, i * LANES) - share * load(sides, last * LANES))
            for j in range(i + 1):
                rest = load(lower, (own + j) * LANES) - share * load(lower, (row + j) * LANES)
                store(lower, (own + j) * LANES, rest)
    for i in range(size):
        row, rest = i * (i + 1) // 2, load(sides, i * LANES)
        for j in range(i):
            rest -= load(lower, (row + j) * LANES) * load(sides, j * LANES)
        store(sides, i * LANES, rest / (1.0 + load(lower, (row + i) * LANES)))
