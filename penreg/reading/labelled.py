"""Arguments that carry labels are matched by them or refused, never read by position."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from penreg.errors import PenregError, listing, suggestion
from penreg.reading.containers import array_of, unwrapped
from penreg.reading.levels import label_of

# Spaces and byte-order marks, which a file leaves around a name and nobody sees.
INVISIBLE = " \t\r\n\xa0\u200b\ufeff"


def labels_of_rows(values: Any) -> pd.Index | None:
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def is_numbering(labels: Sequence[Any] | pd.Index) -> bool:
    """Tell whether labels are 0, 1, 2, ..., which pandas gives to what has none."""
    return pd.Index(labels).equals(pd.RangeIndex(len(labels)))


def are_same_rows(labels: pd.Index, others: pd.Index) -> bool:
    """Tell whether two indexes have the same labels, in whatever order."""
    return len(labels) == len(others) and labels.isin(others).all() and others.isin(labels).all()


def different_rows(argument: str, other: str) -> PenregError:
    return PenregError(
        f"{argument} and {other} have different indexes, so their rows may not match. Align them "
        "with .loc, or pass .to_numpy() to match rows by position."
    )


class RowReader:
    """Reads the arguments that have a value per row.

    A pandas object must have the data's labels in the data's order. If the data has no labels, the
    first argument that has them sets them for the others.
    """

    def __init__(self, n_rows: int, labels: pd.Index | None, source: str = "the data") -> None:
        self.n_rows = n_rows
        self.labels = labels
        self._source = source

    def table(self, argument: str, values: Any) -> Any:
        """Return an array or a pandas object, of one column or several."""
        if hasattr(values, "compute"):
            values = values.compute()
        if isinstance(values, Mapping):
            has_labels = any(isinstance(column, pd.Series) for column in values.values())
            values = frame_of_columns(values)
            labels = values.index if has_labels else None
        else:
            labels = labels_of_rows(values)
            values = _as_array(argument, unwrapped(values))
        if values.ndim not in (1, 2) or len(values) != self.n_rows:
            is_table = values.ndim in (1, 2)
            found = f"{len(values):,} rows" if is_table else f"the shape {values.shape}"
            raise PenregError(
                f"{argument} has {found}, but the data has {self.n_rows:,} rows. Give one value "
                "per row."
            )
        _refuse_collections(argument, values)
        if labels is not None and self.labels is None:
            self.labels = labels
            self._source = argument
        elif labels is not None and not labels.equals(self.labels):
            raise different_rows(argument, self._source)
        return values

    def column(self, argument: str, values: Any) -> Any:
        """Return a NumPy or pandas array."""
        columns = columns_of(self.table(argument, values))
        if len(columns) != 1:
            raise PenregError(f"{argument} has {len(columns)} columns. Give one value per row.")
        return columns[0]


def _refuse_collections(argument: str, values: Any) -> None:
    if values.ndim != 1 or values.dtype.kind != "O":
        return
    if pd.api.types.infer_dtype(values) in ("string", "categorical"):
        return
    for cell in values:
        if not pd.api.types.is_hashable(cell):
            raise PenregError(
                f"{argument} holds a {type(cell).__name__} where a single value belongs. Give one "
                "number or label per row."
            )


def _as_array(argument: str, values: Any) -> Any:
    if isinstance(values, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
        return values
    if isinstance(values, pd.Index):
        return array_of(values)
    if np.ma.isMA(values):
        gap = np.nan if values.dtype.kind in "biuf" else np.array(None)
        return np.where(np.ma.getmaskarray(values), gap, values.data)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise PenregError(f"{argument} is not a regular array: {error}") from None
    # Among text, NumPy would spell a gap as the label "nan".
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array


def columns_of(values: Any) -> list[Any]:
    if isinstance(values, pd.DataFrame):
        return [array_of(column) for _, column in values.items()]
    return [array_of(values)] if values.ndim == 1 else list(values.T)


def frame_of_columns(given: Mapping[Any, Any]) -> pd.DataFrame:
    """Return a dict of columns as a frame. A dict of single values is one row."""
    columns = {name: unwrapped(column) for name, column in given.items()}
    is_scalar = [pd.api.types.is_scalar(column) for column in columns.values()]
    labelled = {name: c.index for name, c in columns.items() if isinstance(c, pd.Series)}
    first = next(iter(labelled), None)
    unlike = [name for name, labels in labelled.items() if not labels.equals(labelled[first])]
    # pandas aligns Series with each other, and would pair an array with the rows that result.
    if unlike and len(labelled) + sum(is_scalar) < len(columns):
        raise different_rows(f"The column {unlike[0]!r}", repr(first))
    index = [0] if columns and all(is_scalar) else None
    if unlike and all(are_same_rows(labelled[name], labelled[first]) for name in unlike):
        index = labelled[first]
    try:
        return pd.DataFrame(columns, index=index)
    except (ValueError, TypeError) as error:
        raise PenregError(
            f"The dict is not a table ({error}). Give each name one column, all of one length."
        ) from error


def name_among(argument: str, name: str, columns: Iterable[Any]) -> Any:
    """Return the column of the data that an argument names."""
    columns = list(columns)
    wanted = name.strip(INVISIBLE)
    found = [column for column in columns if str(column).strip(INVISIBLE) == wanted]
    if not found:
        hint = suggestion(name, map(str, columns))
        raise PenregError(f"{argument}={name!r} is not a column of the data.{hint}")
    if len(found) > 1:
        raise PenregError(f"The data has more than one column named {name!r}. Rename the others.")
    return found[0]


def in_order_of(names: Sequence[Any], frame: pd.DataFrame) -> pd.DataFrame:
    """Reorder a frame's columns if they have just these names, and else leave them as they are."""
    given = frame.columns.tolist()
    if given == list(names) or len(given) != len(names) or set(given) != set(names):
        return frame
    return frame[list(names)]


def order_by_name(argument: str, given: Sequence[Any], wanted: Sequence[Any]) -> list[int]:
    """Return the position of each wanted column among as many given ones.

    Columns that are merely numbered, or whose names say nothing else, stay in their order.
    """
    position = {label_of(name): k for k, name in enumerate(given)}
    positions = [position.get(label_of(name), -1) for name in wanted]
    if -1 not in positions:
        return positions
    if not is_numbering(given) and any(found not in (k, -1) for k, found in enumerate(positions)):
        raise PenregError(
            f"{argument} has the columns {listing(given)}, but the model has {listing(wanted)}. "
            "Give them the model's names."
        )
    return list(range(len(given)))
