"""A variable is a column or an expression of columns, with all that it learned in training."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError, suggestion
from penreg.formula import functions as allowed
from penreg.formula.functions import Function
from penreg.formula.misreads import check_text
from penreg.formula.syntax import Node
from penreg.formula.table import Table
from penreg.formula.values import Factor, Value, rows_of

MISSING_LEVEL = "(missing)"
# No level of the data has this label, since blank text is a gap.
AVERAGE_LEVEL = ""

_PLACES = {
    "offset": "offset() must be a term of its own on the right side, as in y ~ x + offset(z).",
    "strata": "strata() must be a term of its own on the right side, as in ~ x + strata(g).",
    "Surv": "Surv() must be the whole left side.",
    "cbind": "cbind() must be the whole left side.",
}
_CONTRASTS = re.compile(r"Sum|Helmert|Poly|Diff|contr\.\w+")
_LIBRARIES = ("numpy", "scipy", "pandas", "patsy", "sklearn", "statsmodels", "formulaic")


class Variable:
    """An expression that has passed the allow-list: it reads `inputs` and calls `own` functions.

    After training, a factor has `levels`, and numbers have a `width` in columns.
    """

    def __init__(self, node: Node, table: Table, functions: Mapping[str, Function]) -> None:
        self.inputs: dict[str, None] = {}
        self.own: dict[str, Function] = {}
        self.state: list[list[float]] = []
        self.levels: list[str] | None = None
        self.width = 1
        self.node = self._bind(node, table, functions)
        self.label = self.node.label
        if not self.inputs:
            raise node.error("This uses no column of the data.")

    @functools.cached_property
    def code_of_level(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels or ())}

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
        if node.kind == "keyword":
            (given,) = node.children
            if given.code in ("T", "F") and table.find(given.code) is None:
                return dataclasses.replace(node, children=(_literal(given, given.code == "T"),))
        if node.kind == "call":
            self._bind_function(node, functions)
        children = tuple(self._bind(child, table, functions) for child in node.children)
        return dataclasses.replace(node, children=children)

    def _bind_function(self, call: Node, functions: Mapping[str, Function]) -> None:
        name = call.value
        if name in _PLACES:
            raise call.error(_PLACES[name])
        if name in functions and (name not in allowed.FUNCTIONS or _is_own(functions[name])):
            self.own[name] = functions[name]
        elif name not in allowed.FUNCTIONS:
            _refuse_contrast(call)
            raise call.error(
                f"There is no function {name!r} for formulas.{suggestion(name, allowed.FUNCTIONS)} "
                "A function of your own needs a plain name, defined where penreg is called; "
                "a scikit-learn estimator takes it as functions={'name': function}."
            )

    def learn(self, table: Table, means: Mapping[str, float] | None = None) -> Value:
        """Evaluate on the training rows, and store what the transforms learn from them."""
        self.state = []
        value = _Evaluation(self, table, means, learning=True).result()
        self.width = value.shape[1] if isinstance(value, np.ndarray) and value.ndim == 2 else 1
        return value

    def evaluate(self, table: Table, means: Mapping[str, float] | None = None) -> Value:
        """Evaluate with the stored state. `means` fills the gaps in numeric columns."""
        return _Evaluation(self, table, means, learning=False).result()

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
            raise self._not_row_by_row() from error
        among = rows_of(value, rows)
        if isinstance(alone, Factor) and isinstance(among, Factor):
            same = alone.used().labels == among.used().labels
        elif isinstance(alone, Factor) or isinstance(among, Factor):
            same = False
        else:
            same = alone.shape == among.shape and np.allclose(alone, among, 1e-6, 1e-12, True)
        if not same:
            raise self._not_row_by_row()

    def _not_row_by_row(self) -> PenregError:
        return self.node.error(
            "This does not give a row the same value alone as among the others, so predictions "
            "would be wrong. Compute it as a column of the data, or use scale(), center(), mean() "
            "or sd(), which remember the training rows."
        )


def _literal(node: Node, value: Any) -> Node:
    return dataclasses.replace(node, kind="literal", value=value)


def _is_own(function: Function) -> bool:
    """Tell a user's own `scale` from one that was imported for another purpose."""
    return inspect.isfunction(function) and str(function.__module__).split(".")[0] not in _LIBRARIES


