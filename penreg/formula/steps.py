"""The bands of `steps(x)`. Its columns are 1[band >= k], so each coefficient is one jump.

A lasso on the jumps is the fused lasso on the bands (Tibshirani et al. 2005): neighbours merge
where the jump between them is 0.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError, listing
from penreg.formula.factors import ALL_DIGITS, interval_labels, is_ordered
from penreg.formula.smooths import Distribution
from penreg.formula.transforms import Remember, column_of, whole_number
from penreg.formula.values import Factor, as_numbers, label_of

DEFAULT_BANDS = 20
_INTERVAL = re.compile(r"(?P<opening>[(\[])(?P<low>[^,]+)(?P<rest>,[^,]+[)\]])")
_LONGEST_LIST = 60


def steps(
    weights: Floats | None, remember: Remember, x: Any, breaks: Any = None, *, monotone: Any = None
) -> Factor:
    """Return the band of each row. The outer bands of a number are open, so each value has one."""
    if isinstance(x, Factor):
        if breaks is not None:
            raise PenregError("breaks is for numbers. The bands of a factor are its levels.")
        # New rows may hold plain text.
        remember(lambda: _require_order(x))
        return x
    x = column_of(x)
    values = remember(lambda: _few_values(Distribution.of(x, weights), breaks))
    if len(values):
        edges = (values[1:] + values[:-1]) / 2
        labels = [label_of(value) for value in values.tolist()]
    else:
        edges = remember(lambda: _edges(Distribution.of(x, weights), breaks))
        labels = interval_labels(np.r_[-np.inf, edges, np.inf], ALL_DIGITS, True, False)
    return Factor(np.where(np.isnan(x), -1, np.searchsorted(edges, x)), labels)


def _require_order(x: Factor) -> list[float]:
    if not is_ordered(x) and any(isinstance(level, str) for level in x.levels):
        raise PenregError(
            f"the levels {listing(x.labels)} have no order. Make the column an ordered category, "
            "or list them as in steps(ordered(x, levels=c('low', 'mid', 'high')))."
        )
    return []


def _n_bands(breaks: Any) -> int:
    return DEFAULT_BANDS if breaks is None else whole_number("the number of bands", breaks, 2)


def _few_values(distribution: Distribution, breaks: Any) -> Floats:
    """Return the values if each can be a band of its own, and otherwise nothing."""
    are_few = not isinstance(breaks, list) and len(distribution.values) <= _n_bands(breaks)
    return distribution.values if are_few else np.zeros(0)


def _edges(distribution: Distribution, breaks: Any) -> Floats:
    """Return the upper end of each band but the last. No band is empty."""
    values = distribution.values
    if isinstance(breaks, list):
        edges = np.sort(as_numbers(breaks))
        if not len(edges) or not (edges[1:] > edges[:-1]).all():
            raise PenregError(
                "breaks must be a number of bands, or different numbers such as c(18, 40, 65)."
            )
        n_below, firsts = np.unique(np.searchsorted(values, edges, "right"), return_index=True)
        return edges[firsts[(n_below > 0) & (n_below < len(values))]]
    shares_below = np.cumsum(distribution.capped_shares())[:-1]
    quantiles = np.linspace(0, 1, _n_bands(breaks) + 1)[1:-1]
    lasts = np.unique(np.rint(np.interp(quantiles, shares_below, np.arange(len(shares_below)))))
    return np.array([_round_number(values[k], values[k + 1]) for k in lasts.astype(np.intp)])


def _round_number(low: float, high: float) -> float:
    """Return a number with few digits that is at least `low`, and below `high`."""
    for digits in range(1, ALL_DIGITS):
        for near in (low, (low + high) / 2):
            if low <= (rounded := float(f"{near:.{digits}g}")) < high:
                return rounded
    return low


def jump_label(band: str) -> str:
    """Name the rows from this band on."""
    interval = _INTERVAL.fullmatch(band)
    if interval is None:
        return f">={band}"
    return (">" if interval["opening"] == "(" else ">=") + interval["low"]


def merged_label(bands: Sequence[str]) -> str:
    first = _INTERVAL.fullmatch(bands[0])
    last = _INTERVAL.fullmatch(bands[-1])
    if first and last:
        return first["opening"] + first["low"] + last["rest"]
    listed = ", ".join(bands)
    return (
        listed if len(listed) <= _LONGEST_LIST or len(bands) < 3 else f"{bands[0]} to {bands[-1]}"
    )
