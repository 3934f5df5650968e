"""The one way that penreg compiles a function."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that loops vectorize; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` at its first call, and keep the result on disk.

    The cache watches only the function's own file, so kernels that call each other share one.
    """
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the install nor the home folder can be written to.
        return numba.njit(**_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call; it needs no Python wrapper, which saves time."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def exact_subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a subroutine whose arithmetic must stay in the order written."""
    options = _OPTIONS | {"fastmath": {"contract"}, "forceinline": True}
    return numba.njit(no_cpython_wrapper=True, **options)(function)
