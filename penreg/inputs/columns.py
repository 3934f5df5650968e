"""Arguments that have a value per column of the design, given in order or by name."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.design import Layout
from penreg.errors import PenregError, listing, suggestion
from penreg.reading.labelled import RowReader, is_numbering
from penreg.reading.levels import as_factor
from penreg.reading.numbers import as_floats

# What a name can stand for. Where two names cover one column, the narrower holds.
_VARIABLE, _TERM, _COLUMN = range(3)
_NO_PART_OF_A_NAME = re.compile(r"[\s`\u200b\ufeff]")


def per_column(argument: str, given: Any, layout: Layout, default: float) -> Floats:
    """Expand a number, one per column, or a dict or Series by name."""
    count = len(layout.columns)
    if _is_by_name(given, layout):
        names = list(given.keys())
        numbers = [one_number(f"{argument}[{name!r}]", value) for name, value in given.items()]
        return _spread(argument, names, np.array(numbers, dtype=float), layout, default)
    values = as_floats(argument, default if given is None else given)
    if values.ndim and values.shape != (count,):
        raise PenregError(
            f"{argument} has {values.size:,} values, but the model has {count:,} columns "
            f"({listing(layout.columns)}). Give one value per column, or a dict by name."
        )
    return np.broadcast_to(values, count).copy()


def group_codes(given: Any, layout: Layout) -> Indices:
    """Return a number for each column's label, or -1 if it has none."""
    count = len(layout.columns)
    if isinstance(given, pd.Series) and _is_by_name(given, layout):
        return _spread("group", given.index.tolist(), as_factor(given).codes, layout, -1)
    if np.ndim(given) != 1 or len(given) != count:
        raise PenregError(
            "group must be True, a dict of named groups, or a label for each of the "
            f"{count:,} columns."
        )
    return as_factor(RowReader(count, None).column("group", given)).codes


def columns_named(argument: str, layout: Layout) -> Callable[[Any], list[int]]:
    """Return a function from a name, or a column's position, to the columns that it stands for."""
    finder = _Finder(argument, layout)
    names = set(layout.columns)

    def find(name: Any) -> list[int]:
        is_position = isinstance(name, int | np.integer) and not isinstance(name, bool)
        if is_position and str(name) not in names and 0 <= name < len(layout.columns):
            return [int(name)]
        return finder.find(name)[1]

    return find


def refuse_columns(is_bad: Any, layout: Layout, fault: str) -> None:
    if is_bad.any():
        names = [layout.columns[j] for j in np.flatnonzero(is_bad)]
        raise PenregError(f"{fault}. See {listing(names)}.")


def counterparts(layout: Layout, other: Layout) -> Indices:
    """Return each column's place in another layout: its own, else its term's first, else -1."""
    by_name = dict(zip(other.columns, itertools.count()))
    by_term: dict[str, int] = {}
    for column, term in enumerate(other.term_of_column.tolist()):
        by_term.setdefault(other.terms[term], column)
    pairs = zip(layout.columns, layout.term_of_column.tolist(), strict=True)
    places = [by_name.get(name, by_term.get(layout.terms[term], -1)) for name, term in pairs]
    return np.array(places, dtype=np.intp)


def _is_by_name(given: Any, layout: Layout) -> bool:
    """A Series is read by its labels, unless they only number it and the columns have others."""
    if not isinstance(given, pd.Series):
        return isinstance(given, Mapping)
    return not is_numbering(given.index) or set(map(str, given.index)) <= set(layout.columns)


def one_number(argument: str, value: Any) -> float:
    if isinstance(value, int | float):
        return value
    number = as_floats(argument, value)
    if number.ndim:
        raise PenregError(f"{argument} must be one number.")
    return float(number)


def _spread(argument: str, names: list[Any], values: Any, layout: Layout, default: float) -> Any:
    """Give each column the value of the narrowest name that covers it."""
    finder = _Finder(argument, layout)
    found = [finder.find(name) for name in names]
    source = [-1] * len(layout.columns)
    for rank in (_COLUMN, _TERM, _VARIABLE):
        is_settled = [k >= 0 for k in source]
        for k, (own_rank, columns) in enumerate(found):
            for j in columns if own_rank == rank else ():
                if is_settled[j]:
                    continue
                if source[j] >= 0 and values[source[j]] != values[k]:
                    raise PenregError(
                        f"{argument} gives {layout.columns[j]!r} two values, as "
                        f"{names[source[j]]!r} and as {names[k]!r}. Name it once, by its own name."
                    )
                source[j] = k
    return np.append(values, default)[source]


class _Finder:
    """Finds the columns that the name of a column, a term or a variable stands for."""

    def __init__(self, argument: str, layout: Layout) -> None:
        self._argument = argument
        self._layout = layout
        self._column_of = dict(zip(layout.columns, itertools.count()))

    @cached_property
    def _meanings(self) -> Mapping[str, tuple[int, list[int]]]:
        layout = self._layout
        of_term: list[list[int]] = [[] for _ in layout.terms]
        for column, term in enumerate(layout.term_of_column.tolist()):
            of_term[term].append(column)
        meanings = {}
        for name, terms in (layout.terms_of_variable or {}).items():
            meanings[name] = (_VARIABLE, [j for term in terms for j in of_term[term]])
        for name, columns in zip(layout.terms, of_term, strict=True):
            meanings[name] = (_TERM, columns)
        for name, column in self._column_of.items():
            meanings[name] = (_COLUMN, [column])
        return meanings

    @cached_property
    def _spellings(self) -> Mapping[tuple[str, ...], list[str]]:
        spellings = defaultdict(list)
        for name in self._meanings:
            spellings[_bare(name)].append(name)
        return spellings

    def find(self, name: Any) -> tuple[int, list[int]]:
        if str(name) in self._column_of:
            return _COLUMN, [self._column_of[str(name)]]
        if str(name) in self._meanings:
            return self._meanings[str(name)]
        alike = self._spellings.get(_bare(str(name)), [])
        if len(alike) == 1:
            return self._meanings[alike[0]]
        if alike:
            raise PenregError(
                f"{self._argument} names {name!r}, which could be any of {listing(alike)}. Spell "
                "it as one of those."
            )
        raise PenregError(
            f"{self._argument} names {name!r}, which is no term or column of the model."
            + self._hint(name, self._meanings)
        )

    def _hint(self, name: Any, known: Iterable[str]) -> str:
        if isinstance(name, str):
            return suggestion(name, known)
        return f" Use names such as {self._layout.columns[0]!r}, or a list in the columns' order."


def _bare(name: str) -> tuple[str, ...]:
    """Return a name without its spacing, its style of quotes and the order of an interaction."""
    return tuple(sorted(_NO_PART_OF_A_NAME.sub("", name).replace("'", '"').split(":")))
