"""Apply a learned recipe to rows, whether the training rows or new ones."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Mask
from penreg.design import Design, Surv
from penreg.errors import PenregError, require_choice
from penreg.formula import new_gaps
from penreg.formula.averages import level_shares
from penreg.formula.factors import is_ordered
from penreg.formula.functions import Function
from penreg.formula.matrix import build_matrix
from penreg.formula.new_levels import UNSEEN_CHOICES, matched, refuse_new_levels
from penreg.formula.recipe import Recipe, from_dict, to_dict
from penreg.formula.table import Table, as_frame
from penreg.formula.values import Factor, Value, as_factor, as_numbers, gaps_in, rows_of
from penreg.formula.variables import Variable
from penreg.groupings import Grouping
from penreg.reading.containers import array_of


@dataclass(frozen=True)
class Rows:
    """The value of each variable on every row of a table, and which rows are complete."""

    table: Table
    values: dict[Variable, Value]
    kept: Mask
    # What fills the gaps of the plain columns that have any.
    fill: dict[str, float]

    def moments(self, variables: list[Variable]) -> Iterator[tuple[Floats, Floats]]:
        """Yield the means and standard deviations of numeric variables, on the complete rows."""
        for variable in variables:
            columns = as_numbers(self.values[variable])[self.kept].reshape(-1, variable.width)
            # Numbers that are infinite, or too large to square, are refused later.
            with np.errstate(over="ignore", invalid="ignore"):
                moments = columns.mean(axis=0), columns.std(axis=0)
            yield moments


class Encoder:
    """Turns raw rows into the columns of a fitted model. It holds no training rows."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.formula, self.response_name = recipe.formula, recipe.response_name
        self.layout = recipe.layout

    def to_dict(self) -> dict[str, Any]:
        return to_dict(self.recipe)

    @classmethod
    def from_dict(cls, saved: Any, functions: Mapping[str, Function]) -> "Encoder":
        return cls(from_dict(saved, functions))

    def with_shares(self, design: Design, weights: Floats) -> "Encoder":
        """Return an encoder that knows each level's share of the training rows' weight."""
        if not self.recipe.factors:
            return self
        shares = level_shares(self.recipe, design.level_codes, weights)
        return self.with_known_shares(shares)

    def with_known_shares(self, shares: dict[Variable, Floats]) -> "Encoder":
        informed = copy.copy(self)
        informed.recipe = replace(self.recipe, shares=shares)
        return informed

    def groupings_of(self, design: Design) -> tuple[Grouping, ...]:
        """Return the training rows' levels, for the fixed effects and then the random ones."""
        recipe = self.recipe
        return tuple(
            Grouping(v.label, design.level_codes[v], len(v.levels or ()), v in recipe.random)
            for v in recipe.groupings
        )

    def transform(
        self, new: Any, *, unseen: str = "raise", response: bool = False, keep_gaps: bool = False
    ) -> Design:
        """Encode new rows as the training rows were. `Design.kept` is false for incomplete ones.

        The strata, and with `response` the weights, are read if `new` has their columns. A class
        or a stratum keeps its label, whether or not the training rows had it.

        With `keep_gaps`, a row that lacks a term stays, and is noted in `Design.gaps_by_term`.
        """
        require_choice("unseen", unseen, UNSEEN_CHOICES)
        recipe = self.recipe
        table = Table(as_frame(new), recipe.kinds)
        required = recipe.offsets + recipe.groupings + (recipe.responses if response else [])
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
            values[variable], is_new = matched(variable, given, unseen, recipe)
            if is_new is None:
                incomplete |= gaps_in(values[variable])
            else:
                incomplete |= gaps_in(values[variable]) & ~is_new
                new_levels[variable] = (given, is_new)
        if new_levels and unseen != "nan":
            # A level may be new only because its rows were dropped in training, for a gap.
            excused = incomplete | new_gaps.gaps_in_any_term(recipe.whole or recipe, table)
            refuse_new_levels(table, new_levels, ~excused, unseen)
        for _, is_new in new_levels.values():
            incomplete |= is_new
        rows = Rows(table, values, ~incomplete, fill)
        if keep_gaps and incomplete.any():
            return self._assemble_with_gaps(rows, [recipe.plain[k] for k in np.flatnonzero(counts)])
        return self.assemble(rows)

    def _assemble_with_gaps(self, rows: Rows, gappy_plain: list[str]) -> Design:
        recipe = self.recipe
        values = dict(rows.values)
        gaps: dict[str | Variable, Mask] = {}
        fill = rows.fill
        if recipe.means is None:
            gaps |= {name: gaps_in(rows.table.column(name)) for name in gappy_plain}
            fill = dict.fromkeys(gappy_plain, 0.0)
        for variable in recipe.predictors:
            # An infinity in a complete row stays, to be refused.
            gaps[variable] = new_gaps.unusable_rows(values[variable]) & ~rows.kept
            values[variable] = new_gaps.zeroed(values[variable], gaps[variable])
        kept = np.ones_like(rows.kept)
        for variable in recipe.offsets + recipe.groupings:
            kept &= rows.kept | ~new_gaps.unusable_rows(values[variable])
        design = self.assemble(Rows(rows.table, values, kept, fill))
        return replace(design, gaps_by_term=new_gaps.gaps_by_term(recipe, gaps, kept))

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
            response=self._response(values, rows) if recipe.responses[0] in values else None,
            offset=np.sum(offsets, axis=0) if offsets else None,
            weights=None if weights is None else weights.copy(),
            strata=_crossed(strata) if strata else None,
            cause=recipe.cause,
            level_codes={v: x.codes for v, x in values.items() if isinstance(x, Factor)},
        )

    def _response(self, values: Mapping[Variable, Value], rows: Rows) -> pd.DataFrame | Surv:
        columns: list[Any] = []
        for variable in self.recipe.responses:
            value = values[variable]
            if not isinstance(value, Factor):
                columns.append(_one_column(variable, value, "A response").copy())
            elif value.is_logical:
                columns.append(value.codes == 1)
            elif self.recipe.cause is not None:
                # The first level means censored, even if no row is.
                columns.append(value.to_categorical())
            else:
                classes = value.used().to_categorical()
                columns.append(classes.as_ordered() if _has_order(variable, rows) else classes)
        if self.recipe.is_survival:
            return Surv(*columns)
        labels = (variable.label for variable in self.recipe.responses)
        return pd.DataFrame(dict(zip(labels, columns, strict=True)), copy=False)


def _has_order(variable: Variable, rows: Rows) -> bool:
    if variable.node.kind != "name":
        return is_ordered(rows.values[variable])
    column = array_of(rows.table.series(variable.node.value))
    return isinstance(column, pd.Categorical) and bool(column.ordered)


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
