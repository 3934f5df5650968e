"""Collect all that is wrong with a table, to report it in one error with a formula that works."""

import textwrap
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from penreg.errors import PenregError, listing
from penreg.formula.syntax import Node, parse_formula, spelled
from penreg.formula.terms import Part, column_of, has_dot

_MOST_FINDINGS_SPELLED_OUT = 30
# A term under these is still whole without its neighbours.
_SEPARABLE = ("+", "-", "*")


class BadColumn(PenregError):
    """A `finding` about the column `name`. `shared_remedy` suits all columns of its kind."""

    def __init__(self, name: str, finding: str, remedy: str, shared_remedy: str) -> None:
        super().__init__(name, finding, remedy, shared_remedy)
        self.name = name
        self.finding = finding
        self.remedy = remedy
        self.shared_remedy = shared_remedy

    def __str__(self) -> str:
        return f"The column {self.name!r} {self.finding}. {self.remedy}"


class BadTable(PenregError):
    """One cause of trouble in many columns, beside which their own problems are noise."""


class Problems:
    """The `errors` so far, and the `parts` of the formula that would have to go for them."""

    def __init__(self) -> None:
        self.errors: list[PenregError] = []
        self.parts: dict[Part, None] = {}
        self._n_incurable = 0

    def add(self, error: PenregError, *parts: Part) -> None:
        """Note an error that leaving out `parts` would cure."""
        self.errors.append(error)
        self.parts |= dict.fromkeys(parts)
        self._n_incurable += not parts

    @contextmanager
    def noting(self, *parts: Part) -> Iterator[None]:
        try:
            yield
        except BadTable:
            raise
        except PenregError as error:
            self.add(error, *parts)

    def as_error(self, formula: str, has_terms_left: bool) -> PenregError:
        by_cause: dict[object, PenregError] = {}
        for error in self.errors:
            cause = (error.name, error.finding) if isinstance(error, BadColumn) else str(error)
            by_cause.setdefault(cause, error)
        distinct = list(by_cause.values())
        text = str(distinct[0]) if len(distinct) == 1 else _account(distinct)
        mended = _without(formula, self.parts) if self.parts and has_terms_left else None
        if mended is not None:
            when = " once the rest is put right" if self._n_incurable else ""
            gap = "\n" if len(distinct) == 1 else "\n\n"
            text += f"{gap}This formula leaves out what cannot be used, and works{when}:"
            text += f"\n    {mended}"
        elif len(distinct) == 1:
            return distinct[0]
        return PenregError(text)


def _account(errors: list[PenregError]) -> str:
    """Return a paragraph for each kind of problem."""
    paragraphs = [f"The data has {len(errors):,} problems."]
    by_remedy: dict[str, list[BadColumn]] = {}
    for error in errors:
        if isinstance(error, BadColumn):
            by_remedy.setdefault(error.shared_remedy, []).append(error)
    for remedy, columns in by_remedy.items():
        lines = [f"- {c.name!r} {c.finding}." for c in columns[:_MOST_FINDINGS_SPELLED_OUT]]
        if rest := [column.name for column in columns[_MOST_FINDINGS_SPELLED_OUT:]]:
            lines.append(f"- Likewise {listing(rest, len(rest))}.")
        paragraphs.append("\n".join([*lines, f"  {remedy}"]))
    for error in errors:
        if not isinstance(error, BadColumn):
            paragraphs.append("- " + textwrap.indent(str(error), "  ").lstrip())
    return "\n\n".join(paragraphs)


def _without(formula: str, parts: Collection[Part]) -> str | None:
    """Return the formula with no term that has one of `parts`, and otherwise as it was typed."""
    _, right = parse_formula(formula)
    left = formula[: right.start].rpartition("~")[0].strip()
    kept = _text_without(right, parts)
    return None if kept is None else f"{left} ~ {kept}"


def _text_without(node: Node, parts: Collection[Part]) -> str | None:
    if node.is_bar and node.follows_bracket:
        return f"({node.label})"
    if node.is_bar:
        terms, effects = node.children
        before = _text_without(terms, parts)
        after = _text_without(effects, ())
        return None if before is None else f"{before} | {after}"
    if node.kind == "dot":
        return " - ".join([".", *(spelled(part) for part in parts if isinstance(part, str))])
    if node.calls("s") and node.children:
        columns, *options = node.children
        if has_dot(columns):
            smooths = (part for part in parts if isinstance(part, Node) and part.calls("s"))
            names = [*parts, *(name for call in smooths for name in column_of(call))]
            arguments = [_text_without(columns, names) or ".", *(one.label for one in options)]
            return f"s({', '.join(arguments)})"
        if columns.kind == "name" and columns.value in parts:
            return None
    if node.kind != "chain":
        part = node.value if node.kind == "name" else node
        if part in parts:
            return None
        return spelled(node.value) if node.kind == "name" else node.label
    is_sum = node.value[0] in ("+", "-")
    text = ""
    for operator, operand in zip(("+", *node.value), node.children, strict=True):
        piece = _text_without(operand, () if operator == "-" else parts)
        if piece is None:
            if set(node.value) <= set(_SEPARABLE):
                continue
            return None
        if _needs_brackets(operand, piece, is_sum):
            piece = f"({piece})"
        if text:
            text += f"{operator}{piece}" if operator in (":", "^") else f" {operator} {piece}"
        elif operator != "-":
            text = piece
    return text or None


def _needs_brackets(operand: Node, text: str, is_in_sum: bool) -> bool:
    if operand.is_bar:
        return False
    if operand.kind == "dot":
        return text != "." and not is_in_sum
    return operand.kind == "chain" and (not is_in_sum or operand.value[0] in ("+", "-"))
