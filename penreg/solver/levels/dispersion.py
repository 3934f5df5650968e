"""Pearson's dispersion beside random intercepts on a log link, less each row's pull on its levels.

Counting the intercepts' degrees of freedom would not do. A skewed row draws its level's mean to
itself, and with it the variance that divides its square. The dispersion would fall, the intercepts
would be shrunk less, and so on without end.
"""

import numpy as np

from penreg.arrays import Floats
from penreg.families import Outcome
from penreg.solver.levels.objective import LevelObjective

# The move of a predictor without its row is found to first order, which holds only so far.
# Among zeros it may be longer, as one row then holds up its level's whole mean.
_LONGEST_MOVE = 1.0
_MATCHING_ROUNDS = 20
# In simulations of gamma responses, the two errors cancel at about this share. Among zeros, only
# the usual estimate errs.
_SHARE_OF_USUAL = 0.4


def steady_dispersion(objective: LevelObjective, eta: Floats, n_left: float, usual: float) -> float:
    """Blend the `usual` estimate, which can run down, with one that can run up.

    `n_left` is the number of rows, less the columns and fixed effects.
    """
    share = _SHARE_OF_USUAL * _nonzero_share(objective.outcome) ** 2
    return float(usual**share * _unpulled(objective, eta, n_left) ** (1 - share))


def _nonzero_share(outcome: Outcome) -> float:
    return float(outcome.weights[outcome.y[0] != 0].sum())


def _unpulled(objective: LevelObjective, eta: Floats, n_left: float) -> float:
    """Average each residual times that without its row, over the variance between the two means.

    Under squared error, each such product has the mean of a squared error. A row counts by the
    square of its weight, as in a level's score, which is right for sampling weights too.
    """
    family = objective.family
    outcome = objective.outcome
    information = family.information(eta, outcome)
    reaches = _reaches(objective, information)
    reaches *= _joint_factor(objective, information, reaches * information, n_left)
    moves = family.gradient(eta, outcome) * reaches
    longest = _LONGEST_MOVE / _nonzero_share(outcome)
    moves = moves.clip(-longest, longest)
    with np.errstate(all="ignore"):
        products = (outcome.y - family.mean(eta)) * (outcome.y - family.mean(eta + moves))
        variances = family.variance(family.mean(eta + moves / 2))
        assert variances is not None
        squares = products / variances
    mean_square = outcome.total_weight * outcome.n_frames * np.nansum(squares * outcome.weights**2)
    return float(mean_square * outcome.n_rows / n_left)


def _reaches(objective: LevelObjective, information: Floats) -> Floats:
    """Return how far a row's random intercepts follow its slope, if the other rows fix them.

    Each factor is taken as if it were alone. A row's imputed copies leave with it.
    """
    outcome = objective.outcome
    reaches = np.zeros(len(information))
    for grouping, levels in zip(outcome.groupings, objective.indicators.slices, strict=True):
        if grouping.is_random:
            of_level = np.bincount(grouping.codes, information)[grouping.codes]
            of_others = (of_level - outcome.n_frames * information).clip(0)
            reaches += outcome.n_frames / (of_others + objective.ridge[levels.start])
    return reaches


def _joint_factor(
    objective: LevelObjective, information: Floats, odds: Floats, n_left: float
) -> float:
    """Return what multiplies the odds of the rows' leverages, for them to have their true sum."""
    outcome = objective.outcome
    if len(outcome.groupings) == 1:
        return 1.0
    system = objective.system(information)
    df = 0.0
    for grouping, levels in zip(outcome.groupings, objective.indicators.slices, strict=True):
        if grouping.is_random:
            n_levels = levels.stop - levels.start
            df += n_levels - objective.ridge[levels.start] * system.trace(levels)
    true_mean = float(np.clip(df / n_left, 1 / outcome.n_rows, 1 - 1 / outcome.n_rows))
    odds = odds[outcome.weights > 0]
    factor = 1.0
    for _ in range(_MATCHING_ROUNDS):
        mean = np.mean(factor * odds / (1 + factor * odds))
        factor *= true_mean / (1 - true_mean) * (1 - mean) / mean
    return factor
