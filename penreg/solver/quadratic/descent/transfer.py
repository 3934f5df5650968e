"""The way from the Newton loop's points to the scaled steps of coordinate descent, and back."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from penreg.arrays import Floats, Indices, Singles
from penreg.penalties.lasso import clipped
from penreg.penalties.weights import Weights
from penreg.simd.compiled import (
    ANY_MATRIX,
    OUT_SINGLES,
    in_place_kernel,
    inlined,
    kernel_for,
    pinned,
)
from penreg.simd.panels import add_to, get, new_panels, put, read_panel
from penreg.simd.vectors import LANES, filled, larger, lesser, singles, where
from penreg.solver.quadratic.descent.state import HUGE, State
from penreg.solver.quadratic.model import Task

# Smaller weights would lead to subnormal numbers, which are slow.
_LEAST_WEIGHT = 1e-16
_ROWS_AT_ONCE = 128


class Frame(NamedTuple):
    """What the steps are measured from, in float64."""

    #: Where each of the loss's variables is in the panels.
    places: Indices
    weights: Weights
    #: Panels in the order of the state's.
    centres: Floats
    gradients: Floats
    #: Rows of lanes. A slope of 1 in the state stands for `slope_units`.
    l1: Floats
    l2: Floats
    slope_units: Floats


@kernel_for(ANY_MATRIX, types.float64, types.boolean, OUT_SINGLES)
def read_weights(weights: Floats, unit: float, are_chances: bool, out: Singles) -> None:
    """Put up to eight rows of weights in `ByRow.pairs`, or else in `Classes.chances`."""
    spare = new_panels(1, _ROWS_AT_ONCE)[0]
    for begin in range(0, weights.shape[1], _ROWS_AT_ONCE):
        some = weights[:, begin : begin + _ROWS_AT_ONCE].T
        read_panel(some, 0, spare)
        for i in range(len(some)):
            weight = larger(get(spare, i) * (1 / unit), _LEAST_WEIGHT)
            if are_chances:
                less_one = lesser(weight - 1.0, -_LEAST_WEIGHT)
                put(out, begin + i, where(weight > 0.5, less_one, weight))
            else:
                put(out, 2 * (begin + i), weight)


@inlined
def _put_clipped(panel: Singles, place: int, values: Any) -> None:
    put(panel, place, clipped(values, -HUGE, HUGE))


@inlined
def _read_lanes(frame: Frame, task: Task, first: int, count: int) -> None:
    """A lane without a lambda gets a problem that is solved already."""
    for lane in range(LANES):
        row = first + min(lane, count - 1)
        presence = 1.0 if lane < count else 0.0
        frame.l1[lane] = task.strengths.l1[row]
        frame.l2[lane] = task.strengths.l2[row]
        frame.slope_units[lane] = task.violations[row] / frame.weights.units[0]
        for j in range(len(frame.places)):
            place = np.uintp(frame.places[j])
            frame.centres[place, lane] = presence * task.centres[row, j]
            frame.gradients[place, lane] = presence * task.gradients[row, j]


@pinned
@in_place_kernel
def start(
    state: State, frame: Frame, task: Task, first: int, count: int, weight_unit: float
) -> None:
    """Pose the problems of `count` rows of a task. A row weight of 1 stands for `weight_unit`."""
    _read_lanes(frame, task, first, count)
    by_column = state.by_column
    weights = frame.weights
    width = len(state.columns.means)
    per_slope = 1.0 / get(frame.slope_units, 0)
    per_step = per_slope * weight_unit
    for j in range(len(frame.places)):
        place = frame.places[j]
        output, column = divmod(np.uint32(place), np.uint32(width))
        centre = get(frame.centres, place)
        ridge = get(frame.l2, 0) * weights.ridge[j]
        threshold = get(frame.l1, 0) * weights.lasso[j]
        of_constant = get(frame.gradients, np.intp(output) * width)
        slope = get(frame.gradients, place) + state.columns.means[column] * of_constant
        slope += ridge * centre
        _put_clipped(by_column.slopes_above, place, (slope + threshold) * per_slope)
        _put_clipped(by_column.slopes_below, place, (slope - threshold) * per_slope)
        _put_clipped(by_column.ridges, place, ridge * (1 / weight_unit))
        _put_clipped(by_column.to_zero, place, -centre * per_step)
        _put_clipped(by_column.to_lower, place, (weights.lower[j] - centre) * per_step)
        _put_clipped(by_column.to_upper, place, (weights.upper[j] - centre) * per_step)
    put(state.lanes.violation, 0, singles(np.inf))


@pinned
@in_place_kernel
def finish(state: State, frame: Frame, trials: Floats, weight_unit: float) -> None:
    """Fill `trials` with the points that have been reached, exactly at 0 and at the bounds."""
    by_column = state.by_column
    weights = frame.weights
    width = len(state.columns.means)
    step_unit = get(frame.slope_units, 0) * (1 / weight_unit)
    points = frame.centres
    for constant in range(0, state.columns.outputs * width, width):
        of_means = filled(0)
        for column in range(1, width):
            of_means += state.columns.means[column] * filled(
                get(by_column.steps, constant + column)
            )
        add_to(points, constant, step_unit * of_means)
    for j in range(len(frame.places)):
        place = frame.places[j]
        step = get(by_column.steps, place)
        x = get(points, place) + step_unit * filled(step)
        x = where(step <= get(by_column.to_lower, place), weights.lower[j], x)
        x = where(step >= get(by_column.to_upper, place), weights.upper[j], x)
        if weights.lasso[j] > 0:
            x = where(step == get(by_column.to_zero, place), 0.0, x)
        put(points, place, clipped(x, weights.lower[j], weights.upper[j]))
    for lane in range(len(trials)):
        for j in range(len(frame.places)):
            trials[lane, j] = points[np.uintp(frame.places[j]), lane]
