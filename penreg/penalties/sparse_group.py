"""The sparse group lasso (Simon, Friedman, Hastie and Tibshirani 2013).

With a = `within`, the norm of a group of s variables is (1 - a) |x|_2 + a |x|_1 / sqrt(s). Each
routine deals with the absolute values, and leaves the rest to the Euclidean norm.
"""

from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats
from penreg.errors import require_number
from penreg.penalties.base import Penalty
from penreg.penalties.group import (
    evaluate_group,
    fill_lengths_at_zero,
    first_of,
    members,
    shrink_group,
    size_of,
)
from penreg.penalties.lasso import least_subgradient, size_at_zero, soft_threshold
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
from penreg.simd.panels import add_to, get, put
from penreg.simd.vectors import filled, larger

# Below this share of its threshold, a group is of no interest, and its dual norm is only bounded.
_SHARE_OF_INTEREST = 0.8
_MOST_NEWTON_STEPS = 100
_SETTLED = 1e-15


@inlined
def _share_of_each(weights: Weights, group: int) -> float:
    """Return the weight of one absolute value in a group's norm."""
    return weights.parameter / np.sqrt(size_of(weights, group))


@evaluation_routine
def _evaluate(weights: Weights, sweep: Sweep) -> None:
    violation = filled(0)
    for group in range(len(weights.starts) - 1):
        threshold = get(sweep.l1, 0) * weights.lasso[first_of(weights, group)]
        of_each = threshold * _share_of_each(weights, group)
        for j in members(weights, group):
            x = get(sweep.points, j)
            slope = least_subgradient(get(sweep.slopes, j), x, of_each, -np.inf, np.inf)
            put(sweep.slopes, j, slope)
            add_to(sweep.values, 0, of_each * abs(x))
        of_group = threshold * (1 - weights.parameter)
        violation = larger(evaluate_group(weights, sweep, group, of_group), violation)
    put(sweep.violations, 0, violation)


@proximal_routine
def _proximal_step(weights: Weights, step: ProximalStep) -> None:
    for group in range(len(weights.starts) - 1):
        threshold = get(step.l1, 0) * weights.lasso[first_of(weights, group)]
        of_each = threshold * _share_of_each(weights, group)
        for j in members(weights, group):
            put(step.points, j, soft_threshold(-get(step.linear, j), of_each))
        shrink_group(weights, step, group, threshold * (1 - weights.parameter))


@inlined
def _dual_norm(weights: Weights, gradient: Floats, group: int, least: float) -> float:
    """Return the first d from `least` up at which |soft(gradient, d * each)| <= (1 - a) d.

    The left side is convex in d, so Newton's steps rise to that point without passing it.
    """
    each = _share_of_each(weights, group)
    whole = 1 - weights.parameter
    dual = least
    for _ in range(_MOST_NEWTON_STEPS):
        total = 0.0
        squares = 0.0
        for j in members(weights, group):
            left = soft_threshold(size_at_zero(weights, gradient, j), dual * each)
            total += left
            squares += left * left
        excess = np.sqrt(squares) - whole * dual
        if not excess > _SETTLED * dual:
            break
        dual += excess / (whole + each * total / np.sqrt(squares))
    return dual


@dual_routine
def _dual_norms(weights: Weights, gradient: Floats, l1: float, out: Floats) -> None:
    fill_lengths_at_zero(weights, gradient, out)
    for group in range(len(weights.starts) - 1):
        # The dual norm lies between the Euclidean one and this.
        most = out[group] / (1 - weights.parameter + _share_of_each(weights, group))
        of_interest = _SHARE_OF_INTEREST * l1 * weights.lasso[first_of(weights, group)]
        if most <= of_interest:
            out[group] = most
        else:
            out[group] = _dual_norm(weights, gradient, group, max(out[group], of_interest))


@dataclass(frozen=True)
class SparseGroup(Penalty):
    """Selects groups, and columns within them. `within` is the lasso's share of the penalty."""

    within: float = 0.05

    name = "sparse group"
    norm = Norm(_evaluate, _proximal_step, _dual_norms, selects_within_groups=True)
    needs_groups = True

    def __post_init__(self) -> None:
        hint = "At 0 only whole groups are selected, and 1 is the lasso."
        object.__setattr__(self, "within", require_number("within", self.within, 0, 1, hint))

    @property
    def parameter(self) -> float:
        return self.within

    def label(self, alpha: float, is_grouped: bool) -> str:
        return f"sparse {super().label(alpha, is_grouped)} (within = {self.within:g})"
