"""Fits kernels/histogram.cu to a device's shared memory, and launches it."""

from typing import NamedTuple

from gpuboost.backends.cuda.launch import Gpu, Shape
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.layout import GrowParams, Level, Page, Rows, Search, TreeBuffer

_WIDTHS = (32, 16, 8, 4)
_RESERVED_SHARED_BYTES = 1024  # that the system takes for each block
_THREADS_BY_REGISTERS = 1024  # per multiprocessor, at the kernel's 64 registers a thread


class HistogramShape(NamedTuple):
    shared_bins: int
    job_overhead: int
    min_share: int
    max_direct_rows: int


def _shared_columns(gpu: Gpu, max_bins: int, n_stats: int) -> int:
    fitting = gpu.properties.shared_bytes_per_block // (4 * n_stats * max_bins)
    return next((width for width in _WIDTHS if width <= fitting), _WIDTHS[-1])


def tile_width(gpu: Gpu, n_features: int, max_bins: int, n_stats: int) -> int:
    needed = min((width for width in _WIDTHS if width >= n_features), default=_WIDTHS[0])
    return min(needed, _shared_columns(gpu, max_bins, n_stats))


class HistogramBuilder:
    def __init__(self, gpu: Gpu, page: Page, n_stats: int, max_bins: int) -> None:
        device, tuning = gpu.properties, gpu.tuning
        n_tiles, _, width = page.tiles.shape
        columns = _shared_columns(gpu, max_bins, n_stats)
        bytes_per_bin = 4 * n_stats * columns
        shared_bins = min(max_bins, device.shared_bytes_per_block // bytes_per_bin)
        shared_bytes = shared_bins * bytes_per_bin

        blocks_that_fit = device.shared_bytes_per_multiprocessor // (shared_bytes + _RESERVED_SHARED_BYTES)
        threads = min(tuning.histogram_threads * (1 if blocks_that_fit > 1 else 2), _THREADS_BY_REGISTERS)
        resident = device.n_multiprocessors * max(1, min(blocks_that_fit, _THREADS_BY_REGISTERS // threads))
        n_waves = tuning.histogram_waves if 16 * n_tiles <= resident else tuning.wide_histogram_waves
        n_blocks = resident * n_waves

        self._gpu = gpu
        self._variant = Variant(
            page.tiles.dtype.itemsize, n_stats=n_stats, tile_width=width, shared_columns=columns
        )
        self._limits = HistogramShape(
            shared_bins, tuning.job_overhead, tuning.min_share, tuning.max_direct_rows
        )
        self._shape = Shape((max(1, n_blocks // n_tiles) * n_tiles,), threads, shared_bytes)

    def build(
        self, page: Page, rows: Rows, buffer: TreeBuffer, search: Search, level: Level, params: GrowParams
    ) -> None:
        gpu, variant, settings = self._gpu, self._variant, (level, params, self._limits)
        # With one page, the last block of `start_trees` or of `partition` may have done this.
        is_planned = level.has_all_rows and (level.subtracts if level.depth else not params.is_cart)
        if not is_planned:
            gpu.launch("histogram.plan_level", variant, gpu.shape_for(1), page, rows, buffer, *settings)
        gpu.launch("histogram.build_histograms", variant, self._shape, page, rows, buffer, search, *settings)
