"""Recognize columns and rows that a file reader got wrong, before they become a wrong model."""

import re
import unicodedata
from collections.abc import Collection, Iterable

import numpy as np

from penreg.errors import PenregError, listing
from penreg.formula.problems import BadColumn, BadTable
from penreg.formula.quantities import cells_to_blame
from penreg.formula.syntax import spelled
from penreg.formula.table import Table
from penreg.formula.values import Factor
from penreg.reading.containers import is_category

_DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}"
    r"|[A-Za-z]{3,9} \d\d?, \d{4})(?:[T ]\d.*)?"
)
# AA, Aa and aa differ in case on purpose.
_GENOTYPE = re.compile(r"(?:([a-z])\1)+")
_UNNAMED = re.compile(r"|Unnamed: \d+(?:\.\d+)*")
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum|average|mean", re.IGNORECASE)
_UNSEEN = re.compile(r"[\xad\u200b\ufeff]")
# This is unseen too, so it is free to mark the end of a text.
_END = "\x00"

ROW_LABELS = "row labels"


def check_text(
    table: Table, name: str, from_dot: bool = False, may_be_numbers: bool = True
) -> None:
    """Refuse a column that would become a factor which its user is unlikely to mean."""
    factor = table.column(name)
    if not isinstance(factor, Factor) or factor.is_logical:
        return
    counts = factor.counts
    declared = is_category(table.series(name).dtype)
    if not declared:
        _refuse_repeated_header(table, name, factor)
    if from_dot:
        leave_out = f"Leave it out with '- {spelled(name)}'"
        keep = f"or keep it as a factor with '- {spelled(name)} + C({spelled(name)})'."
        dates = [] if declared else list(filter(_DATE.fullmatch, factor.labels))
        if len(dates) > len(factor.labels) / 2:
            raise BadColumn(
                name,
                f"holds dates, such as {dates[0]!r}",
                f"{leave_out}, convert it to numbers, {keep}",
                "To use dates, convert them to numbers, or add C(name) for a level per date.",
            )
    as_factor = f"C({spelled(name)})"
    remedy = f"'- {spelled(name)} + {as_factor}'" if from_dot else as_factor
    if may_be_numbers and not declared:
        _refuse_numbers(table, name, factor, remedy)
    n_levels = np.count_nonzero(counts)
    if from_dot and n_levels > max(5, 0.8 * counts.sum()):
        raise BadColumn(
            name,
            f"has {n_levels:,} different values in {counts.sum():,} rows, like an identifier",
            f"{leave_out}, {keep}",
            "To use such a column as a factor all the same, add C(name).",
        )
    if not declared:
        _refuse_spellings(table, name, factor, remedy)


def _first_row(factor: Factor, label: str) -> int:
    return int(np.argmax(factor.codes == factor.labels.index(label)))


def _is_like_header(table: Table, row: int) -> bool:
    cells = zip(table.frame.iloc[row], table.names, strict=True)
    return sum(str(cell).strip() == column for cell, column in cells) > max(1, len(table.names) / 2)


def _refuse_repeated_header(table: Table, name: str, factor: Factor) -> None:
    if name not in factor.labels:
        return
    rows = np.flatnonzero(factor.codes == factor.labels.index(name)).tolist()
    # A column's name that is also a value in other rows is a real level.
    if all(_is_like_header(table, row) for row in rows):
        raise BadTable(
            f"The header is repeated in {table.row_name(rows[0])}, as when files are joined. "
            "Remove that line from the file and read it again."
        )


def _refuse_numbers(table: Table, name: str, factor: Factor, as_factor: str) -> None:
    culprits = cells_to_blame(factor)
    if culprits is None:
        return
    cells = table.series(name)
    if culprits:
        row = _first_row(factor, culprits[0])
    else:
        # A cell of spaces is enough to make a reader take a column for text.
        blank = (factor.codes < 0) & cells.notna().to_numpy()
        row = int(np.argmax(blank if blank.any() else factor.codes >= 0))
    tools = "pandas.read_csv takes na_values=, decimal= and thousands="
    raise BadColumn(
        name,
        f"looks like numbers, but is text: {table.row_name(row)} has {cells.iloc[row]!r}",
        f"Convert it to numbers without a unit ({tools}), or write {as_factor} if it is a factor.",
        f"Convert such text to numbers without a unit ({tools}), or add C(name) if it is a factor.",
    )


