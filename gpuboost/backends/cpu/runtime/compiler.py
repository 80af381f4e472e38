"""How this backend's loops are compiled, and the machine operations that Numba has no name for."""

import gc
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.runtime.numba_internals import LinkedFunction, cached_function

# An unsigned index spares the test for a negative one.
at: Any = np.uint64

# Casts. In compiled code NumPy's integers and Python's are one type, which a type checker cannot know.
int64: Any = np.int64
uint64: Any = np.uint64

_LAYOUT_FLAGS = 0x503  # NumPy's for C order, Fortran order, alignment and writing
_entries: dict[tuple, Callable[..., Any]] = {}

# The folders whose functions, constants and records can end up in machine code.
_PACKAGE = Path(__file__).parents[__name__.count(".") - 1]
_FILES = (path for folder in ("backends", "model") for path in (_PACKAGE / folder).rglob("*.py"))
_SOURCES = sorted(path for path in _FILES if path.parent.name != "cuda")
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the result on disk."""
    return cached_function(function, _SOURCE_DIGEST)


def specialised(function: Any, arguments: tuple) -> Callable[..., Any]:
    """A compiled function for arguments of just these types, which it no longer checks.

    Finding the types of nested tuples takes ten times as long as the rest of a call.
    """
    if (key := (function, _kind_of(arguments))) not in _entries:
        was_collecting = gc.isenabled()
        gc.disable()  # compiling makes so many objects that searching them for garbage takes a tenth of it
        try:
            _entries[key] = function.compile(tuple(map(typeof, arguments)))
        finally:
            if was_collecting:
                gc.enable()
    return _entries[key]


def _kind_of(value: Any) -> Any:
    """What `numba.typeof` depends on."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num & _LAYOUT_FLAGS
    if isinstance(value, tuple):
        return type(value), *map(_kind_of, value)
    return type(value), isinstance(value, int) and value >= 2**63


def internal(function: Callable[..., Any]) -> Any:
    """Compile a function that only other compiled functions call."""
    return LinkedFunction(function, forceinline=False)  # unless said, it follows the caller


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function into each of its compiled callers."""
    return LinkedFunction(function, forceinline=True)


def element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """The address of an element of a contiguous array, by its flat index."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def use_widest_vectors(_: Any) -> Any:
    """Let the calling function use 512-bit vectors where they exist, which LLVM otherwise avoids."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite has no name for it
        builder.function.attributes.add("noinline")  # or the caller's preference would hold

    return types.void(), generate


def _prefetcher(locality: int) -> Any:
    @intrinsic
    def start_loading(_: Any, array: Any, flat_index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            pointer = builder.bitcast(element_pointer(context, builder, array, *arguments), cgutils.voidptr_t)
            int32 = cgutils.int32_t
            kind = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
            function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
            for_reading, as_data = int32(0), int32(1)
            builder.call(function, [pointer, for_reading, int32(locality), as_data])

        return types.void(array, types.int64), generate

    return start_loading


# Start to load an element into the first cache, or only into the second, which can wait for more at once.
prefetch, prefetch_far = _prefetcher(3), _prefetcher(2)


@intrinsic
def atomic_add(_: Any, array: Any, flat_index: Any, amount: Any) -> Any:
    """Add to an element of an integer array, and return what it held before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, array, *arguments[:2])
        return builder.atomic_rmw("add", pointer, arguments[2], "seq_cst")

    return array.dtype(array, types.int64, array.dtype), generate


@intrinsic
def atomic_update(_: Any, record: Any, name: Any, operation: Any, amount: Any) -> Any:
    """Apply "add", "min" or "max" to an integer field of a record, and return what it held before."""
    if not isinstance(name, types.StringLiteral) or not isinstance(operation, types.StringLiteral):
        return None
    field = record.typeof(name.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        offset = record.offset(name.literal_value)
        pointer = cgutils.get_record_member(builder, arguments[0], offset, context.get_data_type(field))
        return builder.atomic_rmw(operation.literal_value, pointer, arguments[3], "seq_cst")

    return field(record, name, operation, field), generate
