"""Plots with a curve for each column: coefficient paths and selection frequencies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Floats, Indices, Mask
from penreg.report import drawing
from penreg.report.end_labels import add_end_labels, label_capacity

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More curves than this merge into a blot, and are slow to draw and large to save.
_MOST_CURVES = 500
_MARK_ROWS = 3
_MARK_ROW_POINTS = 12


def plot_path(
    x: ArrayLike,
    coefficients: Floats,
    names: Sequence[str],
    sizes: ArrayLike,
    *,
    xlabel: str,
    ylabel: str,
    size_label: str,
    marks: Mapping[str, float] | None = None,
    numbers: Indices | None = None,
    highlight: Mask | None = None,
    max_labels: int = 15,
    title: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot `coefficients`, of shape (len(x), curves), with the least penalized point last.

    The largest curves are coloured and named, or else those in the mask `highlight`; the others
    are grey. Points whose x is not finite, such as log(0), are left out.

    `numbers` places the curves among all of the model's coefficients, which `highlight` covers.
    Colours go by them, so that a coefficient has the same one in other plots.
    """
    positions = np.asarray(x, dtype=float)
    placed = _placed(positions)
    values = np.asarray(coefficients, dtype=float)[placed]
    peaks = np.maximum(values.max(axis=0), -values.min(axis=0))
    ax = drawing.labelled_axes(ax, xlabel, ylabel)
    _draw_level(ax, positions[placed], 0, color=drawing.GUIDE, linewidth=0.6, zorder=1)
    _add_marks_above(ax, positions[placed], values, marks or {})
    _draw_curves(ax, positions[placed], values, peaks, names, highlight, max_labels, numbers)
    drawing.add_sizes(ax, positions, sizes, size_label)
    if title:
        ax.set_title(title, **drawing.PLAIN)
    return ax


def plot_stability(
    lambdas: ArrayLike,
    frequencies: Floats,
    names: Sequence[str],
    threshold: float,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot selection frequencies, (lambdas, terms), and name the terms that reach `threshold`."""
    positions = drawing.log_lambda(lambdas)
    placed = _placed(positions)
    values = np.asarray(frequencies, dtype=float)
    peaks = values.max(axis=0)
    ax = drawing.labelled_axes(ax, drawing.LOG_LAMBDA, "Selection frequency")
    ax.set_ylim(-0.03, 1.03)
    _draw_curves(ax, positions[placed], values[placed], peaks, names, peaks >= threshold, 20)
    _draw_level(ax, positions[placed], threshold, color="black", linestyle="--", linewidth=0.9)
    ax.annotate(
        f"threshold {threshold:.3g}",
        (1, threshold),
        xycoords=ax.get_yaxis_transform(),
        xytext=(4, 0),
        textcoords="offset points",
        rotation=90,
        va="center",
        fontsize="small",
    )
    return ax


def _draw_level(ax: Axes, x: Floats, level: float, **style: Any) -> None:
    """Draw a horizontal line that stops with the curves, so that it strikes through no name."""
    ax.plot([x.min(), x.max()], [level, level], marker="_" if len(x) == 1 else "", **style)


def _add_marks_above(ax: Axes, x: Floats, values: Floats, marks: Mapping[str, float]) -> None:
    """Draw a vertical line at each mark, and name it in room that is made above the curves."""
    lines = drawing.mark_lines(ax, marks)
    for number, (at, label) in enumerate(lines):
        # Names point away from each other, unless that would take them over the edge.
        turn = 0.5 if len(lines) == 1 else 0.75 if number else 0.25
        on_left = at > x.min() + turn * np.ptp(x)
        ax.annotate(
            label,
            (at, 1),
            xycoords=ax.get_xaxis_transform(),
            xytext=(-3 if on_left else 3, -3 - _MARK_ROW_POINTS * (number % _MARK_ROWS)),
            textcoords="offset points",
            ha="right" if on_left else "left",
            va="top",
            fontsize="small",
            color=drawing.GUIDE,
            bbox={"facecolor": ax.get_facecolor(), "edgecolor": "none", "pad": 0.5},
            **drawing.PLAIN,
        )
    share = _MARK_ROW_POINTS * min(len(lines), _MARK_ROWS) / drawing.size_in_points(ax)[1]
    low, high = values.min(initial=0), values.max(initial=0)
    ax.update_datalim([(x[0], low + (high - low) / (1 - min(share, 0.5)))])


def _placed(x: Floats) -> slice | Mask:
    """Select the points with a finite x; as a slice if that is all, which copies nothing."""
    drawing.require_point(x)
    finite = np.isfinite(x)
    return slice(None) if finite.all() else finite


def _draw_curves(
    ax: Axes,
    x: Floats,
    values: Floats,
    peaks: Floats,
    names: Sequence[str],
    highlight: Mask | None,
    max_labels: int,
    numbers: Indices | None = None,
) -> None:
    """Draw the curves that matter most in colour, more in grey, and a band for any others."""
    numbers = np.arange(len(peaks)) if numbers is None else numbers
    favoured = np.zeros(len(peaks), bool) if highlight is None else highlight[numbers]
    candidates = np.flatnonzero((peaks > 0) | favoured)
    ranked = candidates[np.argsort(-peaks[candidates])]
    ranked = np.concatenate([ranked[favoured[ranked]], ranked[~favoured[ranked]]])
    drawn = ranked[:_MOST_CURVES]
    n_named = max(min(max_labels, label_capacity(ax)), 0)
    if highlight is not None:
        n_coloured = int(favoured[drawn].sum())
    else:
        n_coloured = len(drawn[: max(n_named, drawing.N_COLOURS)])
    coloured = numbers[drawn[:n_coloured]]
    colour_of = drawing.distinct_colours(coloured if highlight is None else highlight.nonzero()[0])
    colours = [colour_of[number] for number in coloured.tolist()]
    if len(ranked) > len(drawn):
        _draw_band(ax, x, values, ranked[len(drawn) :])
    grey = values[:, drawn[n_coloured:]]
    _draw_lines(ax, x, grey, [drawing.FAINT], linewidth=0.7, zorder=1.5)
    _draw_lines(ax, x, values[:, drawn[:n_coloured]][:, ::-1], colours[::-1], 1.5, zorder=2)
    ax.update_datalim([(x.min(), 0), (x.max(), 0)])
    ax.autoscale_view()
    named = drawn[: min(n_named, n_coloured)]
    add_end_labels(ax, x, values[-1, named], [names[at] for at in named], colours[: len(named)])


def _draw_lines(
    ax: Axes, x: Floats, values: Floats, colours: list[str], linewidth: float, zorder: float
) -> None:
    from matplotlib.collections import LineCollection

    if not values.size:
        return
    if len(x) == 1:
        ax.scatter(np.repeat(x, values.size), values[0], s=14, color=colours, zorder=zorder)
        return
    lines = list(np.stack(np.broadcast_arrays(x, values.T), axis=-1))
    ax.add_collection(LineCollection(lines, colors=colours, linewidths=linewidth, zorder=zorder))


def _draw_band(ax: Axes, x: Floats, values: Floats, others: Indices) -> None:
    inside = np.zeros(values.shape[1], bool)
    inside[others] = True
    low = values.min(axis=1, where=inside, initial=np.inf)
    high = values.max(axis=1, where=inside, initial=-np.inf)
    ax.fill_between(x, low, high, color=drawing.FAINT, alpha=0.5, linewidth=0, zorder=0.5)
    drawing.add_remark(ax, f"The grey band spans {len(others):,} more curves.")
