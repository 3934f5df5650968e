"""The margins of the families whose loss is a sum over rows."""

from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.families.base import Family, Margins, Outcome


def _least_slope(family: Family, outcome: Outcome, eta: Floats, is_one_sided: Mask) -> float:
    gradient = eta[None].copy()
    with np.errstate(all="ignore"):
        family.evaluate(gradient, outcome)
        slopes = np.abs(gradient[0]) / np.sqrt(outcome.weights)
    return float(slopes.min(where=is_one_sided & (outcome.weights > 0), initial=np.inf))


@dataclass(frozen=True)
class SignedMargins(Margins):
    """A row's loss falls for ever as its predictor moves with its sign; at sign 0 it has a minimum.

    So the margin is the sign times the predictor, and a row of sign 0 has both margins.
    """

    family: Family
    outcome: Outcome
    signs: Floats

    def tightest(self, eta: Floats) -> tuple[Indices, Indices]:
        rows = np.flatnonzero(self.outcome.weights)
        signs = self.signs[rows]
        must_not_fall = np.where(signs == 0, eta[0, rows] < 0, signs > 0)
        return np.where(must_not_fall, rows, eta.size), np.where(must_not_fall, eta.size, rows)

    def row_signs(self) -> Floats:
        return self.signs

    def total(self) -> Floats:
        return (self.signs * (self.outcome.weights > 0))[None]

    def least_slope(self, eta: Floats) -> float:
        return _least_slope(self.family, self.outcome, eta, self.signs != 0)


@dataclass(frozen=True)
class ClassMargins(Margins):
    """The predictor of each class that a row has, less that of any other class."""

    family: Family
    outcome: Outcome

    def tightest(self, eta: Floats) -> tuple[Indices, Indices]:
        rows, n = np.flatnonzero(self.outcome.weights), eta.shape[1]
        lowest_observed = np.where(self.outcome.y > 0, eta, np.inf).argmin(axis=0)
        highest = eta.argmax(axis=0)
        return lowest_observed[rows] * n + rows, highest[rows] * n + rows

    def row_signs(self) -> Floats:
        return -1.0 * (self.outcome.y == 0)

    def total(self) -> Floats:
        is_observed = (self.outcome.y > 0) & (self.outcome.weights > 0)
        return is_observed - is_observed.mean(axis=0)

    def least_slope(self, eta: Floats) -> float:
        return _least_slope(self.family, self.outcome, eta, self.outcome.y == 0)
