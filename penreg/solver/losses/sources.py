"""What conjugate steps call to learn how a step changes the gradient, in the form of panels."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from penreg.arrays import Floats, Singles
from penreg.simd.blocks import add_single_block
from penreg.simd.compiled import OUT_MATRIX, OUT_SINGLES, record_type, routine
from penreg.simd.panels import clear, get, put, single_panels
from penreg.simd.vectors import LANES, filled, larger

_TINY = 1e-290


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
    matrix: Singles
    #: What an entry of 1 stands for.
    unit: float
    outputs: int
    #: Panels to work in, for one output's part of the step and of the change.
    step: Singles
    change: Singles


_HESSIAN = record_type(_Hessian, OUT_SINGLES, types.float64, types.intp, OUT_SINGLES, OUT_SINGLES)


def hessian_source(hessian: Floats, outputs: int) -> Source:
    """Return products in float32. Each of several outputs has `hessian`, and none interact."""
    unit = float(hessian.diagonal().max()) or 1.0
    matrix = np.divide(hessian, unit, out=np.empty(hessian.shape, dtype=np.float32))
    step, change = single_panels(2, len(hessian) + LANES)
    return Source(_by_hessian(), _Hessian(matrix, unit, outputs, step, change))


@routine(_HESSIAN, STEP)
def _by_hessian(hessian: _Hessian, step: Step) -> None:
    width = len(hessian.matrix)
    outputs = hessian.outputs
    # In units of the longest step, single precision neither overflows nor vanishes.
    unit = filled(_TINY)
    for j in range(width * outputs):
        unit = larger(unit, abs(get(step.step, j)))
    inverse = 1.0 / unit
    for k in range(outputs):
        clear(hessian.change)
        for j in range(width):
            put(hessian.step, j, get(step.step, j * outputs + k) * inverse)
        for first in range(0, width, LANES):
            add_single_block(hessian.matrix, first, hessian.step, hessian.change, 0)
        for j in range(width):
            change = filled(get(hessian.change, j)) * (unit * hessian.unit)
            put(step.change, j * outputs + k, change)
