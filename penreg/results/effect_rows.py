"""A frame from `effects()` as columns of `penreg.table`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.report.side_by_side import REFERENCE, Entry, rows_of

# Of the values at which effects are given. More are used where that tells them apart.
_FEWEST_DIGITS = 5
_MOST_DIGITS = 17
# Sums of the same jumps can differ by this.
_ROUNDING = 1e-12
# By whether an interval holds its left end and its right.
_CLOSED: dict[tuple[bool, bool], Any] = {
    (False, False): "neither",
    (True, False): "left",
    (False, True): "right",
    (True, True): "both",
}


def are_effects(result: Any) -> bool:
    return isinstance(result, pd.DataFrame) and {"variable", "value", "effect"} <= set(result)


def entries_of_effects(frame: pd.DataFrame) -> list[Entry]:
    if "output" in frame:
        return [
            replace(entries_of_effects(part.drop(columns="output"))[0], output=str(output))
            for output, part in frame.groupby("output", sort=False)
        ]
    for digits in range(_FEWEST_DIGITS, _MOST_DIGITS + 1):
        names = [_name(row, digits) for row in frame.to_dict("records")]
        if len(set(names)) == len(names):
            break
    words = np.where(frame.get("reference", False), REFERENCE, "")
    rows = rows_of(frame["effect"].set_axis(names), word=words)
    ratio_name = next((name for name in frame.columns if str(name).endswith("_ratio")), None)
    return [Entry({}, rows, ratio_name=ratio_name)]


def with_bands_merged(frame: pd.DataFrame) -> pd.DataFrame:
    """Give neighbouring bands with one effect one row, unless outputs or partners repeat them."""
    if "output" in frame:
        return frame
    interacting = set(frame.dropna(subset="by")["variable"]) if "by" in frame else set()
    rows: list[dict[Any, Any]] = []
    for row in frame.to_dict("records"):
        if not rows or row["variable"] in interacting or not _continues(rows[-1], row):
            rows.append(row)
            continue
        last = rows[-1]
        closed = _CLOSED[last["value"].closed_left, row["value"].closed_right]
        last["value"] = pd.Interval(last["value"].left, row["value"].right, closed)
        if row.get("reference"):
            last["reference"] = True
    return pd.DataFrame(rows, columns=frame.columns)


def _continues(last: Mapping[Any, Any], row: Mapping[Any, Any]) -> bool:
    is_level = abs(last["effect"] - row["effect"]) <= _ROUNDING
    if last["variable"] != row["variable"] or not is_level:
        return False
    are_bands = isinstance(last["value"], pd.Interval) and isinstance(row["value"], pd.Interval)
    return are_bands and last["value"].right == row["value"].left


def _name(row: Mapping[Any, Any], digits: int) -> str:
    """Name the row as a coefficient would be, so that `labels` and `terms` read it."""
    name = _at_value(row["variable"], row["value"], digits)
    if pd.isna(row.get("by")):
        return name
    return f"{name}:{_at_value(row['by'], row['by_value'], digits)}"


def _at_value(variable: str, value: Any, digits: int) -> str:
    return variable if pd.isna(value) else f"{variable}[{_text(value, digits)}]"


def _text(value: Any, digits: int) -> str:
    if isinstance(value, pd.Interval):
        opening = "[" if value.closed_left else "("
        closing = "]" if value.closed_right else ")"
        return f"{opening}{_text(value.left, digits)},{_text(value.right, digits)}{closing}"
    if not isinstance(value, float):
        return str(value)
    is_long = abs(value) >= 10**digits
    return f"{value:.0f}" if is_long else f"{value:.{digits}g}"
