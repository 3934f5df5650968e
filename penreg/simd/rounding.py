"""Products of vectors rounded to 16-bit integers, which take a quarter of the time and memory.

Each vector is scaled to a length of 2**15 - 1, so no sum overflows and all of them are exact.
Neighbouring entries are packed in pairs, as int32.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.simd.blocks import add_block
from penreg.simd.compiled import inlined, subroutine
from penreg.simd.vectors import LANES, filled, larger, load, rounded, sqrt, store, where

LENGTH = 2.0**15 - 1
#: A panel of a rounded matrix has this many columns.
WIDTH = 2 * LANES


@inlined
def _pair(low: Any, high: Any) -> Any:
    return high * 2.0**16 + where(low < 0, low + 2.0**16, low)


@subroutine
def round_panel(panel: Floats, length: int, pairs: Any, lane: int) -> tuple[Any, Any]:
    """Pack a panel into `pairs[:, lane : lane + 8]`; return the unit, and the error in units."""
    even = odd = filled(0)
    store(panel, length * LANES, even)
    for i in range(0, length, 2):
        even = larger(abs(load(panel, i * LANES)), even)
        odd = larger(abs(load(panel, (i + 1) * LANES)), odd)
    # Squares of the entries themselves could overflow or vanish.
    shrink = 1.0 / larger(larger(even, odd), 1e-290)
    even = odd = errors = filled(0)
    for i in range(0, length, 2):
        low, high = shrink * load(panel, i * LANES), shrink * load(panel, (i + 1) * LANES)
        even, odd = even + low * low, odd + high * high
    factor = shrink * LENGTH / sqrt(larger(even + odd, 1.0))
    for i in range(0, length, 2):
        low, high = factor * load(panel, i * LANES), factor * load(panel, (i + 1) * LANES)
        store(pairs, i // 2 * pairs.shape[1] + lane, _pair(rounded(low), rounded(high)))
        low, high = low - rounded(low), high - rounded(high)
        errors += low * low + high * high
    return 1.0 / factor, sqrt(errors)


@subroutine
def multiply_rounded(
    panels: Any, units: Floats, pairs: Any, vector_units: Floats, sums: Any, out: Floats
) -> None:
    """Fill `out` with eight vectors times a matrix, as blocks with a row of eight for each."""
    for at in range(len(panels)):
        for lane in range(2 * LANES):
            store(sums, lane * LANES, filled(0))
        add_block(pairs[: panels.shape[1]].T, 0, panels[at], sums, 0)
        for half in range(2):
            first = at * WIDTH + half * LANES
            for lane in range(LANES):
                values = load(sums, lane * WIDTH + half * LANES) * load(units, first)
                store(out, (first + lane) * LANES, vector_units[np.uintp(lane)] * values)
