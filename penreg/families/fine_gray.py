"""The cumulative incidence of one cause among competing risks (Fine and Gray 1999).

It is Cox's partial likelihood, in which a row that had a competing event at T stays at risk at each
later time t, with the weight G(t-) / G(T-). G is the Kaplan-Meier curve of censoring. That weight
is a factor of the time and a factor of the row, so running sums serve, and no row is repeated.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices, Mask
from penreg.design import Design
from penreg.errors import PenregError, listing, suggestion, warn
from penreg.families.base import Margins
from penreg.families.baseline import Baseline
from penreg.families.cox import MOST_STATUSES, Cox
from penreg.families.response import Response, as_label
from penreg.families.risk_sets import RiskSets, spread
from penreg.families.survival import Events, RiskMargins, Survival
from penreg.reading.levels import as_factor, label_of

_MEANS_CENSORED = re.compile(r"0|none|alive|no event|event.free|(?:right.)?cens\w*", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class CompetingRisks(Survival):
    """`y` flags the cause of interest. All that G learns, it learns from the rows with weight."""

    is_competing: Mask
    #: Whether a row with an event still counts as at risk of being censored at that very time.
    events_outlast_ties: bool
    #: The weights that G learns from, if some rows have left the loss.
    censoring_weights: Floats | None = None

    def __getitem__(self, rows: Any) -> Self:
        part = replace(super().__getitem__(rows), is_competing=self.is_competing[rows])
        if self.censoring_weights is None:
            return part
        return replace(part, censoring_weights=self.censoring_weights[rows])

    def with_loss_weights(self, weights: Floats) -> Self:
        return replace(self, weights=weights, censoring_weights=self._weights_for_censoring)

    @property
    def _weights_for_censoring(self) -> Floats:
        return self.weights if self.censoring_weights is None else self.censoring_weights

    def balanced_by(self) -> Indices:
        return super().balanced_by() + 2 * self.is_competing

    @property
    def is_censored(self) -> Mask:
        return super().is_censored & ~self.is_competing

    @cached_property
    def events(self) -> Events:
        return Events(self, _LingeringRiskSets(self))

    def chances_uncensored(self) -> Floats:
        """Return G just before each row's own time, within its stratum."""
        moments, moment_of_row = np.unique(self.stop, return_inverse=True)
        keys, time_of_row = np.unique(self.strata * len(moments) + moment_of_row, False, True)
        strata = keys // len(moments)
        weights = self._weights_for_censoring
        leaving = np.bincount(time_of_row, weights)
        censored = np.bincount(time_of_row, weights * self.is_censored)
        from_the_end = pd.Series(leaving[::-1]).groupby(strata[::-1]).shift(fill_value=0)
        later = from_the_end.groupby(strata[::-1]).cumsum().to_numpy()[::-1]
        staying = later + (leaving - censored) * self.events_outlast_ties
        # After the last row with weight, nothing reads the curve.
        shares = np.divide(staying, staying + censored, out=np.ones(len(keys)), where=later > 0)
        earlier_shares = pd.Series(shares).groupby(strata).shift(fill_value=1)
        return earlier_shares.groupby(strata).cumprod().to_numpy()[time_of_row]


