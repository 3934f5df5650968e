"""The compiled part of a Newton iteration: judge each trial, and find the next centre.

Source: the nonmonotone test of Zhang and Hager (2004), and a search in the span of the last steps,
whose changes in the gradient give the true curvature along them (as in Anderson 1965).

Invariant: each lambda's point has an exact loss, gradient and violation, and an objective no higher
than that of its start, but for rounding.
"""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.penalties import PosedPenalty, Strengths
from penreg.penalties.sweeps import Addresses, Space, evaluate, has_groups, new_space, sweep_in
from penreg.penalties.weights import Sweep, Weights
from penreg.simd.compiled import in_place_kernel, pinned, subroutine
from penreg.simd.loops import copy, dot
from penreg.simd.panels import read_panel, write_vectors
from penreg.simd.vectors import LANES
from penreg.solver.quadratic.model import DAMPING_IF_CONCAVE, Task

#: As a count of steps: no trial has yet had a finite loss.
NO_POINT = -1

_ROUNDING = 1e-14
# Close to the optimum, the objective's changes drown in rounding and the gradient's do not. So a
# trial with a smaller violation may rise by this many rounding errors.
_ROUNDINGS_IF_CLOSER = 1e4
# A step adds no direction to the newer ones if less than this share of its curvature is its own.
_LEAST_NEW_SHARE = 1e-3
_SHORTENING = 0.25
# Where a convex objective is straight along a step, the next goes on by so many times that step.
_MOST_REPEATS = 10.0


class Trials(NamedTuple):
    """Points with the loss and its gradient there. The last serves any lambdas beyond them."""

    points: Floats
    losses: Floats
    gradients: Floats


class Search(NamedTuple):
    """The state of several problems that differ only in their strengths, a row each."""

    strengths: Strengths
    points: Floats
    losses: Floats
    gradients: Floats
    violations: Floats
    #: A trial must beat this running mean of past objectives, so one step may rise a little.
    ceilings: Floats
    #: The penalty's `Sweep` at each point.
    slopes: Floats
    isotropic: Floats
    radial: Floats
    #: The last steps, and the change that each made in the gradient, as (rows, memory, variables).
    steps: Floats
    changes: Floats
    #: How many steps a row has taken since one was rejected.
    n_steps: Indices
    #: To work in: for the penalty; rows of variables; and rows of lanes, for a small system.
    space: Space
    spare_rows: Floats
    spare_lanes: Floats


class Standing(NamedTuple):
    n_unsolved: int
    n_shortened: int
    #: The least and the greatest violation of those unsolved, as a multiple of its tolerance.
    closest: float
    furthest: float


def new_search(strengths: Strengths, penalty: PosedPenalty, memory: int) -> tuple[Search, Task]:
    count = len(strengths.l1)
    size = len(penalty.lasso)
    is_flat = penalty.kind.is_convex and not penalty.has_groups
    vectors = np.zeros((6, count, size))
    history = np.zeros((2, count, memory, size))
    curvatures = np.zeros((2, count, 0 if is_flat else penalty.n_groups))
    numbers = np.full((7, count), np.inf)
    search = Search(
        strengths,
        points=vectors[0],
        losses=numbers[0],
        gradients=vectors[1],
        violations=numbers[1],
        ceilings=numbers[2],
        slopes=vectors[2],
        isotropic=curvatures[0],
        radial=curvatures[1],
        steps=history[0],
        changes=history[1],
        n_steps=np.full(count, NO_POINT, dtype=np.intp),
        space=new_space(penalty.weights, penalty.addresses),
        spare_rows=np.empty((LANES + 1, size)),
        spare_lanes=np.zeros((memory + 2, LANES)),
    )
    task = Task(
        rows=np.arange(count, dtype=np.intp),
        strengths=Strengths(numbers[3], numbers[4], numbers[5]),
        violations=numbers[6],
        trials=vectors[3],
        centres=vectors[4],
        gradients=vectors[5],
        is_shortened=np.zeros(count, dtype=bool),
    )
    return search, task


@subroutine
def _read_rows(rows: Floats, first: int, count: int, panel: Floats) -> None:
    """Copy `count` rows from `first` on to the lanes of a panel, repeating the last if need be."""
    read_panel(rows.T, first, panel)
    last = rows[len(rows) - 1]
    for lane in range(max(len(rows) - first, 0), count):
        for j in range(len(last)):
            panel[j, lane] = last[j]


