"""The object that every `summary()` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from penreg.arguments import explains_arguments
from penreg.errors import PenregError, require_count
from penreg.report.formats import html, latex, markdown, plain
from penreg.report.grid import Page
from penreg.report.labels import Labels
from penreg.report.table import LONGEST_IN_NOTEBOOK, LONGEST_IN_TEXT, Table


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A report to read: aligned text from `print`, HTML in a notebook, numbers from `to_frame`.

    Attributes:
        title: The heading.
        facts: Pairs of a label and its text.
        tables: The tables, each with its numbers as `frame`.
        notes: The paragraphs that follow them.
    """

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

    @explains_arguments()
    def to_latex(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        facts: bool = True,
        width: int = latex.SMALL_ROOM,
    ) -> str:
        """Return LaTeX that needs only the package booktabs.

        `labels` renames rows, columns and the variables within names. Without `facts`, the title,
        facts and notes are left out, and only the tables remain. All text is escaped. A table
        of over `width` characters is split into blocks of columns.
        """
        require_count("width", width, 1)
        return latex.page(self._on_paper(labels, facts), width)

    @explains_arguments()
    def to_markdown(self, *, labels: Mapping[str, str] | None = None, facts: bool = True) -> str:
        """Return Markdown with pipe tables. `labels` and `facts` are as in `to_latex`."""
        return markdown.page(self._on_paper(labels, facts))

    @explains_arguments()
    def to_html(self, *, labels: Mapping[str, str] | None = None, facts: bool = True) -> str:
        """Return an element in its page's colours. `labels` and `facts` are as in `to_latex`."""
        return html.page(self._on_paper(labels, facts))

    def __repr__(self) -> str:
        return plain.page(self._on_screen(LONGEST_IN_TEXT))

    def _repr_html_(self) -> str:
        return html.page(self._on_screen(LONGEST_IN_NOTEBOOK))

    def _on_screen(self, longest: int) -> Page:
        grids = [table.on_screen(longest) for table in self.tables]
        return Page(self.title, self.facts, grids, self.notes)

    def _on_paper(self, labels: Mapping[str, str] | None, has_facts: bool) -> Page:
        renamed = Labels(labels)
        grids = [table.on_paper(renamed) for table in self.tables]
        renamed.warn_if_unused()
        if not has_facts:
            return Page("", (), grids, ())
        return Page(self.title, self.facts, grids, self.notes)
