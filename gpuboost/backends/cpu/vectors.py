"""Building blocks for loops that are written in LLVM's vectors, which it cuts to the processor's width."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils


def splat(builder: Any, value: Any, count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, count)(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, count)(None))


def load_vector(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def store_vector(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def pick_lanes(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Those of `second` are numbered after those of `first`."""
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(lanes))(list(lanes)))


def permute(builder: Any, vector: Any, lanes: Any) -> Any:
    """`vector[lanes]`. LLVM has no such instruction, but knows this pattern."""
    picked = vector
    for place in map(cgutils.int32_t, range(vector.type.count)):
        item = builder.extract_element(vector, builder.extract_element(lanes, place))
        picked = builder.insert_element(picked, item, place)
    return picked
