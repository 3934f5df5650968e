"""Steps that need no factorization: one proximal step, or sweeps of them block by block."""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.compiled import kernel, subroutine
from penreg.penalty import Penalty
from penreg.solver.steps import block_products


@subroutine
def _shrink(
    penalty: Penalty, begin: int, end: int, kink: float, curvature: float, x: Floats
) -> None:
    """Overwrite a block z of `x` with the minimizer of `curvature |b|^2 / 2 - z @ b + kink |b|`."""
    lower, upper, total = penalty.lower, penalty.upper, 0.0
    for j in range(begin, end):
        if (upper[j] if x[j] > 0 else lower[j]) == 0:
            x[j] = 0.0
        total += x[j] * x[j]
    norm = np.sqrt(total)
    share = (1 - kink / norm) / curvature if norm > kink else 0.0
    is_clipped = False
    for j in range(begin, end):
        is_clipped |= not lower[j] <= share * x[j] <= upper[j]
    if is_clipped and end - begin > 1:
        # The answer is clip(share * z) with share * (curvature + kink / |answer|) = 1.
        low = 0.0
        for _ in range(60):
            middle, total = (low + share) / 2, 0.0
            for j in range(begin, end):
                total += min(max(middle * x[j], lower[j]), upper[j]) ** 2
            if middle * (curvature + kink / np.sqrt(total)) < 1:
                low = middle
            else:
                share = middle
    for j in range(begin, end):
        x[j] = min(max(share * x[j], lower[j]), upper[j])


@kernel
def proximal_steps(
    penalty: Penalty,
    diagonal: Floats,
    stiffnesses: Floats,
    l1: Floats,
    l2: Floats,
    gradients: Floats,
    centres: Floats,
    points: Floats,
) -> None:
    """Overwrite `points` with a proximal gradient step from each centre.

    A centre that has crossed 0 from its point is put back there: the curvature that placed it
    knows nothing of the kink.
    """
    starts, lasso, ridge, lower, upper, _ = penalty
    pulls, sums, has_groups = np.empty(len(lasso)), np.empty(len(lasso)), len(starts) <= len(lasso)
    for row in range(len(points)):
        x, centre, gradient, stiffness = points[row], centres[row], gradients[row], stiffnesses[row]
        if has_groups:
            block_products(starts, centre, x, sums)
        for j in range(len(x)):
            is_kept = (l1[row] * lasso[j] == 0) | (
                (sums[j] if has_groups else centre[j] * x[j]) > 0
            )
            pulls[j] = stiffness * diagonal[j] * centre[j] * is_kept - gradient[j]
        if has_groups:
            block_products(starts, pulls, pulls, sums)
        clipped = 0
        for j in range(len(x)):
            norm = np.sqrt(sums[j]) if has_groups else abs(pulls[j])
            curvature = stiffness * diagonal[j] + l2[row] * ridge[j]
            free = pulls[j] * max(norm - l1[row] * lasso[j], 0.0) / max(norm * curvature, 1e-300)
            x[j] = min(max(free, lower[j]), upper[j])
            clipped += x[j] != free
        if has_groups and clipped:
            for j in range(len(x)):
                x[j] = pulls[j]
            for block in range(len(starts) - 1):
                begin, end = np.uintp(starts[block]), np.uintp(starts[block + 1])
                curvature = stiffness * diagonal[begin] + l2[row] * ridge[begin]
                _shrink(penalty, begin, end, l1[row] * lasso[begin], curvature, x)


@kernel
def update_stiffnesses(
    steps: Floats,
    changes: Floats,
    counts: Indices,
    rows: Indices,
    points: Floats,
    diagonal: Floats,
    stiffnesses: Floats,
) -> None:
    """Set how many times `diagonal` the curvature was along each row's last step."""
    for row in rows:
        if counts[row] > 0:
            slot = (counts[row] - 1) % steps.shape[1]
            step, change, x = steps[row, slot], changes[row, slot], points[row]
            along = across = 0.0
            for j in range(len(x)):
                along += step[j] * change[j]
                across += change[j] * change[j] / diagonal[j] if x[j] != 0 else 0.0
            if along > 0 and across > 0:
                stiffnesses[row] = max(across / along, 0.7 * stiffnesses[row])


@kernel
def sweep_blocks(
    hessian: Floats,
    penalty: Penalty,
    curvatures: Floats,
    l1: Floats,
    l2: Floats,
    goals: Floats,
    most_sweeps: int,
    gradients: Floats,
    points: Floats,
) -> None:
    """Improve each row of `points`, whose loss has these gradients, block by block in place."""
    starts, before = penalty.starts, np.empty(points.shape[1])
    for row in range(len(points)):
        x, gradient = points[row], gradients[row]
        for sweep in range(2 * most_sweeps):
            largest = 0.0
            for turn in range(len(starts) - 1):
                # There and back is a symmetric operator, which is what the acceleration assumes.
                block = turn if sweep % 2 == 0 else len(starts) - 2 - turn
                begin, end = np.uintp(starts[block]), np.uintp(starts[block + 1])
                curvature = curvatures[begin]
                for j in range(begin, end):
                    before[j], x[j] = x[j], curvature * x[j] - gradient[j]
                total = curvature + l2[row] * penalty.ridge[begin]
                _shrink(penalty, begin, end, l1[row] * penalty.lasso[begin], total, x)
                for j in range(begin, end):
                    move, column = x[j] - before[j], hessian[j]
                    if move != 0:
                        largest = max(largest, abs(move) * total * penalty.units[j])
                        for i in range(len(x)):
                            gradient[i] += move * column[i]
            if sweep % 2 == 1 and largest < goals[row]:
                break
