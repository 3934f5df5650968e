"""The absolute value, for groups of one variable (Tibshirani 1996)."""

from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.penalties.weights import (
    Norm,
    ProximalStep,
    Sweep,
    Weights,
    dual_routine,
    evaluation_routine,
    proximal_routine,
)
from penreg.simd.compiled import inlined
from penreg.simd.panels import get, put
from penreg.simd.vectors import filled, larger, lesser, where


@inlined
def least_subgradient(gradient: Any, x: Any, threshold: Any, lower: float, upper: float) -> Any:
    """Return the slope of `gradient * x + threshold * |x|` in a direction that descends, else 0.

    Like the two functions below, it takes numbers or lanes.
    """
    upward = gradient + where(x >= 0, threshold, -threshold)
    downward = gradient + where(x > 0, threshold, -threshold)
    return lesser(where(x < upper, upward, 0.0), 0.0) + larger(where(x > lower, downward, 0.0), 0.0)


@inlined
def clipped(x: Any, lower: Any, upper: Any) -> Any:
    return lesser(larger(x, lower), upper)


@inlined
def soft_threshold(x: Any, threshold: Any) -> Any:
    return x - clipped(x, -threshold, threshold)


@inlined
def size_at_zero(weights: Weights, gradient: Floats, j: int) -> float:
    """Return the size of a variable's gradient, or 0 if a bound at 0 blocks the way down."""
    return abs(least_subgradient(gradient[j], 0.0, 0.0, weights.lower[j], weights.upper[j]))


@evaluation_routine
def _evaluate(weights: Weights, sweep: Sweep) -> None:
    l1 = get(sweep.l1, 0)
    value = get(sweep.values, 0)
    violation = filled(0)
    for j in range(np.uintp(len(weights.lasso))):
        x = get(sweep.points, j)
        threshold = l1 * weights.lasso[j]
        gradient = get(sweep.slopes, j)
        slope = least_subgradient(gradient, x, threshold, weights.lower[j], weights.upper[j])
        put(sweep.slopes, j, slope)
        value += threshold * abs(x)
        violation = larger(abs(slope) * weights.units[j], violation)
    put(sweep.values, 0, value)
    put(sweep.violations, 0, violation)


@proximal_routine
def _proximal_step(weights: Weights, step: ProximalStep) -> None:
    l1 = get(step.l1, 0)
    for j in range(np.uintp(len(weights.lasso))):
        x = soft_threshold(-get(step.linear, j), l1 * weights.lasso[j]) / get(step.curvatures, j)
        put(step.points, j, clipped(x, weights.lower[j], weights.upper[j]))


@dual_routine
def _dual_norms(weights: Weights, gradient: Floats, l1: float, out: Floats) -> None:
    for j in range(np.uintp(len(gradient))):
        out[j] = size_at_zero(weights, gradient, j)


LASSO = Norm(_evaluate, _proximal_step, _dual_norms)
