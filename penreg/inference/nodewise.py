"""For each column, the combination of columns that is left when the others have explained it.

Source: Zhang and Zhang (2014). With many rows, the combinations are the rows of the inverse of the
columns' cosines. Here a lasso chooses the few columns that each is regressed on.
"""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.inference.cosines import Combinations, Cosines
from penreg.inference.expansion import LEAST_VARIANCE
from penreg.parallel import check_cancelled
from penreg.solver import GramLasso

# Of the universal lambda, sqrt(2 log p / n). Less leaves less bias, and wider intervals.
_LAMBDA_SHARE = 0.7
_MOST_RESCALINGS = 30
_DAMPING = 1e-12
_TOLERANCE = 1e-6
_ROWS_PER_REGRESSOR = 3
# A regression costs the cube of its size.
_MOST_NEIGHBOURS = 100
_NEW_AT_ONCE = 50
# With so many rows for each, all factors' sums are in a regression, related or not.
_ROWS_PER_SUM = 20


def _lasso_on(cosines: Floats, is_free: Mask) -> GramLasso:
    return GramLasso(cosines, np.where(is_free, 0.0, 1.0), np.full(len(cosines), _DAMPING))


class Nodewise:
    """The columns in `is_free` are in every regression, and those of one term in each other's.

    So are the `sums` of other factors' dummies, which stand for their reference levels.
    `n_rows` is the effective number of rows of each column. Use an instance in one thread only.
    """

    def __init__(
        self, cosines: Cosines, sums: Combinations, is_free: Mask, terms: Indices, n_rows: Floats
    ) -> None:
        self._cosines = cosines
        self._sums = sums
        first_dummies = sums.coefficients.indices[sums.coefficients.indptr[:-1]]
        self._terms_of_sums = terms[first_dummies]
        self._n_rows = n_rows
        self._is_free = is_free
        self._terms = terms
        self._most = (n_rows / _ROWS_PER_REGRESSOR).astype(np.intp)
        self._chance = np.sqrt(2 * np.log(len(cosines)) / n_rows)
        self._lasso = None if cosines.whole is None else _lasso_on(cosines.whole, is_free)

    def residuals(self, columns: Indices) -> Any:
        """Return a sparse row for each: least squares on the columns that it depends on.

        Without that refit, a neighbour's effect would leak in wherever the main lasso missed it.
        A column that the others explain completely gets a row of zeros.
        """
        from scipy import sparse

        supports = []
        entries = []
        of_sums = np.zeros((len(columns), len(self._sums.rows)))
        for k, (j, row) in enumerate(zip(columns, self._cosines.rows(columns), strict=True)):
            check_cancelled()
            used = self._with_neighbours(j, row, self._selected(j, row))
            sums = self._sums_for(j, used)
            among = self._among(used, sums)
            with_own = np.append(row[used], self._sums.rows[sums, j])
            slopes = np.linalg.solve(among + _DAMPING * np.eye(len(among)), with_own)
            is_left = row[j] - slopes @ with_own > LEAST_VARIANCE
            supports.append(np.append(used, j))
            entries.append(np.append(-slopes[: len(used)], 1.0) * is_left)
            of_sums[k, sums] = slopes[len(used) :] * is_left
        starts = np.cumsum([0, *map(len, supports)])
        parts = (np.concatenate(entries), np.concatenate(supports), starts)
        on_columns = sparse.csr_array(parts, shape=(len(columns), len(self._cosines)))
        return on_columns - sparse.csr_array(of_sums) @ self._sums.coefficients

    def _among(self, used: Indices, sums: Indices) -> Floats:
        """Return the cosines among some columns, followed by some sums."""
        between = self._sums.rows[np.ix_(sums, used)]
        among_sums = self._sums.among[np.ix_(sums, sums)]
        return np.block([[self._cosines.among(used), between.T], [between, among_sums]])

    def _sums_for(self, j: int, used: Indices) -> Indices:
        """Return the sums that hold neither j nor only `used`: all if few, or else the related."""
        sums = self._sums
        is_outside = np.ones(len(self._cosines))
        is_outside[used] = 0
        is_new = sums.coefficients @ is_outside > 0
        is_new &= self._terms_of_sums != self._terms[j]
        new = np.flatnonzero(is_new)
        most = min(int(self._n_rows[j] / _ROWS_PER_SUM), _MOST_NEIGHBOURS)
        if len(new) <= most:
            return new
        cosines = np.abs(sums.rows[new, j])
        order = np.argsort(-cosines, kind="stable")[:most]
        return new[order[cosines[order] > _LAMBDA_SHARE * self._chance[j]]]

    def _selected(self, j: int, row: Floats) -> Indices:
        """Lambda is in proportion to the residual, so highly correlated columns are told apart."""
        point = np.zeros(len(row))
        variance = 1.0
        for _ in range(_MOST_RESCALINGS):
            self._minimize(j, row, _LAMBDA_SHARE * self._chance[j] * np.sqrt(variance), point)
            used = np.flatnonzero(point)
            slopes = point[used]
            before = variance
            variance = 1 + float(slopes @ (self._cosines.among(used) @ slopes - 2 * row[used]))
            if not LEAST_VARIANCE < variance < 0.75 * before or len(used) > self._most[j]:
                break
        return used

    def _minimize(self, j: int, row: Floats, l1: float, point: Floats) -> None:
        lasso = self._lasso
        if lasso is not None:
            lasso.lower[j] = lasso.upper[j] = 0
            lasso.minimize(-row, l1, _TOLERANCE * l1, point)
            lasso.lower[j] = -np.inf
            lasso.upper[j] = np.inf
            return
        # The same solution, from a working set that grows until no other column would enter.
        working = np.setdiff1d(np.flatnonzero(self._is_free | (point != 0)), j)
        while True:
            if len(working):
                part = point[working]
                lasso = _lasso_on(self._cosines.among(working), self._is_free[working])
                lasso.minimize(-row[working], l1, _TOLERANCE * l1, part)
                point[working] = part
            used = np.flatnonzero(point)
            pulls = np.abs(row - point[used] @ self._cosines.rows(used))
            pulls[working] = pulls[j] = 0
            strongest = np.argsort(-pulls, kind="stable")[:_NEW_AT_ONCE]
            entering = strongest[pulls[strongest] > l1]
            if not len(entering):
                return
            working = np.union1d(working, entering)

    def _with_neighbours(self, j: int, row: Floats, used: Indices) -> Indices:
        """Add the columns that are plainly related to this one, as far as the rows allow.

        A lasso keeps fewer of them as noise columns are added, and the error would then fall.
        """
        is_used = self._is_free.copy()
        is_used[used] = True
        is_sibling = self._terms == self._terms[j]
        if np.count_nonzero(is_sibling) <= min(self._most[j], _MOST_NEIGHBOURS):
            is_used |= is_sibling
        is_used[j] = True
        room = min(self._most[j] - np.count_nonzero(is_used), _MOST_NEIGHBOURS)
        related = np.flatnonzero((np.abs(row) > self._chance[j]) & ~is_used)
        is_used[related[np.argsort(-np.abs(row[related]), kind="stable")[: max(room, 0)]]] = True
        is_used[j] = False
        return np.flatnonzero(is_used)
