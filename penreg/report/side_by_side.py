"""Estimates of several results in one table, each above its standard error or interval."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.report import text
from penreg.report.summary import Summary
from penreg.report.table import Table

NUMBERS = ["estimate", "se", "lower", "upper", "p_value"]
#: The words that stand for a coefficient which was not selected, and for a reference level.
ZERO = "."
REFERENCE = "ref."
#: The last rows of the table, in order. The first two are shown only where results differ.
RESPONSE = "Response"
FAMILY = "Family"
_LAST_ROWS = (
    "Method",
    "Lambda",
    "Selected",
    "Controls selected",
    "Deviance explained",
    "Clusters",
    "Events",
    "Rows",
)
_MOST_ROWS_WITH_ZEROS = 40
_WITH_POINT = re.compile(r"[-(]?\d+\.\d+[*)]*")
_MOST_DECIMALS = 6
_SMALLEST_FIXED = 1e-3
_LARGEST_FIXED = 1e9


def rows_of(estimate: pd.Series | None = None, **columns: Any) -> pd.DataFrame:
    """Return a frame of `NUMBERS`, and of a `word` to print in place of the estimate."""
    estimate = pd.Series(dtype=float) if estimate is None else estimate
    frame = estimate.to_frame("estimate").assign(**{"word": "", **columns})
    frame.index = pd.Index([str(name) for name in frame.index], dtype=object)
    return frame.reindex(columns=[*NUMBERS, "word"]).astype(dict.fromkeys(NUMBERS, float))


@dataclass(frozen=True)
class Entry:
    """One column of the table: a result, or one of its outputs. The frames are from `rows_of`."""

    facts: Mapping[str, str]
    coefficients: pd.DataFrame = field(default_factory=rows_of)
    #: Thresholds, variances and measures, which are never shown as ratios.
    others: pd.DataFrame = field(default_factory=rows_of)
    output: str | None = None
    level: float | None = None
    ratio_name: str | None = None
    references: Mapping[str, str] = field(default_factory=dict)
    remarks: Sequence[str] = ()


class Style(NamedTuple):
    intervals: bool
    exponentiate: bool
    digits: int
    #: A p-value gets a star for each of these that it is below.
    stars: Sequence[float]


Entries = Sequence[tuple[str, Entry]]


def side_by_side(
    entries: Entries,
    style: Style,
    label_of: Callable[[str], str],
    order: Sequence[str],
    remarks: Sequence[str],
) -> Summary:
    """`label_of` has been applied to the rows of the entries, but not to their facts or `order`."""
    order = [label_of(row) for row in order]
    keys = [("", label) if one.output is None else (label, one.output) for label, one in entries]
    coefficients = _aligned([entry.coefficients for _, entry in entries], order)
    others = _aligned([entry.others for _, entry in entries], order)
    if style.exponentiate:
        coefficients = [_as_ratios(frame) for frame in coefficients]
    is_printed = _printed_rows(coefficients)
    printed = [frame[is_printed] for frame in coefficients]
    blocks = [
        _block(printed, style, are_ratios=style.exponentiate),
        _block(others, style, are_ratios=False),
        _facts([entry.facts for _, entry in entries]).rename(index=label_of),
    ]
    blocks = [block for block in blocks if len(block)]
    cells = pd.concat(blocks) if blocks else _block(others, style, are_ratios=False)
    cells = cells.apply(_with_points_aligned) if len(cells) else cells
    cells.columns = pd.MultiIndex.from_tuples(keys)
    footer = [*_legend(entries, printed, others, style), *remarks]
    if n_hidden := int(np.sum(~is_printed)):
        footer.append(f"Not shown: {text.counted(n_hidden, 'row')} that no model selects.")
    numbers = [pd.concat(pair)[NUMBERS] for pair in zip(coefficients, others, strict=True)]
    names = [": ".join(filter(None, key)) for key in keys]
    table = Table(
        pd.concat(numbers, axis=1, keys=names),
        footer=" ".join(map(text.one_line, footer)),
        cells=cells,
        rules=np.cumsum([len(block) for block in blocks[:-1]], dtype=int).tolist(),
    )
    return Summary("", (), [table])


def _aligned(frames: list[pd.DataFrame], order: Sequence[str]) -> list[pd.DataFrame]:
    """Give all frames the same rows. A result's word is missing for a row that it lacks."""
    names = list(dict.fromkeys(name for frame in frames for name in frame.index))
    names = list(pd.Index(order, dtype=object).unique().intersection(names, sort=False))
    return [frame.reindex(pd.Index(names, dtype=object)) for frame in frames]


def _as_ratios(frame: pd.DataFrame) -> pd.DataFrame:
    with np.errstate(over="ignore"):
        ratios = {name: np.exp(frame[name]) for name in ("estimate", "lower", "upper")}
    return frame.assign(**ratios, se=frame["se"] * ratios["estimate"])


def _printed_rows(frames: list[pd.DataFrame]) -> np.ndarray:
    is_used = np.any([frame["word"].notna() & (frame["word"] != ZERO) for frame in frames], axis=0)
    return is_used if len(is_used) > _MOST_ROWS_WITH_ZEROS else np.ones_like(is_used)


def _block(frames: list[pd.DataFrame], style: Style, are_ratios: bool) -> pd.DataFrame:
    """Return a row of estimates for each name and, if any has one, a nameless row of errors."""
    names = []
    lines = []
    each_row = zip(*(frame.itertuples(index=False) for frame in frames), strict=True)
    for name, rows in zip(frames[0].index, each_row, strict=True):
        estimates, errors = zip(*(_cells(row, style, are_ratios) for row in rows), strict=True)
        names.append(name)
        lines.append(estimates)
        if any(errors):
            names.append("")
            lines.append(errors)
    return pd.DataFrame(lines, pd.Index(names, dtype=object), range(len(frames)), dtype=object)


