"""Prediction intervals from out-of-fold residuals, as in cross-conformal prediction (Vovk 2015).

Each residual is divided by the size that is usual at its prediction (Lei et al. 2018). A new row's
interval is its prediction, plus two quantiles of those ratios times the usual size there. So it
assumes no shape of the noise, and is lopsided or narrow where the errors were.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices, Mask, effective_size
from penreg.errors import PenregError, require_number, warn
from penreg.families import Family, Outcome
from penreg.groupings import Grouping
from penreg.report.text import counted
from penreg.selection.folds import Fold

# The size of the errors is measured in bands of the prediction, each with enough rows to be sure.
_MOST_BANDS = 10
_ROWS_PER_BAND = 100
# On average, a band has rows of as many clusters, or else of this share of them all.
_LEAST_SHARE_OF_UNITS = 0.7
# A band that is fitted exactly would make any error near it infinitely large.
_LEAST_SHARE_OF_SIZE = 0.01
# The share of new rows by which new levels may be more common than in the folds.
_MOST_EXTRA_NEW = 0.05
_BOUNDS = ("fit", "lower", "upper")


def require_interval(level: Any, family: Family, type: Any) -> float:
    hint = "For a 90% interval, give 0.9."
    if require_number("interval", level, 0, 1, hint) in (0, 1):
        raise PenregError(f"interval must be between 0 and 1, not {level!r}. {hint}")
    if not family.has_dispersion:
        raise PenregError(
            f"interval is for a continuous response, and the family {family.label!r} is not for "
            "one. Leave it out."
        )
    if type != "response":
        raise PenregError(f"interval is for a new response, so it cannot go with type={type!r}.")
    return float(level)


def warn_of_new_levels(grouping: Grouping, is_new: Mask, folds: Sequence[Fold]) -> None:
    """Warn if far more of the new rows than of the held-out ones lack their level's effect."""
    if not is_new.any():
        return
    codes = grouping.codes
    lacked = []
    for fold in folds:
        is_known = np.bincount(codes, fold.training_mask(len(codes)), grouping.n_levels) > 0
        lacked.append(~is_known[codes[fold.test]])
    if is_new.mean() > np.concatenate(lacked).mean() + _MOST_EXTRA_NEW:
        warn(
            f"The intervals are too narrow for the {counted(int(is_new.sum()), 'row')} with a new "
            f"level of {grouping.name!r}, since the folds knew their rows' levels. For those, give "
            "cv() groups or folds that hold whole levels out."
        )


def with_interval(
    fits: pd.Series | pd.DataFrame,
    held_out: Floats,
    outcome: Outcome,
    family: Family,
    level: float,
    units: Indices,
) -> pd.DataFrame:
    """Return `fit`, `lower` and `upper`, for each output if there are several.

    `held_out` is (training rows, repeats, outputs), and NaN where no fold held the row out.
    Imputed frames each give bounds, which are averaged. `units` are what was dealt to folds.
    """
    imputed = [outcome.of_frame(k) for k in range(outcome.n_frames)]
    parts = list(zip(np.split(held_out, len(imputed)), imputed, strict=True))
    frames = []
    for k, fit in enumerate(pd.DataFrame(fits).to_numpy().T):
        each = [
            _bounds(fit, means[:, :, k], one.y[k], one.weights, family, level, units)
            for means, one in parts
        ]
        bounds = np.mean(each, axis=0)
        frames.append(pd.DataFrame(dict(zip(_BOUNDS, (fit, *bounds), strict=True)), fits.index))
    if isinstance(fits, pd.Series):
        return frames[0]
    return pd.concat(frames, axis=1, keys=list(fits.columns), names=["output", None])


def _bounds(
    fit: Floats,
    held_out: Floats,
    y: Floats,
    weights: Floats,
    family: Family,
    level: float,
    units: Indices,
) -> tuple[Floats, Floats]:
    rows, repeats = np.nonzero(np.isfinite(held_out))
    n_rows = _effective_rows(weights[np.unique(rows)], level)
    means = held_out[rows, repeats]
    y = y[rows]
    weights = weights[rows]
    residuals = (y - means) / _spread(family, means)
    bands = _bands(means, weights, n_rows, units[rows])
    centres, sizes = _sizes_by_band(bands, means, np.abs(residuals), weights)
    ratios = residuals / np.interp(means, centres, sizes)
    scale = _spread(family, fit) * np.interp(fit, centres, sizes)

    tail = (1 - level) / 2
    # A response whose variance vanishes with its mean cannot be negative.
    least = 0.0 if _spread(family, np.zeros(1))[0] == 0 else -np.inf
    if np.average(y == least, weights=weights) > tail:
        # An interval must then hold 0, so that all of its misses lie above it.
        lower = np.where(np.isnan(fit), np.nan, least)
        upper = fit + scale * _quantile(ratios, weights, n_rows, level)
    else:
        lower = fit + scale * _quantile(ratios, weights, n_rows, tail)
        upper = fit + scale * _quantile(ratios, weights, n_rows, 1 - tail)
    return np.maximum(lower, least), np.maximum(upper, least)


def _effective_rows(weights: Floats, level: float) -> float:
    """Return Kish's effective size, after making sure that a row can lie in each tail."""
    needed = math.ceil(round(2 / (1 - level), 6)) - 1
    if len(weights) < needed:
        raise PenregError(
            f"interval={level:g} needs at least {needed:,} held-out rows, and there are "
            f"{len(weights):,}. Ask for a lower level."
        )
    return effective_size(weights)


def _spread(family: Family, means: Floats) -> Floats:
    """Return the standard deviation that the family expects, at a dispersion of 1."""
    with np.errstate(invalid="ignore", over="ignore"):
        variances = family.variance(means)
        return np.ones(len(means)) if variances is None else np.sqrt(variances)


def _bands(means: Floats, weights: Floats, n_rows: float, units: Indices) -> Indices:
    """Number bands of the prediction, of about equal weight.

    A band of a few clusters would tell only which fold had the largest errors.
    """
    order = np.argsort(means)
    shares = np.cumsum(weights[order]) / weights.sum()
    least_units = min(_ROWS_PER_BAND, _LEAST_SHARE_OF_UNITS * len(np.unique(units)))
    for n_bands in range(min(round(n_rows) // _ROWS_PER_BAND, _MOST_BANDS), 1, -1):
        edges = means[order][np.searchsorted(shares, np.arange(1, n_bands) / n_bands)]
        _, bands = np.unique(np.searchsorted(edges, means), return_inverse=True)
        n_pairs_of_unit_and_band = len(np.unique(units * n_bands + bands))
        if n_pairs_of_unit_and_band >= least_units * (bands.max() + 1):
            return bands
    return np.zeros(len(means), dtype=np.intp)


def _sizes_by_band(
    bands: Indices, means: Floats, sizes: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the average prediction and size of error in each band."""
    totals = np.bincount(bands, weights)
    least = _LEAST_SHARE_OF_SIZE * np.average(sizes, weights=weights) or 1.0
    centres = np.bincount(bands, weights * means) / totals
    return centres, np.maximum(np.bincount(bands, weights * sizes) / totals, least)


def _quantile(values: Floats, weights: Floats, n_rows: float, share: float) -> float:
    """Return the value that a new one stays below with this chance.

    For the k-th smallest of n, that chance is k / (n + 1), whatever their distribution.
    """
    order = np.argsort(values)
    shares = weights[order] / weights.sum()
    middles = np.cumsum(shares) - shares / 2
    return float(np.interp((share * (n_rows + 1) - 0.5) / n_rows, middles, values[order]))
