"""Sample splitting: select columns on one half of the rows, and refit them on the other."""

from dataclasses import replace
from functools import partial

import numpy as np

from penreg.arrays import Indices
from penreg.errors import PenregError, listing
from penreg.families import Outcome
from penreg.inference.blocks import INTERCEPT
from penreg.inference.estimates import FOLDS, Estimates, Request, best_by_cv, grid
from penreg.inference.pooling import on_each_frame
from penreg.inference.refit import refit
from penreg.selection.folds import make_folds
from penreg.selection.samples import posed_again
from penreg.solver import Problem

# With fewer rows (or events) for each column, the refit's Wald intervals are not to be trusted.
_ROWS_PER_COLUMN = 4
# The refit holds the selected columns as one dense array, and a few more of that size.
_MOST_ENTRIES = 2**26


def obstacle(problem: Problem, request: Request) -> str | None:
    """Return what rules the method out for this problem, if anything does."""
    if problem.settings.alpha == 0:
        return "ridge (alpha=0), which selects nothing"
    layout = request.layout
    if layout.is_shaped.any():
        return "s() or steps(), which select parts of a term"
    if problem.outcome.groupings:
        return "fixed effects or random intercepts"
    return problem.family.obstacle_to_inference(problem.outcome)


def _most_columns(problem: Problem, outcome: Outcome) -> int:
    """Return how many columns a refit on these rows can bear."""
    rows = outcome.n_rows
    information = round(problem.family.informative_rows(outcome))
    factors, asked = problem.settings.factors, problem.settings.max_features
    forced = 0 if factors is None else int(np.count_nonzero(factors == 0))
    most = forced + max(1, min(information // _ROWS_PER_COLUMN, _MOST_ENTRIES // rows))
    is_cap_on_columns = asked is not None and problem.groups is None
    return min(most, rows - 3, asked if asked is not None and is_cap_on_columns else most)


def split(problem: Problem, request: Request) -> Estimates:
    """Imputed frames share one selection, and each is refitted by itself."""
    tuning = request.tuning
    n_frames = problem.outcome.n_frames
    first, second = make_folds(2, problem.outcome, tuning.groups, 1, tuning.rng)[0]
    rows = second.test[problem.outcome.weights[second.test] > 0]
    outcome = problem.outcome[rows].reweighted()
    most = _most_columns(problem, outcome)
    tuning = request.on_rows(np.split(first.test, n_frames)[0]).tuning
    try:
        problem.family.require_information(outcome, "the response")
        half = posed_again(problem, first.test)
        selected = best_by_cv(half, grid(half), most, tuning).columns
    except PenregError as error:
        raise PenregError(f"method='split' fails on half of the rows: {error}") from None
    if request.are_named:
        selected = np.union1d(selected, np.setdiff1d(np.concatenate(request.terms), INTERCEPT))
    width = problem.matrix.shape[1]
    method = (
        f"Sample splitting. {FOLDS}-fold CV on {half.rows_used():,} rows selected "
        f"{len(selected):,} of {width:,} columns (at most {min(most, width):,}); "
        f"they were refitted on the other {outcome.n_rows:,}, without a penalty."
    )
    refitted = partial(_on_second_half, np.split(rows, n_frames)[0], selected, method)
    return on_each_frame(refitted, problem, request)


def _on_second_half(
    rows: Indices, selected: Indices, method: str, problem: Problem, request: Request
) -> Estimates:
    kept = _independent(problem, rows, selected)
    slopes = replace(request, terms=[term for term in request.terms if term[0] != INTERCEPT])
    found = None
    notes = []
    if len(kept):
        try:
            found = refit(problem, kept, slopes, rows, corrects_bias=False)
        except PenregError as error:
            raise PenregError(
                f"method='split' cannot refit its {len(kept):,} selected columns on the second "
                f"half: {error} Fit with a smaller max_features, or merge rare levels."
            ) from None
        if found.failure:
            notes.append(
                f"The refit reaches no finite optimum: {found.failure} Huge estimates and "
                "intervals mark the columns concerned, and say nothing of their effect."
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
        ("Method", method),
        ("Estimates", "Each selected column's coefficient in the model with only those columns."),
        ("Assumes", f"That model is right, and {request.independence(problem.outcome)}."),
    ]
    if found:
        facts.append(("Std. errors", found.errors))
    notes.append(
        "Where the first half misses a real effect, these intervals can miss the coefficients of "
        "the model with all columns: in simulations with more columns than rows, and correlated "
        "ones, 95% intervals covered as few as 89%. Another seed gives another selection, so do "
        "not choose among seeds."
    )
    blocks = found.blocks if found else []
    return Estimates("Inference by sample splitting", blocks, facts, notes, rows)


def _independent(problem: Problem, rows: Indices, columns: Indices) -> Indices:
    """Return as many of the columns as have full rank on these rows."""
    from scipy.linalg import qr

    values = problem.matrix.columns(columns).rows(rows).to_array()
    values = (values - problem.scaling.centre[columns]) * problem.scaling.inverse_scale[columns]
    is_centred = problem.settings.intercept or not problem.family.has_intercept
    if is_centred:
        values -= values.mean(axis=0)
    within = values
    sets = problem.family.compared_sets(problem.outcome)
    if sets is not None:
        # The loss cannot see a column that is constant within each set, such as a stratum.
        _, first, set_of_row = np.unique(sets[rows], return_index=True, return_inverse=True)
        within = (values - values[first[set_of_row]])[sets[rows] >= 0]
    triangle, order = qr(within, mode="r", pivoting=True) if len(columns) else (values, columns)
    return np.sort(columns[order[np.abs(triangle.diagonal()) > 1e-7 * np.sqrt(len(rows))]])
