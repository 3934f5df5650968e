"""The marginal false discovery rate (Breheny 2019; Miller and Breheny 2019).

A feature is a false discovery if it is independent of the response. It enters when its score passes
its threshold by chance, so the sum of those chances over all features bounds the expected number.
Correlated noise enters less often than that, as one column stands in for its neighbours.
"""

from scipy import special

from penreg.arrays import Indices
from penreg.errors import PenregError
from penreg.parallel import single_threaded_blas
from penreg.selection.continuation import continued
from penreg.selection.score_noise import require_served, score_noise
from penreg.solver import Problem, Solutions, free_coefficients


def estimated_rate(problem: Problem, solution: Solutions, clusters: Indices | None) -> float:
    """Return the expected share of noise among the penalized features of one solution."""
    penalty = problem.penalty
    n_forced = problem.features_in(problem.is_forced()[None], problem.loss.variables)[0]
    n_selected = solution.sizes[0] - n_forced
    if n_selected <= 0:
        return 0.0
    noise = score_noise(problem, solution, clusters)
    n_rows = problem.rows_used() - problem.fixed_df
    n_slopes = free_coefficients(problem, solution)[0] / problem.outputs
    variances = noise.variances * n_rows / max(n_rows - problem.settings.intercept - n_slopes, 1)

    thresholds = problem.strengths(solution.lambdas).l1 * penalty.of_groups(penalty.lasso)
    is_counted = noise.is_candidate & (variances > 0)
    squares = thresholds[is_counted] ** 2 / variances[is_counted]
    chances = special.chdtrc(noise.df[is_counted], squares)
    is_one_sided = penalty.of_groups((penalty.lower == 0) | (penalty.upper == 0))
    chances[(is_one_sided & (penalty.sizes == 1))[is_counted]] /= 2
    return min(float(chances.sum() / n_selected), 1.0)


@single_threaded_blas()
def with_rate(
    problem: Problem, path: Solutions, wanted: float, clusters: Indices | None, may_continue: bool
) -> tuple[Solutions, float]:
    """Return the last solution before the estimated rate first passes `wanted`, and its rate."""
    require_served(problem, "fdr")
    rates: list[float] = []
    while len(rates) < len(path):
        rate = estimated_rate(problem, path[len(rates)], clusters)
        if rate > wanted and not rates:
            raise PenregError(
                f"No model has fdr={wanted:g}: even the first, at lambda {path.lambdas[0]:.4g}, "
                f"has an estimated rate of {rate:.2g}. Fit with larger lambdas, or leave them out."
            )
        if rate > wanted:
            break
        rates.append(rate)
        if may_continue and 1 < len(rates) == len(path) and not path.has_failed:
            path = continued(problem, path, problem.settings.max_features) or path
    return path[len(rates) - 1], rates[-1]
