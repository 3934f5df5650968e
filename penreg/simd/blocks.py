"""The two operations that need a block of lanes in registers at once: a product and a transpose."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from penreg.simd.vectors import LANES, fetch, llvm, pointer, repeated


def _add_block(typing_context: Any, a: Any, first: Any, b: Any, out: Any, ahead: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        # Narrower registers cannot hold eight running sums, so there the rows go in two halves.
        at_once = LANES if "+avx512f" in context.codegen().magic_tuple()[2] else LANES // 2
        for begin in range(0, LANES, at_once):
            _add_rows(context, builder, signature.args, given, range(begin, begin + at_once))

    return types.void(a, types.intp, b, out, types.intp), generate


def _opaque(builder: Any, value: Any) -> Any:
    """Hide a value's origin, or LLVM would give each row a counter, and run out of registers."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


def _pair_products(builder: Any, a: Any, b: Any) -> Any:
    """Return the dot products of the pairs of int16 in two vectors of int32, in one instruction."""
    count, word = a.type.count, a.type.element
    halves, wide = ir.VectorType(ir.IntType(16), 2 * count), ir.VectorType(word, 2 * count)
    products = builder.mul(*(builder.sext(builder.bitcast(v, halves), wide) for v in (a, b)))
    picks = (ir.Constant(a.type, list(range(first, 2 * count, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, at) for at in picks))


def _add_rows(context: Any, builder: Any, kinds: Any, given: Any, rows: range) -> None:
    (a, first, b, out, ahead), number = given, given[1].type
    matrix, bits = context.make_array(kinds[0])(context, builder, a), kinds[0].dtype.bitwidth
    height, depth = cgutils.unpack_tuple(builder, matrix.shape)
    down, along = cgutils.unpack_tuple(builder, matrix.strides)
    width, last = 512 // bits, builder.sub(builder.sub(height, first), number(1))
    vector = ir.VectorType(context.get_data_type(kinds[0].dtype), width)
    is_whole = kinds[0].dtype == types.int32
    add = builder.add if is_whole else builder.fadd
    offsets = [builder.mul(llvm(builder, "smin.i64", number, number(r), last), down) for r in rows]
    offsets = [
        _opaque(builder, at) if r else number(0) for r, at in zip(rows, offsets, strict=True)
    ]
    sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in rows]
    data = builder.bitcast(matrix.data, ir.IntType(8).as_pointer())
    data = builder.gep(data, [builder.mul(first, down)])
    # A cache line a step covers eight rows that lie end to end, or else one column's eight entries.
    is_wanted = builder.icmp_signed("!=", ahead, number(0))
    stride = builder.select(is_wanted, llvm(builder, "smax.i64", number, along, number(64)), ahead)
    with cgutils.for_range(builder, depth) as loop:
        column = _opaque(builder, builder.gep(data, [builder.mul(loop.index, along)]))
        fetch(builder, builder.gep(data, [builder.add(ahead, builder.mul(loop.index, stride))]))
        at = builder.mul(loop.index, number(width))
        lanes = builder.load(pointer(context, builder, kinds[2], (b, at), width), align=1)
        for offset, running in zip(offsets, sums, strict=True):
            entry = builder.bitcast(builder.gep(column, [offset]), vector.element.as_pointer())
            factors = repeated(builder, builder.load(entry, align=1), width)
            term = (
                _pair_products(builder, factors, lanes)
                if is_whole
                else builder.fmul(factors, lanes)
            )
            builder.store(add(builder.load(running), term), running)
    corner = pointer(context, builder, kinds[3], (out, builder.mul(first, number(width))), width)
    corner = _opaque(builder, corner)
    for row, running in zip(rows, sums, strict=True):
        place = builder.gep(corner, [number(row)])
        builder.store(add(builder.load(place, align=1), builder.load(running)), place, 1)


def _transpose(typing_context: Any, array: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        starts = [builder.add(given[1], given[1].type(row * LANES)) for row in range(LANES)]
        places = [pointer(context, builder, array, (given[0], at)) for at in starts]
        rows, order = [builder.load(at, align=1) for at in places], ir.VectorType(ir.IntType(32), 8)
        for gap in (1, 2, 4):
            # Swap the corners off the diagonal of every square whose side is twice the gap.
            upper = [LANES + lane - gap if lane & gap else lane for lane in range(LANES)]
            for row in (row for row in range(LANES) if not row & gap):
                rows[row], rows[row + gap] = [
                    builder.shuffle_vector(rows[row], rows[row + gap], ir.Constant(order, picks))
                    for picks in (upper, [pick + gap for pick in upper])
                ]
        for values, place in zip(rows, places, strict=True):
            builder.store(values, place, align=1)

    return types.void(array, types.intp), generate


#: `add_block(a, first, b, out, ahead)` adds `a[first : first + 8] @ b` to those rows of `out`.
#: `a` has any strides, and repeats its last row as needed. A row of `b` and `out` is 8 float64, 16
#: float32 or 16 int32, which in `a` and `b` are pairs of int16. It prefetches `ahead` bytes on.
add_block: Any = intrinsic(_add_block)
#: `transpose(array, start)` turns the 8 x 8 float64 from that position in memory, in place.
transpose: Any = intrinsic(_transpose)
