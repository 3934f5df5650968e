"""Bring the file of an earlier format up to the current one, before it is read."""

from collections.abc import Callable

from penreg.results.saved_values import Entries

VERSION = 2

#: What turns a file of each version into the next. A step edits `entries.saved` in place.
_STEPS: dict[int, list[Callable[[Entries], None]]] = {
    1: [],
}


def migrate(entries: Entries, version: int) -> None:
    for earlier in range(version, VERSION):
        for step in _STEPS[earlier]:
            step(entries)
