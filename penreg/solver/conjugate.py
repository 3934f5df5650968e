"""Conjugate proximal gradient steps on a penalized quadratic, for a lambda in each lane.

A proximal step leads from a centre to a trial. The next centre is the best point in the plane of
that step and the last move between centres, so that away from kinks this is conjugate gradients.
All it asks of the Hessian is one product a step. The proximal step takes the Hessian to be a
multiple of its diagonal, plus any `Spikes`.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from penreg.arrays import Floats, Indices
from penreg.compiled import (
    INDICES,
    OUT_MATRIX,
    OUT_PANELS,
    call,
    inlined,
    kernel,
    routine,
    subroutine,
)
from penreg.lanes.panels import add_product, clear, read_panel
from penreg.lanes.triangles import solve_with_identity
from penreg.lanes.turns import await_turn, give_up_turn
from penreg.lanes.vectors import LANES, any_lane, filled, larger, lesser, load, sqrt, store, where
from penreg.solver.sources import Source

#: The panels of the state. A change is the Hessian's product with the step or the move.
POINT, GRADIENT, TRIAL, CENTRE_GRADIENT, STEP, STEP_CHANGE, MOVE, MOVE_CHANGE, SPARE = range(9)
#: The rows of the table of variables.
LASSO, RIDGE, LOWER, UPPER, UNITS, DIAGONAL, INVERSE_DIAGONAL = range(7)
#: The rows of `lanes`. A step takes the curvature to be `STIFFNESS` times the diagonal. A trial may
#: raise the objective by `SLACK`, which is half of what the earlier ones have gained.
L1, L2, GOAL, STIFFNESS, VIOLATION, SLACK, PENALTY, IS_PLAIN = range(8)
_STATE = (OUT_PANELS, INDICES, OUT_MATRIX, OUT_MATRIX)


class Spikes(NamedTuple):
    """A part `vectors.T @ vectors` of the Hessian, with the products of each two of its rows."""

    vectors: Floats = np.zeros((0, 0))
    pairs: Floats = np.zeros((0, 0))
    #: Three panels, each with room for the pairs.
    space: Floats = np.zeros((0, 0, 0))


@inlined
def _at(state: Floats, panel: int, j: int) -> Any:
    return load(state, (panel * state.shape[1] + j) * LANES)


@inlined
def _set(state: Floats, panel: int, j: int, values: Any) -> None:
    store(state, (panel * state.shape[1] + j) * LANES, values)


@inlined
def _root(squares: Any, only: Any, size: int) -> Any:
    return abs(only) if size == 1 else sqrt(squares)


@inlined
def _solve(steps: Any, mixed: Any, moves: Any, on_step: Any, on_move: Any) -> tuple[Any, Any]:
    """Solve two equations, leaving out a move that adds no direction to the step."""
    inverse = where(steps > 0, 1.0 / steps, 0.0)
    rest = moves - mixed * (mixed * inverse)
    aside = where(rest > 1e-3 * abs(moves), (on_move - mixed * (on_step * inverse)) / rest, 0.0)
    return (on_step - mixed * aside) * inverse, aside


@inlined
def _judge(
    state: Floats, starts: Indices, table: Floats, lanes: Floats, has_groups: bool, rest: int
) -> Any:
    """Return the trial's violation, penalty and rise in loss, and its best move in the plane.

    The panel `rest` has the part of the step's change that the stiffness must cover.
    """
    l1, l2 = load(lanes, L1 * LANES), load(lanes, L2 * LANES)
    violation = penalty = rise = on_step = on_move = steps = mixed = moves = filled(0)
    along = across = filled(0)
    for block in range(len(starts) - 1):
        begin, end = (starts[block], starts[block + 1]) if has_groups else (block, block + 1)
        first = table[:, np.uintp(begin)]
        kink, ridge = l1 * first[LASSO], l2 * first[RIDGE]
        x = xx = xs = xm = filled(0)
        for j in range(begin, end):
            x = _at(state, TRIAL, j)
            xx, xs, xm = xx + x * x, xs + x * _at(state, STEP, j), xm + x * _at(state, MOVE, j)
        norm = _root(xx, x, end - begin)
        inverse = where(norm > 0, 1.0 / norm, 0.0)
        bend, push = kink * inverse, where(x > 0, kink, where(x < 0, -kink, 0.0))
        slope = gg = gs = gm = ss = sm = mm = cc = filled(0)
        for j in range(begin, end):
            x, step, move = _at(state, TRIAL, j), _at(state, STEP, j), _at(state, MOVE, j)
            change, own = _at(state, STEP_CHANGE, j), table[:, np.uintp(j)]
            gradient = _at(state, CENTRE_GRADIENT, j) + change
            rise += (gradient + _at(state, GRADIENT, j)) * (x - _at(state, POINT, j))
            slope = gradient + ridge * x + (bend * x if has_groups else push)
            slope = where(where(slope < 0, x < own[UPPER], x > own[LOWER]), slope, 0.0)
            gg, gs, gm = gg + slope * slope, gs + slope * step, gm + slope * move
            ss, sm, mm = ss + step * step, sm + step * move, mm + move * move
            steps, mixed, left = steps + step * change, mixed + move * change, _at(state, rest, j)
            along, cc = along + step * left, cc + left * left
            moves += move * _at(state, MOVE_CHANGE, j)
        size = _root(gg, slope, end - begin)
        excess = larger(size - where(norm > 0, 0.0, kink), 0.0)
        if has_groups:
            gs, gm = gs * (excess / larger(size, 1e-300)), gm * (excess / larger(size, 1e-300))
        else:
            slope = where(slope > 0, excess, -excess)
            gs, gm = slope * _at(state, STEP, begin), slope * _at(state, MOVE, begin)
        violation = larger(violation, excess * first[UNITS])
        penalty += kink * norm + ridge * xx * 0.5
        across += where(norm > 0, cc, 0.0) * first[INVERSE_DIAGONAL]
        on_step, on_move = on_step + gs, on_move + gm
        steps, mixed, moves = steps + ridge * ss, mixed + ridge * sm, moves + ridge * mm
        if end - begin > 1:
            # A norm curves only across its own direction.
            xs, xm = xs * inverse, xm * inverse
            steps, moves = steps + bend * (ss - xs * xs), moves + bend * (mm - xm * xm)
            mixed += bend * (sm - xs * xm)
    stiffness = load(lanes, STIFFNESS * LANES)
    measured = where((along > 0) & (across > 0) & (across < np.inf), across / along, stiffness)
    store(lanes, STIFFNESS * LANES, larger(measured, 0.7 * stiffness))
    back, aside = _solve(steps, mixed, moves, on_step, on_move)
    return violation, penalty, rise * 0.5, back, aside


@subroutine
def _clipped_share(
    state: Floats, table: Floats, begin: int, end: int, kink: Any, curvature: Any, share: Any
) -> Any:
    """The block is clip(share * pull), where share * (curvature + kink / |block|) = 1."""
    low = filled(0)
    for _ in range(60):
        middle, squares = (low + share) * 0.5, filled(0)
        for j in range(begin, end):
            x = larger(middle * _at(state, STEP_CHANGE, j), table[LOWER, j])
            squares += lesser(x, table[UPPER, j]) * lesser(x, table[UPPER, j])
        is_short = middle * (curvature + kink / sqrt(squares)) < 1
        low, share = where(is_short, middle, low), where(is_short, share, middle)
    return share


@inlined
def _to_centre(state: Floats, j: int, is_kept: Any, back: Any, aside: Any) -> Any:
    """Keep the trial or not, and put the next centre in place of the step; return centre * x."""
    step, change = _at(state, STEP, j), _at(state, STEP_CHANGE, j)
    x = where(is_kept, _at(state, TRIAL, j), _at(state, POINT, j))
    gradient = where(is_kept, _at(state, CENTRE_GRADIENT, j) + change, _at(state, GRADIENT, j))
    shift = where(is_kept, back * step + aside * _at(state, MOVE, j), 0.0)
    turn = where(is_kept, back * change + aside * _at(state, MOVE_CHANGE, j), 0.0)
    _set(state, POINT, j, x)
    _set(state, GRADIENT, j, gradient)
    _set(state, CENTRE_GRADIENT, j, gradient - turn)
    _set(state, MOVE, j, where(is_kept, step - shift, 0.0))
    _set(state, MOVE_CHANGE, j, where(is_kept, change - turn, 0.0))
    _set(state, STEP, j, x - shift)
    return x * (x - shift)


@inlined
def _shrink(state: Floats, table: Floats, begin: int, end: int, kink: Any, curvature: Any) -> None:
    """Make a block's trial and step, given its centre and pull in place of step and change."""
    pull = squares = filled(0)
    room = np.inf
    for j in range(begin, end):
        lower, upper, pull = (
            table[LOWER, np.uintp(j)],
            table[UPPER, np.uintp(j)],
            _at(state, STEP_CHANGE, j),
        )
        pull = where(where(pull > 0, upper, lower) == 0, 0.0, pull)
        squares += pull * pull
        room = min(room, upper or np.inf, -lower or np.inf)
    norm = _root(squares, pull, end - begin)
    share = where(norm > kink, (norm - kink) / (norm * curvature), 0.0)
    if end - begin > 1 and any_lane(share * norm > room):
        share = _clipped_share(state, table, begin, end, kink, curvature, share)
    for j in range(begin, end):
        x = larger(share * _at(state, STEP_CHANGE, j), table[LOWER, np.uintp(j)])
        x = lesser(x, table[UPPER, np.uintp(j)])
        _set(state, TRIAL, j, x)
        _set(state, STEP, j, x - _at(state, STEP, j))


