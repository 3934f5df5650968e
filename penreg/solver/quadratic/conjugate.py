"""Conjugate proximal gradient steps on a penalized quadratic, for a lambda in each lane.

Source: proximal gradient steps (Parikh and Boyd 2014), accelerated by a search in a plane as in
Narkiss and Zibulevsky (2005).

A proximal step leads from a centre to a trial. The next centre is the best point in the plane of
that step and the last move between centres, so where the penalty is smooth this is the method of
conjugate gradients. All it asks of the Hessian is one product a step.

Invariant: the best point is a proximal step's result, so it is feasible and has exact zeros, and
its objective is never above the first point's.

To keep a step's data in cache, two panels change roles within `_advance`:

    after                   `step` holds           `step_change` holds
    the source's product    trial - centre         the Hessian times that
    `_pose_proximal_step`   the next centre        the proximal step's linear term
    `_centres_to_steps`     next trial - centre    nothing
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.penalties.group import first_of, members
from penreg.penalties.sweeps import evaluate, has_groups, is_curved
from penreg.penalties.weights import Sweep
from penreg.simd.compiled import (
    OUT_MATRIX,
    Function,
    call,
    in_place_kernel,
    inlined,
    pinned,
    routine,
)
from penreg.simd.panels import clear, get, put, read_panel
from penreg.simd.turns import await_turn, give_up_turn
from penreg.simd.vectors import any_lane, filled, larger, where
from penreg.solver.losses.sources import Source, Step
from penreg.solver.quadratic.low_rank import LowRank, correct_step, fill_rest_of_change
from penreg.solver.quadratic.state import STATE, Panels, State

# A move adds no direction to a step if less than this share of its curvature is its own.
_LEAST_NEW_SHARE = 1e-3
# The Lipschitz estimate falls by at most this factor a step, and rises by this after a failure.
_FASTEST_FALL = 0.7
_RISE_AFTER_FAILURE = 4.0
_ROUNDING = 1e-14
# A concave penalty is the difference of far larger numbers. So a trial with a smaller violation
# may rise by this share of it.
_ROUNDING_IF_CONCAVE = 1e-10


class _Plane(NamedTuple):
    """The objective's slopes and curvatures at the trial, along the step and the last move."""

    step_slope: Any
    move_slope: Any
    step_step: Any
    step_move: Any
    move_move: Any


class _Decision(NamedTuple):
    """Whether the trial is kept, and how many steps and moves back from it the next centre lies."""

    is_kept: Any
    #: If not, the next centre is the best point itself, and the last move is forgotten.
    goes_on: Any
    steps_back: Any
    moves_back: Any


@inlined
def _variables(state: State, group: int, is_grouped: bool) -> Any:
    """With `is_grouped` a constant, the compiler drops a lasso's loop over one variable."""
    if is_grouped:
        return members(state.weights, group)
    return range(np.uintp(group), np.uintp(group + 1))


@inlined
def _first(state: State, group: int, is_grouped: bool) -> Any:
    return first_of(state.weights, group) if is_grouped else np.uintp(group)


@inlined
def _evaluate_trial(state: State) -> Any:
    """Evaluate the penalty at the trial; return how far the loss has risen from the best point."""
    panels = state.panels
    twice_rise = filled(0)
    for j in range(len(state.weights.lasso)):
        gradient = get(panels.centre_gradient, j) + get(panels.step_change, j)
        way = get(panels.trial, j) - get(panels.point, j)
        twice_rise += (gradient + get(panels.gradient, j)) * way
        put(state.sweep.slopes, j, gradient)
    evaluate(state.weights, state.addresses, state.lanes.l2, state.sweep)
    return twice_rise * 0.5


@inlined
def _measure_plane(state: State, is_grouped: bool) -> _Plane:
    panels = state.panels
    sweep = state.sweep
    step_slope = move_slope = step_step = step_move = move_move = filled(0)
    for group in range(len(state.weights.starts) - 1):
        ridge = state.weights.ridge[_first(state, group, is_grouped)]
        isotropic = get(state.lanes.l2, 0) * ridge
        if is_curved(state.weights, state.addresses):
            isotropic += get(sweep.isotropic, group)
        step_outward = move_outward = filled(0)
        for j in _variables(state, group, is_grouped):
            step = get(panels.step, j)
            move = get(panels.move, j)
            step_change = get(panels.step_change, j) + isotropic * step
            step_slope += get(sweep.slopes, j) * step
            move_slope += get(sweep.slopes, j) * move
            step_step += step * step_change
            step_move += move * step_change
            move_move += move * (get(panels.move_change, j) + isotropic * move)
            step_outward += get(panels.trial, j) * step
            move_outward += get(panels.trial, j) * move
        if is_grouped:
            radial = get(sweep.radial, group)
            step_step += radial * step_outward * step_outward
            step_move += radial * step_outward * move_outward
            move_move += radial * move_outward * move_outward
    return _Plane(step_slope, move_slope, step_step, step_move, move_move)


