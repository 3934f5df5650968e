"""The compiled parts of a Newton iteration: optimality, acceleration and the safeguard."""

from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.compiled import kernel, subroutine
from penreg.penalty import Penalty

#: A row's state: how its next trial is made, after 0, 1 or more rejections.
ACCELERATED, PLAIN, SHORTENED = 0, 1, 2
# How many past steps the acceleration combines.
_DEPTH = 4


class Search(NamedTuple):
    """The state of several problems that differ only in their strengths, a row each."""

    l1: Floats
    l2: Floats
    tolerances: Floats
    points: Floats
    losses: Floats
    gradients: Floats
    violations: Floats
    #: A trial must beat this running mean of past objectives, so one step may rise a little.
    ceilings: Floats
    #: The steepest descent within the penalty and bounds, negated.
    slopes: Floats
    #: The last steps, and the change that each made in the gradient, as (rows, depth, variables).
    steps: Floats
    changes: Floats
    counts: Indices
    states: Indices


def new_search(l1: Floats, l2: Floats, tolerances: Floats, size: int) -> Search:
    """Return a search in which no row has a point yet, which a count of -1 stands for."""
    count = len(l1)
    points, gradients, slopes = np.zeros((3, count, size))
    losses, violations, ceilings = np.full((3, count), np.inf)
    steps, changes = np.zeros((2, count, _DEPTH, size))
    counts, states = np.full(count, -1, dtype=np.intp), np.zeros(count, dtype=np.intp)
    return Search(
        l1, l2, tolerances, points, losses, gradients, violations, ceilings, slopes, steps, changes,
        counts, states,
    )  # fmt: skip


@subroutine
def _block_products(starts: Indices, a: Floats, b: Floats, out: Floats) -> None:
    """Give each variable its block's dot product of `a` and `b`.

    All else about blocks can then be done variable by variable, in loops that vectorize.
    """
    begin = np.uintp(0)
    for block in range(1, len(starts)):
        end, j, total = np.uintp(starts[block]), begin, 0.0
        # The second exit stops LLVM from vectorizing a loop too short to gain by it.
        while j < end and total != np.inf:
            total += a[j] * b[j]
            j += np.uintp(1)
        out[begin] = total
        for k in range(begin + np.uintp(1), end):
            out[k] = total
        begin = end


@subroutine
def _judge(
    penalty: Penalty,
    l1: float,
    l2: float,
    x: Floats,
    gradient: Floats,
    slopes: Floats,
    space: Floats,
) -> tuple[float, float]:
    """Fill `slopes` with the smallest subgradient; return the worst violation and the penalty."""
    starts, lasso, ridge, lower, upper, units = penalty
    # Sizes order as their bits do, and a maximum of integers vectorizes.
    bits: Any = 0
    value = 0.0
    if len(starts) > len(x):
        for j in range(len(x)):
            kink, slope = l1 * lasso[j], gradient[j] + l2 * ridge[j] * x[j]
            rising = slope + (kink if x[j] >= 0 else -kink) if x[j] < upper[j] else 0.0
            falling = slope + (kink if x[j] > 0 else -kink) if x[j] > lower[j] else 0.0
            slopes[j] = min(rising, 0.0) + max(falling, 0.0)
            value += (kink + l2 * ridge[j] * abs(x[j]) / 2) * abs(x[j])
            bits = max(bits, np.float64(abs(slopes[j]) * units[j]).view(np.int64))
        return np.int64(bits).view(np.float64), value
    squares, slope_squares = space[0], space[1]
    _block_products(starts, x, x, squares)
    for j in range(len(x)):
        bend = l1 * lasso[j] / np.sqrt(max(squares[j], 1e-300)) if squares[j] > 0 else 0.0
        slope = gradient[j] + (bend + l2 * ridge[j]) * x[j]
        rising, falling = slope if x[j] < upper[j] else 0.0, slope if x[j] > lower[j] else 0.0
        slopes[j] = min(rising, 0.0) + max(falling, 0.0)
        value += (bend + l2 * ridge[j] / 2) * x[j] * x[j]
    _block_products(starts, slopes, slopes, slope_squares)
    for j in range(len(x)):
        size, kink = np.sqrt(slope_squares[j]), l1 * lasso[j]
        excess = max(size - (kink if squares[j] == 0 else 0.0), 0.0)
        slopes[j] *= excess / max(size, 1e-300)
        bits = max(bits, np.float64(abs(excess) * units[j]).view(np.int64))
    return np.int64(bits).view(np.float64), value


