"""A frame, with the choices that say how it prints as text and as HTML."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Indices
from penreg.report import text

MOST_ROWS = 60
_MOST_COLUMNS = 30
_LONGEST_NAME = 56
_GAP = "  "
_P_VALUES = ("p_value", "p_adjusted")


class _Column(NamedTuple):
    # The outer labels of a column with several levels. Neighbours that share them print them once.
    group: str
    header: str
    cells: list[str]
    is_text: bool

    @property
    def width(self) -> int:
        return max(map(text.width, [self.header, *self.cells]))


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """One table of a summary.

    `shown` holds the positions of the rows to print; without it, a long frame is cut, with a
    count. `headers` renames columns for print. Columns in `percent` hold shares of 1 and print as
    percentages; those in `magnitudes` print as 1.2e-07. Columns named p_value and p_adjusted
    print as in R, with stars. Under `zeros_as_dots`, it is a 1 that prints as a dot in `ratios`.
    """

    frame: pd.DataFrame
    caption: str = ""
    main: bool = False
    shown: Sequence[int] | Indices | None = None
    zeros_as_dots: bool = False
    footer: str = ""
    show_index: bool = True
    headers: Mapping[Hashable, str] | Mapping[str, str] = field(default_factory=dict)
    percent: Collection[Hashable] = ()
    magnitudes: Collection[Hashable] = ()
    ratios: Collection[Hashable] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "frame", self.frame.copy())
        object.__setattr__(self, "headers", dict(self.headers))
        if self.shown is not None:
            object.__setattr__(self, "shown", tuple(map(int, self.shown)))

    def __repr__(self) -> str:
        index, columns = self._columns(_LONGEST_NAME)
        lines = text.wrap(self.caption) if self.caption else []
        room = text.LINE_WIDTH - sum(column.width + len(_GAP) for column in index)
        for at, block in enumerate(_blocks(columns, room)):
            lines += [""] * (at > 0) + _text_lines(index + block)
        for remark in self._remarks():
            lines += [remark] if remark == text.STAR_LEGEND else text.wrap(remark)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        index, columns = self._columns(10 * _LONGEST_NAME)
        everything = index + columns
        head = ["".join(_html_cell("th", column.header, column) for column in everything)]
        if any(column.group for column in columns):
            spans = [
                f'<th colspan="{len(group)}" style="text-align:center">'
                f"{escape(group[0].group)}</th>"
                for group in _groups(everything)
            ]
            head.insert(0, "".join(spans))
        tags = ["th"] * len(index) + ["td"] * len(columns)
        cells = [
            [_html_cell(tag, cell, column) for cell in column.cells]
            for tag, column in zip(tags, everything, strict=True)
        ]
        body = ["".join(row) for row in zip(*cells, strict=True)]
        return html_block(
            f"<p><b>{escape(self.caption)}</b></p>" if self.caption else "",
            f"<table><thead>{_html_rows(head)}</thead><tbody>{_html_rows(body)}</tbody></table>",
            *(f"<p><small>{escape(remark)}</small></p>" for remark in self._remarks()),
        )

    def _columns(self, longest: int) -> tuple[list[_Column], list[_Column]]:
        """Return the printed index (one column or none) and the printed columns."""
        rows = slice(MOST_ROWS) if self.shown is None else list(self.shown)
        part = self.frame.iloc[rows, :_MOST_COLUMNS]
        columns = []
        for label, values in part.items():
            levels = label if isinstance(label, tuple) else (label,)
            *outer, header = (text.shorten(self.headers.get(key, key), longest) for key in levels)
            values = values.infer_objects()
            is_text = values.dtype.kind not in "iuf"
            cells = (
                ["" if pd.isna(value) is True else text.shorten(value, longest) for value in values]
                if is_text
                else self._number_cells(levels, values)
            )
            columns.append(_Column(", ".join(outer), header, cells, is_text))
        if not self.show_index:
            return [], columns
        names = [text.shorten(name, longest) for name in part.index]
        return [_Column("", text.shorten(part.index.name or "", longest), names, True)], columns

    def _number_cells(self, levels: tuple[Hashable, ...], values: pd.Series) -> list[str]:
        numbers = values.to_numpy(dtype=float, na_value=np.nan).tolist()
        if any(key in _P_VALUES for key in levels):
            return text.p_value_cells(numbers)
        if any(key in self.percent for key in levels):
            return text.percent_cells(numbers)
        if any(key in self.magnitudes for key in levels):
            return text.magnitude_cells(numbers)
        if values.dtype.kind in "iu":
            return ["NA" if pd.isna(count) else str(count) for count in values]
        no_effect = 1.0 if levels[0] in self.ratios else 0.0
        return text.number_cells(numbers, dot_for=no_effect if self.zeros_as_dots else None)

    def _remarks(self) -> list[str]:
        n_rows, n_columns = self.frame.shape
        cut = []
        if self.shown is None and n_rows > MOST_ROWS:
            cut.append(text.counted(n_rows - MOST_ROWS, "more row"))
        if n_columns > _MOST_COLUMNS:
            cut.append(text.counted(n_columns - _MOST_COLUMNS, "more column"))
        remarks = [f"Not shown: {' and '.join(cut)}."] if cut else []
        if any(name in self.frame.columns for name in _P_VALUES):
            remarks.append(text.STAR_LEGEND)
        return remarks + [self.footer] * bool(self.footer)


def html_block(*parts: str) -> str:
    """Join HTML in an element whose classes stop a notebook from reading $...$ as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_cell(tag: str, content: str, column: _Column) -> str:
    side = "left" if column.is_text else "right"
    style = f"text-align:{side};white-space:pre;font-family:monospace"
    return f'<{tag} style="{style}">{escape(content)}</{tag}>'


