"""Markdown with pipe tables, as GitHub, Jupyter, Quarto and pandoc read it."""

import html
import re

from penreg.report import text
from penreg.report.grid import Column, Grid, Page, padded

_MARKUP = re.compile(
    r"""
    [\\`*|~^$\#@{"]
    # This alone stops a link. An escaped opening bracket would start mathematics in R Markdown.
    | \]
    # Within a word these mean nothing, and so lambda_min stays readable.
    | (?<![A-Za-z0-9])[_'] | [_'](?![A-Za-z0-9])
    # Addresses, emoji, dashes and ellipses.
    | :(?=\S) | (?<=www)\. | (?<=-)- | (?<=\.)\.
    """,
    re.VERBOSE,
)
_LIST_MARK = re.compile(r"^(\(?\w+(?=[.)] )|(?=[-+=:]))")
_RULE_ENDS = {"left": (":", "-"), "right": ("-", ":"), "center": (":", ":")}
_SHORTEST_RULE = 3


def escape(content: str) -> str:
    """The result is ASCII, so a file of it needs no encoding."""
    content = html.escape(_MARKUP.sub(r"\\\g<0>", content.strip()), quote=False)
    return content.encode("ascii", "xmlcharrefreplace").decode()


def page(content: Page) -> str:
    facts = [f"- **{_prose(label)}:** {_prose(value)}" for label, value in content.facts]
    parts = [f"### {_prose(content.title)}" if content.title else "", "\n".join(facts)]
    for grid in content.grids:
        if grid.caption:
            parts.append(f"**{_prose(grid.caption)}**")
        parts.append(_table(grid))
        parts += [_LIST_MARK.sub(r"\1\\", _prose(remark)) for remark in grid.remarks]
    parts += [f"*Note:* {_prose(note)}" for note in content.notes]
    return "\n\n".join(filter(None, parts)) + "\n"


def _prose(content: str) -> str:
    return escape(text.one_line(" ".join(content.splitlines())))


def _table(grid: Grid) -> str:
    rows = zip(*map(_cells, grid.row_names + grid.columns), strict=True)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cells(column: Column) -> list[str]:
    # A pipe table has one row of headers.
    header = ", ".join(filter(None, [column.group, column.header]))
    cells = [escape(cell) for cell in [header, *column.cells]]
    size = max(_SHORTEST_RULE, *map(len, cells))
    cells = [padded(cell, size, column.side) for cell in cells]
    start, end = _RULE_ENDS[column.side]
    return [cells[0], start + "-" * (size - 2) + end, *cells[1:]]
