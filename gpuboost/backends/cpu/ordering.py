"""Sorting the keys of a node's rows. The twin of kernels/ordering.cuh. Equal keys keep their order."""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.compiler import at, element_pointer, inlined, int64, internal

LANES = 16  # buffers of keys need this many entries to spare
N_COUNTS = 256
_MAX_ROWS_TO_COMPARE = 256
_N_TALLIES = 4  # neighbouring keys count in different tallies, so that none waits for the one before


@intrinsic
def _count_lower(_: Any, keys: Any, first: Any, n_keys: Any, ranks: Any) -> Any:
    """For each of `LANES` keys from `first` on, put in `ranks` how many of the `n_keys` are lower.

    `ranks` must hold ones. Given a constant instead, LLVM turns one masked addition into two instructions.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def vector_at(array_type: Any, array: Any) -> Any:
            pointer = element_pointer(context, builder, array_type, array, arguments[1])
            return builder.bitcast(
                pointer, ir.VectorType(context.get_data_type(array_type.dtype), LANES).as_pointer()
            )

        own = builder.load(vector_at(keys, arguments[0]), align=4)
        zeros = ir.VectorType(cgutils.int32_t, LANES)(None)
        ones = builder.load(vector_at(ranks, arguments[3]), align=4)
        tallies = [cgutils.alloca_once_value(builder, zeros) for _ in range(_N_TALLIES)]
        start, step = cgutils.intp_t(0), cgutils.intp_t(_N_TALLIES)
        with cgutils.for_range_slice(builder, start, arguments[2], step) as (index, _):
            for i, tally in enumerate(tallies):
                place = builder.add(index, cgutils.intp_t(i))
                key = builder.load(element_pointer(context, builder, keys, arguments[0], place))
                in_first_lane = builder.insert_element(own, key, cgutils.int32_t(0))
                is_lower = builder.icmp_signed("<", builder.shuffle_vector(in_first_lane, own, zeros), own)
                before = builder.load(tally)
                builder.store(builder.select(is_lower, builder.add(before, ones), before), tally)
        builder.store(
            reduce(builder.add, map(builder.load, tallies)), vector_at(ranks, arguments[3]), align=4
        )

    return types.void(keys, types.int64, types.int64, ranks), generate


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
        varying |= min(int64(keys[0, i]), high) - low
    for shift in range(0, 64, 8):
        if (varying >> shift) & 255 == 0:
            continue
        from_keys, from_order, to_keys, to_order = (
            keys[source],
            order[source],
            keys[1 - source],
            order[1 - source],
        )
        for digit in range(N_COUNTS):
            counts[digit] = 0
        for i in range(n):
            counts[at(((min(int64(from_keys[i]), high) - low) >> shift) & 255)] += 1
        place = 0
        for digit in range(N_COUNTS):
            counts[digit], place = place, place + counts[digit]
        for i in range(n):
            digit = at(((min(int64(from_keys[i]), high) - low) >> shift) & 255)
            place = counts[digit]
            counts[digit] = place + 1
            to_keys[at(place)], to_order[at(place)] = from_keys[i], from_order[i]
        source = 1 - source
    return source


@inlined
def sort_keys(keys: np.ndarray, order: np.ndarray, n: int, counts: np.ndarray) -> int:
    """Sort `keys[0, :n]`, and return the row that holds them. That of `order` tells where each was."""
    if n > _MAX_ROWS_TO_COMPARE:
        return _sort_by_digits(keys, order, n, counts)
    _sort_by_comparing(keys, order, n, counts)
    return 1
