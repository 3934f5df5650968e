"""Apply a learned recipe to rows, whether the training rows or new ones."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Mask
from penreg.design import Design, Surv
from penreg.errors import PenregError, require_choice
from penreg.formula.coding import layout_of
from penreg.formula.functions import Function
from penreg.formula.matrix import build_matrix
from penreg.formula.new_levels import UNSEEN_CHOICES, matched, refuse_new_levels
from penreg.formula.recipe import Recipe, from_dict, to_dict
from penreg.formula.table import Table, as_frame
from penreg.formula.values import Factor, Value, as_factor, as_numbers, gaps_in, rows_of
from penreg.formula.variables import Variable


@dataclass(frozen=True)
class Rows:
    """The value of each variable on every row of a table, and which rows are complete."""

    table: Table
    values: dict[Variable, Value]
    kept: Mask
    # What fills the gaps of the plain columns that have any.
    fill: dict[str, float]


class Encoder:
    """Turns raw rows into the columns of a fitted model. It holds no training rows."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.formula, self.response_name = recipe.formula, recipe.response_name
        self.layout = layout_of(recipe.blocks, recipe.intercept)

    def to_dict(self) -> dict[str, Any]:
        return to_dict(self.recipe)

    @classmethod
    def from_dict(cls, saved: Any, functions: Mapping[str, Function]) -> "Encoder":
        return cls(from_dict(saved, functions))

    def transform(self, new: Any, *, unseen: str = "raise", response: bool = False) -> Design:
        """Encode new rows as the training rows were. `Design.kept` is false for incomplete ones.

        The strata, and with `response` the weights, are read if `new` has their columns. A class
        or a stratum keeps its label, whether or not the training rows had it.
        """
        require_choice("unseen", unseen, UNSEEN_CHOICES)
        recipe = self.recipe
        table = Table(as_frame(new), recipe.kinds)
        required = recipe.offsets + (recipe.responses if response else [])
        inputs = (name for variable in recipe.predictors + required for name in variable.inputs)
        table.require(list(dict.fromkeys((*recipe.plain, *inputs))))

        def if_present(variables: list[Variable]) -> list[Variable]:
            present = all(name in table.position for v in variables for name in v.inputs)
            return variables if present else []

        strata = if_present(recipe.strata)
        if response:
            required += strata + if_present([recipe.weights] if recipe.weights else [])
        values = {variable: variable.evaluate(table) for variable in required + strata}
        values |= {variable: self._predictor(variable, table) for variable in recipe.predictors}

        table.make_numeric(recipe.plain)
        incomplete, counts = table.gaps(recipe.plain)
        fill = {}
        if recipe.means is not None:
            fill = {recipe.plain[k]: recipe.means[recipe.plain[k]] for k in np.flatnonzero(counts)}
            incomplete[:] = False
        new_levels = {}
        for variable in recipe.predictors + required:
            given = values[variable]
            if variable.levels is None or not isinstance(given, Factor):
                incomplete |= gaps_in(given)
                continue
            values[variable], is_new = matched(variable, given, unseen, recipe.means is not None)
            if is_new is None:
                incomplete |= gaps_in(values[variable])
            else:
                incomplete |= gaps_in(values[variable]) & ~is_new
                new_levels[variable] = (given, is_new)
        if new_levels and unseen != "nan":
            # A level may be new only because its rows were dropped in training, for a gap.
            excused = incomplete | _gaps_in_terms(recipe.whole, table)
            refuse_new_levels(table, new_levels, ~excused, unseen)
        for _, is_new in new_levels.values():
            incomplete |= is_new
        return self.assemble(Rows(table, values, ~incomplete, fill))

    def _predictor(self, variable: Variable, table: Table) -> Value:
        means, levels = self.recipe.means, variable.levels
        value = variable.evaluate(table, means if levels is None else None)
        if variable.own and gaps_in(value).all():
            # With no value to go by, a user's function cannot show what kind it returns.
            gaps = np.full((table.n_rows, variable.width), np.nan)
            value = gaps.squeeze(1) if variable.width == 1 else gaps
            value = value if levels is None else as_factor(value)
        variable.check_kind(value)
        return value

    def assemble(self, rows: Rows, weights: Floats | None = None) -> Design:
        """Return the design of the complete rows, with whatever else `rows` has values for."""
        recipe, table, kept = self.recipe, rows.table, rows.kept
        selection = slice(None) if kept.all() else kept
        values = {}
        for variable, value in rows.values.items():
            if not isinstance(value, Factor) and variable.node.kind != "name":
                table.refuse_infinite(variable.label, value, kept)
            values[variable] = rows_of(value, selection)

        offsets = [_one_column(v, values[v], "An offset") for v in recipe.offsets]
        if recipe.weights in values:
            weights = _one_column(recipe.weights, values[recipe.weights], "The weights")
        elif weights is not None:
            weights = weights[selection]
        strata = [as_factor(values[v]) for v in recipe.strata if v in values]
        return Design(
            X=build_matrix(recipe.blocks, table, values, kept, rows.fill),
            index=table.frame.index,
            kept=kept,
            response=self._response(values) if recipe.responses[0] in values else None,
            offset=np.sum(offsets, axis=0) if offsets else None,
            weights=None if weights is None else weights.copy(),
            strata=_crossed(strata) if strata else None,
        )

    def _response(self, values: Mapping[Variable, Value]) -> pd.DataFrame | Surv:
        columns: list[Any] = []
        for variable in self.recipe.responses:
            value = values[variable]
            if not isinstance(value, Factor):
                columns.append(_one_column(variable, value, "A response").copy())
            else:
                columns.append(
                    value.codes == 1 if value.is_logical else value.used().to_categorical()
                )
        if self.recipe.is_survival:
            return Surv(*columns)
        labels = (variable.label for variable in self.recipe.responses)
        return pd.DataFrame(dict(zip(labels, columns, strict=True)), copy=False)


