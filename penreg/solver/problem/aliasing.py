"""Find the columns that a loss cannot see, when it compares rows only within sets.

A column that is constant within every set has the product 0 with any vector that sums to 0 within
every set, and any other column almost surely has not. So a few random vectors find such columns in
one pass over any storage, and as many vectors as columns find such sums of columns.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.matrices.base import Matrix
from penreg.solver.levels.fixed import FixedLevels
from penreg.solver.losses.rows import RowLoss

#: Sums of columns take a product with a vector for each variable.
MOST_VARIABLES = 1000
# A spread within sets under this share of the whole spread is rounding error.
_LEAST_SPREAD = 1e-9
_LEAST_SPREAD_OF_A_SUM = 1e-6
_SPARE_VECTORS = 8
_VECTORS_AT_ONCE = 16


def _contrasts(sets: Indices, weights: Floats, count: int, seed: int = 0) -> Floats:
    """Return random vectors that sum to 0 within each set, and are 0 for the rows in none (-1)."""
    weights = weights * (sets >= 0)
    vectors = np.random.default_rng(seed).uniform(-1, 1, (count, len(sets))) * np.sqrt(weights)
    labels = np.maximum(sets, 0)
    totals = np.bincount(labels, weights)[labels]
    shares = np.divide(weights, totals, out=np.zeros(len(sets)), where=totals > 0)
    for vector in vectors:
        vector -= shares * np.bincount(labels, vector)[labels]
    return vectors


def constant_within(sets: Indices, matrix: Matrix, weights: Floats, spreads: Floats) -> Mask:
    """Flag the columns that vary, but within no set."""
    products = matrix.transpose_times(_contrasts(sets, weights, 2))
    return np.abs(products).max(axis=0) < _LEAST_SPREAD * spreads


def aliased_within(sets: Indices, loss: RowLoss, order: Indices) -> Indices:
    """Return the variables, by position, that within every set are sums of those earlier in order.

    Variables that are such sums over all rows are collinear for any family, and are left out.
    """
    within = partial(_contrasts, sets, loss.outcome.weights)
    overall = partial(_contrasts, np.zeros_like(sets), loss.outcome.weights)
    return order[_aliased(within, loss, order) & ~_aliased(overall, loss, order)]


def aliased_by_levels(fixed: FixedLevels, loss: RowLoss, order: Indices) -> Indices:
    """Return the slopes, by position, that are sums of fixed effects and those earlier in order."""
    order = order[loss.variables[order] > 0]
    return order[_aliased(fixed.contrasts, loss, order)]


def _aliased(contrasts: Callable[[int, int], Floats], loss: RowLoss, order: Indices) -> Mask:
    batches = range(0, len(order) + _SPARE_VECTORS, _VECTORS_AT_ONCE)
    sketch = [loss.gradients(contrasts(_VECTORS_AT_ONCE, seed)) for seed in batches]
    triangle = np.linalg.qr(np.concatenate(sketch)[:, order], mode="r")
    return np.abs(np.diagonal(triangle)) < _LEAST_SPREAD_OF_A_SUM
