"""Information criteria along a path."""

from collections.abc import Callable, Sequence

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError, warn
from penreg.families.dispersion import dispersion_at, is_estimated
from penreg.reading.levels import lie_within
from penreg.solver import (
    LARGEST_HESSIAN,
    Problem,
    Solutions,
    degrees_of_freedom,
    free_coefficients,
    solve,
)

CRITERIA = ("aic", "aicc", "bic", "ebic", "gcv")
# As a share of the largest lambda.
_FAINT = 1e-5


def usable_columns(problem: Problem) -> int:
    """Count the columns that are neither constant nor excluded."""
    return int(np.count_nonzero(problem.scaling.inverse_scale))


def is_saturated(problem: Problem, df: float) -> bool:
    """Say whether a model is on its way to fitting every row, where criteria can mislead."""
    n = problem.rows_used() - problem.fixed_df
    return df > n * problem.outputs / 2 and usable_columns(problem) >= n


def warn_if_saturated(criterion: str, problem: Problem, df: float) -> None:
    n = problem.rows_used()
    if is_saturated(problem, df):
        warn(
            f"criterion={criterion!r} chose {df:.4g} degrees of freedom for {n:,} rows. With more "
            "columns than rows it can favour a model that fits the noise; compare with cv()."
        )


def deviances(problem: Problem, solutions: Solutions) -> Floats:
    return 2 * problem.total_weight * problem.excess_losses(solutions.explained)


def dispersion(problem: Problem, best_by_cv: Callable[[], Solutions]) -> float:
    """Return what divides the deviance. Sampling weights add their design effect (Kish 1965)."""
    outcome = problem.outcome
    of_a_row = _dispersion_of_a_row(problem, best_by_cv)
    if problem.family.has_dispersion or not outcome.has_sampling_weights:
        return of_a_row
    return of_a_row * outcome.total_weight / outcome.trials


def _dispersion_of_a_row(problem: Problem, best_by_cv: Callable[[], Solutions]) -> float:
    """Return the dispersion of a fit with little bias.

    That is the unpenalized fit if it leaves enough degrees of freedom. Otherwise it is the fit
    that cross-validation prefers, as the ones beyond it have absorbed the noise.
    """
    if not is_estimated(problem.family, problem.outcome):
        return 1.0
    n = problem.rows_used() - problem.fixed_df
    p = usable_columns(problem)
    if n - p > max(5, n / 5) and p <= LARGEST_HESSIAN:
        full = solve(problem, np.zeros(1))
        if not len(full):
            # A level without counts has no finite effect, but a faint penalty gives the same means.
            lasso = problem.varied(alpha=1.0)
            full = solve(lasso, np.array([_FAINT * lasso.largest_lambda()]))
        if len(full):
            return _dispersion_of(problem, full, free_coefficients(problem, full)[0])
    best = best_by_cv()
    return _dispersion_of(problem, best, degrees_of_freedom(problem, best)[0])


def _dispersion_of(problem: Problem, solution: Solutions, df: float) -> float:
    has_intercept = problem.settings.intercept
    df += problem.fixed_df
    if problem.family.is_quadratic:
        # Pearson's statistic is then the deviance, which needs no pass over the rows.
        left = (problem.rows_used() - has_intercept) * problem.outputs - df
        return float(deviances(problem, solution)[0] / max(left, 1))
    outcome = problem.outcome
    if problem.fixed is not None and problem.levels is not None:
        # Unlike the deviance, which holds their ridge, residuals are shrunk by random intercepts.
        df += problem.levels.variances.df
        outcome = problem.fixed.outcome
    return dispersion_at(problem.family, problem.predictors(solution), outcome, df, has_intercept)


def _require_independent(problem: Problem) -> None:
    """Refuse clusters of several rows, unless levels or strata with intercepts lie within them."""
    outcome = problem.outcome
    if outcome.clusters is None or outcome.n_units == outcome.n_rows:
        return
    clusters = outcome.clusters.codes
    is_modelled = any(lie_within(grouping.codes, clusters) for grouping in outcome.groupings)
    if (sets := problem.family.compared_sets(outcome)) is not None:
        is_modelled |= lie_within(sets[sets >= 0], clusters[sets >= 0])
    if not is_modelled:
        raise PenregError(
            "Information criteria take the rows for independent, so with cluster() they would let "
            "noise in. Use cv() or at(criterion='plugin'), which allow for clusters, or give the "
            "clusters a random intercept."
        )


def criterion_values(
    names: Sequence[str],
    problem: Problem,
    solutions: Solutions,
    df: Floats,
    dispersion: Callable[[], float],
) -> dict[str, Floats]:
    """Return each criterion at each lambda; inf where a fit leaves too few degrees of freedom."""
    outcome, n = problem.outcome, problem.rows_used()
    _require_independent(problem)
    size = n * problem.outputs
    used = (
        df
        + problem.fixed_df
        + problem.settings.intercept * problem.outputs
        + problem.family.n_profiled(outcome)
    )
    if not (is_defined := size - used > 1).any():
        raise PenregError(
            "No model on this path leaves degrees of freedom for a criterion. Use cv()."
        )
    deviance, left = deviances(problem, solutions), np.where(is_defined, size - used, 2)
    values = {"gcv": deviance * size / left**2}
    if set(names) != {"gcv"}:
        noise = max(dispersion(), 1e-15 * deviance.max(), 1e-300)
        informative = problem.family.criterion_size(outcome, n)
        values["aic"] = deviance / noise + 2 * used
        values["aicc"] = deviance / noise + 2 * used * size / (left - 1)
        values["bic"] = deviance / noise + np.log(informative) * used
        values["ebic"] = values["bic"] + np.log(max(usable_columns(problem), 1)) * df
    return {name: np.where(is_defined, values[name], np.inf) for name in names}
