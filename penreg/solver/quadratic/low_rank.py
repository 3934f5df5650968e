"""A low-rank part of the Hessian, for proximal steps on strongly correlated columns.

Source: the randomized Nystrom approximation (Frangella, Tropp and Udell 2023), and the proximal
step in a diagonal plus low-rank metric (Becker, Fadili and Ochs 2019).

Common factors give the Hessian a few eigenvalues far above the rest. Conjugate steps would have to
learn those again whenever a variable enters or leaves, so each proximal step allows for them.

Invariant: the Hessian less the low-rank part is still positive semidefinite.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from penreg.arrays import Floats
from penreg.penalties.group import first_of, members, size_of
from penreg.penalties.sweeps import Addresses, evaluate, has_groups
from penreg.simd.compiled import OUT_MATRIX, call, inlined, record_type, routine
from penreg.simd.panels import add_product, add_to, aligned_rows, clear, get, put
from penreg.simd.triangles import solve_with_identity
from penreg.simd.vectors import LANES, any_lane, filled, where
from penreg.solver.quadratic.state import STATE, State

# An eigenvalue is dominant if it is this many times the least that is found.
_LEAST_RATIO = 5.0
_MOST_PROBES = 4 * LANES - 1
_POWER_ITERATIONS = 2
_ROUNDING = 1e-9
_NOTHING = np.zeros((0, 0))


class LowRank(NamedTuple):
    """The part `vectors.T @ vectors` of the Hessian."""

    vectors: Floats = _NOTHING
    #: The product of each two vectors, entry by entry, in the order of a lower triangle.
    pairs: Floats = _NOTHING
    #: Panels to work in, each with room for the pairs.
    along: Floats = _NOTHING
    system: Floats = _NOTHING
    outward: Floats = _NOTHING


_low_rank_routine = routine(STATE, record_type(LowRank, *[OUT_MATRIX] * len(LowRank._fields)))


def find_low_rank(times: Callable[[Floats], Floats], diagonal: Floats, outputs: int) -> LowRank:
    """`times` multiplies rows by the Hessian."""
    count = min(LANES * (1 + outputs) - 1, _MOST_PROBES, len(diagonal))
    roots = np.sqrt(diagonal)
    images = np.random.default_rng(0).standard_normal((count, len(diagonal)))
    for _ in range(_POWER_ITERATIONS):
        probes = _whitened(images, images)
        images = times(probes / roots) / roots
    if not np.isfinite(images).all():
        return LowRank()
    approximation = _whitened(images, probes)
    eigenvalues, axes = np.linalg.eigh(approximation @ approximation.T)
    is_dominant = eigenvalues > _LEAST_RATIO * eigenvalues[:1].sum()
    vectors = axes[:, is_dominant].T @ approximation * roots
    first, second = np.tril_indices(len(vectors))
    panels = (aligned_rows(np.zeros, len(first) + LANES) for _ in range(3))
    return LowRank(vectors, vectors[first] * vectors[second], *panels)


def _whitened(rows: Floats, partners: Floats) -> Floats:
    """Return combinations of `rows` in which `rows @ partners.T` would be the identity."""
    sizes, axes = np.linalg.eigh(np.nan_to_num(rows @ partners.T))
    is_real = sizes > _ROUNDING * sizes.max(initial=0)
    return (axes[:, is_real] / np.sqrt(sizes[is_real])).T @ rows


@inlined
def _project_step(state: State, low_rank: LowRank) -> None:
    clear(low_rank.along)
    add_product(low_rank.vectors, state.panels.step, low_rank.along, 0)


@_low_rank_routine
def fill_rest_of_change(state: State, low_rank: LowRank) -> None:
    """Fill the spare panel with the step's change, less that of the low-rank part."""
    _project_step(state, low_rank)
    for k in range(len(low_rank.vectors)):
        put(low_rank.along, k, -get(low_rank.along, k))
    for j in range(len(state.weights.lasso)):
        put(state.panels.spare, j, get(state.panels.step_change, j))
    add_product(low_rank.vectors.T, low_rank.along, state.panels.spare, 0)


@inlined
def _add_outward_part(state: State, low_rank: LowRank, group: int, inverse: Any) -> None:
    """Add what a group's radial curvature changes in the Jacobian, by Sherman and Morrison."""
    rank = len(low_rank.vectors)
    clear(low_rank.outward[:rank])
    squares = filled(0)
    for j in members(state.weights, group):
        x = get(state.panels.trial, j)
        squares += x * x
        free_part = where(get(state.panels.spare, j) > 0, x, 0.0)
        for k in range(rank):
            add_to(low_rank.outward, k, low_rank.vectors[k, j] * free_part)
    radial = get(state.sweep.radial, group) * inverse
    weight = -radial * inverse / (1.0 + radial * squares)
    pair = 0
    for k in range(rank):
        weighted = weight * get(low_rank.outward, k)
        for other in range(k + 1):
            add_to(low_rank.system, pair, weighted * get(low_rank.outward, other))
            pair += 1


@inlined
def _fill_system(state: State, low_rank: LowRank) -> None:
    """Fill in `vectors @ J @ vectors.T`, for the Jacobian J of the proximal step at the trial."""
    weights = state.weights
    clear(low_rank.system)
    if has_groups(weights):
        norm_alone = Addresses(state.addresses.evaluate, 0, 0)
        evaluate(weights, norm_alone, state.lanes.l2, state.sweep)
    for group in range(len(weights.starts) - 1):
        curvature = get(state.proximal.curvatures, group)
        if has_groups(weights):
            curvature += get(state.sweep.isotropic, group)
        inverse = 1.0 / curvature
        is_smooth = get(state.lanes.l1, 0) * weights.lasso[first_of(weights, group)] == 0
        for j in members(weights, group):
            x = get(state.panels.trial, j)
            is_inside = (x > weights.lower[j]) & (x < weights.upper[j])
            put(state.panels.spare, j, where(((abs(x) > 0) | is_smooth) & is_inside, inverse, 0.0))
        if size_of(weights, group) > 1 and any_lane(get(state.sweep.radial, group) < 0):
            _add_outward_part(state, low_rank, group, inverse)
    add_product(low_rank.pairs, state.panels.spare, low_rank.system, 0)


@_low_rank_routine
def correct_step(state: State, low_rank: LowRank) -> None:
    """Take the proximal step again, now held back by the low-rank part as one Newton step finds."""
    panels = state.panels
    size = len(state.weights.lasso)
    _project_step(state, low_rank)
    _fill_system(state, low_rank)
    solve_with_identity(low_rank.system, len(low_rank.vectors), low_rank.along)
    add_product(low_rank.vectors.T, low_rank.along, state.proximal.linear, 0)
    for j in range(size):
        add_to(panels.step, j, -get(panels.trial, j))
    call(state.proximal_address, (state.weights, state.proximal))
    for j in range(size):
        add_to(panels.step, j, get(panels.trial, j))
