"""Learn the shape of a family, such as a threshold or a theta, from a pilot fit.

With many rows for each column the pilot has no penalty. Fitting and estimating then take turns
until they agree, which is the classical joint estimate. With fewer rows a fit absorbs the noise, so
the shape comes from held-out predictors, of the lasso that predicts best. Those are approximate
leave-one-out predictors (Rahnama Rad and Maleki 2020), with one leverage for all rows (Bellec and
Shen 2022), so they need no refit.

Invariant: the shape does not depend on the penalty or the lambdas, so a path has one loss.
"""

import copy

import numpy as np

from penreg.arrays import Floats
from penreg.families import Family, Outcome
from penreg.matrices.base import Matrix
from penreg.penalties import Strengths
from penreg.solver.levels.loss import ProfiledLoss
from penreg.solver.losses.rows import RowLoss
from penreg.solver.newton.loop import Newton
from penreg.solver.newton.upkeep import Experience
from penreg.solver.path.loop import PathLoop
from penreg.solver.problem.posed import Problem
from penreg.solver.problem.settings import Settings

_ROWS_PER_COLUMN_IF_UNPENALIZED = 5
_MOST_UNPENALIZED = 500
_MOST_TURNS = 40
# The shape has settled when it changes by this share of the fit's `tol`.
_SETTLED = 1e-3
_LEAST_CHANGE = 1e-10
# A turn is solved to this share of the gradient that the last change of shape may have made.
_ROUGH = 1e-3
_LAMBDA_STEP = 0.7
# The lasso ends after so many steps that lower the held-out deviance by less than this share.
_PATIENCE = 3
_NEGLIGIBLE_GAIN = 0.002
# With more coefficients for each row, steps are costly, and one without a gain is enough.
_LARGE = 0.15
# The log of the most by which a few rows of high curvature may raise the common leverage.
_LARGEST_LOG_RISE = 10


def with_shape(matrix: Matrix, outcome: Outcome, family: Family, settings: Settings) -> Family:
    """Return the family with its shape learned from these rows."""
    factors = settings.factors
    plain = Settings(
        settings.names,
        # Only unstandardized can a constant column stand in for the intercept.
        standardize=settings.standardize or settings.intercept,
        intercept=settings.intercept,
        factors=None if factors is None else np.where(factors < np.inf, 1.0, np.inf),
        bounds=settings.bounds,
        tol=settings.tol,
    )
    problem = Problem(matrix, outcome, family.with_guess(outcome), plain)
    n_columns = int(np.count_nonzero(problem.scaling.inverse_scale)) + _df_of_levels(problem)
    most = min(family.pilot_rows(outcome) / _ROWS_PER_COLUMN_IF_UNPENALIZED, _MOST_UNPENALIZED)
    if n_columns <= most:
        return _from_unpenalized(problem, n_columns)
    return _from_held_out(problem, n_columns)


def _df_of_levels(problem: Problem) -> int:
    return problem.fixed_df + round(problem.levels.variances.df) if problem.levels else 0


def _loss_of(problem: Problem, family: Family) -> RowLoss | ProfiledLoss:
    if problem.levels is not None:
        return problem.levels.for_family(family).profiled()
    loss = problem.loss_on_rows(problem.loss.variables)
    return RowLoss(loss.matrix, loss.outcome, family, loss.variables)


def _from_unpenalized(problem: Problem, n_columns: int) -> Family:
    """Separation does no harm here: the fit's means converge, though its coefficients do not."""
    family = problem.family
    settled = max(_SETTLED * problem.settings.tol, _LEAST_CHANGE)
    newton = Newton(
        problem.loss, problem.penalty.without_norm(), problem.noise, Experience(needs_hessian=True)
    )
    point = problem.null.x[None]
    change = 1.0
    for _ in range(_MOST_TURNS):
        # The Hessian of the last turn is still a good one.
        newton.loss = loss = _loss_of(problem, family)
        tolerance = _ROUGH * change * problem.gradient_scale
        point = newton.minimize(Strengths.of_one(0.0, 0.0, tolerance), point).points
        earlier = family
        family = family.with_estimate(loss.predictors(point)[0], loss.outcome, n_columns)
        change = min(np.abs(family.shape / earlier.shape - 1).max(), 1)
        if change <= settled:
            break
    return family


def _from_held_out(problem: Problem, n_columns: int) -> Family:
    problem = copy.copy(problem)
    loss = _loss_of(problem, problem.family)
    outcome = loss.outcome
    x = problem.null.x
    lam = problem.largest_lambda()
    best_eta = loss.predictors(x[None])[0]
    of_levels = _df_of_levels(problem)
    if (eta := _held_out(problem.family, best_eta, outcome, of_levels)) is not None:
        best_eta = eta
    best = family = problem.family.with_estimate(best_eta, outcome, n_columns)
    waited = 0
    for _ in range(_MOST_TURNS):
        problem.family = family
        problem.loss = loss = _loss_of(problem, family)
        start = problem.point_at(lam, x)
        lam *= _LAMBDA_STEP
        batch = next(iter(PathLoop(problem, np.array([lam]), start)), None)
        if batch is None:
            break
        x = batch.last_point(len(x))
        df = int(np.count_nonzero(x)) + of_levels
        eta = _held_out(family, loss.predictors(x[None])[0], outcome, df)
        if eta is None:
            break
        family = family.with_estimate(eta, outcome, n_columns)
        new, old = family.evaluate(np.stack([eta, best_eta]), outcome) - family.least_loss(outcome)
        if new < old:
            best = family
            best_eta = eta
        waited = 0 if new < (1 - _NEGLIGIBLE_GAIN) * old else waited + 1
        is_large = df > _LARGE * problem.rows_used()
        if waited == _PATIENCE or (waited and is_large):
            break
    # A family may approach its estimate in steps.
    while (settled := best.with_estimate(best_eta, outcome, n_columns)) != best:
        best = settled
    return best


def _held_out(family: Family, eta: Floats, outcome: Outcome, df: int) -> Floats | None:
    """Return each row's predictor in the fit without it; None if the fit uses most of its rows."""
    from scipy.optimize import brentq

    if 2 * df > outcome.n_rows:
        return None
    if df == 0:
        return eta
    # A person's imputed copies are left out together.
    n_frames = outcome.n_frames
    curvatures = n_frames * family.row_curvatures(eta, outcome)

    def excess_leverage(log_reach: float) -> float:
        odds = np.exp(log_reach) * curvatures
        return float((odds / (1 + odds)).sum() / n_frames - df)

    least = np.log(n_frames * df / curvatures.sum())
    if excess_leverage(least + _LARGEST_LOG_RISE) < 0:
        return None
    reach = np.exp(brentq(excess_leverage, least, least + _LARGEST_LOG_RISE))
    return eta + n_frames * reach * family.gradient(eta, outcome)
