"""The checked mode, which `PENREG_CHECK_KERNELS=1` switches on when penreg is imported.

Compiled code then raises IndexError for an index or a vector access outside its array, and
TypeError for a `call` that does not match the routine at its address. An error in a routine reaches
Python, and each compiled function that it passes through prints its name.
"""

import ctypes
import functools
import os
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import callconv, cgutils

IS_ON = os.environ.get("PENREG_CHECK_KERNELS") == "1"

_LOOK_UP = "penreg_look_up_routine"


class _Routine(NamedTuple):
    function: Callable[..., Any]
    argument_types: tuple[Any, ...]
    #: Of the code behind numba's C wrapper, which would swallow its errors.
    inner_address: int


_kernels: list[Any] = []
_uncalled_routines: set[Callable[..., Any]] = set()
_routine_at: dict[int, _Routine] = {}


def declare_kernel(dispatcher: Any) -> None:
    _kernels.append(dispatcher)


def declare_routine(function: Callable[..., Any]) -> None:
    _uncalled_routines.add(function)


def note_address(function: Callable[..., Any], argument_types: Any, callback: Any) -> None:
    inner_name = callback.native_name.removeprefix("cfunc.")
    inner_address = callback._library.get_pointer_to_function(inner_name)
    _routine_at[callback.address] = _Routine(function, argument_types, inner_address)


def never_run() -> list[str]:
    """Return the names of the kernels and routines that have been imported, but not called."""
    functions = [kernel.py_func for kernel in _kernels if not kernel.signatures]
    functions += _uncalled_routines
    return sorted(f"{function.__module__}.{function.__name__}" for function in functions)


def fits(given: Any, declared: Any) -> bool:
    """Say whether a value of one numba type can stand for another, without any conversion."""
    if isinstance(given, types.Array) and isinstance(declared, types.Array):
        has_entries = given.dtype == declared.dtype and given.ndim == declared.ndim
        has_layout = declared.layout in ("A", given.layout)
        return has_entries and has_layout and (given.mutable or not declared.mutable)
    if hasattr(given, "types") and hasattr(declared, "types"):
        # Both are tuples, perhaps with names.
        has_names = getattr(given, "fields", None) == getattr(declared, "fields", None)
        has_length = len(given) == len(declared)
        return has_names and has_length and all(map(fits, given, declared))
    return types.unliteral(given) == declared


@functools.cache
def _inner_address(address: int, pickled_types: bytes) -> int:
    """Return where to enter the routine at this address, or 0 if none takes these types."""
    routine = _routine_at.get(address)
    given = types.Tuple(pickle.loads(bytes.fromhex(pickled_types.decode())))
    if routine is None or not fits(given, types.Tuple(routine.argument_types)):
        return 0
    _uncalled_routines.discard(routine.function)
    return routine.inner_address


def emit_call(context: Any, builder: Any, address: Any, kinds: Any, values: Any) -> None:
    """Emit a call by address that checks the arguments' types, and passes errors on."""
    kinds = tuple(kinds)
    pickled_types = context.insert_const_string(builder.module, pickle.dumps(kinds).hex())
    look_up_type = ir.FunctionType(address.type, [address.type, pickled_types.type])
    look_up = cgutils.get_or_insert_function(builder.module, look_up_type, _LOOK_UP)
    inner_address = builder.call(look_up, [address, pickled_types])
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, inner_address)):
        message = f"No routine at this address takes {kinds}."
        context.call_conv.return_user_exc(builder, TypeError, (message,))

    routine_type = context.call_conv.get_function_type(types.void, kinds)
    routine = builder.inttoptr(inner_address, routine_type.as_pointer())
    status, _ = context.call_conv.call_function(builder, routine, types.void, kinds, values)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)


def emit_extent_check(
    context: Any, builder: Any, kind: Any, array: Any, begin: Any, end: Any
) -> None:
    """Emit a check that the positions `begin:end` in memory lie within the array's extent."""
    if not IS_ON:
        return
    number = begin.type
    view = context.make_array(kind)(context, builder, array)
    lengths = cgutils.unpack_tuple(builder, view.shape)
    strides = cgutils.unpack_tuple(builder, view.strides)
    lowest = number(0)
    extent = number(1)
    is_outside = cgutils.false_bit
    for length, stride in zip(lengths, strides, strict=True):
        span = builder.mul(builder.sub(length, number(1)), builder.sdiv(stride, view.itemsize))
        runs_back = builder.icmp_signed("<", span, number(0))
        lowest = builder.add(lowest, builder.select(runs_back, span, number(0)))
        extent = builder.add(extent, builder.select(runs_back, number(0), span))
        is_outside = builder.or_(is_outside, cgutils.is_null(builder, length))
    is_outside = builder.or_(is_outside, builder.icmp_signed("<", begin, lowest))
    is_outside = builder.or_(is_outside, builder.icmp_signed(">", end, extent))
    is_accessed = builder.icmp_signed("<", begin, end)
    with cgutils.if_unlikely(builder, builder.and_(is_accessed, is_outside)):
        cgutils.printf(builder, "positions %lld:%lld of %lld\n", begin, end, extent)
        message = f"A vector access is outside its {kind}."
        context.call_conv.return_user_exc(builder, IndexError, (message,))


def _naming_the_function(emit_return: Callable[..., None]) -> Callable[..., None]:
    def emit(convention: Any, builder: Any, *arguments: Any, **options: Any) -> None:
        name, _, _ = builder.module.name.partition("$")
        cgutils.printf(builder, f"  in {name}\n")
        emit_return(convention, builder, *arguments, **options)

    return emit


if IS_ON:
    _callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)(_inner_address)
    binding.add_symbol(_LOOK_UP, ctypes.cast(_callback, ctypes.c_void_p).value)
    # Compiled functions leave no frames in a traceback, so they speak up as they return an error.
    for _method in ("return_user_exc", "return_status_propagate"):
        _emit_return = getattr(callconv.CPUCallConv, _method)
        setattr(callconv.CPUCallConv, _method, _naming_the_function(_emit_return))
