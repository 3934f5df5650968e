"""An active-set method for a quadratic plus a lasso penalty, within bounds.

It keeps the Cholesky factor of the free variables' Hessian from one problem to the next, so it is
exact and its cost hardly depends on correlation.
"""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.compiled import kernel, subroutine
from penreg.penalty import Penalty

_BATCH = 16
# A variable that the free ones explain to within this many dampings adds no new direction.
_DEPENDENT = 30.0


class Factor(NamedTuple):
    """`upper.T @ upper` is the Hessian of `members[:size[0]]`, plus damping and a ridge.

    That ridge, `strength[0]`, need only be near the true one: the rest goes into the linear term.
    """

    hessian: Floats
    damping: Floats
    upper: Floats
    members: Indices
    is_member: np.ndarray
    size: Indices
    strength: Floats
    scratch: Floats


def empty_factor(hessian: Floats, damping: Floats) -> Factor:
    m = len(hessian)
    # Rows a power of two apart would compete for the same cache sets.
    upper = np.empty((m, m | 8))
    members, is_member = np.empty(m, dtype=np.intp), np.zeros(m, dtype=bool)
    size, strength = np.zeros(1, dtype=np.intp), np.zeros(1)
    return Factor(
        hessian, damping, upper, members, is_member, size, strength, np.empty((_BATCH, m))
    )


@subroutine
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@subroutine
def _subtract(target: Floats, factor: float, values: Floats) -> None:
    for i in range(len(target)):
        target[i] -= factor * values[i]


@subroutine
def _solve_lower(upper: Floats, size: int, sides: Floats) -> None:
    """Overwrite each row of `sides` with its solution against `upper.T`, four unknowns a sweep."""
    for i in range(0, size, 4):
        end = min(i + 4, size)
        for side in sides:
            for row in range(i, end):
                for above in range(i, row):
                    side[row] -= side[above] * upper[above, row]
                side[row] /= upper[row, row]
            if end < size:
                rest, a, b, c, d = side[end:size], side[i], side[i + 1], side[i + 2], side[i + 3]
                first, second = upper[i, end:size], upper[i + 1, end:size]
                third, fourth = upper[i + 2, end:size], upper[i + 3, end:size]
                for j in range(len(rest)):
                    rest[j] -= a * first[j] + b * second[j] + c * third[j] + d * fourth[j]


@subroutine
def _add(factor: Factor, ridge: Floats, joining: Indices, x: Floats, may_swap: bool) -> None:
    """Free these variables. One at 0 that adds no direction waits, unless it is first and may swap.

    Its step then runs along the flat direction until another variable reaches 0.
    """
    upper, members, scratch = factor.upper, factor.members, factor.scratch
    for begin in range(0, len(joining), _BATCH):
        batch, old = joining[begin : begin + _BATCH], factor.size[0]
        for b in range(len(batch)):
            for i in range(old):
                scratch[b, i] = factor.hessian[batch[b], np.uintp(members[i])]
        _solve_lower(upper, old, scratch[: len(batch)])
        size = old
        for b in range(len(batch)):
            j, column = batch[b], scratch[b]
            for i in range(old, size):
                overlap = _dot(column[:i], scratch[i - old, :i])
                column[i] = (factor.hessian[j, members[i]] - overlap) / upper[i, i]
            extra = factor.damping[j] + factor.strength[0] * ridge[j]
            pivot = factor.hessian[j, j] + extra - _dot(column[:size], column[:size])
            is_dependent = pivot < _DEPENDENT * factor.damping[j]
            if is_dependent and x[j] == 0 and not (may_swap and begin + b == 0):
                continue
            for i in range(size):
                scratch[size - old, i] = column[i]
            upper[size, size] = np.sqrt(max(pivot, extra))
            members[size], factor.is_member[j] = j, True
            size += 1
        for i in range(size):
            for new in range(max(i + 1, old), size):
                upper[i, new] = scratch[new - old, i]
        factor.size[0] = size


@subroutine
def _drop(factor: Factor, position: int) -> None:
    """Remove a column of the factor, and rotate its rows back into a triangle."""
    upper, size = factor.upper, factor.size[0] - 1
    factor.is_member[factor.members[position]] = False
    for i in range(position):
        row = upper[i, position : size + 1]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for j in range(position, size):
        factor.scratch[-1, j] = upper[position, j + 1]
    for i in range(position, size):
        factor.members[i] = factor.members[i + 1]
        row, carried, below = upper[i, i:size], factor.scratch[-1, i:size], upper[i + 1, i + 1 :]
        length = np.sqrt(carried[0] * carried[0] + below[0] * below[0])
        cosine, sine = carried[0] / length, below[0] / length
        for j in range(len(row)):
            a, b = carried[j], below[j]
            row[j], carried[j] = cosine * a + sine * b, cosine * b - sine * a
    factor.size[0] = size


