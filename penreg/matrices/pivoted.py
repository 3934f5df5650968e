"""A generalized inverse, by Cholesky's method with diagonal pivoting (Higham 1990).

NumPy has none, and SciPy's runs on a BLAS of its own, whose threads penreg may not hold.
"""

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.triangular import forward_solved
from penreg.parallel import check_cancelled
from penreg.simd.compiled import kernel

_PIVOTS_AT_ONCE = 128


def generalized_inverse(matrix: Floats, least_pivot: float) -> tuple[Floats, int]:
    """Return an inverse of a positive semidefinite matrix, which is spoiled, and its rank.

    The inverse is 0 in the rows and columns that others determine.
    """
    size = len(matrix)
    root = np.zeros((size, size))
    pivots = np.zeros(size, dtype=np.intp)
    remaining = matrix.diagonal().copy()
    rank = 0
    while rank < size:
        check_cancelled()
        rows = root[rank : rank + _PIVOTS_AT_ONCE]
        count = _take_pivots(matrix, remaining, least_pivot, rows, pivots[rank:])
        rank += count
        if count < _PIVOTS_AT_ONCE:
            break
        matrix -= rows.T @ rows
    inverse = np.zeros((size, size))
    if rank:
        used = pivots[:rank]
        lower = np.ascontiguousarray(np.tril(root[:rank, used].T))
        half = forward_solved(lower, np.eye(rank))
        inverse[np.ix_(used, used)] = half @ half.T
    return inverse, rank


@kernel
def _take_pivots(
    matrix: Floats, remaining: Floats, least_pivot: float, rows: Floats, pivots: Indices
) -> int:
    """Fill the next `rows` of the root; return how many there are before a pivot is too small."""
    for k in range(len(rows)):
        pivot = 0
        for j in range(len(remaining)):
            if remaining[j] > remaining[pivot]:
                pivot = j
        if not remaining[pivot] > least_pivot:
            return k
        row = rows[k]
        for j in range(len(row)):
            row[j] = matrix[pivot, j]
        for earlier in range(k):
            share = rows[earlier, pivot]
            for j in range(len(row)):
                row[j] -= share * rows[earlier, j]
        scale = 1 / np.sqrt(remaining[pivot])
        for j in range(len(row)):
            row[j] *= scale
            remaining[j] -= row[j] * row[j]
        remaining[pivot] = 0
        pivots[k] = pivot
    return len(rows)