def _gaps_in_terms(recipe: Recipe | None, table: Table) -> Mask:
    """Return the rows with a gap that is not filled, in those terms that the table can give."""
    gaps = np.zeros(table.n_rows, dtype=bool)
    if recipe is None:
        return gaps
    if recipe.means is None:
        positions = [table.position[name] for name in recipe.plain if name in table.position]
        gaps |= table.frame.iloc[:, positions].isna().to_numpy(dtype=bool).any(axis=1)
    for variable in recipe.predictors:
        is_filled = recipe.means is not None and variable.levels is not None
        if not is_filled and variable.inputs.keys() <= table.position.keys():
            with suppress(PenregError):
                gaps |= gaps_in(variable.evaluate(table, recipe.means))
    return gaps


def _one_column(variable: Variable, value: Value, role: str) -> Floats:
    if not (value.is_logical if isinstance(value, Factor) else value.ndim == 1):
        raise variable.node.error(f"{role} must be one column of numbers.")
    return as_numbers(value)


def _crossed(factors: list[Factor]) -> pd.Categorical:
    """Return a label for each combination of levels that occurs, such as "male, 2"."""
    crossed = Factor(factors[0].codes, factors[0].labels).used()
    for factor in factors[1:]:
        size = len(factor.levels)
        gaps = gaps_in(crossed) | gaps_in(factor)
        pairs = as_factor(np.where(gaps, np.nan, crossed.codes * size + factor.codes))
        members = (divmod(int(pair), size) for pair in pairs.levels)
        labels = [f"{crossed.labels[a]}, {factor.labels[b]}" for a, b in members]
        if len(set(labels)) < len(labels):
            raise PenregError("Commas in their levels give two strata one name. Rename the levels.")
        crossed = Factor(pairs.codes, labels)
    return crossed.to_categorical()
