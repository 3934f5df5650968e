"""All that training learns about a formula, and its form in a saved model."""

import copy
import functools
import itertools
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Mask
from penreg.design import Layout
from penreg.errors import PenregError
from penreg.formula.coding import Block, Coded, CodedTerm, Plain, layout_of
from penreg.formula.dates import DATE, DURATION, is_zone
from penreg.formula.evaluation import Memory
from penreg.formula.functions import Function
from penreg.formula.table import KINDS, Table
from penreg.formula.variables import Variable

_MARGIN = "margin"
_CENTRED = "centred"


@dataclass(frozen=True, eq=False)
class Recipe:
    formula: str
    intercept: bool
    blocks: list[Block]
    offsets: list[Variable]
    strata: list[Variable]
    response_name: str
    is_survival: bool
    responses: list[Variable]
    weights: Variable | None
    # What each column that a variable reads held in training: one of `KINDS`.
    kinds: dict[str, str]
    # With missing="mean", what fills the gaps of each numeric column. Otherwise None.
    means: dict[str, float] | None
    # Each level's share of the training weight, by factor. It is NaN where it was not stored.
    shares: dict[Variable, Floats] | None = None
    # The recipe with all terms, if this one has only some.
    whole: "Recipe | None" = None
    # By a factor's label, the levels that only rows of weight 0 had. They get the average effect.
    weightless_levels: dict[str, list[str]] | None = None
    # Among competing risks, the status of interest. A saved model has it in its family.
    cause: Any = None
    # The factors whose levels have fixed effects, and those with random intercepts.
    fixed: list[Variable] = field(default_factory=list)
    random: list[Variable] = field(default_factory=list)
    # The column in `cluster()`. It is read to resample rows, and never to predict them.
    cluster: str | None = None

    @property
    def groupings(self) -> list[Variable]:
        return [*self.fixed, *self.random]

    @functools.cached_property
    def layout(self) -> Layout:
        return layout_of(self.blocks, self.intercept)

    @functools.cached_property
    def plain(self) -> tuple[str, ...]:
        runs = [block.names for block in self.blocks if isinstance(block, Plain)]
        return runs[0] if len(runs) == 1 else tuple(itertools.chain.from_iterable(runs))

    @functools.cached_property
    def predictors(self) -> list[Variable]:
        terms = (block for block in self.blocks if isinstance(block, CodedTerm))
        return list({c.variable: None for term in terms for p in term.products for c in p})

    @property
    def factors(self) -> list[Variable]:
        return [variable for variable in self.predictors if variable.levels is not None]

    @property
    def suits_any_rows(self) -> bool:
        """Whether other rows would give the same columns, as no level, knot or mean was learned."""
        learned = (v.levels or v.memory.numbers or v.memory.orders for v in self.variables)
        return self.means is None and not any(learned)

    def with_terms(self, is_wanted: Mask) -> "Recipe":
        """Return the recipe of some terms, each coded as it is among all."""
        flags = iter(is_wanted.tolist())
        blocks: list[Block] = []
        for block in self.blocks:
            if isinstance(block, CodedTerm):
                if next(flags):
                    blocks.append(block)
            elif names := tuple(itertools.compress(block.names, flags)):
                blocks.append(Plain(names))
        return replace(self, blocks=blocks, whole=self)

    @property
    def variables(self) -> list[Variable]:
        weights = [self.weights] if self.weights else []
        others = [*self.offsets, *self.strata, *self.responses, *weights, *self.groupings]
        return [*self.predictors, *others]


