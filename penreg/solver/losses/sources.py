"""What conjugate steps call to learn how a step changes the gradient, in the form of panels."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from penreg.arrays import Floats, Singles
from penreg.simd.blocks import add_panel_block
from penreg.simd.compiled import (
    ANY_MATRIX,
    OUT_MATRIX,
    OUT_PANELS,
    OUT_SINGLES,
    inlined,
    record_type,
    routine,
)
from penreg.simd.panels import clear, get, put, single_panels, zero_panels
from penreg.simd.vectors import LANES, filled, larger

_TINY = 1e-290
_SINGLE_PANELS = types.Array(types.float32, 3, "C")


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
    #: One of these two is empty.
    doubles: Floats
    singles: Singles
    #: What an entry of 1 stands for.
    unit: float
    outputs: int
    #: Panels to work in, for one output's part of the step and of the change.
    in_double: Floats
    in_single: Singles


_HESSIAN = record_type(
    _Hessian, ANY_MATRIX, OUT_SINGLES, types.float64, types.intp, OUT_PANELS, _SINGLE_PANELS
)


def hessian_source(hessian: Floats, outputs: int, rough: bool) -> Source:
    """Each of several outputs has `hessian`, and none interact. `rough` allows single precision."""
    unit = 1.0
    singles = np.empty(hessian.shape if rough else (0, 0), dtype=np.float32)
    if rough:
        unit = float(hessian.diagonal().max()) or 1.0
        np.divide(hessian, unit, out=singles)
    doubles = np.ascontiguousarray(hessian[:0] if rough else hessian)
    panels = zero_panels(2, len(hessian))
    operands = _Hessian(
        doubles, singles, unit, outputs, panels, single_panels(2, len(hessian) + LANES)
    )
    return Source(_by_hessian(), operands)


@inlined
def _multiply(hessian: _Hessian, matrix: Any, panels: Any, step: Step) -> None:
    outputs = hessian.outputs
    given, product = panels[0], panels[1]
    # In units of the longest step, single precision neither overflows nor vanishes.
    unit = filled(_TINY)
    for j in range(len(matrix) * outputs):
        unit = larger(unit, abs(get(step.step, j)))
    inverse = 1.0 / unit
    for k in range(outputs):
        clear(product)
        for j in range(len(matrix)):
            put(given, j, get(step.step, j * outputs + k) * inverse)
        for first in range(0, len(matrix), LANES):
            add_panel_block(matrix, first, given, product, 0)
        for j in range(len(matrix)):
            put(step.change, j * outputs + k, filled(get(product, j)) * (unit * hessian.unit))


@routine(_HESSIAN, STEP)
def _by_hessian(hessian: _Hessian, step: Step) -> None:
    if len(hessian.singles):
        _multiply(hessian, hessian.singles, hessian.in_single, step)
    else:
        _multiply(hessian, hessian.doubles, hessian.in_double, step)
