"""Counts, with a log link."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.families.base import (
    LEAST_GAIN,
    ONE_OUTPUT,
    Curvature,
    Family,
    Margins,
    Outcome,
    log_mean_start,
    outcome_of,
)
from penreg.families.binomial import negative_entropy
from penreg.families.kernels import compiled_loss, exponentiate
from penreg.families.margins import SignedMargins
from penreg.families.response import Response
from penreg.simd.functions import exp
from penreg.simd.panels import get, put


@compiled_loss
def _loss(eta: Floats, y: Floats, weights: Floats, shape: Floats, totals: Floats) -> None:
    total = get(totals, 0)
    for i in range(len(weights)):
        value = get(eta, i)
        observed = weights[i] * y[0, i]
        expected = weights[i] * exp(value)
        put(eta, i, expected - observed)
        total += expected - observed * value
    put(totals, 0, total)


@dataclass(frozen=True)
class Poisson(Family):
    name = "poisson"
    is_linear_in_response = True
    pools_exposures = True
    has_canonical_link = True

    @property
    def ratio_name(self) -> str:
        return "rate_ratio"

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Outcome:
        response.require_columns(self.name, [1], "Give one column of counts.")
        y = response.numbers(self.name)
        response.refuse(y < 0, "is negative", "family='poisson' needs counts of 0 or more.")
        return outcome_of(response, y)

    def start(self, outcome: Outcome) -> Floats:
        return log_mean_start(outcome)

    @property
    def compiled_loss(self) -> Callable[[], int]:
        return _loss

    def least_loss(self, outcome: Outcome) -> float:
        return float((outcome.y[0] - negative_entropy(outcome.y[0])) @ outcome.weights)

    def margins(self, outcome: Outcome) -> Margins:
        return SignedMargins(self, outcome, -1.0 * (outcome.y[0] == 0))

    def curvature(self, eta: Floats, outcome: Outcome, rank: int) -> Curvature:
        return Curvature([(self.row_weights(eta[None].copy(), outcome)[0, 0], ONE_OUTPUT)])

    def row_weights(self, eta: Floats, outcome: Outcome) -> Floats:
        return np.multiply(exponentiate(eta), outcome.weights, out=eta)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        return 2 * (negative_entropy(y) - y - y * eta + np.exp(eta))[:, 0]

    def variance(self, mean: Floats) -> Floats:
        return mean

    def can_be_overdispersed(self, outcome: Outcome) -> bool:
        return True

    def informative_rows(self, outcome: Outcome) -> float:
        events = float(outcome.y[0] @ outcome.weights) * outcome.trials
        if not outcome.has_counts:
            # In whatever units, a rate above 0 stands for at least one event.
            events = max(events, outcome.count(outcome.y[0] * outcome.weights))
        return min(super().informative_rows(outcome), events)

    def has_levelled(self, explained: Sequence[float]) -> bool:
        return explained[-1] - explained[-5] < 10 * LEAST_GAIN * explained[-1]
