"""From a table of floats to bins. The twin of kernels/binning.cu."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuboost.backends.cpu.compiler import at, compiled, inlined, internal, use_widest_vectors
from gpuboost.backends.cpu.team import parallel_for
from gpuboost.backends.cpu.vectors import Memory, Value, in_vectors
from gpuboost.backends.keys import infinity_key, key_dtype
from gpuboost.backends.layout import Array, Page

BLOCK_ROWS = 256
_TASK_ROWS = 16 * BLOCK_ROWS
LANES = 16  # the cuts need this many entries to spare


class Table(NamedTuple):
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


def flatten(table: np.ndarray) -> Table:
    table, size = table if is_flat(table) else table.copy(), table.itemsize
    (n_rows, n_columns), row_step, column_step = (
        table.shape,
        table.strides[0] // size,
        table.strides[1] // size,
    )
    if table.flags.forc:
        values = table.ravel("K")
    else:
        values = as_strided(table, [(n_rows - 1) * row_step + (n_columns - 1) * column_step + 1], [size])
    bits = values.view(key_dtype(table.dtype))
    bits.setflags(write=False)
    return Table(bits, n_rows, row_step, column_step, infinity_key(table.dtype))


@inlined
def read_bits(table: Table, row: int, column: int) -> int:
    return table.bits[at(row * table.row_step + column * table.column_step)]


@inlined
def key_of(bits: int, table: Table) -> int:
    kind = table.bits.dtype.type
    missing = kind(np.iinfo(table.bits.dtype).max)
    magnitude = kind(bits & missing)
    return missing if magnitude > kind(table.infinity) else kind(-magnitude if bits < 0 else magnitude)


@internal
def read_keys(table: Table, begin: int, column: int, keys: np.ndarray) -> None:
    """Fill `keys` from a column, starting at row `begin`. The second loop can then run in vectors."""
    for i in range(len(keys)):
        keys[i] = read_bits(table, begin + i, column)
    for i in range(len(keys)):
        keys[i] = key_of(keys[i], table)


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


@in_vectors
def _count_lower(cuts: Memory, first: Value, key: Value) -> Value:
    """Of a vector of cuts, the first that is not lower than `key`."""
    return ((cuts.load(first, LANES) < key).as_mask() ^ -1).lowest_one()


@internal
def _find_bins(cuts: np.ndarray, keys: np.ndarray, bins: np.ndarray, posts: np.ndarray) -> None:
    """One comparison finds a key's stretch of the cuts, by the `posts` that end them, and one its cut."""
    use_widest_vectors()
    length = -(-len(cuts) // LANES)
    for stretch in range(LANES):
        posts[stretch] = cuts[min((stretch + 1) * length, len(cuts)) - 1]
    for i in range(len(keys)):
        bins[i] = min(_count_lower(posts, 0, keys[i]) * length, len(cuts) - length)
    narrow_down(cuts, keys, bins, length, LANES)
    for i in range(len(keys) if length > 1 else 0):
        bins[i] += _count_lower(cuts, bins[i], keys[i])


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
            _find_bins(cuts[offsets[feature] : offsets[feature + 1]], keys, bins, scratch[worker, 2])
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
    """Fill `page`, and widen each worker's (2, n_cells) `ranges`. `scratch` is (n_workers, 3, BLOCK_ROWS)."""
    n_tasks = len(page.tiles) * -(-table.n_rows // _TASK_ROWS)
    parallel_for(board, n_tasks, _bin_rows, (table, cuts, offsets, page, ranges, scratch))