@inlined
def _update_lipschitz(state: State, change: Floats, is_grouped: bool) -> Any:
    """Estimate it from the step and its `change`, as Barzilai and Borwein (1988) do.

    Return the lanes in which that change can be believed.
    """
    panels = state.panels
    along = squares = filled(0)
    for group in range(len(state.weights.starts) - 1):
        inverse_diagonal = 1 / state.diagonal[np.uintp(group)]
        for j in _variables(state, group, is_grouped):
            along += get(panels.step, j) * get(change, j)
            felt = where(get(panels.trial, j) == 0, 0.0, get(change, j))
            squares += felt * felt * inverse_diagonal
    before = get(state.lanes.lipschitz, 0)
    is_sound = (along > 0) & (squares > 0) & (squares < np.inf)
    measured = where(is_sound, squares / along, before)
    is_exact = (get(state.lanes.is_restarted, 0) > 0) | (get(state.lanes.violation, 0) == np.inf)
    is_believed = is_exact | (measured <= get(state.lanes.fastest_rise, 0) * before)
    estimate = larger(measured, _FASTEST_FALL * before)
    put(state.lanes.lipschitz, 0, where(is_believed, estimate, before))
    return is_believed


@inlined
def _best_in_plane(plane: _Plane, is_concave: bool) -> tuple[Any, Any]:
    """Return how many steps and moves back the minimum lies. A move that adds nothing is left."""
    inverse = where(plane.step_step > 0, 1.0 / plane.step_step, 0.0)
    own_curvature = plane.move_move - plane.step_move * (plane.step_move * inverse)
    own_slope = plane.move_slope - plane.step_move * (plane.step_slope * inverse)
    is_new = own_curvature > _LEAST_NEW_SHARE * abs(plane.move_move)
    moves_back = where(is_new, own_slope / own_curvature, 0.0)
    if is_concave:
        # Where the objective curves down there is no minimum, so keep going.
        moves_back = where(
            (own_curvature < -_LEAST_NEW_SHARE * abs(plane.move_move)) & (own_slope < 0),
            -1.0,
            moves_back,
        )
    steps_back = (plane.step_slope - plane.step_move * moves_back) * inverse
    if is_concave:
        steps_back = where((plane.step_step < 0) & (plane.step_slope < 0), -1.0, steps_back)
    return steps_back, moves_back


@inlined
def _accept_or_reject(state: State, loss_rise: Any) -> Any:
    """Return the lanes that keep their trial, and note that in `state.lanes`."""
    lanes = state.lanes
    penalty = get(state.sweep.values, 0)
    violation_before = get(lanes.violation, 0)
    slack = get(lanes.slack, 0)
    rise = loss_rise + (penalty - get(lanes.penalty, 0))
    is_open = violation_before > get(lanes.goal, 0)
    is_first = violation_before == np.inf
    rounding = filled(_ROUNDING)
    if state.addresses.remainder:
        is_closer = get(state.sweep.violations, 0) < violation_before
        rounding = where(is_closer, _ROUNDING_IF_CONCAVE, rounding)
    is_kept = is_open & ((rise <= slack + rounding * penalty) | is_first)
    put(lanes.violation, 0, where(is_kept, get(state.sweep.violations, 0), violation_before))
    put(lanes.penalty, 0, where(is_kept, penalty, get(lanes.penalty, 0)))
    put(lanes.slack, 0, where(is_kept, where(is_first, slack, (slack - rise) * 0.5), slack))

    # A step from the best point itself can fail only by being too long.
    was_restarted = is_open & (get(lanes.is_restarted, 0) > 0)
    growth = where(is_kept, 1.0, where(was_restarted, _RISE_AFTER_FAILURE, 1.0))
    put(lanes.lipschitz, 0, get(lanes.lipschitz, 0) * growth)
    return is_kept


@inlined
def _move_to_centre(panels: Panels, j: int, decision: _Decision) -> Any:
    """Put a variable's next centre in place of its step; return its product with the best point."""
    is_kept, goes_on, steps_back, moves_back = decision
    step = get(panels.step, j)
    change = get(panels.step_change, j)
    point = where(is_kept, get(panels.trial, j), get(panels.point, j))
    gradient = where(is_kept, get(panels.centre_gradient, j) + change, get(panels.gradient, j))
    back = where(goes_on, steps_back * step + moves_back * get(panels.move, j), 0.0)
    back_change = where(goes_on, steps_back * change + moves_back * get(panels.move_change, j), 0.0)
    put(panels.point, j, point)
    put(panels.gradient, j, gradient)
    put(panels.centre_gradient, j, gradient - back_change)
    put(panels.move, j, where(goes_on, step - back, 0.0))
    put(panels.move_change, j, where(goes_on, change - back_change, 0.0))
    put(panels.step, j, point - back)
    return point * (point - back)