def _html_rows(rows: list[str]) -> str:
    return "".join(f"<tr>{row}</tr>\n" for row in rows)


def _groups(columns: list[_Column]) -> list[list[_Column]]:
    return [list(group) for _, group in groupby(columns, key=lambda column: column.group)]


def _widths(group: list[_Column]) -> list[int]:
    """Return the widths of a group's columns, the first widened if the group's label needs it."""
    widths = [column.width for column in group]
    widths[0] += max(text.width(group[0].group) - sum(widths) - len(_GAP) * (len(group) - 1), 0)
    return widths


def _span(columns: list[_Column]) -> int:
    widths = [size for group in _groups(columns) for size in _widths(group)]
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _blocks(columns: list[_Column], room: int) -> list[list[_Column]]:
    """Split columns into blocks that fit the line, as R does, keeping groups whole if they fit."""
    blocks: list[list[_Column]] = [[]]
    for group in _groups(columns):
        for piece in [group] if _span(group) <= room else [[column] for column in group]:
            if blocks[-1] and _span(blocks[-1] + piece) > room:
                blocks.append([])
            blocks[-1] += piece
    return blocks


def _text_lines(columns: list[_Column]) -> list[str]:
    groups = _groups(columns)
    widths = [size for group in groups for size in _widths(group)]
    padded = [
        [text.pad(cell, size, left=column.is_text) for cell in [column.header, *column.cells]]
        for column, size in zip(columns, widths, strict=True)
    ]
    rows: list[Sequence[str]] = list(zip(*padded, strict=True))
    if any(column.group for column in columns):
        rows.insert(0, [_banner(group[0].group, _span(group)) for group in groups])
    return [_GAP.join(row).rstrip() for row in rows]


def _banner(label: str, size: int) -> str:
    """Return "---- label ----", to show which columns the label covers."""
    spare = size - text.width(label) - 2
    if not label or spare < 2:
        return text.pad(label, size, left=False)
    return f"{'-' * (spare // 2)} {label} {'-' * (spare - spare // 2)}"
