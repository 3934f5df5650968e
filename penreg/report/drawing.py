"""What every plot shares: the axes, the colours, and text that is never read as markup."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError
from penreg.report.text import shorten

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
# Ratios within the first factor of one another are ticked evenly, and beyond the second by tens.
_NARROW_RATIOS = 6
_WIDE_RATIOS = 300
LOG_LAMBDA = "log(λ)"
LONGEST_LABEL = 36
FAINT = "#b8b8b8"
GUIDE = "#666666"
# Dark enough to read as text, and none is grey, which stands for "the others".
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#aa4499", "#c98a00", "#332288"),
    *("#3fa0d8", "#882255", "#7a8a1e", "#e0607e", "#8c564b", "#11633a"),
)
_MARKERS = "os^DvPX"
N_COLOURS = len(_COLOURS)


def colour(number: int) -> str:
    return _COLOURS[number % N_COLOURS]


def distinct_colours(numbers: Indices) -> dict[int, str]:
    """Return each number's colour. One whose own is taken gets an unused one, while any last."""
    shades = numbers % N_COLOURS
    unused = np.setdiff1d(np.arange(N_COLOURS), shades)
    repeats = np.flatnonzero(pd.Index(shades).duplicated())[: len(unused)]
    shades[repeats] = unused[: len(repeats)]
    return dict(zip(numbers.tolist(), map(colour, shades.tolist()), strict=True))


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def labelled_axes(
    ax: Axes | None, xlabel: str, ylabel: str, size: tuple[float, float] = (7.0, 4.6)
) -> Axes:
    """Label the user's axes, or those of a new figure of `size` inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.set_xlabel(shorten(xlabel, 80), **PLAIN)
    ax.set_ylabel(shorten(ylabel, 60), **PLAIN)
    return ax


def finite_or_nan(values: ArrayLike) -> Floats:
    """Return floats with NaN for infinities. Matplotlib leaves a gap at a NaN."""
    numbers = np.asarray(values, dtype=float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def require_point(x: Floats) -> None:
    if not np.isfinite(x).any():
        raise PenregError(
            "There is no point to plot: lambda = 0 has no logarithm. A plot needs predictors and "
            "positive lambdas."
        )


def log_lambda(lambdas: ArrayLike) -> Floats:
    """Return log(lambda), with NaN for a lambda of 0, which has no place on that axis."""
    with np.errstate(divide="ignore"):
        return finite_or_nan(np.log(np.asarray(lambdas, dtype=float)))


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[object], **place: Any) -> None:
    # Labels are set afterwards, since matplotlib hides one that starts with an underscore.
    legend = ax.legend(
        handles, ["-"] * len(handles), fontsize="small", framealpha=0.85, edgecolor="none", **place
    )
    for entry, label in zip(legend.get_texts(), labels, strict=True):
        entry.set(text=shorten(label, LONGEST_LABEL), **PLAIN)


def add_remark(ax: Axes, remark: str) -> None:
    """Say under the x label what the plot leaves out."""
    ax.annotate(
        remark,
        (0.5, 0),
        xycoords=ax.xaxis.label,
        xytext=(0, -4),
        textcoords="offset points",
        ha="center",
        va="top",
        fontsize="x-small",
        color=GUIDE,
    )


def mark_lines(ax: Axes, marks: Mapping[str, float]) -> list[tuple[float, str]]:
    """Draw a vertical line at each x, and return them from the left, each with all its names."""
    labels_at: dict[float, list[str]] = {}
    for label, x in marks.items():
        if np.isfinite(x):
            labels_at.setdefault(float(x), []).append(shorten(label, LONGEST_LABEL))
    for x in labels_at:
        ax.axvline(x, color=GUIDE, linestyle=":", linewidth=1)
    return [(x, " = ".join(labels_at[x])) for x in sorted(labels_at)]


def add_marks(ax: Axes, marks: Mapping[str, float]) -> None:
    """Draw a vertical line at each x, with its name along it."""
    for number, (x, label) in enumerate(mark_lines(ax, marks)):
        # Neighbours write on opposite sides, then at opposite ends, so close lines stay legible.
        on_left, at_top = number % 2 == 0, number % 4 < 2
        ax.annotate(
            label,
            (x, float(at_top)),
            xycoords=ax.get_xaxis_transform(),
            xytext=(-2 if on_left else 3, -4 if at_top else 4),
            textcoords="offset points",
            rotation=90,
            ha="right" if on_left else "left",
            va="top" if at_top else "bottom",
            fontsize="small",
            color=GUIDE,
            **PLAIN,
        )


def add_sizes(ax: Axes, x: Floats, sizes: ArrayLike, label: str) -> None:
    """Write the model's size along the top, at the last point and others far enough apart.

    Call this once the x limits are final.
    """
    counts = np.asarray(sizes)
    placed = np.flatnonzero(np.isfinite(x))
    room = (len(f"{counts.max(initial=0):.0f}") + 4) * 6.0
    gap = np.ptp(ax.get_xlim()) * room / size_in_points(ax)[0]
    chosen: list[int] = []
    for point in placed[::-1]:
        if np.all(np.abs(x[chosen] - x[point]) >= gap):
            chosen.append(point)
    # The default identity is a lambda, which would stop the figure from pickling.
    top = ax.secondary_xaxis("top", functions=(np.asarray, np.asarray))
    top.set_xticks(x[chosen], [f"{count:.0f}" for count in counts[chosen]])
    top.tick_params(labelsize="small", length=2)
    top.set_xlabel(label, fontsize="small")


def size_in_points(ax: Axes) -> Floats:
    """Return the width and height of the axes."""
    return np.asarray(ax.bbox.size) * 72 / ax.figure.dpi


def tick_ratios(axis: Axis, low: float, high: float, most_if_even: int = 5) -> None:
    from matplotlib import ticker

    if high / low < _NARROW_RATIOS:
        axis.set_major_locator(ticker.MaxNLocator(most_if_even, steps=[1, 2, 5, 10]))
    else:
        multiples = (1.0, 2.0, 5.0) if high / low < _WIDE_RATIOS else (1.0,)
        axis.set_major_locator(ticker.LogLocator(subs=multiples, numticks=9))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())