@inlined
def _terms(table: Floats, lanes: Floats, j: int) -> tuple[Any, Any, Any]:
    """Return a variable's kink, and the curvature of a step without and with the ridge."""
    own = table[:, np.uintp(j)]
    firmness = load(lanes, STIFFNESS * LANES) * own[DIAGONAL]
    return (
        load(lanes, L1 * LANES) * own[LASSO],
        firmness,
        firmness + load(lanes, L2 * LANES) * own[RIDGE],
    )


@inlined
def _step(
    state: Floats, starts: Indices, table: Floats, lanes: Floats, has_groups: bool, plan: Any
) -> None:
    """Go to the next centre, and take a proximal step from it."""
    for block in range(len(starts) - 1):
        begin, end = (starts[block], starts[block + 1]) if has_groups else (block, block + 1)
        (kink, firmness, curvature), agreement = _terms(table, lanes, begin), filled(0)
        for j in range(begin, end):
            agreement += _to_centre(state, j, *plan)
        # A centre that has crossed 0 is put back there: the plane knows nothing of the kink.
        held = where((agreement > 0) | (kink == 0), firmness, 0.0)
        for j in range(begin, end):
            _set(state, STEP_CHANGE, j, held * _at(state, STEP, j) - _at(state, CENTRE_GRADIENT, j))
        _shrink(state, table, begin, end, kink, curvature)


