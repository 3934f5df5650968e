"""Give each part of a formula its role: response, offset, stratum, cluster or term."""

from collections.abc import Mapping
from typing import Any

from penreg.errors import PenregError
from penreg.formula.bars import Bars
from penreg.formula.functions import Function
from penreg.formula.syntax import Node, column_node, parse_formula
from penreg.formula.table import Table
from penreg.formula.terms import (
    Expansion,
    Part,
    added_calls,
    are_all_names,
    by_degree,
    column_of,
    parts_of,
)
from penreg.formula.variables import Variable

_SURVIVAL_ORDER = {"time": 0, "start": 0, "time2": 1, "stop": 1, "event": 2, "status": 2}


class Roles:
    """A formula, checked against the names and dtypes of a table.

    `predictors` has a variable for each part of `terms`, except for numeric columns that stand
    only alone. `unused` says why a column is left out.
    """

    def __init__(
        self, formula: str, table: Table, weights: str | None, functions: Mapping[str, Function]
    ) -> None:
        if not isinstance(formula, str):
            raise PenregError(
                f"The formula must be text such as 'y ~ a + b', not {type(formula).__name__}. "
                "For arrays, use fit_xy."
            )
        left, right = parse_formula(formula)
        self._table, self._functions = table, functions
        self.is_survival = left.calls("Surv", "penreg.Surv")
        self.cause = _cause(left) if self.is_survival else None
        self.responses = [self._variable(node) for node in self._response_nodes(left)]
        self.response_name = self.responses[0].label if left.kind == "name" else left.label
        if len({variable.label for variable in self.responses}) < len(self.responses):
            raise left.error("The response has the same column twice.")
        self.weights = None if weights is None else self._variable(column_node(weights))

        outside_dot = [name for variable in self.responses for name in variable.inputs]
        bars = Bars(right, table, functions)
        self.fixed = bars.fixed
        self.random = bars.random
        outside_dot += bars.columns
        clusters = list(added_calls(bars.terms, "cluster"))
        #: The column in `cluster()`.
        self.cluster = _cluster(clusters, table)
        outside_dot += [] if self.cluster is None else [self.cluster]
        expansion = Expansion(
            bars.terms, table, outside_dot + ([] if weights is None else [weights])
        )
        self.intercept, self.named, terms = expansion.intercept, expansion.named, expansion.terms
        self._whole = expansion.whole
        #: The column of each smooth that `s(.)` has made.
        self.smoothed = expansion.smoothed
        # Fixed effects hold an intercept, whatever the formula says.
        self.intercept |= bool(self.fixed)
        self.unused: dict[str, str] = {}
        for variable in self.responses:
            if (part := _part(variable.node)) in terms:
                del terms[part]
                self.unused[variable.label] = "it is the response"

        for call in clusters:
            if call not in terms:
                raise call.error("This is subtracted again. Take both out of the formula.")
            del terms[call]
        self.offsets: list[Variable] = []
        self.strata: list[Variable] = []
        self.predictors: dict[Part, Variable] = {}
        coded = terms if table.non_numeric or not are_all_names(terms) else ()
        for term in [t for t in coded if type(t) is not str or t in table.non_numeric]:
            if isinstance(term, Node) and term.calls("offset", "strata"):
                self._add_special(term)
                del terms[term]
                continue
            for part in parts_of(term):
                if part not in self.predictors:
                    self.predictors[part] = self._predictor(part)
        self.terms = by_degree(terms)
        #: Whether the formula asks for no predictors, as y ~ 1 does, rather than losing them.
        self.is_null_model = not (self.terms or self.unused or expansion.has_dot)

    def _predictor(self, part: Part) -> Variable:
        if not (isinstance(part, str) and part in self._whole):
            return self._variable(part)
        variable = self._variable(self._whole[part])
        variable.label = part
        return variable

    @property
    def groupings(self) -> list[Variable]:
        return [*self.fixed, *self.random]

    def _variable(self, part: Part) -> Variable:
        node = (self.named.get(part) or column_node(part)) if isinstance(part, str) else part
        return Variable(node, self._table, self._functions)

    def _response_nodes(self, left: Node) -> list[Node]:
        if left.calls("c"):
            raise left.error("Several responses go in cbind(), as in cbind(a, b).")
        if not (self.is_survival or left.calls("cbind")):
            return [left]
        arguments = list(left.children)
        if self.is_survival:
            arguments = [node for node in arguments if not _is_cause(node)]
            keywords = [node for node in arguments if node.kind == "keyword"]
            if len(arguments) not in (2, 3) or any(
                k.value not in _SURVIVAL_ORDER for k in keywords
            ):
                raise left.error(
                    "Surv takes (time, status), (start, stop, status) or (time, status, cause=...)."
                )
            arguments = [node for node in arguments if node.kind != "keyword"]
            for keyword in sorted(keywords, key=lambda node: _SURVIVAL_ORDER[node.value]):
                arguments.insert(_SURVIVAL_ORDER[keyword.value], keyword)
        if not arguments:
            raise left.error("cbind needs columns, as in cbind(successes, failures).")
        return [node.children[0] if node.kind == "keyword" else node for node in arguments]

    def _add_special(self, call: Node) -> None:
        arguments = call.children
        if not arguments or any(node.kind == "keyword" for node in arguments):
            raise call.error(f"{call.value}() takes columns, without names for its arguments.")
        if call.calls("strata"):
            self.strata += map(self._variable, arguments)
        elif len(arguments) == 1:
            self.offsets.append(self._variable(arguments[0]))
        else:
            raise call.error("offset() takes one column. Add several as offset(a) + offset(b).")


def _cluster(calls: list[Node], table: Table) -> str | None:
    if not calls:
        return None
    if len(calls) > 1:
        raise calls[1].error(
            "A formula takes one cluster(). If one grouping lies within the other, as classes do "
            "within schools, name the larger."
        )
    (call,) = calls
    if len(call.children) != 1 or not column_of(call):
        raise call.error(
            "cluster() takes the name of one column, as in cluster(id). To cluster by anything "
            "else, make it a column first."
        )
    return table.resolve(call.children[0])


def _is_cause(node: Node) -> bool:
    return node.kind == "keyword" and node.value == "cause"


def _cause(surv: Node) -> Any:
    """Return the status of interest among competing risks, or None."""
    given = [node.children[0] for node in surv.children if _is_cause(node)]
    if not given:
        return None
    if len(given) > 1 or given[0].kind != "literal":
        raise given[-1].error("cause is one value of the status, as in cause=1 or cause='relapse'.")
    return given[0].value


def _part(node: Node) -> Part:
    return node.value if node.kind == "name" else node
