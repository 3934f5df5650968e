"""The penalty and bounds on the solver's variables."""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.compiled import kernel


class Penalty(NamedTuple):
    """At strengths (l1, l2): the sum over blocks b of `l1 * lasso * |b| + l2 * ridge * |b|^2 / 2`.

    Block k is the variables `starts[k]:starts[k + 1]`, which share their `lasso` and `ridge`.
    Bounds of 0 on both sides exclude a variable. A gradient times `units` is on the scale that the
    tolerance refers to.
    """

    starts: Indices
    lasso: Floats
    ridge: Floats
    lower: Floats
    upper: Floats
    units: Floats

    @property
    def has_groups(self) -> bool:
        return len(self.starts) <= len(self.lasso)

    @property
    def sizes(self) -> Indices:
        return self.starts[1:] - self.starts[:-1]

    def variables_of(self, blocks: Mask) -> Indices:
        return (blocks.repeat(self.sizes) if self.has_groups else blocks).nonzero()[0]

    def any_in_block(self, flags: Mask) -> Mask:
        return np.logical_or.reduceat(flags, self.starts[:-1]) if self.has_groups else flags

    def unpenalized(self) -> Mask:
        """Return the blocks that are in every model."""
        return self.any_in_block((self.lasso == 0) & (self.lower < self.upper))

    def possible(self) -> Mask:
        return self.any_in_block(self.lower < self.upper)

    def part(self, blocks: Mask) -> "Penalty":
        variables = self.variables_of(blocks)
        starts = np.arange(len(variables) + 1)
        if self.has_groups:
            starts = np.append(0, np.cumsum(self.sizes[blocks]))
        return Penalty(starts, *[values[variables] for values in self[1:]])

    def ungrouped(self) -> "Penalty":
        """Return the same penalty for l1 = 0, at which blocks do not matter."""
        sizes = self.sizes
        units = self.units * np.repeat(np.sqrt(sizes), sizes)
        return self._replace(starts=np.arange(len(units) + 1), units=units)

    def block_norms(self, values: Floats) -> Floats:
        if not self.has_groups:
            return np.abs(values)
        return np.sqrt(np.add.reduceat(values**2, self.starts[:-1]))

    def value(self, l1: float, l2: float, x: Floats) -> float:
        return float(
            l1 * self.lasso[self.starts[:-1]] @ self.block_norms(x) + l2 * self.ridge @ x**2 / 2
        )

    def curvature(self, l1: float, l2: float, x: Floats, free: Indices) -> tuple[Floats, Floats]:
        """Return the second derivative in these variables, at none of which is a kink.

        It is `diag(diagonal) - radial.T @ radial`, where `radial` has a row for each group.
        """
        diagonal = l2 * self.ridge[free]
        if not (self.has_groups and l1 > 0):
            return diagonal, np.zeros((0, len(free)))
        block = self.starts.searchsorted(free, side="right") - 1
        norms = self.block_norms(x)[block]
        norms[norms == 0] = 1
        bends, (used, row) = l1 * self.lasso[free] / norms, np.unique(block, return_inverse=True)
        radial = np.zeros((len(used), len(free)))
        radial[row, np.arange(len(free))] = np.sqrt(bends) * x[free] / norms
        return diagonal + bends, radial


@kernel
def subtract_radial(system: Floats, radial: Floats) -> None:
    """Subtract `radial.T @ radial`, for rows as sparse as those of `Penalty.curvature`."""
    for row in radial:
        for i in range(len(row)):
            if row[i] != 0:
                for j in range(len(row)):
                    system[i, j] -= row[i] * row[j]
