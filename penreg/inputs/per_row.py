"""Read the arguments that come beside a matrix: response, offset, weights and strata."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from penreg.arrays import Floats
from penreg.design import Design, Surv
from penreg.errors import PenregError
from penreg.formula import as_frame
from penreg.inputs.kept_rows import without_rows
from penreg.inputs.lazy import is_dask
from penreg.reading.labelled import RowReader, labels_of_rows, name_among, order_by_name
from penreg.reading.levels import as_factor
from penreg.reading.numbers import as_floats


def column_of(table: Any, argument: str, given: Any) -> Any:
    """Return the column of `table` that `given` names, or else `given` itself."""
    if not isinstance(given, str):
        return given
    if not hasattr(table, "columns"):
        raise PenregError(
            f"{argument}={given!r} is not a column of the data, which has no column names. Give "
            "one value per row."
        )
    return table[name_among(argument, given, table.columns)]


def design_of(table: Any, X: Any, y: Any, offset: Any, weights: Any, strata: Any = None) -> Design:
    """Join the numbers `X`, which were read from `table`, to the other arguments."""
    n_rows, index = X.shape[0], labels_of_rows(table)
    rows = RowReader(n_rows, index)
    y = _as_survival(y) if is_event_and_time(y) else y
    cause = None
    if isinstance(y, Surv):
        if strata is not None and y.strata is not None:
            raise PenregError("Give the strata once: in Surv, or as the argument strata.")
        cause = y.cause
        strata = strata if y.strata is None else y.strata
        parts = {"start": y.start, "time": y.stop, "status": y.status}
        y = Surv(*(rows.column(f"The {k} in y", v) for k, v in parts.items() if v is not None))
    elif y is not None:
        y = rows.table("y", y)
        if y.ndim == 1 and infer_dtype(y) in ("string", "bytes"):
            # This makes blank text a gap, as it is in a formula.
            y = as_factor(y).to_categorical()
    offset_names = None
    if offset is not None:
        offset = rows.table("offset", offset)
        offset_names = offset.columns.tolist() if isinstance(offset, pd.DataFrame) else None
        offset = as_floats("offset", offset)
    if weights is not None:
        weights = as_floats("weights", rows.column("weights", weights))
    if strata is not None:
        strata = as_factor(rows.column("strata", strata)).used().to_categorical()
    return Design(
        X,
        pd.RangeIndex(n_rows) if index is None else index,
        np.ones(n_rows, dtype=bool),
        y,
        offset,
        weights,
        strata,
        cause=cause,
        offset_names=offset_names,
        row_labels=rows.labels,
    )


def is_event_and_time(y: Any) -> bool:
    """Recognize the response of scikit-survival: records of a boolean and a number."""
    if not isinstance(y, np.ndarray) or len(y.dtype.names or ()) != 2:
        return False
    return y.dtype[0].kind == "b" and y.dtype[1].kind != "b"


def _as_survival(records: Any) -> Surv:
    event, time = records.dtype.names
    return Surv(records[time], records[event])


def weights_of_rows(new: Any, index: pd.Index, weights: Any) -> Floats:
    """Return a weight for each row of a formula's `new`, whose rows `index` labels."""
    if isinstance(weights, str):
        weights = column_of(new if is_dask(new) else as_frame(new), "weights", weights)
    is_labelled = isinstance(new, pd.DataFrame | Mapping) or is_dask(new)
    rows = RowReader(len(index), index if is_labelled else None)
    return as_floats("weights", rows.column("weights", weights))


def with_weights(design: Design, new: Any, weights: Any) -> Design:
    """Weigh the rows that a formula read from `new`. A row without a weight is left out."""
    values = weights_of_rows(new, design.index, weights)[design.kept]
    return without_rows(replace(design, weights=values), np.isnan(values))


def with_offset_in_order(design: Design, outputs: tuple[Any, ...]) -> Design:
    """Put the named columns of an offset in the order of a model's outputs."""
    names = design.offset_names
    if design.offset is None or names is None or len(names) != len(outputs):
        return design
    order = order_by_name("offset", names, outputs)
    weightless = tuple(
        rows if rows.offset is None else replace(rows, offset=rows.offset[:, order])
        for rows in design.weightless
    )
    return replace(design, offset=design.offset[:, order], offset_names=None, weightless=weightless)
