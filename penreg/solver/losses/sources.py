"""What conjugate steps call to learn how a step changes the gradient, in the form of panels."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from penreg.arrays import Floats
from penreg.simd.compiled import ANY_MATRIX, OUT_MATRIX, OUT_PANELS, routine
from penreg.simd.panels import add_product, aligned_rows, clear
from penreg.simd.vectors import LANES, load, store

#: The last arguments of a `Source`: a step's end, the step, the gradient at its start, the answer.
PANELS = (OUT_MATRIX,) * 4


class Source(NamedTuple):
    """A routine's address, and its own first arguments."""

    address: int
    operands: tuple[Any, ...]


def hessian_source(hessian: Floats, outputs: int = 1) -> Source:
    """With several outputs, `hessian` is that of each, and they do not interact."""
    space = aligned_rows(np.zeros, 2 * (len(hessian) + LANES)).reshape(2, -1, LANES)
    return Source(_by_hessian(), (hessian, outputs, space))


@routine(ANY_MATRIX, types.intp, OUT_PANELS, *PANELS)
def _by_hessian(
    hessian: Floats,
    outputs: int,
    space: Floats,
    end: Floats,
    step: Floats,
    known: Floats,
    out: Floats,
) -> None:
    for k in range(outputs):
        clear(space[1])
        for j in range(len(hessian)):
            store(space[0], j * LANES, load(step, (j * outputs + k) * LANES))
        add_product(hessian, space[0], space[1], 0)
        for j in range(len(hessian)):
            store(out, (j * outputs + k) * LANES, load(space[1], j * LANES))
