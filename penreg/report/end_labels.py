"""Names at the ends of curves, moved apart so that none overlaps another."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from penreg.arrays import Floats
from penreg.report.drawing import LONGEST_LABEL, PLAIN, size_in_points
from penreg.report.text import shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.transforms import Transform

_LEADER_POINTS = 16
_LINE_SPACING = 1.3


def label_capacity(ax: Axes) -> int:
    """Return how many labels fit above each other, allowing for a layout that shrinks the axes."""
    return int(0.8 * size_in_points(ax)[1] / (_LINE_SPACING * _font_points()))


def add_end_labels(
    ax: Axes, x: Floats, ends: Floats, names: Sequence[object], colours: Sequence[str]
) -> None:
    """Name the curves that end at (x[-1], ends), in a margin made inside the axes."""
    if not len(names):
        return
    side = 1 if x[-1] >= x[0] else -1
    width = size_in_points(ax)[0]
    longest = int(np.clip(0.33 * width / (0.55 * _font_points()), 10, LONGEST_LABEL))
    leader = {"arrowstyle": "-", "linewidth": 0.5, "relpos": (float(side < 0), 0.5), "patchA": None}
    widest = 0.0
    for number, (name, shade) in enumerate(zip(names, colours, strict=True)):
        label = ax.annotate(
            shorten(name, longest),
            (x[-1], ends[number]),
            xytext=(0, 0),
            textcoords=partial(_label_origin, ax, x[-1], ends, side, number),
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="small",
            color=shade,
            arrowprops={**leader, "color": shade, "alpha": 0.6, "shrinkA": 2, "shrinkB": 2},
            **PLAIN,
        )
        label.set_in_layout(False)
        widest = max(widest, _width_in_points(label.get_text()))
    _make_margin(ax, x[-1], side, min((1.1 * widest + _LEADER_POINTS + 4) / width, 0.6))


def spread(wanted: Floats, gap: float, low: float, high: float) -> Floats:
    """Return positions in [low, high], in the order of `wanted` and near it, `gap` apart."""
    order = np.argsort(wanted, kind="stable")
    steps = gap * np.arange(len(wanted))
    # Less the steps, the positions need only be increasing. The midpoint of the running maximum
    # and minimum is the increasing sequence whose largest move is least.
    slack = wanted[order] - steps
    level = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    positions = np.empty(len(wanted))
    positions[order] = np.clip(level, low, high - steps[-1]) + steps
    return positions


def _label_origin(
    ax: Axes, x: float, ends: Floats, side: int, number: int, _renderer: object
) -> Transform:
    """Place one label. This runs on each draw, so it follows resizing and new limits."""
    from matplotlib.transforms import Affine2D

    point = ax.figure.dpi / 72
    pixels = ax.transData.transform(np.column_stack([np.full(len(ends), x), ends]))
    gap = _LINE_SPACING * _font_points() * point
    heights = spread(pixels[:, 1], gap, ax.bbox.y0 + 0.6 * gap, ax.bbox.y1 - 0.6 * gap)
    return Affine2D().translate(pixels[0, 0] + side * _LEADER_POINTS * point, heights[number])


def _make_margin(ax: Axes, end: float, side: int, share: float) -> None:
    """Leave `share` of the axes beyond `end`, without ticks: a negative df would be nonsense."""
    low, high = ax.get_xlim()
    ax.set_xticks([tick for tick in ax.get_xticks() if low <= tick <= high])
    if side > 0:
        ax.set_xlim(low, max(high, low + (end - low) / (1 - share)))
    else:
        ax.set_xlim(min(low, high - (high - end) / (1 - share)), high)


def _font_points() -> float:
    from matplotlib.font_manager import FontProperties

    return FontProperties(size="small").get_size_in_points()


def _width_in_points(label: str) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size="small")
    return text_to_path.get_text_width_height_descent(label, font, ismath=False)[0]
