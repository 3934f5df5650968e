"""The one way that penreg compiles a function."""

import functools
from collections.abc import Callable
from typing import Any

import numba

Function = Callable[..., Any]

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    # Sums may be reordered, so that loops vectorize; NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# Without reference counts a slice costs nothing, but no array can be made or returned.
_SUBROUTINE_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile `function` at its first call, and keep the result on disk.

    The cache watches only the function's own file, so kernels that call each other share one.
    """
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the install nor the home folder can be written to.
        return numba.njit(**_OPTIONS)(function)


def kernel_for(*argument_types: Any) -> Callable[[Function], Function]:
    """Make a kernel with one signature, rather than one for each layout of the user's array."""

    def decorate(function: Function) -> Function:
        @functools.cache
        def compiled() -> Function:
            dispatcher: Any = kernel(function)
            dispatcher.compile(argument_types)
            dispatcher.disable_compile()
            return dispatcher

        return lambda *arguments: compiled()(*arguments)

    return decorate


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call, and that allocates nothing."""
    return numba.njit(**_SUBROUTINE_OPTIONS)(function)


def exact_subroutine(function: Function) -> Function:
    """Compile a subroutine whose arithmetic must stay in the order written."""
    options: dict[str, Any] = _SUBROUTINE_OPTIONS | {"fastmath": {"contract"}, "forceinline": True}
    return numba.njit(**options)(function)
