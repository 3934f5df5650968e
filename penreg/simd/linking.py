"""Compile sooner: collect no garbage meanwhile, and leave a subroutine as unoptimized code.

Only the kernels that call it turn that into their own. numba would optimize and assemble it by
itself too, and again within each subroutine above it: two fifths of the first fit on a machine.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler

# numba stores a function's environment under such a symbol, and expects to find it.
_ENVIRONMENT = "_ZN08NumbaEnv"


class _OptimizedOnce(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _OnlyLinked(_OptimizedOnce):
    _final_module: Any

    def _optimize_final_module(self) -> None:
        """Put the code aside for linking, and leave the machine only the environments."""
        self._shared_module = whole = self._final_module
        for function in whole.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"
        names = [one.name for one in whole.global_variables if one.name.startswith(_ENVIRONMENT)]
        symbols = "".join(f'\n@"{name}" = common global i64 0' for name in names)
        empty = self._codegen._create_empty_module(self.name)
        self._final_module = binding.parse_assembly(f"{empty}{symbols}")


@contextmanager
def _without_collections() -> Iterator[None]:
    """numba makes millions of objects and keeps most, so looking for garbage finds little."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


class KernelCompiler(compiler.Compiler):
    library_class: Any = _OptimizedOnce

    def compile_extra(self, function: Any) -> Any:
        library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        self.state.library = library
        with _without_collections():
            return super().compile_extra(function)


class SubroutineCompiler(KernelCompiler):
    library_class = _OnlyLinked
