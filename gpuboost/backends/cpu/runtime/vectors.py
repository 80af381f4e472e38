"""Writing loops in vectors of integers, where the compiler would not find them by itself.

A function marked `in_vectors` runs once, while its caller compiles, and each operation in it writes one
instruction. LLVM cuts the vectors to the processor's width.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)
Operand: TypeAlias = "Value | int"


def _operator(*instruction: str) -> Callable[["Value", Operand], "Value"]:
    return lambda self, other: self._new(*instruction, self.raw, self.like(other).raw)


class Value:
    """An int64, or a vector. An int64 beside a vector stands in each of its lanes."""

    def __init__(self, builder: Any, raw: Any) -> None:
        self._builder, self.raw = builder, raw

    def _new(self, instruction: str, *operands: Any) -> Self:
        return type(self)(self._builder, getattr(self._builder, instruction)(*operands))

    def like(self, other: Operand) -> Self:
        """`other`, in this one's type."""
        kind, raw = self.raw.type, other.raw if isinstance(other, Value) else _WORD(other)
        if raw.type != kind:
            raw = self._builder.insert_element(kind(None), self._builder.trunc(raw, kind.element), _WORD(0))
            return type(self)(self._builder, raw).pick([0] * kind.count)
        return type(self)(self._builder, raw)

    __add__, __sub__, __mul__, __and__, __xor__ = map(_operator, ["add", "sub", "mul", "and_", "xor"])
    __lshift__, __rshift__ = map(_operator, ["shl", "ashr"])
    __lt__, __gt__, equals = (_operator("icmp_signed", relation) for relation in ["<", ">", "=="])
    is_below = _operator("icmp_unsigned", "<")

    def __getitem__(self, lane: int) -> Self:
        return self._new("sext", self._builder.extract_element(self.raw, _WORD(lane)), _WORD)

    def choose(self, if_true: Self, if_false: Self) -> Self:
        return self._new("select", self.raw, if_true.raw, if_false.raw)

    def pick(self, lanes: Sequence[int], second: Self | None = None) -> Self:
        """The lanes of `second` are numbered after this one's."""
        order = ir.VectorType(cgutils.int32_t, len(lanes))(list(lanes))
        return self._new("shuffle_vector", self.raw, (second or self).raw, order)

    def permute(self, lanes: Self) -> Self:
        """`pick`, by a vector. LLVM has no such instruction, but knows this pattern."""
        builder, picked = self._builder, self.raw
        for place in map(_WORD, range(picked.type.count)):
            item = builder.extract_element(self.raw, builder.extract_element(lanes.raw, place))
            picked = builder.insert_element(picked, item, place)
        return type(self)(builder, picked)

    def widened(self, bits: int) -> Self:
        return self._new("zext", self.raw, ir.VectorType(ir.IntType(bits), self.raw.type.count))

    def as_bytes(self) -> Self:
        kind = self.raw.type
        return self._new(
            "bitcast", self.raw, ir.VectorType(cgutils.int8_t, kind.count * kind.element.width // 8)
        )

    def as_mask(self) -> Self:
        """The result of a comparison, as an int64 with a bit for each lane."""
        return self._new("zext", self._builder.bitcast(self.raw, ir.IntType(self.raw.type.count)), _WORD)

    def count_ones(self) -> Self:
        return self._new("ctpop", self.raw)

    def lowest_one(self) -> Self:
        return self._new("cttz", self.raw, cgutils.false_bit)


class Memory:
    """A contiguous array of integers, by flat index."""

    def __init__(self, builder: Any, array: Any) -> None:
        self._builder, self._data, self.size = builder, array.data, Value(builder, array.nitems)
        self.shape = [Value(builder, length) for length in cgutils.unpack_tuple(builder, array.shape)]

    def _pointer(self, index: Operand, kind: Any) -> Any:
        return self._builder.bitcast(
            self._builder.gep(self._data, [self.size.like(index).raw]), kind.as_pointer()
        )

    def zeros(self, n_lanes: int) -> Value:
        return Value(self._builder, ir.VectorType(self._data.type.pointee, n_lanes)(None))

    def load(self, index: Operand, n_lanes: int) -> Value:
        return Value(
            self._builder, self._builder.load(self._pointer(index, self.zeros(n_lanes).raw.type), align=1)
        )

    def store(self, index: Operand, vector: Value) -> None:
        self._builder.store(vector.raw, self._pointer(index, vector.raw.type), align=1)

    def __getitem__(self, index: Operand) -> Value:
        return self.load(index, 1)[0]


class Variable:
    """A value that a loop carries from one turn to the next."""

    def __init__(self, value: Value) -> None:
        self._builder = value._builder
        self._pointer = cgutils.alloca_once_value(self._builder, value.raw)

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._pointer))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.raw, self._pointer)


def loop(stop: Value, step: int = 1) -> Iterator[Value]:
    """`range(0, stop, step)`, as a loop in the compiled code."""
    with cgutils.for_range_slice(stop._builder, _WORD(0), stop.raw, _WORD(step)) as (index, _):
        yield Value(stop._builder, index)


def in_vectors(function: Callable[..., Value | None]) -> Any:
    """Compiled code passes arrays and integers. `function` gets each as a Memory or a Value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = function(
            *(
                Value(builder, raw)
                if kind == types.int64
                else Memory(builder, context.make_array(kind)(context, builder, raw))
                for kind, raw in zip(signature.args, arguments, strict=True)
            )
        )
        return result and result.raw

    def define(_: Any, *kinds: Any) -> Any:
        result = types.void if function.__annotations__["return"] is None else types.int64
        return result(*(kind if isinstance(kind, types.Array) else types.int64 for kind in kinds)), generate

    # Numba reads the parameters from here, and expects one of its own in front.
    own, signature = inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY), inspect.signature(function)
    vars(define)["__signature__"] = signature.replace(parameters=[own, *signature.parameters.values()])
    return intrinsic(define)


@in_vectors
def find_occupied(cells: Memory, first: Value) -> Value:
    """A bit for each of 64 cells, set unless it is zero."""
    return cells.load(first, 64).equals(0).as_mask() ^ -1


@in_vectors
def lowest_bit(bits: Value) -> Value:
    return bits.lowest_one()
