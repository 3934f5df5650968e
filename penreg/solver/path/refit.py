"""Unpenalized fits on the features of each solution, for the relaxed lasso (Meinshausen 2007)."""

from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.solver.path.batches import Batch, as_solutions
from penreg.solver.problem.entry import entry_point
from penreg.solver.problem.posed import NoOptimum, Problem
from penreg.solver.problem.separation import MOST_VARIABLES, is_separated_by
from penreg.solver.problem.solutions import Solutions

# As in glmnet, a refit leaves this many rows to spare.
_SPARE_ROWS = 3
# With fewer rows than this for each variable, separation is too likely to be worth ruling out.
_ROWS_PER_VARIABLE = 4
_NO_FIT = Batch(
    np.zeros(0, dtype=np.intp), np.zeros((1, 0)), np.full(1, np.nan), np.full(1, np.nan)
)


def _support(problem: Problem, x: Floats) -> Mask:
    """Flag the variables of a point's features: every output, and as a rule the whole group."""
    penalty = problem.penalty
    is_used = x.reshape(-1, problem.outputs).any(axis=1).repeat(problem.outputs)
    is_used[: problem.outputs] = True
    if not penalty.norm.selects_within_groups:
        is_used = penalty.of_variables(penalty.any_in_group(is_used))
    return is_used | problem.is_forced()


def _are_finite_together(problem: Problem, variables: Indices, points: Floats) -> bool:
    """Say whether the features of several points are few, and have an unpenalized fit."""
    x = np.zeros(len(problem.loss.variables))
    x[variables] = points.any(axis=0)
    support = _support(problem, x)
    most = min(MOST_VARIABLES, problem.rows_used() / _ROWS_PER_VARIABLE)
    if len(points) == 1 or np.count_nonzero(support) > most:
        return False
    x[variables] = points[-1]
    try:
        problem.fit_unpenalized(support, x)
    except NoOptimum:
        return False
    return True


@entry_point
def refit(problem: Problem, solutions: Solutions) -> Solutions:
    """Return the unpenalized fit on the features of each solution; NaN where there is none."""
    variables, points = problem.as_compact_points(solutions)
    n_columns = np.count_nonzero(solutions.slopes.any(axis=1), axis=1)
    changes: Any = np.diff(
        solutions.on_copies.slopes.any(axis=1).astype(np.int8), axis=0, prepend=0
    )
    has_grown = (changes > 0).any(axis=1)
    has_shrunk = (changes < 0).any(axis=1)
    # If all these columns together show no separation, one test serves every refit.
    is_known_finite = cache(partial(_are_finite_together, problem, variables, points))
    batches: list[Batch] = []
    earlier_loss = None
    earlier_x = problem.base.x
    for row in range(len(solutions)):
        # More columns cannot undo separation.
        if row and not has_shrunk[row] and (not has_grown[row] or batches[-1] is _NO_FIT):
            batches.append(batches[-1])
            continue
        has_just_failed = row > 0 and batches[-1] is _NO_FIT
        batches.append(_NO_FIT)
        if n_columns[row] > problem.rows_used() - problem.fixed_df - _SPARE_ROWS:
            continue
        x = np.zeros(len(earlier_x))
        x[variables] = points[row]
        support = _support(problem, x)
        # A search would run far out before it showed that these columns separate too.
        if has_just_failed and is_separated_by(problem, np.flatnonzero(support)):
            continue
        start = x if row == 0 or has_shrunk[row] else earlier_x
        with suppress(NoOptimum):
            fit = problem.fit_unpenalized(support, start, earlier_loss, is_known_finite)
            batches[-1] = Batch.of(fit, problem.least_tolerance)
            earlier_loss = fit.loss
            earlier_x = np.zeros(len(x))
            earlier_x[fit.loss.variables] = fit.x
    refits = as_solutions(problem, solutions.lambdas, batches, are_refits=True)
    refits.intercepts[np.isnan(refits.kkt)] = np.nan
    return refits
