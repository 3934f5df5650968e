"""The types of eight lanes, with arithmetic. LLVM maps them to the registers that there are.

Operators and comparisons work lane by lane, in the order written, and a scalar stands for eight.
Lanes are float64 unless they come from `singles` or a float32 panel. The two kinds do not mix.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from penreg.simd.checks import emit_extent_check

LANES = 8
#: The bytes of a float64, by which strides become positions.
ITEM_BYTES = 8
DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BITS = ir.VectorType(ir.IntType(64), LANES)
WORDS = ir.VectorType(ir.IntType(32), LANES)
# The layout of a float64.
_FRACTION_BITS = 52
_EXPONENT_BIAS = 1023


class _Lanes(types.Type):
    pass


_NUMBERS = _Lanes("lanes")
_SINGLES = _Lanes("single lanes")
_FLAGS = _Lanes("lane flags")
_ENTRY_TYPES = {_NUMBERS: types.float64, _SINGLES: types.float32, _FLAGS: types.boolean}


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        element = manager[_ENTRY_TYPES[kind]].get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def constant(kind: Any, value: Any) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def repeated(builder: Any, value: Any, count: int = LANES) -> Any:
    word = ir.IntType(32)
    blank = ir.Constant(ir.VectorType(value.type, count), None)
    first = builder.insert_element(blank, value, word(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(word, count), None))


def llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments)


def _kind_among(kinds: Any) -> Any:
    """Return the type of the lanes that hold numbers, or float64's if none does."""
    return _SINGLES if _SINGLES in kinds else _NUMBERS


