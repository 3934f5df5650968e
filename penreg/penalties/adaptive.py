"""The adaptive lasso (Zou 2006): weights that shrink strong groups less, under any penalty."""

import numpy as np

from penreg.arrays import Floats
from penreg.penalties.posed import PosedPenalty

# A group that the first fit leaves at 0 counts as having this share of the largest size.
_LEAST_SIZE_SHARE = 1e-12


def reweighted(penalty: PosedPenalty, first_fit: Floats) -> PosedPenalty:
    """Divide the weight of each group's norm by its root mean square in a first fit."""
    is_penalized = (penalty.lasso > 0) & (penalty.lower < penalty.upper)
    sizes = penalty.of_variables(penalty.lengths(first_fit * is_penalized) / np.sqrt(penalty.sizes))
    largest = sizes.max() or 1.0
    shares = np.maximum(sizes, _LEAST_SIZE_SHARE * largest) / largest
    return penalty.with_weights(lasso=penalty.lasso / shares)
