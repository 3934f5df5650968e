"""Fix the shift that a softmax cannot see: the same number added to a column in every class.

Where the penalty does not choose that shift, glmnet's convention does. An unpenalized column is
centred on its mean, and a lasso's, with an even number of classes, on its median.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.solver.problem.posed import Problem


def _penalty_leaves_shift_open(problem: Problem) -> bool:
    """A sum of absolute values is flat between the two middle classes."""
    settings = problem.settings
    is_lasso = settings.alpha == 1 and settings.penalty.is_convex and not settings.adaptive
    return is_lasso and not problem.penalty.has_groups


def tolerance_share(problem: Problem) -> float:
    """Return the share of the tolerance to solve to, since a shift can gather all violations."""
    may_shift = problem.family.ignores_common_shift and problem.outputs % 2 == 0
    return 1 / problem.outputs if may_shift else 1.0


def identify(problem: Problem, points: Floats, variables: Indices, is_unpenalized: Mask) -> None:
    """Shift points in place. `variables` has every output of its columns."""
    outputs = problem.outputs
    penalty = problem.penalty
    by_column = points.reshape(len(points), len(variables) // outputs, outputs)
    is_forced = penalty.lasso[variables[::outputs]] == 0
    is_lasso = _penalty_leaves_shift_open(problem)
    shifts_all = is_unpenalized.any() or (is_lasso and outputs % 2 == 0)
    columns: Any = slice(None) if shifts_all else is_forced
    values = by_column[:, columns]
    lower = penalty.lower[variables].reshape(-1, outputs)[columns]
    upper = penalty.upper[variables].reshape(-1, outputs)[columns]

    means = values.mean(axis=2)
    if is_lasso and shifts_all:
        if_penalized = np.median(values, axis=2)
    else:
        if_penalized = np.where(is_unpenalized[:, None], means, 0.0)
    shifts = np.where(is_forced[columns], means, if_penalized)
    shifts = np.clip(shifts, (values - upper).max(axis=2), (values - lower).min(axis=2))
    by_column[:, columns] = np.clip(values - shifts[:, :, None], lower, upper)
