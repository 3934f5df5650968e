"""Solve against, extend and shrink an upper triangular matrix R, such as a Cholesky factor.

Source: substitution, and the deletion of a column by Givens rotations (Golub and Van Loan 2013,
sections 3.1 and 6.5).

Invariant: R is packed as panels of eight columns, each only as long as it needs to be. Below the
diagonal and past the last column there may be any finite numbers. `inverses` has 1 over each
diagonal entry.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.simd.blocks import add_block, transpose
from penreg.simd.compiled import inlined, subroutine
from penreg.simd.panels import add_to, get, put
from penreg.simd.vectors import LANES, filled, in_lane, load, load_some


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
        # Four running sums do not wait for each other.
        sum0 = sum1 = sum2 = sum3 = filled(0)
        for i in range(0, base, 4):
            sum0 += side[np.uintp(i)] * get(panel, i)
            sum1 += side[np.uintp(i + 1)] * get(panel, i + 1)
            sum2 += side[np.uintp(i + 2)] * get(panel, i + 2)
            sum3 += side[np.uintp(i + 3)] * get(panel, i + 3)
        rest = load(side, base) - ((sum0 + sum1) + (sum2 + sum3))
        for lane in range(LANES):
            at = np.uintp(base + lane)
            if begin <= base + lane < end:
                side[at] = in_lane(rest, lane) * inverses[at]
            rest -= side[at] * get(panel, base + lane)


@subroutine
def solve_block_back(
    R: Floats, inverses: Floats, base: int, size: int, side: Floats, solution: Floats, work: Floats
) -> None:
    """Fill eight entries of `solution` against R from `base` on, given those after them.

    `work` is a panel of two blocks.
    """
    # A sum for each row of the block, in a register of its own.
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = sum6 = sum7 = filled(0)
    for later in range(base + LANES, size, LANES):
        block = R[_start(later) + base :]
        known = load(solution, later)
        sum0 += known * get(block, 0)
        sum1 += known * get(block, 1)
        sum2 += known * get(block, 2)
        sum3 += known * get(block, 3)
        sum4 += known * get(block, 4)
        sum5 += known * get(block, 5)
        sum6 += known * get(block, 6)
        sum7 += known * get(block, 7)
    sums = (sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7)
    rest = load(side, base)
    diagonal_block = R[_start(base) + base :]
    for row in range(LANES):
        put(work, row, sums[row])
        put(work, LANES + row, get(diagonal_block, row))
    transpose(work, 0)
    transpose(work, LANES)
    for row in range(LANES):
        rest -= get(work, row)
    for lane in range(LANES - 1, -1, -1):
        at = np.uintp(base + lane)
        value = in_lane(rest, lane) * inverses[at] if base + lane < size else 0.0
        solution[at] = value
        rest -= value * get(work, LANES + lane)


@subroutine
def solve_panel_forward(R: Floats, inverses: Floats, begin: int, size: int, sides: Floats) -> None:
    """Do as `solve_forward` does to a panel that is 0 before `begin`; it comes out negated."""
    for base in range(begin // LANES * LANES, size, LANES):
        panel = R[_start(base) :]
        block = sides[base:]
        add_block(panel[begin:base].T, 0, sides[begin:], block, 0)
        for row in range(min(LANES, size - base)):
            solved = -inverses[base + row] * get(block, row)
            put(block, row, solved)
            # A loop of fixed length is unrolled.
            for later in range(LANES):
                if later > row:
                    add_to(block, later, panel[np.uintp(base + row), later] * solved)


@subroutine
def append_column(R: Floats, inverses: Floats, size: int, negated: Floats, diagonal: float) -> None:
    column = R[_start(size // LANES * LANES) :, size % LANES]
    for i in range(size):
        column[i] = -negated[i]
    column[size] = diagonal
    inverses[size] = 1 / diagonal


@inlined
def _shifted(panel: Floats, base: int, kept: int, ends_at: int, i: int) -> Any:
    """Return a panel's row in which all but the first `kept` columns come from one to the right."""
    last = LANES - 1
    unmoved = load_some(panel, i * LANES, 0, kept)
    moved = load_some(panel, i * LANES + 1, kept, last)
    from_next_panel = load_some(panel, (base + LANES + i) * LANES - last, last, ends_at)
    return unmoved + moved + from_next_panel


@subroutine
def delete_column(
    R: Floats, inverses: Floats, size: int, position: int, solved: Floats, rotations: Floats
) -> None:
    """Rotate the later columns back into a triangle, and a forward solution along with them."""
    new_size = size - 1
    if position >= new_size:
        return
    cosines = rotations[0]
    sines = rotations[1]
    for base in range(position // LANES * LANES, new_size, LANES):
        panel = R[_start(base) :]
        kept = position - base
        ends_at = new_size - base
        for i in range(position):
            put(panel, i, _shifted(panel, base, kept, ends_at, i))
        carried = _shifted(panel, base, kept, ends_at, position)
        for i in range(position, min(base + LANES, new_size)):
            below = _shifted(panel, base, kept, ends_at, i + 1)
            at = np.uintp(i)
            if i >= base:
                upper = in_lane(carried, i - base)
                lower = in_lane(below, i - base)
                inverse = 1 / np.sqrt(upper * upper + lower * lower)
                inverses[at] = inverse
                cosines[at] = upper * inverse
                sines[at] = lower * inverse
                first = solved[at]
                second = solved[i + 1]
                solved[at] = cosines[at] * first + sines[at] * second
                solved[i + 1] = cosines[at] * second - sines[at] * first
            put(panel, i, cosines[at] * carried + sines[at] * below)
            carried = cosines[at] * below - sines[at] * carried


@inlined
def triangular(count: int) -> int:
    """Return how many entries the first `count` rows of a lower triangle have."""
    return count * (count + 1) // 2


@subroutine
def solve_with_identity(lower: Floats, size: int, sides: Floats) -> None:
    """In each lane, solve `(I + A) x = side` in place, for a positive semidefinite A of its own.

    `lower` has the rows of A's lower triangle end to end, and is spoilt by Gaussian elimination.
    """
    for pivot in range(size - 1, -1, -1):
        pivot_row = triangular(pivot)
        inverse = 1.0 / (1.0 + get(lower, pivot_row + pivot))
        for i in range(pivot - 1, -1, -1):
            row = triangular(i)
            share = get(lower, pivot_row + i) * inverse
            put(sides, i, get(sides, i) - share * get(sides, pivot))
            for j in range(i + 1):
                put(lower, row + j, get(lower, row + j) - share * get(lower, pivot_row + j))
    for i in range(size):
        row = triangular(i)
        rest = get(sides, i)
        for j in range(i):
            rest -= get(lower, row + j) * get(sides, j)
        put(sides, i, rest / (1.0 + get(lower, row + i)))
