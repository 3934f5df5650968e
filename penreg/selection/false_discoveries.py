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

# At the top of a path the residuals still hold the effects, which overstates the noise. So the
# search goes on past a high rate until it stands for so many false features.
_CLEARLY_FALSE = 3


def _false_and_selected(
    problem: Problem, solution: Solutions, clusters: Indices | None
) -> tuple[float, int]:
    """Return how many penalized features of a solution may be noise, and how many there are."""
    penalty = problem.penalty
    n_forced = problem.features_in(problem.is_forced()[None], problem.loss.variables)[0]
    n_selected = solution.sizes[0] - n_forced
    if n_selected <= 0:
        return 0.0, 0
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
    return float(chances.sum()), int(n_selected)


@single_threaded_blas()
def with_rate(
    problem: Problem, path: Solutions, wanted: float, clusters: Indices | None, may_continue: bool
) -> tuple[Solutions, float]:
    """Return the last solution whose estimated rate is within `wanted`, and that rate."""
    require_served(problem, "fdr")
    rates: list[float] = []
    while len(rates) < len(path):
        n_false, n_selected = _false_and_selected(problem, path[len(rates)], clusters)
        rates.append(min(n_false / max(n_selected, 1), 1.0))
        is_within = rates[-1] <= wanted
        if not is_within and n_false > _CLEARLY_FALSE:
            break
        is_at_end = 1 < len(rates) == len(path)
        if may_continue and is_within and is_at_end and not path.has_failed:
            path = continued(problem, path, problem.settings.max_features) or path
    within = [position for position, rate in enumerate(rates) if rate <= wanted]
    if not within:
        raise PenregError(
            f"No model has fdr={wanted:g}: even the first, at lambda {path.lambdas[0]:.4g}, "
            f"has an estimated rate of {rates[0]:.2g}. Fit with larger lambdas, or leave them out."
        )
    return path[within[-1]], rates[within[-1]]
