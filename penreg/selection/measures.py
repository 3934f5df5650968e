"""How well linear predictors, as (models, outputs, rows), do on rows that they have not seen."""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError, listing, suggestion
from penreg.families import Family, Outcome
from penreg.selection.concordance import area_under_curve, concordance, normalized_gini

LABELS = {
    "deviance": "deviance",
    "mse": "mean squared error",
    "mae": "mean absolute error",
    "pinball": "pinball loss",
    "huber": "Huber loss",
    "nll": "negative log-likelihood",
    "class": "misclassification rate",
    "auc": "AUC",
    "concordance": "concordance",
    "rmse": "root mean squared error",
    "r2": "R-squared",
    "gini": "Gini coefficient",
}
#: These compare pairs of rows, and larger is better.
RANKINGS = ("auc", "concordance", "gini")
#: These restate "mse", and so put models in its order.
FROM_MSE = ("rmse", "r2")
# Taking the offset out of a predictor leaves rounding errors, which would break its ties.
_DECIMALS_OF_LOG_RATE = 10


def choose_measure(family: Family, measure: Any) -> str:
    if measure is None:
        return family.measures[0]
    known = [*family.measures, *(name for name in family.added_measures if name in LABELS)]
    if isinstance(measure, str) and measure in known:
        return measure
    fault = f"is not available for the family {family.label}"
    hint = "" if str(measure) in LABELS else suggestion(measure, known)
    if isinstance(measure, str) and measure in family.added_measures:
        fault = "cannot rank models, as a useless one can be well calibrated"
    raise PenregError(f"measure={measure!r} {fault}. Use one of {listing(known, 10)}.{hint}")


def is_mean_over_rows(family: Family, measure: str) -> bool:
    scores_each_row = family.is_sum_over_rows or family.predicts_through_nuisance
    return scores_each_row and measure not in RANKINGS


def likeliest_classes(means: Floats) -> Indices:
    """Return class numbers from probabilities, outputs being the last axis but one."""
    return (
        (means[..., 0, :] > 0.5).astype(np.intp) if means.shape[-2] == 1 else means.argmax(axis=-2)
    )


def row_losses(family: Family, measure: str, eta: Floats, outcome: Outcome) -> Floats:
    """Return (models, rows). A prediction that overflows has an infinite loss."""
    y = outcome.y
    with np.errstate(over="ignore", invalid="ignore"):
        if measure == "deviance":
            return family.scored_deviances(eta, outcome)
        if measure not in ("class", "mse", "mae"):
            return family.row_scores(measure, eta, y)
        if measure == "class":
            means = family.mean(eta)
            shares = family.class_shares(y, max(2, means.shape[1]))
            return 1 - shares[likeliest_classes(means), np.arange(y.shape[1])]
        errors = family.errors(eta, y)
        return (np.abs(errors) if measure == "mae" else errors**2).sum(axis=1)


def total_deviance(family: Family, eta: Floats, outcome: Outcome) -> Floats:
    """Return the deviance at the user's own weights."""
    if not (outcome.y[0] * outcome.weights).any():
        return np.zeros(len(eta))
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        losses = family.evaluate(eta.copy(), outcome)
    return 2 * outcome.total_weight * (losses - family.least_loss(outcome))


def score(family: Family, measure: str, eta: Floats, outcome: Any) -> Floats:
    """Return each model's measure on these rows, whose weights need not sum to 1."""
    if measure in FROM_MSE:
        return from_mse(measure, score(family, "mse", eta, outcome), outcome)
    if measure == "gini":
        return _gini(family, eta[:, 0], outcome)
    if measure == "auc":
        return area_under_curve(eta[:, 0], outcome)
    if measure == "concordance":
        return concordance(family, eta[:, 0], outcome)
    share = outcome.weights.sum()
    if not is_mean_over_rows(family, measure):
        return total_deviance(family, eta, outcome) / (share * outcome.total_weight)
    return weighted_total(row_losses(family, measure, eta, outcome), outcome.weights) / share


def from_mse(measure: str, mse: Any, outcome: Outcome) -> Any:
    """Restate mean squared errors on these rows. A constant response has no R-squared."""
    if measure == "rmse":
        return np.sqrt(mse)
    if not np.ptp(outcome.y, axis=1).any():
        return mse * np.nan
    weights = outcome.weights / outcome.weights.sum()
    deviations = outcome.y - (outcome.y @ weights)[:, None]
    return 1 - mse / (deviations**2 @ weights).sum()


def per_exposure(family: Family, eta: Floats, outcome: Outcome) -> tuple[Floats, Floats, Floats]:
    """Return predictors, responses and weights; as rates, if an offset gives an exposure."""
    if outcome.offset is None or not family.has_log_link:
        return eta, outcome.y, outcome.weights
    exposures = np.exp(outcome.offset[0])
    log_rates = (eta - outcome.offset).round(_DECIMALS_OF_LOG_RATE)
    return log_rates, outcome.y / exposures, outcome.weights * exposures


def _gini(family: Family, eta: Floats, outcome: Outcome) -> Floats:
    if outcome.classes is not None:
        return 2 * area_under_curve(eta, outcome) - 1
    eta, y, weights = per_exposure(family, eta, outcome)
    # Under an inverse link, the mean falls as the predictor grows.
    with np.errstate(over="ignore"):
        return normalized_gini(family.mean(eta[:, None])[:, 0], y[0], weights)


def weighted_total(losses: Floats, weights: Floats) -> Floats:
    """A row without weight counts for nothing, even at an infinite loss."""
    return losses @ weights if weights.all() else losses[:, weights > 0] @ weights[weights > 0]
