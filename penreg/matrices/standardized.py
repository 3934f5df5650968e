"""A matrix as the solver sees it: a column of ones, then standardized columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.base import Matrix, Sums
from penreg.matrices.dense import Dense
from penreg.matrices.products import copy_columns
from penreg.matrices.rounded import Rounded
from penreg.matrices.scaling import Scaling
from penreg.matrices.sparse import Sparse
from penreg.simd.compiled import in_place_kernel


class Standardized:
    """Products with `matrix`, corrected for the scaling afterwards, so that it is never copied."""

    def __init__(self, matrix: Matrix, scaling: Scaling, copied: Indices | None = None) -> None:
        """`copied` lists the columns, of a larger matrix, of which this one is a copy."""
        self.matrix = matrix
        self.scaling = scaling
        self.copied = copied
        self.shape = (matrix.shape[0], scaling.width)

    @classmethod
    def as_it_is(cls, values: Floats, copied: Indices | None = None) -> "Standardized":
        return cls(Dense(values), Scaling.identity(values.shape[1]), copied)

    def times(self, coefficients: Floats) -> Floats:
        intercepts, slopes = self.scaling.unscaled(coefficients)
        products = self.matrix.times(slopes)
        products += intercepts[:, None]
        return products

    def transpose_times(self, vectors: Floats) -> Floats:
        return self.scaling.products(vectors.sum(axis=1), self.matrix.transpose_times(vectors))

    def rounded_transpose_times(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Return about `transpose_times`, and each row's largest error in `rounding_units`."""
        assert isinstance(self.matrix, Dense)
        rounded = Rounded.of(self.matrix)
        scaling = self.scaling
        products, errors = rounded.products(vectors, scaling.centre, scaling.inverse_scale)
        return scaling.rotated(products), errors

    def rounding_units(self) -> Floats:
        assert isinstance(self.matrix, Dense)
        scale = self.scaling.inverse_scale
        basis = self.scaling.basis
        units = np.append(0, Rounded.of(self.matrix).units[: len(scale)] * scale)
        if basis is None:
            return units
        sizes = basis.lines._replace(data=np.abs(basis.lines.data))
        return Sparse(sizes, basis.shape).transpose_times(units[None])[0]

    def gram(self, weights: Floats, rough: bool = False) -> Floats:
        scaling = self.scaling
        nothing = np.zeros((0, len(weights)))
        gram = self.matrix.cross(weights, scaling.centre, scaling.inverse_scale, nothing, rough)
        return scaling.rotated_gram(gram)

    def squares(self, weights: Floats) -> Floats:
        """Return the diagonal of `gram`; within a group, a typical value."""
        scaling = self.scaling
        total = weights.sum()
        sums, squares = self.matrix.moments(weights)
        squares = (squares - scaling.centre * (2 * sums - total * scaling.centre)).clip(0)
        squares = np.append(total, squares * scaling.inverse_scale**2)
        if scaling.basis is None:
            return squares
        return scaling.basis.moments(squares)[1] / scaling.basis.moments(np.ones(len(squares)))[1]

    def sum_over_rows(
        self, function: Callable[..., Sums], per_row: Any, *args: Any, in_tiles: bool = True
    ) -> Sums:
        return self.matrix.sum_over_rows(
            _on_standardized, per_row, function, self.scaling, *args, in_tiles=in_tiles
        )

    def vectors(self, index: Indices) -> Floats:
        """Return these columns as rows. Column 0 is the ones."""
        out = np.empty((len(index), self.shape[0]))
        out[index == 0] = 1
        rows = np.flatnonzero(index)
        if len(rows):
            self._copy(index[rows], rows, out)
        return out

    def _copy(self, index: Indices, rows: Indices, out: Floats) -> None:
        matrix = self.matrix
        columns, scaling = self.scaling.part(index)
        if isinstance(matrix, Dense) and matrix.is_plain:
            values = matrix.values
        else:
            values = matrix.columns(columns).to_array()
            columns = np.arange(len(columns))
        if scaling.basis is None:
            copy_columns(values, columns, scaling.centre, scaling.inverse_scale, rows, out)
            return
        plain = np.empty((len(columns), len(values)))
        copy_columns(
            values, columns, scaling.centre, scaling.inverse_scale, np.arange(len(plain)), plain
        )
        lines = scaling.basis.lines
        _combine(lines.begins[1:], lines.places - 1, lines.data, plain, rows, out)

    def columns(self, index: Indices, earlier: "Standardized | None" = None) -> "Standardized":
        """Return these columns, in increasing order from 0. `earlier` may hold some already."""
        if self.matrix.is_sparse or self.matrix.split_by_rows:
            columns, scaling = self.scaling.part(index[1:])
            return Standardized(self.matrix.columns(columns), scaling)
        values = np.empty((len(index) - 1, self.shape[0]))
        rows = np.arange(len(index) - 1)
        if earlier is not None and earlier.copied is not None:
            positions, is_known = positions_in(earlier.copied, index[1:])
            earlier._copy(positions[is_known], rows[is_known], values)
            rows = rows[~is_known]
        if len(rows):
            self._copy(index[1:][rows], rows, values)
        return Standardized.as_it_is(values.T, index)


@in_place_kernel
def _combine(
    begins: Indices, places: Any, data: Floats, given: Floats, rows: Indices, out: Floats
) -> None:
    """Fill these `rows` of `out` with a sparse matrix times `given`."""
    for at in range(len(rows)):
        row = out[rows[at]]
        for i in range(len(row)):
            row[i] = 0.0
        for k in range(begins[at], begins[at + 1]):
            other = given[places[k]]
            share = data[k]
            for i in range(len(row)):
                row[i] += share * other[i]


def positions_in(known: Indices, wanted: Indices) -> tuple[Indices, Any]:
    """Return where each of `wanted` is among the sorted `known`, and whether it is there at all."""
    positions = np.minimum(known.searchsorted(wanted), len(known) - 1)
    return positions, known[positions] == wanted


def _on_standardized(
    tile: Matrix, per_row: Any, function: Callable[..., Sums], scaling: Scaling, *args: Any
) -> Sums:
    return function(Standardized(tile, scaling), per_row, *args)