@subroutine
def _add_give(state: Floats, starts: Indices, table: Floats, lanes: Floats, spikes: Spikes) -> None:
    """Add to `space[1]` how far the trial moves along each spike when pulled along each."""
    vectors, (system, radial) = spikes.vectors, (spikes.space[1], spikes.space[2])
    for block in range(len(starts) - 1):
        begin, end = starts[block], starts[block + 1]
        (kink, _, curvature), squares = _terms(table, lanes, begin), filled(0)
        for j in range(begin, end):
            squares += _at(state, TRIAL, j) * _at(state, TRIAL, j)
        along = where((squares > 0) | (kink == 0), 1.0 / curvature, 0.0)
        has_bend = (squares > 0) & (kink > 0) if end - begin > 1 else squares < 0
        across = where(has_bend, 1.0 / (curvature + kink / sqrt(squares)), along)
        is_bent = any_lane(has_bend)
        clear(radial[: len(vectors) * is_bent])
        for j in range(begin, end):
            x = _at(state, TRIAL, j)
            is_free = (x > table[LOWER, j]) & (x < table[UPPER, j])
            _set(state, SPARE, j, where(is_free, across, 0.0))
            for f in range(len(vectors) * is_bent):
                store(
                    radial,
                    f * LANES,
                    load(radial, f * LANES) + vectors[f, j] * where(is_free, x, 0.0),
                )
        extra, at = where(has_bend, (along - across) / squares, 0.0), 0
        for f in range(len(vectors) * is_bent):
            weighted = extra * load(radial, f * LANES)
            for g in range(f + 1):
                store(system, at, load(system, at) + weighted * load(radial, g * LANES))
                at += LANES
    add_product(spikes.pairs, state[SPARE], system, 0)


