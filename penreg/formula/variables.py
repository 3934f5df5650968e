"""A variable is a column or an expression of columns, with all that it learned in training."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError, suggestion
from penreg.formula import functions as allowed
from penreg.formula.evaluation import Evaluation, Memory
from penreg.formula.functions import Function
from penreg.formula.syntax import Node, parse_expression, parse_formula
from penreg.formula.table import Table
from penreg.formula.values import Factor, Value, rows_of

MISSING_LEVEL = "(missing)"
# No level of the data has this label, since blank text is a gap.
AVERAGE_LEVEL = ""

_PLACES = {
    "offset": "offset() must be a term of its own on the right side, as in y ~ x + offset(z).",
    "strata": "strata() must be a term of its own on the right side, as in ~ x + strata(g).",
    "cluster": "cluster() must be a term of its own on the right side, as in ~ x + cluster(id).",
    "Surv": "Surv() must be the whole left side.",
    "cbind": "cbind() must be the whole left side.",
}
_DIRECTIONS = {"up": 1, "down": -1, None: 0}
_EQUALITIES = (("==",), ("!=",))
_CONTRASTS = re.compile(r"Sum|Helmert|Poly|Diff|contr\.\w+")
_LIBRARIES = ("numpy", "scipy", "pandas", "patsy", "sklearn", "statsmodels", "formulaic")


class Variable:
    """An expression that has passed the allow-list: it reads `inputs` and calls `own` functions.

    After training, a factor has `levels`, and numbers have a `width` in columns.
    """

    #: In a pair of `s()`, its columns there: a row for each level of a factor, or else a row of
    #: constants and then the loadings of each of its own columns.
    margin: Floats | None = None
    #: Under hierarchy, what pairs subtract from each of its columns, if one lies far from 0.
    origin: Floats | None = None

    def __init__(self, node: Node, table: Table, functions: Mapping[str, Function]) -> None:
        self.inputs: dict[str, None] = {}
        self.own: dict[str, Function] = {}
        self.memory = Memory()
        self.levels: list[str] | None = None
        self.width = 1
        self.node = self._bind(node, table, functions)
        self.label = self.node.label
        if not self.inputs:
            raise node.error("This uses no column of the data.")
        self._refuse_inner_shapes(self.node)

    @classmethod
    def restored(
        cls, code: str, label: str | None, table: Table, own: Mapping[str, Function]
    ) -> Self:
        """Return a stored expression. Each of `own` replaces a built-in function of its name."""
        variable = cls(parse_expression(code), table, _Stored(own))
        variable.label = label or variable.label
        return variable

    @functools.cached_property
    def code_of_level(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels or ())}

    @property
    def shape(self) -> str | None:
        """Return "smooth", "steps", "factor" for one that enters whole, or else None."""
        if not self._is_shape(self.node):
            return None
        if self.node.calls("steps"):
            return "steps"
        return "smooth" if self.levels is None else "factor"

    @property
    def direction(self) -> int:
        """Return 1 for a shape that may only rise, -1 for one that may only fall, or else 0."""
        for argument in self.node.children:
            if argument.kind == "keyword" and argument.value == "monotone":
                (given,) = argument.children
                if given.kind != "literal" or given.value not in _DIRECTIONS:
                    raise given.error("monotone must be 'up' or 'down'.")
                return _DIRECTIONS[given.value]
        return 0

    @property
    def bands(self) -> list[str]:
        """Return the levels that have a place in the order of `steps`. Any others follow them."""
        return [level for level in self.levels or () if level not in (MISSING_LEVEL, AVERAGE_LEVEL)]

    def _is_shape(self, node: Node) -> bool:
        return node.calls(*allowed.SHAPES) and node.value not in self.own

    def _refuse_inner_shapes(self, node: Node) -> None:
        for child in node.children:
            if self._is_shape(child):
                raise child.error(
                    f"{child.value}() must be a term of its own on the right side. Put a transform "
                    f"inside it, as in {child.value}(log(x))."
                )
            self._refuse_inner_shapes(child)

    def _bind(self, node: Node, table: Table, functions: Mapping[str, Function]) -> Node:
        """Return the tree with each name made a column or a constant, and each call checked."""
        if node.kind == "dot":
            raise node.error("'.' stands for columns only among the terms of the right side.")
        if node.kind == "name":
            if table.find(node.value) is None:
                if node.code in allowed.CONSTANTS:
                    return _literal(node, allowed.CONSTANTS[node.code])
                _refuse_contrast(node)
            name = table.resolve(node)
            self.inputs[name] = None
            return node if name == node.value else dataclasses.replace(node, value=name)
        if node.kind == "call":
            self._bind_function(node, functions)
        # Anywhere else, T or F is more likely a column that the data lacks.
        takes_truth = node.kind == "keyword" or node.calls("ifelse") or node.value in _EQUALITIES
        children = []
        for child in node.children:
            if takes_truth and child.code in ("T", "F") and table.find(child.code) is None:
                children.append(_literal(child, child.code == "T"))
            else:
                children.append(self._bind(child, table, functions))
        return dataclasses.replace(node, children=tuple(children))

    def _bind_function(self, call: Node, functions: Mapping[str, Function]) -> None:
        name = call.value
        if name in _PLACES:
            raise call.error(_PLACES[name])
        if _calls_own(call, functions):
            self.own[name] = functions[name]
        elif name not in allowed.FUNCTIONS:
            _refuse_contrast(call)
            raise call.error(
                f"There is no function {name!r} for formulas.{suggestion(name, allowed.OFFERED)} "
                "A function of your own needs a plain name, defined where penreg is called; "
                "a scikit-learn estimator takes it as functions={'name': function}."
            )

    def learn(
        self, table: Table, means: dict[str, float] | None = None, weights: Floats | None = None
    ) -> Value:
        """Evaluate on the training rows, and store what the transforms learn from them."""
        self.memory = Memory()
        evaluation = Evaluation(table, self.own, self.memory, means, learning=True, weights=weights)
        value = evaluation.result(self.node)
        self.width = value.shape[1] if isinstance(value, np.ndarray) and value.ndim == 2 else 1
        return value

    def evaluate(self, table: Table, means: dict[str, float] | None = None) -> Value:
        """Evaluate with the stored state. `means` fills gaps, as `Evaluation` says."""
        return Evaluation(table, self.own, self.memory, means, learning=False).result(self.node)

    def check_kind(self, value: Value) -> None:
        """Refuse a value that is not the factor, or the columns of numbers, of the training."""
        if isinstance(value, Factor):
            same = self.levels is not None
        else:
            same = self.levels is None and value.shape[1:] == (self.width,) * (self.width > 1)
        if not same:
            held = f"{self.width} column(s) of numbers" if self.levels is None else "a factor"
            raise self.node.error(f"This gave {held} when the model was fitted, but does not now.")

    def check_row_by_row(self, table: Table, value: Value, row: int) -> None:
        """Refuse a user's function that gives `row` another result alone than among the others."""
        rows = slice(row, row + 1)
        try:
            alone = self.evaluate(Table(table.frame.iloc[rows], table.kinds))
        except PenregError as error:
            cause = f" On one row it fails: {error.__cause__ or error}"
            raise self._not_row_by_row(cause) from error
        among = rows_of(value, rows)
        if isinstance(alone, Factor) and isinstance(among, Factor):
            same = alone.used().labels == among.used().labels
        elif isinstance(alone, Factor) or isinstance(among, Factor):
            same = False
        else:
            same = alone.shape == among.shape and np.allclose(alone, among, 1e-6, 1e-12, True)
        if not same:
            raise self._not_row_by_row()

    def _not_row_by_row(self, cause: str = "") -> PenregError:
        return self.node.error(
            "This does not give a row the same value alone as among the others, so predictions "
            "would be wrong. Compute it as a column of the data, or use scale(), center(), mean() "
            f"or sd(), which remember the training rows.{cause}"
        )


