"""The estimates for one term, and their joint test."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from penreg.arrays import Floats, Indices
from penreg.inference.expansion import inverse_root

#: Stands for the intercept among the columns of X.
INTERCEPT = -1


class JointTest(NamedTuple):
    """Wald's chi-squared statistic. Divided by `df`, it is referred to an F distribution."""

    df: int
    statistic: float
    p_value: float


@dataclass(frozen=True)
class Block:
    """Columns of X that are tested together, in the data's units.

    Degrees of freedom are those of a t or an F distribution's denominator; inf gives the normal.
    """

    columns: Indices
    values: Floats
    #: NaN for a column that others determine. Its value then serves only the joint test.
    errors: Floats
    df: Floats
    #: For the joint test. It may be singular, and its diagonal need not be the squared errors.
    covariance: Floats
    #: NaN if there are too few clusters for a joint test.
    joint_df: float
    #: What the joint test takes for the values, if their own searches spoil their differences.
    coherent: Floats | None = None

    @property
    def tested(self) -> Floats:
        return self.values if self.coherent is None else self.coherent

    def test(self) -> JointTest:
        variances = self.covariance.diagonal()
        scales = 1 / np.sqrt(np.where(variances > 0, variances, np.inf))
        correlations = self.covariance * np.outer(scales, scales)
        root = correlations if len(scales) == 1 else inverse_root(correlations)[0]
        rank = root.shape[1]
        if not rank or np.isnan(self.joint_df):
            return JointTest(rank, np.nan, np.nan)
        statistic = float(np.sum((self.tested * scales @ root) ** 2))
        if self.joint_df == np.inf:
            return JointTest(rank, statistic, special.chdtrc(rank, statistic))
        return JointTest(rank, statistic, special.fdtrc(rank, self.joint_df, statistic / rank))
