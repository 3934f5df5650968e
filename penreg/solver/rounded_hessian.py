"""Products of a panel with about `X.T @ diag(weights) @ X`, through two 16-bit copies of X."""

from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.compiled import kernel, subroutine
from penreg.lanes.blocks import transpose
from penreg.lanes.panels import aligned_rows
from penreg.lanes.rounding import WIDTH, multiply_rounded, round_panel
from penreg.lanes.turns import await_turn, give_up_turn
from penreg.lanes.vectors import LANES, filled, load, store
from penreg.matrices.dense import Dense
from penreg.matrices.rounded import Rounded


class RoundedHessian:
    """For variables that are every output of every column of a standardized copy.

    Only in such a copy are a row's entries on one scale, so that rows can be rounded too.
    """

    def __init__(self, copy: Dense, weights: Floats, outputs: int) -> None:
        rows, columns = Rounded(Dense(copy.values.T)), Rounded(copy)
        panels = (aligned_rows(np.zeros, length + 2 * WIDTH) for length in copy.shape)
        pairs = np.empty((max(copy.shape) // 2 + 1 + WIDTH, LANES), dtype=np.int32)
        matrix = (rows.panels, rows.units, columns.panels, columns.units, copy.shape[1])
        self._fixed = (*matrix, np.array(weights), outputs, pairs, *panels)

    def multiply(self, steps: Floats, out: Floats) -> None:
        _product(*self._fixed, steps, out)


@subroutine
def _multiply(
    panels: Any, units: Floats, pairs: Any, given: Floats, size: int, out: Floats
) -> None:
    store(given, 0, round_panel(given, size, pairs, 0)[0])
    multiply_rounded(panels, units, pairs, given[0], pairs[-WIDTH:], out)
    for first in range(0, len(units), LANES):
        transpose(out, first * LANES)


@kernel
def _product(
    rows: Any, row_units: Floats, columns: Any, column_units: Floats, p: int, weights: Floats,
    outputs: int, pairs: Any, eta: Floats, slopes: Floats, steps: Floats, out: Floats,
) -> None:  # fmt: skip
    give_up_turn()
    for k in range(outputs):
        for j in range(p):
            store(slopes, j * LANES, load(steps, ((j + 1) * outputs + k) * LANES))
        _multiply(rows, row_units, pairs, slopes, p, eta)
        intercepts, sums = load(steps, k * LANES), filled(0)
        for i in range(len(weights)):
            values = weights[i] * (load(eta, i * LANES) + intercepts)
            store(eta, i * LANES, values)
            sums += values
        _multiply(columns, column_units, pairs, eta, len(weights), slopes)
        store(out, k * LANES, sums)
        for j in range(p):
            store(out, ((j + 1) * outputs + k) * LANES, load(slopes, j * LANES))
    await_turn()
