"""Where a classifier of two features changes its mind."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from penreg import report
from penreg.arrays import Floats
from penreg.design import Design
from penreg.errors import PenregError, listing
from penreg.families import Outcome
from penreg.formula import Encoder, as_frame
from penreg.formula.table import Table
from penreg.formula.values import as_numbers
from penreg.inputs.arrays import ArrayEncoder, as_matrix
from penreg.results.description import Description

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_POINTS = 200
_MARGIN = 0.0625


def plot_boundary(
    description: Description,
    read: Callable[[Any], tuple[Design, Outcome]],
    predict: Callable[[pd.DataFrame], Any],
    data: Any,
    ax: "Axes | None",
) -> "Axes":
    """Plot a model's boundary, given how it reads rows with their response, and predicts."""
    encoder = description.encoder
    classes = description.classes
    if classes is None:
        raise PenregError("A decision boundary needs a binomial or multinomial model.")
    names = _two_features(encoder)
    design, outcome = read(data)
    points = _points(encoder, data, design, names)
    across, up = (_grid(values, name) for values, name in zip(points.T, names, strict=True))
    cells = (axis.ravel() for axis in np.meshgrid(across, up))
    chances = predict(pd.DataFrame(dict(zip(names, cells, strict=True)))).to_numpy()
    if chances.ndim == 1:
        chances = np.column_stack([1 - chances, chances])
    observed = description.family.class_shares(outcome.y, len(classes)).argmax(axis=0)
    return report.plot_boundary(
        across, up, chances.reshape(len(up), len(across), -1), points,
        observed, classes, names, ax=ax,
    )  # fmt: skip


def _two_features(encoder: Encoder | ArrayEncoder) -> list[str]:
    """Return the columns of the data that predictions depend on, in the formula's order."""
    if isinstance(encoder, ArrayEncoder):
        names, has_offset, factors = list(encoder.columns), encoder.has_offset, []
    else:
        recipe = encoder.recipe
        inputs = [name for variable in recipe.predictors for name in variable.inputs]
        names, has_offset = list(dict.fromkeys([*recipe.plain, *inputs])), bool(recipe.offsets)
        names.sort(key=encoder.formula.partition("~")[2].find)
        factors = [name for name in names if recipe.kinds.get(name, "number") != "number"]
    if len(names) != 2:
        raise PenregError(
            f"A decision boundary is drawn for two features, but the model reads {len(names):,}: "
            f"{listing(names)}. Fit a model on two."
        )
    if factors or has_offset:
        other = f"the factor {listing(factors)}" if factors else "an offset"
        raise PenregError(f"A decision boundary needs just two numeric features, not {other}.")
    return names


def _points(encoder: Encoder | ArrayEncoder, data: Any, design: Design, names: list[str]) -> Floats:
    if isinstance(encoder, ArrayEncoder):
        return as_matrix(design.X, near_zero=False).to_array()
    table = Table(as_frame(data), encoder.recipe.kinds)
    return np.column_stack([as_numbers(table.column(name)) for name in names])[design.kept]


def _grid(values: Floats, name: str) -> Floats:
    known = values[np.isfinite(values)]
    if not len(known) or not np.ptp(known):
        raise PenregError(f"{name!r} does not vary in data, so there is no plane to draw.")
    margin = _MARGIN * np.ptp(known)
    grid = np.linspace(known.min() - margin, known.max() + margin, _GRID_POINTS)
    # log(x) and 1 / x are infinite at 0, which a model refuses.
    return np.where(grid == 0, 1e-6 * margin, grid)
