"""Ordered grades, by proportional odds (McCullagh 1980): logit P(Y <= k) = c[k] - eta.

The thresholds c are profiled out, so the solver sees one predictor and no intercept.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError, listing
from penreg.families.averages import ListedAverages
from penreg.families.base import (
    ONE_OUTPUT,
    Curvature,
    Family,
    Margins,
    Nuisance,
    Outcome,
    outcome_of,
)
from penreg.families.binomial import CLASS_MEASURES, class_deviances
from penreg.families.kernels import exponentiate
from penreg.families.multinomial import MOST_CLASSES
from penreg.families.response import Response
from penreg.families.thresholds import SortedGrades, profile
from penreg.reading.entries import Entries
from penreg.reading.levels import label_of

_MOST_GRADES_SHOWN = 12
# Keeps the thresholds' Hessian invertible where no row is near one of them.
_REGULAR = 1e-12
_TINY = 1e-300
_LARGEST_EXPONENT = 700
_DIFFERENCE_STEP = 1e-4


def _expit(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(np.minimum(-logits, _LARGEST_EXPONENT)))


@dataclass(frozen=True)
class Grades(Outcome):
    """`y` is each row's position among `classes`. Some rows of it may lack a grade."""

    # The thresholds of the other grades do not depend on one that is absent.
    needs_every_class = False

    def balanced_by(self) -> Indices:
        return self.y[0].astype(np.intp)

    @cached_property
    def totals(self) -> Floats:
        """The weight of each grade."""
        return np.bincount(self.balanced_by(), self.weights, len(self.classes or ())).astype(float)

    @cached_property
    def in_order(self) -> SortedGrades:
        codes = self.balanced_by()
        rows = np.flatnonzero(self.weights)
        rows = rows[np.argsort(codes[rows].astype(np.int16), kind="stable")]
        present = np.flatnonzero(self.totals)
        begins = np.append(np.searchsorted(codes[rows], present), len(rows))
        totals = self.totals[present]
        below = np.cumsum(totals)[:-1]
        above = np.cumsum(totals[::-1])[::-1][1:]
        return SortedGrades(rows, self.weights[rows], begins, totals, np.log(below / above))

    def thresholds_at(self, eta: Floats) -> Floats:
        """Return the best thresholds between the grades that are present."""
        thresholds = np.empty((1, len(self.in_order.logits)))
        profile(np.array(eta, order="C"), self.in_order, thresholds, np.empty(1))
        return thresholds[0]


@dataclass(frozen=True)
class Thresholds(Nuisance):
    """A threshold above each grade but the last. Those around an absent grade are equal."""

    values: Floats

    entry = "thresholds"

    def completed(self, eta: Floats) -> Floats:
        """Return the logits of the cumulative chances, from the 0 before the first to the 1."""
        return np.concatenate([[-np.inf], self.values, [np.inf]])[:, None] - eta

    def thresholds(self, classes: Sequence[Any] | None) -> pd.Series:
        names = [f"{label_of(low)}|{label_of(high)}" for low, high in pairwise(classes or ())]
        return pd.Series(self.values, index=names, name="threshold", copy=True)

    def suits(self, classes: Sequence[Any] | None) -> bool:
        return len(self.values) + 1 == len(classes or ())

    def write(self) -> dict[str, Any]:
        return {"values": self.values.tolist()}

    @classmethod
    def read(cls, saved: Entries) -> Self:
        values = saved.numbers("values")
        saved.require("values", (np.diff(values) >= 0).all())
        return cls(values)


