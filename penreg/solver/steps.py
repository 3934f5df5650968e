"""The compiled parts of a Newton iteration: optimality, acceleration and the safeguard."""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.compiled import kernel, subroutine
from penreg.penalty import Penalty

#: A row's state: how its next trial is made, after 0, 1 or more rejections.
ACCELERATED, PLAIN, SHORTENED = 0, 1, 2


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


def new_search(l1: Floats, l2: Floats, tolerances: Floats, size: int, depth: int) -> Search:
    """Return a search in which no row has a point yet, which a count of -1 stands for."""
    count = len(l1)
    points, gradients, slopes = np.zeros((3, count, size))
    losses, violations, ceilings = np.full((3, count), np.inf)
    steps, changes = np.empty((2, count, depth, size))
    counts, states = np.full(count, -1, dtype=np.intp), np.zeros(count, dtype=np.intp)
    return Search(
        l1, l2, tolerances, points, losses, gradients, violations, ceilings, slopes, steps, changes,
        counts, states,
    )  # fmt: skip


@subroutine
def _block_norm(x: Floats, begin: int, end: int) -> float:
    total = 0.0
    for j in range(begin, end):
        total += x[j] * x[j]
    return np.sqrt(total)


@subroutine
def _judge(
    penalty: Penalty, l1: float, l2: float, x: Floats, gradient: Floats, slopes: Floats
) -> tuple[float, float]:
    """Fill `slopes` with the smallest subgradient; return the worst violation and the penalty."""
    starts, lasso, ridge, lower, upper, units = penalty
    worst = value = 0.0
    if len(starts) > len(x):
        bits = 0
        for j in range(len(x)):
            kink, slope = l1 * lasso[j], gradient[j] + l2 * ridge[j] * x[j]
            rising = slope + (kink if x[j] >= 0 else -kink) if x[j] < upper[j] else 0.0
            falling = slope + (kink if x[j] > 0 else -kink) if x[j] > lower[j] else 0.0
            slopes[j] = min(rising, 0.0) + max(falling, 0.0)
            value += (kink + l2 * ridge[j] * abs(x[j]) / 2) * abs(x[j])
            # Sizes order as their bits do, and a maximum of integers vectorizes.
            bits = max(bits, np.float64(abs(slopes[j]) * units[j]).view(np.int64))
        return np.int64(bits).view(np.float64), value
    for block in range(len(starts) - 1):
        begin, end = np.uintp(starts[block]), np.uintp(starts[block + 1])
        norm, kink = _block_norm(x, begin, end), l1 * lasso[begin]
        stiffness = l2 * ridge[begin] + (kink / norm if norm > 0 else 0.0)
        for j in range(begin, end):
            slope = gradient[j] + stiffness * x[j]
            slopes[j] = slope if (x[j] < upper[j] if slope < 0 else x[j] > lower[j]) else 0.0
        size = _block_norm(slopes, begin, end)
        if norm == 0:
            for j in range(begin, end):
                slopes[j] = slopes[j] * (1 - kink / size) if size > kink else 0.0
            size -= kink
        worst = max(worst, size * units[begin])
        value += (kink + l2 * ridge[begin] * norm / 2) * norm
    return worst, value


@kernel
def violations_of(
    penalty: Penalty, l1: Floats, l2: Floats, points: Floats, gradients: Floats, out: Floats
) -> None:
    """Fill `out` with each point's worst violation of the KKT conditions."""
    slopes = np.empty(points.shape[1])
    for row in range(len(points)):
        out[row] = _judge(penalty, l1[row], l2[row], points[row], gradients[row], slopes)[0]


@kernel
def review(
    search: Search,
    penalty: Penalty,
    rows: Indices,
    trials: Floats,
    losses: Floats,
    gradients: Floats,
    noise: float,
) -> int:
    """Accept or reject a trial for each of `rows`; return how many must now be shortened."""
    slopes, shortened = np.empty(trials.shape[1]), 0
    for at in range(len(rows)):
        row, trial, gradient = rows[at], trials[at], gradients[at]
        x, slot = search.points[row], max(search.counts[row], 0) % search.steps.shape[1]
        violation, value = _judge(penalty, search.l1[row], search.l2[row], trial, gradient, slopes)
        objective, rounding = losses[at] + value, noise + 1e-14 * abs(losses[at])
        # Close to the optimum the objective's changes drown in rounding, and the gradient's don't.
        allowance = rounding * (1e4 if violation < search.violations[row] else 1.0)
        step, change = search.steps[row, slot], search.changes[row, slot]
        old_gradient, old_slopes, total = search.gradients[row], search.slopes[row], 0.0
        for j in range(len(x)):
            step[j], change[j] = trial[j] - x[j], gradient[j] - old_gradient[j]
            total += gradient[j]
        if np.isfinite(objective + total) and objective <= search.ceilings[row] + allowance:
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
    return shortened


@subroutine
def _curved(penalty: Penalty, l1: float, l2: float, x: Floats, step: Floats, out: Floats) -> None:
    """Add the penalty's second derivative at `x`, times `step`, to `out`."""
    for j in range(len(x)):
        out[j] += l2 * penalty.ridge[j] * step[j]
    if len(penalty.starts) <= len(x):
        for block in range(len(penalty.starts) - 1):
            begin, end = np.uintp(penalty.starts[block]), np.uintp(penalty.starts[block + 1])
            norm, along = _block_norm(x, begin, end), 0.0
            if norm > 0:
                for j in range(begin, end):
                    along += x[j] * step[j]
                bend, along = l1 * penalty.lasso[begin] / norm, along / (norm * norm)
                for j in range(begin, end):
                    out[j] += bend * (step[j] - x[j] * along)


@kernel
def accelerate(
    search: Search, penalty: Penalty, rows: Indices, centres: Floats, gradients: Floats
) -> None:
    """Give each row's best point in the span of its last steps, and the loss's gradient there.

    The steps' changes in gradient are the true curvature along them, whatever Hessian proposed
    them. On a quadratic this makes the iteration preconditioned conjugate gradients.
    """
    _, most, m = search.steps.shape
    system, curved = np.empty((most, most + 1)), np.empty(m)
    for at in range(len(rows)):
        row, centre, gradient = rows[at], centres[at], gradients[at]
        x, count = search.points[row], search.counts[row]
        depth = min(count, most)
        for a in range(depth):
            slot = (count - 1 - a) % most
            for j in range(m):
                curved[j] = search.changes[row, slot, j]
            _curved(penalty, search.l1[row], search.l2[row], x, search.steps[row, slot], curved)
            for b in range(a, depth + 1):
                left = search.steps[row, (count - 1 - b) % most if b < depth else slot]
                right, total = curved if b < depth else search.slopes[row], 0.0
                for j in range(m):
                    total += left[j] * right[j]
                system[a, b if b < depth else most] = total
        # Elimination from the newest step back, as far as each still adds a direction.
        for a in range(depth):
            before = system[a, a]
            for b in range(a):
                share = system[b, a] / system[b, b]
                for c in range(a, most + 1):
                    system[a, c] -= share * system[b, c]
            if not system[a, a] > 1e-3 * abs(before):
                depth = a
                break
        for j in range(m):
            centre[j], gradient[j] = x[j], search.gradients[row, j]
        for a in range(depth - 1, -1, -1):
            amount = system[a, most] / system[a, a]
            for b in range(a):
                system[b, most] -= system[b, a] * amount
            slot = (count - 1 - a) % most
            for j in range(m):
                centre[j] -= amount * search.steps[row, slot, j]
                gradient[j] -= amount * search.changes[row, slot, j]
