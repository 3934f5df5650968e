"""The array interface's counterpart of a formula: columns are taken as they are."""

import functools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices, Mask
from penreg.design import Design, Layout, Omissions
from penreg.errors import PenregError, listing, suggestion
from penreg.formula import as_frame
from penreg.inputs.kept_rows import is_sparse, per_row_parts, without_rows, without_zero_weights
from penreg.inputs.lazy import computed, is_dask
from penreg.inputs.per_row import column_of, design_of
from penreg.matrices.base import Matrix
from penreg.matrices.dense import Dense
from penreg.matrices.paired import Paired
from penreg.reading.containers import is_category, unwrapped
from penreg.reading.labelled import in_order_of, name_among
from penreg.reading.numbers import are_numbers, as_floats, refuse_times

#: Below this share of the columns, copying the used ones is quicker than reading all.
SHARE_WORTH_COPYING = 1 / 8


def as_matrix(X: Any, near_zero: bool = True) -> Matrix:
    """Return the storage for the `X` of a design; `near_zero` gives far columns an origin."""
    if isinstance(X, Paired):
        return X.near_zero() if near_zero else X
    if is_dask(X):
        from penreg.matrices.chunked import Chunked

        return Chunked(X, near_zero)
    if is_sparse(X):
        from penreg.matrices.sparse import Sparse

        return Sparse.near_zero(X) if near_zero else Sparse.of(X.tocsc().astype(float))
    return Dense.near_zero(X) if near_zero else Dense(X)


def _as_table(X: Any) -> Any:
    """Return a pandas frame for whatever has column names, and anything else as it is."""
    X = unwrapped(X)
    if isinstance(X, pd.Series):
        return X.to_frame()
    if is_sparse(X):
        # These two are made for writing. A DOK matrix is even a dict.
        return X.tocsr() if X.format in ("dok", "lil") else X
    if is_dask(X):
        return X
    return as_frame(X) if isinstance(X, dict) or hasattr(X, "columns") else X


def is_sparse_frame(X: Any) -> bool:
    """Tell whether X is a pandas frame that stores only what is not 0."""
    if not isinstance(X, pd.DataFrame) or X.empty:
        return False
    return all(map(_leaves_out_zeros, X.dtypes))


def _leaves_out_zeros(dtype: Any) -> bool:
    is_sparse_number = isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf"
    return is_sparse_number and pd.notna(dtype.fill_value) and dtype.fill_value == 0


def _numbers(X: Any, argument: str, fills_gaps: bool) -> Any:
    """Return a sparse matrix, or a NumPy or Dask array in its own numeric type."""
    if is_sparse(X):
        values = X
    elif is_sparse_frame(X) and not fills_gaps:
        # Booleans and numbers have no type in common.
        alike = X if len(set(X.dtypes)) == 1 else X.astype(pd.SparseDtype(float, 0))
        values = alike.sparse.to_coo().tocsc()
    elif is_dask(X):
        from penreg.inputs.dask_arrays import with_known_shape

        values = with_known_shape(X, argument)
    elif isinstance(X, pd.DataFrame):
        values = _numbers_of_frame(X, argument)
    else:
        is_plain = hasattr(X, "dtype") and not np.ma.isMA(X)
        values = np.asarray(X) if is_plain else as_floats(argument, X)
        if values.dtype.kind in "OUSmM":
            values = as_floats(argument, values)
    if values.dtype.kind not in "biuf" or values.ndim != 2:
        raise PenregError(
            f"{argument} must be a table of real numbers, with a row per observation; it has the "
            f"shape {values.shape} and type {values.dtype}. For one column use .reshape(-1, 1), "
            "and for one row .reshape(1, -1)."
        )
    return values


def _numbers_of_frame(frame: pd.DataFrame, argument: str) -> Any:
    dtypes = frame.dtypes
    kinds = set(dtypes.tolist())
    if len(kinds) == 1 and isinstance(kind := next(iter(kinds)), np.dtype) and kind.kind in "biuf":
        return frame.to_numpy()
    frame = frame.infer_objects()
    refuse_times(argument, frame)
    others = []
    for position, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype.kind in "biuf":
            continue
        column = frame.iloc[:, position]
        if is_category(dtype) or not are_numbers(column.dropna(), or_booleans=True):
            others.append(name)
        else:
            frame.isetitem(position, as_floats(argument, column))
    if others:
        raise PenregError(
            f"{argument} has columns that are not numbers: {listing(others)}. Use penreg.fit with "
            "a formula, which codes factors and names a value that stops a column being numbers."
        )
    return frame.to_numpy(dtype=float, na_value=np.nan)


