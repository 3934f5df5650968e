"""A table whose cells are already text. Every format is written from one."""

from collections.abc import Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from penreg.report import text

GAP = 2


class Column(NamedTuple):
    # The outer labels of a column with several levels. Neighbours that share them print them once.
    group: str
    header: str
    #: Numbers are padded with spaces, so that their points line up in a font of fixed width.
    cells: list[str]
    #: Text is set left, numbers right, and estimates above their errors in the center.
    side: Literal["left", "right", "center"]

    @property
    def width(self) -> int:
        return max(map(text.width, [self.header, *self.cells]))


class Grid(NamedTuple):
    caption: str
    #: One column or none.
    row_names: list[Column]
    columns: list[Column]
    #: The rows that have a line above them.
    rules: Sequence[int]
    remarks: list[str]


class Page(NamedTuple):
    """A whole summary."""

    title: str
    facts: Sequence[tuple[str, str]]
    grids: list[Grid]
    notes: Sequence[str]


def groups(columns: list[Column]) -> list[list[Column]]:
    return [list(group) for _, group in groupby(columns, key=lambda column: column.group)]


def widths(group: list[Column]) -> list[int]:
    """Return the widths of a group's columns, the first widened if the group's label needs it."""
    sizes = [column.width for column in group]
    sizes[0] += max(text.width(group[0].group) - sum(sizes) - GAP * (len(group) - 1), 0)
    return sizes


def span(columns: list[Column]) -> int:
    sizes = [size for group in groups(columns) for size in widths(group)]
    return sum(sizes) + GAP * (len(sizes) - 1)


def blocks(columns: list[Column], room: int) -> list[list[Column]]:
    """Split columns into blocks that fit the line, as R does, keeping groups whole if they fit."""
    found: list[list[Column]] = [[]]
    for group in groups(columns):
        for piece in [group] if span(group) <= room else [[column] for column in group]:
            if found[-1] and span(found[-1] + piece) > room:
                found.append([])
            found[-1] += piece
    return found


def padded(cell: str, size: int, side: str) -> str:
    if side == "center":
        cell = " " * ((size - text.width(cell)) // 2) + cell
    return text.pad(cell, size, left=side != "right")
