"""Huber's (1964) loss: squared error for small residuals, and absolute error for large ones."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError, require_number
from penreg.families.base import ONE_OUTPUT, Curvature, Outcome
from penreg.families.kernels import compiled_loss
from penreg.families.residuals import (
    CURVATURE_IF_STRAIGHT,
    NORMAL_MAD,
    ResidualLoss,
    less_offset,
    typical,
    weighted_quantile,
)
from penreg.simd.vectors import LANES, larger, lesser, load, store

# In standard deviations. On normal errors, this has 95% of the efficiency of least squares.
_USUAL_THRESHOLD = 1.345
# As a share of the response's own spread, for where most rows are fitted exactly.
_LEAST_SPREAD = 1e-4
# A narrower corner is hard to solve for, and a wider one would bias a fit that can be exact.
_LEAST_SPREAD_IN_STEPS = 0.01


@compiled_loss
def _loss(eta: Floats, y: Floats, weights: Floats, shape: Floats, totals: Floats) -> None:
    threshold = shape[0]
    total = load(totals, 0)
    for i in range(len(weights)):
        excess = load(eta, i * LANES) - y[0, i]
        slope = lesser(larger(excess, -threshold), threshold)
        store(eta, i * LANES, weights[i] * slope)
        total += weights[i] * slope * (excess - 0.5 * slope)
    store(totals, 0, total)


def _least_step(outcome: Outcome) -> float:
    """Return the least distance between a discrete response's values; 0 for any other."""
    y = outcome.y[0, outcome.weights > 0]
    values = np.unique(y)
    is_discrete = 1 < len(values) <= len(y) / 2
    return float(np.diff(values).min()) if is_discrete else 0.0


@dataclass(frozen=True)
class Huber(ResidualLoss):
    """Regression that outliers in the response cannot pull far.

    A residual counts by its square up to `threshold`, in the units of the response, and by its size
    beyond. By default that is 1.345 robust standard deviations of the residuals.

    A fit keeps the threshold that it learns as `estimate`, which you need not give.
    """

    threshold: float | None = None
    #: The threshold that a fit has learned, if none was given.
    estimate: float | None = field(default=None, kw_only=True, repr=False)

    name = "huber"
    measures = ("huber", "mse", "mae")

    def __post_init__(self) -> None:
        hint = "It is in the units of the response; None learns it from the residuals."
        for value in (self.threshold, self.estimate):
            if value is not None and not require_number("threshold", value, 0, np.inf, hint):
                raise PenregError("threshold must be above 0. For a median, use family='quantile'.")

    @property
    def shape(self) -> Floats:
        return np.array([self._threshold])

    @property
    def _threshold(self) -> float:
        threshold = self.threshold or self.estimate
        assert threshold is not None
        return float(threshold)

    @property
    def lacks_estimate(self) -> bool:
        return self.threshold is None and self.estimate is None

    def with_guess(self, outcome: Outcome) -> Self:
        return replace(self, estimate=_USUAL_THRESHOLD * self.location_and_scale(outcome)[1])

    def with_estimate(self, eta: Floats, outcome: Outcome, n_columns: int) -> Self:
        spread = typical(np.abs(outcome.y[0] - eta[0]), outcome, n_columns + 1) / NORMAL_MAD
        least = _LEAST_SPREAD * self.location_and_scale(outcome)[1]
        least = max(least, _LEAST_SPREAD_IN_STEPS * _least_step(outcome))
        return replace(self, estimate=_USUAL_THRESHOLD * max(spread, least))

    def without_estimate(self) -> Self:
        return replace(self, estimate=None)

    def residual_sizes(self, eta: Floats, outcome: Outcome) -> Floats:
        return np.maximum(np.abs(outcome.y[0] - eta[0]), self._threshold)

    def widened(self, factor: float) -> tuple[Self, float]:
        return replace(self, threshold=factor * self._threshold), factor

    def start(self, outcome: Outcome) -> Floats:
        return np.array([weighted_quantile(less_offset(outcome), outcome.weights)])

    @property
    def compiled_loss(self) -> Callable[[], int]:
        return _loss

    def curvature(self, eta: Floats, outcome: Outcome, rank: int) -> Curvature:
        distances = np.abs(outcome.y[0] - eta[0]) / self._threshold
        curvatures = np.where(distances <= 1, 1, CURVATURE_IF_STRAIGHT / np.maximum(distances, 1))
        return Curvature([(outcome.weights * curvatures, ONE_OUTPUT)])

    def information(self, eta: Floats, outcome: Outcome) -> Floats:
        return self.row_curvatures(eta, outcome)

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        sizes = np.abs(y - eta)[:, 0]
        slopes = np.minimum(sizes, self._threshold)
        return slopes * (2 * sizes - slopes)

    def row_scores(self, measure: str, eta: Floats, y: Floats) -> Floats:
        return self.deviances(eta, y) / 2

    def facts(self, outcome: Outcome, name: str) -> list[tuple[str, str]]:
        source = "as given"
        if self.threshold is None:
            source = f"{_USUAL_THRESHOLD} robust standard deviations of the residuals"
        return [("Threshold", f"{self._threshold:.5g}, {source}")]
