"""Cyclic coordinate descent on a weighted least squares problem, with momentum.

Source: the sweeps of Friedman, Hastie and Tibshirani (2010), section 3. A factor's dummies share no
row, so they are solved together with the constant; one by one, that would take a sweep for each
level. Between sweeps, a line search goes on along the last move (Polyak 1964).

Invariant: a sweep ends at a point that is feasible and has exact zeros, and `ByRow.eta` is the
columns times the way from the centre to `ByColumn.x`.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.penalties.lasso import clipped, soft_threshold
from penreg.simd.compiled import in_place_kernel, inlined, pinned, subroutine
from penreg.simd.panels import add_to, entries, get, put
from penreg.simd.turns import await_turn, give_up_turn
from penreg.simd.vectors import any_lane, filled, larger, lesser, where
from penreg.solver.quadratic.descent.state import State

_TINY = 1e-300
# A search for the constant ends at this share of its first slope, or of the goal.
_SLACK = 0.1
_MOST_SEARCH_STEPS = 12
# Exact line searches fall into cycles, as in steepest descent; going a little too far breaks those.
_OVERSHOOT = 1.3
# More would blow up the rounding error between `eta` and `x`.
_MOST_MOMENTUM = 2.0


@inlined
def _minimizer(state: State, variable: Any, slope: Any) -> Any:
    weights = state.weights
    by_column = state.by_column
    unshrunk = get(by_column.curvatures, variable) * get(by_column.x, variable) - slope
    shrunk = soft_threshold(unshrunk, get(state.lanes.l1, 0) * weights.lasso[variable])
    x = shrunk * get(by_column.inverses, variable)
    return clipped(x, weights.lower[variable], weights.upper[variable])


@inlined
def _step_of_constant(state: State, constant: int, begin: int, end: int) -> Any:
    """Return the constant's best step, if the dummies of a factor follow it.

    The slope in that step is piecewise linear, and Newton's method finds its root within a bracket.
    """
    weights = state.weights
    by_column = state.by_column
    total = get(by_column.curvatures, constant)
    least_curvature = total * (_SLACK / (end - begin))
    goal = get(state.lanes.goal, 0) * (_SLACK / weights.units[constant])
    step = filled(0)
    low = filled(-np.inf)
    high = filled(np.inf)
    for turn in range(_MOST_SEARCH_STEPS):
        slope = total * step
        curvature = total
        for variable in range(np.uintp(constant + begin), np.uintp(constant + end)):
            sums = get(by_column.sums, variable)
            x = _minimizer(state, variable, get(by_column.slopes, variable) + sums * step)
            slope += sums * (x - get(by_column.x, variable))
            is_free = (abs(x) > 0) & (x > weights.lower[variable]) & (x < weights.upper[variable])
            curvature -= where(is_free, sums * (sums * get(by_column.inverses, variable)), 0.0)
        is_open = abs(slope) > goal
        if not any_lane(is_open):
            break
        if turn == 0:
            goal = larger(goal, _SLACK * abs(slope))
        low = where(slope < 0, step, low)
        high = where(slope > 0, step, high)
        newton = step - slope / larger(curvature, least_curvature)
        in_bracket = where((newton >= low) & (newton <= high), newton, (low + high) * 0.5)
        step = where(is_open, in_bracket, step)
    return step


@subroutine
def _sweep(state: State, output: int) -> None:
    """Minimize over each block of one output in turn, and raise the lanes' violations."""
    columns = state.columns
    weights = state.weights
    by_column = state.by_column
    constant = output * len(columns.scale)
    row_weights = state.by_row.weights[output * columns.n_rows :]
    eta = state.by_row.eta[output * columns.n_rows :]
    total = get(by_column.curvatures, constant)
    inverse_total = get(by_column.inverses, constant)
    shift = get(by_column.x, constant)

    constant_slope = get(by_column.linear, constant) + total * shift
    for i in range(columns.n_rows):
        constant_slope += get(row_weights, i) * get(eta, i)
    step = -constant_slope * inverse_total
    shift += step
    violation = larger(get(state.lanes.violation, 0), abs(step) * total * weights.units[constant])

    for block in range(len(columns.blocks) - 1):
        begin = columns.blocks[np.uintp(block)]
        end = columns.blocks[np.uintp(block + 1)]
        for j in range(np.uintp(begin), np.uintp(end)):
            variable = np.uintp(constant) + j
            products = filled(0)
            if weights.lower[variable] < weights.upper[variable]:
                for at in entries(columns.begins, j):
                    row = columns.rows[at]
                    products += columns.data[at] * (get(row_weights, row) * get(eta, row))
            slope = get(by_column.linear, variable) + get(by_column.sums, variable) * shift
            put(by_column.slopes, variable, slope + columns.scale[j] * products)

        further = _step_of_constant(state, constant, begin, end) if end > begin + 1 else filled(0)
        constant_slope = total * further
        for j in range(np.uintp(begin), np.uintp(end)):
            variable = np.uintp(constant) + j
            sums = get(by_column.sums, variable)
            x = _minimizer(state, variable, get(by_column.slopes, variable) + sums * further)
            step = x - get(by_column.x, variable)
            put(by_column.x, variable, x)
            if any_lane(abs(step) > 0):
                unscaled = step * columns.scale[j]
                for at in entries(columns.begins, j):
                    add_to(eta, columns.rows[at], columns.data[at] * unscaled)
            constant_slope += sums * step
            ridge = get(state.lanes.l2, 0) * weights.ridge[variable]
            removed = step * (get(by_column.curvatures, variable) + ridge) + sums * further
            violation = larger(violation, abs(removed) * weights.units[variable])
        shift += further - constant_slope * inverse_total
    put(by_column.x, constant, shift)
    put(state.lanes.violation, 0, violation)


