"""Amounts that may be exactly 0, with variance proportional to a power of the mean; a log link."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError, require_number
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
from penreg.simd.vectors import LANES, load, store


@compiled_loss
def _loss(eta: Floats, y: Floats, weights: Floats, shape: Floats, totals: Floats) -> None:
    rise = 2 - shape[0]
    fall = shape[0] - 1
    total = load(totals, 0)
    for i in range(len(weights)):
        value = load(eta, i * LANES)
        expected = weights[i] * exp(rise * value)
        observed = weights[i] * y[0, i] * exp(-fall * value)
        store(eta, i * LANES, expected - observed)
        total += expected * (1 / rise) + observed * (1 / fall)
    store(totals, 0, total)


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts of 0 or more, such as claims, whose variance grows as the mean to this `power`.

    `power` is above 1 and below 2. The link is the log.
    """

    power: float = 1.5

    name = "tweedie"
    is_linear_in_response = True

    def __post_init__(self) -> None:
        hint = (
            "For 1 use family='poisson', for 2 'gamma', and for any other statsmodels' "
            "Tweedie(var_power=...)."
        )
        if require_number("power", self.power, 1, 2, hint) in (1, 2):
            raise PenregError(f"power must be above 1 and below 2, not {self.power!r}. {hint}")

    @property
    def label(self) -> str:
        return f"tweedie (power {self.power:g})"

    @property
    def ratio_name(self) -> str:
        return "mean_ratio"

    @property
    def has_dispersion(self) -> bool:
        return True

    @property
    def shape(self) -> Floats:
        return np.array([self.power], dtype=float)

    @property
    def _rise(self) -> float:
        return 2 - float(self.power)

    @property
    def _fall(self) -> float:
        return float(self.power) - 1

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Outcome:
        response.require_columns(self.name, [1], "Give one column of amounts.")
        y = response.numbers(self.name)
        response.refuse(
            y < 0,
            "is negative",
            "family='tweedie' needs amounts of 0 or more. Correct those rows, or use 'gaussian'.",
        )
        return outcome_of(response, y)

    def start(self, outcome: Outcome) -> Floats:
        return log_mean_start(outcome)

    @property
    def compiled_loss(self) -> Callable[[], int]:
        return _loss

    def _least_row_losses(self, y: Floats) -> Floats:
        return y**self._rise / (self._rise * self._fall)

    def least_loss(self, outcome: Outcome) -> float:
        return float(self._least_row_losses(outcome.y[0]) @ outcome.weights)

    def margins(self, outcome: Outcome) -> Margins:
        return SignedMargins(self, outcome, -1.0 * (outcome.y[0] == 0))

    def curvature(self, eta: Floats, outcome: Outcome, rank: int) -> Curvature:
        expected = outcome.weights * exponentiate(self._rise * eta[0])
        observed = outcome.weights * outcome.y[0] * exponentiate(-self._fall * eta[0])
        return Curvature([(self._rise * expected + self._fall * observed, ONE_OUTPUT)])

    def information(self, eta: Floats, outcome: Outcome) -> Floats:
        return outcome.weights * exponentiate(self._rise * eta[0])

    def informative_rows(self, outcome: Outcome) -> float:
        return float(outcome.count(outcome.y[0] * outcome.weights))

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def variance(self, mean: Floats) -> Floats:
        return mean**self.power

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        expected = exponentiate(self._rise * eta)
        observed = y * exponentiate(-self._fall * eta)
        losses = expected / self._rise + observed / self._fall
        return 2 * (losses - self._least_row_losses(y))[:, 0]
