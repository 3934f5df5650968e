"""The type of eight float64 lanes, with arithmetic. LLVM maps it to the registers that there are.

Operators and comparisons work lane by lane, in the order written, and a scalar stands for eight.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_BITS, _WORDS = ir.VectorType(ir.IntType(64), LANES), ir.VectorType(ir.IntType(32), LANES)


class _Lanes(types.Type):
    pass


_NUMBERS, _FLAGS = _Lanes("lanes"), _Lanes("lane flags")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        element = ir.IntType(1) if kind == _FLAGS else ir.DoubleType()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def constant(kind: Any, value: Any) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def repeated(builder: Any, value: Any, count: int = LANES) -> Any:
    blank, word = ir.Constant(ir.VectorType(value.type, count), None), ir.IntType(32)
    first = builder.insert_element(blank, value, word(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(word, count), None))


def llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments)


def _lowering(emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        values = [
            value
            if isinstance(kind, _Lanes | types.Boolean)
            else repeated(builder, context.cast(builder, value, kind, types.float64))
            for value, kind in zip(given, signature.args, strict=True)
        ]
        return emit(builder, *values)

    return generate


def _define(function: Any, emit: Callable[..., Any], result: Any = None, count: int = 2) -> None:
    def typer(a: Any, b: Any = None) -> Any:
        kinds = [kind for kind in (a, b) if isinstance(kind, _Lanes)]
        return result or kinds[0] if kinds else None

    type_callable(function)(lambda context: typer if count == 2 else lambda a: typer(a))
    mixed = [(_Lanes, types.Number), (types.Number, _Lanes)] if count == 2 else []
    for kinds in [(_Lanes,) * count, *mixed]:
        lower_builtin(function, *kinds)(_lowering(emit))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), _arithmetic("f" + _name[-3:]))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), _comparison(_symbol), _FLAGS)
_define(operator.and_, lambda builder, a, b: builder.and_(a, b))
_define(operator.or_, lambda builder, a, b: builder.or_(a, b))
_define(operator.neg, lambda builder, a: builder.fneg(a), count=1)
_define(abs, lambda builder, a: llvm(builder, "fabs.v8f64", DOUBLES, a), count=1)


def _lanewise(emit: Callable[..., Any], result: Any = _NUMBERS) -> Any:
    """Return an intrinsic, given a function of an IR builder and up to three vectors."""
    generate = _lowering(emit)
    typers = (
        lambda context, a: (result(a), generate),
        lambda context, a, b: (result(a, b), generate),
        lambda context, a, b, c: (result(a, b, c), generate),
    )
    return intrinsic(typers[emit.__code__.co_argcount - 2])


def _elementwise(emit: Callable[..., Any]) -> Any:
    """Return an intrinsic like `_lanewise`'s, which gives a plain number for plain numbers."""

    def on_numbers(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return emit(builder, *given)

    def typed(*kinds: Any) -> Any:
        if any(isinstance(kind, _Lanes) for kind in kinds):
            return _NUMBERS(*kinds), _lowering(emit)
        plain = [kind if isinstance(kind, types.Boolean) else types.float64 for kind in kinds]
        return types.float64(*plain), on_numbers

    if emit.__code__.co_argcount == 3:
        return intrinsic(lambda context, a, b: typed(a, b))
    return intrinsic(lambda context, a, b, c: typed(a, b, c))


def _power_of_two(builder: Any, exponents: Any) -> Any:
    biased = builder.add(builder.fptosi(exponents, _WORDS), constant(_WORDS, 1023))
    return builder.bitcast(builder.shl(builder.zext(biased, _BITS), constant(_BITS, 52)), DOUBLES)


def _exponent(builder: Any, values: Any) -> Any:
    biased = builder.lshr(builder.bitcast(values, _BITS), constant(_BITS, 52))
    return builder.sitofp(
        builder.sub(builder.trunc(biased, _WORDS), constant(_WORDS, 1023)), DOUBLES
    )


def _total(builder: Any, values: Any) -> Any:
    total = llvm(builder, "vector.reduce.fadd.v8f64", ir.DoubleType(), ir.DoubleType()(0), values)
    total.fastmath.add("reassoc")
    return total


def _any(builder: Any, flags: Any) -> Any:
    return llvm(builder, "vector.reduce.or.v8i1", ir.IntType(1), flags)


#: `filled(scalar)` has it in every lane.
filled: Any = _lanewise(lambda builder, a: a)
#: These three also take plain numbers, so that one formula serves both.
where: Any = _elementwise(lambda builder, flags, a, b: builder.select(flags, a, b))
#: Both give their second argument where either is NaN.
larger: Any = _elementwise(
    lambda builder, a, b: builder.select(_comparison(">")(builder, a, b), a, b)
)
lesser: Any = _elementwise(
    lambda builder, a, b: builder.select(_comparison("<")(builder, a, b), a, b)
)
sqrt: Any = _lanewise(lambda builder, a: llvm(builder, "sqrt.v8f64", DOUBLES, a))
rounded: Any = _lanewise(lambda builder, a: llvm(builder, "rint.v8f64", DOUBLES, a))
#: `power_of_two(k)` is 2**k for whole k within 1022 of 0, and `exponent(x)` is floor(log2(x)).
power_of_two: Any = _lanewise(_power_of_two)
exponent: Any = _lanewise(_exponent)
#: `total(values)` and `any_lane(flags)` are scalars.
total: Any = _lanewise(_total, types.float64)
any_lane: Any = _lanewise(_any, types.boolean)


def _in_lane(typing_context: Any, values: Any, lane: Any) -> Any:
    return types.float64(_NUMBERS, types.intp), lambda _, b, __, given: b.extract_element(*given)


in_lane: Any = intrinsic(_in_lane)


def pointer(context: Any, builder: Any, kind: Any, place: Any, count: int = LANES) -> Any:
    """Return a pointer to `count` entries at `place`, an array and a position in it."""
    data, position = context.make_array(kind)(context, builder, place[0]).data, place[1]
    vector = ir.VectorType(context.get_data_type(kind.dtype), count)
    return builder.bitcast(builder.gep(data, [position]), vector.as_pointer())


def _load(typing_context: Any, array: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        values = builder.load(pointer(context, builder, array, given), align=1)
        widen = {types.float32: builder.fpext, types.int32: builder.sitofp}.get(array.dtype)
        return widen(values, DOUBLES) if widen else values

    return _NUMBERS(array, types.intp), generate


def _store(typing_context: Any, array: Any, start: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        place, lanes = pointer(context, builder, array, given), given[2]
        kind = ir.VectorType(context.get_data_type(array.dtype), LANES)
        if array.dtype != types.float64:
            lanes = (builder.fptrunc if array.dtype == types.float32 else builder.fptosi)(
                lanes, kind
            )
        builder.store(lanes, place, align=1)

    return types.void(array, types.intp, _NUMBERS), generate


def _within(builder: Any, begin: Any, end: Any) -> Any:
    lanes = ir.Constant(_BITS, list(range(LANES)))
    after = builder.icmp_signed(">=", lanes, repeated(builder, begin))
    return builder.and_(after, builder.icmp_signed("<", lanes, repeated(builder, end)))


def _load_some(typing_context: Any, array: Any, start: Any, begin: Any, end: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        place = pointer(context, builder, array, given)
        flags = _within(builder, *given[2:])
        arguments = (place, ir.IntType(32)(1), flags, constant(DOUBLES, 0))
        return llvm(builder, "masked.load.v8f64.p0", DOUBLES, *arguments)

    return _NUMBERS(array, types.intp, types.intp, types.intp), generate


def _store_some(typing_context: Any, array: Any, start: Any, values: Any, end: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        place = pointer(context, builder, array, given)
        flags = _within(builder, given[3].type(0), given[3])
        arguments = (given[2], place, ir.IntType(32)(1), flags)
        llvm(builder, "masked.store.v8f64.p0", ir.VoidType(), *arguments)

    return types.void(array, types.intp, _NUMBERS, types.intp), generate


def fetch(builder: Any, place: Any) -> None:
    byte, word = builder.bitcast(place, ir.IntType(8).as_pointer()), ir.IntType(32)
    llvm(builder, "prefetch.p0", ir.VoidType(), byte, word(0), word(2), word(1))


def _prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        fetch(builder, pointer(context, builder, array, given, 1))

    return types.void(array, types.intp), generate


#: `load(array, start)` reads eight neighbours in memory, unchecked, and `store` writes them.
#: Both convert to and from float32 or int32.
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
#: `load_some(array, start, begin, end)` reads only those lanes, and has 0 in the others.
load_some: Any = intrinsic(_load_some)
#: `store_some(array, start, values, end)` writes only the lanes before `end`.
store_some: Any = intrinsic(_store_some)
#: `prefetch(array, position)` starts to fetch that entry, which need not exist, into cache.
prefetch: Any = intrinsic(_prefetch)
