"""The hottest loop: adding rows to the histograms of one tile of features.

Sums go into int32 cells, half the size of int64 ones, so that a tile's histograms nearly fit the first
cache. Those are emptied into int64 cells before they can overflow. Rare large rows go there directly.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.compiler import at, element_pointer, inlined, int64, internal, prefetch

TILE_WIDTH = 32
_ROWS_AHEAD = 24
_NARROW_ROOM = 2**31 - 1
_ALWAYS_NARROW = 2**23


class Accumulator(NamedTuple):
    """One worker's histograms for a tile. Both kinds are all zero between uses."""

    narrow: np.ndarray  # (tile_width, bins per feature, n_stats) int32
    wide: np.ndarray  # the same in int64
    columns: np.ndarray  # (tile_width,) the columns of the tile that the tree may use


@inlined
def accumulator_of(worker: int, all_workers: Accumulator) -> Accumulator:
    return Accumulator(all_workers.narrow[worker], all_workers.wide[worker], all_workers.columns[worker])


@intrinsic
def _as_tuple(_: Any, field: Any) -> Any:
    """A record's array field as a tuple, whose length is then known to the compiler."""
    result = types.UniTuple(field.dtype, field.nitems)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        indices = map(cgutils.intp_t, range(field.nitems))
        items = [builder.load(element_pointer(context, builder, field, arguments[0], i)) for i in indices]
        return context.make_tuple(builder, result, items)

    return result(field), generate


def _rint(builder: Any, value: Any) -> Any:
    kind = ir.FunctionType(ir.IntType(64), [ir.FloatType()])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.llrint.i64.f32"), [value])


@intrinsic
def round_to_integer(_: Any, value: Any) -> Any:
    """The nearest int64 to a float32, in one instruction."""
    return types.int64(types.float32), lambda _, builder, __, arguments: _rint(builder, *arguments)


@intrinsic
def _to_fixed_point(_: Any, stats: Any, row: Any, scales: Any) -> Any:
    """`rint(stats[row] * scales)` as a tuple of int64."""
    result = types.UniTuple(types.int64, len(scales))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.mul(arguments[1], cgutils.intp_t(len(scales)))
        pointer = element_pointer(context, builder, stats, arguments[0], first)
        items = [
            _rint(builder, builder.fmul(builder.load(cgutils.gep(builder, pointer, k)), scale))
            for k, scale in enumerate(cgutils.unpack_tuple(builder, arguments[2]))
        ]
        return context.make_tuple(builder, result, items)

    return result(stats, types.int64, scales), generate


@intrinsic
def _add_to_cell(_: Any, histograms: Any, cell: Any, values: Any) -> Any:
    """Add a tuple to the statistics of the cell with this flat index, as one vector operation."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        item = context.get_data_type(histograms.dtype)
        vector = ir.VectorType(item, len(values))(None)
        for k, value in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            vector = builder.insert_element(vector, builder.trunc(value, item), cgutils.int32_t(k))
        first = builder.mul(arguments[1], cgutils.intp_t(len(values)))
        pointer = element_pointer(context, builder, histograms, arguments[0], first)
        pointer = builder.bitcast(pointer, vector.type.as_pointer())
        builder.store(builder.add(builder.load(pointer, align=4), vector), pointer, align=4)

    return types.void(histograms, types.int64, values), generate


@internal
def move_sums(source: np.ndarray, target: np.ndarray) -> None:
    """Add the first cells of `source` to all those of `target`, and zero them."""
    giving, taking = source.flat, target.flat
    for i in range(target.size):
        taking[i] += giving[i]
        giving[i] = 0


@inlined
def _add_row(histograms: np.ndarray, bins: np.ndarray, row: int, columns: np.ndarray, values: tuple) -> None:
    # A stride that the compiler knows becomes part of each instruction.
    stride = 256 if np.iinfo(bins.dtype).bits == 8 else histograms.shape[1]
    n_columns = len(columns)
    if columns[at(n_columns - 1)] == n_columns - 1:
        for column in range(n_columns):
            _add_to_cell(histograms, column * stride + bins[at(row), at(column)], values)
    else:
        for i in range(n_columns):
            _add_to_cell(histograms, i * stride + bins[at(row), at(columns[i])], values)


@internal
def accumulate(
    accumulator: Accumulator, n_columns: int, bins: np.ndarray, stats: np.ndarray, tree: Any, rows: np.ndarray
) -> bool:
    """Add `rows` of a tile's `bins`; histogram `i` is that of `accumulator.columns[i]`.

    Returns whether the sums are in the wide histograms. Otherwise they are in the narrow ones.
    """
    narrow, wide = accumulator.narrow[:n_columns], accumulator.wide[:n_columns]
    columns, scales = accumulator.columns[:n_columns], _as_tuple(tree.scale)
    largest_narrow = max(_ALWAYS_NARROW, _NARROW_ROOM // max(len(rows), 1))
    room, is_wide = _NARROW_ROOM, False
    for i in range(len(rows)):
        ahead = int64(rows[at(min(i + _ROWS_AHEAD, len(rows) - 1))])
        prefetch(bins, ahead * bins.shape[1])
        prefetch(stats, ahead * len(scales))
        row = int64(rows[i])
        values = _to_fixed_point(stats, row, scales)
        size = 0
        for value in values:
            size |= abs(value)
        if size > largest_narrow:
            _add_row(wide, bins, row, columns, values)
            is_wide = True
            continue
        if size > room:
            move_sums(narrow, wide)
            room, is_wide = _NARROW_ROOM, True
        room -= size
        _add_row(narrow, bins, row, columns, values)
    if is_wide:
        move_sums(narrow, wide)
    return is_wide
