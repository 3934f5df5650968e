"""The gaps of new rows, term by term, since a gap matters only to a model that uses its term."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from penreg.arrays import Indices, Mask
from penreg.errors import PenregError
from penreg.formula.coding import Plain
from penreg.formula.recipe import Recipe
from penreg.formula.table import Table
from penreg.formula.values import Factor, Value, gaps_in
from penreg.formula.variables import Variable


def gaps_in_any_term(recipe: Recipe, table: Table) -> Mask:
    """Return the rows with a gap that is not filled, in those terms that the table can give."""
    gaps = np.zeros(table.n_rows, dtype=bool)
    if recipe.means is None:
        positions = [table.position[name] for name in recipe.plain if name in table.position]
        gaps |= table.frame.iloc[:, positions].isna().to_numpy(dtype=bool).any(axis=1)
    for variable in recipe.predictors:
        is_filled = recipe.means is not None and variable.levels is not None
        if not is_filled and variable.inputs.keys() <= table.position.keys():
            with suppress(PenregError):
                gaps |= gaps_in(variable.evaluate(table, recipe.means))
    return gaps


def unusable_rows(value: Value) -> Mask:
    if isinstance(value, Factor):
        return gaps_in(value)
    return gaps_in(np.where(np.isinf(value), np.nan, value))


def zeroed(value: Value, rows: Mask) -> Value:
    """Return numbers that are 0 in these rows. A factor's gaps have no entries anyway."""
    if isinstance(value, Factor):
        return value
    numbers = value.copy()
    numbers[rows] = 0
    return numbers


def gaps_by_term(
    recipe: Recipe, gaps: Mapping[str | Variable, Mask], kept: Mask
) -> dict[int, Indices]:
    """Return the kept rows that lack each term, given the gaps of plain columns and variables."""
    members: list[list[str | Variable]] = []
    for block in recipe.blocks:
        if isinstance(block, Plain):
            members += [[name] for name in block.names]
        else:
            members.append([coded.variable for coded in block.products[-1]])
    found = {}
    for term, parts in enumerate(members):
        if masks := [gaps[part] for part in parts if part in gaps]:
            found[term] = np.flatnonzero(np.any(masks, axis=0)[kept])
    return found
