"""The one way that penreg compiles a function.

numba's cache watches only a function's own file. So compiled code may call into its own file and
the packages `simd` and `penalties`, whose checksum is in the cache's key. Anything else it calls by
address. `checks` has a mode for debugging all of it.
"""

import functools
import logging
import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import caching, cgutils, serialize
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, typeof_impl

from penreg.simd import checks
from penreg.simd.linking import KernelCompiler, SubroutineCompiler

Function = Callable[..., Any]

#: Types for `kernel_for` and `routine`. An array that is only read may be the user's own.
ANY_MATRIX = types.Array(types.float64, 2, "A", readonly=True)
ANY_VECTOR = types.Array(types.float64, 1, "A", readonly=True)
VECTOR = types.Array(types.float64, 1, "C", readonly=True)
INDICES = types.Array(types.intp, 1, "C", readonly=True)
SHORT_INDICES = types.Array(types.int32, 1, "C", readonly=True)
OUT_VECTOR = types.Array(types.float64, 1, "C")
OUT_PANELS = types.Array(types.float64, 3, "C")
OUT_MATRIX = types.Array(types.float64, 2, "C")
OUT_SINGLES = types.Array(types.float32, 2, "C")
ANY_OUT_MATRIX = types.Array(types.float64, 2, "A")

_OPTIONS: dict[str, Any] = {
    # Sums may be reordered, so that loops vectorize; NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "boundscheck": checks.IS_ON,
}
_KERNEL_OPTIONS: dict[str, Any] = _OPTIONS | {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": KernelCompiler,
}
# Without reference counts a slice costs nothing, but no array can be made, and one may
# be returned only to an `in_place_kernel`.
_SUBROUTINE_OPTIONS: dict[str, Any] = _KERNEL_OPTIONS | {
    "no_cpython_wrapper": True,
    "_nrt": False,
    "pipeline_class": SubroutineCompiler,
}
_ROUTINE_OPTIONS: dict[str, Any] = _OPTIONS | {"_nrt": False}
_PACKAGE = Path(__file__).parents[1]
_SHARED_FILES = sorted([*_PACKAGE.glob("simd/*.py"), *_PACKAGE.glob("penalties/*.py")])
_SHARED_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in _SHARED_FILES))


# A child that was forked while another thread compiled would wait for this lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("penreg").warning(
        "penreg is compiling its solver for this machine, which takes some seconds. "
        "Later runs reuse the result."
    )


class _CheckedEntries(caching.CompileResultCacheImpl):
    """Stores machine code with a checksum, since running damaged code would end the process."""

    def reduce(self, compiled: Any) -> tuple[int, bytes]:
        content = serialize.dumps(super().reduce(compiled))
        return zlib.crc32(content), content

    def rebuild(self, context: Any, entry: tuple[int, bytes]) -> Any:
        checksum, content = entry
        if zlib.crc32(content) != checksum:
            return None
        return super().rebuild(context, pickle.loads(content))


class _DispensableCache(caching.FunctionCache):
    """A cache on disk that costs only time when it is damaged, or cannot be written."""

    _impl_class = _CheckedEntries

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            compiled = super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            self._start_afresh()
            compiled = None
        if compiled is None:
            _announce_compiling()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:
            # The index is written first, and may now name a file of older code.
            self._start_afresh()

    def _start_afresh(self) -> None:
        with suppress(OSError):
            self.flush()


def _named_for_cache(function: Function) -> Function:
    mode = "_checked" if checks.IS_ON else ""
    function.__qualname__ = f"{function.__name__}_{_SHARED_CHECKSUM:x}{mode}"
    return function


def _keep_on_disk(compiler: Any, function: Function) -> None:
    # numba raises if neither the install nor the home folder can be written to.
    with suppress(RuntimeError):
        compiler._cache = _DispensableCache(function)


def kernel(function: Function, **options: Any) -> Function:
    """Compile `function` at its first call, and keep the result on disk."""
    dispatcher = numba.njit(**_KERNEL_OPTIONS | options)(_named_for_cache(function))
    _keep_on_disk(dispatcher, function)
    checks.declare_kernel(dispatcher)
    return dispatcher


def in_place_kernel(function: Function) -> Function:
    """Make a kernel that allocates nothing, and so calls no `allocator`.

    It counts no references, which makes records of arrays quicker to compile and to pass.
    """
    return kernel(function, _nrt=False)


