"""Products of a panel with about `X.T @ diag(weights) @ X`, through two 16-bit copies of X."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from penreg.arrays import Floats
from penreg.matrices.dense import Dense
from penreg.matrices.rounded import ROUNDED_PANELS, Rounded
from penreg.matrices.standardized import Standardized
from penreg.simd.blocks import transpose
from penreg.simd.compiled import OUT_MATRIX, OUT_PANELS, VECTOR, record_type, routine, subroutine
from penreg.simd.panels import add_to, aligned_rows, get, put, zero_panels
from penreg.simd.rounding import WIDTH, multiply_rounded, round_panel
from penreg.simd.vectors import LANES, filled
from penreg.solver.losses.sources import STEP, Source, Step


class _Copy(NamedTuple):
    """A matrix as `Rounded` holds it."""

    panels: Any
    units: Floats


class _RoundedHessian(NamedTuple):
    by_rows: _Copy
    by_columns: _Copy
    n_columns: int
    n_rows: int
    #: A panel, so that each lambda has the curvature of its own point.
    weights: Floats
    #: Under softmax, a panel for each class; otherwise they have no rows.
    chances: Floats
    #: Space to work in. This is a rounded panel, with room for its sums.
    pairs: Any
    #: A panel for each output.
    eta: Floats
    slopes: Floats


_COPY = record_type(_Copy, ROUNDED_PANELS, VECTOR)
_PAIRS = types.Array(types.int32, 2, "C")
_ROUNDED_HESSIAN = record_type(
    _RoundedHessian,
    _COPY,
    _COPY,
    types.intp,
    types.intp,
    OUT_MATRIX,
    OUT_PANELS,
    _PAIRS,
    OUT_PANELS,
    OUT_MATRIX,
)


def _rows_and_columns(matrix: Standardized) -> tuple[Rounded, Rounded]:
    """Round all but the ones, standardized: only then are a row's entries on one scale."""
    storage = matrix.matrix
    assert isinstance(storage, Dense)
    n, width = matrix.shape
    variables = np.arange(1, width)
    is_copy = matrix.copied is not None

    def rows(at: slice) -> Floats:
        if is_copy:
            return storage.values[at].T
        some = Dense(storage.values[at], storage.origin)
        return Standardized(some, matrix.scaling).vectors(variables)

    def columns(at: slice) -> Floats:
        return storage.values[:, at] if is_copy else matrix.vectors(variables[at]).T

    return Rounded((width - 1, n), rows, is_copy), Rounded((n, width - 1), columns, is_copy)


def rounded_source(matrix: Standardized, weights: Floats, outputs: int, is_softmax: bool) -> Source:
    """The variables are every output of every column of a dense matrix."""
    n = matrix.shape[0]
    p = matrix.shape[1] - 1
    rows, columns = _rows_and_columns(matrix)
    hessian = _RoundedHessian(
        by_rows=_Copy(rows.panels, rows.units),
        by_columns=_Copy(columns.panels, columns.units),
        n_columns=p,
        n_rows=n,
        weights=weights[:, None].repeat(LANES, axis=1),
        chances=zero_panels(outputs, n if is_softmax else 0),
        pairs=np.empty((max(n, p) // 2 + 1 + WIDTH, LANES), dtype=np.int32),
        eta=zero_panels(outputs, n + 2 * WIDTH),
        slopes=aligned_rows(np.zeros, p + 2 * WIDTH),
    )
    return Source(_product(), hessian)


@subroutine
def _multiply(copy: _Copy, pairs: Any, given: Floats, length: int, out: Floats) -> None:
    """Fill the panel `out` with the copy's transpose times the panel `given`, which is spoilt."""
    vector_units, _ = round_panel(given, length, pairs, 0)
    put(given, 0, vector_units)
    multiply_rounded(copy.panels, copy.units, pairs, given[0], pairs[-WIDTH:], out)
    for first in range(0, len(copy.units), LANES):
        transpose(out, first)


@subroutine
def _mix_classes(chances: Floats, eta: Floats, n: int) -> None:
    """Turn the changes in each row's predictors into those in its chances."""
    for i in range(n):
        mean = filled(0)
        for k in range(len(eta)):
            mean += get(chances[k], i) * get(eta[k], i)
        for k in range(len(eta)):
            put(eta[k], i, get(chances[k], i) * (get(eta[k], i) - mean))


@routine(_ROUNDED_HESSIAN, STEP)
def _product(hessian: _RoundedHessian, step: Step) -> None:
    n = hessian.n_rows
    p = hessian.n_columns
    outputs = len(hessian.eta)
    slopes = hessian.slopes
    for k in range(outputs):
        eta = hessian.eta[k]
        for j in range(p):
            put(slopes, j, get(step.step, (j + 1) * outputs + k))
        _multiply(hessian.by_rows, hessian.pairs, slopes, p, eta)
        intercepts = get(step.step, k)
        for i in range(n):
            add_to(eta, i, intercepts)
    if hessian.chances.size:
        _mix_classes(hessian.chances, hessian.eta, n)
    for k in range(outputs):
        eta = hessian.eta[k]
        sums = filled(0)
        for i in range(n):
            weighted = get(hessian.weights, i) * get(eta, i)
            put(eta, i, weighted)
            sums += weighted
        _multiply(hessian.by_columns, hessian.pairs, eta, n, slopes)
        put(step.change, k, sums)
        for j in range(p):
            put(step.change, (j + 1) * outputs + k, get(slopes, j))


def set_row_weights(source: Source, row_weights: Floats) -> None:
    """Give the first lanes these `Family.row_weights`."""
    hessian = source.operands
    count, outputs, n = row_weights.shape
    panels = hessian.chances if outputs > 1 else hessian.weights[None]
    panels[:, :n, :count] = row_weights.transpose(1, 2, 0)
