"""The one rule for levels: their labels, their order, and which new values match them.

It serves factors, classes, strata, and the labels of folds and groups.
"""

import ast
import datetime
import functools
import itertools
import numbers
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Indices
from penreg.reading.containers import alphabetical, array_of

_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d[\d:.+-]*)?")
_DURATION = re.compile(r"-?\d+ days?(?:,? \+?\d+:\d\d:[\d.]+)?|\d+:\d\d:\d\d(?:\.\d{6})?")
_FRACTION = re.compile(r"-?\d+\.\d+(?:e[-+]\d+)?|-?\de-\d+")
_BYTES = re.compile(r"""b'.*'|b".*\"""")
# Between the levels in the name of a stratum; not the comma in "1 day, 0:00:00".
_BETWEEN_LEVELS = re.compile(r"(?<!day)(?<!days), |, (?!\d+:\d\d:\d\d)")


def label_of(level: object) -> str:
    """Return the text by which a level is shown and matched, so that 2, 2.0 and "2" agree."""
    if type(level) is str:
        # An accent can be stored in two ways that look alike.
        return unicodedata.normalize("NFC", level.strip())
    if isinstance(level, float) and level.is_integer() and abs(level) < 1e16:
        return str(int(level))
    if isinstance(level, datetime.datetime):
        moment = pd.Timestamp(level)
        is_midnight = moment.time() == datetime.time() and not moment.nanosecond
        return str(moment.date() if is_midnight else moment)
    if isinstance(level, datetime.timedelta):
        return str(pd.Timedelta(level)).removesuffix(" 00:00:00").removesuffix(" +00:00:00")
    return label_of(f"{_plain(level)!s}")


def _labels_of(levels: Sequence[Any]) -> list[str]:
    """Return `label_of` each, sparing whole numbers and plain text a call for every level."""
    kinds = set(map(type, levels))
    if kinds == {int}:
        return list(map(str, levels))
    if kinds == {str} and "".join(levels).isascii():
        return list(map(str.strip, levels))
    return list(map(label_of, levels))


def _plain(level: Any) -> Any:
    """Return a level without the accidents of its storage."""
    if isinstance(level, bytes):
        level = level.decode(errors="backslashreplace")
    if isinstance(level, str):
        return level.strip()
    if isinstance(level, np.float32 | np.float16):
        # The shortest decimal that rounds to it is the number that was typed.
        return float(level) if float(level).is_integer() else float(str(level))
    if isinstance(level, np.datetime64):
        return pd.Timestamp(level)
    if isinstance(level, np.timedelta64):
        return pd.Timedelta(level)
    return level.item() if isinstance(level, np.generic) else level


@dataclass(frozen=True, eq=False)
class Factor:
    """For each row, a position in `levels`, or -1 for a gap."""

    codes: Indices
    levels: Sequence[Any]

    @functools.cached_property
    def labels(self) -> list[str]:
        return _labels_of(self.levels)

    @property
    def is_logical(self) -> bool:
        return len(self.levels) == 2 and self.levels[0] is False and self.levels[1] is True

    @functools.cached_property
    def counts(self) -> Indices:
        codes = self.codes if self.codes.min(initial=0) == 0 else self.codes[self.codes >= 0]
        return np.bincount(codes, minlength=len(self.levels))

    def per_row(self, per_level: Any, gap: Any) -> Any:
        return np.append(per_level, gap)[self.codes]

    def recoded(self, new_codes: Any, levels: Sequence[Any]) -> "Factor":
        return Factor(self.per_row(np.asarray(new_codes, dtype=np.intp), -1), levels)

    def codes_among(self, code_of: Mapping[str, int]) -> Indices:
        """Return the code of each level among known labels, or -1 if it has none.

        A level whose label is unknown matches the same value in another resolution or spelling.
        """
        codes = np.array([code_of.get(label, -1) for label in self.labels], dtype=np.intp)
        code_of_value = functools.cache(functools.partial(_code_of_value, code_of))
        for k in np.flatnonzero(codes < 0).tolist():
            is_number = isinstance(self.levels[k], numbers.Number)
            codes[k] = code_of_value(is_number).get(_value_of(self.labels[k], is_number), -1)
        return codes

    def with_levels(self, levels: Sequence[Any]) -> "Factor":
        """Match by label. A row whose level is not among `levels` becomes a gap."""
        return self.recoded(self.codes_among(_code_of_label(levels)), levels)

    def absent_from(self, levels: Sequence[Any]) -> list[str]:
        """Return the labels that some row has, and that match none of `levels`."""
        used = self.used()
        return list(itertools.compress(used.labels, used.codes_among(_code_of_label(levels)) < 0))

    def used(self) -> "Factor":
        """Return this factor without the levels that no row has."""
        present = self.counts > 0
        if present.all():
            return self
        return self.recoded(np.cumsum(present) - 1, list(itertools.compress(self.levels, present)))

    def to_categorical(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.codes, pd.Index(self.levels, tupleize_cols=False))


