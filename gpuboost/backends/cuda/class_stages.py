"""The level loop's steps for any number of classes, on a GPU. Fits kernels/classes.cu to the device."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.classes import draw_modulus
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.histogram import HistogramShape
from gpuboost.backends.cuda.launch import WARP, Gpu, Shape
from gpuboost.backends.cuda.stages import CudaHistogramStages
from gpuboost.backends.exact import Impurity
from gpuboost.backends.layout import (
    N_STATS,
    Array,
    Columns,
    GrowParams,
    Level,
    Page,
    Rows,
    Search,
    TreeBuffer,
)

_MAX_GROUP_FEATURES = 32  # as in kernels/classes.cu
_OTHER_SHARED_BYTES = 3072  # for each block: the kernel's own variables, and what the system takes
_THREADS_BY_REGISTERS = 768  # per multiprocessor, at the kernel's 80 registers a thread
_BLOCKS = 3  # wanted on a multiprocessor, to fill each other's waits at barriers
_GROUP_BYTES = 48 * 1024  # the rest of a large card's shared memory serves better as its first cache
_SCRATCH_BYTES = 2**28
_CELLS_PER_ROW = 4  # scanning so many takes as long as adding a row


class ClassHistograms(NamedTuple):
    """The struct of that name in kernels/classes.cu."""

    sums: Array
    arrivals: Array
    n_classes: int
    max_bins: int
    group_cells: int
    impurity: int
    draw_modulus: int
    tile_width: int
    min_share: int
    fit_shared: bool


class CudaClassStages(CudaHistogramStages):
    """For CART trees on a table of one page. backends/classes.py says what is summed."""

    def __init__(
        self, gpu: Gpu, params: GrowParams, page: Page, columns: Columns, n_classes: int, impurity: Impurity
    ) -> None:
        super().__init__(gpu, params, page, columns, N_STATS)
        device, tuning, xp = gpu.properties, gpu.tuning, runtime.array_module()
        feature_cells = n_classes * columns.max_bins
        fit_shared = 4 * feature_cells + _OTHER_SHARED_BYTES <= device.shared_bytes_per_block
        room = device.shared_bytes_per_multiprocessor // _BLOCKS - _OTHER_SHARED_BYTES
        most_features = min(max(min(room, _GROUP_BYTES) // (4 * feature_cells), 1), _MAX_GROUP_FEATURES)
        self.subtraction_pays, self.n_groups = False, -(-params.features_per_node // most_features)
        group_cells = -(-params.features_per_node // self.n_groups) * feature_cells
        shared_bytes = 4 * group_cells * fit_shared

        blocks_that_fit = device.shared_bytes_per_multiprocessor // (shared_bytes + _OTHER_SHARED_BYTES)
        threads = (
            min(tuning.block_threads * _BLOCKS // min(blocks_that_fit, _BLOCKS), _THREADS_BY_REGISTERS)
            // WARP
            * WARP
        )
        resident = device.n_multiprocessors * min(blocks_that_fit, _THREADS_BY_REGISTERS // threads)
        n_blocks = min(resident, _SCRATCH_BYTES // (2 * 8 * group_cells))
        self._class_shape = Shape((n_blocks,), threads, shared_bytes)

        overhead = tuning.job_overhead + feature_cells // _CELLS_PER_ROW
        self._plan = HistogramShape(0, overhead, 0, 0)
        self._class_histograms = ClassHistograms(
            sums=xp.zeros((2 * n_blocks, group_cells), np.int64),
            arrivals=xp.zeros(2 * n_blocks, np.int32),
            n_classes=n_classes,
            max_bins=columns.max_bins,
            group_cells=group_cells,
            impurity=impurity,
            draw_modulus=draw_modulus(len(columns.features)),
            tile_width=page.tiles.shape[2],
            min_share=tuning.min_share + overhead,
            fit_shared=fit_shared,
        )

    def build_histograms(
        self, page: Page, rows: Rows, buffer: TreeBuffer, search: Search, level: Level
    ) -> None:
        """Only plans the work. `split_nodes` scans each histogram where it builds it."""
        self._launch(
            "histogram.plan_level", self._one_block, page, rows, buffer, level, self.params, self._plan
        )

    def split_nodes(self, page: Page, rows: Rows, buffer: TreeBuffer, search: Search, level: Level) -> None:
        if level.depth == self.params.max_depth:  # the leaves only needed their rows found
            return
        arguments, histograms = (buffer, search, level, self.params), self._class_histograms
        self._launch("classes.find_class_splits", self._class_shape, page, rows, *arguments, histograms)
        self._launch("nodes.apply_splits", self._one_block, *arguments)
