"""From a table of floats to bins. The twin of kernels/binning.cu."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.compiler import at, compiled, inlined, internal
from gpuboost.backends.cpu.team import parallel_for
from gpuboost.backends.keys import infinity_key, key_dtype
from gpuboost.backends.layout import Page

BLOCK_ROWS = 256
_TASK_ROWS = 16 * BLOCK_ROWS


class Table(NamedTuple):
    """A table in either memory order as one flat array, so that both share one compiled loop."""

    bits: np.ndarray
    n_rows: int
    row_step: int
    column_step: int
    infinity: int


def flatten(table: np.ndarray) -> Table:
    n_rows, n_columns = table.shape
    by_column = abs(table.strides[0]) < abs(table.strides[1])
    values = table.ravel("F" if by_column else "C")
    bits = (values if values.flags.aligned else values.copy()).view(key_dtype(table.dtype))
    bits.setflags(write=False)
    row_step, column_step = (1, n_rows) if by_column else (n_columns, 1)
    return Table(bits, n_rows, row_step, column_step, infinity_key(table.dtype))


@inlined
def read_key(table: Table, row: int, column: int) -> int:
    missing = np.iinfo(table.bits.dtype).max
    bits = table.bits[at(row * table.row_step + column * table.column_step)]
    magnitude = bits & missing
    return missing if magnitude > table.infinity else (-magnitude if bits < 0 else magnitude)


@internal
def read_keys(table: Table, begin: int, column: int, keys: np.ndarray) -> None:
    """Fill `keys` from a column, starting at row `begin`."""
    for i in range(len(keys)):
        keys[i] = read_key(table, begin + i, column)


@inlined
def search_all(cuts: np.ndarray, keys: np.ndarray, bins: np.ndarray) -> None:
    """The first cut that is at least each key. All keys take a step together, so none waits for a load."""
    for i in range(len(keys)):
        bins[i] = 0
    length = len(cuts)
    while length > 1:
        half = length // 2
        for i in range(len(keys)):
            bins[i] += half * (cuts[at(bins[i] + half - 1)] < keys[i])
        length -= half


@internal
def _bin_rows(
    task: int,
    worker: int,
    table: Table,
    cuts: np.ndarray,
    offsets: np.ndarray,
    page: Page,
    ranges: np.ndarray,
    scratch: np.ndarray,
) -> None:
    n_tiles, _, width = page.tiles.shape
    tile, first_row = task % n_tiles, task // n_tiles * _TASK_ROWS
    for begin in range(first_row, min(first_row + _TASK_ROWS, table.n_rows), BLOCK_ROWS):
        keys, bins = scratch[worker, 0, : min(BLOCK_ROWS, table.n_rows - begin)], scratch[worker, 1]
        for feature in range(tile * width, min((tile + 1) * width, len(page.columns))):
            read_keys(table, begin, feature, keys)
            search_all(cuts[offsets[feature] : offsets[feature + 1]], keys, bins)
            column, in_tile = page.columns[feature, begin:], page.tiles[tile, begin:, feature - tile * width]
            lowest, highest = ranges[worker, 0, offsets[feature] :], ranges[worker, 1, offsets[feature] :]
            for i in range(len(keys)):
                bin_, key = at(bins[i]), keys[i]
                column[i] = in_tile[i] = bin_
                if key < lowest[bin_]:
                    lowest[bin_] = key
                if key > highest[bin_]:
                    highest[bin_] = key


@compiled
def bin_table(
    board: np.ndarray,
    table: Table,
    cuts: np.ndarray,
    offsets: np.ndarray,
    page: Page,
    ranges: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill `page`, and widen each worker's (2, n_cells) `ranges`. `scratch` is (n_workers, 2, BLOCK_ROWS)."""
    n_tasks = len(page.tiles) * -(-table.n_rows // _TASK_ROWS)
    parallel_for(board, n_tasks, _bin_rows, (table, cuts, offsets, page, ranges, scratch))
