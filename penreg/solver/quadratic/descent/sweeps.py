"""Cyclic coordinate descent on a weighted least squares problem, with momentum.

Source: the sweeps of Friedman, Hastie and Tibshirani (2010), section 3. A factor's dummies share no
row, so they are solved together with the constant; one by one, that would take a sweep for each
level. Those of a nested factor or an interaction are also solved with the dummy that they lie in.
Between sweeps, a line search goes on along the last move (Polyak 1964).

Invariant: a sweep ends at a point that is feasible and has exact zeros, and `eta` is the columns
times the steps, but for `Lanes.pending` or, under softmax, a shift of each row.
"""

from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Indices, Singles
from penreg.penalties.lasso import clipped
from penreg.simd.compiled import in_place_kernel, inlined, pinned, subroutine
from penreg.simd.panels import add_to, clear, entries, get, put
from penreg.simd.turns import await_turn, give_up_turn
from penreg.simd.vectors import any_lane, filled, larger, lesser, singles, where
from penreg.solver.quadratic.descent.across_classes import (
    chance_at,
    move_tied_classes,
    shift_classes,
)
from penreg.solver.quadratic.descent.state import HUGE, TINY, State

# A curvature that is found by subtraction keeps at least this share of what it was.
_LEAST_SHARE = 1e-6
# No column has less curvature than this share of the constant's.
_LEAST_CURVATURE = 1e-12
# A search for a leader's move ends at this share of its first slope, or of the goal.
_SLACK = 0.1
_MOST_SEARCH_STEPS = 12
# A goal shrinks with the share of the violation that the first sweep meets, down to this.
_LEAST_SHARE_MET = 0.05
# The line search compares squares, which in float32 drown at about this share of the first sweep's.
_REACHABLE_SHARE = 1e-3
# Exact line searches fall into cycles, as in steepest descent; going a little too far breaks those.
_OVERSHOOT = 1.3
# More would blow up the rounding error between `eta` and the steps.
_MOST_MOMENTUM = 2.0
# A look for the columns whose classes are tied costs half a sweep.
_SWEEPS_BETWEEN_LOOKS = 8


class _Leader(NamedTuple):
    """The objective in a move of a block's leader, while its members stay where they are."""

    #: Its value in their rows.
    height: Any
    curvature: Any
    slope_above: Any
    slope_below: Any
    to_zero: Any


@inlined
def _weight(state: State, row: Any) -> Any:
    return get(state.by_row.pairs, 2 * np.intp(row))


@inlined
def _eta(state: State, row: Any) -> Any:
    return get(state.by_row.pairs, 2 * np.intp(row) + 1)


@inlined
def _set_eta(state: State, row: Any, eta: Any) -> None:
    put(state.by_row.pairs, 2 * np.intp(row) + 1, eta)


@subroutine
def _find_curvatures(state: State, constant: int) -> None:
    """Sum those of one output in float64, as equal terms would all be rounded the same way."""
    columns = state.columns
    by_column = state.by_column
    total = filled(0)
    for i in range(columns.n_rows):
        total += filled(_weight(state, i))
    total = larger(total, TINY)
    inverse_total = 1.0 / total if columns.has_constant else filled(0)
    put(by_column.curvatures, constant, total)
    put(by_column.inverses, constant, inverse_total)
    for j in range(1, len(columns.means)):
        variable = constant + j
        if not state.variables.is_used[variable]:
            continue
        sums = squares = filled(0)
        for at in entries(columns.begins, j):
            weighted = columns.data[at] * filled(_weight(state, columns.rows[at]))
            sums += weighted
            squares += weighted * columns.data[at]
        curvature = larger(squares, _LEAST_CURVATURE * total)
        if j <= columns.n_alone:
            # The constant follows each of its steps.
            centred = curvature - sums * (sums * inverse_total)
            curvature = larger(centred, _LEAST_SHARE * curvature)
        put(by_column.sums, variable, sums)
        put(by_column.curvatures, variable, curvature)
        with_ridge = singles(curvature) + get(by_column.ridges, variable)
        put(by_column.inverses, variable, 1.0 / with_ridge)


@inlined
def _product(state: State, j: Any) -> Any:
    """Return a column times the weighted `eta`."""
    columns = state.columns
    product = singles(0)
    for at in entries(columns.begins, j):
        row = columns.rows[at]
        product += columns.data[at] * (_weight(state, row) * _eta(state, row))
    return product


