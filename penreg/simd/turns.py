"""Let threads take turns at Python without going to sleep.

A thread that leaves a kernel while another holds the interpreter sleeps, and waking it takes longer
than most kernels do. So a long kernel gives up a flag as it starts, and spins briefly for it as it
ends. The flag guards nothing: a thread that has waited long enough goes on without it.
"""

import ctypes
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from penreg.parallel import TURN
from penreg.simd.compiled import subroutine
from penreg.simd.vectors import llvm

# About a third of a millisecond.
_MOST_TRIES = 20_000
_SYMBOL = "penreg_turn"
binding.add_symbol(_SYMBOL, ctypes.addressof(TURN))


def _flag(builder: Any) -> Any:
    module = builder.module
    return module.globals.get(_SYMBOL) or ir.GlobalVariable(module, ir.IntType(64), _SYMBOL)


def _give_up_turn(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.store_atomic(ir.IntType(64)(0), _flag(builder), "monotonic", 8)

    return types.void(), generate


def _try_turn(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        if context.codegen().magic_tuple()[0].startswith("x86"):
            llvm(builder, "x86.sse2.pause", ir.VoidType())
        return builder.atomic_rmw("xchg", _flag(builder), ir.IntType(64)(1), "monotonic")

    return types.int64(), generate


give_up_turn: Any = intrinsic(_give_up_turn)
_is_taken: Any = intrinsic(_try_turn)


@subroutine
def await_turn() -> None:
    for _ in range(_MOST_TRIES):
        if not _is_taken():
            return