def to_dict(recipe: Recipe) -> dict[str, Any]:
    """Return the recipe as JSON data, in which a variable is known by its position in a list."""
    number = {variable: k for k, variable in enumerate(recipe.variables)}
    terms: list[Any] = []
    for block in recipe.blocks:
        if isinstance(block, Plain):
            terms += block.names
        else:
            terms.append([[[number[c.variable], _coding(c)] for c in p] for p in block.products])
    return {
        "formula": recipe.formula,
        "intercept": recipe.intercept,
        "columns": dict(recipe.kinds),
        "means": None if recipe.means is None else dict(recipe.means),
        "functions": sorted({name for variable in number for name in variable.own}),
        "variables": [
            {
                "code": variable.node.code,
                "label": None if variable.label == variable.node.label else variable.label,
                "state": [list(numbers) for numbers in variable.memory.numbers],
                "orders": {code: list(order) for code, order in variable.memory.orders.items()},
                "times": dict(variable.memory.times),
                "zones": dict(variable.memory.zones),
                "levels": None if variable.levels is None else list(variable.levels),
                "width": variable.width,
                "margin": None if variable.margin is None else variable.margin.tolist(),
                "origin": None if variable.origin is None else variable.origin.tolist(),
            }
            for variable in number
        ],
        "shares": [_written_shares(recipe, factor) for factor in recipe.factors],
        "weightless_levels": copy.deepcopy(recipe.weightless_levels),
        "terms": terms,
        "offsets": [number[variable] for variable in recipe.offsets],
        "strata": [number[variable] for variable in recipe.strata],
        "fixed": [number[variable] for variable in recipe.fixed],
        "random": [number[variable] for variable in recipe.random],
        "cluster": recipe.cluster,
        "response_name": recipe.response_name,
        "survival": recipe.is_survival,
        "responses": [number[variable] for variable in recipe.responses],
        "weights": number[recipe.weights] if recipe.weights else None,
    }


def _coding(coded: Coded) -> bool | str:
    if coded.is_centred:
        return _CENTRED
    return _MARGIN if coded.is_margin else coded.full


def _written_shares(recipe: Recipe, factor: Variable) -> list[float] | None:
    shares = (recipe.shares or {}).get(factor)
    return None if shares is None or np.isnan(shares).any() else shares.tolist()


def _read_shares(saved: list[Any] | None, factors: list[Variable]) -> dict[Variable, Floats]:
    if saved is None:
        return {}
    _require(len(saved) == len(factors), "the list of shares")
    known = {f: np.array(s, float) for f, s in zip(factors, saved, strict=True) if s is not None}
    for factor, shares in known.items():
        is_whole = shares.min(initial=0) >= 0 and np.isclose(shares.sum(), 1)
        _require(len(shares) == len(factor.code_of_level) and bool(is_whole), "a factor's shares")
    return known


def from_dict(saved: Any, functions: Mapping[str, Function]) -> Recipe:
    """Check and read what `to_dict` wrote.

    `functions` must hold each of the user's that it lists. None of them is called.
    """
    _require(isinstance(saved, dict), "the encoding")
    saved = {"cluster": None, **saved}
    for key, shape in _SHAPE.items():
        _require(key in saved and _fits(saved[key], shape), f"its entry {key!r}")
    own = {name: functions[name] for name in saved["functions"]}
    no_rows = Table(pd.DataFrame(columns=list(saved["columns"]), dtype=float), saved["columns"])
    variables = dict(enumerate(_read_variable(v, no_rows, own) for v in saved["variables"]))

    def numbered(numbers: Iterable[int]) -> list[Variable]:
        _require(all(k in variables for k in numbers), "a reference to a variable")
        return [variables[k] for k in numbers]

    @functools.cache
    def member(number: int, coding: bool | str) -> Coded:
        (variable,) = numbered([number])
        _require(coding != _MARGIN or variable.margin is not None, "a variable's margin")
        _require(coding != _CENTRED or variable.origin is not None, "a variable's origin")
        return Coded(variable, bool(coding), coding == _MARGIN, coding == _CENTRED)

    blocks: list[Block] = []
    for is_plain, terms in itertools.groupby(saved["terms"], lambda term: isinstance(term, str)):
        if is_plain:
            blocks.append(Plain(tuple(terms)))
            continue
        for term in terms:
            _require(bool(term) and all(term), "a term")
            products = (tuple(itertools.starmap(member, p)) for p in term)
            blocks.append(CodedTerm(tuple(products)))
    recipe = Recipe(
        saved["formula"],
        saved["intercept"],
        blocks,
        numbered(saved["offsets"]),
        numbered(saved["strata"]),
        saved["response_name"],
        saved["survival"],
        numbered(saved["responses"]),
        None if saved["weights"] is None else numbered([saved["weights"]])[0],
        dict(saved["columns"]),
        None if saved["means"] is None else dict(saved["means"]),
        weightless_levels=copy.deepcopy(saved["weightless_levels"]),
        fixed=numbered(saved["fixed"]),
        random=numbered(saved["random"]),
        cluster=saved["cluster"],
    )
    _require(len(set(recipe.plain)) == len(recipe.plain), "the list of terms")
    _require(recipe.means is None or recipe.means.keys() >= set(recipe.plain), "the means")
    n_responses = len(recipe.responses)
    _require(n_responses in (2, 3) if recipe.is_survival else n_responses > 0, "the response")
    _require(all(grouping.levels for grouping in recipe.groupings), "a grouping's levels")
    for variable in recipe.predictors + recipe.offsets + recipe.groupings:
        if not variable.own:
            variable.check_kind(variable.evaluate(no_rows))
    return replace(recipe, shares=_read_shares(saved["shares"], recipe.factors))


