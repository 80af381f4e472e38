"""Building blocks for loops that are written in LLVM's vectors, which it cuts to the processor's width."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils


def splat(builder: Any, value: Any, count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, count)(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, count)(None))


def load_vector(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)
