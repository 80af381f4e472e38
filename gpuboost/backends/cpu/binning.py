"""Choosing cuts and binning a table, on the CPU. The loops are the twins of kernels/binning.cu."""

import numpy as np

from gpuboost.backends.arrays import ColumnTable, to_host
from gpuboost.backends.binning import FIRST_CUT, IS_EXACT, N_CUTS, Binning, CutSample, Picks
from gpuboost.backends.cpu.cuts import cut_sorted, pick_keys, sort_columns
from gpuboost.backends.cpu.hist.accumulate import TILE_WIDTH
from gpuboost.backends.cpu.keys import FlatTable, flatten, is_flat, narrow_down, read_keys
from gpuboost.backends.cpu.memory import CpuArrays, aligned_zeros
from gpuboost.backends.cpu.runtime.compiler import at, internal, use_widest_vectors
from gpuboost.backends.cpu.runtime.threads import parallel
from gpuboost.backends.cpu.runtime.vectors import Memory, Value, in_vectors
from gpuboost.backends.keys import missing_key, to_keys, widest
from gpuboost.backends.layout import Array, Page

BLOCK_ROWS = 256
_TASK_ROWS = 16 * BLOCK_ROWS
LANES = 16  # the cuts need this many entries to spare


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


@parallel
def _bin_rows(
    task: int,
    worker: int,
    table: FlatTable,
    cuts: np.ndarray,
    offsets: np.ndarray,
    page: Page,
    ranges: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill `page`, and widen each worker's (2, n_cells) `ranges`. `scratch` is (n_workers, 3, BLOCK_ROWS)."""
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


class CpuBinning(Binning, CpuArrays):
    def tile_width(self, n_features: int, max_bins: int, n_stats: int) -> int:
        return min(TILE_WIDTH, 1 << (n_features - 1).bit_length())

    def cut_columns(
        self, sample: CutSample, features: np.ndarray, n_bins: int, picks: Picks | None, found: Array
    ) -> None:
        table, places, weights = sample.table, features, sample.weights
        if not is_flat(table):
            table, places = table[:, features.tolist()], np.arange(len(features))
        if weights is not None and sample.rows is not None:
            weights = weights[sample.rows]
        keys, weights = sort_columns(table, places, weights)
        if picks is not None:
            keys = pick_keys(keys, to_keys(picks.outliers.table[:, features.tolist()].T), picks)
        weights = np.empty((len(keys), 0), np.int64) if weights is None else weights
        cuts, counts = np.empty(keys.shape, keys.dtype), np.empty((2, len(keys)), np.int64)
        cut_sorted(keys, weights, n_bins, cuts, counts, np.empty(keys.shape[1], np.int64))
        found[:, N_CUTS], found[:, IS_EXACT], most = counts[0], counts[1] < n_bins, counts[0].max()
        found[:, FIRST_CUT : FIRST_CUT + most] = cuts[:, :most]

    def sort_on_host(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (keys,), (order,) = sort_columns(values[:, None], np.zeros(1, np.intp), np.arange(len(values)))
        return keys, order

    def fill_page(self, page: Page, table: Array, cuts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        missing = missing_key(cuts.dtype)
        ranges = np.empty((self._pool.size, 2, len(cuts)), cuts.dtype)
        ranges[:, 0], ranges[:, 1] = missing, -missing
        scratch = aligned_zeros((self._pool.size, 3, BLOCK_ROWS), cuts.dtype)
        cuts = np.append(cuts, np.zeros(LANES, cuts.dtype))

        def fill(page: Page, rows: np.ndarray) -> None:
            n_tasks = len(page.tiles) * -(-len(rows) // _TASK_ROWS)
            self._pool.for_each(_bin_rows, n_tasks, flatten(rows), cuts, offsets, page, ranges, scratch)

        if not isinstance(table, ColumnTable):
            fill(page, to_host(table))
        else:
            for rows, block in table.blocks():
                part = Page(page.tiles[:, rows].copy(), page.columns[:, rows].copy(), len(block), rows.start)
                fill(part, block)
                page.tiles[:, rows], page.columns[:, rows] = part.tiles, part.columns
        return widest(ranges)
