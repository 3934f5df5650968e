"""Dates and durations inside an expression, counted in days as R's Date is."""

import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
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
_MICROSECONDS_A_DAY = 86_400e6
_WRITTEN_OFFSET = re.compile(r"(\d[T ]\d[\d:.]*) ?(?:Z|[+-]\d\d(?::?\d\d)?)\s*$")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "%in%")
# Of the functions that are given a `Time`, some take it, some give one of its kind, and some work
# on its days.
_TAKE_TIMES = ("I", "as.Date", "difftime")
_KEEP_KIND = ("min", "max", "mean", "median")
_ON_DAYS = ("is.na", "scale", "center", "standardize", "poly", "bs", "ns")
_NEEDS_NUMBERS = "it needs numbers, but got dates or durations. as.numeric() counts them in days."


@dataclass(frozen=True, eq=False)
class Time:
    """The days since 1970 of a `DATE`, or the days that a `DURATION` lasts.

    With a `zone` they count in UTC. Without one they are what a calendar and a clock show.
    """

    days: Any
    kind: str
    zone: str | None = None

    def local_days(self) -> Any:
        """Return the days that a calendar and a clock show in its zone."""
        if self.zone is None:
            return self.days
        local = pd.Series(_as_dates(self.days)).dt.tz_localize("UTC").dt.tz_convert(self.zone)
        return _days_since_1970(local).reshape(np.shape(self.days))


def kind_of(column: pd.Series) -> str | None:
    if column.dtype == object:
        return _KIND_OF_OBJECTS.get(infer_dtype(column))
    return _KIND_OF_DTYPE.get(column.dtype.kind)


def zone_of(column: pd.Series) -> str | None:
    """Return the name of a column's time zone, if it has one."""
    present = column.dropna()
    cells = present if column.dtype == object else present.iloc[:1]
    names = {_name_of(cell.tzinfo) for cell in cells if getattr(cell, "tzinfo", None)}
    if len(names) > 1 or not all(map(is_zone, names)):
        raise PenregError(
            f"it needs one time zone with a name, but got {listing(sorted(names))}. Convert it, as "
            "with pd.to_datetime(x, utc=True).dt.tz_convert('Europe/Berlin')."
        )
    return names.pop() if names else None


def _name_of(zone: datetime.tzinfo) -> str:
    fixed_offset = zone.utcoffset(None)
    return str(zone if fixed_offset is None else datetime.timezone(fixed_offset))


def is_zone(name: str) -> bool:
    try:
        pd.DatetimeTZDtype(tz=name)
    except (KeyError, ValueError, OSError):
        return False
    return True


def _as_dates(days: Any) -> Any:
    return np.round(np.ravel(days) * _MICROSECONDS_A_DAY).astype("datetime64[us]")


