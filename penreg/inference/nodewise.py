"""For each column, the combination of columns that is left when the others have explained it.

Both functions take the columns' cosines, a matrix with a unit diagonal. With many rows, the
combinations are the rows of its inverse. A column is aliased if the others explain it completely.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.parallel import check_cancelled
from penreg.solver import GramLasso

#: A residual with less than this share of its column's variance is rounding error.
LEAST_VARIANCE = 1e-10
# Of the universal lambda, sqrt(2 log p / n). Less leaves less bias, and wider intervals.
_LAMBDA_SHARE = 0.7
_MOST_RESCALINGS = 30
_DAMPING = 1e-12
_TOLERANCE = 0.1


def inverse_root(cosines: Floats) -> tuple[Floats, Mask]:
    """Return R, of full column rank, with `R @ R.T` the pseudo-inverse; and the aliased columns."""
    variances, axes = np.linalg.eigh(cosines)
    is_real = variances > LEAST_VARIANCE
    is_aliased = (axes[:, ~is_real] ** 2).sum(axis=1) > 1e-8
    return axes[:, is_real] / np.sqrt(variances[is_real]), is_aliased


def by_lasso(cosines: Floats, columns: Indices, is_free: Mask, n_rows: Floats) -> Any:
    """Return sparse rows for `columns`: least squares on the other columns that a lasso selects.

    Its lambda is in proportion to its own residual, so highly correlated columns are still told
    apart. Without the refit, a neighbour's effect would leak in wherever the main lasso missed it.
    The columns in `is_free` are always selected. An aliased column gets a row of zeros. `n_rows`
    is the effective number of rows of each column.
    """
    from scipy import sparse

    size = len(cosines)
    lasso = GramLasso(cosines, np.where(is_free, 0.0, 1.0), np.full(size, _DAMPING))
    rates = np.sqrt(2 * np.log(size) / n_rows)
    supports, entries = [], []
    for j in columns.tolist():
        check_cancelled()
        lasso.lower[j] = lasso.upper[j] = 0
        point = np.zeros(size)
        variance = 1.0
        for _ in range(_MOST_RESCALINGS):
            l1 = _LAMBDA_SHARE * rates[j] * np.sqrt(variance)
            lasso.minimize(-cosines[j], l1, _TOLERANCE * l1, point)
            used = np.flatnonzero(point)
            support, values = np.append(used, j), np.append(-point[used], 1.0)
            before, variance = variance, values @ cosines[support[:, None], support] @ values
            if not LEAST_VARIANCE < variance < 0.75 * before or len(used) > n_rows[j] / 3:
                break
        lasso.lower[j] = -np.inf
        lasso.upper[j] = np.inf
        among = cosines[used[:, None], used] + _DAMPING * np.eye(len(used))
        values[:-1] = -np.linalg.solve(among, cosines[j, used])
        variance = values @ cosines[j, support]
        supports.append(support)
        entries.append(values * (variance > LEAST_VARIANCE))
    starts = np.cumsum([0, *map(len, supports)])
    parts = (np.concatenate(entries), np.concatenate(supports), starts)
    return sparse.csr_array(parts, shape=(len(columns), size))
