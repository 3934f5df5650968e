"""The checked options that define a problem, apart from its data and its lambdas."""

from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.penalties import ElasticNet, Penalty


@dataclass(frozen=True)
class Settings:
    """Arrays have an entry per column of X; None stands for the default everywhere."""

    names: tuple[str, ...]
    alpha: float = 1.0
    lambda_scale: str = "glmnet"
    standardize: bool = True
    intercept: bool = True
    #: Rescaled to mean 1, as in glmnet; inf excludes a column.
    factors: Floats | None = None
    #: Rows of lower and upper bounds, in the data's units.
    bounds: Floats | None = None
    #: The group number, from 0, of each copy of a column. Each column is its own first copy.
    groups: Indices | None = None
    adaptive: bool = False
    max_features: int | None = None
    tol: float = 1e-4
    penalty: Penalty = ElasticNet()
    #: Where groups overlap, the column of each further copy.
    repeated: Indices | None = None
    #: A name for each group, if the user has given names.
    group_names: tuple[str, ...] | None = None

    @property
    def n_copies(self) -> int:
        return len(self.names) + (0 if self.repeated is None else len(self.repeated))

    @property
    def column_of_copy(self) -> Indices:
        columns = np.arange(len(self.names))
        return columns if self.repeated is None else np.append(columns, self.repeated)
