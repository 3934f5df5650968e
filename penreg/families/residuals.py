"""What the robust losses share. Each is a function of the residual, with a width in y's units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from penreg.arrays import Floats
from penreg.families.base import Family, Margins, Outcome, outcome_of
from penreg.families.gaussian import Gaussian
from penreg.families.margins import SignedMargins
from penreg.families.response import Response

#: The median absolute value of a standard normal.
NORMAL_MAD = float(ndtri(0.75))
#: Outside its width a loss is straight. This share of the curvature of the parabola above it keeps
#: a Newton step finite.
CURVATURE_IF_STRAIGHT = 0.01
# Sums of weights that differ by less than this share are equal but for rounding.
_ROUNDING = 1e-10
# If one value of the response has this share of the weight, its rows say nothing of the spread.
_MOST_TIED = 0.4
# A fit can pass through a row for each coefficient, and will if their weights are large. Of at most
# a fifth of the rows, the closest so many count for no more than this share of the weight.
_MOST_FITTED = 0.25
_ROWS_PER_FITTED_ROW = 5
_LARGEST = 1e140


def weighted_quantile(values: Floats, weights: Floats, share: float = 0.5) -> float:
    """Return the quantile of the values repeated by their weights; in a gap, the gap's middle."""
    order = np.argsort(values)
    order = order[weights[order] > 0]
    totals = np.cumsum(weights[order])
    bounds = share * totals[-1] * np.array([1 - _ROUNDING, 1 + _ROUNDING])
    places = np.minimum(totals.searchsorted(bounds), len(order) - 1)
    return float(values[order[places]].mean())


def less_offset(outcome: Outcome) -> Floats:
    return outcome.y[0] if outcome.offset is None else outcome.y[0] - outcome.offset[0]


def _with_fitted_rows_capped(weights: Floats, sizes: Floats, n_coefficients: int) -> Floats:
    used = np.flatnonzero(weights)
    n_fitted = min(n_coefficients, len(used) // _ROWS_PER_FITTED_ROW)
    order = used[np.argpartition(sizes[used], n_fitted)]
    fitted, others = np.split(order, [n_fitted])
    most = weights[others].sum() * _MOST_FITTED / (1 - _MOST_FITTED)
    capped = weights.copy()
    capped[fitted] *= most / max(weights[fitted].sum(), most)
    return capped


def typical(sizes: Floats, outcome: Outcome, n_coefficients: int = 0) -> float:
    """Return the median of a size for each row, leaving out a value that most responses share.

    The sizes may be those of the residuals of a fit with so many coefficients.
    """
    y = less_offset(outcome)
    weights = outcome.weights
    is_tied = y == weighted_quantile(y, weights)
    if weights @ is_tied > _MOST_TIED and weights[~is_tied].any():
        weights = weights * ~is_tied
    return weighted_quantile(sizes, _with_fitted_rows_capped(weights, sizes, n_coefficients))


class ResidualLoss(Family):
    has_corner = True

    @property
    def has_dispersion(self) -> bool:
        return True

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Outcome:
        response.require_columns(self.name, [1], "Give one column of numbers.")
        y = response.numbers(self.name)
        response.refuse(np.abs(y) > _LARGEST, "is too large to square", "Give it in other units.")
        return outcome_of(response, y)

    def require_information(self, outcome: Outcome, name: str) -> None:
        Gaussian().require_information(outcome, name)

    def location_and_scale(self, outcome: Outcome) -> tuple[float, float]:
        y = less_offset(outcome)
        median = weighted_quantile(y, outcome.weights)
        return median, typical(np.abs(y - median), outcome) / NORMAL_MAD

    def mean(self, eta: Floats) -> Floats:
        return eta

    def margins(self, outcome: Outcome) -> Margins:
        """No row can be fitted ever better, though the minimum may be flat."""
        return SignedMargins(self, outcome, np.zeros(len(outcome.weights)))

    def has_levelled(self, explained: Sequence[float]) -> bool:
        # Outliers may hold nearly all of the deviance, so a gain is measured against earlier ones.
        return Gaussian().has_levelled(explained)