@subroutine
def _consider(
    search: Search, row: int, trials: Trials, at: int, value: float, violation: float, noise: float
) -> bool:
    """Note the step to a trial whose penalty has this value; return whether it is accepted."""
    trial = trials.points[at]
    gradient = trials.gradients[at]
    slot = max(search.n_steps[row], 0) % search.steps.shape[1]
    step = search.steps[row, slot]
    change = search.changes[row, slot]
    point_before = search.points[row]
    gradient_before = search.gradients[row]
    gradient_total = 0.0
    for j in range(len(trial)):
        step[j] = trial[j] - point_before[j]
        change[j] = gradient[j] - gradient_before[j]
        gradient_total += gradient[j]

    objective = trials.losses[at] + value
    allowance = noise + _ROUNDING * abs(trials.losses[at])
    if violation < search.violations[row]:
        allowance *= _ROUNDINGS_IF_CLOSER
    # `isfinite` is x - x == 0, which reordered arithmetic takes to be always true.
    is_finite = abs(objective + gradient_total) < np.inf
    if not (is_finite and objective <= search.ceilings[row] + allowance):
        return False

    copy(trial, point_before)
    copy(gradient, gradient_before)
    search.losses[row] = trials.losses[at]
    search.violations[row] = violation
    is_first = search.n_steps[row] == NO_POINT
    search.ceilings[row] = objective if is_first else (search.ceilings[row] + objective) / 2
    return True


@subroutine
def _keep_curvature(search: Search, row: int, sweep: Sweep, lane: int) -> None:
    for group in range(search.isotropic.shape[1]):
        search.isotropic[row, group] = sweep.isotropic[group, lane]
        search.radial[row, group] = sweep.radial[group, lane]


@subroutine
def _add_penalty_change(
    search: Search, weights: Weights, row: int, step: Floats, out: Floats
) -> None:
    """Add the penalty's Hessian times a step."""
    x = search.points[row]
    isotropic = search.isotropic[row]
    for j in range(len(x)):
        out[j] += search.strengths.l2[row] * weights.ridge[j] * step[j]
    if not has_groups(weights):
        for j in range(len(isotropic)):
            out[j] += isotropic[j] * step[j]
        return
    for group in range(len(isotropic)):
        if isotropic[group] == 0:
            continue
        begin = np.uintp(weights.starts[group])
        end = np.uintp(weights.starts[group + 1])
        outward = 0.0
        for j in range(begin, end):
            outward += x[j] * step[j]
        for j in range(begin, end):
            out[j] += isotropic[group] * step[j] + search.radial[row, group] * outward * x[j]


@subroutine
def _slot(history: Floats, n_steps: int, age: int) -> int:
    """Return where a row's history has the entry that is `age` steps older than the newest."""
    return (n_steps - 1 - age) % len(history)


@subroutine
def _find_amounts(
    search: Search, weights: Weights, row: int, damping: float, amounts: Floats
) -> int:
    """Find how far back along each last step the objective is least; return how many count."""
    system = search.spare_lanes[2:]
    spare = search.spare_rows[LANES]
    n_steps = search.n_steps[row]
    steps = search.steps[row]
    depth = min(n_steps, len(system))
    for age in range(depth):
        step = steps[_slot(steps, n_steps, age)]
        copy(search.changes[row, _slot(steps, n_steps, age)], spare)
        _add_penalty_change(search, weights, row, step, spare)
        for j in range(len(weights.null_curvatures)):
            spare[j] += damping * weights.null_curvatures[j] * step[j]
        amounts[age] = dot(step, search.slopes[row])
        for older in range(age, depth):
            system[age, older] = dot(steps[_slot(steps, n_steps, older)], spare)
        if damping == 0:
            system[age, age] = max(system[age, age], abs(amounts[age]) / _MOST_REPEATS)

    # Gaussian elimination, from the newest step back to the first that adds no direction.
    for age in range(depth):
        whole_curvature = system[age, age]
        for newer in range(age):
            share = system[newer, age] / system[newer, newer]
            amounts[age] -= share * amounts[newer]
            for older in range(age, depth):
                system[age, older] -= share * system[newer, older]
        if not system[age, age] > _LEAST_NEW_SHARE * abs(whole_curvature):
            depth = age
            break
    for age in range(depth - 1, -1, -1):
        amounts[age] /= system[age, age]
        for newer in range(age):
            amounts[newer] -= system[newer, age] * amounts[age]
    return depth


