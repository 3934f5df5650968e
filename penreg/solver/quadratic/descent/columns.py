"""Arrange sparse columns for sweeps: scaled, in float32, and with a factor's dummies in blocks."""

from typing import Any

import numpy as np

from penreg.arrays import Floats, Indices, Mask
from penreg.matrices.base import Stored
from penreg.matrices.scaling import Scaling
from penreg.matrices.sparse import Sparse
from penreg.simd.compiled import in_place_kernel
from penreg.simd.panels import entries
from penreg.solver.quadratic.descent.state import Blocks, Columns

# Disjoint columns are solved with a leader if they cover this share of its rows.
_LEAST_COVER = 0.5


def arranged(
    matrix: Sparse, scaling: Scaling, is_counted: Mask, outputs: int, has_constant: bool
) -> tuple[Columns, Indices, Indices]:
    """Return the columns, where each of the matrix's own is among them, and where factors begin.

    The ones come first, then the columns that are alone, and then each factor. Only the rows that
    `is_counted` flags keep their entries.
    """
    n, p = matrix.shape
    lines = matrix.by_columns()
    lengths = lines.begins[1:] - lines.begins[:-1]
    runs = np.empty(p, dtype=np.intp)
    _number_disjoint_runs(lines.begins, lines.places, np.full(n, -1, dtype=np.int32), runs)
    sizes = np.bincount(runs)
    is_factor = has_constant & (sizes > 1) & (np.bincount(runs, lengths) > _LEAST_COVER * n)
    # With columns of one length together, the processor predicts where each ends.
    order = np.lexsort((lengths, np.where(is_factor[runs], runs, -1)))
    sizes = sizes[is_factor]
    n_alone = p - int(sizes.sum())
    columns = Columns(
        begins=np.zeros(p + 2, dtype=np.intp),
        rows=np.empty(matrix.stored, dtype=np.int32),
        data=np.empty(matrix.stored, dtype=np.float32),
        means=np.zeros(p + 1),
        n_alone=n_alone,
        n_rows=n,
        outputs=outputs,
        has_constant=has_constant,
    )
    _copy(lines, scaling.centre, scaling.inverse_scale, is_counted, order, columns)
    places = np.zeros(p + 1, dtype=np.intp)
    places[1 + order] = np.arange(1, p + 1)
    return columns, places, np.append(1 + n_alone, sizes).cumsum()


def blocks_of(columns: Columns, factor_begins: Indices, may_nest: bool) -> Blocks:
    """Return a block for each dummy that a finer factor is nested in, and then for each factor."""
    n_factors = len(factor_begins) - 1
    members = [np.arange(factor_begins[0], factor_begins[-1])]
    leaders = [np.zeros(n_factors, dtype=np.intp)]
    sizes = [factor_begins[1:] - factor_begins[:-1]]
    for factor in range(n_factors if may_nest and n_factors > 1 else 0):
        children, parents = _nested_in(columns, factor_begins, factor)
        if len(children):
            leading, counts = np.unique(parents, return_counts=True)
            members.insert(0, children[np.argsort(parents, kind="stable")])
            leaders.insert(0, leading)
            sizes.insert(0, counts)
    begins = np.concatenate([[0], *sizes]).cumsum(dtype=np.intp)
    return Blocks(np.concatenate(leaders), begins, np.concatenate(members))


def _nested_in(columns: Columns, factor_begins: Indices, factor: int) -> tuple[Indices, Indices]:
    """Return the columns of the finest factor that lie within dummies of this one, and in which."""
    first, end = factor_begins[factor : factor + 2]
    parents = np.zeros(len(columns.means), dtype=np.intp)
    _find_parents(columns, first, end, np.zeros(columns.n_rows, dtype=np.int32), parents)
    finest = np.add.reduceat(parents > 0, factor_begins[:-1], dtype=np.intp).argmax()
    children = np.arange(factor_begins[finest], factor_begins[finest + 1])
    parents = parents[children]
    lengths = columns.begins[1:] - columns.begins[:-1]
    is_covered = np.bincount(parents, lengths[children], len(lengths)) > _LEAST_COVER * lengths
    is_kept = (parents > 0) & is_covered[parents]
    return children[is_kept], parents[is_kept]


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
def _find_parents(columns: Columns, first: int, end: int, owners: Any, parents: Indices) -> None:
    """Note the dummy among the columns `first:end` that has all rows of each other column."""
    begins, rows, data = columns[:3]
    for j in range(first, end):
        is_dummy = True
        for at in entries(begins, j):
            is_dummy &= data[at] == data[begins[j]]
        for at in entries(begins, j):
            owners[rows[at]] = j if is_dummy else 0
    for j in range(1 + columns.n_alone, len(parents)):
        if first <= j < end or begins[j] == begins[j + 1]:
            continue
        parents[j] = owners[rows[begins[j]]]
        for at in entries(begins, j):
            if owners[rows[at]] != parents[j]:
                parents[j] = 0
                break


@in_place_kernel
def _copy(
    matrix: Stored, centre: Floats, scale: Floats, is_counted: Mask, order: Indices, out: Columns
) -> None:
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
            # The next entry overwrites one that does not count.
            end += np.uintp(is_counted[matrix.places[at]])
        out.begins[turn + 2] = end