def _literal(node: Node, value: Any) -> Node:
    return dataclasses.replace(node, kind="literal", value=value)


class _Stored(dict[str, Function]):
    """The functions that a stored expression is known to call."""


def _calls_own(call: Node, functions: Mapping[str, Function]) -> bool:
    names_package = not call.code.startswith((call.value, "["))
    if call.value not in functions or names_package:
        return False
    if call.value not in allowed.FUNCTIONS or isinstance(functions, _Stored):
        return True
    # Tell a user's own `scale` from one that was imported for another purpose.
    function = functions[call.value]
    return inspect.isfunction(function) and str(function.__module__).split(".")[0] not in _LIBRARIES


def own_functions(formula: str, functions: Mapping[str, Function]) -> dict[str, Function]:
    """Return those of the functions that a formula calls."""
    own = {}
    nodes = list(parse_formula(formula)) if "(" in formula else []
    while nodes:
        node = nodes.pop()
        nodes += node.children
        if node.kind == "call" and node.value not in _PLACES and _calls_own(node, functions):
            own[node.value] = functions[node.value]
    return own


def _refuse_contrast(node: Node) -> None:
    if node.value == "Treatment" or _CONTRASTS.fullmatch(node.value):
        raise node.error(
            "Factors take treatment coding, as in C(g, ref='b'), or one column for each level "
            "with contrasts='onehot'."
        )