def _code_of_label(levels: Sequence[Any]) -> dict[str, int]:
    return dict(zip(_labels_of(levels), itertools.count()))


def as_factor(column: Any) -> Factor:
    """Return a level for each distinct value: in a category's own order, or else sorted.

    Spaces around text are no part of it, and blank text is a gap.
    """
    if isinstance(column, Factor):
        return column
    values = array_of(column)
    declared = isinstance(values, pd.Categorical)
    if declared:
        codes, distinct = values.codes, values.categories
    elif values.dtype.kind in "iufmM":
        if values.dtype.kind == "f" and not isinstance(values, np.ndarray):
            # Arrow can hold NaN apart from its nulls.
            values = values.to_numpy(getattr(values.dtype, "numpy_dtype", None), na_value=np.nan)
        codes, distinct = pd.factorize(values, sort=True)
        return Factor(codes, _plain_levels(distinct, values.dtype))
    else:
        codes, distinct = pd.factorize(values)
    found = Factor(codes, _plain_levels(distinct, distinct.dtype))
    by_label = dict(zip(found.labels, found.levels, strict=True))
    by_label.pop("", None)
    if not declared:
        by_label = _in_order(by_label)
    code_of = dict(zip(by_label, itertools.count()))
    new_codes = [code_of.get(label, -1) for label in found.labels]
    return found.recoded(new_codes, list(by_label.values()))


def as_groups(column: Any) -> Factor:
    """Tell values apart as `as_factor` does, but in no order: sorting much text takes long."""
    values = array_of(column)
    if isinstance(values, pd.Categorical) or pd.api.types.infer_dtype(values) != "string":
        return as_factor(values)
    codes, distinct = pd.factorize(values)
    # As Python's own strings, they are not converted again when a category checks them.
    levels: Any = pd.Index(np.asarray(distinct, dtype=object), dtype=object)
    texts = levels.tolist()
    is_trimmed = all(texts) and list(map(str.strip, texts)) == texts
    return Factor(codes, levels) if is_trimmed and "".join(texts).isascii() else as_factor(values)


def lie_within(parts: Any, wholes: Any) -> bool:
    """Tell whether all rows with one label in `parts` also have one label in `wholes`."""
    part_codes = pd.factorize(parts)[0]
    whole_codes = pd.factorize(wholes)[0]
    whole_of_part = np.empty(len(part_codes), dtype=np.intp)
    whole_of_part[part_codes] = whole_codes
    return bool((whole_of_part[part_codes] == whole_codes).all())


def _in_order(by_label: dict[str, Any]) -> dict[str, Any]:
    levels = by_label.values()
    if levels and all(isinstance(level, bool) for level in levels):
        return {"False": False, "True": True}
    if not any(isinstance(level, str) for level in levels):
        with suppress(TypeError):
            return dict(sorted(by_label.items(), key=lambda item: item[1]))
    # Among text, or values that do not compare, every level is text.
    return {label: label for label in alphabetical(by_label)}


def _plain_levels(distinct: Any, dtype: Any) -> list[Any]:
    stored = getattr(dtype, "numpy_dtype", dtype)
    if stored in (np.float32, np.float16):
        return [_plain(level) for level in np.asarray(distinct, dtype=stored)]
    if dtype.kind in "iuf":
        return distinct.tolist()
    # NumPy's own tolist would turn dates into counts of nanoseconds.
    cells = distinct if dtype.kind in "mM" else distinct.tolist()
    return [cell.strip() if type(cell) is str else _plain(cell) for cell in cells]


def _code_of_value(code_of: Mapping[str, int], is_number: bool) -> dict[Any, int]:
    """Return the code of each value that just one of the labels spells."""
    values = [_value_of(label, is_number) for label in code_of]
    counts = Counter(values)
    pairs = zip(values, code_of.values(), strict=True)
    return {value: code for value, code in pairs if counts[value] == 1}


def _value_of(label: str, is_number: bool) -> tuple[str, ...]:
    """Return what all spellings of a level share. A stratum's label may join several levels."""
    return tuple(_spelled_value(part, is_number) for part in _BETWEEN_LEVELS.split(label))


def _spelled_value(label: str, is_number: bool) -> str:
    """Models from 0.1.0 label bytes as b'...', and some dates and durations in nanoseconds."""
    with suppress(ValueError, OverflowError, SyntaxError):
        if _DATE.fullmatch(label):
            return str(pd.Timestamp(label_of(pd.Timestamp(label))).value)
        if _DURATION.fullmatch(label):
            return str(pd.Timedelta(label.replace(", ", " +")).value)
        if _BYTES.fullmatch(label):
            return label_of(ast.literal_eval(label))
        # Read as a number, a code such as "02134" has lost its zeros.
        if is_number and label.isdecimal():
            return str(int(label))
        # As text, "1.10" is not "1.1".
        if _FRACTION.fullmatch(label) and (is_number or label == label_of(float(label))):
            number = float(label)
            return label_of(number if number.is_integer() else np.float32(number))
    return {"False": "0", "True": "1"}.get(label, label)