@subroutine
def _descend(
    factor: Factor, penalty: Penalty, q: Floats, signs: Floats, l1: float, x: Floats
) -> None:
    """Minimize over the free variables, fixing each that reaches 0 or a bound on the way."""
    upper, members, goal = factor.upper, factor.members, factor.scratch[0]
    while factor.size[0] > 0:
        size = factor.size[0]
        for i in range(size):
            goal[i] = q[members[i]] - l1 * penalty.lasso[members[i]] * signs[members[i]]
        for j in range(len(x)):
            if x[j] != 0 and not factor.is_member[j]:
                for i in range(size):
                    goal[i] -= x[j] * factor.hessian[j, members[i]]
        _solve_lower(upper, size, factor.scratch[:1])
        reach = 1.0
        for i in range(size - 1, -1, -1):
            goal[i] = (goal[i] - _dot(upper[i, i + 1 : size], goal[i + 1 : size])) / upper[i, i]
        stops = factor.scratch[1]
        for i in range(size):
            j = members[i]
            low = 0.0 if signs[j] > 0 else penalty.lower[j]
            high = 0.0 if signs[j] < 0 else penalty.upper[j]
            stops[i] = min(max(goal[i], low), high)
            if stops[i] != goal[i]:
                reach = min(reach, (stops[i] - x[j]) / (goal[i] - x[j]))
        for i in range(size - 1, -1, -1):
            j = members[i]
            if stops[i] != goal[i] and not (stops[i] - x[j]) / (goal[i] - x[j]) > reach * (
                1 + 1e-12
            ):
                x[j] = stops[i]
                _drop(factor, i)
            else:
                x[j] += reach * (goal[i] - x[j])
        if factor.size[0] == size:
            return


@subroutine
def _multiply_fixed(factor: Factor, x: Floats, products: Floats) -> None:
    """Make `products` right for the fixed variables, by whichever reads fewer rows."""
    if 2 * factor.size[0] > len(x):
        for j in range(len(x)):
            if not factor.is_member[j]:
                products[j] = _dot(factor.hessian[j], x)
    else:
        for j in range(len(x)):
            products[j] = 0.0
        for j in range(len(x)):
            if x[j] != 0:
                _subtract(products, -x[j], factor.hessian[j])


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
    """List the fixed variables that should move, worst first, and set the side that they move on."""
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
    points: Floats,
) -> None:
    """Overwrite each row of `points` with the minimizer of `x @ H @ x / 2 - target @ x + penalty`.

    The first `known` rows start from their own values, the others from the row before. Damping and
    any surplus ridge pull towards the centre, so they vanish at a fixed point.
    """
    m = points.shape[1]
    q, signs, slopes, products = np.empty(m), np.empty(m), np.empty(m), np.empty(m)
    joining = np.empty(m, dtype=np.intp)
    for row in range(len(points)):
        x = points[row]
        is_refactored = factor_ridges[row] != factor.strength[0]
        factor.strength[0] = factor_ridges[row]
        count = np.intp(0)
        for j in range(m):
            if row >= known:
                x[j] = points[row - 1, j]
            surplus = factor.damping[j] + (factor_ridges[row] - l2[row]) * penalty.ridge[j]
            q[j] = targets[row, j] + surplus * centres[row, j]
            signs[j] = 0.0 if l1[row] * penalty.lasso[j] == 0 else np.sign(x[j])
        for i in range(factor.size[0] - 1, -1, -1):
            j = factor.members[i]
            is_fixed = x[j] == 0 or x[j] == penalty.lower[j] or x[j] == penalty.upper[j]
            if is_refactored or is_fixed:
                _drop(factor, i)
        for j in range(m):
            is_inside = penalty.lower[j] < x[j] < penalty.upper[j]
            if (
                is_inside
                and not factor.is_member[j]
                and (x[j] != 0 or l1[row] * penalty.lasso[j] == 0)
            ):
                joining[count] = j
                count += 1
        # A row that continues from the one before knows its slopes, so it may grow at once.
        is_continued = row >= known and count == 0
        for attempt in range(50 + 2 * m):
            if attempt > 0 or is_continued:
                for j in range(m):
                    extra = factor.damping[j] + factor_ridges[row] * penalty.ridge[j]
                    slopes[j] = products[j] + extra * x[j] - q[j]
                count = _violators(factor, penalty, slopes, l1[row], slacks[row], x, signs, joining)
                if count == 0 and attempt > 0:
                    break
            _add(factor, penalty.ridge, joining[:count], x, attempt > 0)
            _descend(factor, penalty, q, signs, l1[row], x)
            _multiply_fixed(factor, x, products)
