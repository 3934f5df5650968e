"""Conditional logistic regression (Breslow and Day 1980), for cases and controls in matched sets.

Each set has an intercept of its own, which conditioning on its number of cases removes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.design import Design
from penreg.errors import PenregError, listing
from penreg.families.base import (
    ONE_OUTPUT,
    Curvature,
    Family,
    Margins,
    Nuisance,
    Outcome,
    outcome_of,
)
from penreg.families.conditional_sums import SortedSets, evaluate_sets
from penreg.families.response import Response
from penreg.families.survival import Survival
from penreg.reading.entries import Entries
from penreg.reading.levels import as_factor

_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class MatchedSets(Survival):
    """Each set is a stratum with a single time, so it is one risk set, and its cases are tied."""

    def strata_labels(self) -> pd.Categorical:
        return pd.Categorical(self.strata)

    def kept_together(self) -> Indices | None:
        """Each set lies within one cluster."""
        return self.strata if self.clusters is None else super().kept_together()

    def balanced_by(self) -> Indices:
        """Give each fold its share of the sets that say something."""
        return (self.compared >= 0).astype(np.intp)

    @cached_property
    def compared(self) -> Indices:
        """Number the sets that have both cases and controls; -1 for any other row."""
        is_counted = self.weights > 0
        cases = np.bincount(self.strata, self.y[0] * is_counted)
        is_mixed = (cases > 0) & (cases < np.bincount(self.strata, is_counted))
        numbers = np.cumsum(is_mixed) - 1
        return np.where(is_counted & is_mixed[self.strata], numbers[self.strata], -1)

    @cached_property
    def idle_rows(self) -> Indices:
        return np.flatnonzero(self.compared < 0)

    @cached_property
    def in_order(self) -> SortedSets:
        rows = np.flatnonzero(self.compared >= 0)
        rows = rows[np.argsort(2 * self.compared[rows] - self.y[0, rows], kind="stable")]
        sets = self.compared[rows]
        begins = np.append(0, np.cumsum(np.bincount(sets)))
        cases = np.bincount(sets, self.y[0, rows]).astype(np.intp)
        return SortedSets(rows, begins, cases, self.weights[rows[begins[:-1]]])

    @cached_property
    def sizes(self) -> Indices:
        """The number of rows in each set of `in_order`."""
        return np.diff(self.in_order.begins)


@dataclass(frozen=True)
class SetIntercepts(Nuisance):
    """They are conditioned out, so a model holds none, and predicts only within a set."""

    entry = "sets"
    prediction_types = ("probability",)

    @property
    def has_strata(self) -> bool:
        return True

    def require_served(self, design: Design) -> None:
        if design.strata is None:
            raise PenregError(
                "The model compares rows within sets, so the new rows need theirs: the column in "
                "strata(), or strata= for a model from fit_xy."
            )

    def predict(
        self, type: str, eta: Floats, design: Design, times: Any, unseen: str
    ) -> tuple[Floats, pd.Index | None]:
        """Return each row's chance to be the case, if its set has one."""
        self.require_served(design)
        if times is not None:
            raise PenregError("times is only for the curves of a survival model.")
        sets = as_factor(design.strata).codes
        predictors = pd.Series(np.where(sets < 0, np.nan, eta[0]))
        odds = np.exp(predictors - predictors.groupby(sets).transform("max"))
        return (odds / odds.groupby(sets).transform("sum")).to_numpy()[:, None], None

    def write(self) -> dict[str, Any]:
        return {}

    @classmethod
    def read(cls, saved: Entries) -> Self:
        return cls()


@dataclass(frozen=True)
class _SetMargins(Margins):
    """The predictor of each case, less that of any control in its set."""

    family: Family
    outcome: MatchedSets

    def tightest(self, eta: Floats) -> tuple[Indices, Indices]:
        sets = self.outcome.in_order
        is_case = self.outcome.y[0, sets.rows] > 0
        of_row = self.outcome.compared[sets.rows]
        # Within each set, the controls and then the cases, each by their predictor.
        ranked = sets.rows[np.lexsort((eta[0, sets.rows], is_case, of_row))]
        first_case = (sets.begins[1:] - sets.cases)[of_row]
        higher = np.where(is_case, sets.rows, ranked[first_case])
        return higher, np.where(is_case, ranked[first_case - 1], sets.rows)

    def row_signs(self) -> Floats:
        return 2 * self.outcome.y[0] - 1

    def total(self) -> Floats:
        outcome = self.outcome
        share_of_cases = outcome.in_order.cases / outcome.sizes
        return np.where(outcome.compared < 0, 0.0, outcome.y - share_of_cases[outcome.compared])

    def least_slope(self, eta: Floats) -> float:
        """A margin's slope is the product of its rows' slopes, over the sum of the controls'."""
        outcome = self.outcome
        rows = outcome.in_order.rows
        surprises = np.abs(self.family.gradient(eta, outcome)[rows]) / outcome.weights[rows]
        least_weight = outcome.in_order.weights.min()
        return float(np.sqrt(least_weight) * surprises.min() ** 2 / outcome.sizes.max())