@inlined
def _minimizer(state: State, variable: Any, change: Any) -> Any:
    """Return a variable's best step, given how much all steps have changed its slope."""
    by_column = state.by_column
    pull = get(by_column.curvatures, variable) * get(by_column.steps, variable) - change
    inverse = get(by_column.inverses, variable)
    if_above = (pull - get(by_column.slopes_above, variable)) * inverse
    if_below = (pull - get(by_column.slopes_below, variable)) * inverse
    step = clipped(get(by_column.to_zero, variable), if_above, if_below)
    if state.variables.has_bounds:
        step = clipped(step, get(by_column.to_lower, variable), get(by_column.to_upper, variable))
    return step


@inlined
def _add_to_eta(state: State, j: Any, move: Any) -> None:
    columns = state.columns
    for at in entries(columns.begins, j):
        row = columns.rows[at]
        _set_eta(state, row, _eta(state, row) + columns.data[at] * move)


@inlined
def _move(state: State, variable: Any, j: Any, change: Any) -> Any:
    """Move a variable to its minimizer, and return by how much."""
    step = _minimizer(state, variable, change)
    move = step - get(state.by_column.steps, variable)
    if any_lane(abs(move) > 0):
        put(state.by_column.steps, variable, step)
        _add_to_eta(state, j, move)
    return move


@inlined
def _slope_removed(state: State, variable: Any, move: Any) -> Any:
    by_column = state.by_column
    return move * (get(by_column.curvatures, variable) + get(by_column.ridges, variable))


@inlined
def _leader(state: State, constant: Any, j: Any, shift: Any) -> _Leader:
    by_column = state.by_column
    variable = constant + j
    curvature = get(by_column.curvatures, variable)
    if j == 0:
        # The constant is at its minimum already.
        return _Leader(np.float32(1), curvature, singles(0), singles(0), singles(0))
    step = get(by_column.steps, variable)
    ridge = get(by_column.ridges, variable)
    change = _product(state, j) + get(by_column.sums, variable) * shift + ridge * step
    return _Leader(
        height=state.columns.data[state.columns.begins[j]],
        curvature=curvature + ridge,
        slope_above=get(by_column.slopes_above, variable) + change,
        slope_below=get(by_column.slopes_below, variable) + change,
        to_zero=get(by_column.to_zero, variable) - step,
    )


@inlined
def _move_of_leader(state: State, constant: Any, leader: _Leader, members: Indices) -> Any:
    """Return the leader's best move, if the members follow it.

    The slope in that move is piecewise linear, and Newton's method finds its root within a bracket.
    """
    by_column = state.by_column
    least_curvature = leader.curvature * (_SLACK / len(members))
    goal = get(state.lanes.goal, 0) * _SLACK
    move = singles(0)
    low = singles(-np.inf)
    high = singles(np.inf)
    for turn in range(_MOST_SEARCH_STEPS):
        change = leader.curvature * move
        curvature = leader.curvature
        for j in members:
            variable = constant + j
            shared = get(by_column.sums, variable) * leader.height
            step = _minimizer(state, variable, get(by_column.changes, variable) + shared * move)
            change += shared * (step - get(by_column.steps, variable))
            is_held = step == get(by_column.to_zero, variable)
            if state.variables.has_bounds:
                is_held = is_held | (step == get(by_column.to_lower, variable))
                is_held = is_held | (step == get(by_column.to_upper, variable))
            curvature -= where(is_held, 0.0, shared * (shared * get(by_column.inverses, variable)))
        curvature = larger(curvature, least_curvature)
        if_above = move - (leader.slope_above + change) / curvature
        if_below = move - (leader.slope_below + change) / curvature
        newton = clipped(leader.to_zero, if_above, if_below)
        slope = (move - newton) * curvature
        is_open = abs(slope) > goal
        if not any_lane(is_open):
            break
        if turn == 0:
            goal = larger(goal, _SLACK * abs(slope))
        low = where(slope < 0, move, low)
        high = where(slope > 0, move, high)
        in_bracket = where((newton >= low) & (newton <= high), newton, (low + high) * 0.5)
        move = where(is_open, in_bracket, move)
    return move


