"""Bootstrap samples of rows, and the percentile intervals that they give to the measures."""

from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Indices
from penreg.assessing.predictions import Predictions
from penreg.assessing.scores import all_scores
from penreg.errors import PenregError
from penreg.families import Family, Outcome
from penreg.progress import Progress
from penreg.reading.levels import lie_within

#: A measure needs a value in this share of the resamples, or the others would misrepresent it.
LEAST_SHARE_DEFINED = 0.5
SCALE_CHANGES = "its scale depends on the rows and their ties, which resampling changes"


def changes_with_copies(family: Family, measure: str) -> bool:
    """A partial likelihood's deviance is measured from a perfect fit, which depends on the ties."""
    return family.reads_survival and measure == "deviance"


def units_of(outcome: Outcome, groups: Any) -> Indices:
    """Number what is drawn as a whole: the groups, any sets that stay together, or the rows."""
    groups = outcome.units() if groups is None else groups
    if groups is None:
        return np.arange(len(outcome.weights))
    units = pd.factorize(groups)[0]
    sets = outcome.kept_together()
    if sets is not None and not lie_within(sets, units):
        raise PenregError(
            "groups parts the rows of a matched set. Give all rows of a set one label, or leave "
            "groups out, which keeps each set whole."
        )
    return units


def drawn_counts(units: Indices, rng: np.random.Generator) -> Indices:
    """Draw as many units as there are, with replacement, and return how often each row came."""
    n_units = int(units.max()) + 1
    return np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)[units]


def values_of(predictions: Predictions) -> dict[str, float]:
    """Return the measures as the bootstrap can use them."""
    return {
        name: np.nan if changes_with_copies(predictions.family, name) else score.value
        for name, score in all_scores(predictions).items()
    }


def percentile_intervals(
    predictions: Predictions, units: Indices, level: float, repeats: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.Series]:
    """Return each measure's `lower` and `upper` limit, and in how many resamples it has a value."""
    if not units.any():
        raise PenregError("An interval needs at least two rows, or two groups, to resample.")
    resampled = []
    with Progress("Resampling", repeats, None) as progress:
        for _ in range(repeats):
            resampled.append(values_of(predictions.repeated(drawn_counts(units, rng))))
            progress.advance()
    table = pd.DataFrame(resampled)
    tail = (1 - level) / 2
    # Interpolating would make NaN of an infinite loss.
    limits = table.quantile([tail, 1 - tail], interpolation="nearest").T
    limits.columns = pd.Index(["lower", "upper"])
    counts = table.count()
    return limits.where(counts >= LEAST_SHARE_DEFINED * repeats, axis=0), counts
