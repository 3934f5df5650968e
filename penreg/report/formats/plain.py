"""Aligned text, for a terminal."""

from collections.abc import Sequence

from penreg.report import text
from penreg.report.grid import GAP, Column, Grid, Page, blocks, groups, padded, span, widths


def page(content: Page) -> str:
    indent = max((len(label) for label, _ in content.facts), default=0) + 2
    facts = [
        line
        for label, value in content.facts
        for line in text.wrap(value, f"{label}:".ljust(indent))
    ]
    notes = [line for note in content.notes for line in text.wrap(note, "Note: ")]
    sections = [text.wrap(content.title), facts, *map(_table, content.grids), notes]
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _table(grid: Grid) -> list[str]:
    lines = text.wrap(grid.caption) if grid.caption else []
    room = text.LINE_WIDTH - sum(column.width + GAP for column in grid.row_names)
    for position, block in enumerate(blocks(grid.columns, room)):
        if position:
            lines.append("")
        lines += _lines(grid.row_names + block, grid.rules)
    for remark in grid.remarks:
        lines += [remark] if remark == text.STAR_LEGEND else text.wrap(remark)
    return lines


def _lines(columns: list[Column], rules: Sequence[int]) -> list[str]:
    sizes = [size for group in groups(columns) for size in widths(group)]
    cells = [
        [padded(cell, size, column.side) for cell in [column.header, *column.cells]]
        for column, size in zip(columns, sizes, strict=True)
    ]
    rows: list[Sequence[str]] = list(zip(*cells, strict=True))
    for row in reversed(rules):
        rows.insert(row + 1, ["-" * span(columns)])
    if any(column.group for column in columns):
        rows.insert(0, [_banner(group[0].group, span(group)) for group in groups(columns)])
    return [(" " * GAP).join(row).rstrip() for row in rows]


def _banner(label: str, size: int) -> str:
    """Return "---- label ----", to show which columns the label covers."""
    spare = size - text.width(label) - 2
    if not label or spare < 2:
        return text.pad(label, size, left=False)
    return f"{'-' * (spare // 2)} {label} {'-' * (spare - spare // 2)}"
