"""The dispersion: how much more a response varies than its family's variance function says.

It is Pearson's. The deviance's is biased wherever the response is far from normal: with many
zeros, it is a fraction of the truth.
"""

import numpy as np

from penreg.arrays import Floats
from penreg.families.base import Family, Outcome

# Counts are overdispersed if their squared residuals are too large by so many standard errors.
_CLEAR_EXCESS = 3.0
_LEAST_VARIANCE = 1e-300


def is_estimated(family: Family, outcome: Outcome) -> bool:
    """Say whether the dispersion can be other than 1."""
    return family.has_dispersion or family.can_be_overdispersed(outcome)


def dispersion_at(
    family: Family, eta: Floats, outcome: Outcome, df: float, has_intercept: bool
) -> float:
    """Return the dispersion of a row of weight 1, at a fit whose slopes use `df` degrees.

    For counts it is 1, unless they are clearly overdispersed. Rates and shares have no such floor.
    """
    if not is_estimated(family, outcome):
        return 1.0
    is_counted = outcome.weights > 0
    eta = eta[:, is_counted]
    outcome = outcome[is_counted]
    # The weights of whole counts are frequencies. Any others are precisions, such as exposures.
    has_frequencies = not family.has_dispersion and outcome.is_whole
    n_rows = len(outcome.weights)
    if has_frequencies:
        repeats = outcome.weights * outcome.trials
        precisions = np.ones(n_rows)
    else:
        repeats = np.full(n_rows, 1 / outcome.n_frames)
        precisions = outcome.weights * outcome.total_weight * outcome.n_frames
    left = max((repeats.sum() - has_intercept) * family.free_outputs(outcome) - df, 1)

    mean = family.mean(eta)
    variances = family.variance(mean)
    if variances is None:
        return _of_any_loss(family, eta, outcome) * outcome.total_weight / left
    variances = np.maximum(variances / precisions, _LEAST_VARIANCE)
    squares = ((outcome.y - mean) ** 2 / variances).sum(axis=0)
    pearson = float(squares @ repeats / left)
    if family.has_dispersion or not outcome.has_counts:
        return pearson

    # A count's squared residual has a variance of about 2 + 1 / (expected count). Weighing by that
    # keeps the rows with tiny means from deciding.
    square_variances = (2 + 1 / (variances * precisions**2)).sum(axis=0)
    trusts = repeats / square_variances
    excess = trusts @ (squares - left / repeats.sum()) / np.sqrt(trusts.sum())
    return max(pearson, 1.0) if excess > _CLEAR_EXCESS else 1.0


def _of_any_loss(family: Family, eta: Floats, outcome: Outcome) -> float:
    """Return the mean squared slope over the mean curvature, as for Huber's M-estimates."""
    squares = family.gradient(eta, outcome) ** 2 / outcome.weights
    return float(squares.sum() / family.information(eta, outcome).sum())
