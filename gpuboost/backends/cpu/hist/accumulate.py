"""The hottest loop: adding rows to the histograms of one tile of features.

A narrow cell packs both sums into one int64, as `gradient + (hessian << 32)`, so that a value costs one
addition and a tile's histograms nearly fit the first cache. Those are emptied into wide cells before either
half can overflow. Rare large rows go there directly.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.runtime.compiler import (
    at,
    element_pointer,
    inlined,
    int64,
    internal,
    prefetch_far,
    use_widest_vectors,
)
from gpuboost.backends.cpu.runtime.vectors import Memory, Value, in_vectors, loop

TILE_WIDTH = 32
BLOCK_ROWS = 128
LANES = 8  # cells in a vector
_CLOSE_BYTES = 48  # the processor prefetches rows that follow each other this closely
_NARROW_ROOM = 2**31 - 1
_ALWAYS_NARROW = 2**23  # a whole block of such rows has room


def cells_per_feature(max_bins: int) -> int:
    """A cache line over a round number, or the same bin of all features would compete for one cache set."""
    return -(-max(max_bins, 256) // 64) * 64 + 8


_BYTE_STRIDE = cells_per_feature(256)


class Accumulator(NamedTuple):
    """One worker's histograms for a tile. Both kinds are all zero between uses."""

    narrow: np.ndarray  # (tile_width, cells_per_feature) int64
    wide: np.ndarray  # (tile_width, cells_per_feature, 2) int64
    columns: np.ndarray  # (tile_width,) the columns of the tile that the tree may use
    stats: np.ndarray  # (2 * BLOCK_ROWS,) float32: a block's, in pairs
    packed: np.ndarray  # (BLOCK_ROWS,) int64
    max_bins: int


@inlined
def accumulator_of(worker: int, of_all: Accumulator) -> Accumulator:
    narrow, wide, columns, stats, packed, max_bins = of_all
    return Accumulator(narrow[worker], wide[worker], columns[worker], stats[worker], packed[worker], max_bins)


@intrinsic
def round_to_integer(_: Any, value: Any) -> Any:
    """The nearest int64 to a float32, in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [ir.FloatType()])
        rint = cgutils.get_or_insert_function(builder.module, kind, "llvm.llrint.i64.f32")
        return builder.call(rint, arguments)

    return types.int64(types.float32), generate


@intrinsic
def _add_row(
    _: Any, narrow: Any, bins: Any, first_bin: Any, n_columns: Any, packed: Any, columns: Any
) -> Any:
    """Jump into a loop that is unrolled for a whole tile. Without `columns`, each takes two instructions."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        index, cells = cgutils.intp_t, context.make_array(narrow)(context, builder, arguments[0])
        stride = index(_BYTE_STRIDE) if bins.dtype.bitwidth == 8 else builder.extract_value(cells.shape, 1)
        row = element_pointer(context, builder, bins, *arguments[1:3])
        steps = [builder.append_basic_block() for _ in range(TILE_WIDTH + 1)]
        jump = builder.switch(arguments[3], steps[0])
        for i in range(TILE_WIDTH):
            jump.add_case(index(i + 1), steps[i + 1])
            builder.position_at_end(steps[i + 1])
            column = index(i)
            if columns != types.none:
                column = builder.zext(
                    builder.load(element_pointer(context, builder, columns, arguments[5], column)), index
                )
            bin_ = builder.zext(builder.load(builder.gep(row, [column])), index)
            cell = builder.gep(builder.gep(cells.data, [bin_]), [builder.mul(index(i), stride)])
            builder.store(builder.add(builder.load(cell), arguments[4]), cell)
            builder.branch(steps[i])
        builder.position_at_end(steps[0])

    return types.void(narrow, bins, types.int64, types.int64, types.int64, columns), generate


@inlined
def unpack(packed: int) -> tuple[int, int]:
    gradient = int64(np.int32(packed))
    return gradient, (packed - gradient) >> 32


def unpack_lanes(packed: Value) -> tuple[Value, Value]:
    gradients = packed << 32 >> 32
    return gradients, (packed - gradients) >> 32


@in_vectors
def _move_narrow_vectors(source: Memory, target: Memory) -> None:
    in_pairs = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
    for first in loop(target.shape[0] & -LANES, LANES):
        gradients, hessians = unpack_lanes(source.load(first, LANES))
        target.store(first * 2, target.load(first * 2, 2 * LANES) + gradients.pick(in_pairs, hessians))
        source.store(first, source.zeros(LANES))


@inlined
def move_narrow(source: np.ndarray, target: np.ndarray) -> None:
    """Add a feature's first narrow cells to all the wide ones of `target`, and zero them."""
    _move_narrow_vectors(source, target)
    for cell in range(len(target) & -LANES, len(target)):
        gradient, hessian = unpack(source[at(cell)])
        target[at(cell), 0] += gradient
        target[at(cell), 1] += hessian
        source[at(cell)] = 0