@subroutine
def _sweep_class(state: State, output: int) -> None:
    """Under softmax, a class feels its predictor less the mean of the other classes'."""
    n = state.columns.n_rows
    chances = state.by_row.chances[output * n :]
    eta = state.by_row.eta[output * n :]
    mean = state.by_row.mean
    constant = output * len(state.columns.scale)
    shift = get(state.by_column.x, constant)
    for i in range(n):
        add_to(mean, i, -get(chances, i) * get(eta, i))
        add_to(eta, i, -(get(mean, i) / (1.0 - get(chances, i)) + shift))
    _sweep(state, output)
    shift = get(state.by_column.x, constant)
    for i in range(n):
        add_to(eta, i, get(mean, i) / (1.0 - get(chances, i)) + shift)
        add_to(mean, i, get(chances, i) * get(eta, i))


@subroutine
def _shift_classes(state: State, j: int) -> None:
    """Take from a column in every class the number that makes its penalty least.

    Softmax cannot see that, so single steps would creep there. It is a median, of the coefficients
    and of the roots that the ridge gives between each two (Li and Osher 2009).
    """
    weights = state.weights
    x = state.by_column.x
    outputs = state.columns.outputs
    width = len(state.columns.scale)
    lowest = filled(-np.inf)
    highest = filled(np.inf)
    mean = filled(0)
    for variable in range(j, outputs * width, width):
        lowest = larger(lowest, get(x, variable) - weights.upper[np.uintp(variable)])
        highest = lesser(highest, get(x, variable) - weights.lower[np.uintp(variable)])
        mean += get(x, variable) * (1 / outputs)
    ridge = get(state.lanes.l2, 0) * (weights.ridge[j] * outputs)
    spacing = get(state.lanes.l1, 0) * weights.lasso[j] / (ridge + _TINY)
    best = mean - spacing * outputs
    for variable in range(j, outputs * width, width):
        below_less_above = filled(-outputs)
        for other in range(j, outputs * width, width):
            below_less_above += where(get(x, other) < get(x, variable), 2.0, 0.0)
        is_flat = (below_less_above == 0) & (ridge == 0)
        root = where(is_flat, 0.0, mean - spacing * below_less_above)
        best = larger(best, lesser(get(x, variable), root))
    best = clipped(best, lowest, highest)
    for variable in range(j, outputs * width, width):
        add_to(x, variable, -best)


