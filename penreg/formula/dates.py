"""Dates and durations inside an expression, counted in days as R's Date is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from penreg.errors import PenregError, listing, require_choice
from penreg.formula.values import Factor

DATE = "date"
DURATION = "duration"

_KIND_OF_DTYPE = {"M": DATE, "m": DURATION}
_KIND_OF_OBJECTS = {"date": DATE, "datetime": DATE, "timedelta": DURATION}
_PER_DAY = {"secs": 86_400, "mins": 1_440, "hours": 24, "days": 1, "weeks": 1 / 7}
# What + and - give, by the kinds of their operands. A plain number counts as a duration.
_KIND_OF_SUM = {
    (DATE, "-", DATE): DURATION,
    (DATE, "+", DURATION): DATE,
    (DATE, "-", DURATION): DATE,
    (DURATION, "+", DATE): DATE,
    (DURATION, "+", DURATION): DURATION,
    (DURATION, "-", DURATION): DURATION,
}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "%in%")
# Of the functions that are given a `Time`, some take it, some give one of its kind, and some work
# on its days.
_TAKE_TIMES = ("I", "as.Date", "difftime")
_KEEP_KIND = ("min", "max", "mean", "median")
_ON_DAYS = ("is.na", "scale", "center", "standardize", "poly", "bs", "ns")
_NEEDS_NUMBERS = "it needs numbers, but got dates or durations. as.numeric() counts them in days."


@dataclass(frozen=True, eq=False)
class Time:
    """The days since 1970 (UTC) of a `DATE`, or the days that a `DURATION` lasts."""

    days: Any
    kind: str


def kind_of(column: pd.Series) -> str | None:
    if column.dtype == object:
        return _KIND_OF_OBJECTS.get(infer_dtype(column))
    return _KIND_OF_DTYPE.get(column.dtype.kind)


def days_in(column: pd.Series, kind: str, format: str = "ISO8601") -> Any:
    """Return the days of each row, in whatever resolution or as whatever text the column has."""
    if column.isna().all():
        return np.full(len(column), np.nan)
    if column.dtype.kind in "biuf":
        raise PenregError(f"it needs a {kind}, but got numbers.")
    if kind == DATE:
        dates = pd.to_datetime(column, utc=True, format=format, errors="coerce")
        times = dates.dt.tz_localize(None).to_numpy() - np.datetime64(0, "D")
    else:
        times = pd.to_timedelta(column, errors="coerce").to_numpy()
    days = times / np.timedelta64(1, "D")
    unread = column[np.isnan(days) & column.notna().to_numpy()]
    if unread := [cell for cell in unread.unique() if str(cell).strip()]:
        example = "2021-02-01" if kind == DATE else "3 days"
        raise PenregError(f"{listing(unread, 3)} is not a {kind} such as {example!r}.")
    return days


def as_date(x: Any, format: str = "ISO8601") -> Time:
    if isinstance(x, Time) and x.kind == DATE:
        return Time(np.floor(x.days), DATE)
    return Time(np.floor(_days_of(x, DATE, format)), DATE)


def _days_of(value: Any, kind: str, format: str = "ISO8601") -> Any:
    if isinstance(value, Time):
        if value.kind != kind:
            raise PenregError(f"it needs a {kind}, but got a {value.kind}.")
        return value.days
    if isinstance(value, Factor):
        value = value.used()
        return value.per_row(days_in(pd.Series(value.labels, dtype=object), kind, format), np.nan)
    if isinstance(value, list):
        return [_days_of(item, kind, format) for item in value]
    if isinstance(value, str):
        return days_in(pd.Series([value]), kind, format)[0]
    return value


def _in_units(x: Time, units: str = "days") -> Any:
    require_choice("units", units, tuple(_PER_DAY) if x.kind == DURATION else ("days",))
    return x.days * _PER_DAY[units]


def difftime(time1: Any, time2: Any, *, units: str = "days") -> Any:
    return _in_units(Time(_days_of(time1, DATE) - _days_of(time2, DATE), DURATION), units)


def call(name: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call the formula's function `name`, of which at least one argument is a `Time`."""
    if name in _TAKE_TIMES:
        return function(*arguments, **options)
    first, *others = arguments or [None]
    if isinstance(first, Time):
        if name in ("as.numeric", "as.double", "as.integer"):
            return function(_in_units(first, *others, **options))
        if name in _KEEP_KIND:
            return Time(function(first.days, *others, **options), first.kind)
        if name in _ON_DAYS:
            return function(first.days, *others, **options)
    raise PenregError(_NEEDS_NUMBERS)


def operate(operator: str, on_numbers: Callable[..., Any], left: Any, right: Any) -> Any:
    """Apply an operator of which at least one operand is a `Time`."""
    if operator in _COMPARISONS:
        kind = (left if isinstance(left, Time) else right).kind
        return on_numbers(_days_of(left, kind), _days_of(right, kind))
    left, right = (x if isinstance(x, Time) else Time(x, DURATION) for x in (left, right))
    if (left.kind, operator, right.kind) not in _KIND_OF_SUM:
        raise PenregError(_NEEDS_NUMBERS)
    return Time(on_numbers(left.days, right.days), _KIND_OF_SUM[left.kind, operator, right.kind])
