"""Plots with a row for each coefficient: values side by side, and intervals."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Mask
from penreg.report import drawing
from penreg.report.contents import largest_rows, rows_left_out
from penreg.report.text import shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PAGE_INCHES = 7.0
_NAME_INCHES = 0.16
_FARTHEST_LOG = 30.0


def plot_coefficients(
    frame: pd.DataFrame, *, xlabel: str, most: int = 30, ax: Axes | None = None
) -> Axes:
    """Plot a row per name, with the columns (models or outputs) side by side. Zeros are hollow.

    Of more than `most` rows, the largest nonzero ones are shown, largest first.
    """
    from matplotlib.lines import Line2D

    values = drawing.finite_or_nan(frame)
    rows = np.arange(len(frame))
    remark = ""
    if len(frame) > most:
        ranked = largest_rows(values)
        rows = ranked[:most]
        remark = f"Not shown: {rows_left_out(len(ranked) - len(rows), len(frame) - len(ranked))}."
    n_columns = frame.shape[1]
    ax = _row_axes(ax, frame.index[rows], xlabel, remark, 0.14 + 0.07 * min(n_columns, 5))
    handles = []
    for number in range(n_columns):
        x = values[rows, number]
        y = np.arange(len(rows)) + 0.75 * ((number + 0.5) / n_columns - 0.5)
        ax.hlines(y, 0, x, color=drawing.colour(number), linewidth=1.2)
        _draw_points(ax, x, y, x != 0, number, area=26 if n_columns == 1 else 15)
        handles.append(
            Line2D([], [], color=drawing.colour(number), marker=drawing.marker(number), ms=4)
        )
    if n_columns > 1:
        for row in range(1, len(rows), 2):
            ax.axhspan(row - 0.5, row + 0.5, color=drawing.FAINT, alpha=0.15, lw=0, zorder=0)
        drawing.add_legend(ax, handles, list(frame.columns))
    return ax


def plot_intervals(
    frame: pd.DataFrame,
    *,
    xlabel: str,
    most: int = 30,
    always: Collection[str] = (),
    are_logs: bool = False,
    remark: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Plot `estimate` from `lower` to `upper`, filled where the interval excludes no effect.

    Of more than `most` rows, those in `always` are shown, and the clearest. Values that `are_logs`
    are shown as ratios, on a log axis.
    """
    is_kept = frame.index.isin(always)
    most = max(most, int(is_kept.sum()))
    if len(frame) > most:
        which = "the forced-in and the clearest" if is_kept.any() else "the clearest"
        remark = f"Showing {most:,} of {len(frame):,} rows: {which}. {remark}".strip()
        strength = (frame["estimate"].abs() / (frame["upper"] - frame["lower"])).to_numpy(float)
        frame = frame.iloc[np.argsort(-np.where(is_kept, np.inf, strength), kind="stable")[:most]]
    values = frame[["estimate", "lower", "upper"]].to_numpy(float, copy=True).T
    is_clear = (values[1] > 0) | (values[2] < 0)
    if are_logs:
        # An interval can be cut short, but a point would then be in the wrong place.
        values[0, np.abs(values[0]) > _FARTHEST_LOG] = np.nan
        values = np.exp(values.clip(-_FARTHEST_LOG, _FARTHEST_LOG))
    estimate, lower, upper = values
    ax = _row_axes(ax, frame.index, xlabel, remark, 0.22, no_effect=1.0 if are_logs else 0.0)
    if are_logs:
        ax.set_xscale("log")
    y = np.arange(len(frame), dtype=float)
    _draw_points(ax, drawing.finite_or_nan(estimate), y, is_clear, 0, area=26)
    ends = np.concatenate([lower, upper])
    ax.update_datalim(np.column_stack([ends, np.tile(y, 2)])[np.isfinite(ends)])
    ax.autoscale_view()
    # An unbounded interval runs to the edge of the plot.
    left, right = ax.set_xlim(ax.get_xlim())
    if are_logs:
        drawing.tick_ratios(ax.xaxis, left, right, most_if_even=9)
    ax.hlines(y, np.maximum(lower, left), np.minimum(upper, right), color=drawing.colour(0))
    return ax


def _row_axes(
    ax: Axes | None,
    names: pd.Index,
    xlabel: str,
    remark: str,
    inches_per_row: float,
    no_effect: float = 0.0,
) -> Axes:
    # Rows close up to fit a page, for as long as their names stay apart.
    height = max(min(inches_per_row * len(names), _PAGE_INCHES), _NAME_INCHES * len(names))
    ax = drawing.labelled_axes(ax, xlabel, "", (7.0, max(1.0 + height, 2.4)))
    ax.axvline(no_effect, color=drawing.GUIDE, linewidth=0.8, zorder=1)
    labels = [shorten(name, drawing.LONGEST_LABEL) for name in names]
    ax.set_yticks(range(len(names)), labels, fontsize="small", **drawing.PLAIN)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    if remark:
        drawing.add_remark(ax, remark)
    return ax


def _draw_points(ax: Axes, x: Floats, y: Floats, filled: Mask, number: int, area: float) -> None:
    shade = drawing.colour(number)
    ax.scatter(
        x,
        y,
        s=area,
        marker=drawing.marker(number),
        facecolors=[shade if solid else "white" for solid in filled],
        edgecolors=shade,
        linewidths=0.8,
        zorder=3,
    )
