"""What conjugate steps call to learn how a step changes the gradient, in the form of panels."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from penreg.arrays import Floats
from penreg.simd.compiled import ANY_MATRIX, OUT_MATRIX, record_type, routine
from penreg.simd.panels import add_product, aligned_rows, clear, get, put
from penreg.simd.vectors import LANES


class Step(NamedTuple):
    """Panels with a row for each variable. A source may use `step`, or else the other two."""

    end: Floats
    step: Floats
    gradient_at_start: Floats
    #: Gets the answer.
    change: Floats


STEP = record_type(Step, *[OUT_MATRIX] * len(Step._fields))


class Source(NamedTuple):
    """The address of a routine of `(operands, step)`, and the record that is its `operands`."""

    address: int
    operands: Any


class _Hessian(NamedTuple):
    matrix: Floats
    outputs: int
    #: Panels to work in, for one output's part of the step and of the change.
    step: Floats
    change: Floats


def hessian_source(hessian: Floats, outputs: int = 1) -> Source:
    """With several outputs, `hessian` is that of each, and they do not interact."""
    step, change = aligned_rows(np.zeros, 2 * (len(hessian) + LANES)).reshape(2, -1, LANES)
    return Source(_by_hessian(), _Hessian(hessian, outputs, step, change))


@routine(record_type(_Hessian, ANY_MATRIX, types.intp, OUT_MATRIX, OUT_MATRIX), STEP)
def _by_hessian(hessian: _Hessian, step: Step) -> None:
    width = len(hessian.matrix)
    for k in range(hessian.outputs):
        clear(hessian.change)
        for j in range(width):
            put(hessian.step, j, get(step.step, j * hessian.outputs + k))
        add_product(hessian.matrix, hessian.step, hessian.change, 0)
        for j in range(width):
            put(step.change, j * hessian.outputs + k, get(hessian.change, j))
