"""Products of a panel with about `X.T @ diag(weights) @ X`, through two 16-bit copies of X."""

from typing import Any

import numpy as np
from numba import types

from penreg.arrays import Floats
from penreg.matrices.dense import Dense
from penreg.matrices.rounded import ROUNDED_PANELS, Rounded
from penreg.simd.blocks import transpose
from penreg.simd.compiled import OUT_MATRIX, VECTOR, routine, subroutine
from penreg.simd.panels import aligned_rows
from penreg.simd.rounding import WIDTH, multiply_rounded, round_panel
from penreg.simd.vectors import LANES, filled, load, store
from penreg.solver.losses.sources import PANELS, Source


def rounded_source(copy: Dense, weights: Floats, outputs: int) -> Source:
    """The variables are every output of the ones and of every column of a standardized copy.

    Only in such a copy are a row's entries on one scale, so that rows can be rounded too.
    """
    rows, columns = Rounded(Dense(copy.values.T)), Rounded(copy)
    matrix = (rows.panels, rows.units, columns.panels, columns.units, copy.shape[1])
    pairs = np.empty((max(copy.shape) // 2 + 1 + WIDTH, LANES), dtype=np.int32)
    panels = (aligned_rows(np.zeros, length + 2 * WIDTH) for length in copy.shape)
    return Source(_product(), (*matrix, np.array(weights), outputs, pairs, *panels))


@subroutine
def _multiply(
    panels: Any, units: Floats, pairs: Any, given: Floats, size: int, out: Floats
) -> None:
    store(given, 0, round_panel(given, size, pairs, 0)[0])
    multiply_rounded(panels, units, pairs, given[0], pairs[-WIDTH:], out)
    for first in range(0, len(units), LANES):
        transpose(out, first * LANES)


@routine(
    ROUNDED_PANELS, VECTOR, ROUNDED_PANELS, VECTOR, types.intp, VECTOR, types.intp,
    types.Array(types.int32, 2, "C"), OUT_MATRIX, OUT_MATRIX, *PANELS,
)  # fmt: skip
def _product(
    rows: Any, row_units: Floats, columns: Any, column_units: Floats, p: int, weights: Floats,
    outputs: int, pairs: Any, eta: Floats, slopes: Floats,
    end: Floats, step: Floats, known: Floats, out: Floats,
) -> None:  # fmt: skip
    for k in range(outputs):
        for j in range(p):
            store(slopes, j * LANES, load(step, ((j + 1) * outputs + k) * LANES))
        _multiply(rows, row_units, pairs, slopes, p, eta)
        intercepts, sums = load(step, k * LANES), filled(0)
        for i in range(len(weights)):
            values = weights[i] * (load(eta, i * LANES) + intercepts)
            store(eta, i * LANES, values)
            sums += values
        _multiply(columns, column_units, pairs, eta, len(weights), slopes)
        store(out, k * LANES, sums)
        for j in range(p):
            store(out, ((j + 1) * outputs + k) * LANES, load(slopes, j * LANES))
