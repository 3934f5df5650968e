"""Products of a panel with the Hessian `X.T @ diag(weights) @ X`, which is never formed."""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.compiled import kernel, subroutine
from penreg.lanes.blocks import transpose
from penreg.lanes.panels import aligned_rows, clear, gather, scatter, standardize, unscale
from penreg.lanes.rounding import WIDTH, multiply_rounded, round_panel
from penreg.lanes.turns import await_turn, give_up_turn
from penreg.lanes.vectors import LANES, filled, load, store
from penreg.matrices.dense import Dense
from penreg.matrices.rounded import Rounded
from penreg.matrices.sparse import Sparse
from penreg.matrices.standardized import Standardized


class HessianProducts:
    """For variables that are every output of every column. A dense matrix is rounded."""

    @staticmethod
    def takes(matrix: Standardized, rough: bool) -> bool:
        # Rows can be rounded only if their entries are on one scale, as in a standardized copy.
        may_round = rough and matrix.copied is not None
        return matrix.scaling.basis is None and (matrix.matrix.is_sparse or may_round)

    def __init__(self, matrix: Standardized, weights: Floats, outputs: int) -> None:
        storage, scaling, (n, width) = matrix.matrix, matrix.scaling, matrix.shape
        panels = (aligned_rows(np.zeros, length + 2 * WIDTH) for length in (n, width))
        self._shared = (scaling.centre, scaling.inverse_scale, np.array(weights), outputs, *panels)
        self.is_exact = storage.is_sparse
        if isinstance(storage, Sparse):
            self._kernel, self._own = _sparse_product, tuple[Any, ...](storage.lines[1:])
            return
        assert isinstance(storage, Dense)
        rows, columns = Rounded(Dense(storage.values.T)), Rounded(storage)
        pairs = np.empty((max(n, width) // 2 + 1 + WIDTH, LANES), dtype=np.int32)
        self._kernel = _rounded_product
        self._own = (rows.panels, rows.units, columns.panels, columns.units, pairs)

    def multiply(self, steps: Floats, out: Floats) -> None:
        self._kernel(*self._own, *self._shared, steps, out)


@subroutine
def _weigh(eta: Floats, weights: Floats, slopes: Floats) -> None:
    """Add the intercepts, first in `slopes`, to `eta` and weigh it; put its sums in their place."""
    intercepts, sums = load(slopes, 0), filled(0)
    for i in range(len(weights)):
        values = weights[i] * (load(eta, i * LANES) + intercepts)
        store(eta, i * LANES, values)
        sums += values
    store(slopes, 0, sums)


@kernel
def _sparse_product(
    begins: Indices, places: Any, data: Floats, lines_are_rows: bool,
    centre: Floats, scale: Floats, weights: Floats, outputs: int, eta: Floats, slopes: Floats,
    steps: Floats, out: Floats,
) -> None:  # fmt: skip
    give_up_turn()
    for k in range(outputs):
        unscale(steps[k:], outputs, centre, scale, slopes)
        clear(eta)
        if lines_are_rows:
            gather(begins, places, data, slopes[1:], eta)
        else:
            scatter(begins, places, data, slopes[1:], eta)
        _weigh(eta, weights, slopes)
        clear(slopes[1:])
        if lines_are_rows:
            scatter(begins, places, data, eta, slopes[1:])
        else:
            gather(begins, places, data, eta, slopes[1:])
        standardize(slopes, centre, scale, outputs, out[k:])
    await_turn()


@subroutine
def _multiply(
    panels: Any, units: Floats, pairs: Any, given: Floats, size: int, out: Floats
) -> None:
    store(given, 0, round_panel(given, size, pairs, 0)[0])
    multiply_rounded(panels, units, pairs, given[0], pairs[-WIDTH:], out)
    for first in range(0, len(units), LANES):
        transpose(out, first * LANES)


@kernel
def _rounded_product(
    rows: Any, row_units: Floats, columns: Any, column_units: Floats, pairs: Any,
    centre: Floats, scale: Floats, weights: Floats, outputs: int, eta: Floats, slopes: Floats,
    steps: Floats, out: Floats,
) -> None:  # fmt: skip
    give_up_turn()
    for k in range(outputs):
        unscale(steps[k:], outputs, centre, scale, slopes)
        _multiply(rows, row_units, pairs, slopes[1:], len(centre), eta)
        _weigh(eta, weights, slopes)
        _multiply(columns, column_units, pairs, eta, len(weights), slopes[1:])
        standardize(slopes, centre, scale, outputs, out[k:])
    await_turn()
