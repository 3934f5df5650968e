"""Rows of weight 0 in a formula's frame: they teach nothing, but they can be predicted."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from penreg.arrays import Indices
from penreg.design import Design, require_weight
from penreg.formula import as_frame
from penreg.formula.recipe import Recipe
from penreg.formula.table import Table
from penreg.formula.weights import weightless_rows
from penreg.inputs.kept_rows import without_zero_weights
from penreg.inputs.lazy import is_dask
from penreg.inputs.per_row import weights_of_rows, with_weights


def rows_in_memory(frame: Any, positions: Indices) -> Iterator[pd.DataFrame]:
    """Yield these rows of a training frame, in order, and at most a partition at a time."""
    rows = frame.take(positions)
    if not is_dask(rows):
        yield rows
        return
    for partition in rows.to_delayed():
        yield partition.compute()


def encode_with_weights(
    encode: Callable[[Any], Design], recipe: Recipe, new: Any, weights: Any
) -> Design:
    """Encode new rows, but not those of weight 0. `weights` take the place of the formula's."""
    if is_dask(new):
        design = encode(new)
        design = design if weights is None else with_weights(design, new, weights)
        return without_zero_weights(design)

    table = Table(as_frame(new))
    values = None
    if weights is not None:
        values = weights_of_rows(new, table.frame.index, weights)
        is_weightless = values == 0
    else:
        name = table.find(recipe.weights.node.value) if recipe.weights else None
        is_weightless = weightless_rows(table, name, None)
    frame = table.frame
    if is_weightless.any():
        require_weight(is_weightless)
        frame = frame.iloc[~is_weightless]
    design = encode(frame)
    if values is not None:
        design = with_weights(design, frame, values[~is_weightless])
    return design.with_weightless_rows(table.frame.index, is_weightless)
