"""Losses that are compiled, so that one pass over X can make a predictor, judge it and go back.

Such a loss takes `eta` as a panel per output, with a model in each lane, a few rows of `y` and the
weights, and its family's `shape`. It overwrites `eta` with the gradient, and adds each model's loss
to `totals`.
"""

import numpy as np
from numba import types

from penreg.arrays import Floats
from penreg.simd.compiled import (
    ANY_MATRIX,
    ANY_VECTOR,
    OUT_PANELS,
    OUT_VECTOR,
    VECTOR,
    call,
    kernel,
    kernel_for,
    routine,
)
from penreg.simd.functions import exp
from penreg.simd.panels import get, new_panels, put, read_panel, write_vectors
from penreg.simd.vectors import LANES, filled, load_some, store_some

#: So many rows of predictors stay in the fastest cache.
ROWS_AT_ONCE = 128

compiled_loss = routine(OUT_PANELS, ANY_MATRIX, ANY_VECTOR, VECTOR, OUT_VECTOR)


@kernel_for(types.intp, OUT_PANELS, ANY_MATRIX, ANY_VECTOR, VECTOR, OUT_VECTOR)
def evaluate_predictors(
    loss: int, eta: Floats, y: Floats, weights: Floats, shape: Floats, losses: Floats
) -> None:
    """Do as `Family.evaluate` does, given the address of a compiled loss."""
    models, outputs, n = eta.shape
    totals = np.empty(LANES)
    panels = new_panels(outputs, ROWS_AT_ONCE)
    for first in range(0, models, LANES):
        put(totals, 0, filled(0))
        for begin in range(0, n, ROWS_AT_ONCE):
            end = begin + ROWS_AT_ONCE
            for k in range(outputs):
                read_panel(eta[first:, k, begin:end].T, 0, panels[k])
            call(loss, (panels, y[:, begin:end], weights[begin:end], shape, totals))
            for k in range(outputs):
                write_vectors(panels[k], eta[first:, k, begin:end])
        store_some(losses, first, get(totals, 0), models - first)


@kernel
def _exp_in_place(values: Floats) -> None:
    for i in range(0, len(values), LANES):
        left = len(values) - i
        store_some(values, i, exp(load_some(values, i, 0, left)), left)


def exponentiate(values: Floats) -> Floats:
    """Overwrite a C-ordered array with its exponential, kept finite and positive."""
    _exp_in_place(values.reshape(-1))
    return values
