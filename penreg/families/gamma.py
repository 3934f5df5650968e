"""Positive responses whose spread grows with their mean, with a log link."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.families.base import (
    ONE_OUTPUT,
    Curvature,
    Family,
    Margins,
    Outcome,
    log_mean_start,
    outcome_of,
)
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
        ratio = weights[i] * y[0, i] * exp(-value)
        put(eta, i, weights[i] - ratio)
        total += weights[i] * value + ratio
    put(totals, 0, total)


@dataclass(frozen=True)
class Gamma(Family):
    name = "gamma"
    is_linear_in_response = True

    @property
    def label(self) -> str:
        return "gamma, log link"

    @property
    def ratio_name(self) -> str:
        return "mean_ratio"

    @property
    def has_dispersion(self) -> bool:
        return True

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Outcome:
        response.require_columns(self.name, [1], "Give one column of positive numbers.")
        y = response.numbers(self.name)
        response.refuse(
            y <= 0, "is not positive", "For a response with zeros, use family='tweedie'."
        )
        return outcome_of(response, y)

    def start(self, outcome: Outcome) -> Floats:
        return log_mean_start(outcome)

    @property
    def compiled_loss(self) -> Callable[[], int]:
        return _loss

    def least_loss(self, outcome: Outcome) -> float:
        return float((1 + np.log(outcome.y[0])) @ outcome.weights)

    def curvature(self, eta: Floats, outcome: Outcome, rank: int) -> Curvature:
        return Curvature([(outcome.weights * outcome.y[0] * exponentiate(-eta[0]), ONE_OUTPUT)])

    def margins(self, outcome: Outcome) -> Margins:
        """Each row's loss has a minimum, so none can separate."""
        return SignedMargins(self, outcome, np.zeros(len(outcome.weights)))

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def variance(self, mean: Floats) -> Floats:
        return mean**2

    def information(self, eta: Floats, outcome: Outcome) -> Floats:
        return outcome.weights

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        return 2 * (y * np.exp(-eta) - 1 - np.log(y) + eta)[:, 0]
