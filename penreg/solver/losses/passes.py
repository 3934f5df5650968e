"""The fused pass: a compiled loss and its gradient in one pass over X.

A few rows at a time, it makes the predictors, evaluates the loss on them, and multiplies the
gradient in the predictors back. So X is read from memory once, and not twice.

Invariant: the result is that of `Standardized.times`, `Family.evaluate` and `transpose_times` in
turn, but for rounding.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from penreg.arrays import Floats, Indices
from penreg.families import Family, Outcome
from penreg.families.kernels import ROWS_AT_ONCE
from penreg.matrices.base import Stored, Sums
from penreg.matrices.standardized import Standardized
from penreg.simd.compiled import (
    ANY_MATRIX,
    ANY_OUT_MATRIX,
    ANY_VECTOR,
    INDICES,
    OUT_MATRIX,
    OUT_PANELS,
    OUT_VECTOR,
    SHORT_INDICES,
    VECTOR,
    call,
    inlined,
    kernel_for,
    record_type,
    routine,
    subroutine,
)
from penreg.simd.panels import (
    add_product,
    add_to,
    aligned_rows,
    blocks_in,
    clear,
    gather,
    get,
    new_panels,
    put,
    read_panel,
    scatter,
    standardize,
    unscale,
    write_vectors,
)
from penreg.simd.turns import await_turn, give_up_turn
from penreg.simd.vectors import LANES, filled, store_some
from penreg.solver.losses.sources import STEP, Source, Step

_NOTHING = np.zeros((0, 0))
_NO_LOSS = 0
# Rows are read twice, and stay in cache in between.
_ENTRIES_AT_ONCE = 2**15
_FEWEST_ROWS = 32
_LENGTHS_SORTED = 32


class _Objective(NamedTuple):
    """All that a pass needs but the matrix and the compiled loss."""

    #: The family's parameters.
    shape: Floats
    centre: Floats
    inverse_scale: Floats
    y: Floats
    weights: Floats
    #: It has no rows if there is none.
    offset: Floats


class _Space(NamedTuple):
    """For eight models, each has a panel for each output."""

    #: The intercept and the slopes on X as it is stored.
    coefficients: Floats
    #: The predictors of some rows, and then the loss's gradient in them.
    eta: Floats
    #: The gradient in `coefficients`.
    gradients: Floats


class _Small(NamedTuple):
    loss: int
    matrix: Stored
    objective: _Objective
    space: _Space


_STORED = record_type(Stored, ANY_MATRIX, INDICES, SHORT_INDICES, VECTOR, types.boolean)
_OBJECTIVE = record_type(_Objective, VECTOR, VECTOR, VECTOR, ANY_MATRIX, ANY_VECTOR, ANY_MATRIX)
_SPACE = record_type(_Space, OUT_PANELS, OUT_PANELS, OUT_PANELS)


class OnePass:
    """Evaluates a compiled loss on a matrix in memory."""

    def __init__(self, matrix: Standardized, outcome: Outcome, family: Family) -> None:
        self._matrix = matrix
        self._family = family
        self._whole = matrix.matrix.in_one_piece()
        self._objective = _Objective(
            family.shape,
            matrix.scaling.centre,
            matrix.scaling.inverse_scale,
            outcome.y,
            outcome.weights,
            _NOTHING if outcome.offset is None else outcome.offset,
        )

    def _loss(self) -> int:
        # The address is not kept, as it would be wrong once this is unpickled.
        loss = self._family.compiled_loss
        assert loss is not None
        return loss()

    def _objective_of(self, rows: slice) -> _Objective:
        shape, centre, scale, y, weights, offset = self._objective
        return _Objective(shape, centre, scale, y[:, rows], weights[rows], offset[:, rows])

    def _on(self, stored: Stored, objective: _Objective, coefficients: Floats) -> Sums:
        losses = np.empty(len(coefficients) // len(objective.y))
        gradients = np.empty(coefficients.shape)
        _evaluate(self._loss(), stored, objective, coefficients, losses, gradients, _NOTHING)
        return losses, gradients

    def _by_row(self, loss: int, coefficients: Floats) -> Floats:
        unrotated = np.ascontiguousarray(self._matrix.scaling.unrotated(coefficients))
        outputs, n = self._objective.y.shape
        out = np.empty((len(coefficients), n))

        def fill(stored: Stored, objective: _Objective, part: Floats) -> Sums:
            losses = np.empty(len(coefficients) // outputs)
            _evaluate(loss, stored, objective, unrotated, losses, _NOTHING, part)
            return ()

        if self._whole:
            fill(self._whole, self._objective, out)
        else:
            self._matrix.matrix.sum_over_stored(
                lambda stored, rows: fill(stored, self._objective_of(rows), out[:, rows])
            )
        return out.reshape(-1, outputs, n)

    def predictors(self, coefficients: Floats) -> Floats:
        """Return them with any offset, as (models, outputs, rows)."""
        return self._by_row(_NO_LOSS, coefficients)

    def residuals(self, coefficients: Floats) -> Floats:
        """Return the loss's gradient in those predictors."""
        return self._by_row(self._loss(), coefficients)

    def evaluate(self, coefficients: Floats) -> Sums:
        """Return the loss of each model, and its gradient in the shape of `coefficients`."""
        scaling = self._matrix.scaling
        unrotated = np.ascontiguousarray(scaling.unrotated(coefficients))
        if self._whole:
            losses, gradients = self._on(self._whole, self._objective, unrotated)
        else:
            losses, gradients = self._matrix.matrix.sum_over_stored(
                lambda stored, rows: self._on(stored, self._objective_of(rows), unrotated)
            )
        return losses, scaling.rotated(gradients)

    def source(self) -> Source | None:
        """Return the true gradient on panels, for variables that are every output of every column.

        That is for a matrix so small that the copies around a pass cost as much as it does.
        """
        if not self._whole or self._matrix.scaling.basis:
            return None
        n, width = self._matrix.shape
        outputs = len(self._objective.y)

        def panels(length: int) -> Floats:
            rows = aligned_rows(np.zeros, outputs * (length + 2 * LANES))
            return rows.reshape(outputs, -1, LANES)

        space = _Space(coefficients=panels(width), eta=panels(n), gradients=panels(width))
        operands = _Small(self._loss(), self._whole, self._objective, space)
        return Source(_change_in_gradient(), operands)


