"""Read an argument that holds numbers."""

import datetime
import decimal
import numbers
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats
from penreg.errors import HOLDS_DURATIONS, PenregError
from penreg.reading.containers import unwrapped

_DURATIONS = (datetime.timedelta, np.timedelta64, pd.DateOffset)
_DATES = (datetime.date, np.datetime64, pd.Period)


def as_floats(argument: str, values: Any) -> Floats:
    """Return numbers of any shape as floats, with NaN for a gap."""
    values = unwrapped(values)
    if np.ma.isMA(values):
        values = np.where(np.ma.getmaskarray(values), np.nan, as_floats(argument, values.data))
    try:
        cells = np.asarray(values)
    except ValueError as error:
        raise PenregError(f"{argument} must hold numbers: {error}.") from None
    refuse_times(argument, cells)
    if cells.dtype.kind == "c":
        raise PenregError(f"{argument} must hold real numbers, not complex ones.")
    if cells.dtype.kind == "O":
        cells = np.where(pd.isna(cells), np.nan, cells)
    try:
        return np.asarray(cells, dtype=float)
    except (TypeError, ValueError) as error:
        raise PenregError(f"{argument} must hold numbers: {error}.") from None


def refuse_times(subject: str, values: Any) -> None:
    """Refuse durations and dates, which NumPy would count in whatever unit they are stored in."""
    if isinstance(values, pd.DataFrame):
        for position, dtype in enumerate(values.dtypes.tolist()):
            if dtype.kind not in "biuf":
                column = f"The column {values.columns[position]!r} of {subject}"
                refuse_times(column, values.iloc[:, position])
        return
    if fault := why_times_are_not_numbers(values):
        raise PenregError(f"{subject} {fault}")


def why_times_are_not_numbers(values: Any) -> str | None:
    """Return the fault and its remedy, or None if there are no durations or dates."""
    cells = np.asarray(values)
    kinds = {cells.dtype.type}
    if cells.dtype.kind == "O":
        kinds = set(map(type, cells[~np.asarray(pd.isna(cells))]))
    if any(issubclass(kind, _DURATIONS) for kind in kinds):
        return HOLDS_DURATIONS
    if any(issubclass(kind, _DATES) for kind in kinds):
        return (
            "holds dates, but needs numbers. Choose a start and a unit: for days, "
            "(dates - start) / pd.Timedelta(days=1)."
        )
    return None


def are_numbers(cells: Any, or_booleans: bool = False) -> bool:
    """Tell whether Python objects are all real numbers, of whatever mix of types."""
    kinds = set(map(type, cells))
    if or_booleans:
        kinds -= {bool, np.bool_}
    return all(
        issubclass(kind, numbers.Real | decimal.Decimal)
        and not issubclass(kind, bool | np.timedelta64)
        for kind in kinds
    )
