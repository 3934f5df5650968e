"""The checked options that define a problem, apart from its data and its lambdas."""

from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.groupings import columns_of_copies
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
    #: What multiplies each group's norm. NaN stands for the root of its size.
    group_weights: Floats | None = None
    #: The columns that are centred but not scaled. A group with one is not made orthonormal.
    unscaled: Mask | None = None
    #: A number for each group, or else each column. Neighbours that share one count as one feature.
    features: Indices | None = None
    #: Whether `groups` comes from the formula's terms alone, and not from the option `group`.
    are_groups_implied: bool = False
    hierarchy: bool = False
    #: For each group, the two groups whose columns it has further copies of, or else -1.
    parents: Indices | None = None
    #: For each group with parents, what multiplies the weight of the interaction itself.
    pair_weights: Floats | None = None
    #: Two rows: the copies of its main effects of which each copy is the product, or else -1.
    crossed: Indices | None = None
    #: A default path ends at so many features, as the rest is slow and seldom wanted.
    enough_features: int | None = None
    #: Each group's penalty factor, where groups overlap. `factors` then has each column's least.
    group_factors: Floats | None = None
    #: Under groups, a number for the factor of which a column is a dummy beside a reference, or -1.
    factor_of_dummy: Indices | None = None

    @property
    def n_copies(self) -> int:
        return len(self.names) + (0 if self.repeated is None else len(self.repeated))

    @property
    def interaction_columns(self) -> Indices:
        """The columns that enter only with their main effects."""
        if self.groups is None or self.parents is None:
            return np.zeros(0, dtype=np.intp)
        return np.flatnonzero(self.parents[self.groups[: len(self.names)], 0] >= 0)

    @property
    def column_of_copy(self) -> Indices:
        return columns_of_copies(len(self.names), self.repeated)

    def factor_of_each_copy(self) -> Floats:
        if self.group_factors is not None:
            return self.group_factors[self.groups]
        return np.ones(self.n_copies) if self.factors is None else self.factors[self.column_of_copy]

    def factor_of_each_group(self) -> Floats:
        """Return the penalty factors by group. A pair has that of its interaction."""
        assert self.groups is not None
        factors = np.ones(self.groups.max() + 1)
        # In reverse, so that a pair's own columns are written last.
        factors[self.groups[::-1]] = self.factor_of_each_copy()[::-1]
        return factors
