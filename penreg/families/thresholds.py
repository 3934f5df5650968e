"""The thresholds of a proportional-odds model that are best for a given linear predictor.

The chance of grade k is expit(c[k] - eta) * expit(eta - c[k-1]) * (1 - exp(c[k-1] - c[k])). So a
threshold is the intercept of a logistic regression on the two grades beside it, and a barrier keeps
it apart from its neighbours. The loss is convex in the thresholds (Pratt 1981) with a tridiagonal
Hessian, and Newton's method takes about three passes over the rows.

Here the rows are sorted, grade k is `begins[k] : begins[k + 1]`, and no grade is empty.
"""

import math
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.simd.compiled import kernel, subroutine
from penreg.simd.functions import exp, log
from penreg.simd.vectors import LANES, filled, larger, load_some, store_some, total

# A normal predictor of variance v widens the response's logits by about sqrt(1 + v * this).
_WIDENING = 3 / math.pi**2
# Odds are kept relative to an earlier threshold until it is this far from the present one.
_FARTHEST_ANCHOR = 200.0
# The error after a Newton step is about the step's square.
_LAST_STEP = 1e-7
_LAST_SHARE_OF_GAP = 1e-4
_MOST_STEPS = 500
_FIRST_RADIUS = 8.0
# A step leaves at least this share of the gap between two thresholds.
_LEAST_SHARE_OF_GAP = 0.2
_ROUNDING = 1e-14
_NEGLIGIBLE = 1e-22


class SortedGrades(NamedTuple):
    """The rows of positive weight in order of grade, and their weights in that order."""

    rows: Indices
    weights: Floats
    begins: Indices
    #: The weight of each grade.
    totals: Floats
    #: The thresholds for a predictor of 0.
    logits: Floats


@kernel
def profile(eta: Floats, grades: SortedGrades, thresholds: Floats, losses: Floats) -> None:
    """Fill in the thresholds and the loss for each row of `eta`, and make it the gradient.

    A predictor whose thresholds cannot be found has an infinite loss.
    """
    rows = grades.rows
    values = np.empty(len(rows))
    # Thresholds two apart share no row, so the even ones use one line and the odd ones another.
    odds = np.empty((2, len(rows)))
    space = np.empty((6, thresholds.shape[1]))
    slopes = np.empty(len(rows))
    for model in range(len(eta)):
        predictor = eta[model]
        for i in range(len(rows)):
            values[i] = predictor[np.uintp(rows[i])]
        _guess(values, grades, thresholds[model])
        is_found = _search(values, grades, thresholds[model], odds, space)
        loss = _loss(values, grades, thresholds[model], odds, space[0], slopes)
        losses[model] = loss if is_found else np.inf
        for i in range(len(predictor)):
            predictor[i] = 0.0
        for i in range(len(rows)):
            predictor[np.uintp(rows[i])] = slopes[i]


@subroutine
def _guess(values: Floats, grades: SortedGrades, thresholds: Floats) -> None:
    weights = grades.weights
    weight = 0.0
    mean = 0.0
    for i in range(len(values)):
        weight += weights[i]
        mean += weights[i] * values[i]
    mean /= weight
    squares = 0.0
    for i in range(len(values)):
        squares += weights[i] * (values[i] - mean) ** 2
    widening = math.sqrt(1 + _WIDENING * squares / weight)
    for k in range(len(thresholds)):
        thresholds[k] = mean + widening * grades.logits[k]


@subroutine
def _search(
    values: Floats, grades: SortedGrades, thresholds: Floats, odds: Floats, space: Floats
) -> bool:
    """Take Newton steps, each damped to a radius that shrinks wherever a step has overshot."""
    anchors = space[0]
    radii = space[1]
    steps = space[2]
    slopes = space[3]
    curvatures = space[4]
    couplings = space[5]
    for k in range(len(thresholds)):
        anchors[k] = np.inf
        radii[k] = _FIRST_RADIUS
        steps[k] = 0.0
    for _ in range(_MOST_STEPS):
        _anchor(values, grades.begins, thresholds, anchors, odds)
        _derivatives(grades, thresholds, anchors, odds, slopes, curvatures, couplings)
        for k in range(len(thresholds)):
            if abs(steps[k]) > radii[k] / 8:
                has_overshot = steps[k] * slopes[k] > 0
                radii[k] = abs(steps[k]) / 2 if has_overshot else 1.5 * radii[k]
            curvatures[k] += abs(slopes[k]) / radii[k] + _NEGLIGIBLE
        _newton_steps(slopes, curvatures, couplings, steps)
        if _move(thresholds, steps):
            return True
    return False


@subroutine
def _anchor(
    values: Floats, begins: Indices, thresholds: Floats, anchors: Floats, odds: Floats
) -> None:
    """Keep `odds` at exp(predictor - anchor), so that a step needs no new exponentials."""
    for k in range(len(thresholds)):
        if abs(thresholds[k] - anchors[k]) < _FARTHEST_ANCHOR:
            continue
        anchors[k] = thresholds[k]
        line = odds[k % 2]
        end = begins[k + 2]
        for i in range(begins[k], end, LANES):
            store_some(line, i, exp(load_some(values, i, 0, end - i) - anchors[k]), end - i)


