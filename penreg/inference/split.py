"""Sample splitting: select columns on one half of the rows, and refit them on the other."""

import warnings
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.errors import PenregError, listing
from penreg.families import Cox, Family, Glm, Outcome, Survival
from penreg.inference.estimates import (
    FOLDS,
    LARGER_OF_TWO,
    Estimates,
    Tuning,
    best_by_cv,
    grid,
    left_out,
    needs_sandwich,
    trials,
)
from penreg.matrices.dense import Dense
from penreg.selection.folds import make_folds
from penreg.selection.halves import problem_of_rows
from penreg.solver.problem import Problem
from penreg.solver.settings import Settings
from penreg.solver.solve import solve

# With fewer rows (or events) for each column, the refit's Wald intervals are not to be trusted.
_ROWS_PER_COLUMN = 4
# statsmodels needs the selected columns as one dense array, and copies it several times.
_MOST_ENTRIES = 2**26


def obstacle(problem: Problem) -> str | None:
    """Return what rules the method out for this problem, if anything does."""
    if problem.settings.alpha == 0:
        return "ridge (alpha=0), which selects nothing"
    if isinstance(problem.family, Cox) and needs_sandwich(problem):
        return "a Cox model with weights: its refit, statsmodels' PHReg, takes no weights"
    return None