@dataclass(frozen=True)
class ConditionalLogit(Family):
    #: The labels of a control and of a case, in the training rows.
    classes: tuple[Any, ...] = ()

    name = "clogit"
    measures = ("deviance", "concordance")
    is_sum_over_rows = False
    has_intercept = False
    reads_strata = True
    has_intercept_per_set = True
    compared_set_name = "set"
    nuisance_class = SetIntercepts

    @property
    def label(self) -> str:
        return "conditional logistic"

    @property
    def ratio_name(self) -> str:
        return "odds_ratio"

    def fitted_to(self, response: Response) -> Self:
        return replace(self, classes=tuple(response.labels(None)[1]))

    def read(self, response: Response, like: Sequence[Any] | None = None) -> MatchedSets:
        if response.strata is None:
            raise PenregError(
                "Conditional logistic regression needs each row's matched set. Add strata(set) to "
                "the formula, or give strata= to fit_xy."
            )
        remedy = "With strata, give a row for each case and each control, not their counts."
        response.require_columns("binomial", [1], remedy)
        codes, classes = response.labels(self.classes or None)
        if len(classes) > 2:
            is_rare = np.isin(codes, np.argsort(-np.bincount(codes), kind="stable")[2:])
            remedy = f"It holds {listing(classes)}, but each row must be a case or a control."
            response.refuse(is_rare, "has a third value", remedy)
        sets = pd.Categorical(response.strata).codes.astype(np.intp)
        response.refuse(sets < 0, "is missing", "Give every row a set.", "strata")
        outcome = outcome_of(response, codes[None].astype(float))
        _require_weights_by_set(response, sets, outcome.weights)
        return MatchedSets(**vars(outcome), start=None, stop=np.ones(len(sets)), strata=sets)

    def require_information(self, outcome: Any, name: str) -> None:
        if not len(outcome.sizes):
            raise PenregError(
                f"No set has both a case and a control in {name!r}, so there is nothing to "
                "compare. Check the response, and that the strata name the matched sets."
            )

    def informative_rows(self, outcome: Any) -> float:
        cases = outcome.in_order.cases
        return float(np.minimum(cases, outcome.sizes - cases).sum() / outcome.n_frames)

    def criterion_size(self, outcome: Any, n_rows: int) -> int:
        return int(self.informative_rows(outcome))

    def reported_intercepts(self, intercepts: Floats, has_intercept: bool) -> Floats:
        """The solver centres the columns, so its constant makes the average row's predictor 0."""
        return intercepts

    def facts(self, outcome: Any, name: str) -> list[tuple[str, str]]:
        n_cases = outcome.count(outcome.y[0, outcome.in_order.rows])
        sets = f"{outcome.count(outcome.sizes):,}, with {n_cases:,} cases"
        if n_idle := outcome.count(np.bincount(outcome.strata)) - outcome.count(outcome.sizes):
            sets += f"; {n_idle:,} more lack a case or a control, and say nothing"
        control, case = self.classes
        return [("Case", f"{name} = {case}, against {control}"), ("Matched sets", sets)]

    def start(self, outcome: Outcome) -> Floats:
        return np.zeros(1)

    def evaluate(self, eta: Floats, outcome: Any) -> Floats:
        losses = np.empty(len(eta))
        evaluate_sets(eta[:, 0], outcome.in_order, int(outcome.sizes.max(initial=1)), losses)
        eta[:, 0, outcome.idle_rows] = 0
        return losses

    def margins(self, outcome: Any) -> Margins:
        return _SetMargins(self, outcome)

    def compared_sets(self, outcome: Any) -> Indices:
        return outcome.compared

    def curvature(self, eta: Floats, outcome: Any, rank: int) -> Curvature:
        """It is the covariance of a set's responses, given their sum, and exact for one case.

        For more it is Hajek's (1964) approximation, scaled to have the right trace.
        """
        sets = outcome.in_order
        of_row = outcome.compared[sets.rows]
        surprises = np.abs(self.gradient(eta, outcome)[sets.rows]) / sets.weights[of_row]
        variances = (surprises * (1 - surprises)).clip(0)
        totals = np.bincount(of_row, variances)[of_row]
        shares = np.divide(variances, totals, out=np.zeros(len(totals)), where=totals > 0)
        # No row has over half of its set's variance, but for rounding.
        concentrations = np.bincount(of_row, shares**2).clip(max=0.5)
        chances = np.where(outcome.y[0, sets.rows] > 0, 1 - surprises, surprises).clip(0)
        approximate = variances / (1 - concentrations[of_row])
        weights = np.zeros(eta.shape[1])
        weights[sets.rows] = np.where(sets.cases[of_row] == 1, chances, approximate)
        return Curvature([(weights * outcome.weights, ONE_OUTPUT)])

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def nuisance(self, eta: Floats, outcome: Outcome) -> SetIntercepts:
        return SetIntercepts()


def _require_weights_by_set(response: Response, sets: Indices, weights: Floats) -> None:
    if response.weights is None:
        return
    largest = np.zeros(sets.max() + 1)
    np.maximum.at(largest, sets, weights)
    is_less = (weights > 0) & (weights < (1 - _ROUNDING) * largest[sets])
    remedy = (
        "The likelihood is of whole sets, so give the rows of a set one weight. To count a row "
        "twice within its set, repeat the row."
    )
    response.refuse(is_less, "differs from the rest of its set", remedy, "weights")
