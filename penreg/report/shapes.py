"""The tables of smooths, of their pairs and of steps."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from penreg.report.contents import largest_rows, rows_left_out
from penreg.report.table import Table

_MOST_SMOOTHS = 40
_MOST_PAIRS = 20


def smooth_table(frames: Mapping[str, pd.DataFrame]) -> Table:
    """Return each model's `shape`, `slope` and `range` by term, side by side."""
    ranges = np.column_stack([frame["range"] for frame in frames.values()])
    whole = pd.concat(frames, axis=1) if len(frames) > 1 else next(iter(frames.values()))
    footer = "The range is the highest effect less the lowest. A curve has no one slope."
    shown = np.arange(len(whole))
    if len(whole) > _MOST_SMOOTHS:
        ranked = largest_rows(ranges)
        shown = ranked[:_MOST_SMOOTHS]
        if hidden := rows_left_out(len(ranked) - len(shown), len(whole) - len(ranked)):
            footer += f" Not shown: {hidden}."
    return Table(whole, "Smooth terms", shown=shown, zeros_as_dots=True, footer=footer)


def pair_table(sizes: pd.DataFrame) -> Table:
    """Return the largest pairs, given a column of sizes for each model."""
    ranked = largest_rows(sizes.to_numpy())
    shown = ranked[:_MOST_PAIRS]
    footer = "The size is about the standard deviation of a pair's effect."
    if hidden := rows_left_out(len(ranked) - len(shown), len(sizes) - len(ranked)):
        footer += f" Not shown: {hidden}."
    frame = (
        pd.concat({"size": sizes}, axis=1)
        if sizes.shape[1] > 1
        else sizes.set_axis(["size"], axis=1)
    )
    return Table(frame, "Pairs", shown=shown, zeros_as_dots=True, footer=footer)


def steps_table(effects: pd.Series, ratio_name: str | None, caption: str) -> Table:
    frame = effects.to_frame("effect")
    headers = {}
    if ratio_name:
        with np.errstate(over="ignore"):
            frame[ratio_name] = np.exp(effects)
        headers[ratio_name] = ratio_name.replace("_", " ")
    return Table(frame, caption, shown=range(len(frame)), headers=headers)
