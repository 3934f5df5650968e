"""Find the training rows that have gaps, count the gaps by column, and judge the loss."""

from collections.abc import Collection, Mapping

import numpy as np

from penreg.arrays import Mask
from penreg.design import Omissions
from penreg.errors import PenregError, warn
from penreg.formula.syntax import spelled
from penreg.formula.table import Table
from penreg.formula.terms import Part
from penreg.formula.values import Value, gaps_in
from penreg.formula.variables import Variable


def count_gaps(
    table: Table, plain: tuple[str, ...], gaps: Mapping[Variable, Mask], among: Mask
) -> dict[str, int]:
    """Count, `among` some rows, the gaps in `plain` columns and in those behind variables."""
    counts = dict(zip(plain, table.gaps(plain, among)[1].tolist(), strict=True))
    for variable, rows in gaps.items():
        for name in variable.inputs:
            count = int(np.count_nonzero(_gaps_of(table, name) & rows & among))
            counts[name] = max(count, counts.get(name, 0))
    return {name: counts[name] for name in table.names if counts.get(name)}


def count_undefined(table: Table, gaps: Mapping[Variable, Mask]) -> dict[str, int]:
    """Count the gaps that an expression made itself, as log does of a negative number."""
    counts = {}
    for variable, rows in gaps.items():
        inherited = np.any([_gaps_of(table, name) for name in variable.inputs], axis=0)
        if count := np.count_nonzero(rows & ~inherited):
            counts[variable.label] = int(count)
    return counts


def _gaps_of(table: Table, name: str) -> Mask:
    return gaps_in(table.column(name) if name in table.kinds else table.factor(name))


def empty_rows(table: Table, candidates: Mask, ignored: Collection[str]) -> Mask:
    """Return the `candidates` in which each cell is missing, blank or in an `ignored` column."""
    rows = table.frame.iloc[candidates]
    blank = rows.isna().to_numpy(dtype=bool, copy=True)
    for name in table.non_numeric:
        cells = rows.iloc[:, table.position[name]].tolist()
        spaces = [isinstance(cell, str) and not cell.strip() for cell in cells]
        blank[:, table.position[name]] |= np.array(spaces, dtype=bool)
    blank[:, [table.position[name] for name in ignored]] = True
    empty = np.zeros_like(candidates)
    empty[candidates] = blank.all(axis=1)
    return empty


def check_loss(omissions: Omissions, n_rows: int, missing: str | None) -> None:
    """Refuse to drop rows if none would be left, or if `missing` does not allow so many."""
    n_rows -= omissions.empty_rows
    n_dropped, by_column = omissions.incomplete_rows, omissions.missing_by_column
    if n_rows == 0:
        raise PenregError("The data has no rows but empty ones.")
    if n_dropped == 0:
        return
    facts = f"{n_dropped:,} of {n_rows:,} rows have missing values: {_tally(by_column)}."
    if n_dropped == n_rows:
        raise PenregError(
            f"No complete row is left. {facts} Check how these columns were read. A predictor can "
            "be left out, or imputed with missing='mean'."
        )
    if missing == "raise":
        raise PenregError(f"{facts} Fill them in, or pass missing='drop' or missing='mean'.")
    if missing is None and n_dropped > n_rows / 2:
        worst = spelled(max(by_column, key=by_column.__getitem__))
        raise PenregError(
            f"{facts} That is over half. Leave columns out, as with '- {worst}', or pass "
            "missing='mean' to impute predictors or missing='drop' to go on with the rest."
        )


def too_gappy(values: Mapping[Part, Value], lost_anyway: Mask, empty: Mask) -> list[Part]:
    """Return the parts to leave out so that half of the rows are complete, if any will do."""
    most_lost = np.count_nonzero(~empty) / 2
    lost = lost_anyway & ~empty
    if np.count_nonzero(lost) > most_lost:
        return []
    left_out = []
    for part in sorted(values, key=lambda part: int(gaps_in(values[part]).sum())):
        with_part = lost | (gaps_in(values[part]) & ~empty)
        if np.count_nonzero(with_part) > most_lost:
            left_out.append(part)
        else:
            lost = with_part
    return left_out


def warn_of_loss(omissions: Omissions, n_rows: int) -> None:
    warn(
        f"Dropped {omissions.incomplete_rows:,} of {n_rows - omissions.empty_rows:,} rows for "
        f"missing values: {_tally(omissions.missing_by_column)}. Pass missing='drop' to accept "
        "that, or missing='mean' to impute predictors."
    )


def warn_of_undefined(gaps: Mapping[Variable, Mask]) -> None:
    """Warn of the gaps that predictors still have once their columns are filled."""
    if counts := {variable.label: int(rows.sum()) for variable, rows in gaps.items() if rows.any()}:
        warn(
            f"Dropped the rows in which a term is not defined: {_tally(counts)}. missing='mean' "
            "fills only the gaps of the data. Correct the values, or change the term."
        )


def _tally(by_column: Mapping[str, int]) -> str:
    worst = sorted(by_column.items(), key=lambda item: -item[1])
    shown = ", ".join(f"{count:,} in {name!r}" for name, count in worst[:5])
    return shown if len(worst) <= 5 else f"{shown}, and some in {len(worst) - 5:,} more columns"
