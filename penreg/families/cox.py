"""Cox's partial likelihood, with late entry, strata and Efron's or Breslow's handling of ties."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError, listing
from penreg.families.averages import Averages
from penreg.families.base import (
    LEAST_GAIN,
    ONE_OUTPUT,
    Curvature,
    Family,
    Margins,
    Outcome,
    outcome_of,
)
from penreg.families.baseline import Baseline
from penreg.families.kernels import exponentiate
from penreg.families.response import Response, as_label
from penreg.families.risks import centre_predictors, hazards_and_logs
from penreg.families.survival import Events, RiskMargins, Survival, are_matched
from penreg.families.ties import less_those_gone, spare, sum_over_ties
from penreg.families.times import with_ties_restored
from penreg.reading.levels import as_factor

#: A column with more values than this is no status.
MOST_STATUSES = 20
# A predictor too wide for its exponentials is cut into bands. A risk set's total is then accurate
# in the highest band in which it is above the least, as the rows that have underflowed or been cut
# off play no part in it.
_BAND = 600.0
_LEAST_LOG_TOTAL = -640.0
_MOST_ENTRIES_IN_BANDS = 2**24
_ENTRIES_IN_CACHE = 2**15
# A default path ends when so many steps together add less than this share to what it explains.
_STEPS_JUDGED = 4
_LEAST_GAIN_OF_THOSE = 100 * LEAST_GAIN
_NOT_NUMBERS = (
    "Give times as numbers, such as (end - start).dt.days, and the status as 0/1 or False/True."
)


class _Bands(NamedTuple):
    """A row for each band, on that band's scale. Each event has a hazard in only one."""

    risks: Floats
    hazards: Floats
    log_denominators: Floats


