"""Plots of a few curves: cross-validated error, and any frame of lines."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Floats
from penreg.report import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_MOST_BANDS = 3
_MOST_LEGEND_ENTRIES = 24
# Multiples of the error at the first lambda.
_BLOWN_UP = 5
_SHOWN_IF_BLOWN_UP = 1.5
_MARGIN = 0.05


@dataclass(frozen=True)
class Curve:
    """A held-out measure and its standard error at each lambda."""

    label: str
    lambdas: Floats
    mean: Floats
    se: Floats


def plot_cv(
    curves: Sequence[Curve],
    *,
    measure: str,
    marks: Mapping[str, float],
    sizes: ArrayLike,
    size_label: str,
    train: Floats | None = None,
    perfect: float = 0.0,
    ax: Axes | None = None,
) -> Axes:
    """Plot held-out error, give or take one standard error, against log(lambda).

    `marks` gives lambdas to name. `sizes` and `train` belong to the first curve. `perfect` is the
    measure of predictions without error.
    """
    first_x = drawing.log_lambda(curves[0].lambdas)
    drawing.require_point(first_x)
    ax = drawing.labelled_axes(ax, drawing.LOG_LAMBDA, measure)
    if len(curves) == 1:
        handles = [_draw_error_bars(ax, curves[0])]
        labels = [curves[0].label or "held out"]
    else:
        handles = [
            _draw_banded(ax, curve, number, band=number == 0 or len(curves) <= _MOST_BANDS)
            for number, curve in enumerate(curves)
        ]
        labels = [curve.label for curve in curves]
    if train is not None:
        handles += ax.plot(
            first_x, drawing.finite_or_nan(train), color=drawing.colour(0), linestyle="--"
        )
        labels.append("training" if len(curves) == 1 else f"training, {labels[0]}")
    _cut_off_blow_ups(ax, curves[0], marks, train, perfect)
    drawing.add_marks(ax, {name: float(drawing.log_lambda(lam)) for name, lam in marks.items()})
    drawing.add_sizes(ax, first_x, sizes, size_label)
    if len(handles) > 1:
        drawing.add_legend(ax, handles, labels)
    return ax


def _cut_off_blow_ups(
    ax: Axes, curve: Curve, marks: Mapping[str, float], train: Floats | None, perfect: float
) -> None:
    """A model that predicts one row wildly would flatten all others into a line."""
    means = drawing.finite_or_nan(curve.mean)
    side = np.sign(means[0] - perfect)
    errors = side * (means - perfect)
    if not (errors > _BLOWN_UP * errors[0]).any():
        return
    worst = np.nanargmax(errors)
    # A measure of the user's own may be better where it is larger.
    if curve.lambdas[worst] in marks.values():
        return
    best = np.nanargmin(errors)
    of_training = errors[[best]] if train is None else side * (train - perfect)
    least = np.nanmin([errors[best], errors[best] - curve.se[best], *of_training])
    largest = _SHOWN_IF_BLOWN_UP * errors[0]
    shown = np.array([least - _MARGIN * (largest - least), largest])
    ax.set_ylim(*np.sort(perfect + side * shown))
    drawing.add_remark(ax, f"The curve leaves the plot, and reaches {means[worst]:.3g}.")


def _points(curve: Curve) -> tuple[Floats, Floats, Floats]:
    """Return x, the mean and its standard error, with NaN where there is nothing to draw."""
    x = drawing.log_lambda(curve.lambdas)
    mean = np.where(np.isnan(x), np.nan, drawing.finite_or_nan(curve.mean))
    return x, mean, drawing.finite_or_nan(curve.se)


def _draw_error_bars(ax: Axes, curve: Curve) -> Line2D:
    x, mean, se = _points(curve)
    ax.vlines(x, mean - se, mean + se, color=drawing.FAINT, linewidth=0.8)
    caps = np.concatenate([mean - se, mean + se])
    ax.plot(np.tile(x, 2), caps, "_", color=drawing.FAINT, markersize=3.5, markeredgewidth=0.8)
    return ax.plot(x, mean, "o", color=drawing.colour(1), markersize=3)[0]


def _draw_banded(ax: Axes, curve: Curve, number: int, *, band: bool) -> Line2D:
    x, mean, se = _points(curve)
    shade = drawing.colour(number)
    if band:
        ax.fill_between(x, mean - se, mean + se, color=shade, alpha=0.14, linewidth=0)
    width = 2.0 if number == 0 else 1.3
    return ax.plot(x, mean, color=shade, linewidth=width, marker="o" if len(x) == 1 else "")[0]


def plot_lines(
    frame: pd.DataFrame,
    *,
    xlabel: str,
    ylabel: str,
    log_x: bool = False,
    log_y: bool = False,
    dashed: Collection[Hashable] = (),
    colour_of: Mapping[Any, Hashable] | None = None,
    steps: bool = False,
    marks: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each column against the index.

    Columns that `colour_of` maps to one key share a colour. With `steps`, a value holds until the
    next x, as in a survival curve.
    """
    ax = drawing.labelled_axes(ax, xlabel, ylabel)
    if log_x:
        ax.set_xscale("log", nonpositive="mask")
    if log_y:
        ax.set_yscale("log", nonpositive="mask")
    x = drawing.finite_or_nan(frame.index)
    number_of_key: dict[Hashable, int] = {}
    handles = []
    for position, (name, values) in enumerate(frame.items()):
        key = ("shared", colour_of[name]) if colour_of and name in colour_of else position
        handles += ax.plot(
            x,
            drawing.finite_or_nan(values),
            color=drawing.colour(number_of_key.setdefault(key, len(number_of_key))),
            linestyle="--" if name in dashed else "-",
            drawstyle="steps-post" if steps else "default",
            marker="o" if len(x) == 1 else "",
        )
    drawing.add_marks(ax, {name: at for name, at in (marks or {}).items() if at > 0 or not log_x})
    # Once colours repeat, a legend no longer tells the lines apart.
    if 0 < len(handles) <= _MOST_LEGEND_ENTRIES and len(number_of_key) <= drawing.N_COLOURS:
        drawing.add_legend(ax, handles, list(frame.columns), ncols=1 + (len(handles) > 8))
    return ax
