"""The map between a matrix's own columns and the standardized ones that the solver works on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.products import standardize_products

# A direction of a group with less than this share of its largest variance is rounding error.
_LEAST_VARIANCE_SHARE = 1e-12
_COLUMNS_PER_PRODUCT = 48

Covariances = Callable[[list[Indices]], list[Floats]]


@dataclass(frozen=True)
class Scaling:
    """The solver's columns are a column of ones, then `((X - centre) * inverse_scale) @ basis`.

    `basis` is None, or a sparse matrix that makes each group of columns orthonormal and adjacent.
    """

    centre: Floats
    inverse_scale: Floats
    basis: Any = None

    @property
    def width(self) -> int:
        return 1 + (len(self.centre) if self.basis is None else self.basis.shape[1])

    def rotated(self, values: Floats) -> Floats:
        return values if self.basis is None else values @ self.basis

    def unscaled(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the intercepts and slopes on X of rows of standardized coefficients."""
        slopes = coefficients[:, 1:] if self.basis is None else coefficients[:, 1:] @ self.basis.T
        slopes = slopes * self.inverse_scale
        return coefficients[:, 0] - slopes @ self.centre, slopes

    def scaled(self, intercepts: Floats, slopes: Floats) -> Floats:
        """Undo `unscaled`. Columns that are left out are taken at their centre."""
        scale = np.reciprocal(self.inverse_scale, where=self.inverse_scale > 0, out=0 * self.centre)
        values = self.rotated(slopes * scale)
        if self.basis is not None:
            values /= self.basis.power(2).sum(axis=0)
        return np.column_stack([intercepts + slopes @ self.centre, values])

    def products(self, totals: Floats, raw: Floats) -> Floats:
        """Turn the sums of some vectors and their products with X into standardized products."""
        out = np.empty((len(raw), 1 + raw.shape[1]))
        standardize_products(
            totals, np.ascontiguousarray(raw), self.centre, self.inverse_scale, out
        )
        return out if self.basis is None else np.column_stack([totals, self.rotated(out[:, 1:])])

    def gram(self, total: float, sums: Floats, products: Floats) -> Floats:
        """Turn the weighted sums and cross-products of `X - centre` into standardized ones."""
        gram = np.empty((self.width, self.width))
        gram[0, 0] = total
        gram[0, 1:] = gram[1:, 0] = self.rotated(sums * self.inverse_scale)
        products *= self.inverse_scale
        products *= self.inverse_scale[:, None]
        gram[1:, 1:] = products if self.basis is None else self.rotated(self.rotated(products).T)
        return gram

    def part(self, index: Indices) -> tuple[Indices, "Scaling"]:
        """Return the columns of X behind these of the solver's (never 0), and their scaling."""
        columns, basis = index - 1, None
        if self.basis is not None:
            basis = self.basis[:, columns]
            columns = np.unique(basis.indices).astype(np.intp)
            basis = basis[columns]
        return columns, Scaling(self.centre[columns], self.inverse_scale[columns], basis)

    def orthonormalized(
        self, groups: Indices, covariances: Covariances
    ) -> tuple["Scaling", Indices]:
        """Return a scaling with orthonormal groups, and the group of each column that it makes.

        `covariances` gives the cross-products about the centre within some sets of columns of X.
        """
        from scipy import sparse

        order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
        begins = np.cumsum(sizes) - sizes
        rows, columns, entries = [], [], []
        for size in np.unique(sizes):
            slots = begins[sizes == size, None] + np.arange(size)
            variances, axes = np.linalg.eigh(self._correlations(order[slots], covariances))
            is_real = variances > _LEAST_VARIANCE_SHARE * variances[:, -1:]
            axes *= (is_real / np.sqrt(np.where(is_real, variances, 1)))[:, None, :]
            axes *= self.inverse_scale[order[slots], None] > 0
            rows.append(np.repeat(order[slots], size))
            columns.append(np.tile(slots, size).ravel())
            entries.append(axes.ravel())
        positions = (np.concatenate(rows), np.concatenate(columns))
        basis = sparse.csc_array((np.concatenate(entries), positions), shape=(len(groups),) * 2)
        basis.eliminate_zeros()
        kept = np.flatnonzero(np.diff(basis.indptr))
        return replace(self, basis=basis[:, kept]), groups[order[kept]]

    def _correlations(self, members: Indices, covariances: Covariances) -> Floats:
        """Return the scaled cross-products within each row of `members`."""
        count, size = members.shape
        step = max(1, _COLUMNS_PER_PRODUCT // size)
        blocks = [
            np.einsum("gigj->gij", whole.reshape(len(whole) // size, size, -1, size))
            for whole in covariances(
                [members[at : at + step].ravel() for at in range(0, count, step)]
            )
        ]
        scales = self.inverse_scale[members]
        return np.concatenate(blocks) * scales[:, :, None] * scales[:, None, :]