@dataclass(frozen=True)
class _GradeMargins(Margins):
    """The predictor of each row, less that of any row in the next lower grade."""

    outcome: Grades

    def _rows_by_grade(self) -> list[Indices]:
        grades = self.outcome.in_order
        return np.split(grades.rows, grades.begins[1:-1])

    def tightest(self, eta: Floats) -> tuple[Indices, Indices]:
        higher = []
        lesser = []
        for lower, upper in pairwise(self._rows_by_grade()):
            higher += [upper, np.full(len(lower), upper[eta[0, upper].argmin()])]
            lesser += [np.full(len(upper), lower[eta[0, lower].argmax()]), lower]
        return np.concatenate(higher), np.concatenate(lesser)

    def row_signs(self) -> Floats:
        lowest, *_, highest = self._rows_by_grade()
        signs = np.zeros(len(self.outcome.weights))
        signs[lowest] = -1
        signs[highest] = 1
        return signs

    def total(self) -> Floats:
        total = np.zeros_like(self.outcome.y)
        for lower, upper in pairwise(self._rows_by_grade()):
            total[0, upper] += 1
            total[0, lower] -= len(upper) / len(lower)
        return total

    def least_slope(self, eta: Floats) -> float:
        """A margin's slope is at least a row's weight times its chance to cross a threshold."""
        grades = self.outcome.in_order
        span = np.ptp(np.append(eta[0, grades.rows], self.outcome.thresholds_at(eta)))
        return float(np.sqrt(grades.weights.min()) * np.exp(-span) / 2)


@dataclass(frozen=True)
class Ordinal(Family):
    """`mean` and the measures take the predictor as `Thresholds.completed` returns it."""

    name = "ordinal"
    measures = CLASS_MEASURES
    is_sum_over_rows = False
    has_intercept = False
    has_ordered_classes = True
    nuisance_class = Thresholds
    predicts_through_nuisance = True

    @property
    def ratio_name(self) -> str:
        return "odds_ratio"

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Grades:
        remedy = "Give one column of grades. For counts, give a row per grade and weigh it."
        response.require_columns(self.name, [1], remedy)
        codes, grades = response.labels(like)
        if like is None:
            _require_order(response, codes, grades)
        return Grades(**vars(outcome_of(response, codes[None].astype(float), None, grades)))

    def require_information(self, outcome: Any, name: str) -> None:
        present = np.flatnonzero(outcome.totals)
        if len(present) == 1:
            raise PenregError(
                f"The response {name!r} has only one grade, {outcome.classes[present[0]]!r}, in "
                "the rows that are used. An ordinal model needs at least two."
            )

    def allows_classes(self, outputs: Sequence[Any], classes: Sequence[Any] | None) -> bool:
        return classes is not None and len(classes) > 1

    def facts(self, outcome: Any, name: str) -> list[tuple[str, str]]:
        pairs = zip(outcome.classes, outcome.totals, strict=True)
        grades = [f"{label} ({share:.1%})" for label, share in pairs]
        if len(grades) > _MOST_GRADES_SHOWN:
            grades[2:-2] = [f"{len(grades) - 4} others"]
        return [("Grades", " < ".join(grades))]

    def informative_rows(self, outcome: Any) -> float:
        outside_commonest = (1 - outcome.totals.max()) * outcome.trials
        return min(super().informative_rows(outcome), outside_commonest)

    def n_profiled(self, outcome: Any) -> int:
        return len(outcome.in_order.logits)

    def start(self, outcome: Outcome) -> Floats:
        return np.zeros(1)

    def evaluate(self, eta: Floats, outcome: Any) -> Floats:
        losses = np.empty(len(eta))
        thresholds = np.empty((len(eta), len(outcome.in_order.logits)))
        profile(eta[:, 0], outcome.in_order, thresholds, losses)
        return losses

    def margins(self, outcome: Any) -> Margins:
        return _GradeMargins(outcome)

    def curvature(self, eta: Floats, outcome: Any, rank: int) -> Curvature:
        """The averages are what the thresholds take up by following the predictor.

        Pooling neighbouring thresholds into `rank` bins that move as one keeps it an upper bound.
        """
        grades = outcome.in_order
        thresholds = outcome.thresholds_at(eta)
        count = len(thresholds)
        bins = np.arange(count) * min(rank, count) // count
        by_bin = np.zeros((bins[-1] + 1, eta.shape[1]))
        for k, threshold in enumerate(thresholds):
            beside = slice(grades.begins[k], grades.begins[k + 2])
            rows = grades.rows[beside]
            small = exponentiate(-np.abs(eta[0, rows] - threshold))
            by_bin[bins[k], rows] += grades.weights[beside] * small / (1 + small) ** 2
        gaps = np.diff(thresholds)
        barriers = grades.totals[1:-1] * np.exp(-gaps) / np.expm1(-gaps) ** 2
        contrasts = np.diff(np.eye(len(by_bin))[bins], axis=0)
        hessian = (contrasts.T * barriers) @ contrasts + np.diag(by_bin.sum(axis=1))
        hessian += np.diag(_REGULAR * hessian.diagonal() + _TINY)
        averages = np.linalg.inv(np.linalg.cholesky(hessian)) @ by_bin
        return Curvature([(by_bin.sum(axis=0), ONE_OUTPUT)], ListedAverages(averages))

    def score_residuals(self, eta: Floats, outcome: Any, lines: Floats) -> Floats:
        """Difference each row's own loss, as the thresholds follow the line."""

        def row_losses(eta: Floats) -> Floats:
            chances = self._own_chances(self.nuisance(eta, outcome).completed(eta)[None], outcome.y)
            return -np.log(chances[0] + _TINY) * outcome.weights

        residuals = np.empty(lines.shape)
        for k, line in enumerate(lines):
            step = _DIFFERENCE_STEP / (np.abs(line).max() or 1.0)
            change = row_losses(eta + step * line) - row_losses(eta - step * line)
            residuals[k] = change / (2 * step)
        return residuals

    def nuisance(self, eta: Floats, outcome: Any) -> Thresholds:
        between_present = np.concatenate([[-np.inf], outcome.thresholds_at(eta), [np.inf]])
        return Thresholds(between_present[np.cumsum(outcome.totals > 0)[:-1]])

    def mean(self, eta: Floats) -> Floats:
        # Each chance is taken from the nearer tail, so that small ones keep their digits.
        from_below = np.diff(_expit(eta), axis=-2)
        from_above = -np.diff(_expit(-eta), axis=-2)
        return np.where(eta[..., :-1, :] > 0, from_above, from_below).clip(0)

    def errors(self, eta: Floats, y: Floats) -> Floats:
        """Compare cumulative chances, so that a miss counts more the more grades it is off."""
        chances = _expit(eta[:, 1:-1])
        return chances - (y <= np.arange(chances.shape[1])[:, None])

    def class_shares(self, y: Floats, n_classes: int) -> Floats:
        return (y == np.arange(n_classes)[:, None]).astype(float)

    def _own_chances(self, eta: Floats, y: Floats) -> Floats:
        grades = y[0].astype(np.intp)
        around = eta[:, [grades, grades + 1], np.arange(len(grades))]
        return self.mean(around)[:, 0]

    def deviances(self, eta: Floats, y: Floats) -> Floats:
        return class_deviances(self._own_chances(eta, y), np.ones(y.shape[1]))


