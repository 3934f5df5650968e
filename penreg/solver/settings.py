"""The checked options that define a problem, apart from its data and its lambdas."""

from dataclasses import dataclass

from penreg.arrays import Floats, Indices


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
    #: Group numbers from 0.
    groups: Indices | None = None
    adaptive: bool = False
    max_features: int | None = None
    tol: float = 1e-4
