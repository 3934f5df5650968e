"""Plots of a variable's effect: a curve, steps over bands, or a row for each level."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Floats
from penreg.report import drawing
from penreg.report.text import shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_PANEL_INCHES = (4.2, 3.1)
_PANELS_ACROSS = 3
_LONGEST_IN_A_PANEL = 22
_LONGEST_REMARK = 60
# Room for a number of seven digits.
_POINTS_PER_TICK = 60
# A level whose fixed effect predicts perfectly is as good as infinite.
_LARGEST_LOG_RATIO = 30
# Lines that coincide still show through one another.
_DASHES = ("-", "--", "-.", ":")


class Panel(NamedTuple):
    name: str
    #: "curve" for numbers or dates, "bands" for neighbouring intervals, or "levels" for text.
    kind: str
    values: list[Any]
    weights: Floats
    reference: int | None
    #: (lines, values), on the scale of the link.
    lines: Floats
    labels: list[str]
    legend_title: str | None
    #: Values that show where the training rows lie.
    marks: list[Any]
    remarks: list[str]


def plot_panel(panel: Panel, scale: str, *, is_ratio: bool, ax: Axes | None = None) -> Axes:
    size = (7.0, 4.6)
    if panel.kind == "levels":
        inches_per_row = min(0.16 + 0.06 * len(panel.lines), 0.4)
        size = (7.0, max(1.2 + inches_per_row * len(panel.values), 2.4))
    ax = drawing.labelled_axes(ax, "", "", size)
    _draw(ax, panel, scale, is_ratio, drawing.LONGEST_LABEL)
    return ax


def plot_panels(panels: Sequence[Panel], scale: str, *, is_ratio: bool, remark: str) -> Any:
    """Return an array of axes, on which the effects have one scale, so that they compare."""
    import matplotlib.pyplot as plt

    n_across = 2 if len(panels) == 4 else min(len(panels), _PANELS_ACROSS)
    n_down = math.ceil(len(panels) / n_across)
    width, height = _PANEL_INCHES
    figure = plt.figure(figsize=(width * n_across, height * n_down), layout="constrained")
    every_line = np.concatenate([panel.lines.ravel() for panel in panels])
    axes = np.empty(len(panels), dtype=object)
    for k, panel in enumerate(panels):
        axes[k] = figure.add_subplot(n_down, n_across, k + 1)
        _draw(axes[k], panel, scale, is_ratio, _LONGEST_IN_A_PANEL, every_line)
    if remark:
        figure.supxlabel(remark, fontsize="small", color=drawing.GUIDE)
    return axes


def _draw(
    ax: Axes, panel: Panel, scale: str, is_ratio: bool, longest: int, spanned: Floats | None = None
) -> None:
    """Draw one variable, on an axis of effects that holds its lines or else `spanned`."""
    lines = _heights(panel.lines, is_ratio)
    no_effect = float(is_ratio)
    guide: dict[str, Any] = {"color": drawing.GUIDE, "linewidth": 0.8, "zorder": 1}
    limits = _limits(panel.lines if spanned is None else spanned, is_ratio)
    ax.set_title(shorten(panel.name, longest + 12), fontsize="medium", **drawing.PLAIN)
    effect_axis: Axis
    if panel.kind == "levels":
        handles = _draw_levels(ax, panel, lines, no_effect, longest)
        ax.axvline(no_effect, **guide)
        ax.set(xscale="log" if is_ratio else "linear", xlim=limits)
        effect_axis = ax.xaxis
    else:
        draw = _draw_curves if panel.kind == "curve" else _draw_bands
        handles = draw(ax, panel, lines, no_effect)
        ax.axhline(no_effect, **guide)
        ax.set(yscale="log" if is_ratio else "linear", ylim=limits)
        effect_axis = ax.yaxis
    effect_axis.set_label_text(shorten(scale, longest + 12), **drawing.PLAIN)
    if is_ratio:
        drawing.tick_ratios(effect_axis, *limits)
    if any(panel.labels):
        drawing.add_legend(ax, handles, _told_apart(panel.labels, longest))
        legend = ax.get_legend()
        if legend is not None and panel.legend_title is not None:
            legend.set_title(shorten(panel.legend_title, longest))
            legend.get_title().set(fontsize="small", **drawing.PLAIN)
    if panel.remarks:
        # Names in a remark are text, and never mathematics.
        remarks = (shorten(remark, _LONGEST_REMARK).replace("$", r"\$") for remark in panel.remarks)
        drawing.add_remark(ax, "\n".join(remarks))


def _told_apart(names: list[str], longest: int) -> list[str]:
    """Shorten names, but by less if two would then read the same."""
    for length in range(longest, 2 * longest):
        shortened = [shorten(name, length) for name in names]
        if len(set(shortened)) == len(names):
            break
    return shortened


def _heights(effects: Floats, is_ratio: bool) -> Floats:
    effects = drawing.finite_or_nan(effects)
    if not is_ratio:
        return effects
    return np.exp(np.clip(effects, -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO))


def _limits(effects: Floats, is_ratio: bool) -> tuple[float, float]:
    effects = effects[np.isfinite(effects)]
    low = effects.min(initial=0)
    high = effects.max(initial=0)
    margin = 0.08 * (high - low) or 0.1
    ends = _heights(np.array([low - margin, high + margin]), is_ratio)
    return float(ends[0]), float(ends[1])


def _positions(ax: Axes, values: list[Any]) -> Any:
    """Return numbers or dates as they are, and durations in days."""
    index = pd.Index(values)
    if isinstance(index, pd.TimedeltaIndex):
        ax.set_xlabel("Days")
        return (index / pd.Timedelta(days=1)).to_numpy()
    return index.to_numpy()


def _draw_curves(ax: Axes, panel: Panel, lines: Floats, no_effect: float) -> list[Any]:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    x = _positions(ax, panel.values)
    handles = []
    for number, line in enumerate(lines):
        is_defined = ~np.isnan(line)
        dashes = _DASHES[number % len(_DASHES)]
        handles += ax.plot(x[is_defined], line[is_defined], dashes, color=drawing.colour(number))
    _mark_reference(ax, x[panel.reference], no_effect)
    marks = _positions(ax, panel.marks)
    along_bottom = ax.get_xaxis_transform()
    ax.vlines(marks, 0, 0.03, color=drawing.GUIDE, linewidth=0.8, transform=along_bottom)
    if x.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        _space_ticks(ax)
    return handles


def _draw_bands(ax: Axes, panel: Panel, lines: Floats, no_effect: float) -> list[Any]:
    """Draw steps, over a bar for each band's weight. An open band is as wide as its neighbour."""
    edges = np.array([panel.values[0].left, *(band.right for band in panel.values)])
    if np.isinf(edges[0]):
        edges[0] = 2 * edges[1] - edges[2]
    if np.isinf(edges[-1]):
        edges[-1] = 2 * edges[-2] - edges[-3]
    handles = [
        ax.stairs(line, edges, baseline=None, color=drawing.colour(number), linewidth=1.5)
        for number, line in enumerate(lines)
    ]
    middles = (edges[:-1] + edges[1:]) / 2
    _mark_reference(ax, middles[panel.reference], no_effect)
    if not np.isnan(panel.weights).any():
        heights = 0.12 * panel.weights / panel.weights.max()
        style: dict[str, Any] = {"color": drawing.FAINT, "alpha": 0.5, "ec": "white", "zorder": 0}
        ax.bar(middles, heights, np.diff(edges), transform=ax.get_xaxis_transform(), **style)
    ax.set_xlim(edges[0], edges[-1])
    _space_ticks(ax)
    return handles