@inlined
def _solve_block(state: State, constant: Any, block: int, shift: Any) -> Any:
    """Minimize over a block and its leader, and then the constant; return the new `shift`."""
    by_column = state.by_column
    is_used, units, _ = state.variables
    leaders, begins, all_members = state.blocks
    members = all_members[begins[block] : begins[block + 1]]
    for j in members:
        variable = constant + j
        if is_used[variable]:
            change = _product(state, j) + get(by_column.sums, variable) * shift
            put(by_column.changes, variable, change)
    leading = leaders[block]
    leader = _leader(state, constant, leading, shift)
    lead = _move_of_leader(state, constant, leader, members)

    constant_slope = singles(0)
    if leading > 0:
        add_to(by_column.steps, constant + leading, lead)
        _add_to_eta(state, leading, lead)
        constant_slope = get(by_column.sums, constant + leading) * lead
    violation = get(state.lanes.violation, 0)
    for j in members:
        variable = constant + j
        sums = get(by_column.sums, variable)
        by_leader = sums * (lead * leader.height)
        move = _move(state, variable, j, get(by_column.changes, variable) + by_leader)
        constant_slope += sums * move
        removed = _slope_removed(state, variable, move) + by_leader
        violation = larger(violation, abs(removed) * units[np.uintp(variable)])
    put(state.lanes.violation, 0, violation)
    return shift - constant_slope * get(by_column.inverses, constant)


@subroutine
def _sweep(state: State, constant: int, weighted_eta: Any) -> Any:
    """Minimize over each column or block of one output in turn; return the constant's move.

    `eta` lacks that move. `weighted_eta` is its sum over the rows.
    """
    by_column = state.by_column
    is_used, units, _ = state.variables
    inverse_total = get(by_column.inverses, constant)
    shift = -(get(by_column.slopes_above, constant) + weighted_eta) * inverse_total
    violation = abs(shift) * get(by_column.curvatures, constant)
    for j in range(1, 1 + state.columns.n_alone):
        variable = constant + j
        if is_used[np.uintp(variable)]:
            sums = get(by_column.sums, variable)
            move = _move(state, variable, j, _product(state, j) + sums * shift)
            shift -= move * (sums * inverse_total)
            removed = _slope_removed(state, variable, move)
            violation = larger(violation, abs(removed) * units[np.uintp(variable)])
    put(state.lanes.violation, 0, larger(violation, get(state.lanes.violation, 0)))
    for block in range(len(state.blocks.leaders)):
        leading = state.blocks.leaders[block]
        if leading == 0 or is_used[constant + leading]:
            shift = _solve_block(state, constant, block, shift)
    add_to(by_column.steps, constant, shift)
    return shift


@subroutine
def _sweep_class(state: State, output: int, is_first: bool) -> None:
    """Under softmax, a class feels its predictor less the mean of the other classes'."""
    n = state.columns.n_rows
    first = output * n
    _, eta, mean, weights = state.classes
    weighted_eta = singles(0)
    for i in range(n):
        chance, of_others = chance_at(state, first + i)
        weight = weights[np.uintp(i)] * chance * of_others
        felt = (get(eta, first + i) - get(mean, i)) / of_others
        put(state.by_row.pairs, 2 * i, weight)
        _set_eta(state, i, felt)
        weighted_eta += weight * felt
    constant = output * len(state.columns.means)
    if is_first:
        _find_curvatures(state, constant)
    shift = _sweep(state, constant, weighted_eta)
    for i in range(n):
        chance, of_others = chance_at(state, first + i)
        felt_before = (get(eta, first + i) - get(mean, i)) / of_others
        move = (_eta(state, i) - felt_before) + shift
        add_to(eta, first + i, move)
        add_to(mean, i, chance * move)


@inlined
def _along_move_of_one(state: State) -> tuple[Any, Any]:
    """Return the slope and the curvature of the loss's quadratic part along the last move."""
    pending = get(state.lanes.pending, 0)
    slope = curvature = singles(0)
    for i in range(state.columns.n_rows):
        now = _eta(state, i) + pending
        move = now - get(state.by_row.before, i)
        weighted = _weight(state, i) * move
        slope += weighted * now
        curvature += weighted * move
    return slope, curvature


@inlined
def _along_move_of_classes(state: State) -> tuple[Any, Any]:
    """Do the same under softmax, and centre each row's `eta`."""
    _, eta, mean, weights = state.classes
    n = state.columns.n_rows
    slope = curvature = singles(0)
    for i in range(n):
        # A class that is nearly certain has a tiny `eta`, which needs the mean to more digits.
        rest_of_mean = singles(0)
        for output in range(state.columns.outputs):
            at = output * n + i
            rest_of_mean += chance_at(state, at)[0] * (get(eta, at) - get(mean, i))
        row_slope = row_curvature = singles(0)
        for output in range(state.columns.outputs):
            at = output * n + i
            now = (get(eta, at) - get(mean, i)) - rest_of_mean
            put(eta, at, now)
            move = now - get(state.by_row.before, at)
            weighted = chance_at(state, at)[0] * move
            row_slope += weighted * now
            row_curvature += weighted * move
        put(mean, i, singles(0))
        slope += weights[np.uintp(i)] * row_slope
        curvature += weights[np.uintp(i)] * row_curvature
    return slope, curvature


