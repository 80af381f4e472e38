"""All that this backend uses of Numba beyond its documented interface.

Any minor release may change these, so pyproject.toml allows only the one that was tested.
"""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit, types
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.cpython.unsafe.numbers import leading_zeros as leading_zeros

# The loops allocate nothing, so they do without reference counts, which all threads would contend for.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def cached_function(function: Callable[..., Any], source_digest: str) -> Any:
    """A function that Python calls, whose machine code is kept on disk."""
    # Numba names its cache files after the function, and would miss a change in a file that it calls into.
    function.__qualname__ += f"_{source_digest}"
    dispatcher = njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable
        dispatcher.enable_caching()
        # Numba counts its files up from 1. Two processes that compile for different types at once would
        # take the same number, and leave one's code under the other's types for good.
        files = dispatcher._cache._cache_file
        numbered = files._data_name

        def new_name(_: int) -> str:
            _remove_stale_code(files, source_digest)
            return numbered(secrets.randbits(64))

        files._data_name = new_name
    return dispatcher


def _remove_stale_code(files: Any, source_digest: str) -> None:
    """Delete a folder's files from other source code, and one function's from another version of Numba.

    A process that still wants one compiles it again.
    """
    index = Path(files._index_path)
    is_outdated = index.exists() and not files._load_index()
    for path in index.parent.glob("*.nb[ic]"):
        digest = re.search(r"_([0-9a-f]{12})-\d+\.py\d", path.name)
        if (digest and digest[1] != source_digest) or (is_outdated and path.match(f"{index.stem}.*.nbc")):
            with suppress(OSError):  # another process was quicker, or another user owns it
                path.unlink()


def is_pending(function: Any) -> bool:
    """Whether the first call of a `cached_function`, which compiles or loads it, is still to come."""
    return not getattr(function, "overloads", True)


def is_compiled(function: Any) -> bool:
    """Whether a `cached_function` has machine code for any types, in this process or on disk."""
    files = getattr(function._cache, "_cache_file", None)  # there are none if no folder is writable
    return bool(function.overloads or (files and files._load_index()))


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
    """A function that only compiled code calls. It stays as LLVM's intermediate code until that is linked.

    Numba would optimise it and generate its machine code, then do both again in every caller, and in the
    callers of those. That is over a third of the time of a first fit.
    """

    def __init__(self, function: Callable[..., Any], forceinline: bool) -> None:
        options = _OPTIONS | {"nopython": True, "no_cpython_wrapper": True, "forceinline": forceinline}
        super().__init__(function, targetoptions=options, pipeline_class=_Compiler)

    def get_call_template(self, args: tuple, kws: dict) -> Any:
        # Each constant argument would otherwise have a type of its own, and a compilation with it.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result  # but not to the table for calls from Python


def emit_call(context: Any, builder: Any, function: Any, signature: Any, arguments: list[Any]) -> Any:
    """Write a call of a `LinkedFunction` or of its Numba type. Returns whether it raised, as an int32."""
    code = getattr(function, "dispatcher", function).get_compile_result(signature)
    context.add_linking_libs([code.library])
    status, _ = context.call_internal_no_propagate(builder, code.fndesc, code.signature, arguments)
    return builder.zext(status.is_error, cgutils.int32_t)


def own_arguments(context: Any, builder: Any) -> list[Any]:
    """Those of the function that is being written, as LLVM passes them."""
    return context.call_conv.get_arguments(builder.function)


def emit_repeated_call(builder: Any, function: Any, arguments: list[Any]) -> Any:
    """Write a call of an LLVM function with its `own_arguments`. Returns whether it raised, as an int32."""
    results = [builder.alloca(each.type.pointee) for each in function.args[: -len(arguments)]]
    code = builder.call(function, [*results, *arguments], attrs=["noinline"])
    return builder.zext(builder.icmp_signed(">", code, code.type(0)), cgutils.int32_t)
