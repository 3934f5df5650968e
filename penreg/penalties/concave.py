"""Folded concave penalties: the lasso's `threshold * t`, plus a smooth concave remainder q(t).

Here t is the size of a coefficient, or the Euclidean norm of a group. A remainder is a routine of
`(parameter, sizes, thresholds, values, slopes, curvatures)`. For each size and threshold it fills
in q, q' and q''. It must have q(0) = q'(0) = 0, so that columns enter where the lasso's would.

A concavity refers to a loss of curvature 1. For a loss of curvature h at the null model, the
remainder is q(h t) / h.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numba import types

from penreg.arrays import Floats
from penreg.errors import PenregError, require_number
from penreg.penalties.base import Penalty
from penreg.penalties.group import first_of, length, members, size_of
from penreg.penalties.weights import SWEEP, WEIGHTS, Sweep, Weights
from penreg.simd.compiled import call, routine, subroutine
from penreg.simd.panels import add_to, get, put
from penreg.simd.vectors import LANES, filled, where

#: The rows of the scratch space that `evaluate_remainder` works in.
SIZES, THRESHOLDS, VALUES, SLOPES, CURVATURES = range(5)
SCRATCH_ROWS = 5


@dataclass(frozen=True)
class Concave(Penalty):
    """A penalty that stops growing at `concavity` times the threshold."""

    concavity: float

    #: At or below this, even one standardized column has no unique solution.
    least_concavity: ClassVar[float]

    def __post_init__(self) -> None:
        hint = "The larger it is, the nearer the penalty comes to the lasso."
        concavity = require_number("concavity", self.concavity, self.least_concavity, np.inf, hint)
        if concavity == self.least_concavity:
            raise PenregError(
                f"concavity must be above {concavity:g} for {self.name.upper()}. {hint}"
            )
        object.__setattr__(self, "concavity", concavity)

    @property
    def parameter(self) -> float:
        return self.concavity

    def label(self, alpha: float, is_grouped: bool) -> str:
        name = f"group {self.name.upper()}" if is_grouped else self.name.upper()
        mixing = "" if alpha == 1 else f", alpha = {alpha:g}"
        return f"{name} (concavity = {self.concavity:g}{mixing})"


@subroutine
def evaluate_remainder(remainder: int, parameter: float, scratch: Floats, count: int) -> None:
    """Run a remainder on the first `count` sizes and thresholds in the scratch space."""
    given = (parameter, scratch[SIZES][:count], scratch[THRESHOLDS][:count])
    found = (scratch[VALUES][:count], scratch[SLOPES][:count], scratch[CURVATURES][:count])
    call(remainder, given + found)


@routine(types.intp, WEIGHTS, SWEEP)
def add_remainder(remainder: int, weights: Weights, sweep: Sweep) -> None:
    """Add a remainder's value, gradient and curvature to those of a sweep."""
    scratch = sweep.scratch
    n_groups = len(weights.starts) - 1
    for group in range(n_groups):
        first = first_of(weights, group)
        size = length(weights, group, sweep.points)
        put(scratch[SIZES], group, weights.null_curvatures[first] * size)
        put(scratch[THRESHOLDS], group, get(sweep.l1, 0) * weights.lasso[first])

    evaluate_remainder(remainder, weights.parameter, scratch, n_groups * LANES)

    value = filled(0)
    for group in range(n_groups):
        scale = weights.null_curvatures[first_of(weights, group)]
        scaled_size = get(scratch[SIZES], group)
        inverse = where(scaled_size > 0, scale / scaled_size, 0.0)
        across = get(scratch[SLOPES], group) * inverse
        along = get(scratch[CURVATURES], group) * scale
        value += get(scratch[VALUES], group) / scale
        for j in members(weights, group):
            add_to(sweep.slopes, j, across * get(sweep.points, j))
        if size_of(weights, group) == 1:
            add_to(sweep.isotropic, group, along)
        else:
            add_to(sweep.isotropic, group, across)
            add_to(sweep.radial, group, (along - across) * inverse * inverse)
    add_to(sweep.values, 0, value)
