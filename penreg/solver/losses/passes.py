"""The loss and its gradient in one pass over X, a few rows at a time, for a compiled loss."""

from typing import Any

import numpy as np
from numba import types

from penreg.arrays import Floats, Indices
from penreg.families import Family, Outcome
from penreg.families.kernels import ROWS_AT_ONCE
from penreg.matrices.base import Stored, Sums
from penreg.matrices.standardized import Standardized
from penreg.simd.compiled import (
    ANY_MATRIX,
    ANY_VECTOR,
    INDICES,
    OUT_MATRIX,
    OUT_PANELS,
    OUT_VECTOR,
    VECTOR,
    call,
    inlined,
    kernel_for,
    routine,
    subroutine,
)
from penreg.simd.panels import (
    add_product,
    aligned_rows,
    blocks_in,
    clear,
    gather,
    new_panels,
    read_panel,
    scatter,
    standardize,
    unscale,
    write_vectors,
)
from penreg.simd.turns import await_turn, give_up_turn
from penreg.simd.vectors import LANES, filled, load, store, store_some
from penreg.solver.losses.sources import PANELS, Source

# The loss's address; `Stored`; the centre and the scale; y, the weights and the offset; the shape.
_DATA = (
    types.intp,
    *(ANY_MATRIX, INDICES, types.Array(types.int32, 1, "C", readonly=True), VECTOR, types.boolean),
    *(VECTOR, VECTOR),
    *(ANY_MATRIX, ANY_VECTOR, ANY_MATRIX),
    VECTOR,
)
_NO_OFFSET = np.zeros((0, 0))
# Rows are read twice, and stay in cache in between.
_ENTRIES_AT_ONCE, _FEWEST_ROWS = 2**15, 32
_LENGTHS_SORTED = 32


