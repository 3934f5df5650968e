"""Pearson's statistic beside random intercepts, less each row's pull on its own levels.

Counting the intercepts' degrees of freedom would not do. A skewed row draws its level's mean to
itself, and with it the variance that divides its square. The dispersion would fall, the intercepts
would be shrunk less, and so on without end.
"""

import numpy as np

from penreg.arrays import Floats
from penreg.solver.levels.objective import LevelObjective


def unpulled_squares(objective: LevelObjective, eta: Floats) -> float:
    """Return the sum of each residual times that without its row, over the variance between them.

    Under squared error, each such product has the mean of a squared error.
    """
    family = objective.family
    outcome = objective.outcome
    moves = family.gradient(eta, outcome) * _variances_without_row(objective, eta)
    with np.errstate(all="ignore"):
        products = (outcome.y - family.mean(eta)) * (outcome.y - family.mean(eta + moves))
        squares = products / family.variance(family.mean(eta + moves / 2))
    return float(outcome.total_weight * np.nansum(squares * outcome.weights))


def _variances_without_row(objective: LevelObjective, eta: Floats) -> Floats:
    """Return how far a row's random intercepts follow its slope, if the other rows fix them.

    Each factor is taken as if it were alone. A row's imputed copies leave with it.
    """
    outcome = objective.outcome
    indicators = objective.indicators
    information = objective.family.information(eta, outcome)
    variances = np.zeros(len(information))
    for grouping, levels in zip(outcome.groupings, indicators.slices, strict=True):
        if grouping.is_random:
            of_level = np.bincount(grouping.codes, information)[grouping.codes]
            of_others = (of_level - outcome.n_frames * information).clip(0)
            variances += outcome.n_frames / (of_others + objective.ridge[levels.start])
    return variances
