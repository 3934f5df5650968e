"""The compiled parts of a Newton iteration: optimality, acceleration and the safeguard."""

from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.compiled import kernel, subroutine
from penreg.penalty import Penalty


class Search(NamedTuple):
    """The state of several problems that differ only in their strengths, a row each."""

    #: Its rows are l1, l2 and the violation allowed.
    strengths: Floats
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
    #: How many steps a row has taken since one was rejected; -1 until it has a point.
    counts: Indices


class Task(NamedTuple):
    """What a model needs to propose trials. The first entries are those of the unsolved `rows`."""

    rows: Indices
    #: Those of `Search`, and then the violation.
    strengths: Floats
    #: A copy of each point, for the model to overwrite with its trial.
    trials: Floats
    #: Each row's best point in the span of its last steps, and the loss's gradient there.
    centres: Floats
    gradients: Floats
    #: After two rejections the centre is a shorter step, which must be the trial.
    is_shortened: Mask


def new_search(strengths: Floats, size: int, depth: int) -> tuple[Search, Task]:
    count = strengths.shape[1]
    vectors, history = np.zeros((6, count, size)), np.zeros((2, count, depth, size))
    numbers, counts = np.empty((7, count)), np.empty(count, dtype=np.intp)
    numbers.fill(np.inf)
    counts.fill(-1)
    search = Search(
        strengths, vectors[0], numbers[0], vectors[1], numbers[1], numbers[2], vectors[2],
        history[0], history[1], counts,
    )  # fmt: skip
    task = Task(np.arange(count), numbers[3:], vectors[3], vectors[4], vectors[5], counts > 0)
    return search, task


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


@subroutine
def _consider(
    search: Search,
    penalty: Penalty,
    row: int,
    trial: Floats,
    loss: float,
    gradient: Floats,
    noise: float,
    space: Floats,
) -> bool:
    """Accept or reject a trial, and note the step to it; return whether it was accepted."""
    x = search.points[row]
    slopes = space[2]
    slot = max(search.counts[row], 0) % search.steps.shape[1]
    l1, l2 = search.strengths[0, row], search.strengths[1, row]
    violation, value = _judge(penalty, l1, l2, trial, gradient, slopes, space)
    objective, rounding = loss + value, noise + 1e-14 * abs(loss)
    # Close to the optimum the objective's changes drown in rounding, and the gradient's don't.
    allowance = rounding * (1e4 if violation < search.violations[row] else 1.0)
    step, change = search.steps[row, slot], search.changes[row, slot]
    old_gradient, old_slopes, total = search.gradients[row], search.slopes[row], 0.0
    for j in range(len(x)):
        step[j], change[j] = trial[j] - x[j], gradient[j] - old_gradient[j]
        total += gradient[j]
    # `isfinite` is x - x == 0, which reordered arithmetic takes to be always true.
    if not (abs(objective + total) < np.inf and objective <= search.ceilings[row] + allowance):
        return False
    for j in range(len(x)):
        x[j], old_gradient[j], old_slopes[j] = trial[j], gradient[j], slopes[j]
    search.losses[row], search.violations[row] = loss, violation
    is_first = search.counts[row] < 0
    search.ceilings[row] = objective if is_first else (search.ceilings[row] + objective) / 2
    return True


@subroutine
def _fill_system(search: Search, penalty: Penalty, row: int, system: Floats, space: Floats) -> None:
    """Fill the curvature of the objective between a row's last steps, then its slope along each."""
    x, count, most = search.points[row], search.counts[row], len(system)
    l1, l2 = search.strengths[0, row], search.strengths[1, row]
    has_groups = len(penalty.starts) <= len(x)
    inverse_norms, along, curved = space[0], space[1], space[2]
    if has_groups and count > 0:
        _block_products(penalty.starts, x, x, along)
        for j in range(len(x)):
            inverse_norms[j] = 1 / np.sqrt(max(along[j], 1e-200)) if along[j] > 0 else 0.0
    for a in range(min(count, most)):
        step = search.steps[row, (count - 1 - a) % most]
        change = search.changes[row, (count - 1 - a) % most]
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
    """Fill `out` with `start` less amounts of its last steps."""
    for j in range(len(out)):
        out[j] = start[j]
    for a in range(len(amounts)):
        step, amount = history[(count - 1 - a) % len(history)], amounts[a]
        for j in range(len(out)):
            out[j] -= amount * step[j]


@subroutine
def _best_amounts(search: Search, penalty: Penalty, row: int, system: Floats, space: Floats) -> int:
    """Put in the last row of `system` how far to go back along each step; return how many count.

    The steps' changes in gradient are the true curvature along them, whatever model proposed them.
    """
    most = len(system) - 1
    _fill_system(search, penalty, row, system[:most], space)
    depth = _eliminate(system, min(search.counts[row], most))
    for a in range(depth - 1, -1, -1):
        system[most, a] = system[a, most] / system[a, a]
        for b in range(a):
            system[b, most] -= system[b, a] * system[most, a]
    return depth


@kernel
def review(
    search: Search,
    task: Task,
    penalty: Penalty,
    count: int,
    trials: Floats,
    losses: Floats,
    gradients: Floats,
    noise: float,
) -> tuple[int, int, float, float]:
    """Judge a trial for each of the task's `count` rows, the last serving the rest, and renew it.

    Return how many rows are unsolved and how many shortened, and their least and greatest violation
    as a multiple of its tolerance.
    """
    _, most, m = search.steps.shape
    space, system = np.zeros((3, m)), np.zeros((most + 1, most + 1))
    unsolved, shortened, closest, furthest = 0, 0, np.inf, 0.0
    for at in range(count):
        row, own = task.rows[at], min(at, len(trials) - 1)
        before = search.counts[row]
        is_kept = _consider(
            search, penalty, row, trials[own], losses[own], gradients[own], noise, space
        )
        search.counts[row] = steps = before + 1 if is_kept else min(before, 0)
        distance = search.violations[row] / search.strengths[2, row]
        if steps < 0 or distance <= 1:
            continue
        depth = _best_amounts(search, penalty, row, system, space)
        _move(
            search.gradients[row],
            search.changes[row],
            steps,
            system[most, :depth],
            task.gradients[unsolved],
        )
        task.is_shortened[unsolved] = is_shortened = not is_kept and before == 0
        if is_shortened:
            depth, steps, system[most, 0], shortened = 1, 1, -0.25, shortened + 1
        for amounts, out in (
            (system[most, :depth], task.centres),
            (system[most, :0], task.trials),
        ):
            _move(search.points[row], search.steps[row], steps, amounts, out[unsolved])
        for k in range(3):
            task.strengths[k, unsolved] = search.strengths[k, row]
        task.strengths[3, unsolved] = search.violations[row]
        task.rows[unsolved], unsolved = row, unsolved + 1
        closest, furthest = min(closest, distance), max(furthest, distance)
    return unsolved, shortened, closest, furthest
