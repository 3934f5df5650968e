"""Rows of weight 0 in a formula's frame: they teach nothing, but they can be predicted."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Indices
from penreg.design import Design, require_weight
from penreg.errors import PenregError
from penreg.formula import as_frame
from penreg.formula.learning import weightless_rows
from penreg.formula.recipe import Recipe
from penreg.formula.table import Table
from penreg.formula.values import Factor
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


def with_weightless_levels(recipe: Recipe, design: Design, frame: Any) -> Recipe:
    """Note the levels that only rows of weight 0 have, so that they do not count as new."""
    if not design.weightless or not recipe.factors:
        return recipe
    levels: dict[str, set[str]] = {}
    for rows in rows_in_memory(frame, design.weightless[0].positions):
        table = Table(rows, recipe.kinds)
        for factor in recipe.factors:
            # What such rows hold must not stop the fit.
            with suppress(PenregError):
                value = factor.evaluate(table)
                if isinstance(value, Factor):
                    is_new = (value.codes_among(factor.code_of_level) < 0) & (value.counts > 0)
                    found = levels.setdefault(factor.label, set())
                    found.update(value.labels[k] for k in np.flatnonzero(is_new))
    listed = {label: sorted(found) for label, found in levels.items() if found}
    return replace(recipe, weightless_levels=listed or None)
