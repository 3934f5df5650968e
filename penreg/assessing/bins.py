"""What the plots of an assessment show: bins of rows by their prediction, and residuals."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.assessing.predictions import Predictions
from penreg.assessing.recalibration import calibration_intercept
from penreg.selection import censoring, measures

# The normal quantile of a 95% interval.
_Z = 1.959963984540054
# Keeps a row whose weight ends just at a bin's edge from being moved by rounding.
_ROUNDING = 1e-9


class Estimate(NamedTuple):
    """What is observed in a bin, with a 95% interval."""

    observed: float
    lower: float = np.nan
    upper: float = np.nan


class Residuals(NamedTuple):
    against: Floats
    values: Floats
    weights: Floats
    #: What the residuals are called.
    kind: str


def rows_by_bin(values: Floats, weights: Floats, n_bins: int) -> list[Indices]:
    """Cut the rows into bins of about equal weight, by rising value. Equal values stay together."""
    order = np.argsort(values)
    in_order = values[order]
    begins = np.flatnonzero(np.append(True, in_order[1:] > in_order[:-1]))
    shares = np.add.reduceat(weights[order], begins) / weights.sum()
    bins = np.floor((np.cumsum(shares) - shares / 2) * n_bins - _ROUNDING)
    return np.split(order, begins[1:][np.diff(bins.clip(0)) > 0])


def _mean(y: Floats, weights: Floats, n_frames: int) -> Estimate:
    shares = weights / weights.sum()
    mean = float(y @ shares)
    n_rows = len(y) / n_frames
    if n_rows <= 1:
        return Estimate(mean)
    variance = n_frames * (shares * (y - mean)) @ (shares * (y - mean)) * n_rows / (n_rows - 1)
    return Estimate(mean, mean - _Z * np.sqrt(variance), mean + _Z * np.sqrt(variance))


def _chance(cases: Floats, controls: Floats, n_frames: int) -> Estimate:
    """Wilson's (1927) interval, at the effective number of rows."""
    weights = cases + controls
    chance = float(cases.sum() / weights.sum())
    pull = _Z**2 * n_frames * (weights @ weights) / weights.sum() ** 2
    centre = (chance + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * chance * (1 - chance) + pull**2 / 4) / (1 + pull)
    return Estimate(chance, centre - reach, centre + reach)


def _risk(outcome: Any, time: float) -> Estimate:
    """With the bin's own censoring weights, it is the Kaplan-Meier or Aalen-Johansen estimate."""
    ends_censored = outcome.is_censored[outcome.stop == outcome.stop.max()].any()
    if ends_censored and not censoring.is_followed_beyond(outcome, time):
        return Estimate(np.nan)
    cases, controls = next(censoring.statuses(outcome, np.array([time])))
    if not (cases.any() or controls.any()):
        # All rows enter later.
        return Estimate(np.nan)
    return _chance(cases, controls, outcome.n_frames)


def _table(
    predicted: Floats, weights: Floats, bins: list[Indices], found: Any, n_frames: int
) -> pd.DataFrame:
    table = pd.DataFrame(found, index=pd.RangeIndex(1, len(bins) + 1, name="bin"))
    table.insert(0, "predicted", [np.average(predicted[at], weights=weights[at]) for at in bins])
    table["rows"] = [round(len(rows) / n_frames) for rows in bins]
    table["share"] = [weights[rows].sum() / weights.sum() for rows in bins]
    return table


def binned_risks(predictions: Predictions, position: int, n_bins: int) -> pd.DataFrame:
    """Return the predicted and the observed risk by one of the times."""
    risks = predictions.risks[position]
    outcome = predictions.outcome
    bins = rows_by_bin(risks, outcome.weights, n_bins)
    found = [_risk(outcome[rows], predictions.times[position]) for rows in bins]
    return _table(risks, outcome.weights, bins, found, outcome.n_frames)


def binned_means(predictions: Predictions, output: int, n_bins: int) -> pd.DataFrame:
    """Return the predicted and the observed mean of one output, per unit of any exposure."""
    family = predictions.family
    outcome = predictions.outcome
    eta, y, weights = measures.per_exposure(family, predictions.scored, outcome)
    rates = replace(predictions, eta=eta, completed=None, outcome=replace(outcome, y=y))
    predicted = rates.means[output]
    observed = rates.observed[output]
    bins = rows_by_bin(predicted, weights, n_bins)
    if family.has_corner:
        # Such a loss predicts no mean, so ask it by how much the bin's predictions are off.
        found = [
            Estimate(
                np.average(predicted[rows], weights=weights[rows])
                + calibration_intercept(predictions[rows])
            )
            for rows in bins
        ]
    elif outcome.classes is not None and outcome.is_whole:
        cases = observed * weights
        found = [
            _chance(cases[rows], weights[rows] - cases[rows], outcome.n_frames) for rows in bins
        ]
    else:
        found = [_mean(observed[rows], weights[rows], outcome.n_frames) for rows in bins]
    return _table(predicted, weights, bins, found, outcome.n_frames)


def residuals_of(predictions: Predictions, output: int) -> Residuals:
    family = predictions.family
    outcome = predictions.outcome
    weights = outcome.weights
    if not family.is_sum_over_rows:
        slopes = family.gradient(predictions.eta, outcome)
        kind = "Martingale residual" if family.reads_survival else "Score residual"
        return Residuals(predictions.eta[0], -slopes / weights, weights, kind)
    means = predictions.means[output]
    errors = predictions.observed[output] - means
    variances = None if outcome.classes is not None else family.variance(means)
    if variances is None or family.is_quadratic:
        return Residuals(means, errors, weights, "Residual")
    with np.errstate(invalid="ignore", divide="ignore"):
        return Residuals(means, errors / np.sqrt(variances), weights, "Pearson residual")


def residual_trend(residuals: Residuals, n_bins: int, n_frames: int) -> pd.DataFrame:
    """Return the mean residual of each bin, as `observed`."""
    against, values, weights, _ = residuals
    bins = rows_by_bin(against, weights, n_bins)
    found = [_mean(values[rows], weights[rows], n_frames) for rows in bins]
    return _table(against, weights, bins, found, n_frames)