def _refuse_contrast(node: Node) -> None:
    if node.value == "Treatment" or _CONTRASTS.fullmatch(node.value):
        raise node.error(
            "Factors take treatment coding, as in C(g, ref='b'), or one column for each level "
            "with contrasts='onehot'."
        )


class _Evaluation:
    def __init__(
        self, variable: Variable, table: Table, means: Mapping[str, float] | None, learning: bool
    ) -> None:
        self.variable, self.table, self.means, self.learning = variable, table, means, learning
        self.recalled = iter(variable.state)

    def result(self) -> Value:
        node = self.variable.node
        with np.errstate(all="ignore"):
            value = self.value(node)
        cells = value.codes if isinstance(value, Factor) else value
        if not isinstance(cells, np.ndarray) or cells.shape[:1] != (self.table.n_rows,):
            raise node.error("This must give one value for each row.")
        if isinstance(value, Factor) or value.ndim == 1:
            return value
        if value.shape[1] == 0:
            raise node.error("This gives no columns.")
        return value[:, 0] if value.shape[1] == 1 else value

    def remember(self, learn: Callable[[], Any]) -> Floats:
        if not self.learning:
            return np.array(next(self.recalled), dtype=float)
        numbers = np.array(learn(), dtype=float)
        if not np.isfinite(numbers).all():
            raise PenregError("what it learns from the data is not a finite number.")
        self.variable.state.append(numbers.tolist())
        return numbers

    def value(self, node: Node) -> Any:
        if node.kind == "literal":
            return node.value
        if node.kind == "name":
            column = self.table.column(node.value)
            if self.means and node.value in self.means and not isinstance(column, Factor):
                return np.where(np.isnan(column), self.means[node.value], column)
            return column
        if node.kind == "call":
            return self.call(node)
        operands = [self.operand(child) for child in node.children]
        if node.kind == "unary":
            return self.apply(node, allowed.SIGNS[node.value], operands, {})
        result = operands[0]
        for operator, operand in zip(node.value, operands[1:], strict=True):
            result = self.apply(node, allowed.OPERATORS[operator], [result, operand], {})
        return result

    def operand(self, node: Node) -> Any:
        if self.learning and node.kind == "name":
            check_text(self.table, node.value)
        return self.value(node)

    def argument(self, call: Node, node: Node) -> Any:
        if call.value in self.variable.own or call.calls("as.numeric"):
            return self.value(node)
        if node.kind == "name" and call.calls(*allowed.FACTOR_MAKERS):
            return self.table.factor(node.value)
        if node.kind == "name" and call.calls("is.na", "np.isnan"):
            return self.table.column(node.value)
        return self.operand(node)

    def call(self, node: Node) -> Any:
        arguments, options = [], {}
        for child in node.children:
            if child.kind != "keyword":
                arguments.append(self.argument(node, child))
            elif (option := child.value.replace(".", "_")) in options:
                raise child.error("This argument is given twice.")
            else:
                options[option] = self.argument(node, child.children[0])
        if node.value in self.variable.own:
            function = functools.partial(allowed.call_own, self.variable.own[node.value])
            return self.apply(node, function, arguments, options)
        if node.value in allowed.LEARNERS:
            if arguments and isinstance(arguments[0], np.ndarray) and arguments[0].ndim:
                self.table.refuse_infinite(node.children[0].label, arguments[0])
            arguments.insert(0, self.remember)
        return self.apply(node, allowed.FUNCTIONS[node.value], arguments, options)

    def apply(self, node: Node, function: Function, arguments: list[Any], options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except Exception as error:
            # Python names the private function in a complaint about arguments.
            reason = re.sub(r"^[\w.<>]+\(\) ", "it ", str(error) or type(error).__name__)
            if node.value in allowed.LEARNERS and reason.startswith("it takes from"):
                reason = "it has too many arguments without a name."
            raise node.error(f"Cannot compute {node.label[:80]}: {reason}") from error