def _has_interval(row: Any, style: Style) -> Any:
    """A result that has only one of the two shows that one. `row` may be a whole frame."""
    return ~np.isnan(row.lower) & (style.intervals | np.isnan(row.se))


def _cells(row: Any, style: Style, are_ratios: bool) -> tuple[str, str]:
    if not isinstance(row.word, str):
        return "", ""
    if row.word:
        return row.word, ""
    written = _number_format(row, style.digits, are_ratios)
    estimate = written(row.estimate) + "*" * sum(row.p_value < limit for limit in style.stars)
    if _has_interval(row, style):
        return estimate, f"[{written(row.lower)}, {written(row.upper)}]"
    return estimate, "" if math.isnan(row.se) else f"({written(row.se)})"


def _number_format(row: Any, digits: int, are_ratios: bool) -> Callable[[float], str]:
    """Return one format for an estimate and its error: `digits` decimals, if those suit them."""
    size = abs(row.estimate)
    # What must not be rounded away.
    details = [
        row.se,
        (row.upper - row.lower) / 2,
        min(size, abs(size - 1)) if are_ratios else size,
    ]
    detail = next((value for value in details if 0 < value < math.inf), 1.0)
    n_whole = math.floor(math.log10(size)) + 1 if 1 <= size < math.inf else 1
    n_significant = max(digits - 1, 1)
    needed = n_significant - 1 - math.floor(math.log10(detail))
    decimals = max(digits - max(n_whole - 2, 0), needed, 0)

    def written(value: float) -> str:
        if not math.isfinite(value):
            return text.not_finite(value)
        most = max(_MOST_DECIMALS, digits)
        is_tiny = decimals > most and 0 < abs(value) < _SMALLEST_FIXED
        if is_tiny or abs(value) >= _LARGEST_FIXED:
            return f"{value:.{n_significant}e}"
        return f"{value:z.{min(decimals, most)}f}"

    return written


def _with_points_aligned(cells: pd.Series) -> pd.Series:
    """Pad the estimates and errors to one width, so that centering lines up their points."""
    halves = [cell.partition(".") if _WITH_POINT.fullmatch(cell) else None for cell in cells]
    before = max((len(half[0]) for half in halves if half), default=0)
    after = max((len(half[2]) for half in halves if half), default=0)
    padded = [
        f"{half[0]:>{before}}.{half[2]:<{after}}" if half else cell
        for half, cell in zip(halves, cells, strict=True)
    ]
    return pd.Series(padded, cells.index, dtype=object)


def _facts(facts: list[Mapping[str, str]]) -> pd.DataFrame:
    labels = dict.fromkeys(label for own in facts for label in own)
    differing = [
        label
        for label in (RESPONSE, FAMILY)
        if len({own[label] for own in facts if label in own}) > 1
    ]
    middle = [label for label in labels if label not in (RESPONSE, FAMILY, *_LAST_ROWS)]
    order = [*differing, *middle, *(label for label in _LAST_ROWS if label in labels)]
    rows = [[own.get(label, "") for own in facts] for label in order]
    return pd.DataFrame(rows, pd.Index(order, dtype=object), range(len(facts)), dtype=object)


def _by_label(values: Mapping[str, str]) -> str:
    """Return "95%" if all results agree, or else "95% (A, B) and 90% (C)"."""
    labels: dict[str, list[str]] = {}
    for label, value in values.items():
        labels.setdefault(value, []).append(label)
    if len(labels) == 1:
        return next(iter(labels))
    return " and ".join(f"{value} ({', '.join(own)})" for value, own in labels.items())


def _legend(
    entries: Entries, coefficients: list[pd.DataFrame], others: list[pd.DataFrame], style: Style
) -> list[str]:
    """Return a sentence for each notation that the table uses."""
    frames = [pd.concat(pair) for pair in zip(coefficients, others, strict=True)]
    whole = pd.concat(frames)
    legend = []
    if style.exponentiate:
        ratios = {k: f"{one.ratio_name}s".replace("_", " ") for k, one in entries if one.ratio_name}
        legend.append(f"Coefficients are shown as {_by_label(ratios)}.")
    if (whole["se"].notna() & ~_has_interval(whole, style)).any():
        method = ", by the delta method for ratios" if style.exponentiate else ""
        legend.append(f"Standard errors are in parentheses{method}.")
    levels = {
        label: f"{100 * entry.level:.4g}%"
        for (label, entry), frame in zip(entries, frames, strict=True)
        if entry.level and _has_interval(frame, style).any()
    }
    if levels:
        legend.append(f"Intervals of {_by_label(levels)} are in brackets.")
    if style.stars and whole["p_value"].notna().any():
        marks = [f"{'*' * count} p < {limit:g}" for count, limit in enumerate(style.stars, 1)]
        legend.append(f"{', '.join(marks)}.")
    if (whole["word"] == ZERO).any():
        legend.append("A dot marks a term that was not selected.")
    references: dict[str, dict[str, str]] = {}
    for label, entry in entries:
        for factor, level in entry.references.items():
            references.setdefault(factor, {})[label] = level
    if references:
        listed = "; ".join(f"{factor} = {_by_label(own)}" for factor, own in references.items())
        legend.append(f"Reference levels: {listed}.")
    remarks: dict[str, dict[str, None]] = {}
    for label, entry in entries:
        for remark in entry.remarks:
            remarks.setdefault(remark, {})[label] = None
    return legend + [f"{', '.join(labels)}: {remark}" for remark, labels in remarks.items()]
