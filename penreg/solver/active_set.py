"""An active-set method for a quadratic plus a lasso penalty, within bounds.

It keeps the Cholesky factor of the free variables' Hessian from one problem to the next, so it is
exact and its cost hardly depends on correlation.
"""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.compiled import kernel, subroutine
from penreg.lanes.blocks import add_block
from penreg.lanes.panels import add_product, aligned_rows, clear, new_panels, read_panel
from penreg.lanes.triangles import (
    append_column,
    delete_column,
    packed_rows,
    solve_block_back,
    solve_forward,
    solve_panel_forward,
)
from penreg.lanes.turns import await_turn, give_up_turn
from penreg.lanes.vectors import LANES, load, store
from penreg.penalty import Penalty

# A variable that the free ones explain to within this many dampings adds no new direction.
_DEPENDENT = 30.0
# A step seldom changes a gradient by more than this many times the worst violation.
_REACH = 2.0
# The rows of `Factor.vectors`.
_INVERSES, _FORWARD, _GOAL, _STOPS, _TURNS = range(5)


class Factor(NamedTuple):
    """`root.T @ root` is the Hessian of `members[:size[0]]`, plus damping and a ridge.

    That ridge, `strength[0]`, need only be near the true one: the rest goes into the linear term.
    """

    hessian: Floats
    damping: Floats
    #: Packed as in `lanes.triangles`.
    root: Floats
    members: Indices
    is_member: Mask
    size: Indices
    strength: Floats
    #: A panel and some vectors to work in.
    sides: Floats
    vectors: Floats