class _LingeringRiskSets(RiskSets):
    """Risk sets that a row with a competing event never leaves, though it counts ever less."""

    def __init__(self, outcome: CompetingRisks) -> None:
        is_event = outcome.is_event
        strata = outcome.strata
        self._own = RiskSets(None, outcome.stop, strata, is_event)
        super().__init__(
            None, np.where(outcome.is_competing, np.inf, outcome.stop), strata, is_event
        )
        uncensored = outcome.chances_uncensored()
        self.time_factors = np.empty(len(self.times))
        self.time_factors[self.last[is_event] - 1] = uncensored[is_event]
        self._lingering = np.flatnonzero((self.last > self._own.last) & (outcome.weights > 0))
        self._row_factors = 1 / uncensored[self._lingering]
        # These cells run back in time, from the end of each stratum.
        time_of_cell = np.arange(len(self.times))[::-1].copy()
        cell_of_row = time_of_cell[self._own.last[self._lingering]]
        is_first_of_run = np.diff(self.strata[::-1], prepend=-1) != 0
        self._later_cells = (cell_of_row[None], is_first_of_run, time_of_cell)

    def total_at_risk(self, per_row: Floats) -> Floats:
        lingering = per_row.take(self._lingering, axis=1)
        lingering *= self._row_factors
        totals = np.zeros((len(per_row), len(self.times)))
        spread(lingering, *self._later_cells, True, totals)
        totals *= self.time_factors
        totals += self._own.total_at_risk(per_row)
        return totals

    def exposure(self, per_time: Floats) -> Floats:
        later = np.zeros((len(per_time), len(self._lingering)))
        spread(per_time * self.time_factors, *self._later_cells, False, later)
        later *= self._row_factors
        exposures = self._own.exposure(per_time)
        exposures[:, self._lingering] += later
        return exposures


class _LingeringMargins(RiskMargins):
    def least_slope(self, eta: Floats) -> float:
        risk_sets: Any = self.survival.events.risk_sets
        return super().least_slope(eta) * float(risk_sets.time_factors.min())


@dataclass(frozen=True)
class IncidenceBaseline(Baseline):
    """The baseline of a subdistribution hazard. One less its survival curve is the incidence."""

    prediction_types = ("incidence",)

    def predict(
        self, type: str, eta: Floats, design: Design, times: Any, unseen: str
    ) -> tuple[Floats, pd.Index]:
        spared, columns = super().predict(type, eta, design, times, unseen)
        return 1 - spared, columns


@dataclass(frozen=True)
class FineGray(Cox):
    is_centred: bool = True
    ends_with_follow_up: bool = True
    #: The status of interest.
    cause: Any = None
    #: Every status of the training rows, and first the one that means censored.
    statuses: tuple[Any, ...] = ()

    name = "finegray"
    is_likelihood = False
    nuisance_class = IncidenceBaseline

    @property
    def label(self) -> str:
        return f"Fine-Gray, {self.ties.capitalize()} ties"

    @property
    def ratio_name(self) -> str:
        return "subhazard_ratio"

    def fitted_to(self, response: Response) -> Self:
        if response.cause is None:
            raise PenregError(
                "A Fine-Gray model needs the cause of interest. Write Surv(time, status, "
                "cause='relapse') in the formula, or give penreg.Surv(..., cause=...) as y."
            )
        statuses = _statuses(response)
        cause = _cause_among(response, statuses)
        _warn_if_censoring_is_in_doubt(response, statuses)
        return replace(self, cause=cause, statuses=statuses)

    def read(self, response: Response, like: Sequence[Any] | None = None) -> CompetingRisks:
        if not self.statuses:
            return self.fitted_to(response).read(response)
        if len(response.columns) == 3:
            raise PenregError(
                "A Fine-Gray model takes Surv(time, status, cause=...), without late entry or "
                "several intervals. For the cause-specific hazard, which allows both, write "
                f"Surv(start, stop, status == {self.cause!r})."
            )
        if response.cause is not None and _cause_among(response, self.statuses) != self.cause:
            raise PenregError(f"The model is for cause={self.cause!r}, not {response.cause!r}.")
        *times, status = response.columns
        codes = as_factor(status).with_levels(self.statuses).codes
        remedy = f"It must be one of {listing(self.statuses, 10)}."
        response.refuse(codes < 0, "is missing or unknown", remedy, "The status")
        is_cause = codes == self.statuses.index(self.cause)
        survival = super().read(replace(response, columns=[*times, is_cause]))
        return CompetingRisks(
            **vars(survival),
            is_competing=(codes > 0) & ~is_cause,
            events_outlast_ties=self.ties == "breslow",
        )

    def require_information(self, outcome: Any, name: str) -> None:
        if not outcome.y[0] @ outcome.weights:
            raise PenregError(
                f"The response {name!r} has no event of that cause in the rows that are used. "
                "Choose another cause, or merge it with one."
            )
        super().require_information(outcome, name)

    def facts(self, outcome: Any, name: str) -> list[tuple[str, str]]:
        censored, *causes = self.statuses
        others = [cause for cause in causes if cause != self.cause]
        n_events = outcome.count(outcome.is_event)
        n_competing = outcome.count(outcome.is_competing)
        _, *strata = super().facts(outcome, name)
        return [
            ("Events", f"{n_events:,} with status {self.cause!r}"),
            ("Competing", f"{n_competing:,} with status {listing(others)}" if others else "none"),
            ("Censored", f"{outcome.n_rows - n_events - n_competing:,} with status {censored!r}"),
            *strata,
        ]

    def margins(self, outcome: Any) -> Margins:
        return _LingeringMargins(outcome)

    def nuisance(self, eta: Floats, outcome: Any) -> IncidenceBaseline:
        return IncidenceBaseline(**vars(super().nuisance(eta, outcome)))


