"""A family owns all that is particular to it, so no other code asks which family it has."""

import ast
from pathlib import Path

import pytest

import penreg
from penreg.families import BY_NAME, Family, Nuisance, Outcome

PACKAGE = Path(penreg.__file__).parent


def descendants(kind):
    children = [one for one in kind.__subclasses__() if one.__module__.startswith("penreg.")]
    return {one.__name__ for one in children}.union(*map(descendants, children))


PARTICULAR_CLASSES = descendants(Family) | descendants(Outcome) | descendants(Nuisance)
FAMILY_NAMES = {*BY_NAME, "glm"}


def names_a_class(node):
    names = {getattr(part, "id", None) or getattr(part, "attr", None) for part in ast.walk(node)}
    return bool(names & PARTICULAR_CLASSES)


def names_a_family(node):
    parts = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    is_literal = any(isinstance(p, ast.Constant) and p.value in FAMILY_NAMES for p in parts)
    return is_literal or ast.unparse(node).endswith(("family.name", "family.label"))


def asks_which_family(node):
    match node:
        case ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[_, kinds]):
            return names_a_class(kinds)
        case ast.Compare():
            sides = [node.left, *node.comparators]
            return any(names_a_class(side) or names_a_family(side) for side in sides)
        case ast.MatchClass():
            return names_a_class(node.cls)
        case ast.Match():
            return names_a_family(node.subject)
        case ast.Subscript():
            return names_a_family(node.slice)
    return False


def questions_in(source):
    return [ast.unparse(node) for node in ast.walk(ast.parse(source)) if asks_which_family(node)]


def test_no_module_outside_the_families_asks_which_family_it_has():
    outside = [file for file in PACKAGE.rglob("*.py") if file.parent != PACKAGE / "families"]
    found = {
        (file.name, question)
        for file in outside
        for question in questions_in(file.read_text(encoding="utf-8"))
    }
    assert len(outside) > 50
    assert not found


@pytest.mark.parametrize("source", [
    "isinstance(problem.family, Cox)",
    "isinstance(outcome, int | families.Survival)",
    "type(family) is Multinomial",
    "problem.family.name == wanted",
    "name in ('poisson', 'gamma')",
    "LINKS[family.name]",
])  # fmt: skip
def test_each_way_of_asking_is_noticed(source):
    assert questions_in(source)
