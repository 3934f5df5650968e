"""The plug-in lambda with loadings (Belloni, Chen, Chernozhukov and Hansen 2012).

Each column's threshold lies just above what its score reaches by chance, so that in large samples
no column enters without an effect. The noise comes from the residuals of an unpenalized fit on the
columns that are selected, so the two are found in turn.
"""

import copy
from typing import NamedTuple

import numpy as np
from scipy import special

from penreg.arrays import Floats, Indices
from penreg.parallel import single_threaded_blas
from penreg.selection.score_noise import (
    ScoreNoise,
    require_served,
    score_noise,
    sizes_within_levels,
)
from penreg.solver import Problem, Solutions, refit, require_solved, solve

_MARGIN = 1.1
#: Over the log of the number of rows, this is the chance that any noise passes without the margin.
_CHANCE = 0.1
_FIRST_COLUMNS = 5
# The first residuals still hold signal, so the first thresholds are too high.
_FIRST_SHARE = 0.5
_MOST_ROUNDS = 15
# A perfect fit has no noise. Its thresholds are this share of the largest score at the null model.
_LEAST_THRESHOLD = 1e-6


class PlugIn(NamedTuple):
    #: With the loadings as its penalty factors.
    problem: Problem
    solution: Solutions
    #: The unpenalized fit on the same features, or `solution` if there is none.
    refitted: Solutions


@single_threaded_blas()
def plug_in(problem: Problem, clusters: Indices | None) -> PlugIn:
    require_served(problem, "criterion='plugin'")
    refitted = _first_fit(problem)
    solution: Solutions | None = None
    for share in (_FIRST_SHARE, *[1.0] * (_MOST_ROUNDS - 1)):
        earlier = solution
        loaded, lam = _with_loadings(problem, refitted, clusters)
        # Under a concave penalty, the solution depends on where the search starts.
        start = earlier if problem.settings.penalty.is_convex else None
        solution = solve(loaded, np.array([share * lam]), start=start)
        require_solved(solution)
        if earlier is not None and np.array_equal(solution.columns, earlier.columns):
            break
        refitted = _refitted(problem, solution)
    assert solution is not None
    return PlugIn(loaded, solution, refitted)


def _first_fit(problem: Problem) -> Solutions:
    """Return the unpenalized fit on the few groups that have the largest scores."""
    penalty = problem.penalty
    base = problem.base
    spreads = np.sqrt(sizes_within_levels(problem))
    scores = penalty.dual_norms(base.gradient) / spreads * ~penalty.unpenalized()
    is_among_first = np.zeros(len(scores), dtype=bool)
    is_among_first[np.argsort(-scores, kind="stable")[:_FIRST_COLUMNS]] = True
    # A refit takes its features from a point, and starts there.
    step = _LEAST_THRESHOLD * base.gradient * penalty.of_variables(is_among_first)
    x = (base.x - step).clip(penalty.lower, penalty.upper)
    return _refitted(problem, _as_solution(problem, x))


def _as_solution(problem: Problem, x: Floats) -> Solutions:
    variables = np.union1d(np.arange(problem.outputs), np.flatnonzero(x))
    copies, slopes, intercepts = problem.in_data_units(x[None, variables], variables)
    unknown = np.full(1, np.nan)
    solution = Solutions(np.ones(1), copies, slopes, intercepts, unknown, unknown, np.zeros(1, int))
    has_copies = problem.settings.repeated is not None
    return solution.summed(problem.settings.column_of_copy) if has_copies else solution


def _refitted(problem: Problem, solution: Solutions) -> Solutions:
    refitted = refit(problem, solution)
    return solution if np.isnan(refitted.kkt[0]) else refitted


def _with_loadings(
    problem: Problem, fitted: Solutions, clusters: Indices | None
) -> tuple[Problem, float]:
    """Return the problem with the loadings that a fit's residuals imply, and its lambda."""
    # Where the mean fixes the variance, a column without events must not look free of noise.
    noise = score_noise(problem, fitted, clusters, is_robust_only=problem.family.is_quadratic)
    thresholds = _thresholds(problem, noise)
    penalty = problem.penalty
    # The loadings keep the mean of the weights that they replace, so lambda keeps its scale.
    weights = penalty.of_groups(penalty.lasso).copy()
    l1 = 1.0
    if len(thresholds):
        l1 = thresholds.sum() / weights[noise.is_candidate].sum()
        weights[noise.is_candidate] = thresholds / l1
    loaded = copy.copy(problem)
    loaded.penalty = penalty.with_weights(lasso=penalty.of_variables(weights))
    return loaded, l1 / problem.rates.l1


def _thresholds(problem: Problem, noise: ScoreNoise) -> Floats:
    """Return the length of score at which each candidate is to enter."""
    variances = noise.variances[noise.is_candidate]
    if not len(variances):
        return variances
    chance = _CHANCE / np.log(problem.rows_used()) / len(variances)
    # A quantile is slow to find, and most groups share theirs.
    df, places = np.unique(noise.df[noise.is_candidate].round(6), return_inverse=True)
    thresholds = _MARGIN * np.sqrt(variances * special.chdtri(df, chance)[places])
    factors = _penalty_factors(problem)[noise.is_candidate]
    thresholds *= factors / factors.mean()
    return np.maximum(thresholds, _LEAST_THRESHOLD * problem.gradient_scale)


def _penalty_factors(problem: Problem) -> Floats:
    """Return the user's factor for each group of the penalty."""
    settings = problem.settings
    factors = settings.factors
    if factors is None:
        return np.ones(problem.penalty.n_groups)
    if settings.groups is not None:
        of_groups = np.empty(settings.groups.max() + 1)
        of_groups[settings.groups] = factors[settings.column_of_copy]
        factors = of_groups[problem.groups]
    return problem.penalty.of_groups(np.append(0, factors).repeat(problem.outputs))
