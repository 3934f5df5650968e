"""The state of conjugate steps, with a lambda in each lane, and the routines that act on it."""

from typing import NamedTuple

import numpy as np
from numba import types

from penreg.arrays import Floats
from penreg.penalties import PosedPenalty
from penreg.penalties.concave import SCRATCH_ROWS
from penreg.penalties.sweeps import ADDRESSES, Addresses
from penreg.penalties.weights import PROXIMAL_STEP, SWEEP, WEIGHTS, ProximalStep, Sweep, Weights
from penreg.simd.compiled import OUT_MATRIX, OUT_VECTOR, VECTOR, record_type
from penreg.simd.panels import aligned_rows, zero_panels
from penreg.simd.vectors import LANES


class Panels(NamedTuple):
    """Each has a row of lanes for each variable. A change is a product with the Hessian."""

    #: The best point so far, and the loss's gradient there.
    point: Floats
    gradient: Floats
    #: A proximal step leads from a centre to the trial.
    trial: Floats
    centre_gradient: Floats
    step: Floats
    step_change: Floats
    #: The way from the previous centre to this one.
    move: Floats
    move_change: Floats
    spare: Floats


class Lanes(NamedTuple):
    """Each has a number for each lambda."""

    l1: Floats
    l2: Floats
    #: The violation at the best point, and the one at which to stop.
    violation: Floats
    goal: Floats
    #: A proximal step takes the Hessian to be this multiple of its diagonal.
    lipschitz: Floats
    #: The penalty at the best point.
    penalty: Floats
    #: A trial may raise the objective by this, which is half of what the earlier ones gained.
    slack: Floats
    #: 1 if the centre is the best point itself, and otherwise 0.
    is_restarted: Floats
    #: A Lipschitz estimate that rises by more than this factor is not believed.
    fastest_rise: Floats


class State(NamedTuple):
    panels: Panels
    lanes: Lanes
    #: About the Hessian's diagonal, for each group.
    diagonal: Floats
    weights: Weights
    addresses: Addresses
    proximal_address: int
    selects_within_groups: bool
    #: The penalty's views of the panels: at the trial, and for the step that makes it.
    sweep: Sweep
    proximal: ProximalStep


STATE = record_type(
    State,
    record_type(Panels, *[OUT_MATRIX] * len(Panels._fields)),
    record_type(Lanes, *[OUT_VECTOR] * len(Lanes._fields)),
    VECTOR,
    WEIGHTS,
    ADDRESSES,
    types.intp,
    types.boolean,
    SWEEP,
    PROXIMAL_STEP,
)


def new_state(penalty: PosedPenalty, diagonal: Floats) -> State:
    addresses = penalty.addresses
    is_curved = penalty.has_groups or addresses.remainder
    panels = Panels(*zero_panels(len(Panels._fields), len(penalty.lasso)))
    lanes = Lanes(*aligned_rows(np.zeros, len(Lanes._fields)))
    isotropic, radial = zero_panels(2, penalty.n_groups if is_curved else 0)
    values, violations = aligned_rows(np.zeros, 2)
    sweep = Sweep(
        l1=lanes.l1,
        points=panels.trial,
        slopes=panels.spare,
        isotropic=isotropic,
        radial=radial,
        values=values,
        violations=violations,
        scratch=np.empty((SCRATCH_ROWS, penalty.n_groups * LANES if addresses.remainder else 0)),
    )
    proximal = ProximalStep(
        l1=lanes.l1,
        curvatures=zero_panels(1, penalty.n_groups)[0],
        linear=panels.step_change,
        points=panels.trial,
    )
    return State(
        panels,
        lanes,
        diagonal,
        penalty.weights,
        addresses,
        penalty.norm.proximal_step(),
        penalty.norm.selects_within_groups,
        sweep,
        proximal,
    )
