"""Cross-products of columns that are centred within sets of rows."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.base import Sums, sum_in_threads
from penreg.matrices.dense import Dense
from penreg.matrices.sparse import Sparse
from penreg.matrices.standardized import Standardized

# A block of rows that is centred stays in cache, but is long enough to be worth its p x p result.
_BLOCK_ENTRIES = 2**16
_LEAST_ROWS_PER_COLUMN = 2


def gram_within(matrix: Standardized, sets: Any, weights: Floats, rough: bool) -> Floats:
    """Return `matrix.gram`, with each column but the ones less its weighted mean in each set.

    A row of weight 0 may be in no set, which -1 stands for.
    """
    rows = np.flatnonzero(weights)
    if not len(rows):
        return np.zeros((matrix.shape[1],) * 2)
    if isinstance(matrix.matrix, Sparse):
        # Centring would fill it in.
        averaging, totals = _averaging(sets[rows], weights[rows], rows, len(weights))
        means = Sparse.of((averaging @ matrix.matrix.in_scipy()).tocsr())
        gram = matrix.gram(weights) - Standardized(means, matrix.scaling).gram(totals)
        gram[0, 0] = totals.sum()
        return gram

    centred = replace(matrix.scaling, centre=np.zeros_like(matrix.scaling.centre))

    def of_block(block: Indices) -> Sums:
        values = np.ascontiguousarray(matrix.matrix.rows(block).to_array())
        own = np.unique(sets[block], return_inverse=True)[1]
        averaging, _ = _averaging(own, weights[block], np.arange(len(block)), len(block))
        values -= (averaging @ values)[own]
        return (Standardized(Dense(values), centred).gram(weights[block], rough),)

    width = matrix.matrix.shape[1]
    length = max(_BLOCK_ENTRIES // max(width, 1), _LEAST_ROWS_PER_COLUMN * width)
    rows = rows[np.argsort(sets[rows], kind="stable")]
    begins = np.unique(np.searchsorted(sets[rows], sets[rows[::length]]))
    blocks = [np.sort(rows[begin:end]) for begin, end in pairwise([*begins, len(rows)])]
    return sum_in_threads(of_block, blocks)[0]


def _averaging(sets: Indices, weights: Floats, rows: Indices, n_rows: int) -> tuple[Any, Floats]:
    """Return a sparse matrix that takes each set's weighted mean, and the sets' weights."""
    from scipy import sparse

    totals = np.bincount(sets, weights).astype(float)
    shape = (len(totals), n_rows)
    return sparse.csr_array((weights / totals[sets], (sets, rows)), shape=shape), totals
