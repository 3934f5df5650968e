"""Squared error, for one response or several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError
from penreg.families.base import LEAST_GAIN, Curvature, Family, Outcome, outcome_of
from penreg.families.kernels import compiled_loss
from penreg.families.response import Response
from penreg.simd.panels import get, put


@compiled_loss
def _loss(eta: Floats, y: Floats, weights: Floats, shape: Floats, totals: Floats) -> None:
    total = get(totals, 0)
    for k in range(len(eta)):
        for i in range(len(weights)):
            residual = get(eta[k], i) - y[k, i]
            put(eta[k], i, weights[i] * residual)
            total += weights[i] / 2 * residual * residual
    put(totals, 0, total)


@dataclass(frozen=True)
class Gaussian(Family):
    name = "gaussian"
    measures = ("mse", "deviance", "mae")
    is_quadratic = True
    is_linear_in_response = True
    has_canonical_link = True

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Outcome:
        response.require_columns(self.name, [1], "For several responses, use family='mgaussian'.")
        return outcome_of(response, response.numbers(self.name))

    def require_information(self, outcome: Outcome, name: str) -> None:
        y = outcome.y if outcome.offset is None else outcome.y - outcome.offset
        Response.require_variation(y, outcome.weights, None, name)
        if max(y.max(), -y.min()) < 1e-140:
            raise PenregError(
                f"The response {name!r} is too small to square in floating point. Give it in "
                "other units."
            )

    def ridge_divisor(self, spreads: Floats) -> float:
        return float(spreads[0]) or 1.0

    def facts(self, outcome: Outcome, name: str) -> list[tuple[str, str]]:
        y = outcome.y
        if len(y) > 1 or not ((y == 0) | (y == 1) | (outcome.weights == 0)).all():
            return []
        return [("Response", f'{name} is 0 or 1. For logistic regression, use family="binomial".')]

    def start(self, outcome: Outcome) -> Floats:
        return np.zeros(len(outcome.y))

    @property
    def compiled_loss(self) -> Callable[[], int]:
        return _loss

    def curvature(self, eta: Floats, outcome: Outcome, rank: int) -> Curvature:
        return Curvature([(outcome.weights, np.eye(len(eta)))])

    def mean(self, eta: Floats) -> Floats:
        return eta

    def variance(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        return ((eta - y) ** 2).sum(axis=1)

    def has_levelled(self, explained: Sequence[float]) -> bool:
        return explained[-1] - explained[-2] < LEAST_GAIN * explained[-1]


@dataclass(frozen=True)
class MultiGaussian(Gaussian):
    """Several numeric responses; a column enters for all of them or none.

    With `standardize_response`, each counts in units of its own standard deviation.
    """

    standardize_response: bool = False

    name = "mgaussian"
    has_many_outputs = True

    @property
    def label(self) -> str:
        return self.name + (", responses standardized" if self.standardize_response else "")

    @property
    def groups_outputs(self) -> bool:
        return True

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Outcome:
        response = response.ordered_like(self.name, like)
        return outcome_of(response, response.numbers(self.name), response.column_names)

    def response_scales(self, spreads: Floats) -> Floats:
        return np.where(self.standardize_response & (spreads > 0), spreads, 1.0)

    def ridge_divisor(self, spreads: Floats) -> float:
        return 1.0

    def has_levelled(self, explained: Sequence[float]) -> bool:
        return explained[-1] - explained[-2] < LEAST_GAIN * (1 - explained[-1])
