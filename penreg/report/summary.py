"""The object that every `summary()` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

from penreg.errors import PenregError
from penreg.report import text
from penreg.report.table import Table, html_block


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A report to read: aligned text from `print`, HTML in a notebook, numbers from `to_frame`."""

    title: str
    facts: Sequence[tuple[str, str]]
    tables: Sequence[Table]
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("facts", "tables", "notes"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of the main table at full precision, with any rows that print omits."""
        if not self.tables:
            raise PenregError("This summary has no table. Print it to read it.")
        return next((table for table in self.tables if table.main), self.tables[0]).frame.copy()

    def __repr__(self) -> str:
        indent = max((len(label) for label, _ in self.facts), default=0) + 2
        facts = [
            line
            for label, value in self.facts
            for line in text.wrap(value, f"{label}:".ljust(indent))
        ]
        notes = [line for note in self.notes for line in text.wrap(note, "Note: ")]
        sections = [text.wrap(self.title), facts, *([str(table)] for table in self.tables), notes]
        return "\n\n".join(filter(None, map("\n".join, sections)))

    def _repr_html_(self) -> str:
        facts = "".join(
            f'<tr><th style="text-align:left">{escape(label)}</th>'
            f'<td style="text-align:left">{escape(value)}</td></tr>\n'
            for label, value in self.facts
        )
        return html_block(
            f"<h4>{escape(self.title)}</h4>",
            f"<table>{facts}</table>" if facts else "",
            *(table._repr_html_() for table in self.tables),
            *(f"<p><i>Note:</i> {escape(note)}</p>" for note in self.notes),
        )