def _read_variable(saved: dict[str, Any], table: Table, own: Mapping[str, Function]) -> Variable:
    variable = Variable.restored(saved["code"], saved["label"], table, own)
    levels, variable.width = saved["levels"], saved["width"]
    zones = saved.get("zones", {})
    _require(_fits(zones, {str: str}) and all(map(is_zone, zones.values())), "a time zone")
    variable.memory = Memory(
        [list(numbers) for numbers in saved["state"]],
        {code: list(order) for code, order in saved["orders"].items()},
        dict(saved["times"]),
        dict(zones),
    )
    _require(variable.width >= 1, "a variable's width")
    if levels is not None:
        _require(len(set(levels)) == len(levels) > 1 and variable.width == 1, "a factor's levels")
        variable.levels = list(levels)
    if (margin := saved["margin"]) is not None:
        n_rows = 1 + variable.width if levels is None else len(levels)
        is_table = len(margin) == n_rows and len(set(map(len, margin))) == 1
        _require(is_table and bool(margin[0]), "a variable's margin")
        variable.margin = np.array(margin, dtype=float)
    if (origin := saved.get("origin")) is not None:
        is_row = _fits(origin, [float]) and len(origin) == variable.width
        _require(is_row and levels is None, "a variable's origin")
        variable.origin = np.array(origin, dtype=float)
    return variable


@dataclass(frozen=True)
class _AnyOf:
    shapes: tuple[Any, ...]


# [x] is a list of x, (x, y) a list of just those two, and {str: x} a mapping from any name to x.
_SHAPE = {
    "formula": str,
    "intercept": bool,
    "columns": {str: _AnyOf(KINDS)},
    "means": _AnyOf((None, {str: float})),
    "functions": [str],
    "variables": [
        {
            "code": str,
            "label": _AnyOf((None, str)),
            "orders": {str: [str]},
            "times": {str: _AnyOf((DATE, DURATION))},
            "state": [[float]],
            "levels": _AnyOf((None, [str])),
            "width": int,
            "margin": _AnyOf((None, [[float]])),
        }
    ],
    "shares": _AnyOf((None, [_AnyOf((None, [float]))])),
    "weightless_levels": _AnyOf((None, {str: [str]})),
    "terms": [_AnyOf((str, [[(int, _AnyOf((bool, _MARGIN, _CENTRED)))]]))],
    "offsets": [int],
    "strata": [int],
    "fixed": [int],
    "random": [int],
    "cluster": _AnyOf((None, str)),
    "response_name": str,
    "survival": bool,
    "responses": [int],
    "weights": _AnyOf((None, int)),
}


def _fits(value: Any, shape: Any) -> bool:
    if shape is float:
        return type(value) in (int, float) and abs(value) <= sys.float_info.max
    if isinstance(shape, type):
        return type(value) is shape
    if isinstance(shape, _AnyOf):
        return any(_fits(value, choice) for choice in shape.shapes)
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(item, shape[0]) for item in value)
    if isinstance(shape, tuple):
        return isinstance(value, list) and len(value) == 2 and all(map(_fits, value, shape))
    if not isinstance(shape, dict):
        return value == shape
    if not isinstance(value, dict):
        return False
    if str in shape:
        return all(isinstance(k, str) and _fits(v, shape[str]) for k, v in value.items())
    return all(key in value and _fits(value[key], shape[key]) for key in shape)


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise PenregError(f"The saved model is damaged: {what} is not valid. Save it again.")
