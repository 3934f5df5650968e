"""A penalty's curvature in the free variables of one solution, held by its eigenvalues."""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.penalties import PosedPenalty


class PenaltyCurvature(NamedTuple):
    """Within a group, it is `along` in the direction of the group's `axis` and `across` in others.

    Each field but `starts` has an entry for each of `free`.
    """

    free: Indices
    across: Floats
    along: Floats
    #: A unit vector within each group, or zeros where the curvature is the same all round.
    axis: Floats
    #: Where each group begins.
    starts: Indices

    @classmethod
    def at(cls, penalty: PosedPenalty, l1: float, l2: float, x: Floats) -> "PenaltyCurvature":
        free = np.flatnonzero(penalty.is_free(x))
        across, radial, groups = penalty.curvature_by_group(l1, l2, x, free)
        if not radial.any():
            return cls(free, across, across, radial, np.arange(len(free)))
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        lost = np.bincount(groups, radial**2)[groups]
        axis = radial / np.sqrt(np.where(lost > 0, lost, 1))
        return cls(free, across, np.maximum(across - lost, 0), axis, starts)

    @property
    def _sizes(self) -> Indices:
        return np.diff(self.starts, append=len(self.free))

    @property
    def _is_diagonal(self) -> bool:
        return self.along is self.across

    def plus(self, least: Floats) -> "PenaltyCurvature":
        """Return it with at least so much more on the diagonal."""
        if self._is_diagonal:
            across = self.across + least
            return self._replace(across=across, along=across)
        # A group with an axis needs the same in every direction.
        of_group = np.maximum.reduceat(least, self.starts).repeat(self._sizes)
        added = np.where(self.along < self.across, of_group, least)
        return self._replace(across=self.across + added, along=self.along + added)

    def eigenvalues(self) -> Floats:
        values = self.across.copy()
        values[self.starts] = self.along[self.starts]
        return values

    def times(self, vectors: Floats, power: float = 1.0) -> Floats:
        """Return rows of `vectors` times a power of the matrix."""
        across = self.across**power
        products = vectors * across
        if not self._is_diagonal:
            on_axes = np.add.reduceat(vectors * self.axis, self.starts, axis=1)
            products += on_axes.repeat(self._sizes, 1) * ((self.along**power - across) * self.axis)
        return products

    def add_to(self, matrix: Floats, power: float = 1.0) -> Floats:
        """Add a power of the matrix to another, and return that."""
        across = self.across**power
        matrix.flat[:: len(matrix) + 1] += across
        if not self._is_diagonal:
            sizes = self._sizes
            lengths = sizes.repeat(sizes)
            rows = np.arange(len(matrix)).repeat(lengths)
            firsts = self.starts.repeat(sizes) - (lengths.cumsum() - lengths)
            columns = firsts[rows] + np.arange(len(rows))
            changes = (self.along**power - across) * self.axis
            matrix[rows, columns] += changes[rows] * self.axis[columns]
        return matrix