def _lowering(emit: Callable[..., Any], kind: Any = None) -> Any:
    """Return numba's code generator for `emit`, which gets each plain number in all lanes."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        entry = _ENTRY_TYPES[kind or _kind_among(signature.args)]
        values = [
            value
            if isinstance(own, _Lanes | types.Boolean)
            else repeated(builder, context.cast(builder, value, own, entry))
            for value, own in zip(given, signature.args, strict=True)
        ]
        return emit(builder, *values)

    return generate


def _converted(builder: Any, values: Any, vector: Any) -> Any:
    if values.type == vector:
        return values
    return (builder.fpext if vector == DOUBLES else builder.fptrunc)(values, vector)


def _absolute(builder: Any, values: Any) -> Any:
    bits = 64 if values.type == DOUBLES else 32
    return llvm(builder, f"fabs.v8f{bits}", values.type, values)


def _define_unary(function: Any, emit: Callable[..., Any]) -> None:
    def typer(a: Any) -> Any:
        return a if isinstance(a, _Lanes) else None

    type_callable(function)(lambda context: typer)
    lower_builtin(function, _Lanes)(_lowering(emit))


def _define_binary(function: Any, emit: Callable[..., Any], result: Any = None) -> None:
    """Without a `result`, it has the type of its operands."""

    def typer(a: Any, b: Any) -> Any:
        kinds = {kind for kind in (a, b) if isinstance(kind, _Lanes)}
        return (result or kinds.pop()) if len(kinds) == 1 else None

    type_callable(function)(lambda context: typer)
    for kinds in [(_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)]:
        lower_builtin(function, *kinds)(_lowering(emit))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_binary(getattr(operator, _name), _arithmetic(_instruction))
    _define_binary(getattr(operator, f"i{_name}"), _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_binary(getattr(operator, _name), _comparison(_symbol), _FLAGS)
_define_binary(operator.and_, lambda builder, a, b: builder.and_(a, b))
_define_binary(operator.or_, lambda builder, a, b: builder.or_(a, b))
_define_unary(operator.neg, lambda builder, a: builder.fneg(a))
_define_unary(abs, _absolute)


def _lanewise(emit: Callable[..., Any], result: Any = _NUMBERS) -> Any:
    """Return an intrinsic, given a function of an IR builder and one vector."""
    kind = _kind_among([result])
    return intrinsic(lambda context, a: (result(a), _lowering(emit, kind)))


def _elementwise(emit: Callable[..., Any]) -> Any:
    """Return an intrinsic of two or three vectors, which gives a number for plain numbers."""

    def on_numbers(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return emit(builder, *given)

    def typed(*kinds: Any) -> Any:
        if any(isinstance(kind, _Lanes) for kind in kinds):
            return _kind_among(kinds)(*kinds), _lowering(emit)
        plain = [kind if isinstance(kind, types.Boolean) else types.float64 for kind in kinds]
        return types.float64(*plain), on_numbers

    n_operands = emit.__code__.co_argcount - 1
    if n_operands == 2:
        return intrinsic(lambda context, a, b: typed(a, b))
    return intrinsic(lambda context, a, b, c: typed(a, b, c))


def _power_of_two(builder: Any, exponents: Any) -> Any:
    biased = builder.add(builder.fptosi(exponents, WORDS), constant(WORDS, _EXPONENT_BIAS))
    bits = builder.shl(builder.zext(biased, _BITS), constant(_BITS, _FRACTION_BITS))
    return builder.bitcast(bits, DOUBLES)


def _exponent(builder: Any, values: Any) -> Any:
    biased = builder.lshr(builder.bitcast(values, _BITS), constant(_BITS, _FRACTION_BITS))
    exponents = builder.sub(builder.trunc(biased, WORDS), constant(WORDS, _EXPONENT_BIAS))
    return builder.sitofp(exponents, DOUBLES)


def _total(builder: Any, values: Any) -> Any:
    total = llvm(builder, "vector.reduce.fadd.v8f64", ir.DoubleType(), ir.DoubleType()(0), values)
    total.fastmath.add("reassoc")
    return total


def _any(builder: Any, flags: Any) -> Any:
    return llvm(builder, "vector.reduce.or.v8i1", ir.IntType(1), flags)


#: `filled(scalar)` has it in every lane, and `singles` does the same in float32. Given lanes, each
#: converts them to its own precision.
filled: Any = _lanewise(lambda builder, a: _converted(builder, a, DOUBLES))
singles: Any = _lanewise(lambda builder, a: _converted(builder, a, _FLOATS), _SINGLES)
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
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.extract_element(*given)

    return types.float64(_NUMBERS, types.intp), generate


#: `in_lane(values, lane)` is one of the eight numbers.
in_lane: Any = intrinsic(_in_lane)


class Memory:
    """Emits accesses to an array by position: entries from its first, whatever its shape."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any) -> None:
        self._context = context
        self._builder = builder
        self._kind = kind
        self._array = array
        self._entry = context.get_data_type(kind.dtype)

    def unchecked_pointer(self, position: Any, count: int = LANES) -> Any:
        data = self._context.make_array(self._kind)(self._context, self._builder, self._array).data
        vector = ir.VectorType(self._entry, count)
        return self._builder.bitcast(self._builder.gep(data, [position]), vector.as_pointer())

    def check(self, begin: Any, end: Any) -> None:
        emit_extent_check(self._context, self._builder, self._kind, self._array, begin, end)

    def pointer(self, position: Any, count: int = LANES) -> Any:
        self.check(position, self._builder.add(position, position.type(count)))
        return self.unchecked_pointer(position, count)

    def masked_pointer(self, position: Any, begin: Any, end: Any) -> tuple[Any, Any]:
        """Return a pointer to eight entries, and the flags of the lanes `begin:end`."""
        builder = self._builder
        number = position.type
        first = llvm(builder, "smax.i64", number, begin, number(0))
        last = llvm(builder, "smin.i64", number, end, number(LANES))
        self.check(builder.add(position, first), builder.add(position, last))
        lanes = ir.Constant(_BITS, list(range(LANES)))
        is_after = builder.icmp_signed(">=", lanes, repeated(builder, begin))
        is_before = builder.icmp_signed("<", lanes, repeated(builder, end))
        return self.unchecked_pointer(position), builder.and_(is_after, is_before)

    def load(self, position: Any) -> Any:
        values = self._builder.load(self.pointer(position), align=1)
        if self._kind.dtype == types.int32:
            return self._builder.sitofp(values, DOUBLES)
        return values

    def store(self, position: Any, values: Any) -> None:
        if self._kind.dtype == types.int32:
            values = self._builder.fptosi(values, WORDS)
        else:
            values = _converted(self._builder, values, ir.VectorType(self._entry, LANES))
        self._builder.store(values, self.pointer(position), align=1)


