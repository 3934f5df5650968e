"""Continue a default grid, at its own spacing, while a better model may lie beyond its end."""

import math

import numpy as np

from penreg.arrays import Floats
from penreg.solver import Headroom, Problem, Solutions, solve

# A gain is what one halving of lambda brings. It is negligible below this share.
_NEGLIGIBLE_GAIN = 0.005
# Chance seldom takes a chi-square this far above its usual size.
_CLEAR_CHI_SQUARE = 15
# A best point among so many last ones may be only a ripple in a curve that still falls.
_POINTS_AT_THE_END = 3
# Past this share of the null deviance, what is left of it is rounding error.
_PERFECT_FIT = 1 - 1e-12
_SMALLEST_LAMBDA_RATIO = 1e-14
# How far one continuation takes lambda. Each costs a pass for every fold, so it goes far where
# more lambdas are cheap, and a short way where the fit nears interpolation.
_REACH_IF_TALL = 0.03
_REACH_IF_WIDE = 0.3
_REACH_AMONG_PAIRS = 0.75


def may_improve(
    problem: Problem, path: Solutions, losses: Floats, margin: float | None = None
) -> bool:
    """Say whether lambdas below the path's last may have notably less than these losses.

    `margin` is how far above the best a held-out loss can be, and yet not be clearly worse. It is
    None for an information criterion.
    """
    if len(path) < 2 or path.has_failed or not np.isfinite(losses[-1]):
        return False
    if path.explained[-1] > _PERFECT_FIT:
        return False
    best = int(losses.argmin())
    at_twice_the_last = max(int(np.count_nonzero(path.lambdas >= 2 * path.lambdas[-1])) - 1, 0)

    if best >= len(path) - _POINTS_AT_THE_END:
        gain = losses[at_twice_the_last] - losses[best]
        gain_so_far = losses[0] - losses[best]
        if gain > _NEGLIGIBLE_GAIN * min(abs(losses[best]), gain_so_far):
            return True

    # Among pairs, which copy their main effects, the unpenalized fit is no guide.
    if problem.settings.enough_features is not None:
        return False

    # The losses may pause or dip on the way.
    last = path[len(path) - 1]
    excess = losses[-1] - losses[best]
    if margin is not None:
        return excess <= margin and _leaves_signal(problem, last, 0.0, _NEGLIGIBLE_GAIN)
    # On many rows a criterion tells gains apart that no prediction would.
    return _leaves_signal(problem, last, excess / (losses[-1] or 1.0), 0.0)


def _leaves_signal(
    problem: Problem, solution: Solutions, to_make_up: float, least_of_all: float
) -> bool:
    """Say whether the training deviance could fall by more than fitting noise would explain.

    It must fall by the share `to_make_up` besides. All columns together must gain `least_of_all`.
    """
    n = problem.rows_used() - problem.fixed_df
    p = problem.matrix.shape[1]
    clear_gain = to_make_up + min(_CLEAR_CHI_SQUARE / n, _NEGLIGIBLE_GAIN)
    headroom = Headroom(problem, solution)
    if p < n and headroom.of_all_columns() > p / n + max(clear_gain, least_of_all):
        return True
    # The largest of p chi-squares is about 2 log p.
    noise_in_best_column = 2 * np.log(max(p, 1)) / n
    return headroom.of_one_column() > noise_in_best_column + clear_gain


def continued(problem: Problem, path: Solutions, most_features: int | None) -> Solutions | None:
    """Return the path with more lambdas at its spacing, or None if there can be none."""
    first = path.lambdas[0]
    step = path.lambdas[1] / first
    count = math.ceil(math.log(_reach(problem), step))
    ratios = step ** np.arange(len(path), len(path) + count)
    lambdas = first * ratios[ratios >= _SMALLEST_LAMBDA_RATIO]
    if not len(lambdas):
        return None
    further = solve(problem, lambdas, start=path[len(path) - 1], most_features=most_features)
    if not len(further):
        return None
    return Solutions.joined([path, further])


def _reach(problem: Problem) -> float:
    is_tall = problem.rows_used() - problem.fixed_df > 2 * problem.matrix.shape[1]
    reach = _REACH_IF_TALL if is_tall else _REACH_IF_WIDE
    if problem.settings.alpha == 0:
        # A ridge's grid ends further from the best, and its lambdas cost less.
        return reach**2
    return reach if problem.settings.enough_features is None else _REACH_AMONG_PAIRS
