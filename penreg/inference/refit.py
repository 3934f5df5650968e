"""The fit without a penalty on a few dense columns, with its standard errors."""

from dataclasses import dataclass

import numpy as np

from penreg.arrays import Floats
from penreg.errors import PenregError
from penreg.families import Family, Outcome
from penreg.inference.standard_errors import Rows, needs_sandwich, scale_at, standard_errors
from penreg.matrices.dense import Dense
from penreg.solver import Problem, Settings, solve

# Where rows separate, a ridge this faint leaves huge estimates to the columns that separate them,
# and the others as they would be in the limit.
_FAINT_RIDGE = 1e-8
# Of a central difference along a standardized column.
_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True)
class Refit:
    values: Floats
    errors: Floats
    #: Why there is no fit without a penalty, if there is none.
    failure: str | None


def refit(family: Family, columns: Floats, outcome: Outcome, has_intercept: bool) -> Refit:
    """Fit standardized columns of full rank."""
    n_rows, size = columns.shape
    settings = Settings(
        ("",) * size, alpha=0.0, lambda_scale="mean", standardize=False, intercept=has_intercept
    )
    matrix = Dense(columns)
    problem = Problem(matrix, outcome, family, settings)
    solution = solve(problem, np.zeros(1))
    failure = solution.ending
    if not len(solution):
        solution = solve(problem, np.array([_FAINT_RIDGE]))
    if not len(solution):
        raise PenregError(str(failure))

    values = solution.on_columns(np.arange(size))[0, 0]
    eta = solution.predictors(matrix.columns(solution.columns), outcome.offset)[0]
    design = np.hstack([columns, np.ones((n_rows, int(has_intercept)))])
    if family.is_sum_over_rows:
        scale = scale_at(family, eta, outcome, size, has_intercept)
        errors = _errors_by_rows(family, design, eta, outcome, scale)
    else:
        covariance = _inverse(_hessian(family, design, eta, outcome)) / outcome.trials
        errors = np.sqrt(covariance.diagonal())
    return Refit(values, errors[:size], failure)


def _errors_by_rows(
    family: Family, design: Floats, eta: Floats, outcome: Outcome, scale: float
) -> Floats:
    information = family.information(eta, outcome)
    influences = _inverse((design.T * information) @ design) @ design.T
    leverages = information * np.einsum("ji,ij->i", influences, design)
    rows = Rows(family.gradient(eta, outcome), information, leverages)
    return standard_errors(influences, rows, scale, needs_sandwich(outcome))


def _hessian(family: Family, design: Floats, eta: Floats, outcome: Outcome) -> Floats:
    """Differentiate the gradient along each column, which takes memory linear in the rows."""
    changes = np.empty(design.shape[::-1])
    for j, column in enumerate(design.T):
        above = family.gradient(eta + _DIFFERENCE_STEP * column, outcome)
        below = family.gradient(eta - _DIFFERENCE_STEP * column, outcome)
        changes[j] = (above - below) / (2 * _DIFFERENCE_STEP)
    return changes @ design


def _inverse(information: Floats) -> Floats:
    """Invert, giving a direction without information a huge variance."""
    amounts, axes = np.linalg.eigh(information)
    if not amounts[-1] > 0:
        raise PenregError("the loss has no curvature at its minimum, so it gives no errors.")
    return axes / np.maximum(amounts, 1e-14 * amounts[-1]) @ axes.T