def _lanes_of(array: Any) -> Any:
    return _SINGLES if array.dtype == types.float32 else _NUMBERS


def loader(step: int) -> Any:
    """Return an intrinsic of `(array, index)` that reads eight entries from `index * step` on."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        array, index = given
        position = builder.mul(index, index.type(step), flags=["nsw"])
        return Memory(context, builder, signature.args[0], array).load(position)

    return intrinsic(lambda context, array, index: (_lanes_of(array)(array, types.intp), generate))


def storer(step: int, adds: bool = False) -> Any:
    """Return an intrinsic of `(array, index, values)` that writes, or adds, as `loader` reads."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        array, index, values = given
        position = builder.mul(index, index.type(step), flags=["nsw"])
        memory = Memory(context, builder, signature.args[0], array)
        if adds:
            values = _arithmetic("fadd")(builder, memory.load(position), values)
        memory.store(position, values)

    def typed(context: Any, array: Any, index: Any, values: Any) -> Any:
        kind = _lanes_of(array) if adds else _kind_among([values])
        return types.void(array, types.intp, kind), generate

    return intrinsic(typed)


def _load_some(typing_context: Any, array: Any, start: Any, begin: Any, end: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        place, flags = Memory(context, builder, array, given[0]).masked_pointer(*given[1:])
        alignment = ir.IntType(32)(1)
        arguments = (place, alignment, flags, constant(DOUBLES, 0))
        return llvm(builder, "masked.load.v8f64.p0", DOUBLES, *arguments)

    return _NUMBERS(array, types.intp, types.intp, types.intp), generate


def _store_some(typing_context: Any, array: Any, start: Any, values: Any, end: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        target, position, lanes, last = given
        memory = Memory(context, builder, array, target)
        is_whole = builder.icmp_signed(">=", last, last.type(LANES))
        # On AMD's processors, a masked store takes ten times as long as a plain one.
        with builder.if_else(is_whole, likely=True) as (if_whole, otherwise):
            with if_whole:
                memory.store(position, lanes)
            with otherwise:
                place, flags = memory.masked_pointer(position, last.type(0), last)
                alignment = ir.IntType(32)(1)
                llvm(
                    builder, "masked.store.v8f64.p0", ir.VoidType(), lanes, place, alignment, flags
                )

    return types.void(array, types.intp, _NUMBERS, types.intp), generate


def emit_prefetch(builder: Any, place: Any) -> None:
    byte = builder.bitcast(place, ir.IntType(8).as_pointer())
    word = ir.IntType(32)
    for_reading = word(0)
    second_level = word(2)
    data_cache = word(1)
    llvm(builder, "prefetch.p0", ir.VoidType(), byte, for_reading, second_level, data_cache)


def _prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        memory = Memory(context, builder, array, given[0])
        emit_prefetch(builder, memory.unchecked_pointer(given[1], 1))

    return types.void(array, types.intp), generate


#: `load(array, start)` reads eight neighbours in memory, and `store` writes them.
#: An int32 is read as a float64, and what is written is converted to the type of the array.
load: Any = loader(1)
store: Any = storer(1)
#: `load_some(array, start, begin, end)` reads only those lanes, and has 0 in the others.
load_some: Any = intrinsic(_load_some)
#: `store_some(array, start, values, end)` writes only the lanes before `end`.
store_some: Any = intrinsic(_store_some)
#: `prefetch(array, position)` starts to fetch that entry, which need not exist, into cache.
prefetch: Any = intrinsic(_prefetch)
