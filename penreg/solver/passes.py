"""The loss and its gradient in one pass over X, a few rows at a time, for a compiled loss."""

from typing import Any

import numpy as np
from numba import types

from penreg.arrays import Floats, Indices
from penreg.compiled import (
    ANY_MATRIX,
    ANY_VECTOR,
    INDICES,
    OUT_MATRIX,
    OUT_VECTOR,
    VECTOR,
    call,
    kernel_for,
)
from penreg.families import Outcome
from penreg.families.kernels import ROWS_AT_ONCE
from penreg.lanes.panels import (
    add_product,
    blocks_in,
    gather,
    new_panels,
    read_panel,
    scatter,
    standardize,
    unscale,
    write_vectors,
)
from penreg.lanes.turns import await_turn, give_up_turn
from penreg.lanes.vectors import LANES, filled, load, store, store_some
from penreg.matrices.base import Stored, Sums
from penreg.matrices.standardized import Standardized

_PLACES = types.Array(types.int32, 1, "C", readonly=True)
_NO_OFFSET = np.zeros((0, 0))
# Rows are read twice, and stay in cache in between.
_ENTRIES_AT_ONCE, _FEWEST_ROWS = 2**15, 32


def evaluate_in_one_pass(
    matrix: Standardized, outcome: Outcome, loss: int, coefficients: Floats
) -> Sums:
    """Return the loss of each model, and its gradient in the shape of `coefficients`."""
    scaling, offset = matrix.scaling, _NO_OFFSET if outcome.offset is None else outcome.offset
    plain = np.ascontiguousarray(scaling.unrotated(coefficients))

    def of_rows(stored: Stored, rows: slice) -> Sums:
        sums = np.empty(len(plain) // len(outcome.y)), np.empty(plain.shape)
        per_row = outcome.y[:, rows], outcome.weights[rows], offset[:, rows]
        _evaluate(*stored, scaling.centre, scaling.inverse_scale, loss, *per_row, plain, *sums)
        return sums

    losses, gradients = matrix.matrix.sum_over_stored(of_rows)
    return losses, scaling.rotated(gradients)


@kernel_for(
    ANY_MATRIX, INDICES, _PLACES, VECTOR, types.boolean, VECTOR, VECTOR, types.intp,
    ANY_MATRIX, ANY_VECTOR, ANY_MATRIX, ANY_MATRIX, OUT_VECTOR, OUT_MATRIX,
)  # fmt: skip
def _evaluate(
    dense: Floats, begins: Indices, places: Any, data: Floats, lines_are_rows: bool,
    centre: Floats, scale: Floats, loss: int, y: Floats, weights: Floats, offset: Floats,
    coefficients: Floats, losses: Floats, gradients: Floats,
) -> None:  # fmt: skip
    give_up_turn()
    (outputs, n), stacks, height = y.shape, blocks_in(len(losses)), ROWS_AT_ONCE
    if len(dense):
        height = min(height, max(_FEWEST_ROWS, _ENTRIES_AT_ONCE // (len(centre) + 1) // 8 * 8))
    elif not lines_are_rows:
        height = n
    slopes = new_panels(stacks * outputs, 1 + len(centre))
    sums = new_panels(stacks * outputs, 1 + len(centre) + LANES)
    eta, totals = new_panels(outputs, height), new_panels(1, stacks)[0]
    for at in range(len(slopes)):
        read_panel(coefficients[at % outputs :: outputs].T, at // outputs * LANES, slopes[at])
        unscale(slopes[at], 1, centre, scale, slopes[at])
    for begin in range(0, n, height):
        end = min(begin + height, n)
        tile, lines = dense[begin:end], begins[begin : end + 1] if lines_are_rows else begins
        for stack in range(stacks):
            for k in range(outputs):
                panel, out = slopes[stack * outputs + k], eta[k]
                for i in range(blocks_in(end - begin) * LANES):
                    shift = offset[k, min(begin + i, n - 1)] if len(offset) else 0.0
                    store(out, i * LANES, load(panel, 0) + shift)
                if len(dense):
                    add_product(tile, panel[1:], out, height * dense.strides[0] * (stack + k == 0))
                elif lines_are_rows:
                    gather(lines, places, data, panel[1:], out)
                else:
                    scatter(lines, places, data, panel[1:], out)
            call(loss, (eta, y[:, begin:end], weights[begin:end], totals[stack]))
            for k in range(outputs):
                panel, out, running = eta[k], sums[stack * outputs + k], filled(0)
                for i in range(end - begin):
                    running += load(panel, i * LANES)
                store(out, 0, load(out, 0) + running)
                if len(dense):
                    add_product(tile.T, panel, out[1:], 0)
                elif lines_are_rows:
                    scatter(lines, places, data, panel, out[1:])
                else:
                    gather(lines, places, data, panel, out[1:])
    for at in range(len(sums)):
        first = at // outputs * LANES
        standardize(sums[at], centre, scale, 1, sums[at])
        write_vectors(sums[at], gradients[first * outputs + at % outputs :: outputs])
        store_some(losses, first, load(totals, first), len(losses) - first)
    await_turn()
