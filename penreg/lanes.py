"""Eight numbers held in vector registers, for kernels that numba would not vectorize itself.

LLVM maps them to whatever registers the processor has. Only kernels can call these functions.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, to: Any = _VECTOR) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), to.as_pointer())


def _entry(typing_context: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, ir.DoubleType())
        return builder.load(address, align=1)

    return types.float64(array, types.intp), generate


def _prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, word = (
            _address(context, builder, signature, arguments, ir.IntType(8)),
            ir.IntType(32),
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, word(0), word(3), word(1)])

    return types.void(array, types.intp), generate


def _zeros(typing_context: Any) -> Any:
    return _LANES(), lambda *_: ir.Constant(_VECTOR, None)


def _load(typing_context: Any, array: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _LANES(array, types.intp), generate


def _store(typing_context: Any, array: Any, start: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, _LANES), generate


def _add_multiple(typing_context: Any, total: Any, factor: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factors = ir.Constant(_VECTOR, None)
        for lane in range(LANES):
            factors = builder.insert_element(factors, arguments[1], ir.IntType(32)(lane))
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f64")
        return builder.call(fused, [factors, arguments[2], arguments[0]])

    return _LANES(_LANES, types.float64, _LANES), generate


#: `entry(array, position)` is one float64 of an array known to be contiguous, unchecked.
entry: Any = intrinsic(_entry)
#: `prefetch(array, position)` starts to fetch that entry, which need not exist, into cache.
prefetch: Any = intrinsic(_prefetch)
#: `zeros()` is 0 in every lane.
zeros: Any = intrinsic(_zeros)
#: `load(array, start)` reads from position `start` of a contiguous float64 array, flattened.
load: Any = intrinsic(_load)
#: `store(array, start, values)` undoes `load`.
store: Any = intrinsic(_store)
#: `add_multiple(total, factor, values)` is `total + factor * values`, for a scalar factor.
add_multiple: Any = intrinsic(_add_multiple)