@inlined
def _order_by_length(begins: Indices, counts: Indices, order: Indices) -> None:
    """A counting sort. With rows of one length together, the processor predicts where each ends."""
    longest = len(counts) - 2
    for length in range(len(counts)):
        counts[length] = 0
    for i in range(len(order)):
        counts[np.uintp(min(begins[i + 1] - begins[i], longest) + 1)] += 1
    for length in range(1, len(counts)):
        counts[length] += counts[length - 1]
    for i in range(len(order)):
        at = np.uintp(min(begins[i + 1] - begins[i], longest))
        order[np.uintp(counts[at])] = i
        counts[at] += 1


@subroutine
def _through_rows(
    loss: int,
    tile: Stored,
    order: Indices,
    ahead: int,
    objective: _Objective,
    space: _Space,
    totals: Floats,
) -> None:
    """Add a tile's losses to `totals`, and its gradients to those of `space`, if that has any.

    Sparse rows are taken in this `order`. Dense ones prefetch the entries `ahead` bytes on.
    """
    dense, begins, places, data, lines_are_rows = tile
    coefficients, eta, gradients = space
    n = len(objective.weights)
    has_offset = len(objective.offset) > 0
    for k in range(len(eta)):
        intercepts = get(coefficients[k], 0)
        slopes = coefficients[k, 1:]
        for i in range(n):
            put(eta[k], i, intercepts + (objective.offset[k, i] if has_offset else 0.0))
        if len(dense):
            add_product(dense, slopes, eta[k], ahead if k == 0 else 0)
        elif lines_are_rows:
            gather(begins, places, data, order, slopes, eta[k])
        else:
            scatter(begins, places, data, order, slopes, eta[k])

    if loss != _NO_LOSS:
        call(loss, (eta, objective.y, objective.weights, objective.shape, totals))

    for k in range(min(len(eta), len(gradients))):
        running = filled(0)
        for i in range(n):
            running += get(eta[k], i)
        add_to(gradients[k], 0, running)
        in_slopes = gradients[k, 1:]
        if len(dense):
            add_product(dense.T, eta[k], in_slopes, 0)
        elif lines_are_rows:
            scatter(begins, places, data, order, eta[k], in_slopes)
        else:
            gather(begins, places, data, order, eta[k], in_slopes)


