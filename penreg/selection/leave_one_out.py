"""Exact leave-one-out predictions of a gaussian ridge, from one decomposition.

The standardization and the penalty's strength against the sum of squares are held at their values
on all rows; the coefficients and the intercept are as if refitted.
"""

import numpy as np

from penreg.arrays import Floats
from penreg.matrices.standardized import Standardized
from penreg.solver.cross_products import shifted_response
from penreg.solver.degrees import RidgeSpectrum
from penreg.solver.problem import Problem
from penreg.solver.row_loss import RowLoss

_ROWS_AT_ONCE = 4096


def left_out_predictors(problem: Problem, lambdas: Floats) -> Floats:
    """Return the linear predictor of each row from the fit without it, as (lambdas, 1, rows)."""
    l2 = problem.strengths(lambdas)[1]
    spectrum, outcome = RidgeSpectrum(problem, l2), problem.outcome
    loss, gains = spectrum.problem.loss, spectrum.gains(l2)
    pull = -loss.evaluate(np.zeros((1, len(loss.variables))))[1][0]
    coefficients = gains * (spectrum.axes @ pull)
    residuals = np.repeat(shifted_response(outcome, problem.y_origin), len(lambdas), axis=0)
    n = problem.matrix.shape[0]
    is_reduced = spectrum.problem is not problem and isinstance(loss, RowLoss)
    for rows in np.array_split(np.arange(n), 1 if is_reduced else 1 + n // _ROWS_AT_ONCE):
        if is_reduced:
            matrix = loss.matrix  # type: ignore[attr-defined]
        else:
            matrix = Standardized(problem.matrix.rows(rows), problem.scaling)
        on_axes = matrix.times(spectrum.axes)
        room = 1 - outcome.weights[rows] * (gains @ on_axes**2)
        errors = residuals[:, rows] - coefficients @ on_axes
        # A row that alone fixes an unpenalized coefficient has no prediction without it.
        residuals[:, rows] = errors / np.where(room > 1e-9, room, np.nan)
    return (outcome.y - residuals)[:, None]
