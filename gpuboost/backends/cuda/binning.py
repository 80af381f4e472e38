"""Choosing cuts and binning a table, on a GPU. Launches kernels/cuts.cu and kernels/binning.cu."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.binning import Binning, CutSample, Picks
from gpuboost.backends.cuda import histogram, runtime
from gpuboost.backends.cuda.chunks import device_chunks
from gpuboost.backends.cuda.keys import KeyColumns, gather_keys, sort_columns
from gpuboost.backends.cuda.launch import WARP, Shape
from gpuboost.backends.cuda.memory import CudaArrays
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.keys import missing_key
from gpuboost.backends.layout import Array, Page

_ITEMS_PER_THREAD, _MAX_THREADS = 8, 512  # as in cut_columns


class _DevicePicks(NamedTuple):
    outliers: KeyColumns
    depths: Array
    n_depths: int
    n_even: int
    n_repeats: int


class _Cuts(NamedTuple):
    keys: Array
    offsets: Array
    ranges: Array
    n_features: int
    n_cells: int
    tile_width: int


class CudaBinning(Binning, CudaArrays):
    def tile_width(self, n_features: int, max_bins: int, n_stats: int) -> int:
        return histogram.tile_width(self._gpu, n_features, max_bins, n_stats)

    def cut_columns(
        self, sample: CutSample, features: np.ndarray, n_bins: int, picks: Picks | None, found: Array
    ) -> None:
        gpu, features = self._gpu, features.astype(np.int32)
        columns = gather_keys(gpu, sample, features)
        sort_columns(gpu, columns)
        if picks is not None:
            columns = self._pick(columns, gather_keys(gpu, picks.outliers, features), picks)
        n_warps = -(-columns.length // (_ITEMS_PER_THREAD * WARP))
        shape = Shape((columns.n_columns,), min(n_warps * WARP, 2 * gpu.tuning.block_threads, _MAX_THREADS))
        run_ends = self.xp.empty(columns.keys.shape, np.int32)
        gpu.launch(
            "cuts.cut_columns", columns.variant, shape, columns, n_bins, run_ends, found, found.shape[1]
        )

    def _pick(self, columns: KeyColumns, outliers: KeyColumns, picks: Picks) -> KeyColumns:
        depths = runtime.on_current_device(picks.depths.astype(np.int32))
        n_picks = picks.n_even + 2 * (len(depths) + outliers.length)
        picked = KeyColumns.empty(columns.n_columns, n_picks, columns.keys.dtype, has_weights=True)
        wanted = _DevicePicks(outliers, depths, len(depths), picks.n_even, picks.n_repeats)
        shape = self._gpu.shape_for(n_picks, columns.n_columns)
        self._gpu.launch("cuts.pick_keys", columns.variant, shape, columns, wanted, picked)
        return picked

    def fill_page(self, page: Page, table: Array, cuts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        gpu, missing, (n_tiles, _, tile_width) = self._gpu, missing_key(cuts.dtype), page.tiles.shape
        empty_ranges = np.array([[missing], [-missing]], cuts.dtype).repeat(len(cuts), axis=1)
        keys, firsts, ranges = map(runtime.on_current_device, (cuts, offsets, empty_ranges))
        cells = _Cuts(keys, firsts, ranges, table.shape[1], len(cuts), tile_width)
        variant = Variant(bin_bytes=page.tiles.dtype.itemsize, key_bytes=cuts.itemsize)
        for chunk in device_chunks(table, gpu.tuning.chunk_bytes):
            gpu.launch("binning.bin_chunk", variant, gpu.shape_for(chunk.n_rows, n_tiles), chunk, cells, page)
        return ranges.get()
