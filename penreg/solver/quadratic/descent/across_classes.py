"""Under softmax, move one column in several classes at once, where single steps would creep.

Invariant: as for the sweeps.
"""

from typing import Any, NamedTuple

import numpy as np

from penreg.penalties.lasso import clipped
from penreg.simd.compiled import inlined, subroutine
from penreg.simd.panels import add_to, entries, get, put
from penreg.simd.vectors import any_lane, larger, lesser, singles, where
from penreg.solver.quadratic.descent.state import TINY, State

# Classes are tied if together they have less than this share of their own curvatures.
_SHARE_IF_TIED = 0.25
# 1 less a sum of chances has lost its digits below this.
_LEAST_CHANCE = 1e-6


class _Line(NamedTuple):
    """The objective in a common move of a column's nonzero coefficients."""

    slope: Any
    curvature: Any
    #: The sum of the curvatures that each has alone.
    own_curvatures: Any
    #: The moves at which one meets 0 or a bound.
    lowest: Any
    highest: Any
    count: Any


@inlined
def chance_at(state: State, at: Any) -> tuple[Any, Any]:
    """Return a class's probability, and that of all others."""
    stored = get(state.classes.chances, at)
    return where(stored > 0, stored, stored + 1.0), where(stored > 0, 1.0 - stored, -stored)


@subroutine
def shift_classes(state: State, j: int) -> None:
    """Take from a column in every class the number that makes its penalty least.

    Softmax cannot see that, so single steps would creep there. Between two neighbouring
    coefficients, the penalty's slope in that number is linear, and has a root. The best number is a
    median of the coefficients and those roots (Li and Osher 2009).
    """
    by_column = state.by_column
    steps = by_column.steps
    to_zero = by_column.to_zero
    outputs = state.columns.outputs
    width = len(state.columns.means)
    variables = range(j, outputs * width, width)
    ridge = get(by_column.ridges, j)
    lowest = singles(-np.inf)
    highest = singles(np.inf)
    # The loss's slopes add up to 0. Unlike the coefficients, these keep the digits of a step.
    of_ridge = if_all_below = singles(0)
    for variable in variables:
        if not state.variables.is_used[variable]:
            return
        of_ridge += ridge * get(steps, variable)
        if_all_below += get(by_column.slopes_below, variable)
        if state.variables.has_bounds:
            lowest = larger(lowest, get(steps, variable) - get(by_column.to_upper, variable))
            highest = lesser(highest, get(steps, variable) - get(by_column.to_lower, variable))
    inverse = 1.0 / (ridge * outputs + TINY)
    best = (if_all_below + of_ridge) * inverse
    for variable in variables:
        x = get(steps, variable) - get(to_zero, variable)
        slope = of_ridge
        below_less_above = singles(-outputs)
        for other in variables:
            is_below = get(steps, other) - get(to_zero, other) < x
            slope += where(
                is_below, get(by_column.slopes_below, other), get(by_column.slopes_above, other)
            )
            below_less_above += where(is_below, singles(2), 0.0)
        # With as many classes below as above, a lasso has no slope here.
        is_flat = (below_less_above == 0) & (ridge == 0)
        best = larger(best, lesser(x, where(is_flat, 0.0, slope * inverse)))
    has_norm = get(by_column.slopes_above, j) > get(by_column.slopes_below, j)
    best = where(has_norm | (ridge > 0), best, 0.0)
    best = clipped(best, lowest, highest)
    for variable in variables:
        is_emptied = get(steps, variable) - get(to_zero, variable) == best
        put(steps, variable, where(is_emptied, get(to_zero, variable), get(steps, variable) - best))


@inlined
def _is_nonzero(state: State, variable: int) -> Any:
    return abs(get(state.by_column.steps, variable) - get(state.by_column.to_zero, variable)) > 0


@inlined
def _line_without_rows(state: State, j: int) -> _Line:
    """Return the line as the centre's slopes and the penalty make it."""
    by_column = state.by_column
    width = len(state.columns.means)
    slope = own_curvatures = count = singles(0)
    curvature = singles(TINY)
    lowest = singles(-np.inf)
    highest = singles(np.inf)
    for variable in range(j, state.columns.outputs * width, width):
        if not state.variables.is_used[variable]:
            continue
        step = get(by_column.steps, variable)
        to_zero = get(by_column.to_zero, variable) - step
        is_above = to_zero < 0
        is_nonzero = _is_nonzero(state, variable)
        ridge = get(by_column.ridges, variable)
        at_centre = where(
            is_above, get(by_column.slopes_above, variable), get(by_column.slopes_below, variable)
        )
        slope += where(is_nonzero, at_centre + ridge * step, 0.0)
        curvature += where(is_nonzero, ridge, 0.0)
        own_curvatures += where(is_nonzero, ridge + get(by_column.curvatures, variable), 0.0)
        count += where(is_nonzero, singles(1), 0.0)
        down = where(is_above, to_zero, get(by_column.to_lower, variable) - step)
        up = where(is_above, get(by_column.to_upper, variable) - step, to_zero)
        lowest = where(is_nonzero, larger(lowest, down), lowest)
        highest = where(is_nonzero, lesser(highest, up), highest)
    return _Line(slope, curvature, own_curvatures, lowest, highest, count)


@inlined
def _of_rows(state: State, j: int) -> tuple[Any, Any]:
    """Return what the rows add to the line's slope and curvature.

    Both are taken from the classes that stay at 0, whose tiny chances keep their digits.
    """
    columns = state.columns
    _, eta, mean, weights = state.classes
    slope = curvature = singles(0)
    for at in entries(columns.begins, j):
        i = np.intp(columns.rows[at])
        staying = change = singles(0)
        for output in range(columns.outputs):
            place = output * columns.n_rows + i
            is_moving = _is_nonzero(state, output * len(columns.means) + j)
            chance = where(is_moving, 0.0, chance_at(state, place)[0])
            staying += chance
            change += chance * (get(eta, place) - get(mean, i))
        weighted = columns.data[at] * weights[np.uintp(i)]
        slope -= weighted * change
        curvature += weighted * columns.data[at] * staying * larger(1.0 - staying, _LEAST_CHANCE)
    return slope, curvature


@subroutine
def move_tied_classes(state: State, j: int) -> bool:
    """Move a column's nonzero coefficients together if they are tied; return whether they are.

    They are where its few rows have none of the other classes. The loss is then nearly flat in a
    common move, and steep in each coefficient alone.
    """
    columns = state.columns
    line = _line_without_rows(state, j)
    is_tied = (line.count > 1) & (line.count < columns.outputs)
    if not any_lane(is_tied):
        return False
    slope, curvature = _of_rows(state, j)
    curvature += line.curvature
    is_tied = is_tied & (curvature < _SHARE_IF_TIED * line.own_curvatures)
    if not any_lane(is_tied):
        return False

    best = clipped(-(slope + line.slope) / curvature, line.lowest, line.highest)
    _, eta, mean, _ = state.classes
    for output in range(columns.outputs):
        variable = output * len(columns.means) + j
        move = where(is_tied & _is_nonzero(state, variable), best, 0.0)
        step = get(state.by_column.steps, variable)
        to_zero = get(state.by_column.to_zero, variable)
        put(state.by_column.steps, variable, where(move == to_zero - step, to_zero, step + move))
        for at in entries(columns.begins, j):
            i = np.intp(columns.rows[at])
            place = output * columns.n_rows + i
            add_to(eta, place, columns.data[at] * move)
            add_to(mean, i, chance_at(state, place)[0] * (columns.data[at] * move))
    return True