@subroutine
def _along_move_in_rows(state: State) -> tuple[Any, Any]:
    """Return the slope and the curvature of the loss's quadratic part along the last move."""
    by_row = state.by_row
    n = state.columns.n_rows
    outputs = state.columns.outputs
    slope = curvature = filled(0)
    if outputs == 1:
        shift = get(state.by_column.x, 0)
        move_of_shift = shift - get(state.by_column.before, 0)
        for i in range(n):
            move = get(by_row.eta, i) - get(by_row.before, i) + move_of_shift
            weighted = get(by_row.weights, i) * move
            slope += weighted * (get(by_row.eta, i) + shift)
            curvature += weighted * move
        return slope, curvature
    for i in range(n):
        mean_move = filled(0)
        for at in range(i, outputs * n, n):
            mean_move += get(by_row.chances, at) * (get(by_row.eta, at) - get(by_row.before, at))
        for at in range(i, outputs * n, n):
            move = get(by_row.eta, at) - get(by_row.before, at) - mean_move
            weighted = get(by_row.weights, at) / (1.0 - get(by_row.chances, at)) * move
            slope += weighted * (get(by_row.eta, at) - get(by_row.mean, i))
            curvature += weighted * move
    return slope, curvature


@subroutine
def _momentum(state: State) -> Any:
    """Return how many times to repeat the last move."""
    by_column = state.by_column
    lanes = state.lanes
    slope, curvature = _along_move_in_rows(state)
    for variable in range(np.uintp(len(state.weights.lasso))):
        x = get(by_column.x, variable)
        move = x - get(by_column.before, variable)
        ridge = get(lanes.l2, 0) * state.weights.ridge[variable]
        threshold = get(lanes.l1, 0) * state.weights.lasso[variable]
        outward = where(x > 0, move, where(x < 0, -move, abs(move)))
        slope += (get(by_column.linear, variable) + ridge * x) * move + threshold * outward
        curvature += ridge * move * move
    # The move of a lane that has long been solved is only rounding error.
    is_moving = (curvature > 0) & (get(lanes.violation, 0) > _SLACK * get(lanes.goal, 0))
    return where(is_moving, clipped(-_OVERSHOOT * slope / curvature, 0.0, _MOST_MOMENTUM), 0.0)


@inlined
def _repeat_move(panel: Floats, before: Floats, at: int, momentum: Any) -> None:
    now = get(panel, at)
    put(panel, at, now + momentum * (now - get(before, at)))
    put(before, at, now)


@subroutine
def _extrapolate(state: State) -> None:
    by_row = state.by_row
    n = state.columns.n_rows
    outputs = state.columns.outputs
    momentum = _momentum(state)
    for variable in range(len(state.weights.lasso)):
        _repeat_move(state.by_column.x, state.by_column.before, variable, momentum)
    if outputs == 1:
        for i in range(n):
            _repeat_move(by_row.eta, by_row.before, i, momentum)
        return
    for i in range(n):
        mean = filled(0)
        for at in range(i, outputs * n, n):
            _repeat_move(by_row.eta, by_row.before, at, momentum)
            mean += get(by_row.chances, at) * get(by_row.eta, at)
        put(by_row.mean, i, mean)


@pinned
@in_place_kernel
def run(state: State, most: int) -> tuple[int, bool]:
    """Sweep until each lane is within its goal; return how often, and whether one is not."""
    give_up_turn()
    lanes = state.lanes
    count = 0
    is_far = True
    while is_far and count < most:
        has_swept = lanes.violation[0] < np.inf
        if has_swept:
            _extrapolate(state)
        put(lanes.violation, 0, filled(0))
        if state.columns.outputs == 1:
            _sweep(state, 0)
        else:
            for output in range(state.columns.outputs):
                _sweep_class(state, output)
            for j in range(1, len(state.columns.scale)):
                if state.weights.lasso[j] > 0:
                    _shift_classes(state, j)
        is_far = any_lane(get(lanes.violation, 0) > get(lanes.goal, 0))
        count += 1
    await_turn()
    return count, is_far
