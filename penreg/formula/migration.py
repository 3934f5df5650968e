"""Restate an expression that penreg 0.1.0 stored, so that it computes what it did then."""

from collections.abc import Collection
from typing import Any

from penreg.formula.factors import ALL_DIGITS
from penreg.formula.syntax import Node, parse_expression

# These were NumPy's, and are now R's.
_RENAMED = {"round": "np.round", "ifelse": "np.where"}
_OPERATORS = {
    "==": "v1.equal({}, {})",
    "!=": "!v1.equal({}, {})",
    "%in%": "v1.isin({}, {})",
    "<": "v1.less({}, {})",
    "<=": "v1.less_equal({}, {})",
    ">": "v1.greater({}, {})",
    ">=": "v1.greater_equal({}, {})",
}


def upgrade_saved(variable: dict[str, Any], own: Collection[str]) -> None:
    """Bring a variable of a version 1 file up to version 2."""
    node = parse_expression(variable["code"])
    variable["code"] = restated(node, own)
    variable["label"] = None if variable["code"] == node.code else node.label
    variable["state"] = flattened(variable["state"])
    variable["orders"] = {}
    variable["times"] = {}


def restated(node: Node, own: Collection[str]) -> str:
    """Return the code of an expression in today's language. `own` names the user's functions."""
    parts = [restated(child, own) for child in node.children]
    if parts == [child.code for child in node.children] and not _has_changed(node, own):
        return node.code
    if node.kind == "keyword":
        return f"{node.value}={parts[0]}"
    if node.kind == "unary":
        return f"{node.value}({parts[0]})"
    if node.kind == "chain":
        code = f"({parts[0]})"
        for operator, child, part in zip(node.value, node.children[1:], parts[1:], strict=True):
            if operator == "%in%" and _holds_list(child) and not _is_written_out(child):
                # Arithmetic on a list gave an array, as np.clip still does, and it matched nothing.
                part = f"np.clip({part}, -np.inf, np.inf)"
            template = _OPERATORS.get(operator)
            code = template.format(code, part) if template else f"{code} {operator} ({part})"
        return code
    name = node.value
    if _has_changed(node, own):
        name = "v1.log" if name == "log" else _RENAMED.get(name, name)
        if name == "cut":
            # Its levels are matched by labels that had every digit of the breaks.
            parts += [f"dig.lab={ALL_DIGITS}", "v1=TRUE"]
    return f"{name}({', '.join(parts)})"


def _holds_list(node: Node) -> bool:
    return node.calls("c") or node.value == (":",) or any(map(_holds_list, node.children))


def _is_written_out(node: Node) -> bool:
    if node.calls("I") or (node.kind, node.value) == ("unary", "-"):
        return all(map(_is_written_out, node.children))
    return node.calls("c") or node.value == (":",)


def _has_changed(node: Node, own: Collection[str]) -> bool:
    if node.kind == "chain":
        return not _OPERATORS.keys().isdisjoint(node.value)
    if node.kind != "call" or node.value in own:
        return False
    return node.calls("cut", *_RENAMED) or (node.calls("log") and len(node.children) == 2)


def flattened(state: list[Any]) -> list[Any]:
    """Return what a variable learned, without the nesting that a list of quantiles had."""
    return [n[0] if isinstance(n, list) and n and isinstance(n[0], list) else n for n in state]
