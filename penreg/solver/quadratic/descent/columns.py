"""Arrange sparse columns for sweeps: scaled, in float32, and with a factor's dummies together."""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices
from penreg.matrices.base import Stored
from penreg.matrices.scaling import Scaling
from penreg.matrices.sparse import Sparse
from penreg.simd.compiled import in_place_kernel
from penreg.simd.panels import entries
from penreg.solver.quadratic.descent.state import Columns

# A run of disjoint columns is taken for a factor if it covers this share of the rows.
_LEAST_COVER = 0.5


def order_and_blocks(matrix: Sparse, has_constant: bool) -> tuple[Indices, Indices]:
    """Return the order in which to sweep the columns, and where in it each block begins."""
    n, p = matrix.shape
    lines = matrix.by_columns()
    lengths = lines.begins[1:] - lines.begins[:-1]
    runs = np.empty(p, dtype=np.intp)
    _number_disjoint_runs(lines.begins, lines.places, np.full(n, -1, dtype=np.int32), runs)
    is_factor = has_constant & (np.bincount(runs, lengths) > _LEAST_COVER * n)
    factors = np.where(is_factor[runs], runs, -1)
    # With columns of one length together, the processor predicts where each ends.
    order = np.lexsort((lengths, factors))
    factors = factors[order]
    is_first = np.ones(p + 1, dtype=bool)
    is_first[1:-1] = (factors[1:] < 0) | (factors[1:] > factors[:-1])
    return order, is_first.nonzero()[0]


def arranged(
    matrix: Sparse, scaling: Scaling, outputs: int, has_constant: bool
) -> tuple[Columns, Indices]:
    """Return the columns, and where each of the matrix's own is among them, the ones first."""
    order, blocks = order_and_blocks(matrix, has_constant)
    width = 1 + len(order)
    columns = Columns(
        begins=np.zeros(width + 1, dtype=np.intp),
        rows=np.empty(matrix.stored, dtype=np.int32),
        data=np.empty(matrix.stored, dtype=np.float32),
        means=np.zeros(width),
        blocks=1 + blocks,
        n_rows=matrix.shape[0],
        outputs=outputs,
        has_constant=has_constant,
    )
    _copy(matrix.by_columns(), scaling.centre, scaling.inverse_scale, order, columns)
    places = np.zeros(width, dtype=np.intp)
    places[1 + order] = np.arange(1, width)
    return columns, places


@in_place_kernel
def _number_disjoint_runs(begins: Indices, rows: Any, run_of_row: Any, runs: Indices) -> None:
    """Number the runs of neighbouring columns that share no row. `run_of_row` starts at -1."""
    run = 0
    for j in range(len(runs)):
        for at in entries(begins, j):
            if run_of_row[rows[at]] == run:
                run += 1
                break
        runs[j] = run
        for at in entries(begins, j):
            run_of_row[rows[at]] = run


@in_place_kernel
def _copy(matrix: Stored, centre: Floats, scale: Floats, order: Indices, out: Columns) -> None:
    end = np.uintp(0)
    for turn in range(len(order)):
        j = order[turn]
        # A column without zeros is centred here, which spares float32 the cancellation.
        is_full = matrix.begins[j + 1] - matrix.begins[j] == out.n_rows
        shift = centre[j] if is_full else 0.0
        out.means[turn + 1] = (centre[j] - shift) * scale[j]
        for at in entries(matrix.begins, j):
            out.rows[end] = matrix.places[at]
            out.data[end] = (matrix.data[at] - shift) * scale[j]
            end += np.uintp(1)
        out.begins[turn + 2] = end
