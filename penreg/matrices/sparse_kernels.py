"""Products of a CSC matrix with eight vectors at once, for about the price of one.

The vectors are interleaved, so that each stored entry costs one cache line and one instruction.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from penreg.arrays import Floats, Indices
from penreg.compiled import kernel, subroutine

LANES = 8


@intrinsic
def _add_multiple(
    typing_context: Any, target: Any, at: Any, factor: Any, source: Any, of: Any
) -> Any:
    """`target[at] += factor * source[of]` for rows of `LANES`, which numba would do one by one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(ir.DoubleType(), LANES)

        def address(position: int) -> Any:
            array = context.make_array(signature.args[position])
            data = array(context, builder, arguments[position]).data
            first = builder.mul(arguments[position + 1], context.get_constant(types.intp, LANES))
            return builder.bitcast(builder.gep(data, [first]), lanes.as_pointer())

        factors = ir.Constant(lanes, None)
        for lane in range(LANES):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        product = builder.fmul(factors, builder.load(address(3), align=8))
        builder.store(builder.fadd(builder.load(address(0), align=8), product), address(0), align=8)

    return types.void(target, types.intp, types.float64, source, types.intp), generate


@subroutine
def _aligned_rows(count: int) -> Floats:
    """Return `count` rows of zeros, none of which straddles two cache lines."""
    space = np.zeros((count + 1) * LANES)
    skip = (LANES - np.intp(space.ctypes.data) // 8 % LANES) % LANES
    return space[skip : skip + count * LANES]


@kernel
def scatter(begins: Indices, rows: Indices, data: Floats, vectors: Floats, out: Floats) -> None:
    """Fill `out` with `vectors @ X.T`."""
    totals, column = _aligned_rows(out.shape[1]), np.zeros(LANES)
    for j in range(vectors.shape[1]):
        is_used = False
        for lane in range(len(vectors)):
            column[lane] = vectors[lane, j]
            is_used |= column[lane] != 0
        if is_used:
            for entry in range(np.uintp(begins[j]), np.uintp(begins[j + 1])):
                _add_multiple(totals, rows[entry], data[entry], column, 0)
    for i in range(out.shape[1]):
        for lane in range(len(out)):
            out[lane, i] = totals[i * LANES + lane]


@kernel
def gather(begins: Indices, rows: Indices, data: Floats, vectors: Floats, out: Floats) -> None:
    """Fill `out` with `vectors @ X`."""
    interleaved, total = _aligned_rows(vectors.shape[1]), np.zeros(LANES)
    for i in range(vectors.shape[1]):
        for lane in range(len(vectors)):
            interleaved[i * LANES + lane] = vectors[lane, i]
    for j in range(out.shape[1]):
        for lane in range(LANES):
            total[lane] = 0.0
        for entry in range(np.uintp(begins[j]), np.uintp(begins[j + 1])):
            _add_multiple(total, 0, data[entry], interleaved, rows[entry])
        for lane in range(len(out)):
            out[lane, j] = total[lane]
