"""The variables that a model's terms depend on, and what the terms add at given values of them.

A variable is a column of the data, whatever terms it enters by. The exception is a factor of the
formula whose columns no other part reads, such as `steps(age)`: it is a variable itself, so that
its effect is shown level by level.
"""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.formula import Encoder, new_gaps
from penreg.formula.coding import CodedTerm, Plain
from penreg.formula.dates import DATE
from penreg.formula.functions import FACTOR_MAKERS, SHAPES
from penreg.formula.matrix import build_matrix
from penreg.formula.new_levels import matched
from penreg.formula.recipe import Recipe
from penreg.formula.table import Table
from penreg.formula.values import Factor, Value
from penreg.formula.variables import MISSING_LEVEL, Variable
from penreg.inputs.arrays import ArrayEncoder, as_matrix
from penreg.results.predictors import Stack

# The levels of these are values of their first argument, or bands of them.
_KEEP_UNITS = (*FACTOR_MAKERS, *SHAPES, "cut")


class UsedTerm(NamedTuple):
    """A term with a nonzero coefficient. `slopes` is (outputs, the term's columns)."""

    variables: tuple[str, ...]
    slopes: Floats
    #: The position of its first column in the design.
    start: int
    #: None for a column that enters as it is.
    coded: CodedTerm | None


class Variables:
    """The variables of an encoder, by name."""

    def __init__(self, encoder: Encoder | ArrayEncoder) -> None:
        self.encoder = encoder
        self.recipe = recipe = encoder.recipe if isinstance(encoder, Encoder) else None
        #: The columns that are terms as they are.
        self.plain = encoder.layout.columns if recipe is None else recipe.plain
        self.predictors = [] if recipe is None else recipe.predictors
        self._name_of_factor = _lone_factors(self.predictors, self.plain)
        #: The factors that are variables themselves.
        self.factors = {name: factor for factor, name in self._name_of_factor.items()}
        others = [one for one in self.predictors if one not in self._name_of_factor]
        #: The columns that are transformed or crossed.
        self.coded = dict.fromkeys(name for one in others for name in one.inputs)
        #: Of those, the dates and the durations.
        self.times = {name: kind for one in others for name, kind in one.memory.times.items()}
        self.zones = {name: zone for one in others for name, zone in one.memory.zones.items()}
        kinds = {} if recipe is None else recipe.kinds
        self.labelled = {name for name in self.coded if kinds[name] != "number"} - set(self.times)

    @cached_property
    def names(self) -> dict[str, None]:
        return dict.fromkeys([*self.plain, *self.coded, *self.factors])

    @cached_property
    def plain_places(self) -> Indices:
        """The position in the design of each of `plain`."""
        if self.recipe is None:
            return np.arange(len(self.plain))
        blocks = self.recipe.blocks
        n_terms = [len(block.names) if isinstance(block, Plain) else 1 for block in blocks]
        is_plain = np.repeat([isinstance(block, Plain) for block in blocks], n_terms).astype(bool)
        return np.flatnonzero(is_plain[self.encoder.layout.term_of_column])

    @cached_property
    def groupings(self) -> dict[str, Variable]:
        """The fixed effects and random intercepts, under names that no other variable has."""
        if self.recipe is None or not self.recipe.groupings:
            return {}
        return named_groupings(self.recipe, self.names)

    def names_in(self, predictor: Variable) -> list[str]:
        name = self._name_of_factor.get(predictor)
        return list(predictor.inputs) if name is None else [name]

    def used_terms(self, stack: Stack) -> list[UsedTerm]:
        """Return the terms of the stack's one model, in the formula's order."""
        term_of_column = self.encoder.layout.term_of_column
        slopes = np.zeros((stack.slopes.shape[1], len(term_of_column)))
        slopes[:, stack.columns] = stack.slopes[0]
        is_used = np.zeros(len(self.encoder.layout.terms), dtype=bool)
        is_used[term_of_column[slopes.any(axis=0)]] = True
        positions = np.flatnonzero(is_used)
        parts: list[str | CodedTerm] = []
        if self.recipe is None:
            parts += [self.plain[k] for k in positions.tolist()]
        else:
            for block in self.recipe.with_terms(is_used).blocks:
                parts += block.names if isinstance(block, Plain) else [block]
        starts = np.searchsorted(term_of_column, positions).tolist()
        ends = np.searchsorted(term_of_column, positions, side="right").tolist()
        terms = []
        for part, start, end in zip(parts, starts, ends, strict=True):
            if isinstance(part, str):
                terms.append(UsedTerm((part,), slopes[:, start:end], start, None))
                continue
            names = (name for coded in part.products[-1] for name in self.names_in(coded.variable))
            terms.append(UsedTerm(tuple(dict.fromkeys(names)), slopes[:, start:end], start, part))
        return terms

    def added_by(self, terms: Sequence[UsedTerm], rows: Mapping[str, Any]) -> Floats:
        """Return the sum of some terms, as (outputs, rows); NaN where one is not defined.

        `rows` has an array for each of their variables: of codes for `factors`, else of values.
        """
        value_of = cache(lambda predictor: self._value(predictor, rows))
        total: Any = 0.0
        for term in terms:
            if term.coded is None:
                total = total + term.slopes * rows[term.variables[0]].astype(float)
                continue
            values = {coded.variable: value_of(coded.variable) for coded in term.coded.products[-1]}
            is_undefined = np.any([new_gaps.unusable_rows(one) for one in values.values()], axis=0)
            values = {key: new_gaps.zeroed(one, is_undefined) for key, one in values.items()}
            X = build_matrix([term.coded], _no_columns(), values, np.ones_like(is_undefined), {})
            added = as_matrix(X, near_zero=False).times(np.ascontiguousarray(term.slopes))
            total = total + np.where(is_undefined, np.nan, added)
        return total

    def _value(self, predictor: Variable, rows: Mapping[str, Any]) -> Value:
        if predictor in self._name_of_factor:
            return Factor(rows[self._name_of_factor[predictor]], predictor.levels or [])
        columns = {name: self.in_own_units(name, rows[name]) for name in predictor.inputs}
        return self.evaluated(predictor, pd.DataFrame(columns).replace({MISSING_LEVEL: None}))

    def evaluated(self, predictor: Variable, frame: pd.DataFrame) -> Value:
        """Return a part of the formula on some rows. A level that it does not know is a gap."""
        assert self.recipe is not None
        means = self.recipe.means if predictor.levels is None else None
        value = predictor.evaluate(Table(frame, self.recipe.kinds), means)
        if isinstance(value, Factor) and predictor.levels is not None:
            return matched(predictor, value, "nan", self.recipe)[0]
        return value

    def in_own_units(self, name: str, values: Any) -> Any:
        """Turn days back into dates or durations."""
        if name not in self.times:
            return values
        durations = pd.to_timedelta(values, unit="D").round("us")
        if self.times[name] != DATE:
            return durations
        # As the clocks of its zone show it, which is also how it is read again.
        return (pd.Timestamp(0, tz=self.zones.get(name)) + durations).tz_localize(None)