def _folded(texts: list[str]) -> list[str]:
    """Return texts less their case, spacing and final stop. As one text, they take a few calls."""
    joined = _END.join([text.replace(_END, "") for text in texts]) + _END
    plain = _UNSEEN.sub("", unicodedata.normalize("NFKC", joined))
    words = " ".join(plain.casefold().split())
    words = words.replace(f" {_END}", _END).replace(f"{_END} ", _END).replace(f".{_END}", _END)
    return words.split(_END)[: len(texts)]


def _refuse_spellings(table: Table, name: str, factor: Factor, as_factor: str) -> None:
    seen = set()
    for word in _folded(factor.labels):
        if word in seen and not _GENOTYPE.fullmatch(word):
            cells = list(table.series(name).unique())
            pairs = zip(cells, _folded(list(map(str, cells))), strict=True)
            spellings = [cell for cell, folded in pairs if folded == word]
            agree = "Make them agree, as with .str.strip().str.lower()"
            raise BadColumn(
                name,
                f"spells one value in several ways: {listing(spellings)}",
                f"{agree}, or write {as_factor} if they do differ.",
                f"{agree}, or add C(name) if they do differ.",
            )
        seen.add(word)


def unnamed_columns(table: Table) -> list[str]:
    return [name for name in table.names if name < "V" and _UNNAMED.fullmatch(name)]


def why_unnamed_is_unused(table: Table, name: str) -> str:
    """Return why `.` passes over a column without a header, or raise if it may hold data."""
    columns = [table.frame.iloc[:, k].dropna() for k, n in enumerate(table.names) if n == name]
    if all(column.astype(str).str.strip().eq("").all() for column in columns):
        return "empty"
    first = columns[0]
    is_labels = first.dtype.kind != "f" or (first % 1 == 0).all()
    is_leading = all(map(_UNNAMED.fullmatch, table.names[: table.position[name]]))
    if is_leading and is_labels and first.iloc[: len(first) // table.n_frames].is_unique:
        return ROW_LABELS
    raise PenregError(
        f"The column {name!r} has no name in the file's header. Name it, leave it out with "
        f"'- {spelled(name)}', or write '+ {spelled(name)}' to use it as it is."
    )


def check_shift(table: Table, empty: Collection[object]) -> None:
    """Refuse a frame whose first column pandas took for the index, moving all names along."""
    index, last = table.frame.index, table.names[-1]
    if last in empty and index.name is None and index.inferred_type in ("floating", "string"):
        raise BadTable(
            f"The last column, {last!r}, is empty and the index holds data, as when a file's lines "
            "end in a comma and pandas shifts the columns. Read it with index_col=False or, if the "
            f"columns are right, leave this one out with '- {spelled(last)}'."
        )


def check_totals(table: Table, names: Iterable[str], row: int) -> None:
    """Refuse a last row that holds the sums of the rows above it in the columns `names`."""
    sums: list[str] = []
    misses = 0
    for name in names:
        column = table.column(name)
        if isinstance(column, Factor):
            code = column.codes[row]
            if code >= 0 and _TOTAL.fullmatch(column.labels[code]) and column.counts[code] == 1:
                raise _totals_error(table, row, f"{name!r} is {column.labels[code]!r} there")
            continue
        if misses > len(sums) + 1:
            continue
        above = column[:row]
        with np.errstate(over="ignore", invalid="ignore"):
            total = above.sum()
            total = np.nansum(above) if np.isnan(total) else total
            if not abs(column[row] - total) <= 1e-3 * abs(column[row]):
                misses += 1
            # Small whole numbers add up by chance, so a sum counts only if it stands out.
            elif np.count_nonzero(above) > 4 and not (np.abs(above) >= abs(column[row])).any():
                sums.append(name)
    if len(sums) >= max(2, misses):
        raise _totals_error(table, row, f"{listing(sums)} hold the sums of the rows above")


def _totals_error(table: Table, row: int, evidence: str) -> PenregError:
    return PenregError(
        f"The last row, {table.row_name(row)}, looks like a row of totals: {evidence}. Drop it, "
        "as with data.iloc[:-1]."
    )
