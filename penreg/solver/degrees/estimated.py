"""An estimate of the hat matrix's trace, from a few products with the loss's Hessian.

Source: Hutchinson (1990). For random signs z, the mean of `z @ M @ z` is the trace of M. Here M is
`sqrt(C) @ inv(H + C) @ sqrt(C)`, whose trace is what the penalty takes from the count of variables.

Invariant: a variable has the same signs at every lambda, so the estimate is as smooth as the trace.
"""

import math

import numpy as np
from numpy.typing import NDArray

from penreg.arrays import Floats, Indices, reciprocal
from penreg.parallel import check_cancelled
from penreg.simd.vectors import LANES
from penreg.solver.degrees.curvature import PenaltyCurvature
from penreg.solver.losses.base import Loss

# The relative variance is at most about 2 / (probes x rank), so this gives an error near 1%.
_PROBES_BY_RANK = 14_000
_MOST_PROBES = 32
_MOST_STEPS = 500
# Steps end once all further ones could change the estimate by at most this share.
_ACCURACY = 0.01
# The length of the step in standardized variables over which the gradient is differenced.
_DIFFERENCE = 1e-4
# A direction without a penalty is taken to keep this share of the loss's diagonal.
_LEAST_SHARE = 0.01
_ROUNDING = 1e-9
_TINY = 1e-300


def signs_of(n_variables: int) -> NDArray[np.int8]:
    """Return a row of signs for each probe."""
    bits = np.random.default_rng(0).integers(2, size=(n_variables, _MOST_PROBES), dtype=np.int8)
    return (2 * bits - 1).T


def probes_needed(rank: float) -> int:
    return min(LANES * math.ceil(_PROBES_BY_RANK / LANES / max(rank, 1)), _MOST_PROBES)


def estimated_trace(
    loss: Loss, x: Floats, free: Indices, curvature: PenaltyCurvature, signs: Floats
) -> float:
    """`free` are the places in `x` of the variables that `curvature` and `signs` are on."""
    gradient = loss.evaluate(x[None])[1][:, free]

    def system_times(vectors: Floats) -> Floats:
        steps = _DIFFERENCE / (np.linalg.norm(vectors, axis=1, keepdims=True) + _TINY)
        points = np.tile(x, (len(vectors), 1))
        points[:, free] += steps * vectors
        return (loss.evaluate(points)[1][:, free] - gradient) / steps + curvature.times(vectors)

    # Each conjugate gradient step adds a known amount to `side @ inv(H + C) @ side`. What is left
    # is `residual @ inv(H + C) @ residual`, which is less than the same form in C alone.
    diagonal = loss.diagonal(x)[free] + _TINY
    preconditioner = curvature.plus(diagonal)
    # Where the penalty has no curvature, only the loss's can bound what is left.
    is_flat = curvature.along <= _ROUNDING * curvature.across
    least = curvature.plus(np.where(is_flat, _LEAST_SHARE * diagonal, 0))
    residuals = curvature.times(signs, 0.5)
    directions = preconditioner.times(residuals, -1)
    sizes = _dots(residuals, directions)
    trace = float(len(free))
    lower_bound = -np.inf
    for _ in range(_MOST_STEPS):
        check_cancelled()
        products = system_times(directions)
        # A probe that is solved, or has met no curvature, stays where it is.
        lengths = sizes * reciprocal(_dots(directions, products))
        trace -= float(np.mean(lengths * sizes))
        residuals -= lengths * products
        most_left = float(np.mean(_dots(residuals, least.times(residuals, -1))))
        lower_bound = max(lower_bound, trace - most_left)
        if trace - lower_bound <= _ACCURACY * abs(trace):
            break
        scaled = preconditioner.times(residuals, -1)
        new_sizes = _dots(residuals, scaled)
        directions = scaled + new_sizes * reciprocal(sizes) * directions
        sizes = new_sizes
    return trace


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->i", left, right)[:, None]
