"""Counts with variance mean + mean² / theta, a log link, and theta by maximum likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import betaln, digamma

from penreg.arrays import Floats
from penreg.errors import require_number
from penreg.families.base import ONE_OUTPUT, Curvature, Family, Outcome, outcome_of
from penreg.families.binomial import negative_entropy
from penreg.families.kernels import compiled_loss, exponentiate
from penreg.families.poisson import Poisson
from penreg.families.response import Response
from penreg.simd.functions import exp, log, twice_atanh
from penreg.simd.vectors import LANES, larger, lesser, load, store, where

# Counts that vary no more than a Poisson's have an infinite theta.
_LARGEST_THETA = 1e6
_LEAST_THETA = 1e-6
# Past this, log(1 + exp(x)) is x. It is taken as that, since the exponential would overflow.
_LARGE_LOG = 100.0
# Below this, log(1 + x) needs a series to keep its digits.
_SMALL = 0.4


@compiled_loss
def _loss(eta: Floats, y: Floats, weights: Floats, shape: Floats, totals: Floats) -> None:
    theta = shape[0]
    log_theta = np.log(theta)
    total = load(totals, 0)
    for i in range(len(weights)):
        value = load(eta, i * LANES)
        log_odds = value - log_theta
        odds = exp(lesser(log_odds, _LARGE_LOG))
        log_rise = where(odds < _SMALL, twice_atanh(odds / (2.0 + odds)), log(1.0 + odds))
        log_rise += larger(log_odds - _LARGE_LOG, 0.0)
        store(eta, i * LANES, weights[i] * ((theta * odds - y[0, i]) / (1.0 + odds)))
        total += weights[i] * ((y[0, i] + theta) * log_rise - y[0, i] * value)
    store(totals, 0, total)


def _likeliest_theta(y: Floats, eta: Floats, weights: Floats) -> float:
    from scipy.integrate import quad
    from scipy.optimize import brentq

    counts, count_of_row = np.unique(y, return_inverse=True)
    shares = np.bincount(count_of_row, weights)
    means = exponentiate(np.minimum(eta, _LARGE_LOG))
    # What that cap takes from the sum of log(1 + means / theta).
    cut_off = weights @ np.maximum(eta - _LARGE_LOG, 0)

    def score(log_theta: float) -> float:
        theta = np.exp(log_theta)
        by_row = (means - y) / (means + theta) - np.log1p(means / theta)
        by_count = digamma(counts + theta) - digamma(theta)
        return float(theta * (shares @ by_count + weights @ by_row - cut_off))

    lowest, highest = np.log([_LEAST_THETA, _LARGEST_THETA])
    if score(lowest) <= 0:
        return _LEAST_THETA
    if score(highest) < 0:
        return float(np.exp(brentq(score, lowest, highest)))
    # A large count that has a coefficient to itself makes a second peak, at the Poisson's end.
    decades = np.arange(lowest, highest, np.log(10))
    past_peak = next((at for at in decades if score(at) < 0), None)
    if past_peak is None:
        return _LARGEST_THETA
    peak = brentq(score, lowest, past_peak)
    # The score's integral compares the two likelihoods. With `full_output`, quad does not warn.
    rise_to_the_end = quad(score, peak, highest, full_output=True)[0]
    return _LARGEST_THETA if rise_to_the_end > 0 else float(np.exp(peak))


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    #: None until a fit has estimated it.
    theta: float | None = None

    name = "negbin"
    measures = ("nll", "deviance", "mse", "mae")
    pools_exposures = False
    has_canonical_link = False

    def __post_init__(self) -> None:
        if self.theta is not None:
            require_number("theta", self.theta, _LEAST_THETA, _LARGEST_THETA)

    @property
    def label(self) -> str:
        return "negative binomial"

    @property
    def shape(self) -> Floats:
        return np.array([self._theta], dtype=float)

    @property
    def _theta(self) -> float:
        assert self.theta is not None
        return self.theta

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Outcome:
        response.require_columns(self.name, [1], "Give one column of counts.")
        y = response.numbers(self.name)
        response.refuse(y < 0, "is negative", "family='negbin' needs counts of 0 or more.")
        counts = y.round()
        response.refuse(
            ~np.isclose(y, counts, rtol=1e-9, atol=1e-9),
            "is not a whole number",
            "family='negbin' needs counts. For a rate, give the count and offset(log(exposure)); "
            "for an amount, use family='tweedie'.",
        )
        return outcome_of(response, counts)

    @property
    def lacks_estimate(self) -> bool:
        return self.theta is None

    def with_guess(self, outcome: Outcome) -> Self:
        return replace(self, theta=1.0)

    def pilot_rows(self, outcome: Outcome) -> float:
        """Where most counts are 0, a few columns can fit all the others."""
        n_positive = outcome.count(outcome.y[0] * outcome.weights)
        return min(super().pilot_rows(outcome), 2 * float(n_positive))

    def with_estimate(self, eta: Floats, outcome: Outcome, n_columns: int) -> Self:
        rows = outcome.weights > 0
        theta = _likeliest_theta(outcome.y[0, rows], eta[0, rows], outcome.weights[rows])
        return replace(self, theta=theta)

    def without_estimate(self) -> Self:
        return replace(self, theta=None)

    @property
    def compiled_loss(self) -> Callable[[], int]:
        return _loss

    def _row_losses(self, eta: Floats, y: Floats) -> Floats:
        return (y + self._theta) * np.logaddexp(0, eta - np.log(self._theta)) - y * eta

    def _least_row_losses(self, y: Floats) -> Floats:
        return (y + self._theta) * np.log1p(y / self._theta) - negative_entropy(y)

    def least_loss(self, outcome: Outcome) -> float:
        return float(self._least_row_losses(outcome.y[0]) @ outcome.weights)

    def curvature(self, eta: Floats, outcome: Outcome, rank: int) -> Curvature:
        small = exponentiate(-np.abs(eta[0] - np.log(self._theta)))
        curvatures = (outcome.y[0] + self._theta) * small / (1 + small) ** 2
        return Curvature([(outcome.weights * curvatures, ONE_OUTPUT)])

    def row_weights(self, eta: Floats, outcome: Outcome) -> Floats:
        """Those of its own curvature, and not the Poisson's."""
        return Family.row_weights(self, eta, outcome)

    def information(self, eta: Floats, outcome: Outcome) -> Floats:
        return outcome.weights / (exponentiate(-eta[0]) + 1 / self._theta)

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        return 2 * (self._row_losses(eta, y) - self._least_row_losses(y))[:, 0]

    def row_scores(self, measure: str, eta: Floats, y: Floats) -> Floats:
        """Return the whole negative log-likelihood, which compares between two thetas."""
        theta = self._theta
        constants = betaln(theta, y + 1) + np.log(theta + y) + y * np.log(theta)
        return (self._row_losses(eta, y) + constants)[:, 0]

    def variance(self, mean: Floats) -> Floats:
        return mean + mean**2 / self._theta

    def can_be_overdispersed(self, outcome: Outcome) -> bool:
        return False

    def facts(self, outcome: Outcome, name: str) -> list[tuple[str, str]]:
        if self.theta == _LARGEST_THETA:
            return [("Theta", "at its limit: the counts vary no more than a Poisson's")]
        return [("Theta", f"{self._theta:.5g}, estimated; the variance is mean + mean^2 / theta")]
