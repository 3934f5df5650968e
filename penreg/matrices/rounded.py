"""A copy of a dense matrix in 16 bits an entry, for products whose error has a known bound.

Invariant: a product's error is within the bound that comes with it. If x and v are rounded by the
vectors d and e, that is `|x| |e| + |d| |v| + |d| |e|`, by the Cauchy-Schwarz inequality.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from penreg.arrays import Floats
from penreg.matrices.base import even_slices
from penreg.matrices.dense import Dense
from penreg.parallel import free_threads, thread_map
from penreg.simd.compiled import ANY_MATRIX, OUT_VECTOR, kernel, kernel_for
from penreg.simd.panels import aligned_rows, get, new_panels, put, read_panel
from penreg.simd.rounding import LENGTH, WIDTH, multiply_rounded, round_panel
from penreg.simd.turns import await_turn, give_up_turn
from penreg.simd.vectors import LANES, filled, in_lane, larger, load_some, store, store_some

ROUNDED_PANELS = types.Array(types.int32, 3, "C")
_ENTRIES_WORTH_THREADS = 2**21
# Of a matrix that must be converted to float64 first.
_PANEL_ROWS_AT_ONCE = 2**14


class Rounded:
    """The columns of a matrix less `centre`, each as whole multiples of its entry of `units`."""

    def __init__(
        self,
        shape: tuple[int, int],
        columns: Callable[[slice], Floats],
        are_views: bool,
        is_centred: bool = False,
    ) -> None:
        """`columns` gives some of the matrix's. Unless they `are_views`, few are asked at once."""
        n, p = shape
        n_panels = -(-p // WIDTH)
        n_pairs = -(-n // 2)
        space = aligned_rows(np.empty, n_panels * n_pairs)
        self.panels: Any = space.view(np.int32).reshape(n_panels, n_pairs, WIDTH)
        self.units = np.zeros(n_panels * WIDTH)
        centre = np.zeros(n_panels * WIDTH)
        self.centre = centre[:p]

        def round_some(some: slice) -> float:
            first, last, _ = some.indices(n_panels)
            at = slice(first * WIDTH, last * WIDTH)
            return _round(columns(at), is_centred, self.panels[some], centre[at], self.units[at])

        if are_views:
            pieces = self._pieces()
        else:
            pieces = even_slices(n_panels, 1 + _PANEL_ROWS_AT_ONCE // n)
        # No column has moved further than this, in its units.
        self._error = max(thread_map(round_some, pieces))

    @staticmethod
    def of(matrix: Dense) -> "Rounded":
        """Return the matrix's centred copy, which all fits on it share."""
        if matrix.rounded is None:
            matrix.rounded = Rounded(
                matrix.shape, lambda at: matrix.tile(columns=at), matrix.is_plain, is_centred=True
            )
        return matrix.rounded

    def _pieces(self) -> list[slice]:
        threads = free_threads() if 2 * self.panels.size > _ENTRIES_WORTH_THREADS else 1
        return even_slices(len(self.panels), -(-len(self.panels) // threads))

    def products(self, vectors: Floats, centre: Floats, scale: Floats) -> tuple[Floats, Floats]:
        """Return about `vectors @ [1, (X - centre) * scale]`, and a bound on each row's errors.

        The bound is in `units * scale`.
        """
        out = np.empty((len(vectors), 1 + len(centre)))
        out[:, 0] = vectors.sum(axis=1)
        errors = np.empty((2, len(vectors)))
        shift = self.centre - centre

        def multiply(some: slice) -> None:
            first, last, _ = some.indices(len(self.panels))
            _multiply(self.panels, self.units, first, last, vectors, shift, scale, out, errors)

        thread_map(multiply, self._pieces())
        vector_units, vector_errors = errors
        return out, vector_units * (LENGTH * self._error + (LENGTH + self._error) * vector_errors)


@kernel_for(ANY_MATRIX, types.boolean, ROUNDED_PANELS, OUT_VECTOR, OUT_VECTOR)
def _round(matrix: Floats, is_centred: bool, panels: Any, centre: Floats, units: Floats) -> float:
    give_up_turn()
    n = len(matrix)
    worst = filled(0)
    panel = new_panels(1, n + 1)[0]
    for first in range(0, len(units), LANES):
        read_panel(matrix, first, panel)
        if is_centred:
            means = filled(0)
            for i in range(n):
                means += get(panel, i) * (1 / n)
            for i in range(n):
                put(panel, i, get(panel, i) - means)
            store(centre, first, means)
        unit, error = round_panel(panel, n, panels[first // WIDTH], first % WIDTH)
        store(units, first, unit)
        worst = larger(worst, error)
    largest = 0.0
    for lane in range(LANES):
        largest = max(largest, in_lane(worst, lane))
    await_turn()
    return largest


@kernel
def _multiply(
    panels: Any,
    units: Floats,
    begin: int,
    end: int,
    vectors: Floats,
    shift: Floats,
    scale: Floats,
    out: Floats,
    errors: Floats,
) -> None:
    """Fill the columns of `out` that belong to `panels[begin:end]`, given its first column.

    The two rows of `errors` get each vector's unit, and its rounding error in that unit.
    """
    give_up_turn()
    count, n = vectors.shape
    p = len(scale)
    panel = new_panels(1, n + 1)[0]
    blocks = new_panels(1, WIDTH)[0]
    pairs = np.empty((n // 2 + 1, LANES), np.int32)
    sums = np.empty((LANES, WIDTH), np.int32)
    for first in range(0, count, LANES):
        read_panel(vectors.T, first, panel)
        unit, error = round_panel(panel, n, pairs, 0)
        store_some(errors, first, unit, count - first)
        store_some(errors, count + first, error, count - first)
        put(panel, 0, unit)
        for at in range(begin, end):
            multiply_rounded(
                panels[at : at + 1], units[at * WIDTH :], pairs, panel[0], sums, blocks
            )
            for j in range(at * WIDTH, (at + 1) * WIDTH, LANES):
                shifts = load_some(shift, j, 0, p - j)
                scales = load_some(scale, j, 0, p - j)
                for row in range(first, min(first + LANES, count)):
                    values = get(blocks, j % WIDTH + row - first) + out[row, 0] * shifts
                    store_some(out, row * (p + 1) + j + 1, values * scales, p - j)
    await_turn()
