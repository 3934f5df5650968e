"""A matrix as the solver sees it: a column of ones, then standardized columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.base import Matrix, Sums
from penreg.matrices.dense import Dense
from penreg.matrices.scaling import Scaling


class Standardized:
    """Products with `matrix`, corrected for the scaling afterwards, so that it is never copied."""

    def __init__(self, matrix: Matrix, scaling: Scaling) -> None:
        self.matrix, self.scaling = matrix, scaling
        self.shape = (matrix.shape[0], scaling.width)

    def times(self, coefficients: Floats) -> Floats:
        intercepts, slopes = self.scaling.unscaled(coefficients)
        products = self.matrix.times(slopes)
        products += intercepts[:, None]
        return products

    def transpose_times(self, vectors: Floats) -> Floats:
        return self.scaling.products(vectors.sum(axis=1), self.matrix.transpose_times(vectors))

    def gram(self, weights: Floats, rough: bool = False) -> Floats:
        products, sums = self.matrix.cross(weights, self.scaling.centre, rough)
        return self.scaling.gram(weights.sum(), sums, products)

    def squares(self, weights: Floats) -> Floats:
        """Return the diagonal of `gram`; within a group, a typical value."""
        total, (sums, squares), scaling = weights.sum(), self.matrix.moments(weights), self.scaling
        squares = (squares - scaling.centre * (2 * sums - total * scaling.centre)).clip(0)
        squares *= scaling.inverse_scale**2
        if scaling.basis is not None:
            shares = scaling.basis.power(2)
            squares = squares @ shares / shares.sum(axis=0)
        return np.append(total, squares)

    def sum_over_rows(
        self, function: Callable[..., Sums], per_row: Any, *args: Any, least_rows: int = 16
    ) -> Sums:
        return self.matrix.sum_over_rows(
            _on_standardized, per_row, function, self.scaling, *args, least_rows=least_rows
        )

    def to_array(self, index: Indices) -> Floats:
        """Return these columns, among which is not the ones."""
        columns, scaling = self.scaling.part(index)
        values = self.matrix.columns(columns).to_array()
        values -= scaling.centre
        values *= scaling.inverse_scale
        return scaling.rotated(values)

    def columns(self, index: Indices, earlier: "Standardized | None" = None) -> "Standardized":
        """Return these columns, in increasing order from 0. `earlier` may hold some already."""
        if self.matrix.is_sparse or self.matrix.split_by_rows:
            columns, scaling = self.scaling.part(index[1:])
            return Standardized(self.matrix.columns(columns), scaling)
        values = np.empty((len(index), self.shape[0]))
        values[0] = 1
        is_new = index > 0
        if isinstance(earlier, Copied):
            known, is_known = positions_in(earlier.index, index)
            earlier.matrix.values.T.take(known, axis=0, out=values, mode="clip")
            is_new = ~is_known
        if is_new.any():
            values[is_new] = self.to_array(index[is_new]).T
        return Copied(Dense(values.T), index)


class Copied(Standardized):
    """A standardized copy, ones included, of the columns `index` of a larger matrix."""

    matrix: Dense

    def __init__(self, matrix: Dense, index: Indices) -> None:
        self.matrix, self.index, self.shape = matrix, index, matrix.shape

    def times(self, coefficients: Floats) -> Floats:
        return self.matrix.times(coefficients)

    def transpose_times(self, vectors: Floats) -> Floats:
        return self.matrix.transpose_times(vectors)

    def gram(self, weights: Floats, rough: bool = False) -> Floats:
        return self.matrix.cross(weights, np.zeros(self.shape[1]), rough)[0]

    def squares(self, weights: Floats) -> Floats:
        return self.matrix.moments(weights)[1]

    def sum_over_rows(
        self, function: Callable[..., Sums], per_row: Any, *args: Any, least_rows: int = 16
    ) -> Sums:
        return self.matrix.sum_over_rows(
            lambda tile, rows: function(Copied(tile, self.index), rows, *args),
            per_row,
            least_rows=least_rows,
        )

    def to_array(self, index: Indices) -> Floats:
        return self.matrix.values[:, index]

    def columns(self, index: Indices, earlier: Standardized | None = None) -> "Copied":
        return Copied(Dense(self.to_array(index)), index)


def positions_in(known: Indices, wanted: Indices) -> tuple[Indices, Any]:
    """Return where each of `wanted` is among the sorted `known`, and whether it is there at all."""
    positions = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
    return positions, known[positions] == wanted


def _on_standardized(
    tile: Matrix, per_row: Any, function: Callable[..., Sums], scaling: Scaling, *args: Any
) -> Sums:
    return function(Standardized(tile, scaling), per_row, *args)
