"""Expand the right side of a formula into its terms, in R's order.

patsy multiplies terms out. It sees only aliases, one operator at a time, so no column name is
ever parsed and the size of each product is known before it is formed. Sums and differences stay
here, since patsy takes quadratic time over them and overflows the stack at 500 terms.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence

from patsy import ModelDesc

from penreg.errors import PenregError
from penreg.formula import limits
from penreg.formula.functions import CONSTANTS, SHAPES
from penreg.formula.syntax import Node, parse_expression, spelled
from penreg.formula.table import Table

# A column's name, or a call.
Part = str | Node
# A main effect is its bare part, which keeps 50,000 of them cheap.
Term = Part | tuple[Part, ...]
Terms = dict[Term, None]

# Calls that give a column its main effect in another form.
_CODINGS = (
    *("C", "factor", "as.factor", "ordered", "as.ordered", "relevel", "cut"),
    *("ns", "bs", "poly", "scale", "center"),
)


def parts_of(term: Term) -> tuple[Part, ...]:
    return term if isinstance(term, tuple) else (term,)


def are_all_names(terms: Iterable[Term]) -> bool:
    """This spares the 50,000 columns of a `.` a step of Python each."""
    return set(map(type, terms)) <= {str}


def by_degree(terms: Collection[Term]) -> list[Term]:
    if are_all_names(terms):
        return list(terms)
    main_effects = [term for term in terms if type(term) is not tuple]
    return main_effects + sorted((term for term in terms if type(term) is tuple), key=len)


class Expansion:
    """The `terms` of a right side, whether it has an `intercept`, and the columns it `named`."""

    def __init__(self, right: Node, table: Table, outside_dot: Collection[str]) -> None:
        self.intercept = True
        self.named: dict[str, Node] = {}
        self._table, self._outside_dot = table, outside_dot
        self._unranked: list[Part] = []
        self._parts: list[Part] = []
        self._rank: dict[Part, int] = {}
        self._interactions = 0
        self._pairs = 0
        self._idle: dict[str, Node] = {}
        #: The column of each smooth that `s(.)` has made.
        self.smoothed: dict[Node, str] = {}
        #: The factors that `s()` has made whole, with their calls. As terms they keep their names.
        self.whole: dict[str, Node] = {}
        shapes = added_calls(right, *SHAPES)
        self._shaped_by_name = {column for call in shapes for column in column_of(call)}
        recoded = (column for call in added_calls(right, *_CODINGS) for column in column_of(call))
        self._recoded = set(map(table.find, recoded))
        self.has_dot = False
        self.terms = self._sum(right, adding=True)
        for name, node in self._idle.items():
            if name in self.terms and name not in self._outside_dot:
                raise node.error(
                    f"{name!r} is subtracted before '.' adds it, so it would stay in the model. "
                    "Subtract it last."
                )
        if self.smoothed or self.whole:
            self._keep_own_terms()

    def _keep_own_terms(self) -> None:
        """Beside `age` or `C(stage)`, the term from `s(.)` would repeat it, and confound it."""
        crossed = set(_parts_in({term: None for term in self.terms if type(term) is tuple}))
        for call, name in self.smoothed.items():
            is_straight = name in self.named and name in self.terms
            if (is_straight or name in self._recoded) and crossed.isdisjoint({call, name}):
                self.terms.pop(call, None)
        for name in (self.whole.keys() & self._recoded) - crossed - self.named.keys():
            self.terms.pop(name, None)
            del self.whole[name]

    def _sum(self, node: Node, adding: bool) -> Terms:
        is_sum = node.kind == "chain" and node.value[0] in ("+", "-")
        signs, operands = (("+", *node.value), node.children) if is_sum else (("+",), (node,))
        total: Terms = {}
        for sign, operand in zip(signs, operands, strict=True):
            plus = sign == "+"
            while operand.kind == "unary" and operand.value != "!":
                plus, operand = plus == (operand.value == "+"), operand.children[0]
            if operand.kind == "literal" and operand.value in (0, 1):
                self.intercept = (operand.value == 1) == (plus == adding)
            elif not plus:
                self._subtract(total, operand, adding)
            elif total:
                total.update(self._expand(operand, adding))
            else:
                total = self._expand(operand, adding)
        return total

    def _subtract(self, total: Terms, node: Node, adding: bool) -> None:
        """Remove the terms of `node`. R passes over one that is absent, which hides a mistake."""
        subtracted = self._expand(node, not adding)
        for call, name in self.smoothed.items():
            if name in subtracted and name not in total:
                del subtracted[name]
                subtracted[call] = None
        absent = [term for term in subtracted if term not in total]
        calls = [part for term in absent for part in parts_of(term) if isinstance(part, Node)]
        if calls:
            present = set(_parts_in(total))
            for call in calls:
                if call in absent or call not in present:
                    raise self._not_a_term(call)
        if len(absent) == len(subtracted) and any(type(term) is tuple for term in absent):
            raise self._not_a_term(node)
        if adding:
            self._idle |= {term: node for term in absent if isinstance(term, str)}
        for term in subtracted:
            total.pop(term, None)

    def _not_a_term(self, node: Node) -> PenregError:
        columns = dict.fromkeys(self._table.resolve(name) for name in _names_in(node))
        example = " ".join(f"- {spelled(name)}" for name in columns) or "- a - b"
        return node.error(
            "This is not among the terms before it, so subtracting it would leave nothing out. To "
            f"leave out columns, write '{example}'."
        )

    def _expand(self, node: Node, adding: bool) -> Terms:
        if node.kind == "dot":
            self.has_dot = True
            columns: Terms = dict.fromkeys(self._table.names)
            for name in self._outside_dot:
                columns.pop(name, None)
            self._unranked += self._table.names
            return columns
        if node.kind == "name":
            name = self._table.resolve(node)
            self.named.setdefault(name, node)
            self._unranked.append(name)
            if adding:
                self._idle.pop(name, None)
            return {name: None}
        if node.calls("s") and node.children and has_dot(node.children[0]):
            return self._smooth_each(node, adding)
        if node.calls("s") and len(node.children) == 1:
            factors = self._table.non_numeric.intersection(map(self._table.find, column_of(node)))
            if factors:
                self.whole[factors.pop()] = node
                return self._expand(node.children[0], adding)
        if node.kind == "call":
            self._unranked.append(node)
            return {node: None}
        if node.kind == "literal":
            raise node.error(
                "A term cannot be a number or a string. Put arithmetic inside I(), as in I(2 * x), "
                "and an awkward column name in back-ticks."
            )
        if node.kind == "chain" and node.value[0] in ("+", "-"):
            return self._sum(node, adding)
        if node.kind == "unary" or not set(node.value) <= {":", "*", "/", "^", "%in%"}:
            raise node.error("This is not a term. To compute a column, wrap it in I().")
        terms = self._expand(node.children[0], adding)
        for operator, operand in zip(node.value, node.children[1:], strict=True):
            if operator == "^":
                terms = self._power(node, terms, operand)
            else:
                terms = self._product(node, terms, operator, self._expand(operand, adding))
        return terms

    def _smooth_each(self, call: Node, adding: bool) -> Terms:
        """Expand `s(.)`, passing over any column that has an `s()` or `steps()` of its own."""
        columns, *options = call.children
        ranked = len(self._unranked)
        names = self._expand(columns, adding)
        del self._unranked[ranked:]
        terms: Terms = {}
        for name in names:
            if not isinstance(name, str):
                raise columns.error("s() takes '.' less some columns, as in s(. - id).")
            if name in self._shaped_by_name:
                continue
            part: Part = name
            if name in self._table.non_numeric:
                self.whole[name] = parse_expression(f"s({spelled(name)})")
            else:
                arguments = [spelled(name), *(option.code for option in options)]
                part = parse_expression(f"s({', '.join(arguments)})")
                self.smoothed[part] = name
            self._unranked.append(part)
            terms[part] = None
        return terms

    def _power(self, node: Node, terms: Terms, exponent: Node) -> Terms:
        power = exponent.value
        if exponent.kind == "name":
            raise exponent.error(
                "^ crosses terms, and takes a whole number. For each pair of levels, write g:h."
            )
        if not (isinstance(power, float) and power.is_integer() and power >= 1):
            raise exponent.error(
                "^ crosses terms, and takes a whole number from 1 up. For a power of a column, "
                "write I(x^0.5)."
            )
        power = min(int(power), len(terms))
        if power <= 1:
            return terms
        if power == 2 and _degree(terms) == 1:
            return self._with_pairs(node, terms)
        n_parts = len(_parts_in(terms))
        degree = min(n_parts, power * _degree(terms))
        self._check_degree(node, degree)
        self._check_count(node, min(_subsets(len(terms), power), _subsets(n_parts, degree)))
        # patsy's own ** gives another order than R's.
        crossed = ":(".join([self._aliased(terms)] * power) + ")" * (power - 1)
        return self._multiply_out(crossed)

    def _with_pairs(self, node: Node, main_effects: Terms) -> Terms:
        """patsy would take minutes over the pairs of a thousand columns."""
        self._pairs += math.comb(len(main_effects), 2)
        if self._pairs > limits.MAX_PAIRS:
            raise node.error(
                f"The formula expands to {self._pairs:,} pairs here, and the limit is "
                f"{limits.MAX_PAIRS:,}. Cross fewer columns."
            )
        self._rank_parts()
        ranked = [(self._rank[part], part) for part in _parts_in(main_effects)]
        terms = dict(main_effects)
        for (rank, part), (other_rank, other) in itertools.combinations(ranked, 2):
            terms[(part, other) if rank < other_rank else (other, part)] = None
        return terms

    def _product(self, node: Node, left: Terms, operator: str, right: Terms) -> Terms:
        if not (left and right):
            raise node.error(f"One side of this {operator} has no terms.")
        if operator == "%in%":
            operator, right = ":", {_parts_in(right): None}
        crossed: Terms = {_parts_in(left): None} if operator == "/" else left
        self._check_degree(
            node, min(_degree(crossed) + _degree(right), len(_parts_in(left | right)))
        )
        self._check_count(node, len(crossed) * len(right))
        return self._multiply_out(f"{self._aliased(left)} {operator} {self._aliased(right)}")

    def _check_degree(self, node: Node, degree: int) -> None:
        if degree > limits.MAX_DEGREE:
            raise node.error(
                f"This crosses {degree:,} variables in one term, and the limit is "
                f"{limits.MAX_DEGREE}. Use a lower order of interaction."
            )

    def _check_count(self, node: Node, count: int) -> None:
        self._interactions += count
        remedy = "Cross fewer columns, or use a lower order of interaction."
        if self._interactions > limits.MAX_INTERACTIONS:
            raise node.error(
                f"The formula expands to {self._interactions:,} terms here, and the limit is "
                f"{limits.MAX_INTERACTIONS:,}. {remedy}"
            )
        if excess := limits.beyond_memory(8 * count * self._table.n_rows):
            raise node.error(
                f"This expands to {count:,} terms. On {self._table.n_rows:,} rows they need "
                f"{excess}. {remedy}"
            )

    def _rank_parts(self) -> None:
        # R orders the parts of an interaction by their first appearance in the formula.
        for part in self._unranked:
            if part not in self._rank:
                self._rank[part] = len(self._parts)
                self._parts.append(part)
        self._unranked.clear()

    def _aliased(self, terms: Terms) -> str:
        self._rank_parts()
        return _balanced_sum(
            [":".join(f"v{self._rank[part]}" for part in parts_of(term)) for term in terms]
        )

    def _multiply_out(self, text: str) -> Terms:
        terms: Terms = {}
        for term in ModelDesc.from_formula(f"0 + {text}").rhs_termlist:
            ranks = sorted(int(factor.name()[1:]) for factor in term.factors)
            parts = tuple(self._parts[rank] for rank in ranks)
            terms[parts if len(parts) > 1 else parts[0]] = None
        return terms


def has_dot(node: Node) -> bool:
    return node.kind == "dot" or (node.kind == "chain" and any(map(has_dot, node.children)))


def added_calls(node: Node, *functions: str) -> Iterator[Node]:
    """Yield the calls of these functions that a sum adds as main effects."""
    if node.calls(*functions):
        yield node
    elif node.kind == "chain" and node.value[0] in ("+", "-"):
        for sign, operand in zip(("+", *node.value), node.children, strict=True):
            if sign == "+":
                yield from added_calls(operand, *functions)


def column_of(call: Node) -> list[str]:
    """Return the first argument, if that is a bare name."""
    return [child.value for child in call.children[:1] if child.kind == "name"]


def _names_in(node: Node) -> Iterator[Node]:
    if node.kind == "name" and node.code not in CONSTANTS:
        yield node
    for child in node.children:
        if child.kind != "keyword":
            yield from _names_in(child)


def _parts_in(terms: Terms) -> tuple[Part, ...]:
    return tuple(dict.fromkeys(part for term in terms for part in parts_of(term)))


def _degree(terms: Terms) -> int:
    return max(len(parts_of(term)) for term in terms)


def _subsets(n: int, largest: int) -> int:
    return sum(math.comb(n, size) for size in range(1, largest + 1))


def _balanced_sum(aliases: Sequence[str]) -> str:
    if len(aliases) <= 8:
        return f"({'+'.join(aliases)})"
    half = len(aliases) // 2
    return f"({_balanced_sum(aliases[:half])}+{_balanced_sum(aliases[half:])})"