def empty_factor(hessian: Floats, damping: Floats) -> Factor:
    m, packed = len(hessian), packed_rows(len(hessian))
    length = (m // LANES + 3) * LANES
    space = aligned_rows(np.zeros, packed + 2 * length)
    members, is_member = np.empty(m, dtype=np.intp), np.zeros(m, dtype=bool)
    size, strength = np.zeros(1, dtype=np.intp), np.zeros(1)
    root, sides, vectors = space[:packed], space[packed:-length], space[-length:].reshape(LANES, -1)
    return Factor(hessian, damping, root, members, is_member, size, strength, sides, vectors)


def solve_positive(system: Floats, side: Floats) -> Floats:
    """Solve a positive definite system, in a third of the time that `np.linalg.solve` takes."""
    m, solution = len(side), np.zeros((1, len(side)))
    zeros, room = np.zeros(m), np.full(m, np.inf)
    free = Penalty(np.arange(m + 1), zeros, zeros, -room, room, zeros)
    factor, strengths = empty_factor(system, 1e-14 * system.diagonal()), np.zeros((4, 1))
    minimize_quadratics(factor, free, strengths, 0.0, zeros[None], -side[None], False, solution)
    return solution[0]


@subroutine
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@subroutine
def _add(factor: Factor, ridge: Floats, joining: Indices, x: Floats, may_swap: bool) -> None:
    """Free these variables. One at 0 that adds no direction waits, unless it is first and may swap.

    Its step then runs along the flat direction until another variable reaches 0.
    """
    root, inverses, members = factor.root, factor.vectors[_INVERSES], factor.members
    sides, explained = factor.sides, factor.sides[-LANES:]
    for begin in range(0, len(joining), LANES):
        batch, size = joining[begin : begin + LANES], factor.size[0]
        clear(sides[: size + LANES])
        clear(explained)
        for lane in range(len(batch)):
            entries = factor.hessian[batch[lane]]
            for i in range(size):
                sides[i, lane] = entries[np.uintp(members[i])]
        solve_panel_forward(root, inverses, 0, size, sides)
        add_block(sides[:size].T, 0, sides, explained, 0)
        for lane in range(len(batch)):
            j, size = batch[lane], factor.size[0]
            extra = factor.damping[j] + factor.strength[0] * ridge[j]
            pivot = factor.hessian[j, j] + extra - explained[lane, lane]
            is_dependent = pivot < _DEPENDENT * factor.damping[j]
            if is_dependent and x[j] == 0 and not (may_swap and begin + lane == 0):
                continue
            append_column(root, inverses, size, sides[:, lane], np.sqrt(max(pivot, extra)))
            members[size], factor.is_member[j], factor.size[0] = j, True, size + 1
            for other in range(len(batch)):
                rest = explained[lane, other] - factor.hessian[j, batch[other]]
                sides[size, other] = rest * inverses[size] if other > lane else 0.0
            for other in range(lane + 1, len(batch)):
                gained = sides[size, other] * load(sides, size * LANES)
                store(explained, other * LANES, load(explained, other * LANES) + gained)


@subroutine
def _drop(factor: Factor, position: int) -> None:
    vectors, size = factor.vectors, factor.size[0]
    delete_column(
        factor.root, vectors[_INVERSES], size, position, vectors[_FORWARD], vectors[_TURNS:]
    )
    factor.is_member[factor.members[position]], factor.size[0] = False, size - 1
    for i in range(position, size - 1):
        factor.members[np.uintp(i)] = factor.members[np.uintp(i + 1)]


@subroutine
def _find_goal(factor: Factor, penalty: Penalty, signs: Floats, x: Floats) -> tuple[int, float]:
    """Solve back for the minimizer and where each variable must stop on its way there.

    Return the first position solved, and the share of the way that is free. A variable that cannot
    move at all ends the solve early; such variables have just joined, so they come first.
    """
    vectors, size, reach = factor.vectors, factor.size[0], 1.0
    goal, stops = vectors[_GOAL], vectors[_STOPS]
    for base in range((size - 1) // LANES * LANES, -1, -LANES):
        solve_block_back(
            factor.root, vectors[_INVERSES], base, size, vectors[_FORWARD], goal, factor.sides
        )
        for i in range(np.uintp(base), np.uintp(min(base + LANES, size))):
            j = np.uintp(factor.members[i])
            stops[i] = min(max(goal[i], penalty.lower[j]), penalty.upper[j])
            if goal[i] * signs[j] < 0:
                stops[i] = 0.0
            if stops[i] != goal[i]:
                reach = min(reach, (stops[i] - x[j]) / (goal[i] - x[j]))
        if reach <= 0:
            return base, 0.0
    return 0, reach


@subroutine
def _descend(
    factor: Factor, penalty: Penalty, q: Floats, signs: Floats, l1: float, x: Floats, solved: int
) -> None:
    """Minimize over the free variables, fixing each that reaches 0 or a bound on the way.

    The forward solution is still right for the first `solved` of them.
    """
    members, vectors = factor.members, factor.vectors
    goal, stops, forward = vectors[_GOAL], vectors[_STOPS], vectors[_FORWARD]
    while factor.size[0] > 0:
        size = factor.size[0]
        for i in range(np.uintp(solved), np.uintp(size)):
            j = np.uintp(members[i])
            forward[i] = q[j] - l1 * penalty.lasso[j] * signs[j]
        if solved < size:
            solve_forward(factor.root, vectors[_INVERSES], solved, size, forward)
        first, reach = _find_goal(factor, penalty, signs, x)
        solved = size
        for position in range(size - 1, first - 1, -1):
            at = np.uintp(position)
            j, stop = np.uintp(members[at]), stops[at]
            way = goal[at] - x[j]
            if stop != goal[at] and not (stop - x[j]) / way > reach * (1 + 1e-12):
                x[j] = stop
                _drop(factor, position)
                _shift(q, -x[j], factor.hessian[j])
                solved = max(solved - 1, 0) if x[j] == 0 else 0
            else:
                x[j] += reach * way
        if factor.size[0] == size:
            return


@subroutine
def _shift(target: Floats, factor: float, values: Floats) -> None:
    if factor != 0:
        for i in range(len(values)):
            target[i] += factor * values[i]


@subroutine
def _find_slopes(
    factor: Factor, ridge: Floats, q: Floats, x: Floats, is_far: Mask, slopes: Floats
) -> None:
    """Make `slopes` right for the fixed variables, by whichever reads fewer rows, or 0 if far."""
    free, others = factor.vectors[_GOAL, : len(x)], 0
    for j in range(len(x)):
        free[j] = x[j] if factor.is_member[j] else 0.0
        slopes[j] = (factor.damping[j] + factor.strength[0] * ridge[j]) * x[j] - q[j]
        others += not (factor.is_member[j] | is_far[j])
    for j in range(len(x)):
        if factor.size[0] < others:
            _shift(slopes, free[j], factor.hessian[j])
        elif not factor.is_member[j]:
            slopes[j] = 0.0 if is_far[j] else slopes[j] + _dot(factor.hessian[j], free)


@subroutine
def _violators(
    factor: Factor,
    penalty: Penalty,
    slopes: Floats,
    l1: float,
    slack: float,
    x: Floats,
    signs: Floats,
    joining: Indices,
) -> int:
    """List the fixed variables that should move, worst first, and set the side that they take."""
    count, most, excesses = 0, min(len(x), 32 + factor.size[0] // 2), factor.vectors[_GOAL]
    for j in range(len(x)):
        if factor.is_member[j]:
            continue
        kink = l1 * penalty.lasso[j]
        side = -slopes[j] if x[j] == 0 else x[j]
        signs[j] = 0.0 if kink == 0 else 1.0 if side > 0 else -1.0
        slope = slopes[j] + kink * signs[j]
        has_room = x[j] < penalty.upper[j] if slope < 0 else x[j] > penalty.lower[j]
        excess = abs(slopes[j]) - kink if x[j] == 0 else abs(slope)
        if not (has_room and excess * penalty.units[j] > slack):
            continue
        if count < most or excess > excesses[count - 1]:
            count = min(count + 1, most)
            at = count - 1
            while at > 0 and excesses[at - 1] < excess:
                excesses[at], joining[at] = excesses[at - 1], joining[at - 1]
                at -= 1
            excesses[at], joining[at] = excess, j
    return count


@subroutine
def _start_at(
    factor: Factor,
    penalty: Penalty,
    q: Floats,
    l1: float,
    ridge: float,
    x: Floats,
    joining: Indices,
) -> int:
    """Drop the variables that `x` fixes, move their pull into `q`, and list those that it frees."""
    for i in range(factor.size[0] - 1, -1, -1):
        j = factor.members[i]
        is_fixed = x[j] == 0 or x[j] == penalty.lower[j] or x[j] == penalty.upper[j]
        if is_fixed or ridge != factor.strength[0]:
            _drop(factor, i)
    factor.strength[0], count = ridge, 0
    for j in range(len(x)):
        if not factor.is_member[j]:
            if not penalty.lower[j] < x[j] < penalty.upper[j]:
                _shift(q, -x[j], factor.hessian[j])
            elif x[j] != 0 or l1 * penalty.lasso[j] == 0:
                joining[count] = j
                count += 1
    return count


@subroutine
def _find_targets(
    factor: Factor, centres: Floats, gradients: Floats, out: Floats, panel: Floats
) -> None:
    """Fill `out` with `centres @ H - gradients`."""
    known, m = centres.shape
    for row in range(known):
        if known > 2 and row % LANES == 0:
            read_panel(centres.T, row, factor.sides)
            clear(panel)
            add_product(factor.hessian, factor.sides, panel, 0)
        for j in range(m):
            out[row, j] = (panel[j, row % LANES] if known > 2 else 0.0) - gradients[row, j]
        for j in range(m if known <= 2 else 0):
            _shift(out[row], centres[row, j], factor.hessian[j])


@kernel
def minimize_quadratics(
    factor: Factor,
    penalty: Penalty,
    strengths: Floats,
    factor_ridge: float,
    centres: Floats,
    gradients: Floats,
    backwards: bool,
    points: Floats,
) -> None:
    """Overwrite each of `points` with the minimizer of the penalized quadratic about its centre.

    `strengths` has rows of l1, l2, tolerances and the violations so far. A variable at 0 is left
    there if its gradient is several violations short of its kink. A point without a centre of its
    own shares the last, and starts from the point before. The factor holds `factor_ridge` or, if
    that is negative, each l2. Damping and any surplus ridge pull towards the centre, so they vanish
    at a fixed point.
    """
    give_up_turn()
    (known, m), space = centres.shape, np.empty((len(centres) + 3, points.shape[1]))
    signs, slopes, q, targets = space[0], space[1], space[2], space[3:]
    joining, is_far = np.empty(m, dtype=np.intp), np.empty(m, dtype=np.bool_)
    _find_targets(factor, centres, gradients, targets, new_panels(1, m)[0])
    for turn in range(len(points)):
        row = len(points) - 1 - turn if backwards else turn
        l1, l2, slack = strengths[0, row], strengths[1, row], 0.01 * strengths[2, row]
        x, own, ridge = points[row], min(row, known - 1), l2 if factor_ridge < 0 else factor_ridge
        centre, reach = centres[own], _REACH * strengths[3, row] if row < known else np.inf
        for j in range(m if row >= known else 0):
            x[j] = points[row - 1, j]
        for j in range(m):
            # q is the target, less the pull of the variables that are fixed at a bound.
            q[j] = (
                targets[own, j] + (factor.damping[j] + (ridge - l2) * penalty.ridge[j]) * centre[j]
            )
            kink = l1 * penalty.lasso[j]
            signs[j] = np.float64(x[j] > 0) - np.float64(x[j] < 0) if kink else 0.0
            is_far[j] = (x[j] == 0) & ((kink - abs(gradients[own, j])) * penalty.units[j] > reach)
        count = _start_at(factor, penalty, q, l1, ridge, x, joining)
        for attempt in range(50 + 2 * m):
            solved = before = factor.size[0] if attempt else 0
            _add(factor, penalty.ridge, joining[:count], x, attempt > 0)
            for j in factor.members[before : factor.size[0] if attempt else 0]:
                _shift(q, x[j], factor.hessian[j])
                solved = solved if x[j] == 0 else 0
            _descend(factor, penalty, q, signs, l1, x, solved)
            _find_slopes(factor, penalty.ridge, q, x, is_far, slopes)
            count = _violators(factor, penalty, slopes, l1, slack, x, signs, joining)
            if count == 0:
                break
    await_turn()