def _gaps(X: Any, index: pd.Index, names: tuple[str, ...], present: Indices | None = None) -> Mask:
    """Return which rows have a NaN; raise for an infinity. X may have only some of the columns."""
    if is_dask(X):
        from penreg.inputs.dask_arrays import gaps_and_infinities

        gaps, suspects = gaps_and_infinities(X)
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = suspects = ~np.isfinite(np.asarray(X.sum(axis=1, dtype=float)).ravel())
    for row in np.flatnonzero(suspects):
        values = X.tocsr()[[row]].toarray()[0] if is_sparse(X) else computed(X[row])
        if not np.isnan(values).any() or np.isinf(values).any():
            place = np.nanargmax(np.abs(values))
            name = names[place if present is None else present[place]]
            raise PenregError(
                f"The column {name!r} is infinite in row "
                f"{listing(index[[row]].tolist())}. Correct the value or leave the row out."
            )
    return gaps


@dataclass(frozen=True)
class ArrayEncoder:
    """Reads new rows as the training rows were: by name if both have names, else by position."""

    columns: tuple[str, ...]
    is_named: bool
    intercept: bool
    response_name: str
    has_offset: bool
    #: What fills a gap in each column, under missing="mean".
    means: Floats | None = None
    #: The columns that a model needs, in order. None stands for all.
    used: Indices | None = None

    @cached_property
    def layout(self) -> Layout:
        names = self.columns
        if self.is_named and self.intercept:
            names = apart_from_intercept(names)
        return Layout(names, names, np.arange(len(names)), self.intercept)

    def transform(
        self,
        new: Any,
        y: Any = None,
        offset: Any = None,
        weights: Any = None,
        strata: Any = None,
        keep_gaps: bool = False,
    ) -> Design:
        """Return a design with all columns, or with just the `used` ones.

        With `keep_gaps`, a row that lacks a column stays, and is noted in `Design.gaps_by_term`.
        """
        if self.has_offset != (offset is not None):
            raise PenregError(
                "The model was fitted with an offset, so pass offset= for the new rows."
                if self.has_offset
                else "The model was fitted without an offset, so it takes none."
            )
        if isinstance(new, pd.Series) and len(self.columns) > 1:
            new = new.to_frame().T
        table = _as_table(new)
        if isinstance(table, pd.DataFrame) and not self.is_named:
            # The coefficients of an array are named x0, x1, ...
            table = in_order_of(self.columns, table)
        given = {"y": y, "offset": offset, "weights": weights, "strata": strata}
        per_row = {name: column_of(table, name, value) for name, value in given.items()}
        present = np.arange(len(self.columns))
        used = present if self.used is None else self.used
        if isinstance(table, pd.DataFrame) and not self._is_as_in_training(table):
            table = table.iloc[:, self._positions(table, used)]
            present = used
        X = _numbers(table, "new", self.means is not None)
        self._require_width(X.shape[1], len(present))
        uses_few = len(used) < SHARE_WORTH_COPYING * len(present)
        is_finite = not (uses_few or is_dask(X)) and _has_finite_sum(X)
        if len(used) < len(present) and not is_finite:
            X = X.tocsc()[:, used] if is_sparse(X) else X[:, used]
            present = used
        design = self.filled(without_zero_weights(design_of(table, X, **per_row)), present)
        gaps = np.zeros(design.X.shape[0], dtype=bool)
        if not is_finite:
            gaps = _gaps(design.X, design.index[design.kept], self.columns, present)
        if keep_gaps and gaps.any():
            return _keeping_gaps(without_rows(design, _other_gaps(design)), present)
        return without_rows(design, gaps | _other_gaps(design))

    def _is_as_in_training(self, frame: pd.DataFrame) -> bool:
        """Tell whether a frame can be taken whole, which needs no copy."""
        has_names = not self.is_named or tuple(map(str, frame.columns.tolist())) == self.columns
        return has_names and all(dtype.kind in "biuf" for dtype in set(frame.dtypes.tolist()))

    def _positions(self, frame: pd.DataFrame, used: Indices) -> list[int]:
        if not self.is_named:
            self._require_width(frame.shape[1], len(self.columns))
            return used.tolist()
        wanted = [self.columns[j] for j in used.tolist()]
        given = frame.columns.map(str)
        positions = np.flatnonzero(given.isin(wanted))
        position = dict(zip(_names(frame.iloc[:0, positions]), positions.tolist(), strict=True))
        if absent := [name for name in wanted if name not in position]:
            hint = suggestion(absent[0], set(given) - set(self.columns))
            raise PenregError(f"new lacks the column {listing(absent)}.{hint}")
        return [position[name] for name in wanted]

    @staticmethod
    def _require_width(width: int, fitted: int) -> None:
        if width != fitted:
            raise PenregError(f"new has {width:,} columns, but the model was fitted on {fitted:,}.")

    def filled(self, design: Design, present: Indices | slice = slice(None)) -> Design:
        if self.means is None:
            return design
        if is_sparse(design.X):
            raise PenregError("missing='mean' is not supported for a sparse X. Use missing='drop'.")
        return replace(design, X=np.where(np.isnan(design.X), self.means[present], design.X))


def apart_from_intercept(names: tuple[str, ...]) -> tuple[str, ...]:
    """Put back-ticks on a column that is named like the intercept, as a formula does."""
    if "Intercept" not in names:
        return names
    ticked = "`Intercept`"
    while ticked in names:
        ticked = f"`{ticked}`"
    return tuple(ticked if name == "Intercept" else name for name in names)


