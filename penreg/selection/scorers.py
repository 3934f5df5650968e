"""The measures of cross-validation that a name alone does not give: at a time, or a function."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.design import Surv
from penreg.errors import PenregError
from penreg.families import Family, Nuisance, Outcome
from penreg.selection import censoring, measures

#: Scores one model on some rows, given its nuisance parameters and its predictor for those rows.
Judge = Callable[[Nuisance | None, Floats], float]
_ROUNDING = 1e-9


class Scorer(ABC):
    is_larger_better: bool

    @property
    @abstractmethod
    def name(self) -> str:
        """What `CrossValidation.measure` holds."""

    @property
    def label(self) -> str:
        return self.name

    def needs_nuisance(self, family: Family) -> bool:
        return family.predicts_through_nuisance

    @abstractmethod
    def judge(self, family: Family, outcome: Outcome, rows: Indices | slice) -> Judge:
        """Prepare to score models on some of the outcome's rows."""


Measure = str | Scorer


@dataclass(frozen=True, eq=False)
class AtTimes(Scorer):
    """The AUC or the Brier score, averaged over times. Censoring weights are those of all rows."""

    measure: str
    times: Floats
    is_larger_better: bool

    @property
    def name(self) -> str:
        return self.measure

    @property
    def label(self) -> str:
        times = ", ".join(map(censoring.time_label, self.times))
        name = "AUC" if self.measure == "auc" else "Brier score"
        return f"{name} at time {times}" if len(self.times) == 1 else f"mean {name} at {times}"

    def needs_nuisance(self, family: Family) -> bool:
        return True

    def judge(self, family: Family, outcome: Outcome, rows: Indices | slice) -> Judge:
        statuses = [status.of_rows(rows) for status in censoring.statuses(outcome, self.times)]
        part = outcome[rows]
        strata = part.strata_labels()

        def at_one_time(status: censoring.Status, risks: Floats) -> float:
            if np.isnan(risks).any():
                return np.nan
            if self.measure == "auc":
                return status.auc(risks, np.argsort(risks))
            return status.squared_errors(risks) / part.weights.sum()

        def score(nuisance: Nuisance | None, eta: Floats) -> float:
            assert nuisance is not None
            risks = nuisance.risks(eta, strata, self.times)
            return sum(map(at_one_time, statuses, risks)) / len(risks)

        return score


@dataclass(frozen=True, eq=False)
class OwnMeasure(Scorer):
    """A user's function of the response and its prediction, like those of `sklearn.metrics`."""

    function: Callable[..., Any]
    is_larger_better: bool = False

    @property
    def name(self) -> str:
        function = getattr(self.function, "func", self.function)
        name = getattr(function, "__name__", type(function).__name__)
        return "your measure" if name == "<lambda>" else name

    @property
    def label(self) -> str:
        return f"{self.name} ({'larger' if self.is_larger_better else 'smaller'} is better)"

    def judge(self, family: Family, outcome: Outcome, rows: Indices | slice) -> Judge:
        if outcome.n_frames > 1:
            return self._judge_by_frame(family, outcome, rows)
        part = outcome[rows]
        weights = part.weights * outcome.total_weight
        has_weights = np.ptp(outcome.weights) > 0

        def score(nuisance: Nuisance | None, eta: Floats) -> float:
            if not np.isfinite(eta).any():
                return np.nan
            with np.errstate(over="ignore"):
                means = family.mean(eta if nuisance is None else nuisance.completed(eta))
            options = {"sample_weight": weights.copy()} if has_weights else {}
            return self._called(_response(family, part, len(means)), _by_row(means), options)

        return score

    def _judge_by_frame(self, family: Family, stack: Outcome, rows: Indices | slice) -> Judge:
        """The function sees each person once, and its values are averaged over the frames."""
        people = np.split(np.arange(len(stack.weights))[rows], stack.n_frames)[0]
        judges = [self.judge(family, stack.of_frame(k), people) for k in range(stack.n_frames)]

        def score(nuisance: Nuisance | None, eta: Floats) -> float:
            pairs = zip(judges, np.hsplit(eta, len(judges)), strict=True)
            return float(np.mean([judge(nuisance, part) for judge, part in pairs]))

        return score

    def _called(self, y: Any, predicted: Floats, options: dict[str, Any]) -> float:
        call = "measure(y, predicted, sample_weight=)" if options else "measure(y, predicted)"
        try:
            value = self.function(y, predicted, **options)
        except (TypeError, ValueError) as error:
            raise PenregError(
                f"measure failed when it was called as {call}, with predictions of "
                f"type='response': {error}"
            ) from error
        if not isinstance(value, numbers.Real):
            raise PenregError(f"{call} must return one number, not a {type(value).__name__}.")
        return float(value)

    def directed(self, family: Family, eta: Floats, outcome: Outcome) -> "OwnMeasure":
        """Learn whether it is a loss or a score, from a model's predictor for its training rows.

        The same predictions do worse when they are dealt to the rows in reverse order.
        """
        nuisance = family.nuisance(eta, outcome) if self.needs_nuisance(family) else None
        own = eta if outcome.offset is None else eta - outcome.offset
        order = np.argsort(own[0])
        reversed_eta = eta - own
        reversed_eta[:, order] += own[:, order[::-1]]
        judge = self.judge(family, outcome, slice(None))
        fitted = judge(nuisance, eta)
        lead = fitted - judge(nuisance, reversed_eta)
        return replace(self, is_larger_better=lead > _ROUNDING * abs(fitted))


