"""The array types that every layer passes around, and the arithmetic that they share."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def reciprocal(values: Floats) -> Floats:
    """Return 1 / values, and 0 where a value is not positive, as in a generalized inverse."""
    return np.reciprocal(values, where=values > 0, out=np.zeros(values.shape))


def effective_size(weights: Floats) -> float:
    """Return how many rows of equal weight would give as precise a mean (Kish 1965)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def count_leading(flags: Mask) -> int:
    """Return how many flags are true before the first that is not."""
    first_false = int(flags.argmin())
    return len(flags) if flags[first_false] else first_false
