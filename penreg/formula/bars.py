"""The two uses of |: fixed effects `y ~ x | g + h`, and random intercepts `(1 | g)`."""

from collections.abc import Mapping
from dataclasses import replace

from penreg.formula.functions import Function
from penreg.formula.syntax import Node, parse_expression, spelled
from penreg.formula.table import Table
from penreg.formula.terms import Expansion, Part, parts_of
from penreg.formula.variables import Variable


def _is_one(node: Node) -> bool:
    return node.kind == "literal" and node.value == 1


class Bars:
    """A right side, parted into its other `terms` and the `fixed` and `random` groupings.

    `columns` are those that give the levels as they stand, which `.` leaves out.
    """

    def __init__(self, right: Node, table: Table, functions: Mapping[str, Function]) -> None:
        self._table = table
        self._functions = functions
        self._seen: set[frozenset[Part]] = set()
        self.columns: list[str] = []
        self.fixed: list[Variable] = []
        self.random: list[Variable] = []
        if right.is_bar and not right.follows_bracket:
            if len(right.children) > 2:
                raise right.children[2].error(
                    "A formula has one | before its fixed effects. Join them with +, as in "
                    "y ~ x | g + h."
                )
            right, effects = right.children
            self.fixed = self._groupings(effects)
        self.terms = self._without_random(right) if "|" in right.code else right

    def _without_random(self, node: Node) -> Node:
        """Return a sum without its random intercepts. The first leaves a 1 in its place."""
        if node.is_bar:
            self._add_random(node)
            return replace(node, kind="literal", value=1.0, children=())
        if node.kind != "chain" or node.value[0] not in ("+", "-"):
            _refuse_bars(node)
            return node
        signs = []
        operands = [self._without_random(node.children[0])]
        for sign, operand in zip(node.value, node.children[1:], strict=True):
            if sign == "+" and operand.is_bar:
                self._add_random(operand)
                continue
            if sign == "-":
                _refuse_bars(operand)
            signs.append(sign)
            operands.append(self._without_random(operand))
        return replace(node, value=tuple(signs), children=tuple(operands)) if signs else operands[0]

    def _add_random(self, bar: Node) -> None:
        if len(bar.children) > 2 or not _is_one(bar.children[0]):
            raise bar.error(
                "In brackets, | gives a random intercept, as in (1 | g). There are no random "
                "slopes. For fixed effects write y ~ x | g, and for 'or' write I(a | b)."
            )
        self.random += self._groupings(bar.children[1])

    def _groupings(self, node: Node) -> list[Variable]:
        """Return a variable for each term. That of `a:b` has a level for each pair that occurs."""
        _refuse_bars(node, "Random intercepts go before the |, as in y ~ x + (1 | g) | h.")
        expansion = Expansion(node, self._table, ())
        if expansion.has_dot or not expansion.terms:
            raise node.error("After |, name the factors whose levels get an intercept each.")
        groupings = []
        for term in expansion.terms:
            parts = parts_of(term)
            label = ":".join(part if isinstance(part, str) else part.label for part in parts)
            if frozenset(parts) in self._seen:
                raise node.error(f"The levels of {label!r} have intercepts twice. Keep one.")
            self._seen.add(frozenset(parts))
            factors = [f"base::factor({self._code_of(part)})" for part in parts]
            code = f"base::interaction({', '.join(factors)}, sep=':')" if parts[1:] else factors[0]
            groupings.append(Variable(parse_expression(code), self._table, self._functions))
            groupings[-1].label = label
        return groupings

    def _code_of(self, part: Part) -> str:
        if isinstance(part, str):
            self.columns.append(part)
            return spelled(part)
        if part.calls("offset", "strata", "cluster", "s", "steps"):
            raise part.error("This goes among the terms, before the |.")
        # An error should show the formula as it was typed.
        variable = Variable(part, self._table, self._functions)
        if part.calls("C", "factor", "as.factor") and part.children[0].kind == "name":
            self.columns += variable.inputs
        return part.code


def _refuse_bars(
    node: Node, message: str = "A random intercept must be a term of its own: y ~ x + (1 | g)."
) -> None:
    """Within a call, | is 'or'."""
    if node.is_bar:
        raise node.error(message)
    if node.kind != "call":
        for child in node.children:
            _refuse_bars(child, message)
