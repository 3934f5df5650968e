"""A conditional quantile, by the pinball loss with its corner rounded.

Source: He, Pan, Tan and Zhou (2023), with the parabolic kernel, so that the loss is exact outside
the bandwidth. The slopes of a smoothed fit are feasible for the dual of the exact problem. So the
duality gap bounds what smoothing costs, and the bandwidth is chosen to keep it small.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from penreg.arrays import Floats
from penreg.errors import PenregError, require_number
from penreg.families.base import ONE_OUTPUT, Curvature, Outcome
from penreg.families.kernels import compiled_loss
from penreg.families.residuals import (
    CURVATURE_IF_STRAIGHT,
    ResidualLoss,
    less_offset,
    typical,
    weighted_quantile,
)
from penreg.simd.vectors import LANES, larger, lesser, load, store

# The duality gap that is allowed, as a share of the pinball loss. It grows with the square of the
# columns per row, as a fit that nears interpolation is slow under a narrow kernel.
_GAP_IF_TALL = 0.0025
_GAP_IF_WIDE = 0.02
_ROWS_PER_COLUMN_IF_TALL = 5
# Bandwidths are rungs of a ladder, so that the rounding errors of a pilot fit change nothing.
_RUNG = 2**-0.25
_MOST_RUNGS_AT_ONCE = 8
# The first and the least bandwidth, as shares of the response's spread.
_WIDEST = 2.0
_NARROWEST = 1e-4
# Outliers may raise the mean loss to at most this multiple of the typical one.
_MOST_TYPICAL_LOSSES = 2.0
# A row adds at most this share of the bandwidth to the duality gap.
_LARGEST_ROW_GAP = 0.088
# With fewer rows beyond a quantile, 95% intervals can cover under 80%.
_FEWEST_IN_TAIL = 40
# On a scale of five grades, they can cover under 70%.
_MOST_GRADES = 10


@compiled_loss
def _loss(eta: Floats, y: Floats, weights: Floats, shape: Floats, totals: Floats) -> None:
    tilt = 0.5 - shape[0]
    bandwidth = shape[1]
    inverse = 1 / bandwidth
    total = load(totals, 0)
    for i in range(len(weights)):
        excess = load(eta, i * LANES) - y[0, i]
        inside = lesser(larger(excess * inverse, -1.0), 1.0)
        square = inside * inside
        slope = tilt + inside * (0.75 - 0.25 * square)
        store(eta, i * LANES, weights[i] * slope)
        rest = 1.0 - square
        total += weights[i] * (slope * excess + 3 / 16 * bandwidth * rest * rest)
    store(totals, 0, total)


def _pinball(residuals: Floats, tau: float) -> Floats:
    return residuals * (tau - (residuals < 0))


def _duality_gap(residuals: Floats, weights: Floats, bandwidth: float) -> float:
    inside = np.minimum(np.abs(residuals) / bandwidth, 1)
    return float(bandwidth * (inside * (1 - inside) ** 2 * (2 + inside) / 4) @ weights)


def _normal_density(z: Any) -> Any:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def _hall_sheather(tau: float, n_rows: int) -> float:
    """Return the share of the rows on each side of a quantile that best estimates its density."""
    z = ndtri(tau)
    cube = 1.5 * (ndtri(0.975) * _normal_density(z)) ** 2 / (2 * z**2 + 1) / n_rows
    return float(min(np.cbrt(cube), tau, 1 - tau))


@dataclass(frozen=True)
class Quantile(ResidualLoss):
    """Quantile regression: the share `tau` of responses lies below the prediction.

    `tau` is above 0 and below 1. `bandwidth` is the half-width, in the units of the response, over
    which the loss's corner is rounded; by default a fit learns it.
    """

    tau: float = 0.5
    #: Half the width of the rounded corner, which a fit learns.
    bandwidth: float | None = field(default=None, kw_only=True, repr=False)

    name = "quantile"
    measures = ("pinball", "mse", "mae")

    def __post_init__(self) -> None:
        hint = "For the 90th percentile, use Quantile(0.9). Fit each quantile by itself."
        if require_number("tau", self.tau, 0, 1, hint) in (0, 1):
            raise PenregError(f"tau must be above 0 and below 1, not {self.tau!r}. {hint}")
        if self.bandwidth is not None:
            require_number("bandwidth", self.bandwidth, np.finfo(float).tiny, np.inf)

    @property
    def label(self) -> str:
        return f"quantile {self.tau:g}"

    @property
    def shape(self) -> Floats:
        return np.array([self.tau, self._bandwidth], dtype=float)

    @property
    def _bandwidth(self) -> float:
        assert self.bandwidth is not None
        return self.bandwidth

    @property
    def lacks_estimate(self) -> bool:
        return self.bandwidth is None

    def with_guess(self, outcome: Outcome) -> Self:
        return replace(self, bandwidth=_WIDEST * self.location_and_scale(outcome)[1])

    def with_estimate(self, eta: Floats, outcome: Outcome, n_columns: int) -> Self:
        weights = outcome.weights
        residuals = outcome.y[0] - eta[0]
        columns_per_row = n_columns / outcome.n_rows
        crowding = max(columns_per_row * _ROWS_PER_COLUMN_IF_TALL, 1)
        share = min(_GAP_IF_TALL * crowding**2, _GAP_IF_WIDE)
        losses = _pinball(residuals, self.tau)
        typical_loss = typical(losses, outcome, n_columns + 1)
        allowed = share * min(float(losses @ weights), _MOST_TYPICAL_LOSSES * typical_loss)
        widest = self._widest_for_ties(outcome, share)
        least = _NARROWEST * self.location_and_scale(outcome)[1]
        bandwidth = self._bandwidth
        for _ in range(_MOST_RUNGS_AT_ONCE):
            gap = _duality_gap(residuals, weights, bandwidth)
            if (gap <= allowed and bandwidth <= widest) or bandwidth <= least:
                break
            bandwidth *= _RUNG
        return replace(self, bandwidth=bandwidth)

    def _widest_for_ties(self, outcome: Outcome, share: float) -> float:
        """Tied responses all lie at the corner in the null model, if not in the pilot."""
        residuals = less_offset(outcome) - self.start(outcome)
        tied = outcome.weights @ (residuals == 0)
        allowed = share * _pinball(residuals, self.tau) @ outcome.weights
        return float(allowed / (_LARGEST_ROW_GAP * tied)) if tied else np.inf

    def without_estimate(self) -> Self:
        return replace(self, bandwidth=None)

    def residual_sizes(self, eta: Floats, outcome: Outcome) -> Floats:
        return np.maximum(np.abs(outcome.y[0] - eta[0]), self._bandwidth)

    def widened(self, factor: float) -> tuple[Self, float]:
        return replace(self, bandwidth=factor * self._bandwidth), 1.0

    def start(self, outcome: Outcome) -> Floats:
        return np.array([weighted_quantile(less_offset(outcome), outcome.weights, self.tau)])

    @property
    def compiled_loss(self) -> Callable[[], int]:
        return _loss

    def _smoothed(self, residuals: Floats) -> Floats:
        inside = np.minimum(np.abs(residuals) / self._bandwidth, 1)
        rounding = self._bandwidth * (1 - inside) ** 3 * (3 + inside) / 16
        return _pinball(residuals, self.tau) + rounding

    @property
    def _least_row_loss(self) -> float:
        best_residual = 2 * self._bandwidth * np.sin(np.arcsin(1 - 2 * self.tau) / 3)
        return float(self._smoothed(best_residual))

    def least_loss(self, outcome: Outcome) -> float:
        return self._least_row_loss * float(outcome.weights.sum())

    def curvature(self, eta: Floats, outcome: Outcome, rank: int) -> Curvature:
        distances = np.abs(outcome.y[0] - eta[0]) / self._bandwidth
        kernel = 0.75 * (1 - np.minimum(distances, 1) ** 2)
        least = CURVATURE_IF_STRAIGHT * min(self.tau, 1 - self.tau) / np.maximum(distances, 1)
        curvatures = np.maximum(kernel, least) / self._bandwidth
        return Curvature([(outcome.weights * curvatures, ONE_OUTPUT)])

    def information(self, eta: Floats, outcome: Outcome) -> Floats:
        """Powell's (1991) density at the quantile, over the window of Hall and Sheather (1988)."""
        weights = outcome.weights
        residuals = outcome.y[0] - eta[0]
        reach = _hall_sheather(self.tau, outcome.n_rows)
        sizes = np.abs(residuals)
        # A fit draws rows into its corner, where they would overstate the density.
        counted = weights * (sizes > self._bandwidth)
        if not counted.any():
            return self.row_curvatures(eta, outcome)
        window = weighted_quantile(sizes, weights, 2 * reach)
        if window <= self._bandwidth:
            # It then holds no row that counts, as when most of a discrete response is fitted.
            window = weighted_quantile(sizes, counted, 0.5)
        # A normal kernel with the window's variance leaves no rare column without information.
        spread = max(window / np.sqrt(3), 2 * self._bandwidth)
        kernel = _normal_density(sizes / spread)
        return counted * kernel / (2 * spread * ndtr(-self._bandwidth / spread))

    def informative_rows(self, outcome: Outcome) -> float:
        return 2 * min(self.tau, 1 - self.tau) * super().informative_rows(outcome)

    def obstacle_to_inference(self, outcome: Outcome) -> str | None:
        n_values = len(np.unique(outcome.y[0, outcome.weights > 0]))
        if n_values <= _MOST_GRADES:
            return (
                f"a quantile of a response with only {n_values} values. It jumps from one to the "
                "next, so no interval would hold: use family='ordinal'"
            )
        in_tail = round(self.informative_rows(outcome) / 2)
        if in_tail >= _FEWEST_IN_TAIL:
            return None
        return (
            f"a quantile with about {in_tail} rows beyond it. Its intervals need "
            f"{_FEWEST_IN_TAIL}: use more rows, or a tau nearer to 0.5"
        )

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        return 2 * (self._smoothed((y - eta)[:, 0]) - self._least_row_loss)

    def row_scores(self, measure: str, eta: Floats, y: Floats) -> Floats:
        return _pinball((y - eta)[:, 0], self.tau)

    def facts(self, outcome: Outcome, name: str) -> list[tuple[str, str]]:
        return [("Bandwidth", f"{self._bandwidth:.5g}; within it, the pinball loss is smoothed")]