@routine(*_STATE, *(OUT_MATRIX, OUT_MATRIX, OUT_PANELS), types.boolean)
def _allow_for_spikes(
    state: Floats, starts: Indices, table: Floats, lanes: Floats,
    vectors: Floats, pairs: Floats, space: Floats, has_stepped: bool,
) -> None:  # fmt: skip
    """Before a step, put the change that the spikes leave in the spare panel. After it, redo it.

    The spikes push back on a step as far as it goes along them, which one Newton step finds.
    """
    clear(space)
    add_product(vectors, state[STEP], space[0], 0)
    if has_stepped:
        _add_give(state, starts, table, lanes, Spikes(vectors, pairs, space))
        solve_with_identity(space[1], len(vectors), space[0])
    for f in range(len(vectors)):
        store(space[0], f * LANES, -load(space[0], f * LANES))
    for j in range(0 if has_stepped else table.shape[1]):
        _set(state, SPARE, j, _at(state, STEP_CHANGE, j))
    add_product(vectors.T, space[0], state[STEP_CHANGE if has_stepped else SPARE], 0)
    for block in range(len(starts) - 1 if has_stepped else 0):
        begin, end = starts[block], starts[block + 1]
        for j in range(begin, end):
            _set(state, STEP, j, _at(state, TRIAL, j) - _at(state, STEP, j))
        kink, _, curvature = _terms(table, lanes, begin)
        _shrink(state, table, begin, end, kink, curvature)


@kernel
def start(points: Floats, centres: Floats, gradients: Floats, state: Floats) -> None:
    """Make `points` the first trials, given the gradients at `centres`."""
    clear(state[:SPARE])
    read_panel(points.T, 0, state[TRIAL])
    read_panel(centres.T, 0, state[STEP])
    read_panel(gradients.T, 0, state[CENTRE_GRADIENT])
    for j in range(points.shape[1]):
        _set(state, STEP, j, _at(state, TRIAL, j) - _at(state, STEP, j))


@routine(*_STATE, types.intp)
def _advance(state: Floats, starts: Indices, table: Floats, lanes: Floats, rest: int) -> None:
    # Each call is compiled apart, so that a lasso does not pay for the loops over groups.
    has_groups = len(starts) <= table.shape[1]
    if has_groups:
        violation, penalty, rise, back, aside = _judge(state, starts, table, lanes, True, rest)
    else:
        violation, penalty, rise, back, aside = _judge(state, starts, table, lanes, False, rest)
    before, slack = load(lanes, VIOLATION * LANES), load(lanes, SLACK * LANES)
    rise += penalty - load(lanes, PENALTY * LANES)
    is_open = before > load(lanes, GOAL * LANES)
    is_kept = is_open & ((rise <= slack + 1e-14 * penalty) | (before == np.inf))
    store(lanes, VIOLATION * LANES, where(is_kept, violation, before))
    store(lanes, PENALTY * LANES, where(is_kept, penalty, load(lanes, PENALTY * LANES)))
    store(lanes, SLACK * LANES, where(is_kept & (before < np.inf), (slack - rise) * 0.5, slack))
    # A step from the point itself can fail only by being too long.
    failures = where(is_kept, 0.0, where(is_open, load(lanes, IS_PLAIN * LANES), 0.0))
    store(lanes, STIFFNESS * LANES, load(lanes, STIFFNESS * LANES) * (1.0 + 3.0 * failures))
    store(lanes, IS_PLAIN * LANES, where(is_kept, 0.0, 1.0))
    if has_groups:
        _step(state, starts, table, lanes, True, (is_kept, back, aside))
    else:
        _step(state, starts, table, lanes, False, (is_kept, back, aside))


@kernel
def _run(
    advance: int, arrays: Any, source: int, operands: Any, allow: int, spikes: Any,
    until: float, most: int,
) -> tuple[int, bool]:  # fmt: skip
    give_up_turn()
    state, lanes, count, is_far = arrays[0], arrays[3], 0, True
    panels = (state[TRIAL], state[STEP], state[CENTRE_GRADIENT], state[STEP_CHANGE])
    while is_far and count < most:
        if source:
            call(source, operands + panels)
        if allow:
            call(allow, arrays + spikes + (False,))
        call(advance, arrays + (SPARE if allow else STEP_CHANGE,))
        if allow:
            call(allow, arrays + spikes + (True,))
        is_far = any_lane(load(lanes, VIOLATION * LANES) > until * load(lanes, GOAL * LANES))
        count += 1
    await_turn()
    return count, is_far


def run(
    arrays: tuple[Floats, Indices, Floats, Floats],
    source: Source | None,
    spikes: Spikes,
    until: float,
    most: int,
) -> tuple[int, bool]:
    """Step until each lane is within `until` times its goal; return how often, and if one is not.

    `arrays` are the state, the blocks' starts, the table and the lanes. Without a `source`, the
    caller must fill `STEP_CHANGE` for each step.
    """
    allow = _allow_for_spikes() if len(spikes.vectors) else 0
    return _run(_advance(), arrays, *(source or (0, ())), allow, tuple(spikes), until, most)
