"""The records that a penalty's compiled routines work on, and the signatures of those routines."""

from collections.abc import Callable
from typing import NamedTuple

from numba import types

from penreg.arrays import Floats, Indices
from penreg.simd.compiled import (
    INDICES,
    OUT_MATRIX,
    OUT_VECTOR,
    VECTOR,
    record_type,
    routine,
)

#: Compiles a routine if need be, and returns its address.
Routine = Callable[[], int]


class Weights(NamedTuple):
    """What is particular to each of the solver's variables.

    At the strengths (l1, l2), a group of variables x has the penalty
    `l1 * lasso * norm(x) + l2 * ridge * |x|^2 / 2`, plus any concave remainder.
    """

    #: Group g is the variables `starts[g] : starts[g + 1]`, which share their weights. A lasso has
    #: groups of one.
    starts: Indices
    lasso: Floats
    ridge: Floats
    #: Bounds of 0 on both sides exclude a variable.
    lower: Floats
    upper: Floats
    #: A gradient times this is on the scale that the tolerance refers to.
    units: Floats
    #: The loss's curvature at the null model, which a remainder needs. Otherwise it is empty.
    null_curvatures: Floats
    #: The number that the user gave the penalty, such as a concavity.
    parameter: float


class Sweep(NamedTuple):
    """Eight points at which a penalty is evaluated, each with its own l1, and what is found there.

    A panel has a row of eight lanes for each variable, or for each group.
    """

    l1: Floats
    points: Floats
    #: It comes with the gradient of the smooth part, and leaves with the objective's subgradient
    #: of least length. That is 0 at an optimum.
    slopes: Floats
    #: Within a group, the penalty's Hessian is `isotropic * I + radial * outer(x, x)`.
    isotropic: Floats
    radial: Floats
    values: Floats
    #: The longest group of `slopes`, in the weights' units.
    violations: Floats
    #: For a remainder to work in. Each row has a lane for each group and point.
    scratch: Floats


class ProximalStep(NamedTuple):
    """For each group, minimize `curvature * |x|^2 / 2 + linear @ x + l1 * lasso * norm(x)`."""

    l1: Floats
    curvatures: Floats
    linear: Floats
    #: Gets the minimizers, within their bounds.
    points: Floats


WEIGHTS = record_type(Weights, INDICES, *[VECTOR] * 6, types.float64)
SWEEP = record_type(Sweep, OUT_VECTOR, *[OUT_MATRIX] * 4, OUT_VECTOR, OUT_VECTOR, OUT_MATRIX)
PROXIMAL_STEP = record_type(ProximalStep, OUT_VECTOR, OUT_MATRIX, OUT_MATRIX, OUT_MATRIX)

evaluation_routine = routine(WEIGHTS, SWEEP)
proximal_routine = routine(WEIGHTS, PROXIMAL_STEP)
dual_routine = routine(WEIGHTS, VECTOR, types.float64, OUT_VECTOR)
remainder_routine = routine(types.float64, VECTOR, VECTOR, OUT_VECTOR, OUT_VECTOR, OUT_VECTOR)


class Norm(NamedTuple):
    """A norm on groups: the absolute value on a group of one, and never above the Euclidean."""

    #: `(weights, sweep)` adds to the sweep's values and curvatures, turns its slopes into the least
    #: subgradient, and sets its violations.
    evaluate: Routine
    #: `(weights, step)` solves a `ProximalStep`.
    proximal_step: Routine
    #: `(weights, gradient, l1, out)` fills in each group's dual norm of the gradient, in the
    #: directions that the bounds allow. A group stays at 0 while that is at most `l1 * lasso`.
    #: Well below this threshold, an upper bound will do.
    dual_norms: Routine
    #: Whether a variable can be held at 0 while the rest of its group is not.
    selects_within_groups: bool = False
