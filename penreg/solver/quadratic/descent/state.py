"""The state of coordinate descent, and the way into and out of it.

It works on columns that are scaled but not centred, so that they stay sparse. Each output then has
a constant of its own in place of its intercept. A panel holds the outputs one after the other.
"""

from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.penalties.lasso import clipped
from penreg.penalties.weights import Weights
from penreg.simd.compiled import in_place_kernel, subroutine
from penreg.simd.panels import add_to, clear, entries, get, put, read_panel, write_vectors
from penreg.simd.turns import await_turn, give_up_turn
from penreg.simd.vectors import filled, larger, lesser

TINY = 1e-300
# A curvature that is found by subtraction keeps at least this share of what it was.
_LEAST_SHARE = 1e-9
# No column has less curvature than this share of the constant's.
_LEAST_CURVATURE = 1e-12


class Columns(NamedTuple):
    """Compressed columns. Column 0 stands for the constant, and has no entries."""

    begins: Indices
    rows: Any
    data: Floats
    centre: Floats
    scale: Floats
    #: Block b is the columns `blocks[b] : blocks[b + 1]`: one alone, or the dummies of a factor.
    blocks: Indices
    n_rows: int
    outputs: int
    has_constant: bool


class ByColumn(NamedTuple):
    """Panels with a row for each output and column. The constant counts from the centre's."""

    x: Floats
    #: Where the sweep before this one ended.
    before: Floats
    #: The gradient at the centre, and the one at `x` when its block was reached.
    linear: Floats
    slopes: Floats
    #: The Hessian's entry with the constant, its diagonal, and 1 over that plus the ridge.
    sums: Floats
    curvatures: Floats
    inverses: Floats


class ByRow(NamedTuple):
    """Panels with a row for each output and row of the data. The last two are for softmax."""

    #: The curvature in one output's predictor.
    weights: Floats
    #: How far the predictor has moved from the centre's; with one output, the constant apart.
    eta: Floats
    before: Floats
    #: Each class's probability, and the mean of a row's `eta` under those.
    chances: Floats
    mean: Floats


class Lanes(NamedTuple):
    """Each has a number for each lambda."""

    l1: Floats
    l2: Floats
    #: The worst violation that the last sweep met, and the one at which to stop.
    violation: Floats
    goal: Floats


class State(NamedTuple):
    columns: Columns
    #: In the order of the panels. A variable that the loss lacks has both bounds at 0.
    weights: Weights
    by_column: ByColumn
    by_row: ByRow
    lanes: Lanes


@in_place_kernel
def number_disjoint_runs(begins: Indices, rows: Any, run_of_row: Indices, runs: Indices) -> None:
    """Number the runs of neighbouring columns that share no row. `run_of_row` starts at -1."""
    run = 0
    for j in range(len(runs)):
        for at in entries(begins, j):
            if run_of_row[rows[at]] == run:
                run += 1
                break
        runs[j] = run
        for at in entries(begins, j):
            run_of_row[rows[at]] = run


@subroutine
def _split_softmax(by_row: ByRow, n: int, outputs: int) -> None:
    """Turn each row's expected counts into probabilities, and the curvature of each class."""
    for i in range(n):
        total = filled(TINY)
        for at in range(i, outputs * n, n):
            total += get(by_row.weights, at)
        for at in range(i, outputs * n, n):
            chance = lesser(get(by_row.weights, at) / total, 1 - _LEAST_SHARE)
            put(by_row.chances, at, chance)
            put(by_row.weights, at, get(by_row.weights, at) * (1.0 - chance))


@subroutine
def _expand(state: State, output: int) -> None:
    """Find one output's curvatures, and restate its gradient for the uncentred columns."""
    columns = state.columns
    by_column = state.by_column
    constant = output * len(columns.scale)
    weights = state.by_row.weights[output * columns.n_rows :]
    total = filled(TINY)
    for i in range(columns.n_rows):
        total += get(weights, i)
    inverse_total = 1.0 / total if columns.has_constant else filled(0)
    put(by_column.x, constant, filled(0))
    put(by_column.curvatures, constant, total)
    put(by_column.inverses, constant, inverse_total)
    for block in range(len(columns.blocks) - 1):
        is_alone = columns.blocks[block + 1] == columns.blocks[block] + 1
        for j in range(columns.blocks[block], columns.blocks[block + 1]):
            sums = squares = filled(0)
            for at in entries(columns.begins, j):
                value = columns.data[at] * columns.scale[j]
                weighted = value * get(weights, columns.rows[at])
                sums += weighted
                squares += weighted * value
            curvature = larger(squares, _LEAST_CURVATURE * total)
            if is_alone:
                # The constant follows each of its steps.
                centred = curvature - sums * (sums * inverse_total)
                curvature = larger(centred, _LEAST_SHARE * curvature)
            variable = constant + j
            ridge = get(state.lanes.l2, 0) * state.weights.ridge[variable]
            put(by_column.sums, variable, sums)
            put(by_column.curvatures, variable, curvature)
            put(by_column.inverses, variable, 1.0 / (curvature + ridge))
            mean = columns.centre[j] * columns.scale[j]
            add_to(by_column.linear, variable, mean * get(by_column.linear, constant))


@in_place_kernel
def start(state: State, row_weights: Floats, centres: Floats, gradients: Floats) -> None:
    """Start at the centres. Each array has a row for each lambda, in the order of the panels."""
    give_up_turn()
    by_row = state.by_row
    read_panel(centres.T, 0, state.by_column.x)
    read_panel(gradients.T, 0, state.by_column.linear)
    read_panel(row_weights.T, 0, by_row.weights)
    clear(by_row.eta)
    clear(by_row.before)
    clear(by_row.mean)
    if state.columns.outputs > 1:
        _split_softmax(by_row, state.columns.n_rows, state.columns.outputs)
    for output in range(state.columns.outputs):
        _expand(state, output)
    for variable in range(centres.shape[1]):
        put(state.by_column.before, variable, get(state.by_column.x, variable))
    put(state.lanes.violation, 0, filled(np.inf))
    await_turn()


@in_place_kernel
def finish(state: State, points: Floats) -> None:
    """Overwrite the centres in `points` with the points that have been reached."""
    columns = state.columns
    x = state.by_column.x
    centres = state.by_column.before
    read_panel(points.T, 0, centres)
    width = len(columns.scale)
    for constant in range(0, columns.outputs * width, width):
        intercept = get(centres, constant) + get(x, constant)
        for j in range(1, width):
            step = get(x, constant + j) - get(centres, constant + j)
            intercept += columns.centre[j] * columns.scale[j] * step
        lower = state.weights.lower[constant]
        put(x, constant, clipped(intercept, lower, state.weights.upper[constant]))
    write_vectors(x, points)
