"""Read a formula's text into a tree, with R's operators and precedence.

The text never reaches Python's compiler. The kinds of `Node` are all that a formula can say:
there is no attribute access, indexing or assignment.
"""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from penreg.errors import PenregError

MAX_NESTING = 40
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f\s])"
_NAME = rf"\.*{_LETTER}(?:{_LETTER}|[0-9.])*"
# R's packages whose functions a formula has, so that splines::ns is ns.
_PACKAGES = "base|splines|stats|survival"
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<name>(?:(?:{_PACKAGES})::)?{_NAME})
    |(?P<ticked>`(?:[^`\\]|\\.)*`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>\*\*|//|%in%|%/%|%%|[=!<>]=|[-+*/:^~%&|!<>=()\[\],.])
    |(?P<stray>\S)""",
    re.VERBOSE | re.DOTALL,
)
_SYNONYMS = {"**": "^", "%": "%%", "//": "%/%"}
_NOT, _SIGN = 3, 9
_BINDING = {
    "|": 1,
    "&": 2,
    **dict.fromkeys(COMPARISONS, 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "/"), 6),
    **dict.fromkeys(("%in%", "%%", "%/%"), 7),
    ":": 8,
    "^": 10,
}
_BACK_TICKS = "Put a column name with spaces or symbols in back-ticks: `body mass`."


@dataclass(frozen=True)
class Node:
    """A piece of a formula. Two are equal if they say the same, however they are spaced.

    kind       value                 children
    name       the name
    dot
    literal    a float or a string
    call       the function's name   the arguments
    keyword    the argument's name   its value
    unary      the operator          the operand
    chain      the operators         the operands, to be combined from the left
    """

    kind: str
    value: Any
    children: tuple["Node", ...]
    source: str = field(compare=False, repr=False)
    start: int = field(compare=False)
    end: int = field(compare=False)

    @property
    def code(self) -> str:
        return self.source[self.start : self.end]

    @property
    def label(self) -> str:
        """Return a column's own name, or an expression as it was typed, on one line."""
        return self.value if self.kind == "name" else re.sub(r"\s*\n\s*", " ", self.code)

    @property
    def is_bar(self) -> bool:
        return self.kind == "chain" and self.value[0] == "|"

    @property
    def follows_bracket(self) -> bool:
        return self.source[: self.start].rstrip().endswith("(")

    def calls(self, *names: str) -> bool:
        return self.kind == "call" and self.value in names

    def error(self, message: str) -> PenregError:
        return _error_at(self.source, self.start, self.end, message)


def _error_at(source: str, start: int, end: int, message: str) -> PenregError:
    end = min(end, start + 60)
    before = ("..." if start > 40 else "") + source[max(0, start - 40) : start]
    after = source[start : end + 30] + ("..." if len(source) > end + 30 else "")
    line = re.sub(r"\s", " ", before + after)
    return PenregError(f"{message}\n    {line}\n    {' ' * len(before)}{'^' * max(1, end - start)}")


def spelled(name: str) -> str:
    """Return a column's name as one types it in a formula."""
    return name if re.fullmatch(_NAME, name) else "`" + re.sub(r"([`\\])", r"\\\1", name) + "`"


def column_node(name: str) -> Node:
    code = spelled(name)
    return Node("name", name, (), code, 0, len(code))


def parse_formula(text: str) -> tuple[Node, Node]:
    """Return the left and right sides."""
    parser = _Parser(text)
    if parser.next.symbol == "~" or not any(token.symbol == "~" for token in parser.tokens):
        raise parser.error("A formula needs a response, then ~, then predictors: 'y ~ a + b'.")
    left = parser.expression()
    parser.expect("~")
    right = parser.expression()
    parser.expect("")
    return left, right


def parse_expression(text: str) -> Node:
    parser = _Parser(text)
    node = parser.expression()
    parser.expect("")
    return node


def names_in(node: Node) -> set[str]:
    """Return the columns that an expression names."""
    return {node.value} if node.kind == "name" else set().union(*map(names_in, node.children))


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int
    # The operator or bracket; "" at the end of the text, and None for a name or a value.
    symbol: str | None


def _scan(text: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(text):
        kind, piece = str(match.lastgroup), match.group()
        if piece == ":" and text.startswith("::", match.start()):
            packages = _PACKAGES.replace("|", ", ")
            raise _error_at(text, *match.span(), f"Before ::, a formula knows only {packages}.")
        if kind == "stray":
            message = f"A formula cannot hold {piece!r} here. {_BACK_TICKS}"
            if piece in "`'\"":
                message = f"This {piece} is never closed."
            raise _error_at(text, *match.span(), message)
        if kind in ("ticked", "string"):
            piece = re.sub(r"\\([\\`'\"])", r"\1", piece[1:-1])
        symbol = _SYNONYMS.get(piece, piece) if kind == "symbol" else None
        tokens.append(_Token(kind, piece, *match.span(), symbol))
    return [*tokens, _Token("symbol", "", len(text), len(text), "")]


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.tokens = text, _scan(text)
        self.position = self.depth = 0

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    def take(self) -> _Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def error(self, message: str) -> PenregError:
        return _error_at(self.text, self.next.start, self.next.end, message)

    def node(self, kind: str, value: Any, children: list[Node], start: int) -> Node:
        end = self.tokens[self.position - 1].end
        return Node(kind, value, tuple(children), self.text, start, end)

    def expect(self, symbol: str) -> None:
        found = self.next
        if found.symbol == symbol:
            self.take()
        elif found.symbol is None:
            raise self.error(f"An operator such as + is missing before this. {_BACK_TICKS}")
        elif found.symbol == "":
            raise self.error(f"A {symbol!r} is missing.")
        elif found.symbol in (".", "["):
            raise self.error(f"A formula has no methods, attributes or indexing. {_BACK_TICKS}")
        else:
            raise self.error(f"This {found.text!r} is out of place.")

    def expression(self, floor: int = 0) -> Node:
        """Read as far as the operators bind more tightly than `floor`."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(f"The formula is nested more than {MAX_NESTING} deep.")
        start = self.next.start
        left = self.operand()
        while (binding := _BINDING.get(self.next.symbol or "", 0)) > floor:
            # A run of like operators is one flat node, so a long sum needs no deep recursion.
            operators: list[str | None] = []
            operands = [left]
            while _BINDING.get(self.next.symbol or "") == binding:
                if operators and self.next.symbol in COMPARISONS:
                    raise self.error("Comparisons cannot be chained. Write (0 < x) & (x < 1).")
                operators.append(self.take().symbol)
                operands.append(self.expression(_SIGN if operators[-1] == "^" else binding))
            left = self.node("chain", tuple(operators), operands, start)
        self.depth -= 1
        return left

    def operand(self) -> Node:
        if self.next.symbol not in (None, ".", "(", "[", "+", "-", "!"):
            raise self.error("A column name or a value is missing here.")
        token = self.take()
        if token.kind == "number":
            return self.node("literal", float(token.text.rstrip("L")), [], token.start)
        if token.kind == "string":
            return self.node("literal", token.text, [], token.start)
        if token.kind == "name" and self.next.symbol == "(":
            self.take()
            return self.call(token, self.arguments(")"))
        if token.symbol is None:
            return self.node("name", token.text, [], token.start)
        if token.symbol == ".":
            return self.node("dot", None, [], token.start)
        if token.symbol == "[":
            return self.node("call", "c", self.arguments("]"), token.start)
        if token.symbol == "(":
            inner = self.expression()
            self.expect(")")
            return inner
        operand = self.expression(_NOT if token.symbol == "!" else _SIGN)
        return self.node("unary", token.symbol, [operand], token.start)

    def call(self, function: _Token, arguments: list[Node]) -> Node:
        call = self.node("call", function.text.rpartition("::")[2], arguments, function.start)
        if function.text != "Q":
            return call
        if [(node.kind, type(node.value)) for node in arguments] != [("literal", str)]:
            raise call.error('Q takes one column name in quotes: Q("body mass").')
        return self.node("name", arguments[0].value, [], function.start)

    def arguments(self, closing: str) -> list[Node]:
        arguments: list[Node] = []
        while self.next.symbol != closing:
            if self.next.kind == "name" and self.tokens[self.position + 1].symbol == "=":
                name, _ = self.take(), self.take()
                arguments.append(self.node("keyword", name.text, [self.expression()], name.start))
            else:
                arguments.append(self.expression())
            if self.next.symbol != ",":
                break
            self.take()
        self.expect(closing)
        return arguments
