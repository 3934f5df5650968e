"""The default: every column's coefficient in the model with all columns, from all of the rows.

Where information is plentiful that is the usual regression table. Elsewhere it is debiased.
"""

from dataclasses import replace

import numpy as np

from penreg.errors import PenregError, listing
from penreg.inference.blocks import INTERCEPT
from penreg.inference.debiased import debias
from penreg.inference.estimates import Estimates, Request
from penreg.inference.refit import refit
from penreg.inference.step import MOST_COLUMNS
from penreg.solver import Problem

# With fewer, no correction makes the fit without a penalty hold its level.
_EVENTS_PER_COLUMN = 5
# Least squares holds with any rows to spare, but its intervals widen. A lasso's would then be much
# narrower, so the change between the two comes early.
_ROWS_PER_COLUMN = 4
_FEW_COLUMNS = 20
_ROWS_PER_COLUMN_IF_FEW = 2


def obstacle(problem: Problem, request: Request) -> str | None:
    """Return what rules the method out for this problem, if anything does."""
    bounds = problem.settings.bounds
    layout = request.layout
    if (
        bounds is not None
        and np.isfinite(bounds[:, ~layout.is_shaped[layout.term_of_column]]).any()
    ):
        return "a fit with lower or upper bounds"
    n_wanted = sum(int(term[0] != INTERCEPT) * len(term) for term in request.terms)
    if len(layout.columns) > MOST_COLUMNS and n_wanted > MOST_COLUMNS:
        return f"{n_wanted:,} columns, only for up to {MOST_COLUMNS:,}; terms= names fewer"
    return problem.family.obstacle_to_inference(problem.outcome)


def is_plentiful(problem: Problem, n_columns: int) -> bool:
    """Say whether the fit on all columns, without a penalty, has intervals that hold."""
    if n_columns > MOST_COLUMNS:
        return False
    if problem.family.is_quadratic:
        n_rows = problem.rows_used() - problem.fixed_df
        if n_columns <= _FEW_COLUMNS:
            return n_rows >= _ROWS_PER_COLUMN_IF_FEW * (n_columns + 1)
        return n_rows >= _ROWS_PER_COLUMN * n_columns
    outcome = problem.outcome if problem.fixed is None else problem.fixed.outcome
    return round(problem.family.informative_rows(outcome)) >= _EVENTS_PER_COLUMN * n_columns


def _unpenalized(problem: Problem, request: Request) -> Estimates | None:
    """Return the usual table, unless the rows separate where Firth's penalty is not to be had."""
    try:
        found = refit(problem, np.arange(problem.matrix.shape[1]), request)
    except PenregError as error:
        raise PenregError(f"inference() cannot fit all columns: {error}") from None
    if found.failure and problem.outcome.groupings:
        return None
    method = f"All columns and rows, by {found.estimator}. Nothing is selected or left to a seed."
    facts = [
        ("Method", method),
        ("Estimates", "Each column's coefficient in the model with all columns."),
        ("Assumes", f"The model is right and {request.independence(problem.outcome)}."),
        ("Std. errors", found.errors),
    ]
    return Estimates(f"Inference by {found.estimator}", found.blocks, facts, found.notes)


def estimate(problem: Problem, request: Request) -> Estimates:
    is_usable = problem.scaling.inverse_scale > 0
    found = None
    if is_plentiful(problem, int(np.count_nonzero(is_usable))):
        found = _unpenalized(problem, request)
    found = found or debias(problem, request)

    is_missing = np.zeros(len(is_usable) + 1, dtype=bool)
    is_missing[np.concatenate(request.terms)] = True
    for block in found.blocks:
        is_missing[block.columns] = np.isnan(block.errors)
    reasons = {
        "each is a combination of other columns, or nearly so, as raw powers are": is_usable,
        "constant, or excluded by penalty_factor": ~is_usable & ~problem.is_unseen,
        "absorbed by the fixed effects, strata or sets": problem.is_unseen,
    }
    notes = list(found.notes)
    for reason, applies in reasons.items():
        if len(columns := np.flatnonzero(is_missing[:INTERCEPT] & applies)):
            names = listing([problem.settings.names[j] for j in columns])
            notes.append(f"No estimate for {names}: {reason}.")
    return replace(found, notes=notes)
