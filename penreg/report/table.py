"""A frame, with the choices that say how it is shown in every format."""

import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Indices
from penreg.report import text
from penreg.report.formats import html, plain
from penreg.report.grid import Column, Grid, Page
from penreg.report.labels import Labels

MOST_ROWS = 60
_MOST_COLUMNS = 30
# Of `cells`, where an estimate and its error take two lines.
_MOST_LINES = 200
LONGEST_IN_TEXT = 56
LONGEST_IN_NOTEBOOK = 560
_P_VALUES = ("p_value", "p_adjusted")


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """One table of a summary.

    `shown` holds the positions of the rows to print; without it, a long frame is cut, with a
    count. `headers` renames columns for print. Columns in `percent` hold shares of 1 and print as
    percentages; those in `magnitudes` print as 1.2e-07. Columns named p_value and p_adjusted
    print as in R, with stars. Under `zeros_as_dots`, it is a 1 that prints as a dot in `ratios`.

    `cells` is text to print in place of the frame, with a line above each row in `rules`.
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
    cells: pd.DataFrame | None = None
    rules: Sequence[int] = ()
    #: The numbers of a row share their unit, and so their decimals, rather than those of a column.
    has_unit_per_row: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "frame", self.frame.copy())
        object.__setattr__(self, "headers", dict(self.headers))
        if self.shown is not None:
            object.__setattr__(self, "shown", tuple(map(int, self.shown)))

    def __repr__(self) -> str:
        return plain.page(Page("", (), [self.on_screen(LONGEST_IN_TEXT)], ()))

    def _repr_html_(self) -> str:
        return html.page(Page("", (), [self.on_screen(LONGEST_IN_NOTEBOOK)], ()))

    def on_screen(self, longest: int) -> Grid:
        """Return the cells, with long names shortened and a large frame cut."""
        whole = self._shown_part()
        most_rows = MOST_ROWS if self.cells is None else _MOST_LINES
        part = whole.iloc[: most_rows if self.shown is None else None, :_MOST_COLUMNS]
        counts = zip(np.subtract(whole.shape, part.shape), ("more row", "more column"), strict=True)
        cut = [text.counted(count, noun) for count, noun in counts if count]
        remarks = [f"Not shown: {' and '.join(cut)}."] if cut else []
        return self._grid(part, longest, Labels(None), remarks)

    def on_paper(self, labels: Labels) -> Grid:
        """Return the cells, with nothing cut for its size."""
        return self._grid(self._shown_part(), sys.maxsize, labels, [])

    def _shown_part(self) -> pd.DataFrame:
        if self.cells is not None:
            return self.cells
        return self.frame if self.shown is None else self.frame.iloc[list(self.shown)]

    def _grid(self, part: pd.DataFrame, longest: int, labels: Labels, remarks: list[str]) -> Grid:
        def name(key: Hashable) -> str:
            return text.shorten(labels(key), longest)

        def header(key: Any) -> str:
            is_renamed = labels(key) != key
            return name(key if is_renamed else self.headers.get(key, key))

        columns = []
        for label, values in part.items():
            levels = label if isinstance(label, tuple) else (label,)
            *outer, inner = map(header, levels)
            group = ", ".join(outer)
            values = values.infer_objects()
            if self.cells is not None:
                cells = [text.shorten(cell, longest) for cell in values]
                columns.append(Column(group, inner, cells, "center"))
            elif self.has_unit_per_row:
                scales = part.abs().replace(np.inf, np.nan).max(axis=1).tolist()
                cells = text.cells_on_scales(values.tolist(), scales)
                columns.append(Column(group, inner, cells, "right"))
            elif values.dtype.kind in "iuf":
                columns.append(Column(group, inner, self._number_cells(levels, values), "right"))
            else:
                cells = ["" if pd.isna(value) is True else name(value) for value in values]
                columns.append(Column(group, inner, cells, "left"))
        index = []
        if self.show_index:
            index.append(Column("", name(part.index.name or ""), [*map(name, part.index)], "left"))
        if self.cells is None and any(key in self.frame.columns for key in _P_VALUES):
            remarks.append(text.STAR_LEGEND)
        if self.footer:
            remarks += self.footer.splitlines()
        rules = [row for row in self.rules if row < len(part)]
        return Grid(labels(self.caption), index, columns, rules, remarks)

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
