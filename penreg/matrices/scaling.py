"""The map between a matrix's own columns and the standardized ones that the solver works on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.matrices.base import Stored
from penreg.matrices.products import standardize_products
from penreg.matrices.sparse import Sparse
from penreg.parallel import free_threads, thread_map

#: A direction of a group with less than this share of its largest variance is rounding error.
LEAST_VARIANCE_SHARE = 1e-12
_ENTRIES_AT_ONCE = 2**15
_ENTRIES_WORTH_THREADS = 2**13

Covariances = Callable[[Indices], Floats]


@dataclass(frozen=True)
class Scaling:
    """The solver's columns are `[1, (X - centre) * inverse_scale] @ basis`.

    `basis` is None, or it keeps the ones and makes the columns of each group adjacent. It may also
    make them orthonormal, and use a column of X in several groups.
    """

    centre: Floats
    inverse_scale: Floats
    basis: Sparse | None = None

    @staticmethod
    def identity(columns: int) -> "Scaling":
        return _Identity(np.zeros(columns), np.ones(columns))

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
        columns = index - 1
        basis = None
        if self.basis is not None:
            lines = self.basis.columns(np.append(0, index)).lines
            is_used = np.zeros(self.basis.shape[0], dtype=bool)
            is_used[lines.places] = True
            columns = np.flatnonzero(is_used[1:])
            places = (is_used.cumsum(dtype=np.int32) - 1)[lines.places]
            basis = Sparse(lines._replace(places=places), (1 + len(columns), len(index) + 1))
        return columns, Scaling(self.centre[columns], self.inverse_scale[columns], basis)

    def uncentred_blocks(self, matrix: Sparse, n_entries: int) -> Iterator[Sparse]:
        """Yield the solver's columns but the ones, about so many entries at a time.

        They are not centred, so that they stay sparse.
        """
        assert self.basis is not None
        axes = (self.basis.in_scipy()[1:, 1:] * self.inverse_scale[:, None]).tocsc()
        values = matrix.in_scipy().tocsc()
        lengths = np.minimum(np.diff(values.indptr) @ (axes != 0), matrix.shape[0])
        begins = np.flatnonzero(np.diff(np.cumsum(lengths) // n_entries, prepend=-1))
        for begin, end in pairwise([*begins, len(lengths)]):
            # By way of rows, the entries are sorted in linear time.
            yield Sparse.of((values @ axes[:, begin:end]).tocsr().tocsc())

    def with_basis_of(self, copies: "Scaling", column_of_copy: Indices) -> "Scaling":
        """Return this scaling with the basis of one on copies of its columns."""
        assert copies.basis is not None
        lines = copies.basis.lines
        place_of_copy = np.append(0, 1 + column_of_copy).astype(np.int32)
        shape = (1 + len(self.centre), copies.width)
        return replace(
            self, basis=Sparse(lines._replace(places=place_of_copy[lines.places]), shape)
        )

    def sorted_by(self, groups: Indices) -> tuple["Scaling", Indices]:
        """Return a scaling that only makes groups adjacent, and the group of each column."""
        order = np.argsort(groups, kind="stable")
        order = order[self.inverse_scale[order] > 0]
        width = 1 + len(order)
        lines = Stored(
            begins=np.arange(width + 1, dtype=np.intp),
            places=np.append(0, 1 + order).astype(np.int32),
            data=np.ones(width),
            lines_are_rows=False,
        )
        return replace(self, basis=Sparse(lines, (1 + len(groups), width))), groups[order]

    def orthonormalized(
        self, groups: Indices, covariances: Covariances, is_left_as_is: Mask
    ) -> tuple["Scaling", Indices]:
        """Return a scaling with orthonormal groups, and the group of each column that it makes.

        `covariances` gives the cross-products about the centre within each row of columns of X.
        The groups that `is_left_as_is` flags are only made adjacent.
        """
        order = np.argsort(groups, kind="stable")
        sizes = np.bincount(groups)
        begins = np.cumsum(sizes) - sizes
        lengths = np.append(1, np.where(is_left_as_is, 1, sizes)[groups[order]])
        ends = np.append(0, np.cumsum(lengths))
        places = np.zeros(ends[-1], dtype=np.int32)
        entries = np.ones(ends[-1])
        is_kept = np.ones(len(lengths), dtype=bool)
        (slots,) = is_left_as_is[groups[order]].nonzero()
        places[ends[1 + slots]] = 1 + order[slots]
        is_kept[1 + slots] = self.inverse_scale[order[slots]] > 0
        for slots in _slots_by_size(begins, np.where(is_left_as_is, 0, sizes)):
            members = order[slots]
            scales = self.inverse_scale[members][:, None, :]
            variances, axes = _principal_axes(covariances(members) * scales * scales.swapaxes(1, 2))
            is_real = variances > LEAST_VARIANCE_SHARE * variances[:, -1:]
            is_kept[1 + slots] = is_real
            axes = axes.swapaxes(1, 2) / np.sqrt(np.where(is_real, variances, 1))[:, :, None]
            at = ends[1 + slots, None] + np.arange(len(slots.T))
            places[at] = 1 + members[:, None, :]
            entries[at] = np.where(scales > 0, axes, 0.0)
        # A column that is left out must not look used, and the first of a line stands for it.
        is_entry = (entries != 0) & is_kept.repeat(lengths)
        counts = np.add.reduceat(is_entry, ends[:-1], dtype=np.int32)[is_kept]
        entries = entries[is_entry]
        places = places[is_entry]
        ends = np.append(0, np.cumsum(counts, dtype=np.intp))
        lines = Stored(begins=ends, places=places, data=entries, lines_are_rows=False)
        basis = Sparse(lines, (len(lengths), len(counts)))
        return replace(self, basis=basis), groups[order[is_kept[1:]]]


class _Identity(Scaling):
    """That of a working copy, whose columns are standardized already."""

    def unscaled(self, coefficients: Floats) -> tuple[Floats, Floats]:
        return coefficients[:, 0], coefficients[:, 1:]


def _principal_axes(covariances: Floats) -> tuple[Floats, Floats]:
    """Return `np.linalg.eigh` of a stack of matrices."""
    threads = free_threads() if covariances.size > _ENTRIES_WORTH_THREADS else 1
    parts = thread_map(np.linalg.eigh, np.array_split(covariances, threads))
    variances, axes = zip(*parts, strict=True)
    return np.concatenate(variances), np.concatenate(axes)


def _slots_by_size(begins: Indices, sizes: Indices) -> Iterator[Indices]:
    """Yield the positions of the members of some groups of one size, a row for each group."""
    for size in np.unique(sizes[sizes > 0]):
        firsts = begins[sizes == size, None]
        step = max(1, _ENTRIES_AT_ONCE // size**2)
        for at in range(0, len(firsts), step):
            yield firsts[at : at + step] + np.arange(size)
