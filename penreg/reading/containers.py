"""Turn Polars and Arrow containers into pandas ones, without importing either library."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

# With fewer rows than this for each distinct value, text is not worth encoding.
_ROWS_PER_WORD = 20


def alphabetical(texts: Iterable[str]) -> list[str]:
    """Sort as R does in an English locale: a, A, b, B."""
    # Two sorts on text are several times quicker than one on pairs.
    by_case = sorted(texts, key=str.swapcase)
    return sorted(by_case, key=lambda text: text.strip().casefold())


def unwrapped(values: Any) -> Any:
    """Return a table as a pandas frame, and a Polars or Arrow column as a NumPy or pandas array.

    Anything else is returned as it is.
    """
    library = type(values).__module__.partition(".")[0]
    if library == "polars" and hasattr(values, "get_columns"):
        columns = {column.name: _polars_column(column) for column in values.get_columns()}
        return pd.DataFrame(columns, copy=False)
    if library == "polars" and hasattr(values, "dtype"):
        return _polars_column(values)
    if library == "pyarrow" and hasattr(values, "schema"):
        return _arrow_table(values)
    if library == "pyarrow" and hasattr(values, "to_pandas"):
        return _arrow_column(values)
    if isinstance(values, np.ndarray) and values.dtype.names and values.ndim == 1:
        return pd.DataFrame(values)
    return values


def array_of(column: Any) -> Any:
    """Return a column's values without its index. An Arrow dictionary becomes a categorical."""
    column = unwrapped(column)
    if _is_arrow_dictionary(getattr(column, "dtype", None)):
        return _arrow_column(pd.array(column).__arrow_array__())
    if isinstance(column, pd.Series | pd.Index):
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    return column


def is_category(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) or _is_arrow_dictionary(dtype)


def _is_arrow_dictionary(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered")


def _polars_column(column: Any) -> Any:
    """Polars' own `to_pandas` needs pyarrow, which Polars does not install."""
    import polars as pl

    dtype = column.dtype
    if dtype == pl.Enum:
        codes = column.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, dtype.categories.to_list(), ordered=True)
    if dtype == pl.Categorical:
        text = column.cast(pl.String)
        levels = alphabetical(text.drop_nulls().unique().to_list())
        return _polars_column(text.cast(pl.Enum(levels))).as_unordered()
    if dtype == pl.String and column.approx_n_unique() > len(column) / _ROWS_PER_WORD:
        return pd.Index(column.to_numpy(), dtype=object)
    if dtype == pl.String:
        # This makes a Python string for each distinct value, not for each row.
        distinct = column.drop_nulls().unique()
        codes = column.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(-1)
        return pd.array(distinct.to_list(), dtype="string").take(codes.to_numpy(), allow_fill=True)
    if dtype.is_integer() and str(dtype).endswith("128"):
        return column.cast(pl.Float64).to_numpy()
    if dtype in (pl.Int64, pl.UInt64) and column.null_count():
        return _with_gaps(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if dtype == pl.Datetime and dtype.time_zone is not None:
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(dtype.time_zone).array
    if dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object).to_numpy()
    return column.to_numpy()


def _with_gaps(integers: Any, is_gap: Any) -> Any:
    """As floats with NaN, long identifiers would lose the digits that tell them apart."""
    return pd.arrays.IntegerArray(integers, is_gap)


def _has_long_integers_and_gaps(arrow_column: Any) -> bool:
    return bool(arrow_column.null_count) and str(arrow_column.type) in ("int64", "uint64")


def _arrow_table(table: Any) -> pd.DataFrame:
    frame = table.to_pandas()
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    from_pandas = {each["name"] for each in described if each["pandas_type"] == "categorical"}
    for position, (name, dtype) in enumerate(frame.dtypes.items()):
        if isinstance(dtype, pd.CategoricalDtype) and str(name) not in from_pandas:
            frame.isetitem(position, _in_level_order(frame.iloc[:, position].array))
    position_of = {str(name): position for position, name in enumerate(frame.columns)}
    for name, column in zip(table.schema.names, table.columns, strict=True):
        if name in position_of and _has_long_integers_and_gaps(column):
            frame.isetitem(position_of[name], _arrow_column(column))
    return frame


def _arrow_column(column: Any) -> Any:
    if _has_long_integers_and_gaps(column):
        return _with_gaps(np.asarray(column.fill_null(0)), np.asarray(column.is_null()))
    values = array_of(column.to_pandas())
    return _in_level_order(values) if isinstance(values, pd.Categorical) else values


def _in_level_order(dictionary: pd.Categorical) -> pd.Categorical:
    """Sort an Arrow dictionary that is not marked as ordered: it lists values as they came."""
    if dictionary.ordered:
        return dictionary
    levels = dictionary.categories
    is_text = levels.inferred_type == "string"
    return dictionary.reorder_categories(alphabetical(levels) if is_text else sorted(levels))
