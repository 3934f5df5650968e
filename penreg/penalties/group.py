"""The Euclidean norm of each group (Yuan and Lin 2006)."""

from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.penalties.lasso import clipped, least_subgradient, size_at_zero
from penreg.penalties.weights import (
    Norm,
    ProximalStep,
    Sweep,
    Weights,
    dual_routine,
    evaluation_routine,
    proximal_routine,
)
from penreg.simd.compiled import inlined, subroutine
from penreg.simd.panels import add_to, get, put
from penreg.simd.vectors import any_lane, filled, larger, sqrt, where

# Enough halvings to reach the last digit of a float.
_BISECTIONS = 60


@inlined
def members(weights: Weights, group: int) -> Any:
    """Return the range of a group's variables. Unsigned numbers index without a test of sign."""
    return range(np.uintp(weights.starts[group]), np.uintp(weights.starts[group + 1]))


@inlined
def first_of(weights: Weights, group: int) -> Any:
    return np.uintp(weights.starts[group])


@inlined
def size_of(weights: Weights, group: int) -> int:
    return weights.starts[group + 1] - weights.starts[group]


@inlined
def length(weights: Weights, group: int, panel: Floats) -> Any:
    """Return the Euclidean norm of a group's rows of a panel."""
    if size_of(weights, group) == 1:
        return abs(get(panel, first_of(weights, group)))
    squares = filled(0)
    for j in members(weights, group):
        squares += get(panel, j) * get(panel, j)
    return sqrt(squares)


@inlined
def evaluate_group(weights: Weights, sweep: Sweep, group: int, threshold: Any) -> Any:
    """Do the work of `Norm.evaluate` for `threshold * |x|` on one group; return its violation."""
    norm = length(weights, group, sweep.points)
    inverse = where(norm > 0, 1.0 / norm, 0.0)
    for j in members(weights, group):
        x = get(sweep.points, j)
        slope = get(sweep.slopes, j) + threshold * (x * inverse)
        put(sweep.slopes, j, least_subgradient(slope, x, 0.0, weights.lower[j], weights.upper[j]))

    # At 0 the subgradients fill a ball, which takes that much from the slope's length.
    steepness = length(weights, group, sweep.slopes)
    excess = larger(steepness - where(norm > 0, 0.0, threshold), 0.0)
    share = where(excess > 0, excess / steepness, 0.0)
    for j in members(weights, group):
        put(sweep.slopes, j, get(sweep.slopes, j) * share)

    add_to(sweep.values, 0, threshold * norm)
    if size_of(weights, group) > 1:
        # A norm curves across its own direction, and not along it.
        add_to(sweep.isotropic, group, threshold * inverse)
        add_to(sweep.radial, group, -(threshold * inverse) * inverse * inverse)
    return excess * weights.units[first_of(weights, group)]


@subroutine
def _share_within_bounds(
    weights: Weights, step: ProximalStep, group: int, threshold: Any, most: Any
) -> Any:
    """The group is x = clip(-share * linear), where share * (curvature + threshold / |x|) = 1."""
    low = filled(0)
    high = most
    for _ in range(_BISECTIONS):
        share = (low + high) * 0.5
        squares = filled(0)
        for j in members(weights, group):
            x = clipped(share * get(step.points, j), weights.lower[j], weights.upper[j])
            squares += x * x
        is_too_small = share * (get(step.curvatures, group) + threshold / sqrt(squares)) < 1
        low = where(is_too_small, share, low)
        high = where(is_too_small, high, share)
    return high


@inlined
def shrink_group(weights: Weights, step: ProximalStep, group: int, threshold: Any) -> None:
    """Solve one group of a `ProximalStep` for `threshold * |x|`. Its points hold `-linear`."""
    nearest_bound = np.inf
    for j in members(weights, group):
        lower = weights.lower[j]
        upper = weights.upper[j]
        put(step.points, j, -least_subgradient(-get(step.points, j), 0.0, 0.0, lower, upper))
        nearest_bound = min(nearest_bound, upper or np.inf, -lower or np.inf)
    norm = length(weights, group, step.points)
    share = where(norm > threshold, (norm - threshold) / (norm * get(step.curvatures, group)), 0.0)
    if size_of(weights, group) > 1 and any_lane(share * norm > nearest_bound):
        share = _share_within_bounds(weights, step, group, threshold, share)
    for j in members(weights, group):
        x = share * get(step.points, j)
        put(step.points, j, clipped(x, weights.lower[j], weights.upper[j]))


@inlined
def fill_lengths_at_zero(weights: Weights, gradient: Floats, out: Floats) -> None:
    """Fill the head of `out`, which has room for every variable, with each group's length."""
    for at in range(np.uintp(len(gradient))):
        out[at] = size_at_zero(weights, gradient, at) ** 2
    n_groups = len(weights.starts) - 1
    for group in range(n_groups):
        j: Any = first_of(weights, group)
        end = np.uintp(weights.starts[group + 1])
        squares = 0.0
        # The second exit stops LLVM from vectorizing a loop too short to gain by it.
        while j < end and squares != np.inf:
            squares += out[j]
            j += np.uintp(1)
        out[group] = squares
    for group in range(n_groups):
        out[group] = np.sqrt(out[group])


@evaluation_routine
def _evaluate(weights: Weights, sweep: Sweep) -> None:
    violation = filled(0)
    for group in range(len(weights.starts) - 1):
        threshold = get(sweep.l1, 0) * weights.lasso[first_of(weights, group)]
        violation = larger(evaluate_group(weights, sweep, group, threshold), violation)
    put(sweep.violations, 0, violation)


@proximal_routine
def _proximal_step(weights: Weights, step: ProximalStep) -> None:
    for group in range(len(weights.starts) - 1):
        threshold = get(step.l1, 0) * weights.lasso[first_of(weights, group)]
        for j in members(weights, group):
            put(step.points, j, -get(step.linear, j))
        shrink_group(weights, step, group, threshold)


@dual_routine
def _dual_norms(weights: Weights, gradient: Floats, l1: float, out: Floats) -> None:
    fill_lengths_at_zero(weights, gradient, out)


GROUP = Norm(_evaluate, _proximal_step, _dual_norms)