@dataclass(frozen=True)
class Cox(Family):
    ties: Literal["efron", "breslow"] = "efron"
    #: The training rows coded an event as 2, so a status of 1 throughout new rows is censoring.
    event_is_two: bool = False
    #: Risks are relative to the average training row. Those of penreg 0.1.0 are to a row of zeros.
    is_centred: bool = False
    #: Survival is unknown after a stratum's last time. In penreg 0.1.0 the curves go on.
    ends_with_follow_up: bool = False

    name = "cox"
    measures = ("deviance", "concordance")
    is_sum_over_rows = False
    has_intercept = False
    reads_survival = True
    reads_strata = True
    nuisance_class = Baseline

    @property
    def label(self) -> str:
        return f"cox, {self.ties.capitalize()} ties"

    @property
    def ratio_name(self) -> str:
        return "hazard_ratio"

    def fitted_to(self, response: Response) -> Self:
        return replace(self, event_is_two=bool(response.numbers(self.name)[-1].max() == 2))

    def read(self, response: Response, like: Sequence[Any] | None = None) -> Survival:
        if response.survival is None:
            raise PenregError(
                f"family='cox' needs a survival response, not {response.name!r}. Write "
                "Surv(time, status) in the formula, or give penreg.Surv(time, status) as y."
            )
        if response.columns[-1].dtype.kind not in "biuf":
            _refuse_competing_risks(response)
        *entry, stop, status = response.numbers(self.name, _NOT_NUMBERS)
        if (self.event_is_two or status.max() == 2) and status.min() >= 1:
            status = status - 1
        if ((status != 0) & (status != 1)).any():
            _refuse_competing_risks(response)
            raise PenregError(
                f"The status in {response.name!r} holds {listing(np.unique(status).tolist())}. "
                "Code it as 0/1, 1/2 or False/True, the larger being the event, and put it last: "
                "Surv(time, status)."
            )
        start, stop = _checked_times(response, entry[0] if entry else None, stop, status)
        strata = np.zeros(len(stop), dtype=np.intp)
        names = None
        if response.survival.strata is not None:
            factor = pd.Categorical(response.survival.strata)
            strata = factor.codes.astype(np.intp)
            names = tuple(factor.categories.tolist())
            response.refuse(strata < 0, "is missing", "Give every row a stratum.", "strata")
        shared = vars(outcome_of(response, status[None]))
        return Survival(
            **shared,
            start=start,
            stop=stop,
            strata=strata,
            stratum_names=names,
            is_matched=are_matched(strata),
        )

    def require_information(self, outcome: Any, name: str) -> None:
        if not outcome.y[0] @ outcome.weights:
            raise PenregError(
                f"The response {name!r} has no events in the rows that are used. Check that the "
                "status is 1 (or True) for an event and 0 for a censored time."
            )
        if not outcome.events.have_rivals(outcome.weights).any():
            raise PenregError(
                f"At each event of {name!r}, no other row of its stratum is at risk, so there is "
                "nothing to compare. Check the times, or use fewer strata."
            )

    def informative_rows(self, outcome: Any) -> float:
        return float(outcome.count(outcome.events.have_rivals(outcome.weights)))

    def criterion_size(self, outcome: Any, n_rows: int) -> int:
        return int(outcome.count(outcome.is_event))

    def reported_intercepts(self, intercepts: Floats, has_intercept: bool) -> Floats:
        """The solver centres the columns, so its constant makes the average row's predictor 0."""
        return intercepts if self.is_centred else np.zeros_like(intercepts)

    def facts(self, outcome: Any, name: str) -> list[tuple[str, str]]:
        facts = [("Events", f"{outcome.count(outcome.is_event):,}")]
        if outcome.stratum_names:
            facts.append(("Strata", listing(outcome.stratum_names)))
        return facts

    def start(self, outcome: Outcome) -> Floats:
        return np.zeros(1)

    def _gone(self, events: Events) -> Floats:
        return events.gone if self.ties == "efron" else np.zeros(len(events.gone))

    def _denominators(self, risks: Floats, events: Events) -> Floats:
        """Return the total risk that each event competes with."""
        totals = events.risk_sets.total_at_risk(risks)
        if not events.are_tied:
            return totals
        out = np.empty((len(risks), len(events.rows)))
        less_those_gone(totals, risks, events.rows, events.begins, self._gone(events), out)
        return out

    def _exposures(self, hazards: Floats, events: Events) -> Floats:
        """Return each row's cumulative hazard, given the hazard of each event."""
        if not events.are_tied:
            return events.risk_sets.exposure(hazards)
        by_time, spared = np.empty((2, len(hazards), len(events.begins) - 1))
        sum_over_ties(hazards, events.begins, self._gone(events), by_time, spared)
        exposures = events.risk_sets.exposure(by_time)
        spare(spared, events.rows, events.time, exposures)
        return exposures

    def _in_bands(self, eta: Floats, outcome: Any) -> _Bands | None:
        """Return the sums of one predictor, however wide; None if that would take too much room."""
        events = outcome.events
        is_counted = outcome.weights > 0
        logs = np.full(len(eta), -np.inf)
        logs[is_counted] = eta[is_counted] + np.log(outcome.weights[is_counted])
        top = logs.max()
        tops = top - _BAND * np.unique((top - logs[is_counted]) // _BAND)
        if not np.isfinite(tops).all() or (len(tops) - 1) * len(eta) > _MOST_ENTRIES_IN_BANDS:
            return None
        risks = exponentiate(np.minimum(logs - tops[:, None], 1.0)) * is_counted
        denominators = self._denominators(risks, events)
        band = (denominators > np.exp(_LEAST_LOG_TOTAL)).argmax(axis=0)
        own = (band, np.arange(len(band)))
        hazards = np.zeros(denominators.shape)
        hazards[own] = events.mean_weight / denominators[own]
        return _Bands(risks, hazards, np.log(denominators[own]) + tops[band])

    def _evaluate_wide(self, eta: Floats, outcome: Any) -> tuple[float, Floats]:
        events = outcome.events
        bands = self._in_bands(eta, outcome)
        if bands is None:
            return np.inf, eta
        loss = bands.log_denominators @ events.mean_weight - eta @ events.observed
        expected = (bands.risks * self._exposures(bands.hazards, events)).sum(axis=0)
        return loss, expected - events.observed

    def evaluate(self, eta: Floats, outcome: Any) -> Floats:
        events = outcome.events
        values = eta[:, 0]
        of_wide = {}
        for model in centre_predictors(values, outcome.weights):
            of_wide[model] = self._evaluate_wide(values[model], outcome)
            values[model] = 0
        losses = -(values @ events.observed)
        exponentiate(eta)
        values *= outcome.weights
        hazards, logs = hazards_and_logs(self._denominators(values, events), events.mean_weight)
        losses += logs
        values *= self._exposures(hazards, events)
        values -= events.observed
        for model, (loss, gradient) in of_wide.items():
            losses[model] = loss
            values[model] = gradient
        return losses

    def least_loss(self, outcome: Any) -> float:
        events = outcome.events
        remaining = 1 - self._gone(events)
        return float(np.log(events.weight_of_time[events.time] * remaining) @ events.mean_weight)

    def margins(self, outcome: Any) -> Margins:
        return RiskMargins(outcome)

    def compared_sets(self, outcome: Any) -> Indices | None:
        is_counted = outcome.weights > 0
        sets = outcome.events.risk_sets.linked_sets(is_counted)
        return sets if sets[is_counted].any() else None

    def curvature(self, eta: Floats, outcome: Any, rank: int) -> Curvature:
        """Pooling neighbouring events into `rank` bins keeps the curvature an upper bound."""
        events = outcome.events
        values = eta.copy()
        is_wide = len(centre_predictors(values, outcome.weights)) > 0
        if is_wide and (bands := self._in_bands(values[0], outcome)):
            risks, hazards, _ = bands
        else:
            risks = exponentiate(values) * outcome.weights
            hazards = events.mean_weight / self._denominators(risks, events)
        expected = (risks * self._exposures(hazards, events)).sum(axis=0)
        averages = _RiskAverages(self, events, risks, hazards, rank)
        return Curvature([(expected, ONE_OUTPUT)], averages)

    def row_weights(self, eta: Floats, outcome: Any) -> Floats:
        """Each row's expected number of events."""
        self.evaluate(eta, outcome)
        eta += outcome.events.observed
        return np.maximum(eta, 0, out=eta)

    def score_residuals(self, eta: Floats, outcome: Any, lines: Floats) -> Floats:
        """Lin and Wei's (1989): a row's event and its time at risk, against each set's average."""
        events = outcome.events
        values = eta.copy()
        centre_predictors(values, outcome.weights)
        risks = exponentiate(values) * outcome.weights
        denominators = self._denominators(risks, events)
        hazards = events.mean_weight / denominators
        averages = self._denominators(risks * lines, events) / denominators
        residuals = lines * self._exposures(hazards, events)
        residuals -= self._exposures(hazards * averages, events)
        residuals *= risks
        of_ties = events.by_time(averages) / np.diff(events.begins)
        surprises = lines[:, events.rows] - of_ties[:, events.time]
        residuals[:, events.rows] -= events.observed[events.rows] * surprises
        return residuals

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def nuisance(self, eta: Floats, outcome: Any) -> Baseline:
        events = outcome.events
        centre = np.median(eta[0, outcome.weights > 0])
        risks = exponentiate(eta - centre) * outcome.weights
        hazards = events.by_time(events.mean_weight / self._denominators(risks, events))[0]
        strata = np.arange(1, len(outcome.stratum_names or [0]))
        cuts = np.searchsorted(events.risk_sets.strata, strata * outcome.n_frames)
        parts = zip(np.split(events.risk_sets.times, cuts), np.split(hazards, cuts), strict=True)
        curves = tuple(_mean_curve(times, steps, outcome.n_frames) for times, steps in parts)
        follow_up = _follow_up(outcome, len(curves)) if self.ends_with_follow_up else None
        return Baseline(centre.item(), outcome.stratum_names, curves, follow_up)

    def has_levelled(self, explained: Sequence[float]) -> bool:
        gain = explained[-1] - explained[-1 - _STEPS_JUDGED]
        return gain < _LEAST_GAIN_OF_THOSE * explained[-1]


def _refuse_competing_risks(response: Response) -> None:
    """Raise if the status has several kinds of event."""
    statuses = [as_label(level) for level in as_factor(response.columns[-1]).used().levels]
    are_codes = not any(isinstance(status, float) for status in statuses)
    if not (are_codes and 2 < len(statuses) <= MOST_STATUSES):
        return
    raise PenregError(
        f"The status in {response.name!r} holds {listing(statuses)}. Several kinds of event are "
        "competing risks: one rules out the others, so taking those for censored would overstate "
        "its incidence. Name the kind of interest for a Fine-Gray model of that incidence, as in "
        f"Surv(time, status, cause={statuses[-1]!r}); censoring is then 0, or the first level. "
        "Only for its hazard among those who have had no event, write "
        f"Surv(time, status == {statuses[-1]!r})."
    )


def _checked_times(
    response: Response, start: Floats | None, stop: Floats, status: Floats
) -> tuple[Floats | None, Floats]:
    """Return the times, with those that differ only by rounding made equal."""
    if start is None:
        response.refuse(stop < 0, "has a negative time", "Times must be 0 or more.")
        return None, with_ties_restored(stop)
    tied_start, tied_stop = with_ties_restored(np.stack([start, stop]))
    # A censored interval that was only rounding is in no risk set, and does no harm.
    is_empty = (stop <= start) | ((tied_stop == tied_start) & (status == 1))
    response.refuse(is_empty, "does not stop after its start", "Correct those rows.")
    return tied_start, tied_stop


def _bins(strata: Indices, most: int) -> Indices:
    """Number bins of neighbouring events, given their strata, and if possible within those."""
    events = np.arange(len(strata))
    if most >= len(events):
        return events
    is_new_stratum = np.diff(strata, prepend=strata[0]) != 0
    n_spare = most - np.count_nonzero(is_new_stratum)
    if n_spare < 1:
        return events * most // len(events)
    even_bins = events * n_spare // len(events)
    is_new_bin = is_new_stratum | (np.diff(even_bins, prepend=0) > 0)
    return np.cumsum(is_new_bin)


class _RiskAverages(Averages):
    """The averages over the risk sets, in bins of events. The arrays have a row for each band."""

    def __init__(self, cox: Cox, events: Events, risks: Floats, hazards: Floats, rank: int) -> None:
        self._cox = cox
        self._events = events
        self._risks = risks
        self._bin_of_event = _bins(events.risk_sets.strata[events.time], rank)
        self.count = int(self._bin_of_event[-1]) + 1
        weight_of_bin = np.bincount(self._bin_of_event, events.mean_weight)
        self._scaled = hazards / np.sqrt(weight_of_bin)[self._bin_of_event]

    def as_rows(self) -> Floats:
        bin_of_event = self._bin_of_event
        n_rows = self._risks.shape[1]
        averages = np.zeros((self.count, n_rows))
        bins_at_once = max(1, _ENTRIES_IN_CACHE // n_rows)
        for first in range(0, self.count, bins_at_once):
            end = min(first + bins_at_once, self.count)
            members = np.arange(*bin_of_event.searchsorted([first, end]))
            binned = np.zeros((end - first, len(bin_of_event)))
            for risks, scaled in zip(self._risks, self._scaled, strict=True):
                binned[bin_of_event[members] - first, members] = scaled[members]
                exposures = self._cox._exposures(binned, self._events)
                exposures *= risks
                averages[first:end] += exposures
        return averages

    def of(self, columns: Floats) -> Floats:
        """Running sums take one pass over a column, however many bins there are."""
        by_event = np.zeros((len(columns), len(self._bin_of_event)))
        for risks, scaled in zip(self._risks, self._scaled, strict=True):
            by_event += scaled * self._cox._denominators(risks * columns, self._events)
        if self.count == by_event.shape[1]:
            return by_event
        first_of_bin = self._bin_of_event.searchsorted(range(self.count))
        return np.add.reduceat(by_event, first_of_bin, axis=1)


def _mean_curve(times: Floats, steps: Floats, n_frames: int) -> tuple[Floats, Floats]:
    """Return the times and the cumulative hazard of a stratum, given the steps in each frame."""
    if n_frames > 1:
        times, places = np.unique(times, return_inverse=True)
        steps = np.bincount(places, steps) / n_frames
    return times, np.cumsum(steps)


def _follow_up(survival: Survival, n_strata: int) -> Floats:
    """Return the last time at which each stratum was observed."""
    is_counted = survival.weights > 0
    last_times = np.full(n_strata, min(0.0, survival.stop.min()))
    strata = survival.strata[is_counted] // survival.n_frames
    np.maximum.at(last_times, strata, survival.stop[is_counted])
    return last_times
