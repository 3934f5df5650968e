"""A family or a penalty in a saved model: its name, and the fields of its dataclass."""

import dataclasses
from collections.abc import Mapping
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from penreg.errors import PenregError
from penreg.reading.entries import Entries, write_label

Named = TypeVar("Named")


def write_named(named: Any) -> dict[str, Any]:
    saved: dict[str, Any] = {"name": named.name}
    for name, annotation in _parameters(type(named)).items():
        value = getattr(named, name)
        if annotation in (bool, int, float):
            value = annotation(value)
        saved[name] = None if value is None else write_label(value)
    return saved


def read_named(saved: Entries, by_name: Mapping[str, type[Named]]) -> Named:
    name = saved.of_type("name", str)
    saved.require("name", name in by_name)
    parameters = {}
    for key, annotation in _parameters(by_name[name]).items():
        parameters[key] = saved.label(key)
        saved.require(key, _is_of(annotation, parameters[key]))
    try:
        return by_name[name](**parameters)
    except PenregError as error:
        raise PenregError(f"The saved model is damaged: its {name!r} is refused. {error}") from None


def _parameters(kind: Any) -> dict[str, Any]:
    """Return the annotation of each of a dataclass's fields."""
    annotations = get_type_hints(kind)
    return {field.name: annotations[field.name] for field in dataclasses.fields(kind) if field.init}


def _is_of(annotation: Any, value: Any) -> bool:
    origin = get_origin(annotation)
    if origin is Literal:
        return value in get_args(annotation)
    if origin is UnionType:
        return any(_is_of(choice, value) for choice in get_args(annotation))
    if annotation is float:
        return type(value) in (int, float)
    return annotation is Any or type(value) is (origin or annotation)
