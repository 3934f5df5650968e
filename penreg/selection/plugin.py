"""The plug-in lambda with loadings (Belloni, Chen, Chernozhukov and Hansen 2012).

Each column's threshold lies just above what its score reaches by chance, so that in large samples
no column enters without an effect. The noise comes from the residuals of an unpenalized fit on the
columns that are selected, so the two are found in turn.
"""

import copy
from typing import NamedTuple

import numpy as np
from scipy import special

from penreg.arrays import Floats, Indices, Mask
from penreg.parallel import single_threaded_blas
from penreg.selection.score_noise import require_served, score_noise, sizes_within_levels
from penreg.solver import Problem, Solutions, refit, require_solved, solve

_MARGIN = 1.1
#: Over the log of the number of rows, this is the chance that any noise passes without the margin.
_CHANCE = 0.1
FIRST_COLUMNS = 5
#: Of the thresholds, in each round. The first residuals still hold signal, so theirs are too high.
SHARES = (0.5, *[1.0] * 14)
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
    for share in SHARES:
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
    is_among_first[np.argsort(-scores, kind="stable")[:FIRST_COLUMNS]] = True
    # A refit takes its features from a point, and starts there.
    step = _LEAST_THRESHOLD * base.gradient * penalty.of_variables(is_among_first)
    x = (base.x - step).clip(penalty.lower, penalty.upper)
    return _refitted(problem, as_solution(problem, x))


def as_solution(problem: Problem, x: Floats, lam: float = 1.0) -> Solutions:
    """Return a point in the data's units, without its deviance or its check of optimality."""
    is_used = x != 0
    is_used[: problem.outputs] = True
    variables = np.flatnonzero(is_used)
    sizes = problem.features_in(is_used[None, variables], variables)
    copies, slopes, intercepts = problem.in_data_units(x[None, variables], variables)
    unknown = np.full(1, np.nan)
    solution = Solutions(np.array([lam]), copies, slopes, intercepts, unknown, unknown, sizes)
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
    multiples = threshold_multiples(problem, noise.df, noise.is_candidate)
    thresholds = thresholds_of(problem, noise.variances[noise.is_candidate], multiples)
    return with_thresholds(problem, thresholds, noise.is_candidate)


def with_thresholds(
    problem: Problem, thresholds: Floats, is_candidate: Mask
) -> tuple[Problem, float]:
    """Return the problem and the lambda at which the candidates have these thresholds."""
    penalty = problem.penalty
    # The loadings keep the mean of the weights that they replace, so lambda keeps its scale.
    weights = penalty.of_groups(penalty.lasso).copy()
    l1 = 1.0
    if len(thresholds):
        l1 = thresholds.sum() / weights[is_candidate].sum()
        weights[is_candidate] = thresholds / l1
    loaded = copy.copy(problem)
    loaded.penalty = penalty.with_weights(lasso=penalty.of_variables(weights))
    return loaded, l1 / problem.rates.l1


def threshold_multiples(problem: Problem, df: Floats, is_candidate: Mask) -> Floats:
    """Return each candidate's threshold, in standard deviations of its score."""
    if not is_candidate.any():
        return np.zeros(0)
    chance = _CHANCE / np.log(problem.rows_used()) / np.count_nonzero(is_candidate)
    # A quantile is slow to find, and most groups share theirs.
    df, places = np.unique(df[is_candidate].round(6), return_inverse=True)
    factors = _penalty_factors(problem)[is_candidate]
    return _MARGIN * np.sqrt(special.chdtri(df, chance))[places] * factors / factors.mean()


def thresholds_of(problem: Problem, variances: Floats, multiples: Floats) -> Floats:
    """Return the length of score at which each candidate is to enter."""
    return np.maximum(multiples * np.sqrt(variances), _LEAST_THRESHOLD * problem.gradient_scale)


def _penalty_factors(problem: Problem) -> Floats:
    """Return the user's factor for each group of the penalty."""
    settings = problem.settings
    factors = settings.factors
    if factors is None:
        return np.ones(problem.penalty.n_groups)
    if settings.groups is not None:
        factors = settings.factor_of_each_group()[problem.groups]
    return problem.penalty.of_groups(np.append(0, factors).repeat(problem.outputs))