@subroutine
def _momentum(state: State) -> Any:
    """Return how many times to repeat the last move."""
    by_column = state.by_column
    lanes = state.lanes
    if state.columns.outputs == 1:
        slope, curvature = _along_move_of_one(state)
    else:
        slope, curvature = _along_move_of_classes(state)
    for variable in range(np.uintp(len(state.variables.units))):
        step = get(by_column.steps, variable)
        move = step - get(by_column.before, variable)
        to_zero = get(by_column.to_zero, variable)
        is_above = (step > to_zero) | ((step == to_zero) & (move > 0))
        linear = where(
            is_above, get(by_column.slopes_above, variable), get(by_column.slopes_below, variable)
        )
        ridge = get(by_column.ridges, variable)
        slope += (linear + ridge * step) * move
        curvature += ridge * move * move
    # The move of a lane that has long been solved is only rounding error.
    is_moving = (curvature > 0) & (get(lanes.violation, 0) > _SLACK * get(lanes.goal, 0))
    return where(is_moving, clipped(-_OVERSHOOT * slope / curvature, 0.0, _MOST_MOMENTUM), 0.0)


@inlined
def _ahead(before: Singles, at: int, now: Any, momentum: Any) -> Any:
    """Return where the last move leads if it goes on, and note where it ended."""
    ahead = now + momentum * (now - get(before, at))
    put(before, at, now)
    return ahead


@subroutine
def _extrapolate(state: State) -> Any:
    """Go on along the last move. With one output, return the sum of the weighted `eta`."""
    steps = state.by_column.steps
    n = state.columns.n_rows
    momentum = _momentum(state)
    for at in range(len(state.variables.units)):
        put(steps, at, _ahead(state.by_column.before, at, get(steps, at), momentum))
    weighted_eta = singles(0)
    if state.columns.outputs > 1:
        eta = state.classes.eta
        for at in range(state.columns.outputs * n):
            put(eta, at, _ahead(state.by_row.before, at, get(eta, at), momentum))
        return weighted_eta
    pending = get(state.lanes.pending, 0)
    for i in range(n):
        ahead = _ahead(state.by_row.before, i, _eta(state, i) + pending, momentum)
        _set_eta(state, i, ahead)
        weighted_eta += _weight(state, i) * ahead
    return weighted_eta


@subroutine
def _go_to_centre(state: State) -> None:
    clear(state.by_column.steps)
    clear(state.by_column.before)
    clear(state.by_row.before)
    clear(state.classes.eta)
    clear(state.classes.mean)
    for i in range(state.columns.n_rows):
        _set_eta(state, i, singles(0))


@subroutine
def _move_across_classes(state: State, n_sweeps: int) -> None:
    # Early on, long moves along flat lines would only take the model far from the loss.
    is_creeping = n_sweeps >= _SWEEPS_BETWEEN_LOOKS
    for j in range(1, len(state.columns.means)):
        shift_classes(state, j)
        if is_creeping and (state.is_tied[j] or n_sweeps % _SWEEPS_BETWEEN_LOOKS == 0):
            state.is_tied[j] = move_tied_classes(state, j)


@pinned
@in_place_kernel
def run(state: State, n_done: int, most: int) -> tuple[int, bool]:
    """Sweep until each lane is within its goal; return how often, and whether one is not."""
    give_up_turn()
    lanes = state.lanes
    count = 0
    is_far = True
    while is_far and count < most:
        is_first = lanes.violation[0] == np.inf
        weighted_eta = singles(0)
        if is_first:
            _go_to_centre(state)
        else:
            weighted_eta = _extrapolate(state)
        put(lanes.violation, 0, singles(0))
        if state.columns.outputs == 1:
            if is_first:
                _find_curvatures(state, 0)
            put(lanes.pending, 0, _sweep(state, 0, weighted_eta))
        else:
            for output in range(state.columns.outputs):
                _sweep_class(state, output, is_first)
            _move_across_classes(state, n_done + count + 1)
        violation = lesser(get(lanes.violation, 0), HUGE)
        put(lanes.violation, 0, violation)
        if is_first:
            # Where columns nearly repeat, a sweep meets less of a violation than it leaves behind.
            goal = get(lanes.goal, 0) * clipped(violation, _LEAST_SHARE_MET, 1.0)
            put(lanes.goal, 0, larger(goal, _REACHABLE_SHARE * violation))
        is_far = any_lane(violation > get(lanes.goal, 0))
        count += 1
    await_turn()
    return count, is_far
