"""Note the levels that only rows of weight 0 have, so that those rows can still be predicted."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from penreg.errors import PenregError
from penreg.formula.encoder import Encoder
from penreg.formula.table import Table
from penreg.formula.values import Factor


def with_weightless_levels(encoder: Encoder, frames: Iterable[pd.DataFrame]) -> Encoder:
    """Return an encoder to which no level in `frames`, the rows of weight 0, is new."""
    recipe = encoder.recipe
    factors = recipe.factors + recipe.fixed
    if not factors:
        return encoder
    levels = defaultdict[str, set[str]](set)
    for frame in frames:
        table = Table(frame, recipe.kinds)
        for factor in factors:
            # What such rows hold must not stop the fit.
            with suppress(PenregError):
                value = factor.evaluate(table)
                if isinstance(value, Factor):
                    is_new = (value.codes_among(factor.code_of_level) < 0) & (value.counts > 0)
                    for code in np.flatnonzero(is_new):
                        levels[factor.label].add(value.labels[code])
    listed = {label: sorted(found) for label, found in levels.items()}
    return Encoder(replace(recipe, weightless_levels=listed or None))
