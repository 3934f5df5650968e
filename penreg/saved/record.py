"""Pickle a result as one versioned record of plain data, so that penreg's classes may change.

A record is `{"version": 1, "parts": [(kind, fields), ...], "value": ...}`. In `fields` and `value`,
`(PART, k)` stands for the k-th part, which comes earlier, and `(NAME, kind)` for a class or a
function of penreg's. Whatever is not penreg's is left to pickle.
"""

import copyreg
from collections.abc import Callable
from types import FunctionType
from typing import Any

from penreg.errors import PenregError
from penreg.saved import parts
from penreg.saved.record_migrations import VERSION, migrated

PART = "penreg part"
NAME = "penreg name"
_SCALARS = {str, int, float, bool, type(None)}


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to the items of a list, tuple or dict; return anything else as it is."""
    if type(value) is dict:
        keys = mapped(function, list(value))
        return dict(zip(keys, mapped(function, list(value.values())), strict=True))
    # A model may have a million column names.
    if type(value) not in (list, tuple) or set(map(type, value)) <= _SCALARS:
        return value
    return type(value)(map(function, value))


def record_of(result: Any) -> dict[str, Any]:
    listed: list[tuple[str, parts.Fields]] = []
    positions: dict[int, int] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            kind = parts.kind_named(value)
            return value if kind is None else (NAME, kind)
        kind = parts.kind_of(value)
        if kind is None:
            return mapped(plain, value)
        if id(value) not in positions:
            fields = mapped(plain, parts.fields_of(kind, value))
            positions[id(value)] = len(listed)
            listed.append((kind, fields))
        return PART, positions[id(value)]

    return {"version": VERSION, "parts": listed, "value": plain(result)}


def restore(record: dict[str, Any]) -> Any:
    """Return what a record holds. Every pickle names this function, so it must never move."""
    version = record["version"]
    if version > VERSION:
        raise PenregError(
            f"This pickle is a record of version {version}, and this release of penreg reads up to "
            f"version {VERSION}. Upgrade penreg."
        )
    made: list[Any] = []

    def live(value: Any) -> Any:
        tag = value[0] if type(value) is tuple and value and type(value[0]) is str else None
        if tag == PART:
            return made[value[1]]
        if tag == NAME:
            return parts.definition_of(value[1])
        return mapped(live, value)

    for kind, fields in record["parts"]:
        made.append(parts.built(kind, migrated(kind, mapped(live, fields), version)))
    return live(record["value"])


def reduced(result: Any) -> tuple[Any, ...]:
    return restore, (record_of(result),)


def pickle_as_records() -> None:
    """Register the results with pickle, and so with copy, joblib and cloudpickle."""
    for kind in [*parts.RESULTS, "GraphStep"]:
        copyreg.pickle(parts.definition_of(kind), reduced)
