"""The primal active-set method, for a quadratic plus a lasso penalty within bounds.

Source: Osborne, Presnell and Turlach (2000); Nocedal and Wright (2006), section 16.5.

Each variable is either free, with a fixed sign, or held at 0 or a bound. The method minimizes over
the free ones, holds any that would leave their range on the way, and frees the held ones that
violate optimality. A concave remainder is replaced by its tangent, again and again (the local
linear approximation of Zou and Li 2008).

Invariant: the point is feasible, and `Cholesky` factors the Hessian of exactly the free variables.
It is kept from one problem to the next, so the cost hardly depends on correlation.
"""

import numpy as np

from penreg.arrays import Floats
from penreg.penalties.concave import SIZES, SLOPES, THRESHOLDS, evaluate_remainder
from penreg.penalties.lasso import clipped, least_subgradient
from penreg.penalties.weights import Weights
from penreg.simd.blocks import add_block
from penreg.simd.compiled import in_place_kernel, inlined, subroutine
from penreg.simd.loops import add_multiple, copy, dot
from penreg.simd.panels import (
    add_product,
    add_to,
    clear,
    get,
    read_panel,
)
from penreg.simd.triangles import (
    append_column,
    delete_column,
    solve_block_back,
    solve_forward,
    solve_panel_forward,
)
from penreg.simd.turns import await_turn, give_up_turn
from penreg.simd.vectors import LANES
from penreg.solver.quadratic.active_set_state import (
    Cholesky,
    Plan,
    Quadratics,
    Remainder,
    Space,
    Work,
)

#: As `Plan.ridge`: solve each problem with its own l2, whichever the Cholesky factor holds.
EACH_OWN_RIDGE = -1.0
#: With under half of the true ridge in the Cholesky factor, a step could overshoot.
LEAST_RIDGE_SHARE = 0.6

# Factoring k variables costs as much as k over this many solves.
_VARIABLES_A_SOLVE = 24
# The solves that an old ridge costs a problem. A factor that costs no more is remade for each.
_USUAL_SOLVES = 4
# A variable that the free ones explain to within this many dampings adds no new direction.
_DEPENDENT = 30.0
# A step seldom changes a gradient by more than this many times the worst violation.
_REACH = 2.0
# Violations below this share of the tolerance free no variable.
_SLACK = 0.01
# A tangent or an anchor is renewed until its slope is within this share of the tolerance.
_TANGENT_SLACK = 0.5
# So many variables may be freed at once, and half as many more as are free already.
_MOST_FREED = 32
_FEWEST_LINEARIZATIONS = 30
_USUAL_ROUNDS = 20
_ROUNDING = 1e-12
# For so few centres, products with single vectors beat one with a panel.
_MOST_CENTRES_ONE_BY_ONE = 2


@inlined
def _work_in(space: Space) -> Work:
    size = len(space.freed)
    vectors = space.vectors
    return Work(
        target=vectors[0, :size],
        thresholds=vectors[1, :size],
        signs=vectors[2, :size],
        slopes=vectors[3, :size],
        is_far=space.is_far,
        freed=space.freed,
        forward=vectors[4],
        goal=vectors[5],
        stops=vectors[6],
        tangent=vectors[7, :size],
        earlier_slopes=vectors[8, :size],
        rotations=vectors[9:11],
        remainder_slopes=vectors[11, :size],
        free_part=vectors[12, :size],
        excesses=vectors[13, :size],
        anchor=vectors[14, :size],
        panel=space.panels[0],
        scratch=space.scratch,
    )


@inlined
def _added_diagonal(cholesky: Cholesky, weights: Weights, j: int) -> float:
    return cholesky.damping[j] + cholesky.ridge[0] * weights.ridge[j]


