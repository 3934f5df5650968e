"""The records that the active-set method works on."""

from typing import NamedTuple

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.penalties import Strengths
from penreg.penalties.concave import SCRATCH_ROWS
from penreg.simd.panels import (
    aligned_rows,
    zero_panels,
)
from penreg.simd.triangles import (
    packed_rows,
)
from penreg.simd.vectors import LANES


class Cholesky(NamedTuple):
    """`root.T @ root` is the Hessian of `members[: size[0]]`, plus damping and a ridge.

    That ridge, `ridge[0]`, need only be near the true one: the rest goes into the linear term.
    """

    hessian: Floats
    damping: Floats
    #: Packed as in `simd.triangles`, with 1 over each diagonal entry in `inverses`.
    root: Floats
    inverses: Floats
    members: Indices
    is_member: Mask
    size: Indices
    ridge: Floats


class Space(NamedTuple):
    """The memory of a `Work`, and for the targets of several problems."""

    vectors: Floats
    panels: Floats
    is_far: Mask
    freed: Indices
    scratch: Floats
    targets: Floats


class Quadratics(NamedTuple):
    """A problem for each lambda: the loss's expansion about a centre, and the penalty's strength.

    A problem without a centre of its own shares the last, and starts from the solution before it.
    """

    strengths: Strengths
    #: At each centre. A variable at 0 is not looked at if it is several of these from entering.
    violations: Floats
    centres: Floats
    gradients: Floats


class Plan(NamedTuple):
    #: The l2 that the Cholesky factor holds, or `EACH_OWN_RIDGE`.
    ridge: float
    backwards: bool
    #: Whether the model is the loss itself, so that its minimizer is worth any number of rounds.
    is_true: bool


class Remainder(NamedTuple):
    """A concave remainder. Where None stands in its place, the code for it is not compiled."""

    address: int
    #: How often its tangent may be renewed.
    linearizations: int


class Work(NamedTuple):
    """One problem: minimize `x @ H @ x / 2 - target @ x + thresholds @ |x|`."""

    #: Less the part of the variables that are held at a bound.
    target: Floats
    thresholds: Floats
    #: The side of 0 that each free variable keeps to; 0 if it has no threshold.
    signs: Floats
    #: The quadratic's slope in each held variable.
    slopes: Floats
    #: The point with its held variables at 0.
    free_part: Floats
    is_far: Mask
    #: The held variables that should move, and by how much each slope passes its threshold.
    freed: Indices
    excesses: Floats
    #: These three are in the order of the members: the forward solution, the minimizer over the
    #: free variables, and where each of them must stop on the way there.
    forward: Floats
    goal: Floats
    stops: Floats
    #: Where the factor's damping and surplus of ridge shrink towards.
    anchor: Floats
    #: The remainder's slopes: those that `target` allows for, here, and at the previous point.
    tangent: Floats
    remainder_slopes: Floats
    earlier_slopes: Floats
    rotations: Floats
    panel: Floats
    scratch: Floats


def empty_cholesky(hessian: Floats, damping: Floats) -> Cholesky:
    size = len(hessian)
    return Cholesky(
        hessian,
        damping,
        root=aligned_rows(np.zeros, packed_rows(size)),
        inverses=np.zeros(size + LANES),
        members=np.empty(size, dtype=np.intp),
        is_member=np.zeros(size, dtype=bool),
        size=np.zeros(1, dtype=np.intp),
        ridge=np.zeros(1),
    )


def new_space(size: int, count: int, has_remainder: bool) -> Space:
    """Return the space for `count` problems with centres of their own."""
    panels = zero_panels(4, size + 2 * LANES)
    return Space(
        vectors=panels[2:].reshape(2 * LANES, -1),
        panels=panels[:2],
        is_far=np.empty(size, dtype=bool),
        freed=np.empty(size, dtype=np.intp),
        scratch=np.empty((SCRATCH_ROWS, size if has_remainder else 0)),
        targets=np.empty((count, size)),
    )
