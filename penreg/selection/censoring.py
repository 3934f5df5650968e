"""Who has had the event by a time, where censoring hides that for some rows.

Source: the inverse probability of censoring weights of Graf and others (1999) and Uno and others
(2007). As in Blanche and others (2013), a row with a competing event is a control. They are
written as steps of the Kaplan-Meier curve, in which form they allow for late entry (Geskus 2011).

Invariant: the rows whose status is known stand for all, so their weights have the same sum.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError, listing
from penreg.families import Family
from penreg.reading.numbers import as_floats
from penreg.selection.concordance import share_in_order

#: The measures of a survival model that are taken at a time.
AT_A_TIME = ("auc", "brier")
# A time that is meant to be an observed one may have been rounded to either side.
_ROUNDING = 1e-13
# A smaller share of a risk set is what rounding leaves of none.
_LEAST_STAYING = 1e-11
# Of the late entries, so many at another row's censoring are no chance.
_SHARE_CONTINUED = 0.9


class Status(NamedTuple):
    """Each row's weight as a case and as a control. One that was censored earlier has neither."""

    cases: Floats
    controls: Floats

    def of_rows(self, rows: Indices | slice) -> "Status":
        return Status(self.cases[rows], self.controls[rows])

    def squared_errors(self, risks: Floats) -> float:
        """Return their weighted sum, which is the Brier score if the rows' weights sum to 1."""
        return float(self.cases @ (1 - risks) ** 2 + self.controls @ risks**2)

    def auc(self, risks: Floats, order: Indices) -> float:
        """`order` is one that may sort the risks."""
        return share_in_order(risks, order, self.cases, self.controls)


def checked_times(times: Any, family: Family, outcome: Any) -> Floats:
    """Return the distinct times at which to assess, in order."""
    if times is None:
        return np.zeros(0)
    if not family.reads_survival:
        raise PenregError(f"times is for survival models, not for the family {family.label}.")
    values = np.unique(as_floats("times", times))
    if not len(values) or not np.isfinite(values).all() or values[0] < 0:
        given = listing(values.tolist()) or "empty"
        raise PenregError(f"times must be finite numbers of 0 or more, not {given}.")
    if _continues_subjects(outcome):
        raise PenregError(
            "times needs one row for each subject, whose predictors hold from the start. These "
            "rows begin where others stop, as the intervals of one subject do. Give each subject's "
            "first values in one row, or leave times out: concordance and calibration_slope allow "
            "for predictors that change."
        )
    return values


def _continues_subjects(outcome: Any) -> bool:
    """Say whether the rows that enter late each take over from one that is censored just then."""
    if outcome.start is None or not np.ptp(outcome.start):
        return False
    entries = pd.Series(outcome.start[outcome.start > outcome.start.min()]).value_counts()
    exits = pd.Series(outcome.stop[outcome.is_censored]).value_counts()
    continued = np.minimum(entries, exits.reindex(entries.index, fill_value=0))
    return bool(continued.sum() >= _SHARE_CONTINUED * entries.sum())


def time_label(time: float) -> str:
    return f"{time:.12g}"


def is_followed_beyond(outcome: Any, time: float) -> bool:
    return bool(_is_followed(outcome, time).any())


def _is_followed(outcome: Any, time: float) -> Mask:
    """Flag the rows that have entered by the time, and are seen to pass it without an event.

    Where follow-up ends just then, those are the rows that are censored at its end.
    """
    just_after = time * (1 + _ROUNDING)
    is_later = outcome.stop > just_after
    if not is_later.any():
        is_later = outcome.is_censored & (outcome.stop >= time * (1 - _ROUNDING))
    return is_later if outcome.start is None else is_later & (outcome.start <= just_after)


def lack_of_follow_up(outcome: Any, time: float) -> str | None:
    """Say why these rows cannot show who is free of the event at a time, if they cannot."""
    last = outcome.stop.max()
    if last <= time * (1 + _ROUNDING) and not is_followed_beyond(outcome, time):
        return f"no row is followed beyond that time; the last is {last:.6g}"
    if outcome.start is None:
        return None
    if not is_followed_beyond(outcome, time):
        return "no row is at risk at that time"
    if not next(statuses(outcome, np.array([time]))).controls.any():
        return "at an earlier time, the few rows that had entered all had the event"
    return None


def statuses(outcome: Any, times: Floats) -> Iterator[Status]:
    """Yield the status at each time, by the Kaplan-Meier curve of these rows.

    The rows that end at a time share the curve's step there, and those still followed share what is
    left of it. An event comes before a censoring at the same time.
    """
    weights = outcome.weights
    order = np.argsort(outcome.stop, kind="stable")
    in_order = outcome.stop[order]
    is_first = np.append(True, in_order[1:] > in_order[:-1])
    moments = in_order[is_first]
    moment_of_row = np.empty(len(weights), dtype=np.intp)
    moment_of_row[order] = np.cumsum(is_first) - 1

    at_risk = _from_the_end(np.bincount(moment_of_row, weights))
    if outcome.start is not None:
        n_missed = moments.searchsorted(outcome.start, side="right")
        at_risk -= _from_the_end(np.bincount(n_missed, weights, len(moments) + 1))[1:]
    ending = weights * ~outcome.is_censored
    per_weight = np.divide(1, at_risk, out=np.zeros(len(moments)), where=at_risk > 0)
    staying = 1 - np.bincount(moment_of_row, ending) * per_weight
    staying[staying < _LEAST_STAYING] = 0
    curve = np.cumprod(np.append(weights.sum(), staying))

    when_ended = ending * (curve[:-1] * per_weight)[moment_of_row]
    as_case = when_ended * outcome.y[0]
    as_competing = when_ended - as_case
    for time in times:
        n_passed = moments.searchsorted(time * (1 + _ROUNDING), side="right")
        has_ended = (moment_of_row < n_passed) & ~outcome.is_censored
        followed = weights * _is_followed(outcome, time)
        followed *= curve[n_passed] / (followed.sum() or np.inf)
        yield Status(as_case * has_ended, np.where(has_ended, as_competing, followed))


def _from_the_end(values: Any) -> Floats:
    return np.cumsum(values[::-1])[::-1]
