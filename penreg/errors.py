"""The exception and warning that users catch, and the wording that their messages share."""

import datetime
import difflib
import math
import numbers
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

import numpy as np

_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
HOLDS_DURATIONS = (
    "holds durations, but needs numbers. Choose a unit: for days, divide by pd.Timedelta(days=1)."
)
# The share of letters that a name has in common with its misspelling.
_LEAST_LIKENESS = 0.75


class PenregError(ValueError):
    """Input that penreg cannot use. The message names the cause and the remedy."""


class PenregWarning(UserWarning):
    """Something about a result that its user should know."""


def warn(message: str) -> None:
    """Issue a `PenregWarning` that points at the user's own line."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PenregWarning, stacklevel=level)


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for a known name that `name` may be a slip for, or else ""."""
    typed = str(name).casefold()
    by_folded_case = {candidate.casefold(): candidate for candidate in known}
    for candidate in difflib.get_close_matches(typed, by_folded_case):
        if _is_slip(typed, candidate):
            return f" Did you mean {by_folded_case[candidate]!r}?"
    return ""


def _is_slip(typed: str, meant: str) -> bool:
    """Say whether two similar names are close. In three letters, a wrong one makes a new word."""
    is_reordered = sorted(typed) == sorted(meant)
    is_extended = typed.startswith(meant) or meant.startswith(typed)
    is_off_by_one = is_extended and abs(len(typed) - len(meant)) == 1
    is_alike = difflib.SequenceMatcher(None, typed, meant).ratio() >= _LEAST_LIKENESS
    return is_reordered or is_off_by_one or is_alike


def _shown(item: object) -> str:
    if isinstance(item, str):
        return repr(str(item))
    # Digits are kept where they are all that tells a value from a whole number.
    is_long = isinstance(item, float) and len(str(item)) > 12 and "." in f"{item:.6g}"
    return f"{item:.6g}" if is_long else str(item)


def listing(items: Iterable[object], most: int = 5) -> str:
    """Return the first few items as text: "'a', 'b' and 3 more"."""
    everything = list(items)
    shown = ", ".join(map(_shown, everything[:most]))
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most:,} more"


def require_choice(argument: str, value: object, choices: Sequence[str]) -> None:
    """Raise unless `value` is one of the names that `argument` takes."""
    if not (isinstance(value, str) and value in choices):
        raise PenregError(
            f"{argument} must be one of {listing(choices, len(choices))}, not {value!r}."
        )


def _refuse_duration(argument: str, value: Any) -> None:
    """NumPy counts its durations among the integers."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        raise PenregError(f"{argument} {HOLDS_DURATIONS}")


def require_count(argument: str, value: Any, least: int) -> None:
    _refuse_duration(argument, value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise PenregError(f"{argument} must be a whole number of at least {least}, not {value!r}.")


def require_number(argument: str, value: Any, low: float, high: float, hint: str = "") -> float:
    """Return `value` as a float, which must be finite and within the limits."""
    _refuse_duration(argument, value)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and math.isfinite(value)):
        span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise PenregError(f"{argument} must be a number {span}, not {value!r}. {hint}".strip())
    return float(value)
