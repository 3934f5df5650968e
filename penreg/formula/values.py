"""The two kinds of column inside a formula: floats with NaN for a gap, and factors."""

import functools
import itertools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from penreg.arrays import Floats, Indices, Mask
from penreg.errors import PenregError

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")


def label_of(level: object) -> str:
    """Return the text by which a level is shown and matched, so that 2, 2.0 and "2" agree."""
    if isinstance(level, float) and level.is_integer() and abs(level) < 1e16:
        return str(int(level))
    # An accent can be stored in two ways that look alike.
    return unicodedata.normalize("NFC", str(level).strip())


def alphabetical(text: str) -> tuple[str, str]:
    """Return a key that sorts as R does in an English locale: a, A, b, B."""
    return text.strip().casefold(), text.swapcase()


@dataclass(frozen=True, eq=False)
class Factor:
    """For each row, a position in `levels`, or -1 for a gap."""

    codes: Indices
    levels: Sequence[Any]

    @functools.cached_property
    def labels(self) -> list[str]:
        return [label_of(level) for level in self.levels]

    @property
    def is_logical(self) -> bool:
        return len(self.levels) == 2 and self.levels[0] is False and self.levels[1] is True

    @functools.cached_property
    def counts(self) -> Indices:
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def per_row(self, per_level: Any, gap: Any) -> Any:
        return np.append(per_level, gap)[self.codes]

    def recoded(self, new_codes: Any, levels: Sequence[Any]) -> "Factor":
        return Factor(self.per_row(np.asarray(new_codes, dtype=np.intp), -1), levels)

    def with_levels(self, levels: Sequence[Any]) -> "Factor":
        """Match by label. A row whose level is not among `levels` becomes a gap."""
        position = {label_of(level): code for code, level in enumerate(levels)}
        return self.recoded([position.get(label, -1) for label in self.labels], levels)

    def used(self) -> "Factor":
        """Return this factor without the levels that no row has."""
        present = self.counts > 0
        if present.all():
            return self
        return self.recoded(np.cumsum(present) - 1, list(itertools.compress(self.levels, present)))

    def to_categorical(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.codes, list(self.levels))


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


def as_factor(column: Any) -> Factor:
    """Return a level for each distinct value: in a category's own order, or else sorted.

    Spaces around text are no part of it, and blank text is a gap.
    """
    if isinstance(column, Factor):
        return column
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if declared:
        codes, distinct = column.array.codes, column.array.categories
    else:
        codes, distinct = pd.factorize(
            np.asarray(column) if isinstance(column.dtype, np.dtype) else column.array
        )
    found = Factor(codes, [v.strip() if isinstance(v, str) else v for v in distinct.tolist()])
    by_label = dict(zip(found.labels, found.levels, strict=True))
    by_label.pop("", None)
    levels = list(by_label.values())
    if not declared:
        if levels and all(isinstance(level, bool) for level in levels):
            levels = [False, True]
        elif any(isinstance(level, str) for level in levels):
            levels = sorted(by_label, key=alphabetical)
        else:
            levels.sort()
    return found.with_levels(levels)


def from_series(column: pd.Series) -> Value:
    """Return numbers as floats, and text, categories and booleans as a factor."""
    kind = column.dtype.kind
    if isinstance(column.dtype, np.dtype) and kind in "fiub":
        return logical(column.to_numpy()) if kind == "b" else column.to_numpy(dtype=float)
    if isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
        return as_factor(column)
    if kind in "fiu":
        return column.to_numpy(dtype=float, na_value=np.nan)
    objects = column.to_numpy(dtype=object)
    present = ~pd.isna(objects)
    content = infer_dtype(objects[present])
    if content in ("mixed", "mixed-integer"):
        present &= np.array([not isinstance(cell, str) or bool(cell.strip()) for cell in objects])
        content = infer_dtype(objects[present])
    if content in _NUMBERS:
        return np.where(present, objects, np.nan).astype(float)
    if content in ("string", "boolean", "mixed", "mixed-integer", "interval"):
        return as_factor(objects)
    raise TypeError(f"{content} values")