@kernel
def review(
    search: Search,
    penalty: Penalty,
    rows: Indices,
    trials: Floats,
    losses: Floats,
    gradients: Floats,
    noise: float,
) -> tuple[int, int, float]:
    """Accept or reject a trial for each of `rows`, and move the unsolved rows to its front.

    Return how many those are, how many must be shortened, and their least share of tolerance.
    """
    space, shortened = np.zeros((3, trials.shape[1])), 0
    slopes, unsolved, closest = space[2], 0, np.inf
    for at in range(len(rows)):
        row, trial, gradient = rows[at], trials[at], gradients[at]
        x, slot = search.points[row], max(search.counts[row], 0) % search.steps.shape[1]
        violation, value = _judge(
            penalty, search.l1[row], search.l2[row], trial, gradient, slopes, space
        )
        objective, rounding = losses[at] + value, noise + 1e-14 * abs(losses[at])
        # Close to the optimum the objective's changes drown in rounding, and the gradient's don't.
        allowance = rounding * (1e4 if violation < search.violations[row] else 1.0)
        step, change = search.steps[row, slot], search.changes[row, slot]
        old_gradient, old_slopes, total = search.gradients[row], search.slopes[row], 0.0
        for j in range(len(x)):
            step[j], change[j] = trial[j] - step[j], gradient[j] - change[j]
            total += gradient[j]
        # `isfinite` is x - x == 0, which reordered arithmetic takes to be always true.
        if abs(objective + total) < np.inf and objective <= search.ceilings[row] + allowance:
            for j in range(len(x)):
                x[j], old_gradient[j], old_slopes[j] = trial[j], gradient[j], slopes[j]
            search.losses[row], search.violations[row] = losses[at], violation
            is_first = search.counts[row] < 0
            search.ceilings[row] = objective if is_first else (search.ceilings[row] + objective) / 2
            search.counts[row] += 1
            search.states[row] = ACCELERATED
        elif search.counts[row] >= 0:
            was_accelerated = search.counts[row] > 0
            search.states[row], search.counts[row] = PLAIN if was_accelerated else SHORTENED, 0
            shortened += not was_accelerated
        if search.violations[row] > search.tolerances[row]:
            rows[unsolved], unsolved = row, unsolved + 1
            closest = min(closest, search.violations[row] / search.tolerances[row])
    return unsolved, shortened, closest


@subroutine
def _fill_system(search: Search, penalty: Penalty, row: int, system: Floats, space: Floats) -> None:
    """Fill the curvature of the objective between a row's last steps, then its slope along each."""
    x, count, most = search.points[row], search.counts[row], len(system)
    l1, l2, has_groups = search.l1[row], search.l2[row], len(penalty.starts) <= len(x)
    inverse_norms, along, curved = space[0], space[1], space[2]
    if has_groups and count > 0:
        _block_products(penalty.starts, x, x, along)
        for j in range(len(x)):
            inverse_norms[j] = 1 / np.sqrt(max(along[j], 1e-200)) if along[j] > 0 else 0.0
    for a in range(min(count, most)):
        step, change = (
            search.steps[row, (count - 1 - a) % most],
            search.changes[row, (count - 1 - a) % most],
        )
        if has_groups:
            _block_products(penalty.starts, x, step, along)
        slope = 0.0
        for j in range(len(x)):
            across = step[j] - x[j] * along[j] * inverse_norms[j] * inverse_norms[j]
            curved[j] = change[j] + l2 * penalty.ridge[j] * step[j]
            curved[j] += l1 * penalty.lasso[j] * inverse_norms[j] * across
            slope += step[j] * search.slopes[row, j]
        system[a, most] = slope
        for b in range(a, min(count, most)):
            other, total = search.steps[row, (count - 1 - b) % most], 0.0
            for j in range(len(x)):
                total += other[j] * curved[j]
            system[a, b] = total


@subroutine
def _eliminate(system: Floats, depth: int) -> int:
    """Make the system triangular, from the newest step back; return how many add a direction."""
    for a in range(depth):
        before = system[a, a]
        for b in range(a):
            share = system[b, a] / system[b, b]
            for c in range(a, system.shape[1]):
                system[a, c] -= share * system[b, c]
        if not system[a, a] > 1e-3 * abs(before):
            return a
    return depth


@subroutine
def _move(start: Floats, history: Floats, count: int, amounts: Floats, out: Floats) -> None:
    """Fill `out` with `start` less amounts of its last steps, and note where the next begins."""
    coming = history[count % len(history)]
    for j in range(len(out)):
        out[j] = start[j]
    for a in range(len(amounts)):
        step, amount = history[(count - 1 - a) % len(history)], amounts[a]
        for j in range(len(out)):
            out[j] -= amount * step[j]
    for j in range(len(out)):
        coming[j] = start[j]


@kernel
def accelerate(
    search: Search,
    penalty: Penalty,
    rows: Indices,
    centres: Floats,
    gradients: Floats,
) -> None:
    """Give each row's best point in the span of its last steps, and the loss's gradient there.

    The steps' changes in gradient are the true curvature along them, whatever Hessian proposed
    them.
    """
    _, most, m = search.steps.shape
    system, space = np.zeros((most + 1, most + 1)), np.zeros((3, m))
    for at in range(len(rows)):
        row, count, amounts = rows[at], search.counts[rows[at]], system[most]
        _fill_system(search, penalty, row, system[:most], space)
        depth = _eliminate(system, min(count, most))
        for a in range(depth - 1, -1, -1):
            amounts[a] = system[a, most] / system[a, a]
            for b in range(a):
                system[b, most] -= system[b, a] * amounts[a]
        _move(search.points[row], search.steps[row], count, amounts[:depth], centres[at])
        _move(
            search.gradients[row],
            search.changes[row],
            count,
            amounts[:depth],
            gradients[at],
        )
