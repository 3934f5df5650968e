"""Find the few directions in which correlated columns make a Hessian far stiffer than the rest.

Conjugate steps would have to learn those again after every kink, so they are told of them.
"""

from collections.abc import Callable

import numpy as np

from penreg.arrays import Floats
from penreg.lanes.panels import aligned_rows
from penreg.lanes.vectors import LANES
from penreg.solver.conjugate import Spikes

# A spike is this many times as stiff as the softest direction that is found.
_LEAST_RATIO = 5.0
_MOST_PROBES = 4 * LANES - 1


def find_spikes(times: Callable[[Floats], Floats], diagonal: Floats, outputs: int) -> Spikes:
    """`times` multiplies rows by the Hessian. What the spikes leave of it is still semidefinite."""
    count, roots = min(LANES * (1 + outputs) - 1, _MOST_PROBES, len(diagonal)), np.sqrt(diagonal)
    probes = np.random.default_rng(0).standard_normal((count, len(diagonal)))
    for _ in range(2):
        probes = _whitened(probes, probes)
        probes, earlier = times(probes / roots) / roots, probes
    if not np.isfinite(probes).all():
        return Spikes()
    # Nystrom's approximation, turned to its own axes.
    vectors = _whitened(probes, earlier)
    stiffnesses, axes = np.linalg.eigh(vectors @ vectors.T)
    is_spike = stiffnesses > _LEAST_RATIO * stiffnesses[:1].sum()
    vectors = axes[:, is_spike].T @ vectors * roots
    first, second = np.tril_indices(len(vectors))
    space = aligned_rows(np.zeros, 3 * (len(first) + LANES)).reshape(3, -1, LANES)
    return Spikes(vectors, vectors[first] * vectors[second], space)


def _whitened(rows: Floats, partners: Floats) -> Floats:
    """Return combinations of `rows` in which `rows @ partners.T` would be the identity."""
    sizes, axes = np.linalg.eigh(np.nan_to_num(rows @ partners.T))
    is_real = sizes > 1e-9 * sizes.max(initial=0)
    return (axes[:, is_real] / np.sqrt(sizes[is_real])).T @ rows
