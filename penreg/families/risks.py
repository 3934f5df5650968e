"""The compiled passes of a partial likelihood over its risks, with a row of values a model."""

import numpy as np
from numba import types

from penreg.arrays import Floats, Indices, Mask
from penreg.simd.compiled import OUT_MATRIX, OUT_VECTOR, VECTOR, kernel_for
from penreg.simd.functions import log
from penreg.simd.vectors import (
    LANES,
    filled,
    in_lane,
    larger,
    lesser,
    load_some,
    store_some,
    total,
    where,
)

# Of a linear predictor, whose exponentials overflow 700 from its middle.
_WIDEST_SPAN = 1300.0
# The compiled logarithm takes numbers between this and its inverse.
_LEAST_TOTAL = 1e-307


def centre_predictors(eta: Floats, weights: Floats) -> Indices:
    """Shift each model's predictor in place, away from overflow; return those still too wide."""
    is_wide = np.empty(len(eta), dtype=bool)
    _shift_to_middle(eta, np.ascontiguousarray(weights), is_wide)
    return is_wide.nonzero()[0]


@kernel_for(OUT_MATRIX, VECTOR, types.boolean[::1])
def _shift_to_middle(eta: Floats, weights: Floats, is_wide: Mask) -> None:
    n = len(weights)
    for model in range(len(eta)):
        values = eta[model]
        lows = filled(np.inf)
        highs = filled(-np.inf)
        for i in range(0, n, LANES):
            some = load_some(values, i, 0, n - i)
            is_counted = load_some(weights, i, 0, n - i) > 0
            lows = lesser(where(is_counted, some, lows), lows)
            highs = larger(where(is_counted, some, highs), highs)
        low = np.inf
        high = -np.inf
        for lane in range(LANES):
            low = min(low, in_lane(lows, lane))
            high = max(high, in_lane(highs, lane))
        is_wide[model] = high - low > _WIDEST_SPAN
        # A few far rows must not cost the others their digits.
        middle = 0.0 if is_wide[model] else (low + high) / 2
        for i in range(n):
            values[i] -= middle


def hazards_and_logs(denominators: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return `weights / denominators`, which overwrites those, and `log(denominators) @ weights`.

    A denominator that is out of the logarithm's range makes its model's sum infinite.
    """
    sums_of_logs = np.empty(len(denominators))
    _divide_and_sum_logs(denominators, weights, sums_of_logs)
    return denominators, sums_of_logs


@kernel_for(OUT_MATRIX, VECTOR, OUT_VECTOR)
def _divide_and_sum_logs(denominators: Floats, weights: Floats, sums_of_logs: Floats) -> None:
    count = len(weights)
    for model in range(len(denominators)):
        values = denominators[model]
        logs = filled(0)
        for i in range(0, count, LANES):
            weight = load_some(weights, i, 0, count - i)
            some = where(weight > 0, load_some(values, i, 0, count - i), 1.0)
            is_in_range = (some > _LEAST_TOTAL) & (some < 1 / _LEAST_TOTAL)
            logs += weight * where(is_in_range, log(some), np.inf)
            store_some(values, i, weight / some, count - i)
        sums_of_logs[model] = total(logs)
