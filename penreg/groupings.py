"""The factors whose levels have intercepts of their own, rather than columns in the design."""

from dataclasses import dataclass, replace
from typing import Any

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
