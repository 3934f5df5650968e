"""Groupings of rows, by factors that get no columns, and the copies of columns in groups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from penreg.arrays import Indices


@dataclass(frozen=True, eq=False)
class Grouping:
    """The level of each row, for a fixed effect or a random intercept.

    In new rows, the code `n_levels` stands for a level that the training rows lacked.
    """

    name: str
    codes: Indices
    n_levels: int
    is_random: bool

    def of_rows(self, rows: Any) -> "Grouping":
        return replace(self, codes=self.codes[rows])


def columns_of_copies(n_columns: int, repeated: Indices | None) -> Indices:
    """Return the column of each copy, given that of each further one. A column is its own first."""
    columns = np.arange(n_columns)
    return columns if repeated is None else np.append(columns, repeated)


def positions_by_code(codes: Indices, n_codes: int) -> list[Indices]:
    """Return the positions at which each code stands, in order."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.bincount(codes, minlength=n_codes).cumsum()[:-1])
