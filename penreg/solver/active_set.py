"""An active-set method for a quadratic plus a lasso penalty, within bounds.

It keeps the Cholesky factor of the free variables' Hessian from one problem to the next, so it is
exact and its cost hardly depends on correlation.
"""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.compiled import kernel, subroutine
from penreg.lanes.vectors import LANES, filled, load, store
from penreg.penalty import Penalty

# A variable that the free ones explain to within this many dampings adds no new direction.
_DEPENDENT = 30.0


class Factor(NamedTuple):
    """`root @ root.T` is the Hessian of `members[:size[0]]`, plus damping and a ridge.

    That ridge, `strength[0]`, need only be near the true one: the rest goes into the linear term.
    """

    hessian: Floats
    damping: Floats
    #: Lower triangular, with the reciprocal in place of each diagonal entry.
    root: Floats
    members: Indices
    is_member: Mask
    size: Indices
    strength: Floats
    #: Interleaved right-hand sides, and a few vectors, to work in.
    sides: Floats
    scratch: Floats


def empty_factor(hessian: Floats, damping: Floats) -> Factor:
    m = len(hessian)
    # An odd number of cache lines a row keeps the rows from competing for the same cache sets.
    width = (m // LANES + 1 | 1) * LANES
    memory = np.zeros((m + LANES + 6) * width)
    skip = -memory.ctypes.data // 8 % LANES
    space = memory[skip : skip - width].reshape(-1, width)
    members, is_member = np.empty(m, dtype=np.intp), np.zeros(m, dtype=bool)
    size, strength = np.zeros(1, dtype=np.intp), np.zeros(1)
    sides, scratch = space[m:-5].reshape(-1, LANES), space[-5:]
    return Factor(hessian, damping, space[:m], members, is_member, size, strength, sides, scratch)


@subroutine
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@subroutine
def _solve_forward(root: Floats, begin: int, end: int, side: Floats) -> None:
    """Overwrite `side[begin:end]` with the solution against `root`, given its earlier entries."""
    for i in range(begin, end):
        side[i] = (side[i] - _dot(root[i, :i], side)) * root[i, i]


@subroutine
def _solve_lanes_forward(root: Floats, end: int, sides: Floats) -> None:
    """Do the same for interleaved sides, four rows at a time; the solutions come out negated."""
    for i in range(0, end, 4):
        r0, r1, r2, r3 = root[i], root[i + 1], root[i + 2], root[i + 3]
        t0, t1 = load(sides, i * LANES), load(sides, (i + 1) * LANES)
        t2, t3 = load(sides, (i + 2) * LANES), load(sides, (i + 3) * LANES)
        for j in range(i):
            v = load(sides, j * LANES)
            t0, t1, t2, t3 = t0 + r0[j] * v, t1 + r1[j] * v, t2 + r2[j] * v, t3 + r3[j] * v
        for row in range(i, i + 4):
            for j in range(i, row):
                t0 += root[row, j] * load(sides, j * LANES)
            store(sides, row * LANES, -root[row, row] * t0)
            t0, t1, t2 = t1, t2, t3


@subroutine
def _add(factor: Factor, ridge: Floats, joining: Indices, x: Floats, may_swap: bool) -> None:
    """Free these variables. One at 0 that adds no direction waits, unless it is first and may swap.

    Its step then runs along the flat direction until another variable reaches 0.
    """
    root, members, sides = factor.root, factor.members, factor.sides
    for begin in range(0, len(joining), LANES):
        batch = joining[begin : begin + LANES]
        shared = factor.size[0] // 4 * 4 if len(batch) > 2 else 0
        for lane in range(LANES):
            entries = factor.hessian[batch[min(lane, len(batch) - 1)]]
            for i in range(shared):
                sides[i, lane] = entries[np.uintp(members[i])]
        _solve_lanes_forward(root, shared, sides)
        for lane in range(len(batch)):
            j, size = batch[lane], factor.size[0]
            row, entries = root[size], factor.hessian[j]
            for i in range(size):
                row[i] = -sides[i, lane] if i < shared else entries[np.uintp(members[i])]
            _solve_forward(root, shared, size, row)
            extra = factor.damping[j] + factor.strength[0] * ridge[j]
            pivot = factor.hessian[j, j] + extra - _dot(row[:size], row[:size])
            is_dependent = pivot < _DEPENDENT * factor.damping[j]
            if is_dependent and x[j] == 0 and not (may_swap and begin + lane == 0):
                continue
            row[size] = 1 / np.sqrt(max(pivot, extra))
            members[size], factor.is_member[j], factor.size[0] = j, True, size + 1


@subroutine
def _drop(factor: Factor, position: int) -> None:
    """Remove a row of the factor, and rotate the later rows back into a triangle."""
    root, cosines, sines = factor.root, factor.scratch[2], factor.scratch[3]
    factor.is_member[factor.members[position]] = False
    factor.size[0] -= 1
    for i in range(position, factor.size[0]):
        factor.members[i] = factor.members[i + 1]
        row, below = root[i], root[i + 1]
        for j in range(0, position, LANES):
            store(row, j, load(below, j))
        carried = below[position]
        for j in range(np.uintp(position), np.uintp(i)):
            entry = below[j + np.uintp(1)]
            row[j] = cosines[j] * carried + sines[j] * entry
            carried = cosines[j] * entry - sines[j] * carried
        last = 1 / below[i + 1]
        row[i] = 1 / np.sqrt(carried * carried + last * last)
        cosines[i], sines[i] = carried * row[i], last * row[i]


@subroutine
def _find_goal(factor: Factor, penalty: Penalty, signs: Floats, x: Floats) -> tuple[int, float]:
    """Solve back for the minimizer and where each variable must stop on its way there.

    Return the first position solved, and the share of the way that is free. A variable that cannot
    move at all ends the solve early; such variables have just joined, so they come first.
    """
    root, size, scratch = factor.root, factor.size[0], factor.scratch
    solution, stops, goal = scratch[0], scratch[1], scratch[2]
    for i in range(size):
        goal[i] = factor.scratch[4, i]
    reach = 1.0
    for base in range((size - 1) // LANES * LANES, -1, -LANES):
        end = min(base + LANES, size)
        for i in range(end - 1, base - 1, -1):
            j, value = np.uintp(factor.members[i]), goal[i] * root[i, i]
            # This also spoils the block's later entries, which have been copied out.
            store(goal, base, load(goal, base) - value * load(root[i], base))
            low = 0.0 if signs[j] > 0 else penalty.lower[j]
            high = 0.0 if signs[j] < 0 else penalty.upper[j]
            solution[i], stops[i] = value, min(max(value, low), high)
            if stops[i] != value:
                reach = min(reach, (stops[i] - x[j]) / (value - x[j]))
        if reach <= 0:
            return base, 0.0
        for at in range(0, base, LANES):
            total = filled(0)
            for i in range(base, end):
                total += solution[i] * load(root[i], at)
            store(goal, at, load(goal, at) - total)
    return 0, reach


@subroutine
def _descend(
    factor: Factor, penalty: Penalty, q: Floats, signs: Floats, l1: float, x: Floats
) -> None:
    """Minimize over the free variables, fixing each that reaches 0 or a bound on the way."""
    members, goal, stops, solved = factor.members, factor.scratch[0], factor.scratch[1], 0 * len(x)
    while factor.size[0] > 0:
        size = factor.size[0]
        for i in range(solved, size):
            j = np.uintp(members[i])
            factor.scratch[4, i] = q[j] - l1 * penalty.lasso[j] * signs[j]
        _solve_forward(factor.root, solved, size, factor.scratch[4])
        first, reach = _find_goal(factor, penalty, signs, x)
        solved = size
        for i in range(size - 1, first - 1, -1):
            j = np.uintp(members[i])
            way = goal[i] - x[j]
            if stops[i] != goal[i] and not (stops[i] - x[j]) / way > reach * (1 + 1e-12):
                x[j] = stops[i]
                _drop(factor, i)
                _shift(q, -x[j], factor.hessian[j])
                solved = min(solved, i) if x[j] == 0 else 0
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
def _find_slopes(factor: Factor, ridge: Floats, q: Floats, x: Floats, slopes: Floats) -> None:
    """Make `slopes` right for the fixed variables, by whichever reads fewer rows."""
    free = factor.scratch[0, : len(x)]
    for j in range(len(x)):
        free[j] = x[j] if factor.is_member[j] else 0.0
        slopes[j] = (factor.damping[j] + factor.strength[0] * ridge[j]) * x[j] - q[j]
    for j in range(len(x)):
        if 3 * factor.size[0] < len(x):
            _shift(slopes, free[j], factor.hessian[j])
        elif not factor.is_member[j]:
            slopes[j] += _dot(factor.hessian[j], free)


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
    count, most, excesses = 0, min(len(x), 32 + factor.size[0] // 2), factor.scratch[0]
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


@kernel
def minimize_quadratics(
    factor: Factor,
    penalty: Penalty,
    centres: Floats,
    targets: Floats,
    l1: Floats,
    l2: Floats,
    factor_ridges: Floats,
    slacks: Floats,
    known: int,
    backwards: bool,
    points: Floats,
) -> None:
    """Overwrite each row of `points` with the minimizer of `x @ H @ x / 2 - target @ x + penalty`.

    The first `known` rows start from their own values, the others from the row before. Damping and
    any surplus ridge pull towards the centre, so they vanish at a fixed point.
    """
    m = points.shape[1]
    signs, slopes, joining = np.empty(m), np.empty(m), np.empty(m, dtype=np.intp)
    for turn in range(len(points)):
        row = len(points) - 1 - turn if backwards else turn
        # q is the target, less the pull of the variables that are fixed at a bound.
        x, q = points[row], targets[row]
        for j in range(m):
            if row >= known:
                x[j] = points[row - 1, j]
            surplus = factor.damping[j] + (factor_ridges[row] - l2[row]) * penalty.ridge[j]
            q[j] += surplus * centres[row, j]
            signs[j] = 0.0 if l1[row] * penalty.lasso[j] == 0 else np.sign(x[j])
        count = _start_at(factor, penalty, q, l1[row], factor_ridges[row], x, joining)
        for attempt in range(50 + 2 * m):
            before = factor.size[0]
            _add(factor, penalty.ridge, joining[:count], x, attempt > 0)
            for i in range(before, factor.size[0] if attempt else before):
                _shift(q, x[factor.members[i]], factor.hessian[factor.members[i]])
            _descend(factor, penalty, q, signs, l1[row], x)
            _find_slopes(factor, penalty.ridge, q, x, slopes)
            count = _violators(factor, penalty, slopes, l1[row], slacks[row], x, signs, joining)
            if count == 0:
                break
