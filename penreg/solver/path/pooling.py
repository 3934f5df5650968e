"""Rows with the same columns, restated as one row with their total weight and mean response.

Source: the grouped form of a generalized linear model (McCullagh and Nelder 1989). A table of
factors alone often has far fewer distinct rows than rows.

Invariant: the pooled loss differs from the loss by a constant, so they have the same solutions.
"""

import copy
import math
from dataclasses import replace

import numpy as np
import pandas as pd

from penreg.arrays import Floats, Indices
from penreg.families import Family, Outcome
from penreg.matrices.base import Sums
from penreg.matrices.standardized import Standardized
from penreg.solver import costs
from penreg.solver.losses.coordinates import is_first_of_run
from penreg.solver.losses.rows import RowLoss
from penreg.solver.problem.posed import Problem

# If each row occurs twice, a sample of this multiple of √n rows has about eight repeats.
_SAMPLE_MULTIPLE = 4
_FEWEST_REPEATS = 4


def pooled(problem: Problem, n_lambdas: int) -> Problem | None:
    """Return the problem on its distinct rows, if those are at most half of all.

    Only its matrix and loss are new. Its outcome and null model remain those of all rows.
    """
    loss = problem.loss
    if not (isinstance(loss, RowLoss) and problem.family.is_linear_in_response):
        return None
    if not costs.pooling_may_pay(loss.matrix.matrix, loss.evaluation_cost(n_lambdas)):
        return None
    if not _has_many_repeats(loss):
        return None
    (rows,) = loss.outcome.weights.nonzero()
    pools, distinct = pd.factorize(_keys(loss.matrix, loss.outcome, loss.family)[rows])
    if 2 * len(distinct) > len(rows):
        return None

    # Pools are numbered in the order of their first rows.
    first_rows = rows[is_first_of_run(np.maximum.accumulate(pools))]
    matrix = _on_rows(loss.matrix, first_rows)
    outcome = _pooled_outcome(loss.outcome, loss.family, rows, pools, first_rows)
    on_pools = RowLoss(matrix, outcome, loss.family, loss.variables)
    on_pools.known_diagonal = loss.known_diagonal
    restated = copy.copy(problem)
    restated.matrix = matrix.matrix
    restated.loss = on_pools
    return restated


def _on_rows(matrix: Standardized, rows: Indices) -> Standardized:
    return Standardized(matrix.matrix.rows(rows), matrix.scaling, matrix.copied)


def _has_many_repeats(loss: RowLoss) -> bool:
    """Judge by a sample, so that other data pays for no pass."""
    n = loss.matrix.shape[0]
    rows = np.unique(np.random.default_rng(0).integers(n, size=_SAMPLE_MULTIPLE * math.isqrt(n)))
    keys = _keys(_on_rows(loss.matrix, rows), loss.outcome[rows], loss.family)
    return len(rows) - len(np.unique(keys)) >= _FEWEST_REPEATS


def _keys(matrix: Standardized, outcome: Outcome, family: Family) -> np.ndarray:
    """Return two random predictors as a complex number. With one, different rows might tie."""
    rng = np.random.default_rng(0)
    coefficients = rng.standard_normal((2, matrix.shape[1]))

    def fill(tile: Standardized, out: Floats) -> Sums:
        out[:] = tile.times(coefficients).T
        return ()

    eta = np.empty((matrix.shape[0], 2))
    matrix.sum_over_rows(fill, eta)
    if outcome.offset is not None and not family.pools_exposures:
        for offset in outcome.offset:
            eta += np.outer(offset, rng.standard_normal(2))
    return eta.view(complex).ravel()


def _pooled_outcome(
    outcome: Outcome, family: Family, rows: Indices, pools: Indices, first_rows: Indices
) -> Outcome:
    """`pools` has the pool of each of `rows`."""
    weights = outcome.weights[rows]
    totals = np.bincount(pools, weights).astype(float)

    def means(values: Floats) -> Floats:
        return np.array([np.bincount(pools, weights * line) for line in values]) / totals

    firsts = outcome[first_rows]
    offset = firsts.offset
    if outcome.offset is not None and family.pools_exposures:
        # The log of the mean exposure. About each pool's largest, no exposure can overflow.
        given = outcome.offset[0, rows]
        largest = np.full(len(totals), -np.inf)
        np.maximum.at(largest, pools, given)
        offset = largest + np.log(means(np.exp(given - largest[pools])[None]))
    elif offset is not None:
        offset = np.ascontiguousarray(offset)
    y = means(outcome.y.take(rows, axis=1))
    return replace(firsts, y=y, weights=totals, offset=offset)
