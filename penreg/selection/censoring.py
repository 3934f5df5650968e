"""Who has had the event by a time, where censoring hides that for some rows.

Source: the inverse probability of censoring weights of Graf and others (1999) and Uno and others
(2007). As in Blanche and others (2013), a row with a competing event is a control.

Invariant: the rows whose status is known stand for all, so their weights have the same sum.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError, listing
from penreg.families import Family
from penreg.reading.numbers import as_floats
from penreg.selection.concordance import share_in_order

#: The measures of a survival model that are taken at a time.
AT_A_TIME = ("auc", "brier")
# A time that is meant to be an observed one may have been rounded to either side.
_ROUNDING = 1e-13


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
        """`order` sorts the risks."""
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
    if outcome.start is not None and (outcome.start > 0).any():
        raise PenregError(
            "times needs a row for each subject, followed from time 0. Censoring weights do not "
            "allow for the late entry or the several intervals of Surv(start, stop, status). "
            "Leave times out: concordance and calibration_slope allow for both."
        )
    return values


def time_label(time: float) -> str:
    return f"{time:.12g}"


def is_followed_beyond(outcome: Any, time: float) -> bool:
    return bool((outcome.stop > time * (1 + _ROUNDING)).any())


def statuses(outcome: Any, times: Floats) -> Iterator[Status]:
    """Yield the status at each time, by the Kaplan-Meier curve of these rows' own censoring."""
    stop = outcome.stop
    weights = outcome.weights
    is_event = outcome.y[0] > 0
    is_censored = outcome.is_censored
    order = np.argsort(stop, kind="stable")
    in_order = stop[order]
    is_first = np.append(True, in_order[1:] > in_order[:-1])
    moments = in_order[is_first]
    moment_of_row = np.empty(len(stop), dtype=np.intp)
    moment_of_row[order] = np.cumsum(is_first) - 1

    leaving = np.bincount(moment_of_row, weights)
    later = np.append(np.cumsum(leaving[:0:-1])[::-1], 0)
    # An event comes before a censoring at the same time.
    exposed = later + np.bincount(moment_of_row, weights * is_censored)
    staying = np.divide(later, exposed, out=np.ones(len(later)), where=later > 0)
    uncensored_before = np.append(1, np.cumprod(staying))

    when_ended = weights / uncensored_before[moment_of_row]
    as_case = when_ended * is_event
    as_competing = when_ended * ~(is_event | is_censored)
    for n_passed in moments.searchsorted(times * (1 + _ROUNDING), side="right"):
        has_ended = moment_of_row < n_passed
        controls = np.where(has_ended, as_competing, weights / uncensored_before[n_passed])
        yield Status(as_case * has_ended, controls)