@subroutine
def _misses(odds: Floats, weights: Floats, level: float, is_above: bool) -> tuple[float, float]:
    """Return the weighted chance of a grade's rows to lie across a threshold, and its slope."""
    misses = 0.0
    curvature = 0.0
    for i in range(len(odds)):
        share = 1 / (odds[i] + level)
        below = level * share
        above = odds[i] * share
        misses += weights[i] * (below if is_above else above)
        curvature += weights[i] * below * above
    return misses, curvature


@subroutine
def _derivatives(
    grades: SortedGrades,
    thresholds: Floats,
    anchors: Floats,
    odds: Floats,
    slopes: Floats,
    curvatures: Floats,
    couplings: Floats,
) -> None:
    """Fill in the slopes, the rows' curvatures, and that of the barrier above each threshold."""
    begins = grades.begins
    push_from_below = 0.0
    for k in range(len(thresholds)):
        level = math.exp(thresholds[k] - anchors[k])
        lower = slice(begins[k], begins[k + 1])
        upper = slice(begins[k + 1], begins[k + 2])
        up, of_lower = _misses(odds[k % 2][lower], grades.weights[lower], level, False)
        down, of_upper = _misses(odds[k % 2][upper], grades.weights[upper], level, True)
        push_from_above = 0.0
        couplings[k] = 0.0
        if k + 1 < len(thresholds):
            ratio = 1 / math.expm1(thresholds[k + 1] - thresholds[k])
            push_from_above = grades.totals[k + 1] * ratio
            couplings[k] = push_from_above * (1 + ratio)
        up += push_from_below
        down += push_from_above
        is_rounding = abs(down - up) < _ROUNDING * (down + up) + _NEGLIGIBLE
        slopes[k] = 0.0 if is_rounding else down - up
        curvatures[k] = of_lower + of_upper
        push_from_below = push_from_above


@subroutine
def _newton_steps(slopes: Floats, curvatures: Floats, couplings: Floats, steps: Floats) -> None:
    """Solve the tridiagonal system by an elimination that subtracts nothing."""
    for k in range(1, len(steps)):
        passed_on = couplings[k - 1] / (couplings[k - 1] + curvatures[k - 1])
        curvatures[k] += passed_on * curvatures[k - 1]
        slopes[k] += passed_on * slopes[k - 1]
    following = 0.0
    for k in range(len(steps) - 1, -1, -1):
        steps[k] = (couplings[k] * following - slopes[k]) / (couplings[k] + curvatures[k])
        following = steps[k]


@subroutine
def _move(thresholds: Floats, steps: Floats) -> bool:
    """Take as much of the steps as keeps the thresholds in order; say if they were the last."""
    length = 1.0
    is_last = True
    for k in range(len(steps) - 1):
        closing = (steps[k] - steps[k + 1]) / (thresholds[k + 1] - thresholds[k])
        is_last = is_last and abs(closing) < _LAST_SHARE_OF_GAP
        if closing * length > 1 - _LEAST_SHARE_OF_GAP:
            length = (1 - _LEAST_SHARE_OF_GAP) / closing
    for k in range(len(steps)):
        is_last = is_last and abs(steps[k]) < _LAST_STEP
        steps[k] *= length
        thresholds[k] += steps[k]
    return is_last


@subroutine
def _loss(
    values: Floats,
    grades: SortedGrades,
    thresholds: Floats,
    odds: Floats,
    anchors: Floats,
    slopes: Floats,
) -> float:
    """Return the loss, and fill in its slope in each row's predictor."""
    for i in range(len(slopes)):
        slopes[i] = 0.0
    losses = filled(0)
    barrier = 0.0
    for k in range(len(thresholds)):
        level = math.exp(thresholds[k] - anchors[k])
        line = odds[k % 2]
        for grade in range(k, k + 2):
            sign = 1.0 if grade == k else -1.0
            end = grades.begins[grade + 1]
            for i in range(grades.begins[grade], end, LANES):
                weights = load_some(grades.weights, i, 0, end - i)
                own_odds = load_some(line, i, 0, end - i)
                share = 1.0 / (own_odds + level)
                trespass = sign * (load_some(values, i, 0, end - i) - thresholds[k])
                likelier = larger(own_odds, level) * share
                losses += weights * (larger(trespass, 0.0) - log(likelier))
                miss = (own_odds if grade == k else filled(-level)) * share
                store_some(slopes, i, load_some(slopes, i, 0, end - i) + weights * miss, end - i)
        if k > 0:
            barrier -= grades.totals[k] * math.log(-math.expm1(thresholds[k - 1] - thresholds[k]))
    return total(losses) + barrier