def _has_finite_sum(X: Any) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        return bool(np.isfinite(X.sum(dtype=float)))


def _keeping_gaps(design: Design, present: Indices) -> Design:
    """Put zeros in the gaps of X, whose columns are those `present`, and note where they were."""
    X = design.X
    if is_sparse(X):
        X = X.tocoo(copy=True)
        is_gap = np.isnan(X.data)
        rows, places = X.row[is_gap], X.col[is_gap]
        X.data[is_gap] = 0
    else:
        rows, places = computed(np.argwhere(np.isnan(X))).T
        X = np.where(np.isnan(X), 0, X)
    by_column = pd.Series(rows).groupby(present[places]).indices
    return replace(design, X=X, gaps_by_term={j: rows[at] for j, at in by_column.items()})


def _names(frame: pd.DataFrame) -> tuple[str, ...]:
    names = tuple(map(str, frame.columns.tolist()))
    if len(set(names)) < len(names):
        twice = pd.Index(names)[pd.Index(names).duplicated()]
        raise PenregError(f"Several columns are named {listing(twice.unique())}. Rename them.")
    return names


def _other_gaps(design: Design) -> Mask:
    gaps = np.zeros(design.X.shape[0], dtype=bool)
    for part in per_row_parts(design):
        if part is not None:
            gaps |= np.asarray(pd.isna(part)).any(axis=tuple(range(1, np.ndim(part))))
    return gaps


def _gap_counts_and_totals(X: Any) -> tuple[Any, Any]:
    """Return each column's number of NaN, and the sum of its other values."""
    if is_dask(X):
        from penreg.inputs.dask_arrays import gap_counts_and_totals

        return gap_counts_and_totals(X)
    if is_sparse(X):
        entries = X.tocoo()
        return np.bincount(entries.col[np.isnan(entries.data)], minlength=X.shape[1]), 0.0
    gaps = np.isnan(X)
    with np.errstate(invalid="ignore", over="ignore"):
        return gaps.sum(axis=0), X.sum(axis=0, dtype=float, where=~gaps)


def _gap_cells(design: Design) -> Any:
    """Return sparse flags of the gaps in X, or None if they would cost a pass over Dask data."""
    from scipy import sparse

    if is_dask(design.X):
        return None
    rows, columns = np.nonzero(np.isnan(design.X))
    cells = (np.flatnonzero(design.kept)[rows], columns)
    shape = (len(design.kept), design.X.shape[1])
    return sparse.csr_array((np.ones(len(rows), dtype=bool), cells), shape=shape)


@functools.lru_cache(maxsize=1)
def _numbered_names(count: int) -> tuple[str, ...]:
    return tuple([f"x{j}" for j in range(count)])


def encode_arrays(
    X: Any,
    y: Any,
    offset: Any,
    weights: Any,
    intercept: bool,
    missing: str | None,
    strata: Any = None,
) -> tuple[ArrayEncoder, Design, Omissions]:
    """Return what `formula.encode` does. Without `missing`, gaps are left for the fit to find."""
    table, y = _as_table(X), computed(y)
    is_named = isinstance(table, pd.DataFrame)
    given = {"y": y, "offset": offset, "weights": weights, "strata": strata}
    y, offset, weights, strata = (column_of(table, name, value) for name, value in given.items())
    if named := [name_among(k, v, table.columns) for k, v in given.items() if isinstance(v, str)]:
        table = table.drop(columns=named)
    values = _numbers(table, "X", missing == "mean")
    if 0 in values.shape:
        raise PenregError(f"X has no {'columns' if values.shape[0] else 'rows'}.")
    if y is None:
        raise PenregError("y is None. Give one response per row of X.")
    names = _names(table) if is_named else _numbered_names(values.shape[1])
    name = str(y.name) if isinstance(y, pd.Series) and y.name is not None else "y"
    encoder = ArrayEncoder(names, is_named, intercept, name, offset is not None)
    design = without_zero_weights(design_of(table, values, y, offset, weights, strata))
    if missing in (None, "raise"):
        return encoder, design, Omissions()
    counts, totals = _gap_counts_and_totals(design.X)
    by_column = {names[j]: int(counts[j]) for j in np.flatnonzero(counts)}
    if missing == "mean":
        encoder = replace(encoder, means=totals / np.maximum(design.X.shape[0] - counts, 1))
        design = replace(encoder.filled(design), filled_cells=_gap_cells(design))
    gaps = _gaps(design.X, design.index[design.kept], names) | _other_gaps(design)
    if design.strata is not None:
        gaps |= design.strata.isna()
    if gaps.all():
        raise PenregError(f"Every row has a missing value; see {listing(by_column or [name])}.")
    dropped, imputed = ({}, by_column) if missing == "mean" else (by_column, {})
    return encoder, without_rows(design, gaps), Omissions(int(gaps.sum()), dropped, imputed)
