"""The map between a matrix's own columns and the standardized ones that the solver works on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.products import standardize_products
from penreg.matrices.sparse import Sparse

# A direction of a group with less than this share of its largest variance is rounding error.
_LEAST_VARIANCE_SHARE = 1e-12
_COLUMNS_PER_PRODUCT = 48

Covariances = Callable[[list[Indices]], list[Floats]]


@dataclass(frozen=True)
class Scaling:
    """The solver's columns are `[1, (X - centre) * inverse_scale] @ basis`.

    `basis` is None, or it keeps the ones and makes each group of columns orthonormal and adjacent.
    """

    centre: Floats
    inverse_scale: Floats
    basis: Sparse | None = None

    @classmethod
    def identity(cls, columns: int) -> "Scaling":
        return cls(np.zeros(columns), np.ones(columns))

    @property
    def width(self) -> int:
        return 1 + len(self.centre) if self.basis is None else self.basis.shape[1]

    def rotated(self, values: Floats) -> Floats:
        return values if self.basis is None else self.basis.transpose_times(values)

    def unrotated(self, coefficients: Floats) -> Floats:
        return coefficients if self.basis is None else self.basis.times(coefficients)

    def rotated_gram(self, gram: Floats) -> Floats:
        return gram if self.basis is None else self.rotated(self.rotated(gram).T)

    def unscaled(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the intercepts and slopes on X of rows of standardized coefficients."""
        slopes = self.unrotated(coefficients)[:, 1:] * self.inverse_scale
        return coefficients[:, 0] - slopes @ self.centre, slopes

    def scaled(self, intercepts: Floats, slopes: Floats) -> Floats:
        """Undo `unscaled`. Columns that are left out are taken at their centre."""
        scale = np.reciprocal(self.inverse_scale, where=self.inverse_scale > 0, out=0 * self.centre)
        values = np.column_stack([intercepts + slopes @ self.centre, slopes * scale])
        if self.basis is None:
            return values
        return self.rotated(values) / self.basis.moments(np.ones(values.shape[1]))[1]

    def products(self, totals: Floats, raw: Floats) -> Floats:
        """Turn the sums of some vectors and their products with X into standardized products."""
        out = np.empty((len(raw), 1 + raw.shape[1]))
        standardize_products(
            totals, np.ascontiguousarray(raw), self.centre, self.inverse_scale, out
        )
        return self.rotated(out)

    def part(self, index: Indices) -> tuple[Indices, "Scaling"]:
        """Return the columns of X behind these of the solver's (never 0), and their scaling."""
        columns, basis = index - 1, None
        if self.basis is not None:
            lines = self.basis.columns(np.append(0, index)).lines
            used, places = np.unique(lines.places, return_inverse=True)
            columns = used[1:].astype(np.intp) - 1
            basis = Sparse(
                lines._replace(places=places.astype(np.int32)), (len(used), len(index) + 1)
            )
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
        rows, columns, entries = [np.full(1, -1)], [np.full(1, -1)], [np.ones(1)]
        for size in np.unique(sizes):
            slots = begins[sizes == size, None] + np.arange(size)
            variances, axes = np.linalg.eigh(self._correlations(order[slots], covariances))
            is_real = variances > _LEAST_VARIANCE_SHARE * variances[:, -1:]
            axes *= (is_real / np.sqrt(np.where(is_real, variances, 1)))[:, None, :]
            axes *= self.inverse_scale[order[slots], None] > 0
            rows.append(np.repeat(order[slots], size))
            columns.append(np.tile(slots, size).ravel())
            entries.append(axes.ravel())
        positions = (np.concatenate(rows) + 1, np.concatenate(columns) + 1)
        basis = sparse.csc_array((np.concatenate(entries), positions), shape=(len(groups) + 1,) * 2)
        basis.eliminate_zeros()
        kept = np.flatnonzero(np.diff(basis.indptr))
        return replace(self, basis=Sparse.of(basis).columns(kept)), groups[order[kept[1:] - 1]]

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