@kernel_for(types.intp, _STORED, _OBJECTIVE, ANY_MATRIX, OUT_VECTOR, OUT_MATRIX, ANY_OUT_MATRIX)
def _evaluate(
    loss: int,
    matrix: Stored,
    objective: _Objective,
    coefficients: Floats,
    losses: Floats,
    gradients: Floats,
    by_row: Floats,
) -> None:
    """Fill in `losses` and `gradients`, or else stop halfway and put `_Space.eta` in `by_row`.

    All but `losses` have a row for each model and output, or none if they are not wanted.
    """
    give_up_turn()
    dense, begins, places, data, lines_are_rows = matrix
    shape, centre, scale, y, weights, offset = objective
    outputs, n = y.shape
    width = 1 + len(centre)
    has_sparse_rows = len(begins) > 0 and lines_are_rows
    if len(dense):
        rows_in_cache = _ENTRIES_AT_ONCE // width // LANES * LANES
        height = min(ROWS_AT_ONCE, max(_FEWEST_ROWS, rows_in_cache))
    else:
        height = ROWS_AT_ONCE if lines_are_rows else n

    # Models go in batches of eight, and each batch has a panel for each output.
    n_batches = blocks_in(len(losses))
    unscaled = new_panels(n_batches * outputs, width)
    sums = new_panels(n_batches * outputs if len(gradients) else 0, width + LANES)
    eta = new_panels(outputs, height)
    totals = new_panels(1, n_batches)[0]
    sorting = np.empty(ROWS_AT_ONCE + _LENGTHS_SORTED, np.intp)
    for at in range(len(unscaled)):
        of_output = coefficients[at % outputs :: outputs]
        read_panel(of_output.T, at // outputs * LANES, unscaled[at])
        unscale(unscaled[at], 1, centre, scale, unscaled[at])

    for begin in range(0, n, height):
        end = min(begin + height, n)
        lines = begins[begin:] if has_sparse_rows else begins
        order = sorting[: end - begin if has_sparse_rows else 0]
        _order_by_length(lines, sorting[ROWS_AT_ONCE:], order)
        tile = Stored(dense[begin:end], lines, places, data, lines_are_rows)
        on_tile = _Objective(
            shape, centre, scale, y[:, begin:end], weights[begin:end], offset[:, begin:end]
        )
        for batch in range(n_batches):
            space = _Space(unscaled[batch * outputs :], eta, sums[batch * outputs :])
            # Later batches find the tile in cache.
            ahead = height * dense.strides[0] if batch == 0 else 0
            _through_rows(loss, tile, order, ahead, on_tile, space, totals[batch])
            for k in range(outputs if len(by_row) else 0):
                write_vectors(eta[k], by_row[batch * LANES * outputs + k :: outputs, begin:end])

    for at in range(len(sums)):
        batch = at // outputs
        first = batch * LANES
        standardize(sums[at], centre, scale, 1, sums[at])
        write_vectors(sums[at], gradients[first * outputs + at % outputs :: outputs])
        store_some(losses, first, get(totals, batch), len(losses) - first)
    await_turn()


@routine(record_type(_Small, types.intp, _STORED, _OBJECTIVE, _SPACE), STEP)
def _change_in_gradient(operands: _Small, step: Step) -> None:
    loss, matrix, objective, space = operands
    centre = objective.centre
    scale = objective.inverse_scale
    outputs = len(objective.y)
    clear(space.gradients)
    for k in range(outputs):
        unscale(step.end[k:], outputs, centre, scale, space.coefficients[k])
    in_turn = matrix.begins[:0]
    unused_losses = space.eta[0, -1]
    _through_rows(loss, matrix, in_turn, 0, objective, space, unused_losses)
    for k in range(outputs):
        standardize(space.gradients[k], centre, scale, outputs, step.change[k:])
    for j in range(outputs * (1 + len(centre))):
        put(step.change, j, get(step.change, j) - get(step.gradient_at_start, j))
