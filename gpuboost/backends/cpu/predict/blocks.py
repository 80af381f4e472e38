"""A block of a table's rows as keys, and the way that a key takes at a node. The twin of kernels/walk.cuh."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuboost.backends.arrays import to_host
from gpuboost.backends.cpu.keys import FlatTable, flatten, key_of, read_bits, read_keys
from gpuboost.backends.cpu.runtime.compiler import at, inlined, int64, internal, uint64
from gpuboost.backends.keys import missing_key
from gpuboost.backends.layout import Array
from gpuboost.backends.predict import FIRST_CODE_BIT, MISSING_BIT, PackedTrees, derived
from gpuboost.backends.tables import SparseTable

_ROWS_READ_TOGETHER = 128  # they stay in the first cache while one column after another is taken from them
_NO_STARTS, _NO_INDICES = np.empty(0, np.int64), np.empty(0, np.int32)
for _array in (_NO_STARTS, _NO_INDICES):
    _array.flags.writeable = False


class Source(NamedTuple):
    """A dense table, or the stored entries of a sparse one as a single column and where they belong."""

    table: FlatTable
    row_starts: np.ndarray  # empty if the table is dense
    columns: np.ndarray
    slots: np.ndarray  # how far a column's keys lie before the spare ones; later columns share the last
    absent: int  # the key of an entry that is not stored


def source_of(table: Array, trees: PackedTrees) -> Source:
    if not isinstance(table, SparseTable):
        return Source(flatten(to_host(table)), _NO_STARTS, _NO_INDICES, _NO_INDICES, 0)
    return Source(
        flatten(table.matrix.data[:, None]),
        _read_only(table.matrix.indptr, np.int64),
        _read_only(table.matrix.indices, np.int32),
        derived(trees.features, _slots_of, trees.features),
        missing_key(table.dtype) if np.isnan(table.absent) else 0,
    )


def empty_keys(source: Source, n_workers: int, n_used_features: int, n_rows: int) -> np.ndarray:
    """Room for keys, as `load_block` expects it. Stored entries that no split uses go to a spare feature."""
    shape, dtype = (n_workers, n_used_features + 1, n_rows), source.table.bits.dtype
    return np.full(shape, source.absent, dtype) if len(source.row_starts) else np.empty(shape, dtype)


def _read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    """One type to Numba, whether or not `array` may be written."""
    view = np.require(array, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


def _slots_of(features: np.ndarray) -> np.ndarray:
    slots = np.zeros(int(features[-1]) + 2, np.int32)
    slots[features] = np.arange(len(features), 0, -1)
    return _read_only(slots, np.int32)


@internal
def _scatter(source: Source, begin: int, n_rows: int, keys: np.ndarray, clears: np.bool_) -> None:
    for i in range(n_rows if len(source.row_starts) else 0):
        for entry in range(source.row_starts[begin + i], source.row_starts[begin + i + 1]):
            slot = source.slots[at(min(source.columns[at(entry)], len(source.slots) - 1))]
            keys[at(len(keys) - 1 - slot), i] = (
                source.absent if clears else key_of(read_bits(source.table, entry, 0), source.table)
            )


@internal
def load_block(source: Source, features: np.ndarray, begin: int, n_rows: int, keys: np.ndarray) -> None:
    """Fill a worker's `keys`, [used feature][row], from row `begin` on. Call `unload_block` after use."""
    _scatter(source, begin, n_rows, keys, np.bool_(False))
    for first in range(0, 0 if len(source.row_starts) else n_rows, _ROWS_READ_TOGETHER):
        for used in range(len(features)):
            read_keys(
                source.table,
                begin + first,
                features[used],
                keys[used, first : min(first + _ROWS_READ_TOGETHER, n_rows)],
            )


@inlined
def unload_block(source: Source, begin: int, n_rows: int, keys: np.ndarray) -> None:
    """Take a sparse block's entries out again, which is quicker than clearing all of `keys`."""
    _scatter(source, begin, n_rows, keys, np.bool_(True))


@intrinsic
def _place_of(_: Any, key: Any) -> Any:
    """The bit that stands for a key. As in XGBoost, a fraction is rounded down and no set has a negative."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (bits,), place = arguments, ir.IntType(64)
        real = ir.FloatType() if key.bitwidth == 32 else ir.DoubleType()
        value = builder.bitcast(builder.or_(bits, builder.ashr(bits, bits.type(key.bitwidth - 1))), real)
        past_all = real(2.0**31)  # where negative keys, which have just become NaN, go too
        code = builder.fptosi(
            builder.select(builder.fcmp_ordered("<", value, past_all), value, past_all), place
        )
        is_missing = builder.icmp_signed("==", bits, bits.type(key.maxval))
        return builder.select(is_missing, place(MISSING_BIT), builder.add(code, place(FIRST_CODE_BIT)))

    return types.int64(key), generate


@inlined
def used_feature(route: Any) -> int:
    return at(route.feature ^ (route.feature >> 31))


@inlined
def passes_threshold(route: Any, key: int) -> bool:
    return uint64(int64(key) - int64(route.first_right)) < uint64(route.span)


@inlined
def takes_right(route: Any, key: int, category_bits: np.ndarray) -> bool:
    """For trees that have `category_bits`. It has no branch, since the kinds of split come in any order."""
    place, by_category = _place_of(key), int64(route.feature < 0)
    has_bit = by_category & int64(place < int64(route.span))
    word = int64(category_bits[at((route.first_right + (place >> 5)) & -has_bit)])
    return (word >> (place & 31) & has_bit) | (int64(passes_threshold(route, key)) & ~by_category) != 0
