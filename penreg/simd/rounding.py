"""Products of vectors rounded to 16-bit integers, which take a quarter of the time and memory.

Neighbouring entries are packed in pairs, as int32.

Invariant: each vector is scaled to a length of 2**15 - 1. So by the Cauchy-Schwarz inequality no
sum overflows an int32, and all of them are exact.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.simd.blocks import add_block
from penreg.simd.compiled import inlined, subroutine
from penreg.simd.panels import get, put
from penreg.simd.vectors import LANES, filled, larger, load, rounded, sqrt, store, where

LENGTH = 2.0**15 - 1
#: A panel of a rounded matrix has this many columns.
WIDTH = 2 * LANES
_HIGH_HALF = 2.0**16
_TINY = 1e-290


@inlined
def _pair(low: Any, high: Any) -> Any:
    return high * _HIGH_HALF + where(low < 0, low + _HIGH_HALF, low)


@subroutine
def round_panel(panel: Floats, length: int, pairs: Any, lane: int) -> tuple[Any, Any]:
    """Pack a panel into `pairs[:, lane : lane + 8]`; return the unit, and the error in units."""
    # An odd length leaves the last entry a partner of 0.
    put(panel, length, filled(0))
    largest_even = largest_odd = filled(0)
    for i in range(0, length, 2):
        largest_even = larger(abs(get(panel, i)), largest_even)
        largest_odd = larger(abs(get(panel, i + 1)), largest_odd)

    # Squares of the entries themselves could overflow or vanish.
    shrink = 1.0 / larger(larger(largest_even, largest_odd), _TINY)
    even_squares = odd_squares = filled(0)
    for i in range(0, length, 2):
        even = shrink * get(panel, i)
        odd = shrink * get(panel, i + 1)
        even_squares += even * even
        odd_squares += odd * odd

    factor = shrink * LENGTH / sqrt(larger(even_squares + odd_squares, 1.0))
    squared_errors = filled(0)
    for i in range(0, length, 2):
        even = factor * get(panel, i)
        odd = factor * get(panel, i + 1)
        store(pairs, i // 2 * pairs.shape[1] + lane, _pair(rounded(even), rounded(odd)))
        even_error = even - rounded(even)
        odd_error = odd - rounded(odd)
        squared_errors += even_error * even_error + odd_error * odd_error
    return 1.0 / factor, sqrt(squared_errors)


@subroutine
def multiply_rounded(
    panels: Any, units: Floats, pairs: Any, vector_units: Floats, sums: Any, out: Floats
) -> None:
    """Fill `out` with eight vectors times a matrix, as blocks with a row of eight for each."""
    for at in range(len(panels)):
        for row in range(WIDTH):
            put(sums, row, filled(0))
        add_block(pairs[: panels.shape[1]].T, 0, panels[at], sums, 0)
        for half in range(2):
            first = at * WIDTH + half * LANES
            for vector in range(LANES):
                values = get(sums, 2 * vector + half) * load(units, first)
                put(out, first + vector, vector_units[np.uintp(vector)] * values)
