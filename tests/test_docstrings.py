"""Every public name, member and field has a docstring, and a place in the API reference."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import penreg
import penreg.sklearn
from penreg.families import Family
from penreg.penalties.base import Penalty
from penreg.report import Summary
from penreg.results.assessment import Assessment

API = (Path(__file__).parents[1] / "docs" / "reference" / "api.md").read_text(encoding="utf-8")
MODULES = [penreg, penreg.datasets, penreg.simulate, penreg.sklearn]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
}
# Users get these from methods, and never name them.
PUBLIC |= {"penreg.results.assessment.Assessment": Assessment, "penreg.report.Summary": Summary}
CLASSES = {name: thing for name, thing in PUBLIC.items() if inspect.isclass(thing)}
# The methods of families and penalties are for the solver. Users only give their fields.
WITH_MEMBERS = [name for name, cls in CLASSES.items() if not issubclass(cls, Family | Penalty)]


def own_bases(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("penreg")]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_a_docstring_and_is_in_the_reference(name):
    thing = PUBLIC[name]
    listed = re.findall(r"^\.\. auto\w+:: ([\w.]+)", API, re.MULTILINE)

    # A dataclass without a docstring gets its signature for one.
    assert thing.__doc__ and not thing.__doc__.startswith(f"{thing.__name__}(")
    assert name in listed or name.rpartition(".")[0] in listed


@pytest.mark.parametrize("name", WITH_MEMBERS)
def test_every_method_and_property_has_a_docstring(name):
    cls = CLASSES[name]
    keys = {key for base in own_bases(cls) for key in vars(base) if not key.startswith("_")}
    members = {key: getattr(cls, key) for key in keys}
    coded = [key for key, one in members.items() if callable(one) or isinstance(one, property)]

    assert not [key for key in coded if not members[key].__doc__]


@pytest.mark.parametrize("name", [k for k, cls in CLASSES.items() if dataclasses.is_dataclass(cls)])
def test_every_field_is_explained_by_its_class(name):
    cls = CLASSES[name]
    text = "\n".join(base.__doc__ or "" for base in own_bases(cls))
    explained = {*re.findall(r"^ +(\w+): ", text, re.MULTILINE), *re.findall(r"`(\w+)", text)}
    fields = {field.name for field in dataclasses.fields(cls) if not field.name.startswith("_")}

    assert fields <= explained


def test_fit_explains_every_argument():
    explained = re.findall(r"^ {4}(\w+): ", inspect.getdoc(penreg.fit), re.MULTILINE)

    assert set(explained) == set(inspect.signature(penreg.fit).parameters)
