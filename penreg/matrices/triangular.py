"""Solve against a triangular matrix, which NumPy can only treat as a full one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from penreg.arrays import Floats
from penreg.simd.compiled import kernel
from penreg.simd.panels import aligned_rows, get, new_panels, read_panel, write_vectors
from penreg.simd.triangles import append_column, packed_rows, solve_panel_forward
from penreg.simd.turns import await_turn, give_up_turn
from penreg.simd.vectors import LANES, any_lane


def forward_solved(lower: NDArray[Any], vectors: Floats) -> Floats:
    """Return `vectors @ inv(lower).T`. Leading zeros in the vectors cost nothing."""
    negated = -vectors
    _solve(lower, aligned_rows(np.zeros, packed_rows(len(lower))), negated)
    return negated


def root_of_inverse(system: Floats) -> Floats:
    """Overwrite a positive definite system with a W for which `W @ W.T` is its inverse."""
    lower = np.linalg.cholesky(system)
    # The kernel negates its solution.
    system.fill(0)
    np.fill_diagonal(system, -1)
    _solve(lower, aligned_rows(np.zeros, packed_rows(len(lower))), system)
    return system


@kernel
def _solve(lower: Floats, R: Floats, vectors: Floats) -> None:
    give_up_turn()
    size = len(lower)
    inverses = np.empty(size)
    sides = new_panels(1, size)[0]
    for j in range(size):
        append_column(R, inverses, j, -lower[j, :j], lower[j, j])
    for first in range(0, len(vectors), LANES):
        read_panel(vectors.T, first, sides)
        begin = 0
        while begin < size and not any_lane(abs(get(sides, begin)) > 0):
            begin += 1
        solve_panel_forward(R, inverses, begin, size, sides)
        write_vectors(sides, vectors[first:])
    await_turn()
