"""What the summaries say: facts about the data, the coefficients and a digest of the path."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.design import Layout, Omissions
from penreg.report.table import Table
from penreg.report.text import counted, first_few, shorten

_FACT_ROOM = 140
_LONGEST_CALL = 320
_MOST_COEFFICIENTS = 40
_DIGEST_ROWS = 12


def data_facts(
    *,
    call: str,
    family: str,
    n_rows: int,
    layout: Layout,
    omissions: Omissions,
    response_facts: Sequence[tuple[str, str]],
) -> list[tuple[str, str]]:
    """Return the opening lines of a summary, as (label, text). `n_rows` counts the rows used."""
    columns = f"{len(layout.columns):,}"
    if len(layout.terms) != len(layout.columns):
        columns += f" from {counted(len(layout.terms), 'term')}"
    columns += ", and an intercept" if layout.intercept else ", no intercept"
    references = [
        f"{shorten(factor, 40)} = {shorten(level, 40)}"
        for factor, level in layout.reference_levels.items()
    ]
    rows = f"{n_rows:,} used"
    if omissions.incomplete_rows:
        rows += f", {omissions.incomplete_rows:,} dropped for missing values"
    if omissions.empty_rows:
        rows += f", {counted(omissions.empty_rows, 'empty row')} ignored"
    if omissions.weightless_rows:
        rows += f", {omissions.weightless_rows:,} of weight 0 ignored"
    facts = [
        ("Call", shorten(" ".join(call.splitlines()), _LONGEST_CALL)),
        ("Family", family),
        *response_facts,
        ("Rows", rows),
        ("Missing", counts_by_column(omissions.missing_by_column)),
        ("Imputed", counts_by_column(omissions.imputed_by_column)),
        ("Columns", columns),
        ("Not used", _by_column(list(omissions.reason_by_unused_column.items()))),
        ("Reference", first_few(references, _FACT_ROOM)),
    ]
    return [(label, value) for label, value in facts if value]


def leading_number(fact: str) -> str:
    """Return "1,200" of "1,200 used, 3 dropped", or "" of a fact that starts with a word."""
    found = re.match(r"\d+(,\d{3})*(\.\d+)?(e[-+]\d+)?", fact)
    return found[0] if found else ""


def _by_column(details: Sequence[tuple[str, str]]) -> str:
    # No more than this many can fit, and sparse data may have thousands of constant columns.
    most = _FACT_ROOM // 4
    shown = [f"{shorten(name, 40)} ({detail})" for name, detail in details[:most]]
    return first_few(shown + [name for name, _ in details[most:]], _FACT_ROOM)


def counts_by_column(counts: Mapping[str, int]) -> str:
    worst_first = sorted(counts.items(), key=lambda item: -item[1])
    return _by_column([(name, f"{count:,}") for name, count in worst_first if count])


def coefficient_table(
    coefficients: pd.DataFrame,
    standardized: pd.DataFrame,
    *,
    has_intercept: bool,
    ratio_name: str | None,
    caption: str,
    printed: Indices | None = None,
) -> Table:
    """Return the coefficients on both scales, given a column per output or per model.

    The table's frame has the columns `coef`, `standardized` and `ratio_name`, which is exp(coef).
    With several outputs or models these are the outer level, so `frame["coef"]` always works.
    Only the rows in `printed`, by default all, may be printed.
    """
    parts = {"coef": coefficients, "standardized": standardized}
    if ratio_name:
        with np.errstate(over="ignore"):
            parts[ratio_name] = np.exp(coefficients)
    frame = pd.concat(parts, axis=1)
    if coefficients.shape[1] == 1:
        frame.columns = list(parts)
    printed = np.arange(len(frame)) if printed is None else printed
    sizes = standardized.to_numpy(dtype=float)[printed]
    telling, footer = _telling_coefficients(sizes, int(has_intercept))
    shown = printed[telling]
    headers = {ratio_name: ratio_name.replace("_", " ")} if ratio_name else {}
    return Table(
        frame, caption, main=True, shown=shown, zeros_as_dots=True, footer=footer, headers=headers,
        ratios=[ratio_name] if ratio_name else [],
    )  # fmt: skip


def largest_rows(values: Floats) -> Indices:
    """Return the rows that are not all zero, largest first.

    Each column is measured against its own largest entry, so that a heavily shrunk model, or an
    output in small units, has the same say as the others.
    """
    sizes = np.abs(np.where(np.isfinite(values), values, 0.0))
    peaks = sizes.max(axis=0, initial=0.0)
    scores = (sizes / np.where(peaks > 0, peaks, 1.0)).max(axis=1, initial=0.0)
    nonzero = np.flatnonzero(scores)
    return nonzero[np.argsort(-scores[nonzero], kind="stable")]


def rows_left_out(n_smaller: int, n_zero: int) -> str:
    hidden = [counted(n_smaller, "smaller nonzero row")] * (n_smaller > 0)
    return " and ".join(hidden + [f"{counted(n_zero, 'row')} of zeros"] * (n_zero > 0))


def _telling_coefficients(standardized: Floats, n_intercepts: int) -> tuple[list[int], str]:
    """Return the rows to print, and a footer that counts the others."""
    n_slopes = len(standardized) - n_intercepts
    if n_slopes <= _MOST_COEFFICIENTS:
        return list(range(len(standardized))), ""
    ranked = largest_rows(standardized[n_intercepts:]) + n_intercepts
    hidden = rows_left_out(len(ranked[_MOST_COEFFICIENTS:]), n_slopes - len(ranked))
    order = "Largest standardized coefficients first. " if len(ranked) > 1 else ""
    footer = f"{order}Not shown: {hidden}; to_frame() has every row."
    return [*range(n_intercepts), *ranked[:_MOST_COEFFICIENTS].tolist()], footer


def path_digest(table: pd.DataFrame, entering: Sequence[Sequence[str]]) -> Table:
    """Return a path's table, set to print about a dozen telling rows.

    `entering[k]` names the columns that first enter at row k. In the result, `entering` holds on
    each printed row the names that entered since the row printed before, and is empty elsewhere.
    """
    shown = _telling_lambdas(np.array([len(names) for names in entering]))
    entered = [""] * len(table)
    for before, row in zip([-1, *shown], shown, strict=False):
        names = [name for step in entering[before + 1 : row + 1] for name in step]
        # No more than this many can fit, and a ridge path brings in every column at once.
        entered[row] = first_few([shorten(name, 32) for name in names[:16]] + names[16:], 32)
    caption = "Path" if len(shown) == len(table) else f"Path ({len(shown)} of {len(table)} lambdas)"
    return Table(
        table.assign(entering=entered),
        caption,
        shown=shown,
        show_index=False,
        headers={"deviance_explained": "dev. explained"},
        percent=("deviance_explained",),
        magnitudes=("kkt",),
    )


def _telling_lambdas(n_entering: Indices) -> list[int]:
    """Pick both ends and the first entries, then fill the widest gaps."""
    n_lambdas = len(n_entering)
    if n_lambdas <= _DIGEST_ROWS + 3:
        return list(range(n_lambdas))
    entries = np.flatnonzero(n_entering[1:]) + 1
    if len(entries) > _DIGEST_ROWS - 2:
        entries = entries[: _DIGEST_ROWS // 3]
    rows = sorted({0, n_lambdas - 1, *entries.tolist()})
    while len(rows) < _DIGEST_ROWS:
        widest = int(np.argmax(np.diff(rows)))
        rows.insert(widest + 1, (rows[widest] + rows[widest + 1]) // 2)
    return rows
