"""Bring the file of an earlier format up to the current one, before it is read."""

from collections.abc import Callable

from penreg.errors import PenregError
from penreg.formula.migration import upgrade_saved
from penreg.results.saved_values import Entries

VERSION = 2


def _restate_expressions(entries: Entries) -> None:
    if entries.is_null("formula"):
        return
    formula = entries.part("formula")
    own = formula.list_of("functions", str)
    for variable in formula.parts("variables"):
        variable.of_type("code", str)
        variable.of_type("state", list)
        try:
            upgrade_saved(variable.saved, own)
        except PenregError:
            variable.require("code", False)


#: What turns a file of each version into the next. A step edits `entries.saved` in place.
_STEPS: dict[int, list[Callable[[Entries], None]]] = {
    1: [
        _restate_expressions,
    ],
}


def migrate(entries: Entries, version: int) -> None:
    for earlier in range(version, VERSION):
        for step in _STEPS[earlier]:
            step(entries)
