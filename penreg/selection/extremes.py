"""Find a value so far from the rest of its column that one fold decides a cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.selection.folds import Fold
from penreg.solver import Problem

# The column's mean square in the fold, as a multiple of its variance in the training rows.
_FAR_OUT = 10
# A column's interactions lie further out than it does, but by less than this factor.
_RANGE_OF_PRODUCTS = 100
# So many rows may share a code for missing, if they are at most this share of their fold.
_MOST_ROWS = 5
_LARGEST_SHARE = 0.1
# In a fold of any size, one row stands out if it outweighs all others together.
_MOST_ROWS_IF_SMALL = 2
# Less of a column's variance is rounding error.
_LEAST_VARIANCE_SHARE = 1e-13


class Extreme(NamedTuple):
    row: int
    column: int


def extreme_in(problem: Problem, fold: Fold, moves: Floats) -> Extreme | None:
    """Return the far value of the held-out row with the largest of `moves`, if few come near."""
    n_frames = problem.outcome.n_frames
    moves = np.nan_to_num(moves) * problem.outcome.weights[fold.test]
    # A whole fold may drift away, as a later period does.
    most_rows = np.clip(_LARGEST_SHARE * len(moves) / n_frames, _MOST_ROWS_IF_SMALL, _MOST_ROWS)
    if not moves.sum() < most_rows * n_frames * moves.max():
        return None
    row = fold.test[moves.argmax()]
    means, variances, distances = _distances(problem, fold)
    values = problem.matrix.rows(np.array([row])).to_array()[0]
    column = _first_of_farthest((values - means) ** 2 / variances * (distances > _FAR_OUT))
    return None if column is None else Extreme(row, column)


def farthest_column(problem: Problem, folds: Sequence[Fold]) -> int | None:
    """Return the column in which some fold lies farthest from its training rows, if one is far."""
    return _first_of_farthest(np.max([_distances(problem, fold)[2] for fold in folds], axis=0))


def _first_of_farthest(distances: Floats) -> int | None:
    """Main effects come first."""
    far = np.flatnonzero(distances > max(_FAR_OUT, distances.max(initial=0) / _RANGE_OF_PRODUCTS))
    return int(far[0]) if len(far) else None


def _distances(problem: Problem, fold: Fold) -> tuple[Floats, Floats, Floats]:
    """Return each column's training mean and variance, and the fold's distance, as `_FAR_OUT`."""
    weights = problem.outcome.weights
    trained = weights * fold.training_mask(len(weights))
    means, squares = problem.matrix.moments(trained / trained.sum())
    variances = squares - means**2
    is_used = (variances > _LEAST_VARIANCE_SHARE * squares) & (problem.scaling.inverse_scale > 0)
    held_out = np.zeros(len(weights))
    held_out[fold.test] = weights[fold.test] / weights[fold.test].sum()
    own_means, own_squares = problem.matrix.moments(held_out)
    about_means = own_squares - 2 * own_means * means + means**2
    variances[~is_used] = np.inf
    return means, variances, about_means / variances
