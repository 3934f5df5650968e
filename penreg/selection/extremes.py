"""Find a value so far from the rest of its column that one fold decides a cross-validation."""

from collections.abc import Sequence

import numpy as np

from penreg.selection.curves import Curves
from penreg.selection.folds import Fold
from penreg.solver import Problem

# The column's mean square in the fold, as a multiple of its variance in the training rows.
_FAR_OUT = 10
# Less of a column's variance is rounding error.
_LEAST_VARIANCE_SHARE = 1e-13


def extreme_value(problem: Problem, folds: Sequence[Fold]) -> str | None:
    """Name the value that lies farthest from its fold's training rows, if any lies far."""
    matrix = problem.matrix
    weights = problem.outcome.weights
    farthest = _FAR_OUT
    found = None
    for fold in folds:
        trained = weights * fold.training_mask(len(weights))
        means, squares = matrix.moments(trained / trained.sum())
        held_out = np.zeros(len(weights))
        held_out[fold.test] = weights[fold.test] / weights[fold.test].sum()
        own_means, own_squares = matrix.moments(held_out)
        variances = squares - means**2
        variances[variances <= _LEAST_VARIANCE_SHARE * squares] = np.inf
        ratios = (own_squares - 2 * own_means * means + means**2) / variances
        if ratios.max(initial=0) > farthest:
            farthest = ratios.max()
            found = fold, ratios.argmax(), means[ratios.argmax()]
    if found is None:
        return None
    fold, column, mean = found
    values = matrix.columns(np.array([column])).rows(fold.test).to_array()[:, 0]
    origin = 0.0 if matrix.origin is None else matrix.origin[column]
    value = values[np.abs(values - mean).argmax()] + origin
    return f"the value {value:.6g} of {problem.settings.names[column]!r}"


def value_that_decides(problem: Problem, curves: Curves) -> str | None:
    """Name an extreme value in a fold without which a less penalized model is plainly better."""
    fold = curves.fold_that_decides()
    return None if fold is None else extreme_value(problem, [fold])