@subroutine
def _free(
    cholesky: Cholesky, weights: Weights, work: Work, count: int, x: Floats, may_swap: bool
) -> None:
    """Free the first `count` of `work.freed`, eight at a time.

    One at 0 that adds no direction stays held, unless it is the first and may swap. Its step then
    runs along the flat direction until another variable reaches 0.
    """
    hessian = cholesky.hessian
    columns = work.panel
    explained = work.panel[-LANES:]
    for begin in range(0, count, LANES):
        batch = work.freed[begin : min(begin + LANES, count)]
        size = cholesky.size[0]
        clear(columns[: size + LANES])
        clear(explained)
        for lane in range(len(batch)):
            entries = hessian[batch[lane]]
            for i in range(size):
                columns[i, lane] = entries[np.uintp(cholesky.members[i])]
        solve_panel_forward(cholesky.root, cholesky.inverses, 0, size, columns)
        add_block(columns[:size].T, 0, columns, explained, 0)

        for lane in range(len(batch)):
            j = batch[lane]
            added = _added_diagonal(cholesky, weights, j)
            pivot = hessian[j, j] + added - explained[lane, lane]
            is_dependent = pivot < _DEPENDENT * cholesky.damping[j]
            if is_dependent and x[j] == 0 and not (may_swap and begin + lane == 0):
                continue
            size = cholesky.size[0]
            # A negative pivot is as large as the rounding errors, which a tiny one would magnify.
            diagonal = np.sqrt(max(abs(pivot), added))
            append_column(cholesky.root, cholesky.inverses, size, columns[:, lane], diagonal)
            cholesky.members[size] = j
            cholesky.is_member[j] = True
            cholesky.size[0] = size + 1
            # The later variables of the batch get their entries in the new row.
            for other in range(len(batch)):
                rest = explained[lane, other] - hessian[j, batch[other]]
                columns[size, other] = rest * cholesky.inverses[size] if other > lane else 0.0
            for other in range(lane + 1, len(batch)):
                add_to(explained, other, columns[size, other] * get(columns, size))


@subroutine
def _hold(cholesky: Cholesky, work: Work, position: int) -> None:
    """Take the member at this position out of the free variables."""
    size = cholesky.size[0]
    delete_column(cholesky.root, cholesky.inverses, size, position, work.forward, work.rotations)
    cholesky.is_member[cholesky.members[position]] = False
    cholesky.size[0] = size - 1
    for i in range(position, size - 1):
        cholesky.members[np.uintp(i)] = cholesky.members[np.uintp(i + 1)]


