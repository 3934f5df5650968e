"""Responses, weights, offsets and labels: whatever has one value per row."""

from typing import Any

import numpy as np
import pandas as pd

from penreg.design import Design, Surv
from penreg.errors import PenregError
from penreg.families import Response
from penreg.inputs.lazy import computed


def per_row(argument: str, values: Any, index: pd.Index, is_labelled: bool) -> Any:
    """Return values as an array or a pandas object, checked against the rows of the data.

    A pandas object must have the data's labels in the data's order, if the data has labels.
    """
    values = computed(values)
    if not isinstance(values, pd.Series | pd.DataFrame | pd.Categorical):
        try:
            values = (
                np.ma.filled(values.astype(float), np.nan)
                if np.ma.isMA(values)
                else np.asarray(values)
            )
        except ValueError as error:
            raise PenregError(f"{argument} is not a regular array: {error}") from None
    if values.ndim not in (1, 2) or len(values) != len(index):
        found = f"{len(values):,} rows" if values.ndim in (1, 2) else f"the shape {values.shape}"
        raise PenregError(
            f"{argument} has {found}, but the data has {len(index):,} rows. Give one value per row."
        )
    if is_labelled and hasattr(values, "index") and not values.index.equals(index):
        raise PenregError(
            f"{argument} and the data have different indexes, so their rows may not match. Align "
            "them, or pass .to_numpy() to match rows by position."
        )
    return values


def one_per_row(argument: str, values: Any, index: pd.Index, is_labelled: bool) -> Any:
    columns = _columns(per_row(argument, values, index, is_labelled))
    if len(columns) != 1:
        raise PenregError(f"{argument} has {len(columns)} columns. Give one value per row.")
    return columns[0]


def _columns(values: Any) -> list[Any]:
    if isinstance(values, pd.DataFrame):
        return [_columns(column)[0] for _, column in values.items()]
    if isinstance(values, pd.Series):
        return [values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array]
    return [values] if values.ndim == 1 else list(values.T)


def response_of(design: Design, name: str) -> Response:
    """Return the response of a design, whose parts have a value per kept row."""
    y: Any = design.response
    index = design.index if design.kept.all() else design.index[design.kept]
    survival = None
    names: list[Any]
    if isinstance(y, Surv):
        columns = [np.asarray(part) for part in (y.start, y.stop, y.status) if part is not None]
        survival, names = Surv(*columns, strata=design.strata), []
    elif design.strata is not None:
        raise PenregError("strata() is only for Cox models, whose response is Surv(time, status).")
    else:
        columns = _columns(y)
        names = (
            y.columns.tolist()
            if isinstance(y, pd.DataFrame)
            else [f"y{k}" for k in range(len(columns))]
        )
    if len(set(names)) < len(names):
        raise PenregError(f"The response {name!r} has two columns of one name. Rename one.")
    return Response(name, columns, names, design.weights, design.offset, index, survival)
