"""Plots of predictions against what was observed: calibration, lift and residuals.

A table of bins has the columns `predicted`, `observed`, `lower`, `upper` and `share`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats
from penreg.report import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 20_000
_FEW_POINTS = 1000
# More curves leave no room for their intervals, or for a legend among them.
_FEW_CURVES = 4
_GUIDE_LINE: dict[str, Any] = {"color": drawing.GUIDE, "linestyle": ":", "linewidth": 1}


def _draw_bins(
    ax: Axes, x: Any, table: pd.DataFrame, number: int, has_intervals: bool = True
) -> Any:
    shade = drawing.colour(number)
    if has_intervals:
        ax.vlines(x, table["lower"], table["upper"], color=shade, linewidth=1, alpha=0.6)
    observed = drawing.finite_or_nan(table["observed"])
    marker = drawing.marker(number)
    return ax.plot(x, observed, color=shade, marker=marker, markersize=4.5, linewidth=1.2)[0]


def plot_calibration(
    tables: Mapping[str, pd.DataFrame], quantity: str, remark: str, *, ax: Axes | None = None
) -> Axes:
    """Plot what each bin observed against what was predicted for it."""
    are_few = len(tables) <= _FEW_CURVES
    size = (5.4, 5.4) if are_few else (8.0, 5.4)
    ax = drawing.labelled_axes(ax, f"Predicted {quantity}", f"Observed {quantity}", size)
    handles = [
        _draw_bins(ax, drawing.finite_or_nan(table["predicted"]), table, number, are_few)
        for number, table in enumerate(tables.values())
    ]
    ax.autoscale_view()
    ends = [*ax.get_xlim(), *ax.get_ylim()]
    span = (min(ends), max(ends))
    ax.plot(span, span, zorder=1, **_GUIDE_LINE)
    ax.set(xlim=span, ylim=span, aspect="equal")
    if not are_few:
        drawing.add_legend(ax, handles, list(tables), loc="upper left", bbox_to_anchor=(1.01, 1))
    elif len(tables) > 1:
        drawing.add_legend(ax, handles, list(tables), loc="best")
    drawing.add_remark(ax, remark)
    return ax


def plot_lift(table: pd.DataFrame, quantity: str, *, ax: Axes | None = None) -> Axes:
    """Plot what was observed and predicted in each bin, from the lowest predictions up."""
    from matplotlib.ticker import PercentFormatter

    ax = drawing.labelled_axes(ax, "Share of the weight, from the lowest prediction up", quantity)
    shares = table["share"].to_numpy()
    middles = np.cumsum(shares) - shares / 2
    predicted = drawing.finite_or_nan(table["predicted"])
    handles = [_draw_bins(ax, middles, table, 0)]
    handles += ax.plot(middles, predicted, "s--", color=drawing.colour(1), markersize=4)
    labels = ["observed", "predicted"]
    average = float(shares @ table["observed"].to_numpy())
    if np.isfinite(average):
        handles.append(ax.axhline(average, **_GUIDE_LINE))
        labels.append("average observed")
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    drawing.add_legend(ax, handles, labels, loc="upper left")
    if average > 0 and (table["observed"] >= 0).all():
        lift = table["observed"].iloc[-1] / average
        drawing.add_remark(ax, f"The highest {shares[-1]:.0%} has {lift:.3g} times the average")
    return ax


def plot_residuals(
    x: Floats,
    residuals: Floats,
    trend: pd.DataFrame,
    *,
    xlabel: str,
    ylabel: str,
    ax: Axes | None = None,
) -> Axes:
    """Plot each row's residual, and the mean of each bin."""
    ax = drawing.labelled_axes(ax, xlabel, ylabel)
    shown = np.arange(len(x))
    if len(x) > _MOST_POINTS:
        # Evenly through their order, so the largest on either side are among them.
        shown = np.argsort(residuals)[np.linspace(0, len(x) - 1, _MOST_POINTS).astype(int)]
        drawing.add_remark(ax, f"{_MOST_POINTS:,} of {len(x):,} rows are drawn; the means use all")
    are_few = len(shown) <= _FEW_POINTS
    points = ax.scatter(
        drawing.finite_or_nan(x[shown]),
        drawing.finite_or_nan(residuals[shown]),
        s=12 if are_few else 4,
        color=drawing.colour(0),
        alpha=0.45 if are_few else 0.2,
        linewidths=0,
        rasterized=not are_few,
    )
    ax.axhline(0, **_GUIDE_LINE)
    means = _draw_bins(ax, drawing.finite_or_nan(trend["predicted"]), trend, 1)
    place = "best" if are_few else "upper right"
    drawing.add_legend(ax, [points, means], ["row", "mean of a bin, with 95% interval"], loc=place)
    return ax