@inlined
def move_wide(source: np.ndarray, target: np.ndarray) -> None:
    giving, taking = source.flat, target.flat
    for i in range(target.size):
        taking[i] += giving[i]
        giving[i] = 0


@internal
def _widen(accumulator: Accumulator, n_columns: int) -> None:
    use_widest_vectors()
    for i in range(n_columns):
        move_narrow(accumulator.narrow[i], accumulator.wide[i, : accumulator.max_bins])


@inlined
def _pack_block(
    accumulator: Accumulator, stats: np.ndarray, tree: Any, rows: np.ndarray, limit: float
) -> tuple[int, int]:
    """Returns the room that the packed rows take, and the number over `limit`, which are left out."""
    gathered, pairs = accumulator.stats.view(np.int64), stats.view(np.int64).flat
    for i in range(len(rows)):
        gathered[i] = pairs[rows[i]]
    scales, room, n_large = (tree.scale[0], tree.scale[1]), 0, np.int32(0)
    for i in range(len(rows)):
        pair = _rounded(accumulator, i, scales)
        size = max(abs(pair[0]), abs(pair[1]))
        gradient, hessian = _narrow(pair[0], size > limit), _narrow(pair[1], size > limit)
        accumulator.packed[i] = gradient + (hessian << 32)
        room, n_large = room + _narrow(size, size > limit), np.int32(n_large + (size > limit))
    return room, int64(n_large)


@inlined
def _rounded(accumulator: Accumulator, place: int, scales: tuple[float, float]) -> tuple[float, float]:
    stats = accumulator.stats
    return np.rint(stats[at(2 * place)] * scales[0]), np.rint(stats[at(2 * place + 1)] * scales[1])


@inlined
def _narrow(value: float, is_large: bool) -> int:
    return int64(np.int32(np.float32(0) if is_large else value))


@internal
def _add_packed(
    accumulator: Accumulator,
    n_columns: int,
    columns: np.ndarray | None,
    bins: np.ndarray,
    stats: np.ndarray,
    rows: np.ndarray,
    coming: np.ndarray,
) -> None:
    """Add a block, and prefetch for the `coming` rows, of which there are as many."""
    use_widest_vectors()  # and so its own registers
    narrow, packed, width = accumulator.narrow, accumulator.packed, bins.shape[1]
    are_scattered = at(int64(rows[len(rows) - 1]) - int64(rows[0])) * at(max(width, 8)) > at(
        _CLOSE_BYTES * len(rows)
    )
    for place in range(len(rows)):
        if are_scattered:
            prefetch_far(bins, int64(coming[place]) * width)
            prefetch_far(stats, 2 * int64(coming[place]))
        _add_row(narrow, bins, int64(rows[place]) * width, n_columns, packed[place], columns)


@internal
def _add_large(
    accumulator: Accumulator, n_columns: int, bins: np.ndarray, tree: Any, rows: np.ndarray, limit: float
) -> None:
    for place in range(len(rows)):
        gradient, hessian = _rounded(accumulator, place, (tree.scale[0], tree.scale[1]))
        for i in range(n_columns if max(abs(gradient), abs(hessian)) > limit else 0):
            cell = accumulator.wide[i, bins[rows[place], accumulator.columns[i]]]
            cell[0] += int64(gradient)
            cell[1] += int64(hessian)


@internal
def accumulate(
    accumulator: Accumulator, n_columns: int, bins: np.ndarray, stats: np.ndarray, tree: Any, rows: np.ndarray
) -> bool:
    """Add `rows` of a tile's `bins`; histogram `i` is that of `accumulator.columns[i]`.

    Returns whether the sums are in the wide histograms. Otherwise they are in the narrow ones.
    """
    use_widest_vectors()
    limit = np.float32(max(_ALWAYS_NARROW, 0.99 * _NARROW_ROOM / max(len(rows), 1)))
    room, is_wide = _NARROW_ROOM, False
    for row in rows[:BLOCK_ROWS]:
        prefetch_far(bins, int64(row) * bins.shape[1])
    for first in range(0, len(rows), BLOCK_ROWS):
        block = rows[first : first + BLOCK_ROWS]
        needed, n_large = _pack_block(accumulator, stats, tree, block, limit)
        if n_large:
            _add_large(accumulator, n_columns, bins, tree, block, limit)
        if needed > room:
            _widen(accumulator, n_columns)
            room, is_wide = _NARROW_ROOM, True
        room, is_wide = room - needed, is_wide | (n_large > 0)
        coming = rows[min(first + BLOCK_ROWS, len(rows) - len(block)) :]
        if accumulator.columns[n_columns - 1] == n_columns - 1:
            _add_packed(accumulator, n_columns, None, bins, stats, block, coming)
        else:
            _add_packed(accumulator, n_columns, accumulator.columns, bins, stats, block, coming)
    if is_wide:
        _widen(accumulator, n_columns)
    return is_wide
