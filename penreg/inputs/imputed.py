"""Check that imputed frames hold the same people and variables, and stack them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from penreg.arrays import Mask
from penreg.errors import PenregError, listing
from penreg.formula import as_frame
from penreg.formula.table import Table
from penreg.inputs.lazy import is_dask
from penreg.reading.containers import array_of, is_category
from penreg.reading.levels import as_factor

_KINDS = {"f": "numbers", "i": "numbers", "u": "numbers", "b": "True and False"}


def matched_frames(given: Sequence[Any]) -> list[pd.DataFrame]:
    """Return the frames with their columns in one order, or say where they first differ."""
    if not given:
        raise PenregError("data is an empty list. Give a frame, or a list of imputed frames.")
    first, *others = (_frame(k, one) for k, one in enumerate(given))
    if others and len(first) == 1:
        raise PenregError(
            "A list as data stands for imputed frames, and data[0] has only one row. If these are "
            "the rows of one table, give pandas.DataFrame(data)."
        )
    frames = [first]
    for k, frame in enumerate(others, 1):
        _require_same_rows(k, frame.index, first.index)
        frames.append(_with_columns_of(first, k, frame))
        _require_same_types(k, frames[-1], first)
    return frames


def _frame(k: int, given: Any) -> pd.DataFrame:
    if is_dask(given):
        raise PenregError(
            f"Imputed frames are not supported as Dask data, which data[{k}] is. Load each with "
            ".compute()."
        )
    try:
        return as_frame(given)
    except PenregError as error:
        raise PenregError(
            f"A list as data stands for imputed frames, and data[{k}] is no frame. {error}"
        ) from None


def _require_same_rows(k: int, index: pd.Index, first: pd.Index) -> None:
    remedy = "Imputed frames must hold the same rows in the same order."
    if len(index) != len(first):
        raise PenregError(
            f"data[{k}] has {len(index):,} rows, but data[0] has {len(first):,}. {remedy}"
        )
    if index.equals(first):
        return
    for position, (label, expected) in enumerate(zip(index, first, strict=True)):
        if not pd.Index([label]).equals(pd.Index([expected])):
            raise PenregError(
                f"The index of data[{k}] has {label!r} at position {position:,}, where that of "
                f"data[0] has {expected!r}. {remedy} Align them with .loc or, if only the labels "
                "differ, call reset_index(drop=True) on each."
            )


def _with_columns_of(first: pd.DataFrame, k: int, frame: pd.DataFrame) -> pd.DataFrame:
    if frame.columns.equals(first.columns):
        return frame
    remedy = "Give all imputed frames the same columns."
    for one, other, fault in ((first, frame, "lacks"), (frame, first, "has")):
        if len(names := one.columns[~one.columns.isin(other.columns)]):
            raise PenregError(
                f"data[{k}] {fault} the column {listing(names)}, unlike data[0]. {remedy}"
            )
    for position, columns in ((0, first.columns), (k, frame.columns)):
        if len(names := columns[columns.duplicated()]):
            raise PenregError(f"data[{position}] has the column {listing(names)} twice. {remedy}")
    return frame[first.columns]


def _require_same_types(k: int, frame: pd.DataFrame, first: pd.DataFrame) -> None:
    for j, (dtype, expected) in enumerate(zip(frame.dtypes, first.dtypes, strict=True)):
        if dtype == expected and dtype.kind != "O":
            continue
        found = _contents(frame.iloc[:, j])
        wanted = _contents(first.iloc[:, j])
        if found != wanted:
            raise PenregError(
                f"The column {first.columns[j]!r} holds {found} in data[{k}], but {wanted} in "
                "data[0]. Give it one type in all frames."
            )
        if is_category(dtype):
            levels = array_of(frame.iloc[:, j]).categories.tolist()
            _require_same_levels(first.columns[j], k, levels, array_of(first.iloc[:, j]).categories)


def _contents(column: pd.Series) -> str:
    dtype = column.dtype
    if is_category(dtype):
        return "ordered categories" if array_of(column).ordered else "categories"
    if dtype.kind != "O":
        return _KINDS.get(dtype.kind) or str(dtype)
    return "text" if infer_dtype(column) == "string" else "Python objects"


def _require_same_levels(name: Any, k: int, levels: list[Any], first: Iterable[Any]) -> None:
    expected = list(first)
    if levels == expected:
        return
    fault = "has its levels in another order"
    if lacking := pd.Index(expected).difference(levels, sort=False).tolist():
        fault = f"lacks the level {listing(lacking)}"
    if added := pd.Index(levels).difference(expected, sort=False).tolist():
        fault = f"has the level {listing(added)}"
    raise PenregError(
        f"In data[{k}], unlike data[0], the column {name!r} {fault}. Give it the same levels in "
        "all frames."
    )


def require_same_text(frames: Sequence[pd.DataFrame], names: Iterable[str]) -> None:
    """Refuse text whose levels differ: an imputation draws only values that were observed."""
    table = Table(frames[0])
    for name in sorted(table.non_numeric.intersection(names)):
        columns = [frame.iloc[:, table.position[name]] for frame in frames]
        if _contents(columns[0]) != "text":
            continue
        first, *others = (as_factor(column).labels for column in columns)
        for k, levels in enumerate(others, 1):
            _require_same_levels(name, k, levels, first)


def rows_that_differ(frames: Sequence[pd.DataFrame], names: Iterable[str]) -> dict[str, int]:
    """Count, for each of these columns that has any, the rows that are not alike in all frames."""
    table = Table(frames[0])
    positions = sorted({table.position[name] for name in names})
    first, *others = (frame.iloc[:, positions] for frame in frames)
    differs = np.zeros(first.shape, dtype=bool)
    for frame in others:
        differs |= (frame.ne(first) & first.notna()).to_numpy(dtype=bool, na_value=True)
    counts = differs.sum(axis=0).tolist()
    return {table.names[j]: count for j, count in zip(positions, counts, strict=True) if count}


def first_difference(values: Any, n_frames: int) -> tuple[int, Mask] | None:
    """Return the first frame whose values are not the first frame's, and in which rows."""
    by_frame = np.reshape(values, (n_frames, -1))
    differs = by_frame != by_frame[0]
    frame = int(differs.any(axis=1).argmax())
    return (frame, differs[frame]) if frame else None