class OnePass:
    """Evaluates a compiled loss on a matrix in memory."""

    def __init__(self, matrix: Standardized, outcome: Outcome, family: Family) -> None:
        # The loss's address is not kept, as it would be wrong once this is unpickled.
        self._matrix, self._outcome, self._family = matrix, outcome, family
        whole = matrix.matrix.in_one_piece()
        self._whole = whole and self._data(whole, slice(None))

    def _loss(self) -> int:
        loss = self._family.compiled_loss
        assert loss is not None
        return loss()

    def _data(self, stored: Stored, rows: slice) -> Sums:
        scaling, outcome = self._matrix.scaling, self._outcome
        offset = _NO_OFFSET if outcome.offset is None else outcome.offset[:, rows]
        per_row = (outcome.y[:, rows], outcome.weights[rows], offset)
        return *stored, scaling.centre, scaling.inverse_scale, *per_row, self._family.shape

    def _on(self, data: Sums, plain: Floats) -> Sums:
        sums = np.empty(len(plain) // len(self._outcome.y)), np.empty(plain.shape)
        _evaluate(self._loss(), *data, plain, *sums)
        return sums

    def evaluate(self, coefficients: Floats) -> Sums:
        """Return the loss of each model, and its gradient in the shape of `coefficients`."""
        scaling = self._matrix.scaling
        plain = np.ascontiguousarray(scaling.unrotated(coefficients))
        if self._whole:
            losses, gradients = self._on(self._whole, plain)
        else:
            losses, gradients = self._matrix.matrix.sum_over_stored(
                lambda stored, rows: self._on(self._data(stored, rows), plain)
            )
        return losses, scaling.rotated(gradients)

    def source(self) -> Source | None:
        """Return the true gradient on panels, for variables that are every output of every column.

        That is for a sparse matrix so short that the copies around a pass cost as much as it does.
        """
        (n, width), outputs = self._matrix.shape, len(self._outcome.y)
        if not (self._whole and self._matrix.matrix.is_sparse) or self._matrix.scaling.basis:
            return None
        panels = [
            aligned_rows(np.zeros, outputs * (length + 2 * LANES)).reshape(outputs, -1, LANES)
            for length in (n, width, width)
        ]
        return Source(_change_in_gradient(), (self._loss(), *self._whole, *panels))


@inlined
def _order_by_length(begins: Indices, counts: Indices, order: Indices) -> None:
    """With rows of one length together, the processor can predict where each will end."""
    for length in range(len(counts)):
        counts[length] = 0
    for i in range(len(order)):
        counts[np.uintp(min(begins[i + 1] - begins[i] + 1, len(counts) - 1))] += 1
    for length in range(1, len(counts)):
        counts[length] += counts[length - 1]
    for i in range(len(order)):
        shorter = np.uintp(min(begins[i + 1] - begins[i], len(counts) - 2))
        order[np.uintp(counts[shorter])] = i
        counts[shorter] += 1


@subroutine
def _through_rows(
    tile: Floats, begins: Indices, places: Any, data: Floats, order: Indices, ahead: int,
    loss: int, y: Floats, weights: Floats, offset: Floats, shape: Floats,
    slopes: Floats, eta: Floats, totals: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Add the rows' losses to `totals` and their gradients to `sums`. Sparse rows need an order."""
    for k in range(len(eta)):
        for i in range(len(weights)):
            store(eta[k], i * LANES, load(slopes[k], 0) + (offset[k, i] if len(offset) else 0.0))
        if len(tile):
            add_product(tile, slopes[k, 1:], eta[k], ahead * (k == 0))
        elif len(order):
            gather(begins, places, data, order, slopes[k, 1:], eta[k])
        else:
            scatter(begins, places, data, order, slopes[k, 1:], eta[k])
    call(loss, (eta, y, weights, shape, totals))
    for k in range(len(eta)):
        running = filled(0)
        for i in range(len(weights)):
            running += load(eta[k], i * LANES)
        store(sums[k], 0, load(sums[k], 0) + running)
        if len(tile):
            add_product(tile.T, eta[k], sums[k, 1:], 0)
        elif len(order):
            scatter(begins, places, data, order, eta[k], sums[k, 1:])
        else:
            gather(begins, places, data, order, eta[k], sums[k, 1:])


@kernel_for(*_DATA, ANY_MATRIX, OUT_VECTOR, OUT_MATRIX)
def _evaluate(
    loss: int, dense: Floats, begins: Indices, places: Any, data: Floats, lines_are_rows: bool,
    centre: Floats, scale: Floats, y: Floats, weights: Floats, offset: Floats, shape: Floats,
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
    space = np.empty(_LENGTHS_SORTED + ROWS_AT_ONCE, np.intp)
    has_rows = len(begins) and lines_are_rows
    for at in range(len(slopes)):
        read_panel(coefficients[at % outputs :: outputs].T, at // outputs * LANES, slopes[at])
        unscale(slopes[at], 1, centre, scale, slopes[at])
    for begin in range(0, n, height):
        end = min(begin + height, n)
        lines = begins[begin:] if has_rows else begins
        order = space[: end - begin if has_rows else 0]
        _order_by_length(lines, space[ROWS_AT_ONCE:], order)
        for stack in range(stacks):
            first, ahead = stack * outputs, height * dense.strides[0] * (stack == 0)
            _through_rows(
                dense[begin:end], lines, places, data, order, ahead,
                loss, y[:, begin:end], weights[begin:end], offset[:, begin:end], shape,
                slopes[first:], eta, totals[stack], sums[first:],
            )  # fmt: skip
    for at in range(len(sums)):
        first = at // outputs * LANES
        standardize(sums[at], centre, scale, 1, sums[at])
        write_vectors(sums[at], gradients[first * outputs + at % outputs :: outputs])
        store_some(losses, first, load(totals, first), len(losses) - first)
    await_turn()


@routine(*_DATA, OUT_PANELS, OUT_PANELS, OUT_PANELS, *PANELS)
def _change_in_gradient(
    loss: int, dense: Floats, begins: Indices, places: Any, data: Floats, lines_are_rows: bool,
    centre: Floats, scale: Floats, y: Floats, weights: Floats, offset: Floats, shape: Floats,
    eta: Floats, slopes: Floats, sums: Floats,
    end: Floats, step: Floats, known: Floats, out: Floats,
) -> None:  # fmt: skip
    clear(sums)
    for k in range(len(y)):
        unscale(end[k:], len(y), centre, scale, slopes[k])
    _through_rows(
        dense, begins, places, data, begins[:0], 0,
        loss, y, weights, offset, shape, slopes, eta, eta[0, -1], sums,
    )  # fmt: skip
    for k in range(len(y)):
        standardize(sums[k], centre, scale, len(y), out[k:])
    for at in range(0, len(y) * (len(centre) + 1) * LANES, LANES):
        store(out, at, load(out, at) - load(known, at))