def named_groupings(recipe: Recipe, taken: Container[str]) -> dict[str, Variable]:
    """Name each grouping by its factor or, if that name is `taken`, as the formula writes it."""
    named = {}
    for grouping in recipe.groupings:
        name = grouping.label
        if name in taken or name in named:
            name = f"(1 | {name})" if grouping in recipe.random else f"| {name}"
        named[name] = grouping
    return named


def _lone_factors(predictors: list[Variable], plain: tuple[str, ...]) -> dict[Variable, str]:
    factors = [one for one in predictors if one.levels is not None]
    if not factors:
        return {}
    # No value of a column would show the effect of its gaps, so that stands by itself.
    of_gaps = {one for one in factors if one.node.calls("is.na", "np.isnan")}
    n_readers = Counter(name for one in predictors if one not in of_gaps for name in one.inputs)
    n_readers.update(plain)
    lone = [f for f in factors if f in of_gaps or all(n_readers[name] == 1 for name in f.inputs)]
    return {factor: _name_of(factor) for factor in lone}


def _name_of(factor: Variable) -> str:
    node = factor.node
    while node.calls(*_KEEP_UNITS) and node.children:
        node = node.children[0]
    return node.value if node.kind == "name" and len(factor.inputs) == 1 else factor.label


@cache
def _no_columns() -> Table:
    """A coded term is built from the values of its variables alone."""
    return Table(pd.DataFrame())
