"""Give rows the names that a reader knows, from a dict by column, term or variable."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from penreg.errors import PenregError, listing, suggestion, warn

#: This ends the name of a term's row that tests all of its columns.
JOINT_TEST = "[joint test]"

#: The variables that a row's name crosses, without their levels.
TermName = tuple[str, ...]

_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""
_CONTRAST = "T."
_LEVEL = re.compile(r"\[(.*?)\](?=:|\Z)", re.DOTALL)
_TOKEN = re.compile(rf"{_QUOTED}|.", re.DOTALL)
# A name that is neither called nor the keyword of an argument. Strings are matched to skip them.
_NAME = re.compile(rf"{_QUOTED}|(?<![\w.])[^\W\d][\w.]*+(?!\s*(?:\(|=[^=]))")
# A call that leaves its variable in its own units, so that the variable's label serves for it.
_AS_IT_IS = re.compile(r"(?:C|factor|as\.factor|relevel|s|steps)\((`[^`]*`|[\w.]+)(?:,.*)?\)")


def factors_in(name: str, unsplit: Sequence[str] = ()) -> Iterator[tuple[str, str | None]]:
    """Split "log(a):g[T.u]" into ("log(a)", None) and ("g", "T.u").

    `unsplit` are names that hold a colon or brackets of their own.
    """
    start = 0
    position = 0
    depth = 0
    while token := _TOKEN.match(name, position):
        if position == start and (length := _leading_name(name[start:], unsplit)):
            position += length
            continue
        if depth == 0 and (level := _LEVEL.match(name, position)):
            yield name[start:position], level[1]
            start = position = level.end() + 1
            continue
        if depth == 0 and token[0] == ":":
            yield name[start:position], None
            start = token.end()
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        position = token.end()
    if start < len(name):
        yield name[start:], None


def _leading_name(text: str, names: Sequence[str]) -> int:
    """Return the length of the longest of `names` that is the first variable of `text`, or 0."""
    lengths = (len(name) for name in names if f"{text}:".startswith((f"{name}:", f"{name}[")))
    return max(lengths, default=0)


def covering_names(name: str) -> set[str]:
    """Return the names that stand for a column: its own, its term's and its variables'."""
    variables = [variable for variable, _ in factors_in(name)]
    inner = [found for one in variables if "(" in one for found in _NAME.findall(one)]
    return {name, ":".join(variables), *(one.strip("`") for one in [*variables, *inner])}


def term_of(name: str) -> TermName:
    if "[" not in name:
        return (name,)
    return tuple(variable for variable, _ in factors_in(name))


def in_one_spelling(names: Iterable[str]) -> dict[str, str]:
    """Map the rows of each interaction with a factor to its first spelling: a:g[T.u] or g[T.u]:a.

    A name without a level stays, since Na:K may be a column of the data.
    """
    first: dict[tuple[str, ...], str] = {}
    spelling = {}
    for name in names:
        if "[" in name and ":" in name:
            stem = name.removesuffix(JOINT_TEST)
            factors = tuple(sorted(map(repr, factors_in(stem))))
            spelling[name] = first.setdefault(factors, stem) + name.removeprefix(stem)
    return spelling


def _coded_both_ways(names: Iterable[str]) -> set[tuple[TermName, str]]:
    """Return each term and factor that has both contrasts, g[T.b], and levels alone, g[b]."""
    codings: dict[bool, set[tuple[TermName, str]]] = {False: set(), True: set()}
    for name in names:
        if "[" in name and not name.endswith(JOINT_TEST):
            for variable, level in factors_in(name):
                if level is not None:
                    codings[level.startswith(_CONTRAST)].add((term_of(name), variable))
    return codings[False] & codings[True]


class Labels:
    """Call it with a name. It remembers the names that it saw, for `warn_if_unused`."""

    def __init__(self, labels: Any, columns: Iterable[str] = ()) -> None:
        """Among `columns`, a level alone must read otherwise than its contrast."""
        if labels is not None and not isinstance(labels, Mapping | pd.Series):
            raise PenregError(
                "labels must be a dict from a name to its label, as in {'age': 'Age (years)'}, "
                f"not a {type(labels).__name__}."
            )
        pairs = () if labels is None else labels.items()
        self._labels = {str(name): str(label) for name, label in pairs}
        # A name that ends in a level is a column's, and is no variable.
        self._unsplit = [
            name for name in self._labels if re.search(r"[:\[()]", name) and "[T." not in name
        ]
        self._seen: set[str] = set()
        self._coded_both_ways = _coded_both_ways(columns) if self._labels else set()

    def __bool__(self) -> bool:
        return bool(self._labels)

    def __call__(self, name: Hashable) -> Any:
        if not self._labels:
            return name
        if isinstance(name, tuple):
            return tuple(map(self, name))
        whole = str(name)
        if (label := self._find(whole)) is not None:
            return label
        factors = list(factors_in(whole, self._unsplit))
        renamed = [(self._of_variable(variable), level) for variable, level in factors]
        if renamed == factors:
            return name
        pairs = zip(renamed, factors, strict=True)
        return " × ".join(label + self._of_level(whole, *factor) for (label, _), factor in pairs)

    def _of_level(self, name: str, variable: str, level: str | None) -> str:
        if level is None:
            return ""
        is_by_itself = not level.startswith(_CONTRAST) and f"[{level}]" != JOINT_TEST
        if is_by_itself and (term_of(name), variable) in self._coded_both_ways:
            return f" = {level}"
        return f": {level.removeprefix(_CONTRAST)}"

    def _find(self, name: str) -> str | None:
        self._seen.update((name, name.strip("`")))
        return self._labels.get(name, self._labels.get(name.strip("`")))

    def _of_variable(self, variable: str) -> str:
        if (label := self._find(variable)) is not None:
            return label
        if (call := _AS_IT_IS.fullmatch(variable)) and (label := self._find(call[1])):
            return label
        if "(" not in variable:
            return variable
        return _NAME.sub(lambda found: self._find(found[0]) or found[0], variable)

    def warn_if_unused(self) -> None:
        """One dict may serve many tables, so only a dict that does nothing is suspect."""
        if self._labels and self._seen.isdisjoint(self._labels):
            hint = suggestion(next(iter(self._labels)), sorted(self._seen))
            warn(f"labels renames nothing: the table has none of {listing(self._labels)}.{hint}")