@subroutine
def _go_back(start: Floats, history: Floats, n_steps: int, amounts: Floats, out: Floats) -> None:
    """Fill `out` with `start` less these amounts of the newest entries of a history."""
    copy(start, out)
    for age in range(len(amounts)):
        entry = history[_slot(history, n_steps, age)]
        for j in range(len(out)):
            out[j] -= amounts[age] * entry[j]


@subroutine
def _share_to_keep(point: Floats, rejected: Floats) -> float:
    """Cut a step to at most the length of its point.

    Where a loss is nearly straight, it can be too long by many orders of magnitude.
    """
    reach = np.sqrt(dot(point, point) / dot(rejected, rejected))
    return reach if 0 < reach < _SHORTENING else _SHORTENING


@subroutine
def _assign(search: Search, row: int, amounts: Floats, task: Task, place: int) -> None:
    """Put an unsolved row in the task, with its centre these amounts of its last steps back."""
    n_steps = search.n_steps[row]
    copy(search.points[row], task.trials[place])
    _go_back(search.points[row], search.steps[row], n_steps, amounts, task.centres[place])
    _go_back(search.gradients[row], search.changes[row], n_steps, amounts, task.gradients[place])
    if task.is_shortened[place]:
        rejected = search.steps[row, 0]
        share = _share_to_keep(search.points[row], rejected)
        for j in range(len(rejected)):
            task.centres[place, j] += share * rejected[j]
    task.rows[place] = row
    task.strengths.l1[place] = search.strengths.l1[row]
    task.strengths.l2[place] = search.strengths.l2[row]
    task.strengths.tolerances[place] = search.strengths.tolerances[row]
    task.violations[place] = search.violations[row]


@pinned
@in_place_kernel
def _review(
    search: Search,
    task: Task,
    weights: Weights,
    addresses: Addresses,
    count: int,
    trials: Trials,
    noise: float,
) -> tuple[int, int, float, float]:
    sweep = sweep_in(search.space, weights, addresses)
    slopes = search.spare_rows[:LANES]
    l2 = search.spare_lanes[0]
    amounts = search.spare_lanes[1]
    n_unsolved = 0
    n_shortened = 0
    closest = np.inf
    furthest = 0.0
    for first in range(0, count, LANES):
        n_lanes = min(LANES, count - first)
        for lane in range(n_lanes):
            sweep.l1[lane] = search.strengths.l1[task.rows[first + lane]]
            l2[lane] = search.strengths.l2[task.rows[first + lane]]
        _read_rows(trials.points, first, n_lanes, sweep.points)
        _read_rows(trials.gradients, first, n_lanes, sweep.slopes)
        evaluate(weights, addresses, l2, sweep)
        write_vectors(sweep.slopes, slopes[:n_lanes])

        for lane in range(n_lanes):
            row = task.rows[first + lane]
            trial = min(first + lane, len(trials.points) - 1)
            steps_before = search.n_steps[row]
            is_accepted = _consider(
                search, row, trials, trial, sweep.values[lane], sweep.violations[lane], noise
            )
            # A first rejection only forgets the earlier steps; a second shortens the plain step.
            was_plain_step = steps_before == 0
            search.n_steps[row] = steps_before + 1 if is_accepted else min(steps_before, 0)
            distance = search.violations[row] / search.strengths.tolerances[row]
            if search.n_steps[row] == NO_POINT or distance <= 1:
                continue
            if is_accepted:
                copy(slopes[lane], search.slopes[row])
                _keep_curvature(search, row, sweep, lane)
            damping = 0.0
            if addresses.remainder:
                damping = DAMPING_IF_CONCAVE * search.violations[row] / (sweep.l1[lane] + l2[lane])
            depth = _find_amounts(search, weights, row, damping, amounts)
            task.is_shortened[n_unsolved] = was_plain_step and not is_accepted
            _assign(search, row, amounts[:depth], task, n_unsolved)
            n_shortened += task.is_shortened[n_unsolved]
            n_unsolved += 1
            closest = min(closest, distance)
            furthest = max(furthest, distance)
    return n_unsolved, n_shortened, closest, furthest


def review(
    search: Search, task: Task, penalty: PosedPenalty, count: int, trials: Trials, noise: float
) -> Standing:
    """Judge a trial for each of the task's first `count` rows, and leave the unsolved ones in it.

    `noise` is the rounding error of the loss.
    """
    trials = Trials(*map(np.ascontiguousarray, trials))
    return Standing(
        *_review(search, task, penalty.weights, penalty.addresses, count, trials, float(noise))
    )
