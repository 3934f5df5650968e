"""The one reading of a user's `seed`."""

from typing import Any

import numpy as np

from penreg.errors import require_count


def generator(seed: Any) -> np.random.Generator:
    """Return the generator for a whole number, None, a `Generator` or a legacy `RandomState`."""
    if isinstance(seed, np.random.RandomState):
        return np.random.default_rng(seed.randint(2**32, size=4, dtype=np.uint32))
    if seed is not None and not isinstance(seed, np.random.Generator):
        require_count("seed", seed, 0)
    return np.random.default_rng(seed)
