"""A small table, sorted once: a node's rows then fall into order by their ranks, without a comparison."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.cuts import sort_columns
from gpuboost.backends.cpu.runtime.compiler import at, inlined, uint64
from gpuboost.backends.cpu.runtime.vectors import find_occupied, lowest_bit
from gpuboost.backends.keys import key_dtype

MAX_ROWS, _MAX_CELLS = 4096, 2**20


class Ranks(NamedTuple):
    """Each is (n_features, n_rows), or has no rows if the table is not small."""

    keys: np.ndarray  # ascending
    of_rows: np.ndarray  # uint16: the place of each row's key


def rank_table(table: np.ndarray) -> Ranks:
    n_rows, n_features = table.shape
    if n_rows > MAX_ROWS or table.size > _MAX_CELLS:
        return Ranks(np.empty((0, 0), key_dtype(table.dtype)), np.empty((0, 0), np.uint16))
    keys, rows = sort_columns(table, np.arange(n_features), np.arange(n_rows))
    of_rows = np.empty(keys.shape, np.uint16)
    np.put_along_axis(of_rows, rows, np.arange(n_rows, dtype=np.uint16), axis=1)
    return Ranks(keys, of_rows)


@inlined
def sort_by_rank(
    rows: np.ndarray, ranks: Ranks, feature: int, seats: np.ndarray, keys: np.ndarray, order: np.ndarray
) -> None:
    """Fill `keys` and `order` as `sort_keys` would. `seats` is MAX_ROWS zeros, before and after."""
    of_rows, all_keys, n_seated = ranks.of_rows[feature], ranks.keys[feature], at(0)
    for i in range(len(rows)):
        seats[of_rows[rows[i]]] = i + 1
    for first in range(0, len(of_rows), 64):
        bits = uint64(find_occupied(seats, first))
        while bits:
            rank = at(first + lowest_bit(bits))
            keys[n_seated], order[n_seated], seats[rank] = all_keys[rank], seats[rank] - 1, 0
            n_seated, bits = n_seated + at(1), bits & (bits - uint64(1))