@subroutine
def _find_goal(cholesky: Cholesky, weights: Weights, work: Work, x: Floats) -> tuple[int, float]:
    """Solve back for the goal and the stops; return the first position solved, and the step length.

    A variable that cannot move at all ends the solve early. Such variables have just been freed, so
    they are solved first.
    """
    size = cholesky.size[0]
    goal = work.goal
    stops = work.stops
    step = 1.0
    for base in range((size - 1) // LANES * LANES, -1, -LANES):
        solve_block_back(
            cholesky.root, cholesky.inverses, base, size, work.forward, goal, work.panel
        )
        for i in range(np.uintp(base), np.uintp(min(base + LANES, size))):
            j = np.uintp(cholesky.members[i])
            stops[i] = clipped(goal[i], weights.lower[j], weights.upper[j])
            if goal[i] * work.signs[j] < 0:
                stops[i] = 0.0
            if stops[i] != goal[i]:
                step = min(step, (stops[i] - x[j]) / (goal[i] - x[j]))
        if step <= 0:
            return base, 0.0
    return 0, step


@subroutine
def _descend(cholesky: Cholesky, weights: Weights, work: Work, x: Floats, solved: int) -> None:
    """Minimize over the free variables, holding each that reaches 0 or a bound on the way.

    The forward solution is still right for the first `solved` of them.
    """
    while cholesky.size[0] > 0:
        size = cholesky.size[0]
        for i in range(np.uintp(solved), np.uintp(size)):
            j = np.uintp(cholesky.members[i])
            work.forward[i] = work.target[j] - work.thresholds[j] * work.signs[j]
        if solved < size:
            solve_forward(cholesky.root, cholesky.inverses, solved, size, work.forward)
        first, step = _find_goal(cholesky, weights, work, x)
        solved = size
        for position in range(size - 1, first - 1, -1):
            j = np.uintp(cholesky.members[np.uintp(position)])
            goal = work.goal[np.uintp(position)]
            stop = work.stops[np.uintp(position)]
            way = goal - x[j]
            stops_later = stop == goal or (stop - x[j]) / way > step * (1 + _ROUNDING)
            if stops_later:
                x[j] += step * way
            else:
                x[j] = stop
                _hold(cholesky, work, position)
                add_multiple(work.target, -stop, cholesky.hessian[j])
                solved = max(solved - 1, 0) if stop == 0 else 0
        if cholesky.size[0] == size:
            return


@subroutine
def _find_remainder_slopes(weights: Weights, work: Work, remainder: int, x: Floats) -> None:
    """Fill `work.remainder_slopes` with the remainder's gradient."""
    scratch = work.scratch
    for j in range(len(x)):
        scratch[SIZES, j] = weights.null_curvatures[j] * abs(x[j])
        scratch[THRESHOLDS, j] = work.thresholds[j]
    evaluate_remainder(remainder, weights.parameter, scratch, len(x))
    for j in range(len(x)):
        work.remainder_slopes[j] = scratch[SLOPES, j] if x[j] > 0 else -scratch[SLOPES, j]


@subroutine
def _set_tangent(work: Work, momentum: float) -> None:
    """Put a tangent in the target: the remainder's slopes, plus `momentum` of their change."""
    slopes = work.remainder_slopes
    for j in range(len(slopes)):
        ahead = slopes[j] + momentum * (slopes[j] - work.earlier_slopes[j])
        tangent = clipped(ahead, -work.thresholds[j], work.thresholds[j]) if slopes[j] else 0.0
        work.target[j] += work.tangent[j] - tangent
        work.tangent[j] = tangent
        work.earlier_slopes[j] = slopes[j]


@subroutine
def _follow_remainder(
    cholesky: Cholesky,
    weights: Weights,
    work: Work,
    remainder: int,
    most: int,
    slack: float,
    x: Floats,
) -> int:
    """Descend on the free variables under ever newer tangents; return how many until one fitted.

    Nesterov's momentum speeds that up, and starts again from 0 whenever it has overshot.
    """
    slopes = work.remainder_slopes
    since_restart = 0
    for count in range(most):
        _find_remainder_slopes(weights, work, remainder, x)
        n_misfits = 0
        agreement = 0.0
        for j in range(len(x)):
            misfit = slopes[j] - work.tangent[j]
            n_misfits += abs(misfit) * weights.units[j] > slack
            agreement += misfit * (slopes[j] - work.earlier_slopes[j])
        if n_misfits == 0:
            return count
        since_restart = since_restart + 1 if agreement > 0 else 0
        _set_tangent(work, since_restart / (since_restart + 3))
        _descend(cholesky, weights, work, x, 0)
    return most


@subroutine
def _follow_anchor(
    cholesky: Cholesky, weights: Weights, work: Work, l2: float, slack: float, most: int, x: Floats
) -> int:
    """Move the anchor to `x` and descend, until it fits or `most` times; return how often."""
    surplus = cholesky.ridge[0] - l2
    for count in range(most):
        n_misfits = 0
        for j in range(len(x)):
            misfit = surplus * weights.ridge[j] * (x[j] - work.anchor[j])
            n_misfits += abs(misfit) * weights.units[j] > slack
            work.target[j] += misfit
            work.anchor[j] = x[j]
        if n_misfits == 0:
            return count
        _descend(cholesky, weights, work, x, 0)
    return most


@subroutine
def _find_slopes(cholesky: Cholesky, weights: Weights, work: Work, x: Floats) -> None:
    """Find the quadratic's slope in each held variable, by whichever way reads fewer rows."""
    free_part = work.free_part
    n_near = 0
    for j in range(len(x)):
        free_part[j] = x[j] if cholesky.is_member[j] else 0.0
        work.slopes[j] = _added_diagonal(cholesky, weights, j) * x[j] - work.target[j]
        n_near += not (cholesky.is_member[j] | work.is_far[j])
    if cholesky.size[0] < n_near:
        for j in range(len(x)):
            add_multiple(work.slopes, free_part[j], cholesky.hessian[j])
        return
    for j in range(len(x)):
        if work.is_far[j]:
            work.slopes[j] = 0.0
        elif not cholesky.is_member[j]:
            work.slopes[j] += dot(cholesky.hessian[j], free_part)


@subroutine
def _list_violators(
    cholesky: Cholesky, weights: Weights, work: Work, slack: float, x: Floats
) -> int:
    """List the held variables that should move in `work.freed`, worst first; return how many."""
    most = min(len(x), _MOST_FREED + cholesky.size[0] // 2)
    excesses = work.excesses
    count = 0
    for j in range(len(x)):
        if cholesky.is_member[j]:
            continue
        threshold = work.thresholds[j]
        slope = least_subgradient(
            work.slopes[j], x[j], threshold, weights.lower[j], weights.upper[j]
        )
        excess = abs(slope)
        if not excess * weights.units[j] > slack:
            continue
        side = -slope if x[j] == 0 else x[j]
        work.signs[j] = np.sign(side) if threshold else 0.0
        if count < most or excess > excesses[count - 1]:
            count = min(count + 1, most)
            at = count - 1
            while at > 0 and excesses[at - 1] < excess:
                excesses[at] = excesses[at - 1]
                work.freed[at] = work.freed[at - 1]
                at -= 1
            excesses[at] = excess
            work.freed[at] = j
    return count


@subroutine
def _start_at(cholesky: Cholesky, weights: Weights, work: Work, ridge: float, x: Floats) -> None:
    """Make the free variables those of `x`, with this ridge in their Cholesky factor."""
    for position in range(cholesky.size[0] - 1, -1, -1):
        j = cholesky.members[position]
        is_held = x[j] == 0 or x[j] == weights.lower[j] or x[j] == weights.upper[j]
        if is_held or ridge != cholesky.ridge[0]:
            _hold(cholesky, work, position)
    cholesky.ridge[0] = ridge
    count = 0
    for j in range(len(x)):
        if cholesky.is_member[j]:
            continue
        if not weights.lower[j] < x[j] < weights.upper[j]:
            add_multiple(work.target, -x[j], cholesky.hessian[j])
        elif x[j] != 0 or work.thresholds[j] == 0:
            work.freed[count] = j
            count += 1
    _free(cholesky, weights, work, count, x, False)


@subroutine
def _minimize(
    cholesky: Cholesky,
    weights: Weights,
    work: Work,
    remainder: Remainder | None,
    tolerance: float,
    most_rounds: int,
    x: Floats,
) -> None:
    solved = 0
    n_left = 0 if remainder is None else remainder.linearizations
    at_a_time = _FEWEST_LINEARIZATIONS
    for _ in range(most_rounds + n_left):
        _descend(cholesky, weights, work, x, solved)
        is_settled = True
        if remainder is not None and n_left > 0:
            slack = _TANGENT_SLACK * tolerance
            used = _follow_remainder(
                cholesky, weights, work, remainder.address, at_a_time, slack, x
            )
            is_settled = used < at_a_time
            n_left -= used
        _find_slopes(cholesky, weights, work, x)
        count = _list_violators(cholesky, weights, work, _SLACK * tolerance, x)
        if count == 0 and is_settled:
            return
        # A tangent is worth fitting closely only once the free variables stay the same.
        at_a_time = 2 * at_a_time if count == 0 else _FEWEST_LINEARIZATIONS
        size_before = cholesky.size[0]
        solved = size_before
        _free(cholesky, weights, work, count, x, True)
        for j in cholesky.members[size_before : cholesky.size[0]]:
            # A variable that leaves a bound takes its part out of every target.
            if x[j] != 0:
                add_multiple(work.target, x[j], cholesky.hessian[j])
                solved = 0


@subroutine
def _minimize_at_l2(
    cholesky: Cholesky,
    weights: Weights,
    work: Work,
    remainder: Remainder | None,
    l2: float,
    tolerance: float,
    most_rounds: int,
    most_solves: int,
    x: Floats,
) -> int:
    """Minimize, and make up for the factor's surplus of ridge; return the solves that this added.

    Whatever `most_solves` leave, the Newton loop's next step makes up.
    """
    slack = _TANGENT_SLACK * tolerance
    solves_left = most_solves
    solves_added = 0
    while True:
        _minimize(cholesky, weights, work, remainder, tolerance, most_rounds, x)
        solves = _follow_anchor(cholesky, weights, work, l2, slack, solves_left, x)
        if solves == 0:
            return solves_added
        solves_left -= solves
        # Minimizing again takes one more.
        solves_added += solves + 1


@subroutine
def _find_targets(hessian: Floats, quadratics: Quadratics, space: Space) -> None:
    """Fill the space's targets with `centres @ hessian - gradients`."""
    centres = quadratics.centres
    count, size = centres.shape
    targets = space.targets
    for row in range(count):
        for j in range(size):
            targets[row, j] = -quadratics.gradients[row, j]
    if count <= _MOST_CENTRES_ONE_BY_ONE:
        for row in range(count):
            for j in range(size):
                add_multiple(targets[row], centres[row, j], hessian[j])
        return
    panel = space.panels[0]
    products = space.panels[1]
    for first in range(0, count, LANES):
        read_panel(centres.T, first, panel)
        clear(products)
        add_product(hessian, panel, products, 0)
        for row in range(first, min(first + LANES, count)):
            for j in range(size):
                targets[row, j] += products[j, row - first]


@in_place_kernel
def minimize_quadratics(
    cholesky: Cholesky,
    space: Space,
    weights: Weights,
    quadratics: Quadratics,
    plan: Plan,
    remainder: Remainder | None,
    points: Floats,
) -> None:
    """Overwrite each of `points`, which is also its start, with the minimizer of its problem.

    Damping, and any ridge beyond the problem's own, shrink towards an anchor and not towards 0. So
    they vanish once that is the minimizer.
    """
    give_up_turn()
    count, size = points.shape
    known = len(quadratics.centres)
    work = _work_in(space)
    _find_targets(cholesky.hessian, quadratics, space)
    most_rounds = _USUAL_ROUNDS + 2 * size if plan.is_true else _USUAL_ROUNDS
    follows_l2 = plan.ridge == EACH_OWN_RIDGE
    ridge = cholesky.ridge[0] if follows_l2 else plan.ridge
    solves_wasted = 0
    for turn in range(count):
        row = count - 1 - turn if plan.backwards else turn
        own = min(row, known - 1)
        x = points[row]
        l1 = quadratics.strengths.l1[row]
        l2 = quadratics.strengths.l2[row]
        solves_a_factor = cholesky.size[0] // _VARIABLES_A_SOLVE
        is_factor_paid_for = solves_wasted + _USUAL_SOLVES >= solves_a_factor
        if follows_l2 and (is_factor_paid_for or ridge < LEAST_RIDGE_SHARE * l2):
            ridge = l2
            solves_wasted = 0
        has_old_ridge = follows_l2 and ridge != l2
        # Under a concave penalty, a small violation can start a long move.
        is_near_centre = row < known and remainder is None
        reach = _REACH * quadratics.violations[row] if is_near_centre else np.inf
        copy(quadratics.centres[own], work.anchor)
        if row >= known:
            copy(points[row - 1], x)
        if row > known and has_old_ridge:
            # Extrapolate from the last two solutions.
            for j in range(size):
                work.anchor[j] = 2 * x[j] - points[row - 2, j]
        for j in range(size):
            surplus = cholesky.damping[j] + (ridge - l2) * weights.ridge[j]
            work.target[j] = space.targets[own, j] + surplus * work.anchor[j]
        for j in range(size):
            threshold = l1 * weights.lasso[j]
            shortfall = (threshold - abs(quadratics.gradients[own, j])) * weights.units[j]
            work.thresholds[j] = threshold
            work.signs[j] = np.float64(x[j] > 0) - np.float64(x[j] < 0) if threshold else 0.0
            work.is_far[j] = (x[j] == 0) & (shortfall > reach)
        if remainder is not None:
            for j in range(size):
                work.tangent[j] = 0.0
            _find_remainder_slopes(weights, work, remainder.address, x)
            _set_tangent(work, 0.0)
        _start_at(cholesky, weights, work, ridge, x)
        tolerance = quadratics.strengths.tolerances[row]
        most_solves = 2 * solves_a_factor if has_old_ridge else 0
        solves_wasted += _minimize_at_l2(
            cholesky, weights, work, remainder, l2, tolerance, most_rounds, most_solves, x
        )
    await_turn()
