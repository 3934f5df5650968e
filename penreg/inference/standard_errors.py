"""Standard errors for every method: the model's, and the sandwich (HC3; MacKinnon and White 1985).

To first order, an estimate's error is a sum over the rows: its *influence* on each row, times the
slope of that row's loss. A method supplies the influences, and the variances are made here.
"""

from dataclasses import dataclass, replace

import numpy as np

from penreg.arrays import Floats
from penreg.families import Family, Outcome
from penreg.families.dispersion import dispersion_at

LARGER_OF_TWO = (
    "The larger of the model's and the sandwich (HC3) estimate, which allows for unequal "
    "variances, weights and overdispersion. Each row counts as one observation."
)
# A row that is fitted by itself has a residual of 0, which says nothing of its variance.
_LEAST_RESIDUAL_SHARE = 0.01


@dataclass(frozen=True)
class Rows:
    """What a fit leaves on each row. The first two include the row's weight."""

    slopes: Floats
    information: Floats
    leverages: Floats


def needs_sandwich(outcome: Outcome) -> bool:
    """Say whether the variance can be wrong where the mean is right. A yes or no's cannot."""
    weights = outcome.weights[outcome.weights > 0]
    is_weighted = bool(np.ptp(weights) > 1e-12 * weights.max())
    has_events = outcome.balanced_by() is not None
    return is_weighted or not (has_events and outcome.is_whole)


def scale_at(
    family: Family, eta: Floats, outcome: Outcome, df: float, has_intercept: bool
) -> float:
    """Return the model's variance of a slope, per unit of its information."""
    counted = replace(outcome, total_weight=outcome.trials)
    return dispersion_at(family, eta, counted, df, has_intercept) / outcome.trials


def standard_errors(influences: Floats, rows: Rows, scale: float, is_robust: bool) -> Floats:
    """Return the error of each estimate, given its influences on the last axis."""
    squares = influences**2
    variances = scale * (squares @ rows.information)
    if is_robust:
        left_out = rows.slopes / np.maximum(1 - rows.leverages, _LEAST_RESIDUAL_SHARE)
        variances = np.maximum(variances, squares @ left_out**2)
    return np.sqrt(variances)