@dataclass(frozen=True, eq=False)
class _OnCopies(OwnMeasure):
    """Repeats each row by its weight, for a function that need not take `sample_weight`."""

    weight_of_copy: float = 1.0

    def judge(self, family: Family, outcome: Outcome, rows: Indices | slice) -> Judge:
        if outcome.n_frames > 1:
            return self._judge_by_frame(family, outcome, rows)
        part = outcome[rows]
        counts = np.rint(part.weights * outcome.total_weight / self.weight_of_copy).astype(int)
        copies = np.repeat(np.arange(len(counts)), counts)
        repeated = replace(part[copies], weights=np.full(len(copies), 1 / len(copies)))
        judge = super().judge(family, repeated, slice(None))
        return lambda nuisance, eta: judge(nuisance, eta[:, copies])


def for_resamples(measure: Measure, outcome: Outcome) -> Measure:
    """Return the measure for samples of these rows, in which weights stand for a row's copies."""
    if not isinstance(measure, OwnMeasure) or np.ptp(outcome.weights) > 0:
        return measure
    weight_of_copy = outcome.total_weight / outcome.n_rows
    return _OnCopies(measure.function, measure.is_larger_better, weight_of_copy)


def _by_row(values: Floats) -> Floats:
    """Return a copy, which the user's function is free to change."""
    return np.array(values[0] if len(values) == 1 else values.T)


def _response(family: Family, outcome: Any, n_means: int) -> Any:
    if family.reads_survival:
        status = np.where(outcome.is_censored, 0.0, 2 - outcome.y[0])
        times = [outcome.stop] if outcome.start is None else [outcome.start, outcome.stop]
        return Surv(*map(np.array, times), status, strata=outcome.strata_labels())
    if outcome.classes is not None and n_means > 1:
        return _by_row(family.class_shares(outcome.y, n_means))
    return _by_row(outcome.y)


def read_measure(measure: Any, times: Any, family: Family, outcome: Outcome) -> Measure:
    """Return what the arguments of `cv` mean. A function is yet to be `directed`."""
    if isinstance(measure, Scorer):
        return measure
    checked = censoring.checked_times(times, family, outcome)
    if family.reads_survival and isinstance(measure, str) and measure in censoring.AT_A_TIME:
        if not len(checked):
            raise PenregError(
                f"For a survival model, measure={measure!r} is taken at a time. Give times= too."
            )
        for time in checked:
            if reason := censoring.lack_of_follow_up(outcome, time):
                raise PenregError(f"The time {time:g} cannot be used: {reason}. Give other times.")
        return AtTimes(measure, checked, is_larger_better=measure == "auc")
    if len(checked):
        raise PenregError("times is for measure='auc' or measure='brier'. Give one, or no times.")
    return OwnMeasure(measure) if callable(measure) else measures.choose_measure(family, measure)


def label_of(measure: Measure) -> str:
    return measures.LABELS[measure] if isinstance(measure, str) else measure.label


def is_larger_better(measure: Measure) -> bool:
    return measure in measures.RANKINGS if isinstance(measure, str) else measure.is_larger_better


def is_mean_over_rows(family: Family, measure: Measure) -> bool:
    return isinstance(measure, str) and measures.is_mean_over_rows(family, measure)


def may_lack_value(measure: Measure) -> bool:
    """Say whether a fold can have no value for any model, as when it has no pairs to compare."""
    return not isinstance(measure, str) or measure in measures.RANKINGS
