"""The steps of a round on a GPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.histogram import HistogramBuilder
from gpuboost.backends.cuda.launch import WARP, Gpu, Shape
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.growing import Stages
from gpuboost.backends.layout import (
    N_STATS,
    AnyPage,
    Array,
    Columns,
    GrowParams,
    Level,
    Page,
    Rows,
    Search,
    SparsePage,
    TreeBuffer,
)

_ROWS_PER_THREAD = 8  # where a kernel's threads each take several; only the grid's size depends on it
_FEATURES_PER_GROUP = 8  # as in kernels/split.cuh
_SWEEP_PHASES = 3


class CudaStages(Stages):
    """The steps that do not depend on how the rows are stored."""

    def __init__(self, gpu: Gpu, params: GrowParams, variant: Variant) -> None:
        self._gpu, self.params, self._variant = gpu, params, variant
        self._one_block = gpu.shape_for(1)
        # Counters by which the last block of a launch, or of a job, knows itself. Kernels leave them zero.
        self._arrivals = runtime.array_module().zeros(1 + gpu.tuning.max_jobs, np.int32)

    def _launch(self, kernel: str, shape: Shape, *arguments: Any) -> None:
        self._gpu.launch(kernel, self._variant, shape, *arguments)

    def count_magnitudes(self, page: AnyPage, rows: Rows, buffer: TreeBuffer) -> None:
        shape = self._gpu.shape_for(page.n_rows // _ROWS_PER_THREAD, buffer.n_outputs)
        self._launch("scales.count_magnitudes", shape, rows, buffer, page.n_rows)

    def choose_scales(self, buffer: TreeBuffer) -> None:
        shape = self._gpu.shape_for(buffer.n_outputs * self._variant.n_stats * WARP)
        self._launch("scales.choose_scales", shape, buffer, self.params)

    def open_roots(self, buffer: TreeBuffer, level: Level) -> None:
        self._launch("nodes.open_roots", self._one_block, buffer, level, self.params)

    def partition(self, page: Any, rows: Rows, buffer: TreeBuffer, level: Level) -> None:
        shape = self._gpu.shape_for(rows.list_length // _ROWS_PER_THREAD + 1)
        planning = (self.params, self._gpu.tuning.job_overhead, self._arrivals)
        self._launch("partition.partition", shape, page, rows, buffer, level, *planning)

    def trim_trees(self, buffer: TreeBuffer, roots: Level, by_gain: bool) -> None:
        shape = self._one_block._replace(grid=(roots.n_slots,))
        self._launch("trimming.trim_trees", shape, buffer, roots, self.params, by_gain)

    def update_scores(self, page: AnyPage, raw_scores: Array, buffer: TreeBuffer) -> None:
        shape = self._gpu.shape_for(page.n_rows, buffer.n_outputs)
        if isinstance(page, SparsePage):
            self._launch("sweep.update_sparse_scores", shape, page, raw_scores, buffer)
        else:
            variant = Variant(bin_bytes=page.columns.dtype.itemsize)
            self._gpu.launch("scores.update_scores", variant, shape, page, raw_scores, buffer)

    def record(self, run_round: Callable[[], None]) -> Callable[[], None]:
        return runtime.record_graph(run_round)


class Categorical(NamedTuple):
    """The struct of that name in kernels/categories.cuh."""

    features: Array
    is_unseen: Array
    n_features: int


class CudaHistogramStages(CudaStages):
    """A launch a step, or a few, and no waiting."""

    can_finish_trees = True

    def __init__(self, gpu: Gpu, params: GrowParams, page: Page, columns: Columns, n_stats: int) -> None:
        super().__init__(gpu, params, Variant(bin_bytes=page.tiles.dtype.itemsize, n_stats=n_stats))
        self._histograms = HistogramBuilder(gpu, page, n_stats, columns.max_bins)
        features, is_unseen = map(runtime.as_cupy, (columns.categorical, columns.is_unseen))
        self._categorical = Categorical(features, is_unseen, len(features))
        self._no_arrivals = self._arrivals[:0]
        self.n_groups = -(-len(columns.features) // _FEATURES_PER_GROUP) + len(features)

    def sample_rows(self, page: Page, rows: Rows, buffer: TreeBuffer, level: Level) -> None:
        shape = self._gpu.shape_for(page.n_rows // _ROWS_PER_THREAD, level.n_slots)
        self._launch("sampling.sample_rows", shape, page, rows, buffer, level, self.params)

    def start_trees(self, page: Page, rows: Rows, buffer: TreeBuffer, roots: Level) -> bool:
        shape = self._gpu.shape_for(page.n_rows // _ROWS_PER_THREAD, roots.n_slots)
        planning = (self.params, self._gpu.tuning.job_overhead, self._arrivals)
        self._launch("sampling.start_trees", shape, page, rows, buffer, roots, *planning)
        return True

    def build_histograms(
        self, page: Page, rows: Rows, buffer: TreeBuffer, search: Search, level: Level
    ) -> None:
        self._histograms.build(page, rows, buffer, search, level, self.params)

    def split_nodes(self, page: Page, rows: Rows, buffer: TreeBuffer, search: Search, level: Level) -> None:
        arguments, n_categorical = (buffer, search, level, self.params), self._categorical.n_features
        appends_children = not n_categorical and level.n_jobs < len(self._arrivals)
        shape = Shape((search.n_groups - n_categorical, level.n_jobs), _FEATURES_PER_GROUP * WARP)
        arrivals = self._arrivals if appends_children else self._no_arrivals
        self._launch("split.find_splits", shape, *arguments, arrivals)
        if n_categorical:
            shape = self._gpu.shape_for(level.n_slots * n_categorical * WARP)
            self._launch("categories.find_category_splits", shape, self._categorical, *arguments)
        if not appends_children:
            self._launch("nodes.apply_splits", self._one_block, *arguments)
        if n_categorical:
            shape = self._gpu.shape_for(level.n_slots * WARP)
            self._launch("categories.note_sets", shape, self._categorical, buffer, search, level)

    def finish_trees(
        self, page: Page, rows: Rows, buffer: TreeBuffer, search: Search, roots: Level, level: Level
    ) -> None:
        gpu, variant = self._gpu, self._variant._replace(tile_width=page.tiles.shape[2])
        shape = Shape((gpu.properties.n_multiprocessors,), _FEATURES_PER_GROUP * WARP)
        arguments = (page, rows, buffer, search, level, self.params, roots.n_slots, self._categorical)
        gpu.launch(
            "finishing.finish_trees", variant, shape, *arguments, gpu.tuning.job_overhead, self._arrivals
        )


class Sweep(NamedTuple):
    """The struct of that name in kernels/sweep.cu."""

    slots: Array
    keys: Array
    sums: Array
    scores: Array
    winners: Array
    n_entries: int


class CudaSweepStages(CudaStages):
    subtraction_pays = False
    n_groups = 1

    def __init__(self, gpu: Gpu, params: GrowParams, page: SparsePage) -> None:
        super().__init__(gpu, params, Variant())
        xp, n_entries = runtime.array_module(), len(page.rows)
        self._by_row, self._by_entry = gpu.shape_for(page.n_rows), gpu.shape_for(n_entries)
        self._sweep = Sweep(
            slots=xp.empty(page.n_rows, np.int32),
            keys=xp.empty(n_entries, np.int64),
            sums=xp.zeros((N_STATS, n_entries + 1), np.uint64),
            scores=xp.empty(n_entries, np.int64),
            winners=xp.empty(0, np.int64),
            n_entries=n_entries,
        )

    def sample_rows(self, page: SparsePage, rows: Rows, buffer: TreeBuffer, level: Level) -> None:
        self._launch("sweep.fill_root", self._by_row, page, rows, self._sweep, buffer, level, self.params)
        self._launch("sweep.value_root", self._one_block, buffer, level, self.params)

    def split_nodes(
        self, page: SparsePage, rows: Rows, buffer: TreeBuffer, search: Search, level: Level
    ) -> None:
        xp, arguments = runtime.array_module(), (buffer, search, level, self.params)
        sweep = self._sweep._replace(winners=xp.zeros((level.n_slots, 2), np.int64))
        self._launch("sweep.key_entries", self._by_entry, page, sweep, level)
        sweep.keys.sort()
        self._launch("sweep.gather_stats", self._by_entry, page, rows, sweep, buffer, level)
        for stat in range(N_STATS):
            sweep.sums[stat] = xp.cumsum(sweep.sums[stat], out=xp.empty(sweep.n_entries + 1, np.uint64))
        search.candidates[...] = 0
        for phase in range(_SWEEP_PHASES):
            self._launch("sweep.try_thresholds", self._by_entry, page, sweep, *arguments, phase)
        self._launch("nodes.apply_splits", self._one_block, *arguments)

    def partition(self, page: SparsePage, rows: Rows, buffer: TreeBuffer, level: Level) -> None:
        self._launch("sweep.descend_rows", self._by_row, page, self._sweep, buffer, level)
