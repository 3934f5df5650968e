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

    def _factors_in(self, levels: slice) -> Any:
        """Return the codes of the factors that have these levels."""
        starts = np.sort([own.start for own in self.slices])
        return self.codes[
            starts.searchsorted(levels.start, "right") - 1 : starts.searchsorted(levels.stop)
        ]

    def column_sums(self, matrix: Matrix, weights: Floats, levels: slice | None = None) -> Any:
        """Return `Z[:, levels].T @ diag(weights) @ [1, X]`, a SciPy array if X is sparse."""
        levels = levels or slice(0, self.n_levels)
        if isinstance(matrix, Sparse):
            from scipy import sparse

            weighted = self._in_scipy(slice(None), weights)[levels]
            totals = sparse.csr_array(self.totals(weights)[levels, None])
            return sparse.hstack([totals, weighted @ matrix.in_scipy()], format="csr")
        n, p = matrix.shape
        out = np.zeros((levels.stop - levels.start, 1 + p))
        factors = self._factors_in(levels)
        for rows in even_slices(n, max(1, _TILE_ENTRIES // max(1, p))):
            check_cancelled()
            if isinstance(matrix, Dense):
                tile = matrix.tile(rows)
            else:
                tile = matrix.rows(np.arange(*rows.indices(n))).to_array()
            for codes in factors:
                _add_weighted_rows(codes[rows], levels.start, weights[rows], tile, out)
        return out

    def _in_scipy(self, factors: slice, weights: Floats) -> Any:
        """Return `Z.T @ diag(weights)`, with entries only for some factors."""
        from scipy import sparse

        codes = self.codes[factors]
        begins = np.arange(len(weights) + 1) * len(codes)
        parts = (weights.repeat(len(codes)), codes.T.ravel(), begins)
        return sparse.csc_array(parts, shape=(self.n_levels, len(weights))).tocsr()

    def table(self, weights: Floats, levels: slice, is_dense: bool) -> Any:
        """Return a block of `Z.T @ diag(weights) @ Z`, as a NumPy or a SciPy array.

        Its rows are `levels`, and its columns the levels outside the largest factor.
        """
        split = self.n_in_largest
        if not is_dense:
            rest = self._in_scipy(slice(1, None), np.ones(len(weights)))[split:]
            return self._in_scipy(slice(None), weights)[levels] @ rest.T
        out = np.zeros((levels.stop - levels.start, self.n_levels - split))
        for down in self._factors_in(levels):
            for across in self.codes[1:]:
                _tabulate(down, levels.start, across, split, weights, out)
        return out


class UnstoredTable:
    """The `Indicators.table` of the largest factor, which goes back to the rows for each use."""

    def __init__(
        self, indicators: Indicators, weights: Floats, is_transposed: bool = False
    ) -> None:
        self._indicators = indicators
        self._weights = weights
        self._is_transposed = is_transposed

    @property
    def T(self) -> "UnstoredTable":
        return UnstoredTable(self._indicators, self._weights, not self._is_transposed)

    def __getitem__(self, levels: slice) -> Floats:
        return self._indicators.table(self._weights, levels, is_dense=True)

    def __matmul__(self, values: Floats) -> Floats:
        indicators = self._indicators
        split = indicators.n_in_largest
        largest, *others = indicators.codes
        length = indicators.n_levels - split if self._is_transposed else split
        out = np.zeros((length, values.shape[1]))
        values = np.ascontiguousarray(values)
        for other in others:
            if self._is_transposed:
                _pass_on(largest, 0, other, split, self._weights, values, out)
            else:
                _pass_on(other, split, largest, 0, self._weights, values, out)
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


@kernel_for(_FACTOR, types.intp, ANY_VECTOR, ANY_MATRIX, OUT_MATRIX)
def _add_weighted_rows(codes: Any, first: int, weights: Floats, X: Floats, out: Floats) -> None:
    """Add to `out`, which has the levels from `first` on, the rows of `[1, X]` in each."""
    n, p = X.shape
    chosen = np.empty(_ROWS_IN_CACHE, dtype=np.uintp)
    # A few rows at a time are made contiguous, whatever the layout of X.
    block = np.ones((_ROWS_IN_CACHE, 1 + p))
    row = 0
    while row < n:
        count = 0
        while row < n and count < _ROWS_IN_CACHE:
            chosen[count] = row
            count += 0 <= codes[row] - first < len(out)
            row += 1
        for j in range(p):
            for k in range(count):
                block[k, j + 1] = X[chosen[k], j]
        for k in range(count):
            level = np.uintp(codes[chosen[k]] - first)
            weight = weights[chosen[k]]
            for j in range(1 + p):
                out[level, j] += weight * block[k, j]


@kernel_for(_FACTOR, types.intp, _FACTOR, types.intp, ANY_VECTOR, OUT_MATRIX)
def _tabulate(down: Any, top: int, across: Any, left: int, weights: Floats, out: Floats) -> None:
    for i in range(len(weights)):
        if 0 <= down[i] - top < len(out):
            out[np.uintp(down[i] - top), np.uintp(across[i] - left)] += weights[i]


@kernel_for(_FACTOR, types.intp, _FACTOR, types.intp, ANY_VECTOR, OUT_MATRIX, OUT_MATRIX)
def _pass_on(
    sources: Any,
    first_source: int,
    targets: Any,
    first_target: int,
    weights: Floats,
    values: Floats,
    out: Floats,
) -> None:
    """Add each row's weight, times the values of its level in one factor, to that in another."""
    for i in range(len(weights)):
        source = np.uintp(sources[i] - first_source)
        target = np.uintp(targets[i] - first_target)
        for k in range(values.shape[1]):
            out[target, k] += weights[i] * values[source, k]
