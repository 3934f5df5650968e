"""Plots for classifiers: ROC curves and decision boundaries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.report import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# By how much the likeliest class leads the next. The shade deepens at each step.
_LEADS = (0.0, 0.25, 0.5, 0.75, 1.001)


def plot_roc(curves: Mapping[str, pd.DataFrame], *, ax: Axes | None = None) -> Axes:
    """Plot each frame's `true_positive_rate` against its `false_positive_rate`."""
    ax = drawing.labelled_axes(ax, "False positive rate", "True positive rate", (4.8, 4.8))
    ax.plot([0, 1], [0, 1], color=drawing.GUIDE, linestyle=":", linewidth=1)
    handles = []
    for number, curve in enumerate(curves.values()):
        handles += ax.plot(
            curve["false_positive_rate"], curve["true_positive_rate"], color=drawing.colour(number)
        )
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    if any(label != "" for label in curves):
        drawing.add_legend(ax, handles, list(curves), loc="lower right")
    return ax


def plot_boundary(
    grid_x: Floats,
    grid_y: Floats,
    probabilities: Floats,
    points: Floats,
    point_classes: Indices,
    class_names: Sequence[object],
    axis_names: Sequence[str],
    *,
    ax: Axes | None = None,
) -> Axes:
    """Shade the plane by its likeliest class, and draw the boundaries and the points.

    `probabilities` is (len(grid_y), len(grid_x), classes), `points` is (n, 2), and
    `point_classes` holds positions in `class_names`.
    """
    from matplotlib.colors import to_rgba

    ax = drawing.labelled_axes(ax, axis_names[0], axis_names[1], (6.0, 4.8))
    points, point_classes = np.asarray(points, dtype=float), np.asarray(point_classes)
    few_points = len(points) <= 1000
    handles = []
    for number in range(len(class_names)):
        shade = drawing.colour(number)
        others = np.delete(probabilities, number, axis=2)
        lead = np.ma.masked_invalid(probabilities[..., number] - others.max(axis=2))
        if lead.max() > 0:
            tints = [to_rgba(shade, 0.06 * step) for step in range(1, len(_LEADS))]
            ax.contourf(grid_x, grid_y, lead, levels=_LEADS, colors=tints)
            if lead.min() < 0:
                ax.contour(grid_x, grid_y, lead, levels=[0], colors="black", linewidths=1)
        members = points[point_classes == number]
        handles.append(
            ax.scatter(
                members[:, 0],
                members[:, 1],
                s=28 if few_points else 6,
                color=shade,
                marker=drawing.marker(number),
                edgecolors="white",
                linewidths=0.4,
                zorder=3,
                rasterized=len(points) > 10_000,
            )
        )
    ax.set(xlim=(np.min(grid_x), np.max(grid_x)), ylim=(np.min(grid_y), np.max(grid_y)))
    # Searching for the emptiest corner is slow with many points.
    drawing.add_legend(ax, handles, class_names, loc="best" if few_points else "upper right")
    return ax
