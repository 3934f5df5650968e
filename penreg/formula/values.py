"""The two kinds of column inside a formula: floats with NaN for a gap, and factors."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from penreg.arrays import Floats, Mask
from penreg.errors import PenregError
from penreg.reading.containers import is_category
from penreg.reading.levels import Factor as Factor
from penreg.reading.levels import as_factor as as_factor
from penreg.reading.levels import label_of as label_of
from penreg.reading.numbers import are_numbers

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
_MIXED = ("mixed", "mixed-integer")

Value = Floats | Factor


def gaps_in(value: Value) -> Mask:
    if isinstance(value, Factor):
        return value.codes < 0
    return np.isnan(value) if value.ndim == 1 else np.asarray(np.isnan(value).any(axis=1))


def rows_of(value: Value, rows: Mask | slice) -> Value:
    return Factor(value.codes[rows], value.levels) if isinstance(value, Factor) else value[rows]


def logical(truth: Any, gaps: Any = False) -> Factor:
    return Factor(np.where(gaps, -1, np.asarray(truth, dtype=np.intp)), (False, True))


def as_numbers(value: Any) -> Any:
    """Return `value` fit for arithmetic, in which True and False are 1 and 0."""
    if isinstance(value, Factor):
        if value.is_logical:
            return value.per_row([0.0, 1.0], np.nan)
        example = f" such as {value.labels[0]!r}" if value.labels else ""
        raise PenregError(f"it needs numbers, but got a factor or text{example}.")
    if isinstance(value, str) or value is None:
        raise PenregError(f"it needs numbers, but got {value!r}.")
    return np.asarray(value, dtype=float)


def from_series(column: pd.Series) -> Value:
    """Return numbers as floats, and text, categories and booleans as a factor."""
    kind = column.dtype.kind
    if isinstance(column.dtype, np.dtype) and kind in "fiub":
        return logical(column.to_numpy()) if kind == "b" else column.to_numpy(dtype=float)
    if isinstance(column.dtype, pd.StringDtype) or is_category(column.dtype):
        return as_factor(column)
    if kind in "fiu":
        return column.to_numpy(dtype=float, na_value=np.nan)
    objects = column.to_numpy(dtype=object)
    present = ~pd.isna(objects)
    content = infer_dtype(objects[present])
    if content in _MIXED:
        present &= np.array([not isinstance(cell, str) or bool(cell.strip()) for cell in objects])
        content = infer_dtype(objects[present])
    if content in _NUMBERS or (content in _MIXED and are_numbers(objects[present])):
        return np.where(present, objects, np.nan).astype(float)
    if content in ("string", "bytes", "boolean", "interval", *_MIXED):
        return as_factor(objects)
    raise TypeError(f"{content} values")
