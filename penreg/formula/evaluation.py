"""Compute an expression on the rows of a table, storing or recalling what its functions learn."""

import copy
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError
from penreg.formula import dates, factors
from penreg.formula import functions as allowed
from penreg.formula.dates import Time
from penreg.formula.functions import Function
from penreg.formula.misreads import check_text
from penreg.formula.syntax import Node
from penreg.formula.table import Table
from penreg.formula.transforms import column_of
from penreg.formula.values import Factor, Value, as_numbers, gaps_in
from penreg.reading.containers import array_of, is_category

# What these learn is the same however often the rows are repeated.
_BLIND_TO_COPIES = (*allowed.SHAPES, "C", "relevel", "cut")
_ARITHMETIC = frozenset("+-*/^")


@dataclass
class Memory:
    """What an expression learned from the training rows."""

    #: The numbers of each transform, in order of evaluation.
    numbers: list[list[float]] = field(default_factory=list)
    #: The order of levels that a part depends on, by the part's code.
    orders: dict[str, list[str]] = field(default_factory=dict)
    #: Which columns hold dates, and which durations.
    times: dict[str, str] = field(default_factory=dict)
    #: The time zones of those that have one.
    zones: dict[str, str] = field(default_factory=dict)


class Evaluation:
    """One pass over an expression.

    `means` fills the gaps in numeric columns and dates, by name, and in the numbers that are
    computed from a factor, by their code. The latter are learned here.
    """

    def __init__(
        self,
        table: Table,
        own: Mapping[str, Function],
        memory: Memory,
        means: dict[str, float] | None,
        learning: bool,
        weights: Floats | None = None,
    ) -> None:
        self.table = table
        self.own = own
        self.memory = memory
        self.means = means
        self.learning = learning
        self.weights = weights
        self.recalled = iter(memory.numbers)
        self.is_asking_for_gaps = False

    def result(self, node: Node) -> Value:
        with np.errstate(all="ignore"):
            value = self.value(node)
        if isinstance(value, Time):
            raise node.error(f"This is a {value.kind}. as.numeric() counts it in days.")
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
        self.memory.numbers.append(numbers.tolist())
        return numbers

    def learned_on_people(self, transform: Function, x: Any, *others: Any, **options: Any) -> Any:
        """Learn from a value for each person, evenly spaced among those of all imputed frames.

        Otherwise sd() and quantile() would depend on the number of frames.
        """
        values = np.sort(column_of(x))
        places = np.linspace(0, len(values) - 1, len(values) // self.table.n_frames)
        n_earlier = len(self.memory.numbers)
        transform(self.remember, values[places.round().astype(np.intp)], *others, **options)
        learned = iter(self.memory.numbers[n_earlier:])
        return transform(lambda _: np.array(next(learned), dtype=float), x, *others, **options)

    def order_of(self, node: Node, learn: Callable[[], list[str] | None]) -> list[str] | None:
        if self.learning and (order := learn()):
            self.memory.orders[node.code] = list(order)
        return self.memory.orders.get(node.code)

    def value(self, node: Node) -> Any:
        if node.kind == "literal":
            return node.value
        if node.kind == "name":
            return self.filled(node.value, self.table.column(node.value))
        if node.kind == "call":
            return self.call(node)
        operands = [self.operand(child) for child in node.children]
        if node.kind == "unary":
            return self.apply(node, allowed.SIGNS[node.value], operands, {})
        if _ARITHMETIC.issuperset(node.value):
            operands = list(map(self.as_number, node.children, operands))
        result = operands[0]
        for operator, operand in zip(node.value, operands[1:], strict=True):
            function = allowed.OPERATORS[operator]
            if operator in allowed.ORDERINGS:
                function = functools.partial(function, functools.partial(self.order_of, node))
            if isinstance(result, Time) or isinstance(operand, Time):
                function = functools.partial(dates.operate, operator, function)
            result = self.apply(node, function, [result, operand], {})
        return result

    def filled(self, name: str, column: Value) -> Value:
        if self.means and name in self.means and not isinstance(column, Factor):
            return np.where(np.isnan(column), self.means[name], column)
        return column

    def without_gaps_of(self, operands: list[Any], node: Node, value: Any) -> Any:
        """Put the mean of a value in the gaps that it has from factors among its operands."""
        gaps = [gaps_in(operand) for operand in operands if isinstance(operand, Factor)]
        if self.means is None or not gaps or self.is_asking_for_gaps:
            return value
        if isinstance(value, Time):
            return replace(value, days=self.without_gaps_of(operands, node, value.days))
        if not isinstance(value, np.ndarray) or value.shape != (self.table.n_rows,):
            return value
        if self.learning and (is_finite := np.isfinite(value)).any():
            self.means[node.code] = float(value[is_finite].mean())
        is_inherited = np.isnan(value) & np.any(gaps, axis=0)
        return np.where(is_inherited, self.means.get(node.code, np.nan), value)

    def as_number(self, node: Node, operand: Any) -> Any:
        """In arithmetic, a logical is filled as a column of 0 and 1 would be."""
        if self.means is None or not (isinstance(operand, Factor) and operand.is_logical):
            return operand
        return self.without_gaps_of([operand], node, as_numbers(operand))

    def declared(self, name: str, column: Value) -> Value:
        """Mark a category. Only training needs to know one from text."""
        if self.learning and isinstance(column, Factor):
            series = self.table.series(name)
            if is_category(series.dtype):
                return factors.declared(column, bool(array_of(series).ordered))
        return column

    def time(self, node: Node) -> Time | None:
        """Return a column of dates or durations, or None for any other."""
        name = node.value
        times = self.memory.times
        zones = self.memory.zones
        is_candidate = self.learning and name in self.table.non_numeric
        if is_candidate and (kind := dates.kind_of(self.table.series(name))):
            times[name] = kind
            if zone := self.apply(node, dates.zone_of, [self.table.series(name)], {}):
                zones[name] = zone
        if name not in times:
            return None
        zone = zones.get(name)
        days = self.apply(node, dates.days_in, [self.table.series(name), times[name], zone], {})
        return Time(self.filled(name, days), times[name], zone)

    def operand(self, node: Node, checks_text: bool = True) -> Any:
        if node.kind != "name":
            return self.value(node)
        if time := self.time(node):
            return time
        if self.learning and checks_text:
            check_text(self.table, node.value)
        return self.declared(node.value, self.value(node))

    def with_its_gaps(self, node: Node) -> Any:
        """Return the argument of a test for gaps."""
        if node.kind != "name":
            asking = copy.copy(self)
            asking.is_asking_for_gaps = True
            return asking.operand(node)
        if self.time(node):
            return self.table.factor(node.value)
        return self.table.column(node.value)

    def argument(self, call: Node, node: Node) -> Any:
        if call.value in self.own:
            return self.value(node)
        if node.kind == "name" and call.calls(*allowed.FACTOR_MAKERS):
            return self.declared(node.value, self.table.factor(node.value))
        if call.calls("is.na", "np.isnan"):
            return self.with_its_gaps(node)
        # The text of a whole factor is checked as that of a plain term.
        return self.operand(node, checks_text=not call.calls(*allowed.CONVERTERS, "s"))

    def call(self, node: Node) -> Any:
        arguments, options = [], {}
        for child in node.children:
            if child.kind != "keyword":
                arguments.append(self.argument(node, child))
            elif (option := child.value.replace(".", "_")) in options:
                raise child.error("This argument is given twice.")
            else:
                options[option] = self.argument(node, child.children[0])
        if node.value in self.own:
            own = functools.partial(allowed.call_own, self.own[node.value])
            return self.apply(node, own, arguments, options)
        function = allowed.FUNCTIONS[node.value]
        if node.value in allowed.SHAPES:
            function = functools.partial(function, self.weights)
        if node.value in allowed.LEVEL_READERS:
            function = functools.partial(function, functools.partial(self.order_of, node))
        if node.value in allowed.LEARNERS:
            is_column = arguments and isinstance(arguments[0], np.ndarray) and arguments[0].ndim
            if is_column and not node.calls("cut"):
                self.table.refuse_infinite(node.children[0].label, arguments[0])
            if self.learning and self.table.n_frames > 1 and not node.calls(*_BLIND_TO_COPIES):
                function = functools.partial(self.learned_on_people, function)
            else:
                function = functools.partial(function, self.remember)
        if any(isinstance(each, Time) for each in (*arguments, *options.values())):
            function = functools.partial(dates.call, node.value, function)
        return self.apply(node, function, arguments, options)

    def apply(self, node: Node, function: Function, arguments: list[Any], options: Any) -> Any:
        try:
            value = function(*arguments, **options)
        except Exception as error:
            # Python names the private function in a complaint about arguments.
            reason = re.sub(r"^[\w.<>]+\(\) ", "it ", str(error) or type(error).__name__)
            if node.value not in self.own and re.match(r"it takes .* positional", reason):
                reason = "it has too many arguments without a name."
            raise node.error(f"Cannot compute {node.label[:80]}: {reason}") from error
        return self.without_gaps_of([*arguments, *options.values()], node, value)
