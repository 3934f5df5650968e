"""The values in a saved model: checked entries, and labels that keep their type."""

import datetime
import math
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from penreg.arrays import Floats
from penreg.errors import PenregError


def damaged(place: str) -> NoReturn:
    raise PenregError(f"The saved model is damaged: {place} is not valid. Save it again.")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


class Entries:
    """A JSON object. Each method returns one entry, or raises with its place in the file."""

    def __init__(self, saved: Any, place: str = "") -> None:
        if not isinstance(saved, dict):
            damaged(f"its entry {place.rstrip('.')!r}")
        self.saved, self._place = saved, place

    def require(self, key: str, holds: Any) -> None:
        if not holds:
            damaged(f"its entry {self._place + key!r}")

    def of_type(self, key: str, *types: type) -> Any:
        self.require(key, key in self.saved and type(self.saved[key]) in types)
        return self.saved[key]

    def is_null(self, key: str) -> bool:
        self.require(key, key in self.saved)
        return self.saved[key] is None

    def part(self, key: str) -> "Entries":
        return Entries(self.saved.get(key), f"{self._place}{key}.")

    def parts(self, key: str) -> list["Entries"]:
        items = enumerate(self.of_type(key, list))
        return [Entries(item, f"{self._place}{key}[{k}].") for k, item in items]

    def list_of(self, key: str, kind: type) -> list[Any]:
        items = self.of_type(key, list)
        self.require(key, all(type(item) is kind for item in items))
        return items

    def number(self, key: str, low: float = -math.inf, high: float = math.inf) -> float:
        value: Any = self.saved.get(key)
        self.require(key, _is_number(value) and low <= value <= high)
        return float(value)

    def count(self, key: str, low: int, high: float = math.inf) -> int:
        self.require(key, low <= self.of_type(key, int) <= high)
        return self.saved[key]

    def numbers(self, key: str, length: int | None = None, low: float = -math.inf) -> Floats:
        items = self.of_type(key, list)
        self.require(key, length in (None, len(items)))
        self.require(key, all(_is_number(item) and item >= low for item in items))
        return np.array(items, dtype=float)

    def label(self, key: str) -> Any:
        try:
            return None if self.is_null(key) else _read_label(self.saved[key])
        except (ValueError, TypeError, OverflowError):
            damaged(f"its entry {self._place + key!r}")

    def labels(self, key: str) -> tuple[Any, ...] | None:
        if self.is_null(key):
            return None
        try:
            labels = tuple(map(_read_label, self.of_type(key, list)))
        except (ValueError, TypeError, OverflowError):
            labels = ()
        self.require(key, 0 < len(labels) == len(set(labels)))
        return labels


def write_labels(labels: Iterable[Any] | None) -> list[Any] | None:
    return None if labels is None else [write_label(label) for label in labels]


def write_label(label: Any) -> Any:
    match label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label:
        case float(number) if math.isinf(number):
            return {"infinity": 1 if number > 0 else -1}
        case plain if type(plain) in (str, bool, int, float):
            return plain
        case tuple(items):
            return {"tuple": write_labels(items)}
        case pd.Interval():
            return {"interval": write_labels([label.left, label.right]), "closed": label.closed}
        case datetime.datetime():
            return {"timestamp": label.isoformat()}
        case datetime.date():
            return {"date": label.isoformat()}
    raise PenregError(
        f"The label {label!r} is a {type(label).__name__}, which a saved model cannot hold. Make "
        "the labels text or numbers, as with .astype(str), and fit again."
    )


def _read_label(saved: Any) -> Any:
    match saved:
        case str() | int():
            return saved
        case float() if math.isfinite(saved):
            return saved
        case {"infinity": 1 | -1 as sign}:
            return sign * math.inf
        case {"tuple": list(items)}:
            return tuple(map(_read_label, items))
        case {"interval": [left, right], "closed": str(closed)}:
            return pd.Interval(_read_label(left), _read_label(right), closed)
        case {"timestamp": str(text)}:
            # pandas alone would also read "now" and "", and Python alone would drop nanoseconds.
            datetime.datetime.fromisoformat(text)
            return pd.Timestamp(text)
        case {"date": str(text)}:
            return datetime.date.fromisoformat(text)
    raise ValueError(saved)