def _statuses(response: Response) -> tuple[Any, ...]:
    """Return the statuses. The first, which no row need have, is for censoring."""
    status = response.columns[-1]
    factor = as_factor(status)
    levels = [as_label(level) for level in factor.levels]
    if len(levels) > MOST_STATUSES:
        raise PenregError(
            f"The status in {response.name!r} has {len(levels):,} different values. Put the time "
            "first and the kind of event last: Surv(time, status, cause=...)."
        )
    response.require_one_spelling(levels)
    are_numbers = all(isinstance(level, int | float) for level in levels)
    if are_numbers and not isinstance(status, pd.Categorical):
        is_code = np.array([isinstance(level, int) and level >= 0 for level in levels], dtype=bool)
        remedy = "Code censoring as 0, and the kinds of event as 1, 2 and so on."
        response.refuse(~factor.per_row(is_code, True), "is no code", remedy, "The status")
        return (0, *(level for level in levels if level != 0))
    suspects = [level for level in levels if _MEANS_CENSORED.fullmatch(label_of(level))]
    if suspects and levels[0] not in suspects:
        in_order = ", ".join(map(repr, dict.fromkeys([suspects[0], *levels])))
        raise PenregError(
            f"The first level of the status in {response.name!r} is {levels[0]!r}, so that would "
            f"be taken for censoring, and {suspects[0]!r} for an event. Put censoring first: "
            f"factor(status, levels=c({in_order})), or pd.Categorical(status, [{in_order}])."
        )
    return tuple(levels)


def _warn_if_censoring_is_in_doubt(response: Response, statuses: Sequence[Any]) -> None:
    if len(statuses) > len(as_factor(response.columns[-1]).levels):
        warn(
            f"No row of {response.name!r} has the status 0, so none is taken for censored. If one "
            f"of {listing(statuses[1:])} means censored, recode it as 0. If none does, write "
            f"factor(status, levels=0:{statuses[-1]})."
        )
    labels = [label_of(status).casefold() for status in statuses]
    if labels == sorted(labels) and not _MEANS_CENSORED.match(labels[0]):
        warn(
            f"The status {statuses[0]!r} in {response.name!r} is taken for censoring, as it sorts "
            "first. Give the censored rows the status 'censored', and put that first: "
            "factor(status, levels=c('censored', ...))."
        )


def _cause_among(response: Response, statuses: Sequence[Any]) -> Any:
    labels = [label_of(status) for status in statuses]
    (code,) = as_factor(np.array([response.cause], dtype=object)).with_levels(statuses).codes
    if code < 0:
        raise PenregError(
            f"cause={response.cause!r} is not a status in {response.name!r}, whose events are "
            f"{listing(statuses[1:], 10)}.{suggestion(str(response.cause), labels[1:])}"
        )
    if code == 0:
        raise PenregError(
            f"cause={response.cause!r} is the status that means censored in {response.name!r}: 0, "
            "or else the first level. Name a kind of event, or put censoring first, as with "
            "factor(status, levels=c('censored', ...))."
        )
    return statuses[code]