@inlined
def _pose_proximal_step(state: State, decision: _Decision, is_grouped: bool) -> None:
    panels = state.panels
    weights = state.weights
    for group in range(len(weights.starts) - 1):
        first = _first(state, group, is_grouped)
        curvature = get(state.lanes.lipschitz, 0) * state.diagonal[np.uintp(group)]
        ridge = get(state.lanes.l2, 0) * weights.ridge[first]
        put(state.proximal.curvatures, group, curvature + ridge)
        agreement = filled(0)
        for j in _variables(state, group, is_grouped):
            agreement += _move_to_centre(panels, j, decision)
        # A centre that has crossed 0 is put back there: the plane knows nothing of the threshold.
        is_smooth = get(state.lanes.l1, 0) * weights.lasso[first] == 0
        for j in _variables(state, group, is_grouped):
            if is_grouped and state.selects_within_groups:
                agreement = get(panels.point, j) * get(panels.step, j)
            centre = where((agreement > 0) | is_smooth, get(panels.step, j), 0.0)
            put(state.proximal.linear, j, get(panels.centre_gradient, j) - curvature * centre)


@inlined
def _add_tangent_at_centre(state: State) -> None:
    """A concave remainder enters the proximal step by its gradient."""
    sweep = state.sweep
    at_centre = Sweep(
        l1=sweep.l1,
        points=state.panels.step,
        slopes=state.proximal.linear,
        isotropic=sweep.isotropic,
        radial=sweep.radial,
        values=sweep.values,
        violations=sweep.violations,
        scratch=sweep.scratch,
    )
    call(state.addresses.add_remainder, (state.addresses.remainder, state.weights, at_centre))


@inlined
def _judge_and_pose(state: State, change: Floats, is_grouped: bool) -> None:
    is_believed = _update_lipschitz(state, change, is_grouped)
    loss_rise = _evaluate_trial(state)
    plane = _measure_plane(state, is_grouped)
    steps_back, moves_back = _best_in_plane(plane, state.addresses.remainder != 0)
    is_kept = _accept_or_reject(state, loss_rise)
    goes_on = is_kept & is_believed
    put(state.lanes.is_restarted, 0, where(goes_on, 0.0, 1.0))
    _pose_proximal_step(state, _Decision(is_kept, goes_on, steps_back, moves_back), is_grouped)


@routine(STATE, OUT_MATRIX)
def _advance(state: State, change: Floats) -> None:
    """Judge the trial and make the next. `change` is the part that the diagonal must cover."""
    if has_groups(state.weights):
        _judge_and_pose(state, change, True)
    else:
        _judge_and_pose(state, change, False)
    if state.addresses.remainder:
        _add_tangent_at_centre(state)
    call(state.proximal_address, (state.weights, state.proximal))
    _centres_to_steps(state.panels, len(state.weights.lasso))


@inlined
def _centres_to_steps(panels: Panels, size: int) -> None:
    for j in range(size):
        put(panels.step, j, get(panels.trial, j) - get(panels.step, j))


@in_place_kernel
def start(points: Floats, centres: Floats, gradients: Floats, panels: Panels) -> None:
    """Make `points` the first trials, given the gradients at `centres`."""
    for panel in panels:
        clear(panel)
    read_panel(points.T, 0, panels.trial)
    read_panel(centres.T, 0, panels.step)
    read_panel(gradients.T, 0, panels.centre_gradient)
    _centres_to_steps(panels, points.shape[1])


class _Routines(NamedTuple):
    """Addresses, of which all but the first may be 0."""

    advance: int
    source: int
    fill_rest_of_change: int
    correct_step: int


@in_place_kernel
def _run(
    routines: _Routines, state: State, operands: Any, low_rank: LowRank, most: int
) -> tuple[int, bool]:
    give_up_turn()
    panels = state.panels
    step = Step(panels.trial, panels.step, panels.centre_gradient, panels.step_change)
    count = 0
    is_far = True
    while is_far and count < most:
        if routines.source:
            call(routines.source, (operands, step))
        if routines.correct_step:
            call(routines.fill_rest_of_change, (state, low_rank))
            call(routines.advance, (state, panels.spare))
            call(routines.correct_step, (state, low_rank))
        else:
            call(routines.advance, (state, panels.step_change))
        is_far = any_lane(get(state.lanes.violation, 0) > get(state.lanes.goal, 0))
        count += 1
    await_turn()
    return count, is_far


@functools.cache
def _run_on(kind_of_operands: type) -> Function:
    return pinned(_run)


def run(state: State, source: Source | None, low_rank: LowRank, most: int) -> tuple[int, bool]:
    """Step until each lane is within its goal; return how often, and if one is not.

    Without a `source`, the caller must fill `step_change` before each step.
    """
    source = source or Source(0, ())
    routines = _Routines(_advance(), source.address, 0, 0)
    if len(low_rank.vectors):
        routines = _Routines(_advance(), source.address, fill_rest_of_change(), correct_step())
    kind_of_operands: type = type(source.operands)
    return _run_on(kind_of_operands)(routines, state, source.operands, low_rank, most)
