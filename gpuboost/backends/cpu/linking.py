"""Compiling functions that only other compiled functions call.

Numba would optimise each of them and generate its machine code, then do both again in every caller, and in
the callers of those. Here they stay as LLVM's intermediate code until a loop that Python calls links them in,
which saves over a third of the time of a first fit.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _Library(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Compiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        context = self.state.targetctx
        self.state.library = _Library(context.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        handle = object()  # callers look a function up by its entry point, and this one has none
        context.insert_user_function(handle, result.fndesc, [result.library])
        return result._replace(entry_point=handle)


class LinkedFunction(CPUDispatcher):
    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        options |= {"nopython": True, "no_cpython_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_Compiler)

    def get_call_template(self, args: tuple, kws: dict) -> Any:
        # Each constant argument would otherwise have a type of its own, and a compilation with it.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result  # but not to the table for calls from Python