def _days_since_1970(dates: pd.Series) -> Any:
    """Count by the clock of their own zone."""
    return (dates.dt.tz_localize(None).to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D")


def _moments_in(column: pd.Series, zone: str | None, format: str) -> pd.Series:
    """Return dates in UTC. Those that state no zone of their own are taken to be in `zone`."""
    moments = pd.to_datetime(column, utc=True, format=format, errors="coerce")
    if zone is None or (column.dtype.kind == "M" and pd.to_datetime(column).dt.tz is not None):
        return moments
    clocks = moments.dt.tz_localize(None)
    # Of an hour that comes twice, take the first.
    in_zone = clocks.dt.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
    if column.dtype.kind == "M":
        return in_zone.dt.tz_convert("UTC")
    states_zone = [_WRITTEN_OFFSET.search(str(cell)) is not None for cell in column]
    return moments.where(states_zone, in_zone.dt.tz_convert("UTC"))


def days_in(column: pd.Series, kind: str, zone: str | None, format: str = "ISO8601") -> Any:
    """Return the days of each row, in whatever resolution or as whatever text the column has."""
    if column.isna().all():
        return np.full(len(column), np.nan)
    if column.dtype.kind in "biuf":
        raise PenregError(f"it needs a {kind}, but got numbers.")
    if kind == DATE:
        days = _days_since_1970(_moments_in(column, zone, format))
    else:
        days = pd.to_timedelta(column, errors="coerce").to_numpy() / np.timedelta64(1, "D")
    unread = column[np.isnan(days) & column.notna().to_numpy()]
    if unread := [cell for cell in unread.unique() if str(cell).strip()]:
        example = "2021-02-01" if kind == DATE else "3 days"
        raise PenregError(f"{listing(unread, 3)} is not a {kind} such as {example!r}.")
    return days


def as_date(x: Any, format: str = "ISO8601") -> Time:
    """Return the day in the calendar of a date's own zone, or as it is written."""
    if isinstance(x, Time) and x.kind == DATE:
        return Time(np.floor(x.local_days()), DATE)
    if isinstance(x, Factor):
        x = x.used()
        if "%z" in format:
            dates = [pd.to_datetime(label, format=format).date() for label in x.labels]
            return as_date(Factor(x.codes, dates))
        if format == "ISO8601":
            x = Factor(x.codes, [_WRITTEN_OFFSET.sub(r"\1", label) for label in x.labels])
    return Time(np.floor(_days_of(x, DATE, None, format)), DATE)


def _zone_among(*values: Any) -> str | None:
    return next((x.zone for x in values if isinstance(x, Time) and x.zone), None)


def _days_of(value: Any, kind: str, zone: str | None, format: str = "ISO8601") -> Any:
    """Return the days of a value, which is in `zone` unless it has its own."""
    if isinstance(value, Time):
        if value.kind != kind:
            raise PenregError(f"it needs a {kind}, but got a {value.kind}.")
        if kind == DURATION or value.zone or not zone:
            return value.days
        clocks = pd.Series(_as_dates(value.days))
        return days_in(clocks, DATE, zone).reshape(np.shape(value.days))
    if isinstance(value, Factor):
        value = value.used()
        days = days_in(pd.Series(value.labels, dtype=object), kind, zone, format)
        return value.per_row(days, np.nan)
    if isinstance(value, list):
        return [_days_of(item, kind, zone, format) for item in value]
    if isinstance(value, str):
        return days_in(pd.Series([value]), kind, zone, format)[0]
    return value


def _in_units(x: Time, units: str = "days") -> Any:
    require_choice("units", units, tuple(_PER_DAY) if x.kind == DURATION else ("days",))
    return x.days * _PER_DAY[units]


def difftime(time1: Any, time2: Any, *, units: str = "days") -> Any:
    zone = _zone_among(time1, time2)
    days = _days_of(time1, DATE, zone) - _days_of(time2, DATE, zone)
    return _in_units(Time(days, DURATION), units)


def call(name: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call the formula's function `name`, of which at least one argument is a `Time`."""
    if name in _TAKE_TIMES:
        return function(*arguments, **options)
    first, *others = arguments or [None]
    if isinstance(first, Time):
        if name in ("as.numeric", "as.double", "as.integer"):
            return function(_in_units(first, *others, **options))
        if name in _KEEP_KIND:
            return replace(first, days=function(first.days, *others, **options))
        if name in _ON_DAYS:
            return function(first.days, *others, **options)
    raise PenregError(_NEEDS_NUMBERS)


def operate(operator: str, on_numbers: Callable[..., Any], left: Any, right: Any) -> Any:
    """Apply an operator of which at least one operand is a `Time`."""
    zone = _zone_among(left, right)
    if operator in _COMPARISONS:
        kind = (left if isinstance(left, Time) else right).kind
        return on_numbers(_days_of(left, kind, zone), _days_of(right, kind, zone))
    left, right = (x if isinstance(x, Time) else Time(x, DURATION) for x in (left, right))
    if (left.kind, operator, right.kind) not in _KIND_OF_SUM:
        raise PenregError(_NEEDS_NUMBERS)
    kind = _KIND_OF_SUM[left.kind, operator, right.kind]
    days = on_numbers(_days_of(left, left.kind, zone), _days_of(right, right.kind, zone))
    return Time(days, kind, zone if kind == DATE else None)
