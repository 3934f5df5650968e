"""Bring the parts of an earlier record up to the current version.

A field that is renamed or removed, or is new and has no default that means the old behaviour,
needs a step. Once a version has been released, a step goes under a new one.
"""

from collections.abc import Callable

from penreg.saved.parts import Fields

VERSION = 1

#: For each version before the current one and each kind: what changes its fields to the next's.
STEPS: dict[int, dict[str, Callable[[Fields], None]]] = {}


def migrated(kind: str, fields: Fields, version: int) -> Fields:
    for earlier in range(version, VERSION):
        if step := STEPS[earlier].get(kind):
            step(fields)
    return fields