def kernel_for(*argument_types: Any) -> Callable[[Function], Function]:
    """Make a kernel with one signature, rather than one for each layout of the user's array."""

    def decorate(function: Function) -> Function:
        dispatcher: Any = kernel(function)

        @functools.cache
        def compiled() -> Function:
            with global_compiler_lock:
                # Another thread may have got here first.
                if not dispatcher.signatures:
                    dispatcher.compile(argument_types)
                    dispatcher.disable_compile()
            return dispatcher

        return lambda *arguments: compiled()(*arguments)

    return decorate


def pinned(dispatcher: Any) -> Function:
    """Return a kernel for a caller whose arguments always have the same types.

    Only the first call looks at those types, which for a record takes as long as a small kernel
    does. In the checked mode every call does, and a change is an error.
    """
    first_types: list[tuple[Any, ...]] = []
    entry_points: list[Function] = []

    def enter(*arguments: Any) -> Any:
        if checks.IS_ON or not entry_points:
            given = tuple(map(numba.typeof, arguments))
            first_types.append(given)
            entry_points.append(dispatcher.compile(given))
            if not all(map(checks.fits, given, first_types[0])):
                raise TypeError(f"{dispatcher} got {given}, and before that {first_types[0]}.")
        return entry_points[0](*arguments)

    return enter


def subroutine(function: Function, declared: Any = None, **options: Any) -> Function:
    """Compile a function that only kernels call, and that allocates nothing."""
    dispatcher = numba.njit(**_SUBROUTINE_OPTIONS | options)(function)
    get_call_template = dispatcher.get_call_template

    def get_shared_template(given: Any, keywords: Any) -> Any:
        # numba would compile it anew for each constant that it is called with.
        return get_call_template(declared or tuple(map(types.unliteral, given)), keywords)

    dispatcher.get_call_template = get_shared_template
    return dispatcher


def subroutine_for(*argument_types: Any) -> Callable[[Function], Function]:
    """Make a subroutine with one signature, where the layout of its arrays makes no difference."""
    return functools.partial(subroutine, declared=argument_types)


def inlined(function: Function) -> Function:
    """Compile a subroutine that is part of an inner loop."""
    return subroutine(function, forceinline=True)


def allocator(function: Function) -> Function:
    """Compile a subroutine that returns a new array."""
    return subroutine(function, _nrt=True)


def record_type(record: type, *field_types: Any) -> Any:
    """Return the type of a `NamedTuple`, for the signature of a routine or of `kernel_for`.

    A record from Python whose fields fit these types has this one, so it is compiled for only once.
    """
    declared = types.BaseTuple.from_types(field_types, record)

    @typeof_impl.register(record)
    def type_of_record(value: Any, context: Any) -> Any:
        own = typeof_impl.dispatch(tuple)(value, context)
        return declared if checks.fits(own, declared) else own

    return declared


def routine(*argument_types: Any) -> Callable[[Function], Callable[[], int]]:
    """Turn a subroutine into a function that returns its address, which kernels can `call`.

    One kernel then serves every routine of that signature, and only those in use are compiled.
    """

    def decorate(function: Function) -> Callable[[], int]:
        checks.declare_routine(function)

        @functools.cache
        def compiled() -> Any:
            # `numba.cfunc` would compile before it could be given a cache.
            signature = (argument_types, types.void)
            callback = CFunc(_named_for_cache(function), signature, {}, dict(_ROUTINE_OPTIONS))
            _keep_on_disk(callback, function)
            callback.compile()
            if checks.IS_ON:
                checks.note_address(function, argument_types, callback)
            return callback

        return lambda: compiled().address

    return decorate


def _call(typing_context: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        address, packed = given
        values = cgutils.unpack_tuple(builder, packed)
        if checks.IS_ON:
            checks.emit_call(context, builder, address, arguments, values)
            return
        kind = ir.FunctionType(context.get_value_type(types.void), [v.type for v in values])
        builder.call(builder.inttoptr(address, kind.as_pointer()), values)

    return types.void(types.intp, arguments), generate


#: `call(address, arguments)` runs a `routine` on a tuple of its types, as `checks` can verify.
call: Any = intrinsic(_call)
