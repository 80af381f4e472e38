"""The best threshold of a node of few rows, on several features at once: one in each SIMD lane.

For every row, all rows whose key is not higher are added up. That is more work than sorting, but it has no
branch to mispredict. It serves the usual case of one sum, no constraint and no missing value.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.exact.impurity import Tally, split_score
from gpuboost.backends.cpu.keys import FlatTable, key_of, read_bits
from gpuboost.backends.cpu.runtime.compiler import at, inlined, int64, internal, use_widest_vectors
from gpuboost.backends.cpu.runtime.vectors import Memory, Value, Variable, in_vectors, loop

LANES, MAX_ROWS = 8, 48
_COUNT, _WEIGHT, _AMOUNT, _SCORE, _OF_ROWS = range(N_PLANES := 5)
_PLANE = LANES * MAX_ROWS


class Lanes(NamedTuple):
    """One worker's scratch memory. What belongs to a row and a lane is at `row * LANES + lane`."""

    features: np.ndarray  # (LANES,)
    keys: np.ndarray  # (LANES * MAX_ROWS,)
    sums: np.ndarray  # (N_PLANES, LANES * MAX_ROWS) int64: of the left child; last, each row's own two


@inlined
def gather_lanes(rows: np.ndarray, table: FlatTable, lanes: Lanes) -> bool:
    """Returns whether all the keys are present."""
    keys, has_missing = lanes.keys, False
    for i in range(len(rows)):
        for lane in range(LANES):
            keys[at(i * LANES + lane)] = read_bits(table, rows[i], lanes.features[lane])
    for i in range(len(rows) * LANES):
        keys[i] = key_of(keys[i], table)
        has_missing |= keys[i] == np.iinfo(keys.dtype).max
    return not has_missing


@in_vectors
def _sum_left_children(keys: Memory, n_rows: Value, sums: Memory) -> None:
    for row in loop(n_rows):
        own, totals = keys.load(row * LANES, LANES), [Variable(sums.zeros(LANES)) for _ in range(3)]
        for other in loop(n_rows):
            is_right = keys.load(other * LANES, LANES) > own
            addends = [other.like(1), *(sums[other * 2 + (_OF_ROWS * _PLANE + part)] for part in range(2))]
            for total, addend in zip(totals, addends, strict=True):
                total.value = is_right.choose(total.value, total.value + addend)
        for plane, total in enumerate(totals):
            sums.store(row * LANES + plane * _PLANE, total.value)


@inlined
def _as_float(whole: int) -> float:
    """For one below 2**52. Only AVX-512 could convert a vector of int64 otherwise."""
    return int64(whole | 0x433 << 52).view(np.float64) - 2.0**52


@internal
def best_lane(
    n_rows: int, lanes: Lanes, tally: Tally, weight: float, min_leaf_rows: int
) -> tuple[float, int]:
    """The best score, or -inf, and the place of its key. Ties go to the first lane, then the lowest key."""
    use_widest_vectors()
    sums, total, top = lanes.sums, tally.totals[0], -1
    for i in range(n_rows):
        sums[_OF_ROWS, at(2 * i)], sums[_OF_ROWS, at(2 * i + 1)] = tally.weights[i], tally.amounts[0, i]
    _sum_left_children(lanes.keys, n_rows, sums)
    for i in range(n_rows * LANES):
        left, left_weight = _as_float(sums[_AMOUNT, i]), _as_float(sums[_WEIGHT, i])
        score = split_score(left * left, (total - left) * (total - left), left_weight, weight - left_weight)
        is_allowed = min(sums[_COUNT, i], n_rows - sums[_COUNT, i]) >= min_leaf_rows
        # The bits of non-negative floats are in their order, and an integer maximum vectorises.
        sums[_SCORE, i] = bits = int64(np.float64(score).view(np.int64)) if is_allowed else -1
        top = max(top, bits)
    first = 2**62
    for i in range(n_rows * LANES):
        precedence = (i & LANES - 1) << 32 | sums[_COUNT, i] << 16 | i
        first = min(first, precedence if sums[_SCORE, i] == top else 2**62)
    return (int64(top).view(np.float64) if top >= 0 else -np.inf), first & 0xFFFF
