"""Products with Z, the indicators of all levels of some factors, which is never formed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types

from penreg.arrays import Floats, Indices
from penreg.groupings import Grouping
from penreg.matrices.base import Matrix, even_slices
from penreg.matrices.dense import Dense
from penreg.matrices.sparse import Sparse
from penreg.parallel import check_cancelled
from penreg.simd.compiled import ANY_MATRIX, ANY_VECTOR, OUT_MATRIX, kernel_for

CODES = types.Array(types.int32, 2, "A", readonly=True)
_FACTOR = types.Array(types.int32, 1, "A", readonly=True)
_TILE_ENTRIES = 2**18
_ROWS_IN_CACHE = 64


class Indicators:
    """The levels are numbered through all factors, those of the largest first.

    Values by level are (levels, count). Values by row are (count, rows), as for any matrix.
    """

    def __init__(self, groupings: Sequence[Grouping]) -> None:
        order = sorted(range(len(groupings)), key=lambda k: -groupings[k].n_levels)
        #: The level of each row in each factor, the largest factor first.
        self.codes = np.empty((len(groupings), len(groupings[0].codes)), dtype=np.int32)
        #: The levels of each of `groupings`.
        self.slices = [slice(0)] * len(groupings)
        self.n_levels = 0
        for codes, k in zip(self.codes, order, strict=True):
            codes[:] = groupings[k].codes
            codes += self.n_levels
            self.slices[k] = slice(self.n_levels, self.n_levels + groupings[k].n_levels)
            self.n_levels += groupings[k].n_levels
        self.n_in_largest = groupings[order[0]].n_levels

    def add_times(self, effects: Floats, out: Floats, rows: slice | Indices = slice(None)) -> None:
        """Add `(Z[rows] @ effects).T` to `out`."""
        _add_effects(self.codes[:, rows], effects, out)

    def sums(self, vectors: Floats) -> Floats:
        """Return `Z.T @ vectors.T`."""
        out = np.zeros((self.n_levels, len(vectors)))
        _add_by_level(self.codes, vectors, out)
        return out

    def totals(self, weights: Floats) -> Floats:
        return self.sums(weights[None])[:, 0]

    def column_sums(self, matrix: Matrix, weights: Floats) -> Any:
        """Return `Z.T @ diag(weights) @ [1, X]`, which is a SciPy array if X is sparse."""
        if isinstance(matrix, Sparse):
            from scipy import sparse

            weighted = self._in_scipy(slice(None), weights)
            totals = sparse.csr_array(self.totals(weights)[:, None])
            return sparse.hstack([totals, weighted @ matrix._in_scipy()], format="csr")
        n, p = matrix.shape
        out = np.zeros((self.n_levels, 1 + p))
        for rows in even_slices(n, max(1, _TILE_ENTRIES // max(1, p))):
            check_cancelled()
            if isinstance(matrix, Dense):
                tile = matrix.tile(rows)
            else:
                tile = matrix.rows(np.arange(*rows.indices(n))).to_array()
            _add_weighted_rows(self.codes[:, rows], weights[rows], tile, out)
        return out

    def _in_scipy(self, factors: slice, weights: Floats) -> Any:
        """Return `Z.T @ diag(weights)`, with entries only for some factors."""
        from scipy import sparse

        codes = self.codes[factors]
        begins = np.arange(len(weights) + 1) * len(codes)
        parts = (weights.repeat(len(codes)), codes.T.ravel(), begins)
        return sparse.csc_array(parts, shape=(self.n_levels, len(weights))).tocsr()

    def table_with_rest(self, weights: Floats, of_largest: bool, is_dense: bool) -> Any:
        """Return a block of `Z.T @ diag(weights) @ Z`, as a NumPy or a SciPy array.

        Its columns are the levels outside the largest factor. Its rows are those of the largest
        factor, or else those same levels.
        """
        split = self.n_in_largest
        factors = slice(1) if of_largest else slice(1, None)
        levels = slice(0, split) if of_largest else slice(split, self.n_levels)
        if not is_dense:
            rest = self._in_scipy(slice(1, None), np.ones(len(weights)))[split:]
            return self._in_scipy(factors, weights)[levels] @ rest.T
        out = np.zeros((levels.stop - levels.start, self.n_levels - split))
        for down in self.codes[factors]:
            for across in self.codes[1:]:
                _tabulate(down, levels.start, across, split, weights, out)
        return out


@kernel_for(CODES, ANY_MATRIX, OUT_MATRIX)
def _add_effects(codes: Any, effects: Floats, out: Floats) -> None:
    for factor in range(len(codes)):
        for i in range(codes.shape[1]):
            level = np.uintp(codes[factor, i])
            for k in range(len(out)):
                out[k, i] += effects[level, k]


@kernel_for(CODES, ANY_MATRIX, OUT_MATRIX)
def _add_by_level(codes: Any, vectors: Floats, out: Floats) -> None:
    for factor in range(len(codes)):
        for i in range(codes.shape[1]):
            level = np.uintp(codes[factor, i])
            for k in range(len(vectors)):
                out[level, k] += vectors[k, i]


@kernel_for(CODES, ANY_VECTOR, ANY_MATRIX, OUT_MATRIX)
def _add_weighted_rows(codes: Any, weights: Floats, X: Floats, out: Floats) -> None:
    n, p = X.shape
    # A few rows are first made contiguous, whatever the layout of X.
    block = np.empty((_ROWS_IN_CACHE, 1 + p))
    for begin in range(0, n, _ROWS_IN_CACHE):
        count = min(_ROWS_IN_CACHE, n - begin)
        rows = X[begin:]
        for i in range(count):
            block[i, 0] = 1.0
        for j in range(p):
            for i in range(count):
                block[i, j + 1] = rows[i, j]
        for factor in range(len(codes)):
            for i in range(count):
                level = np.uintp(codes[factor, begin + i])
                weight = weights[begin + i]
                for j in range(1 + p):
                    out[level, j] += weight * block[i, j]


@kernel_for(_FACTOR, types.intp, _FACTOR, types.intp, ANY_VECTOR, OUT_MATRIX)
def _tabulate(down: Any, top: int, across: Any, left: int, weights: Floats, out: Floats) -> None:
    for i in range(len(weights)):
        out[np.uintp(down[i] - top), np.uintp(across[i] - left)] += weights[i]