def _require_order(response: Response, codes: Indices, grades: list[Any]) -> None:
    """Accept an ordered category, or whole numbers, which have an order of their own."""
    name = response.name
    is_ordered = getattr(response.columns[0], "ordered", False)
    are_numbers = all(isinstance(grade, int | float) for grade in grades)
    if not is_ordered and not (are_numbers and grades == sorted(grades)):
        raise PenregError(
            f"The response {name!r} holds {listing(grades)}, which have no order, and "
            "family='ordinal' needs one. List its grades from lowest to highest: "
            f"ordered({name}, levels=c('low', 'mid', 'high')) in the formula, or "
            "pd.Categorical(values, ['low', 'mid', 'high'], ordered=True) in the data. For "
            "classes without an order, use family='multinomial'."
        )
    if not is_ordered:
        is_fraction = np.array(grades, dtype=float) % 1 != 0
        remedy = (
            f"Correct it or, if such values are grades too, write ordered({name}). For "
            "measurements, use family='gaussian'."
        )
        response.refuse(is_fraction[codes], "is not a whole number", remedy)
    if len(grades) > MOST_CLASSES:
        raise PenregError(
            f"The response {name!r} has {len(grades):,} different values, and family='ordinal' "
            f"takes at most {MOST_CLASSES} grades. Merge some, as with cut(), or use "
            "family='gaussian' for measurements."
        )
