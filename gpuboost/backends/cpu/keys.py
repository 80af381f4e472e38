"""Reading a table as keys, sorting keys, and searching sorted ones.

The sorts are the twins of kernels/ordering.cuh. Equal keys keep their order.
"""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuboost.backends.cpu.runtime.compiler import at, inlined, int64, internal, uint64
from gpuboost.backends.cpu.runtime.vectors import Memory, Value, Variable, in_vectors, loop
from gpuboost.backends.keys import infinity_key, key_dtype
from gpuboost.backends.layout import Array

LANES = 16  # buffers of keys need this many entries to spare
N_COUNTS = 256
_MAX_ROWS_TO_COMPARE = 256
_N_TALLIES = 4  # neighbouring keys count in different tallies, so that none waits for the one before


class FlatTable(NamedTuple):
    """A table in any memory order as one flat array, so that all share one compiled loop."""

    bits: np.ndarray
    n_rows: int
    row_step: int
    column_step: int
    infinity: int


def is_flat(table: Array) -> bool:
    """Whether `flatten` takes it without a copy."""
    is_aligned = isinstance(table, np.ndarray) and table.flags.aligned
    return is_aligned and all(step >= 0 and step % table.itemsize == 0 for step in table.strides)


def flatten(table: np.ndarray) -> FlatTable:
    table, size = table if is_flat(table) else table.copy(), table.itemsize
    (n_rows, n_columns) = table.shape
    row_step = table.strides[0] // size
    column_step = table.strides[1] // size
    if table.flags.forc:
        values = table.ravel("K")
    else:
        values = as_strided(table, [(n_rows - 1) * row_step + (n_columns - 1) * column_step + 1], [size])
    bits = values.view(key_dtype(table.dtype))
    bits.setflags(write=False)
    return FlatTable(bits, n_rows, row_step, column_step, infinity_key(table.dtype))


@inlined
def read_bits(table: FlatTable, row: int, column: int) -> int:
    return table.bits[at(row * table.row_step + column * table.column_step)]


@inlined
def key_of(bits: int, table: FlatTable) -> int:
    kind = table.bits.dtype.type
    missing = kind(np.iinfo(table.bits.dtype).max)
    magnitude = kind(bits & missing)
    return missing if magnitude > kind(table.infinity) else kind(-magnitude if bits < 0 else magnitude)


@internal
def read_keys(table: FlatTable, begin: int, column: int, keys: np.ndarray) -> None:
    """Fill `keys` from a column, starting at row `begin`. The second loop can then run in vectors."""
    for i in range(len(keys)):
        keys[i] = read_bits(table, begin + i, column)
    for i in range(len(keys)):
        keys[i] = key_of(keys[i], table)


@in_vectors
def _count_lower(keys: Memory, first: Value, n_keys: Value, ranks: Memory) -> None:
    """For each of `LANES` keys from `first` on, put in `ranks` how many of the `n_keys` are lower.

    `ranks` must hold ones. Given a constant instead, LLVM turns one masked addition into two instructions.
    """
    own, ones = keys.load(first, LANES), ranks.load(first, LANES)
    tallies = [Variable(ranks.zeros(LANES)) for _ in range(_N_TALLIES)]
    for place in loop(n_keys, _N_TALLIES):
        for i, tally in enumerate(tallies):
            tally.value = (own > keys[place + i]).choose(tally.value + ones, tally.value)
    ranks.store(first, reduce(add, (tally.value for tally in tallies)))


@inlined
def _sort_by_comparing(keys: np.ndarray, order: np.ndarray, n: int, counts: np.ndarray) -> None:
    """Comparing all pairs has no branch to mispredict, which for few keys beats doing less work."""
    for i in range(_N_TALLIES):
        keys[0, at(n + i)] = np.iinfo(keys.dtype).max  # counting runs past the end
    for first in range(0, n, LANES):
        for i in range(LANES):
            order[0, at(first + i)], counts[at(first + i)] = 1, first + i
    for first in range(0, n, LANES):
        _count_lower(keys[0], first, n, order[0])
    for i in range(n):
        rank = at(order[0, i])
        place = at(counts[rank])
        counts[rank] += 1
        keys[1, place], order[1, place] = keys[0, i], i


@internal
def _sort_by_digits(keys: np.ndarray, order: np.ndarray, n: int, counts: np.ndarray) -> int:
    """Radix sort of the keys' distances from the lowest, over the bytes in which they differ."""
    missing = np.iinfo(keys.dtype).max
    low, high = int64(missing), -int64(missing)
    for i in range(n):
        low, high = min(low, keys[0, i]), max(high, -missing if keys[0, i] == missing else keys[0, i])
    high += 1  # stands in for the missing key, which would make every byte differ
    varying, source = 0, 0
    for i in range(n):
        order[0, i] = i
        keys[0, i] = distance = int64(uint64(min(int64(keys[0, i]), high)) - uint64(low))  # it may wrap
        varying |= distance
    for shift in range(0, 64, 8):
        if (varying >> shift) & 255 == 0:
            continue
        from_keys = keys[source]
        from_order = order[source]
        to_keys = keys[1 - source]
        to_order = order[1 - source]
        for digit in range(N_COUNTS):
            counts[digit] = 0
        for i in range(n):
            counts[at((from_keys[i] >> shift) & 255)] += 1
        place = 0
        for digit in range(N_COUNTS):
            counts[digit], place = place, place + counts[digit]
        for i in range(n):
            key, digit = from_keys[i], at((from_keys[i] >> shift) & 255)
            place = counts[digit]
            counts[digit] = place + 1
            to_keys[at(place)], to_order[at(place)] = key, from_order[i]
        source = 1 - source
    for i in range(n):
        keys[source, i] = int64(uint64(int64(keys[source, i])) + uint64(low))
        keys[source, i] = missing if keys[source, i] == high else keys[source, i]
    return source


@inlined
def sort_keys(keys: np.ndarray, order: np.ndarray, n: int, counts: np.ndarray) -> int:
    """Sort `keys[0, :n]`, and return the row that holds them. That of `order` tells where each was."""
    if n > _MAX_ROWS_TO_COMPARE:
        return _sort_by_digits(keys, order, n, counts)
    _sort_by_comparing(keys, order, n, counts)
    return 1


@inlined
def narrow_down(cuts: np.ndarray, keys: np.ndarray, bins: np.ndarray, length: int, goal: int) -> None:
    """The first cut that is at least a key is among `length` from its bin on. Bring that down to `goal`.

    All keys take a step together, so none waits for a load.
    """
    while length > goal:
        half = length // 2
        for i in range(len(keys)):
            bins[i] += half * (cuts[at(bins[i] + half - 1)] < keys[i])
        length -= half
