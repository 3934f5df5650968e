"""Every measure of some predictions, with the reason for any that has no value.

Where several fits have each predicted some rows, pairs are compared within a fit. Between fits they
would be ordered partly by intercepts, which run against the held-out responses.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.assessing import recalibration
from penreg.assessing.predictions import Predictions
from penreg.errors import PenregError
from penreg.parallel import thread_map
from penreg.selection import censoring, measures
from penreg.selection.concordance import concordance, share_in_order

_MANY_ROWS = 50_000
_CONSTANT = "the response is the same in every row"
_NOT_FINITE = "some predictions are not finite"


class Score(NamedTuple):
    value: float
    #: Why the value is NaN, if it is.
    reason: str | None = None


def name_at(measure: str, time: float) -> str:
    return f"{measure} at {censoring.time_label(time)}"


def all_scores(predictions: Predictions) -> dict[str, Score]:
    family = predictions.family
    outcome: Any = predictions.outcome
    is_large = len(predictions) >= _MANY_ROWS
    if is_large and family.reads_survival:
        # In time's order, each pass over the risk sets reads memory in sequence.
        predictions = predictions[np.argsort(outcome.stop)]
    scorer = _Scorer(predictions)
    names = [*family.measures, *family.added_measures]
    own = [name for name in names if not _is_restated(name, names)]
    # The slowest come first.
    tasks: list[Callable[[], dict[str, Score]]]
    tasks = [scorer.at_times, *(partial(scorer.named, name) for name in reversed(own))]
    at_times, *others = thread_map(lambda task: task(), tasks, None if is_large else 1)
    scores = dict(ChainMap(*others))
    return {name: scores.get(name) or scorer.restated(name, scores) for name in names} | at_times


def _is_restated(name: str, names: Sequence[str]) -> bool:
    return (name in measures.FROM_MSE and "mse" in names) or (name == "gini" and "auc" in names)


def _score(value: float, reason: str) -> Score:
    return Score(float(value), reason if np.isnan(value) else None)


def _lack_of_information(predictions: Predictions) -> str | None:
    family = predictions.family
    outcome = predictions.outcome
    try:
        family.require_information(outcome, outcome.name)
    except PenregError:
        if outcome.classes is not None:
            return "the rows have only one class"
        if family.is_sum_over_rows:
            return _CONSTANT
        return "the rows have no event that another row can be compared with"
    return None


class _Scorer:
    def __init__(self, predictions: Predictions) -> None:
        self._predictions = predictions
        self._parts = predictions.by_fit()

    @cached_property
    def _lack(self) -> str | None:
        return _lack_of_information(self._predictions)

    def named(self, name: str) -> dict[str, Score]:
        return {name: self._of(name)}

    def _of(self, name: str) -> Score:
        predictions = self._predictions
        if name == "calibration_slope":
            return self._slope()
        if name == "calibration_intercept":
            return self._fitted(recalibration.calibration_intercept(predictions))
        if name in measures.RANKINGS:
            value = self._over_fits([_ranking(part, name) for _, part in self._parts])
            return _score(value, self._lack or self._no_pairs())
        if measures.is_mean_over_rows(predictions.family, name):
            means = [_measure(part, name) for _, part in self._parts]
            return _score(np.dot(means, self._shares), _NOT_FINITE)
        if self._lack:
            return Score(np.nan, self._lack)
        return _score(_measure(predictions, name), _NOT_FINITE)

    def restated(self, name: str, scores: Mapping[str, Score]) -> Score:
        if name == "gini":
            return scores["auc"]._replace(value=2 * scores["auc"].value - 1)
        value = measures.from_mse(name, scores["mse"].value, self._predictions.outcome)
        return _score(value, scores["mse"].reason or _CONSTANT)

    @cached_property
    def _shares(self) -> Floats:
        weights = self._predictions.outcome.weights
        totals = np.array([weights[rows].sum() for rows, _ in self._parts])
        return totals / totals.sum()

    def _over_fits(self, values: Sequence[float]) -> float:
        """Average over the fits whose rows have a value."""
        shares = np.where(np.isnan(values), 0, self._shares)
        return float(np.nansum(shares * values) / shares.sum()) if shares.any() else np.nan

    def _no_pairs(self) -> str:
        where = "" if len(self._parts) == 1 else " of one fold"
        return f"no two rows{where} can be compared"

    def _no_fit(self) -> str:
        predictions = self._predictions
        if not (np.isfinite(predictions.eta).all() and np.isfinite(predictions.means).all()):
            return _NOT_FINITE
        return self._lack or "the predictions separate the rows, so no finite value fits best"

    def _fitted(self, value: float) -> Score:
        return Score(value, self._no_fit() if np.isnan(value) else None)

    def _slope(self) -> Score:
        if self._lack or not np.isfinite(self._predictions.eta).all():
            return Score(np.nan, self._no_fit())
        varying = recalibration.varying_part(self._predictions)
        if varying is None:
            return Score(np.nan, "the model gives every row the same prediction")
        return self._fitted(recalibration.calibration_slope(self._predictions, varying))

    def at_times(self) -> dict[str, Score]:
        predictions = self._predictions
        if not len(predictions.times):
            return {}
        statuses = censoring.statuses(predictions.outcome, predictions.times)
        aucs = {}
        briers = {}
        for time, risks, status in zip(predictions.times, predictions.risks, statuses, strict=True):
            if reason := obstacle_at(predictions, time, risks):
                auc = brier = Score(np.nan, reason)
            else:
                auc = self._auc(risks, status)
                brier = Score(status.squared_errors(risks))
            aucs[name_at("auc", time)] = auc
            briers[name_at("brier", time)] = brier
        return aucs | briers

    def _auc(self, risks: Any, status: censoring.Status) -> Score:
        if not status.cases.any():
            return Score(np.nan, "no row has had the event by then")
        aucs = []
        for rows, part in self._parts:
            aucs.append(status.of_rows(rows).auc(risks[rows], part.order))
        return _score(self._over_fits(aucs), self._no_pairs())


def obstacle_at(predictions: Predictions, time: float, risks: Any) -> str | None:
    """Say why the risks at a time cannot be assessed, if they cannot."""
    outcome: Any = predictions.outcome
    if reason := censoring.lack_of_follow_up(outcome, time):
        return reason
    if n_unknown := np.count_nonzero(np.isnan(risks)):
        return (
            f"{n_unknown:,} of {len(risks):,} rows have no predicted risk, as no training row "
            "(of their stratum) was followed for so long"
        )
    return None


def _measure(part: Predictions, name: str) -> float:
    return float(measures.score(part.family, name, part.scored[None], part.outcome)[0])


def _ranking(part: Predictions, name: str) -> float:
    """The order of the predictor also serves the ROC curve, and the AUC at each time."""
    outcome: Any = part.outcome
    if name == "concordance":
        return float(concordance(part.family, part.eta, outcome, [part.order])[0])
    if name != "auc":
        return _measure(part, name)
    y = outcome.y[0]
    weights = outcome.weights
    return share_in_order(part.eta[0], part.order, y * weights, (1 - y) * weights)