def _most_columns(problem: Problem, outcome: Outcome) -> int:
    """Return how many columns a refit on these rows can bear."""
    rows = information = len(outcome.weights)
    if outcome.classes is not None or isinstance(outcome, Survival):
        share = float(outcome.y[0] @ outcome.weights)
        rarer = share if outcome.classes is None else min(share, 1 - share)
        information = min(rows, int(rarer * trials(outcome)))
    factors, asked = problem.settings.factors, problem.settings.max_features
    forced = 0 if factors is None else int(np.count_nonzero(factors == 0))
    most = forced + max(1, min(information // _ROWS_PER_COLUMN, _MOST_ENTRIES // rows))
    is_cap_on_columns = asked is not None and problem.groups is None
    return min(most, rows - 3, asked if asked is not None and is_cap_on_columns else most)


def split(problem: Problem, tuning: Tuning) -> Estimates:
    first, second = make_folds(2, problem.outcome, None, 1, tuning.rng)[0]
    rows = second.test[problem.outcome.weights[second.test] > 0]
    outcome = problem.outcome[rows].reweighted()
    most = _most_columns(problem, outcome)
    try:
        problem.family.require_information(outcome, "the response")
        half = problem_of_rows(problem, first.test)
        selected = best_by_cv(half, grid(half), most, tuning).columns
    except PenregError as error:
        raise PenregError(f"method='split' fails on half of the rows: {error}") from None
    values, errors = np.full((2, problem.matrix.shape[1]), np.nan)
    design, kept, scales = _design(problem, rows, selected)
    notes = []
    if len(kept):
        estimates, deviations, exists = _refit(problem, design, outcome)
        values[kept], errors[kept] = estimates / scales, deviations / scales
        if not exists:
            notes.append(
                "The refit has no finite optimum, as when a column separates the outcomes. Huge "
                "estimates and intervals mark those columns, and say nothing of their effect."
            )
    if len(kept) < len(selected):
        names = listing([problem.settings.names[j] for j in np.setdiff1d(selected, kept)])
        notes.append(
            f"Selected but not refitted: {names}. In the second half, each is constant or a "
            "combination of the other selected columns."
        )
    if problem.settings.bounds is not None:
        notes.append("lower and upper bound the selection only, not the refit.")
    facts = [
        (
            "Method",
            f"Sample splitting. {FOLDS}-fold CV on {half.rows_used():,} rows selected "
            f"{len(selected):,} of {len(values):,} columns (at most {min(most, len(values)):,}); "
            f"statsmodels refitted them on the other {len(rows):,}, without a penalty.",
        ),
        ("Estimates", "Each selected column's coefficient in the model with only those columns."),
        ("Assumes", "That model is right, and the rows are independent."),
        *[("Std. errors", LARGER_OF_TWO)] * needs_sandwich(problem),
    ]
    notes.append(
        "Where the first half misses a real effect, these intervals can miss the coefficients of "
        "the model with all columns: in simulations with more columns than rows, and correlated "
        "ones, 95% intervals covered as few as 87%. Another seed gives another selection, so do "
        "not choose among seeds."
    )
    df = len(rows) - design.shape[1] if problem.family.has_dispersion else np.inf
    return Estimates(values, errors, df, facts, notes, rows)


def _design(problem: Problem, rows: Indices, columns: Indices) -> tuple[Floats, Indices, Floats]:
    """Return standardized columns of full rank and any ones, which they are, and their scales."""
    from scipy.linalg import qr

    values = problem.matrix.columns(columns).rows(rows).to_array()
    values = (values - problem.scaling.centre[columns]) * problem.scaling.inverse_scale[columns]
    is_centred = problem.settings.intercept or not problem.family.has_intercept
    if is_centred:
        values -= values.mean(axis=0)
    within = values
    if isinstance(problem.outcome, Survival):
        # A column that is constant within each stratum is lost in the baseline hazards.
        _, first, stratum = np.unique(problem.outcome.strata[rows], True, True)
        within = values - values[first[stratum]]
    triangle, order = qr(within, mode="r", pivoting=True) if len(columns) else (values, columns)
    kept = np.sort(order[np.abs(triangle.diagonal()) > 1e-7 * np.sqrt(len(rows))])
    ones = np.ones((len(rows), int(problem.settings.intercept)))
    scales = 1 / problem.scaling.inverse_scale[columns[kept]]
    return np.hstack([values[:, kept], ones]), columns[kept], scales


def _refit(problem: Problem, design: Floats, outcome: Outcome) -> tuple[Floats, Floats, bool]:
    """Return the slopes, their standard errors, and whether the optimum is finite."""
    # Importing statsmodels turns its warnings on, so that must come before they are silenced.
    import statsmodels.tools.sm_exceptions  # noqa: F401

    family, has_intercept = problem.family, problem.settings.intercept
    size = design.shape[1] - has_intercept
    # statsmodels neither guards its steps nor notices separation, so our own fit goes first.
    settings = Settings(("",) * size, standardize=False, intercept=has_intercept)
    own = solve(Problem(Dense(design[:, :size]), outcome, family, settings), np.zeros(1))
    start = None
    if len(own):
        start = np.append(own.on_columns(np.arange(size)), own.intercepts[0, : int(has_intercept)])
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            if isinstance(family, Cox) and isinstance(outcome, Survival):
                estimates, errors = _refit_cox(family, design, outcome, start)
            else:
                estimates, errors = _refit_glm(problem, design, outcome, start)
    except (np.linalg.LinAlgError, ValueError):
        estimates = errors = np.full(size, np.nan)
    if not np.isfinite([estimates, errors]).all():
        raise PenregError(
            f"method='split' cannot refit its {size:,} selected columns on the second half: there "
            "is no finite optimum. Fit with a smaller max_features, or merge rare levels."
        )
    return estimates[:size], errors[:size], start is not None


def _statsmodels_family(family: Family) -> Any:
    from statsmodels.genmod import families

    if isinstance(family, Glm):
        return family.model
    if family.name == "gamma":
        return families.Gamma(families.links.Log())
    return getattr(families, family.name.capitalize())()


def _refit_glm(
    problem: Problem, design: Floats, outcome: Outcome, start: Floats | None
) -> tuple[Floats, Floats]:
    from statsmodels.genmod.generalized_linear_model import GLM

    model = GLM(
        outcome.y[0],
        design,
        _statsmodels_family(problem.family),
        offset=None if outcome.offset is None else outcome.offset[0],
        var_weights=outcome.weights * trials(outcome),
        hasconst=problem.settings.intercept,
    )
    fitted = model.fit(start, maxiter=25)
    errors = fitted.bse
    if needs_sandwich(problem):
        slopes = left_out(model.score_factor(fitted.params, 1.0), fitted.get_hat_matrix_diag(False))
        influences = slopes[:, None] * (design @ fitted.normalized_cov_params)
        errors = np.fmax(errors, np.linalg.norm(influences, axis=0))
    return fitted.params, errors


def _refit_cox(
    family: Cox, design: Floats, outcome: Survival, start: Floats | None
) -> tuple[Floats, Floats]:
    from statsmodels.duration.hazard_regression import PHReg

    model = PHReg(
        outcome.stop,
        design,
        outcome.y[0],
        # statsmodels has a row at risk from its entry time on; here it is so only after it.
        entry=None if outcome.start is None else np.nextafter(outcome.start, np.inf),
        strata=outcome.strata,
        offset=None if outcome.offset is None else outcome.offset[0],
        ties=family.ties,
    )
    fitted = model.fit(start_params=start, maxiter=15)
    return fitted.params, fitted.bse
