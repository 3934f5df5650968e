"""Find a value so far from the rest of its column that one fold decides a cross-validation."""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.selection.folds import Fold
from penreg.solver import Problem

# The column's mean square in the fold, as a multiple of its variance in the training rows.
_FAR_OUT = 10
# A column's interactions lie further out than it does, but by less than this factor.
_RANGE_OF_PRODUCTS = 100
# Less of a column's variance is rounding error.
_LEAST_VARIANCE_SHARE = 1e-13


class Extreme(NamedTuple):
    distance: float
    row: int
    column: int


def extreme_in(problem: Problem, fold: Fold) -> Extreme | None:
    """Return the held-out value that lies far from the training rows, and alone, if any does."""
    matrix = problem.matrix
    means, distances = _distances(problem, fold)
    least = max(_FAR_OUT, distances.max(initial=0) / _RANGE_OF_PRODUCTS)
    # Main effects come first.
    for column in np.flatnonzero(distances > least)[:1]:
        values = matrix.columns(np.array([column])).rows(fold.test).to_array()[:, 0]
        squares = problem.outcome.weights[fold.test] * (values - means[column]) ** 2
        # A whole fold may drift away, as a later period does.
        if 2 * problem.outcome.n_frames * squares.max() > squares.sum():
            return Extreme(distances[column], fold.test[squares.argmax()], column)
    return None


def _distances(problem: Problem, fold: Fold) -> tuple[Floats, Floats]:
    """Return each column's training mean, and how far the fold lies from it, as for `_FAR_OUT`."""
    weights = problem.outcome.weights
    trained = weights * fold.training_mask(len(weights))
    means, squares = problem.matrix.moments(trained / trained.sum())
    variances = squares - means**2
    is_used = (variances > _LEAST_VARIANCE_SHARE * squares) & (problem.scaling.inverse_scale > 0)
    held_out = np.zeros(len(weights))
    held_out[fold.test] = weights[fold.test] / weights[fold.test].sum()
    own_means, own_squares = problem.matrix.moments(held_out)
    about_means = own_squares - 2 * own_means * means + means**2
    return means, about_means / np.where(is_used, variances, np.inf)
