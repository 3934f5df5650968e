"""Evaluate a whole penalty within a kernel: the ridge, any remainder, and the norm."""

from typing import NamedTuple

import numpy as np
from numba import types

from penreg.arrays import Floats
from penreg.penalties.concave import SCRATCH_ROWS
from penreg.penalties.weights import Sweep, Weights
from penreg.simd.compiled import call, inlined, record_type, subroutine
from penreg.simd.panels import add_to, clear, get, put, zero_panels
from penreg.simd.vectors import LANES, any_lane, filled


class Addresses(NamedTuple):
    """Where a penalty's routines lie. The last two are 0 if it has no remainder."""

    evaluate: int
    remainder: int = 0
    #: That of `concave.add_remainder`, which is compiled only if it is needed.
    add_remainder: int = 0


ADDRESSES = record_type(Addresses, types.intp, types.intp, types.intp)


@inlined
def has_groups(weights: Weights) -> bool:
    return len(weights.starts) <= len(weights.lasso)


@inlined
def is_curved(weights: Weights, addresses: Addresses) -> bool:
    """Say whether the penalty has any curvature but the ridge's."""
    return has_groups(weights) or addresses.remainder != 0


class Space(NamedTuple):
    """The memory of a `Sweep`."""

    panels: Floats
    scratch: Floats


def new_space(weights: Weights, addresses: Addresses) -> Space:
    size = len(weights.lasso)
    n_groups = len(weights.starts) - 1
    has_curvature = n_groups < size or addresses.remainder != 0
    # Single rows are kept in a panel of their own, which comes first.
    panels = zero_panels(5 if has_curvature else 3, size)
    return Space(panels, np.empty((SCRATCH_ROWS, n_groups * LANES if addresses.remainder else 0)))


@subroutine
def sweep_in(space: Space, weights: Weights, addresses: Addresses) -> Sweep:
    """It returns views, so only an `in_place_kernel` may call it."""
    panels = space.panels
    n_curved = len(weights.starts) - 1 if is_curved(weights, addresses) else 0
    return Sweep(
        l1=panels[0, 0],
        points=panels[1],
        slopes=panels[2],
        isotropic=panels[-2, :n_curved],
        radial=panels[-1, :n_curved],
        values=panels[0, 1],
        violations=panels[0, 2],
        scratch=space.scratch,
    )


@subroutine
def evaluate(weights: Weights, addresses: Addresses, l2: Floats, sweep: Sweep) -> None:
    """Fill in a sweep, given its points and the loss's gradient. Its curvatures omit the ridge."""
    value = filled(0)
    if any_lane(get(l2, 0) > 0):
        for j in range(np.uintp(len(weights.ridge))):
            slope = get(l2, 0) * weights.ridge[j] * get(sweep.points, j)
            add_to(sweep.slopes, j, slope)
            value += slope * get(sweep.points, j)
    put(sweep.values, 0, value * 0.5)
    clear(sweep.isotropic)
    clear(sweep.radial)
    if addresses.remainder:
        call(addresses.add_remainder, (addresses.remainder, weights, sweep))
    call(addresses.evaluate, (weights, sweep))
