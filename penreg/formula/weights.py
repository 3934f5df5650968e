"""Read the rows' weights, and find the rows that have none."""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Mask
from penreg.errors import PenregError
from penreg.formula.roles import Roles
from penreg.formula.table import Table
from penreg.formula.values import Factor, as_numbers
from penreg.reading.labelled import RowReader
from penreg.reading.numbers import as_floats


def weightless_rows(table: Table, name: str | None, weights: Floats | None) -> Mask:
    """Return which rows have weight 0, given what `read_weights` returns."""
    column = weights if name is None else table.column(name)
    if column is None or (isinstance(column, Factor) and not column.is_logical):
        return np.zeros(table.n_rows, dtype=bool)
    return as_numbers(column) == 0


def read_weights(weights: Any, table: Table) -> tuple[str | None, Floats | None]:
    """Return the name of the weights' column, or else their values."""
    if weights is None:
        return None, None
    if isinstance(weights, str):
        if (name := table.find(weights)) is None:
            raise PenregError(
                f"weights names no column of the data: {weights!r}.{table.hint(weights)}"
            )
        return name, None
    column = RowReader(table.n_rows, table.frame.index).column("weights", weights)
    return None, as_floats("weights", column)


def rows_without_trials(roles: Roles, table: Table) -> Mask:
    """Return the rows in which every count of `cbind` is 0, if others are left."""
    none = np.zeros(table.n_rows, dtype=bool)
    if roles.is_survival or len(roles.responses) < 2:
        return none
    try:
        counts = np.column_stack([as_numbers(one.learn(table)) for one in roles.responses])
    except PenregError:
        # It is reported with the data's other problems.
        return none
    is_empty = (counts == 0).all(axis=1)
    return none if is_empty.all() else is_empty