def _space_ticks(ax: Axes) -> None:
    n_intervals = drawing.size_in_points(ax)[0] // _POINTS_PER_TICK
    ax.locator_params(axis="x", nbins=max(int(n_intervals), 2))


def _mark_reference(ax: Axes, x: Any, y: float) -> None:
    ax.plot([x], [y], "o", markersize=5, color=drawing.GUIDE, markerfacecolor="white", zorder=4)


def _draw_levels(
    ax: Axes, panel: Panel, lines: Floats, no_effect: float, longest: int
) -> list[Any]:
    """Draw a row for each level, with its weight at the right."""
    rows = np.arange(len(panel.values))
    is_other = rows != panel.reference
    handles = []
    for number, line in enumerate(lines):
        y = rows + 0.7 * ((number + 0.5) / len(lines) - 0.5)
        shade = drawing.colour(number)
        ax.hlines(y, no_effect, line, color=shade, linewidth=1.2 if len(lines) == 1 else 0.6)
        size = 5 if len(lines) == 1 else 3.5
        handles += ax.plot(
            line[is_other], y[is_other], drawing.marker(number), color=shade, markersize=size
        )
    if panel.reference is not None:
        _mark_reference(ax, no_effect, panel.reference)
    if len(lines) > 1:
        for row in rows[1::2]:
            ax.axhspan(row - 0.5, row + 0.5, color=drawing.FAINT, alpha=0.15, lw=0, zorder=0)
    ax.set_yticks(rows, _told_apart(panel.values, longest), fontsize="small", **drawing.PLAIN)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=4)
    if not np.isnan(panel.weights).any():
        # The default identity is a lambda, which would stop the figure from pickling.
        right = ax.secondary_yaxis("right", functions=(np.asarray, np.asarray))
        weights = [f"{w:,.0f}" if w >= 100 else f"{w:.3g}" for w in panel.weights]
        right.set_yticks(rows, weights, fontsize="x-small", color=drawing.GUIDE)
        right.tick_params(length=0)
        right.set_ylabel("Weight", fontsize="x-small", color=drawing.GUIDE)
    return handles
