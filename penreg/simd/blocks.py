"""The two operations that need a whole block in registers at once: a product and a transpose.

Source: the product is the micro-kernel of Goto and van de Geijn (2008), without their packing.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from penreg.simd import checks
from penreg.simd.vectors import LANES, WORDS, Memory, emit_prefetch, llvm, repeated

_ROW_BITS = 512
_CACHE_LINE_BYTES = 64


def _block_product(width_for: Callable[[int], int]) -> Any:
    """`width_for` gives the entries in a row of the product, from the bits of one."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        _, _, cpu_features = context.codegen().magic_tuple()
        bits = signature.args[0].dtype.bitwidth
        width = width_for(bits)
        # If a row takes two registers, they cannot hold eight running sums. It goes in halves then.
        fits = "+avx512f" in cpu_features or width * bits < _ROW_BITS
        at_once = LANES if fits else LANES // 2
        for begin in range(0, LANES, at_once):
            rows = range(begin, begin + at_once)
            _add_rows(context, builder, signature.args, given, rows, width)

    def typed(typing_context: Any, a: Any, first: Any, b: Any, out: Any, ahead: Any) -> Any:
        return types.void(a, types.intp, b, out, types.intp), generate

    return intrinsic(typed)


def _opaque(builder: Any, value: Any) -> Any:
    """Hide a value's origin, or LLVM would give each row a counter, and run out of registers."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


def _pair_products(builder: Any, a: Any, b: Any) -> Any:
    """Return the dot products of the pairs of int16 in two vectors of int32, in one instruction."""
    n_halves = 2 * a.type.count
    halves = ir.VectorType(ir.IntType(16), n_halves)
    widened = ir.VectorType(a.type.element, n_halves)
    a_halves = builder.sext(builder.bitcast(a, halves), widened)
    b_halves = builder.sext(builder.bitcast(b, halves), widened)
    products = builder.mul(a_halves, b_halves)
    even = ir.Constant(a.type, list(range(0, n_halves, 2)))
    odd = ir.Constant(a.type, list(range(1, n_halves, 2)))
    return builder.add(
        builder.shuffle_vector(products, products, even),
        builder.shuffle_vector(products, products, odd),
    )


def _row_offsets(builder: Any, rows: range, last_row: Any, row_stride: Any) -> list[Any]:
    """Return the bytes from a block's first row to each of these, but never past `last_row`."""
    number = last_row.type
    offsets = []
    for row in rows:
        offset = builder.mul(llvm(builder, "smin.i64", number, number(row), last_row), row_stride)
        offsets.append(_opaque(builder, offset) if row > 0 else number(0))
    return offsets


def _add_rows(context: Any, builder: Any, kinds: Any, given: Any, rows: range, width: int) -> None:
    a, first, b, out, ahead = given
    a_kind, _, b_kind, out_kind, _ = kinds
    number = first.type
    vector = ir.VectorType(context.get_data_type(a_kind.dtype), width)
    has_pairs = a_kind.dtype == types.int32
    add = builder.add if has_pairs else builder.fadd

    matrix = context.make_array(a_kind)(context, builder, a)
    height, depth = cgutils.unpack_tuple(builder, matrix.shape)
    row_stride, column_stride = cgutils.unpack_tuple(builder, matrix.strides)
    if checks.IS_ON:
        cgutils.do_boundscheck(context, builder, first, height)
    last_row = builder.sub(builder.sub(height, first), number(1))
    offsets = _row_offsets(builder, rows, last_row, row_stride)
    data = builder.bitcast(matrix.data, ir.IntType(8).as_pointer())
    data = builder.gep(data, [builder.mul(first, row_stride)])

    # A cache line a step covers eight rows that lie end to end, or else one column's eight entries.
    prefetch_stride = llvm(builder, "smax.i64", number, column_stride, number(_CACHE_LINE_BYTES))
    is_prefetched = builder.icmp_signed("!=", ahead, number(0))
    prefetch_stride = builder.select(is_prefetched, prefetch_stride, number(0))

    sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        column = _opaque(builder, builder.gep(data, [builder.mul(loop.index, column_stride)]))
        upcoming = builder.add(ahead, builder.mul(loop.index, prefetch_stride))
        emit_prefetch(builder, builder.gep(data, [upcoming]))
        position = builder.mul(loop.index, number(width))
        lanes = builder.load(Memory(context, builder, b_kind, b).pointer(position, width), align=1)
        for offset, running in zip(offsets, sums, strict=True):
            entry = builder.bitcast(builder.gep(column, [offset]), vector.element.as_pointer())
            factors = repeated(builder, builder.load(entry, align=1), width)
            if has_pairs:
                term = _pair_products(builder, factors, lanes)
            else:
                term = builder.fmul(factors, lanes)
            builder.store(add(builder.load(running), term), running)

    target = Memory(context, builder, out_kind, out)
    begin = builder.mul(first, number(width))
    target.check(begin, builder.add(begin, number(LANES * width)))
    corner = _opaque(builder, target.unchecked_pointer(begin, width))
    for row, running in zip(rows, sums, strict=True):
        place = builder.gep(corner, [number(row)])
        builder.store(add(builder.load(place, align=1), builder.load(running)), place, align=1)


def _transpose(typing_context: Any, panel: Any, first: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        memory = Memory(context, builder, panel, given[0])
        number = given[1].type
        corner = builder.mul(given[1], number(LANES), flags=["nsw"])
        positions = [builder.add(corner, number(row * LANES)) for row in range(LANES)]
        rows = [memory.load(position) for position in positions]
        for gap in (1, 2, 4):
            # Swap the corners off the diagonal of every square whose side is twice the gap.
            upper = [LANES + lane - gap if lane & gap else lane for lane in range(LANES)]
            lower = [pick + gap for pick in upper]
            for row in range(LANES):
                if row & gap:
                    continue
                pair = (rows[row], rows[row + gap])
                rows[row] = builder.shuffle_vector(*pair, ir.Constant(WORDS, upper))
                rows[row + gap] = builder.shuffle_vector(*pair, ir.Constant(WORDS, lower))
        for position, values in zip(positions, rows, strict=True):
            memory.store(position, values)

    return types.void(panel, types.intp), generate


#: `add_block(a, first, b, out, ahead)` adds `a[first : first + 8] @ b` to those rows of `out`.
#: `a` has any strides, and repeats its last row as needed. A row of `b` and `out` is 8 float64, 16
#: float32 or 16 int32, which in `a` and `b` are pairs of int16. It prefetches `ahead` bytes on.
add_block: Any = _block_product(lambda bits: _ROW_BITS // bits)
#: The same for panels, whose rows have eight entries in either precision.
add_panel_block: Any = _block_product(lambda bits: LANES)
#: `transpose(panel, first)` transposes the block that begins at that row, in place.
transpose: Any = intrinsic(_transpose)
