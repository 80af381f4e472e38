"""The steps of a round on the CPU: each hands its compiled loop the scratch memory that it needs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.classes import draw_modulus
from gpuboost.backends.cpu import sampling
from gpuboost.backends.cpu.hist import (
    categories,
    classes,
    histogram,
    nodes,
    partition,
    scales,
    scores,
    sparse_rows,
    split,
    sweep,
    trimming,
)
from gpuboost.backends.cpu.hist.accumulate import BLOCK_ROWS, TILE_WIDTH, Accumulator, cells_per_feature
from gpuboost.backends.cpu.memory import aligned_zeros
from gpuboost.backends.cpu.runtime.call_graph import CallGraph
from gpuboost.backends.cpu.runtime.compiler import specialised
from gpuboost.backends.cpu.runtime.threads import ThreadPool
from gpuboost.backends.exact import Impurity
from gpuboost.backends.growing import Stages
from gpuboost.backends.layout import (
    N_EXPONENTS,
    N_STATS,
    AnyPage,
    Columns,
    GrowParams,
    Level,
    Page,
    Rows,
    Search,
    SparsePage,
    TreeBuffer,
)

STRETCH_ROWS = 8192  # of a row list, per task
MIN_SHARE_ROWS = 2048  # fewer rows do not repay merging a thread's histograms with the others'
_SWEEPS_PER_THREAD = 16


class CpuStages(Stages):
    """The steps that do not depend on how the rows are stored."""

    def __init__(self, pool: ThreadPool, params: GrowParams) -> None:
        self._pool, self.params = pool, params
        self._entries: dict[Any, Callable[..., None]] = {}
        self._graph: CallGraph | None = None
        self._tallies = self._per_worker(np.int32, scales.N_TALLIES * N_EXPONENTS)
        self._leaves = self._per_worker(np.uint32, scores.BLOCK_ROWS)

    def _per_worker(self, dtype: np.typing.DTypeLike, *shape: int) -> np.ndarray:
        return aligned_zeros((self._pool.size, *shape), dtype)

    def _run(self, function: Callable[..., None], *arguments: Any) -> None:
        if function not in self._entries:  # within a fit, each loop gets the same types every time
            self._entries[function] = specialised(function, (self._pool.state, *arguments))
        (self._graph.add if self._graph else self._pool.run)(self._entries[function], *arguments)

    def record(self, run_round: Callable[[], None]) -> Callable[[], None]:
        graph = self._graph = CallGraph(self._pool)
        try:
            run_round()
        finally:
            self._graph = None
        return graph.player()

    def count_magnitudes(self, page: AnyPage, rows: Rows, buffer: TreeBuffer) -> None:
        self._run(scales.count_magnitudes, rows.stats.view(np.int32), buffer.magnitudes, self._tallies)

    def choose_scales(self, buffer: TreeBuffer) -> None:
        self._run(scales.choose_scales, buffer, self.params.finest_shift)

    def open_roots(self, buffer: TreeBuffer, level: Level) -> None:
        self._run(nodes.open_roots, buffer, level, self.params)

    def trim_trees(self, buffer: TreeBuffer, roots: Level, by_gain: bool) -> None:
        heap = np.empty(len(buffer.nodes), np.int64)
        self._run(trimming.trim_trees, buffer, roots, self.params, by_gain, heap)

    def update_scores(self, page: AnyPage, raw_scores: np.ndarray, buffer: TreeBuffer) -> None:
        if isinstance(page, SparsePage):
            self._run(sparse_rows.update_scores, page, raw_scores, buffer)
        else:
            tops = np.empty(buffer.n_outputs, scores.TOP)
            self._run(scores.update_scores, page.columns, raw_scores, buffer, tops, self._leaves)


class CpuHistogramStages(CpuStages):
    def __init__(
        self, pool: ThreadPool, params: GrowParams, page: Page, columns: Columns, n_stats: int
    ) -> None:
        super().__init__(pool, params)
        (n_tiles, _, width), max_bins = page.tiles.shape, columns.max_bins
        self._categorical, self._is_unseen = columns.categorical, columns.is_unseen
        self.n_groups = n_tiles + len(self._categorical)
        # Without subtraction, a node needs histograms only of the features that it has drawn.
        self.subtraction_pays = 2 * params.features_per_node > params.features_per_tree
        self._accumulators = Accumulator(
            self._per_worker(np.int64, width, cells_per_feature(max_bins)),
            self._per_worker(np.int64, width, cells_per_feature(max_bins), n_stats),
            self._per_worker(np.uint32, TILE_WIDTH),
            self._per_worker(np.float32, n_stats * BLOCK_ROWS),
            self._per_worker(np.int64, BLOCK_ROWS),
            max_bins,
        )
        self._scan_scratch = self._per_worker(np.int64, 3, n_stats * cells_per_feature(max_bins))
        self._row_buffers = aligned_zeros((3, pool.size, STRETCH_ROWS), np.uint32)

    def sample_rows(self, page: Page, rows: Rows, buffer: TreeBuffer, level: Level) -> None:
        batch = slice(level.first_tree, level.first_tree + level.n_slots)
        lists = rows.lists[0, : level.n_slots * page.n_rows].reshape(level.n_slots, page.n_rows)
        draw = (page.first_row, self.params.row_threshold, self._row_buffers[0])
        self._run(sampling.sample_rows, buffer.trees[batch], rows.stats[batch], lists, rows.n_sampled, *draw)

    def build_histograms(
        self, page: Page, rows: Rows, buffer: TreeBuffer, search: Search, level: Level
    ) -> None:
        step = histogram.Step(page, rows, buffer, search, level, self.params, self._accumulators)
        self._run(histogram.build_histograms, step, MIN_SHARE_ROWS)

    def split_nodes(self, page: Page, rows: Rows, buffer: TreeBuffer, search: Search, level: Level) -> None:
        arguments = (buffer, search, level, self.params)
        if level.depth == 0:
            self._run(nodes.total_roots, *arguments)
        step = histogram.Step(page, rows, *arguments, self._accumulators)
        self._run(split.find_splits, step, self._scan_scratch)
        if len(self._categorical):
            self._run(categories.find_category_splits, self._categorical, step)
        self._run(nodes.apply_splits, *arguments)
        if len(self._categorical):
            self._run(categories.note_sets, self._is_unseen, buffer, search, level)

    def partition(self, page: Page, rows: Rows, buffer: TreeBuffer, level: Level) -> None:
        self._run(
            partition.partition, page.columns, rows, buffer, level, self.params.is_cart, self._row_buffers
        )


class CpuSweepStages(CpuStages):
    subtraction_pays = False

    def __init__(self, pool: ThreadPool, params: GrowParams, page: SparsePage) -> None:
        super().__init__(pool, params)
        self.n_groups = pool.size
        self._rows = aligned_zeros((page.n_rows,), sweep.ROW)
        equal_work = np.linspace(0, len(page.rows), _SWEEPS_PER_THREAD * pool.size + 1)
        self._shares = np.unique(np.searchsorted(page.column_starts[::3], equal_work))

    def sample_rows(self, page: SparsePage, rows: Rows, buffer: TreeBuffer, level: Level) -> None:
        self._run(
            sparse_rows.sample_rows, rows.stats[level.first_tree], self._rows, buffer, level, self.params
        )

    def split_nodes(
        self, page: SparsePage, rows: Rows, buffer: TreeBuffer, search: Search, level: Level
    ) -> None:
        arguments = (buffer, search, level, self.params)
        n_tracks = level.n_slots + 16  # apart from the next worker's
        scratch = (self._per_worker(dtype, n_tracks) for dtype in (sweep.TRACK, np.int64))
        self._run(sweep.find_splits, sweep.Sweep(page, self._rows, *arguments, *scratch), self._shares)
        self._run(nodes.apply_splits, *arguments)

    def partition(self, page: SparsePage, rows: Rows, buffer: TreeBuffer, level: Level) -> None:
        self._run(sparse_rows.partition, page, self._rows, buffer, level.depth)


_PADDING = 16  # cells, so that neither two classes nor two workers compete for a place in the cache


class CpuClassStages(CpuHistogramStages):
    """For CART trees on a table of one page. backends/classes.py says what is summed."""

    def __init__(
        self,
        pool: ThreadPool,
        params: GrowParams,
        page: Page,
        columns: Columns,
        n_classes: int,
        impurity: Impurity,
    ) -> None:
        super().__init__(pool, params, page, columns, N_STATS)
        self.subtraction_pays, self.n_groups = False, min(pool.size, params.features_per_node)
        stride = columns.max_bins + _PADDING
        scratch = classes.ClassScratch(
            weights=self._per_worker(np.int64, page.n_rows),
            first_cells=self._per_worker(np.uint32, page.n_rows),
            totals=self._per_worker(np.int64, n_classes + _PADDING),
            sums=self._per_worker(np.int64, n_classes * stride),
            below=self._per_worker(np.uint32, stride),
            parts=self._per_worker(np.int64, 2, 3, stride),
            logs=self._per_worker(np.float64, 2, 3, stride),
        )
        self._settings = scratch, n_classes, draw_modulus(len(columns.features)), impurity == Impurity.GINI

    def build_histograms(
        self, page: Page, rows: Rows, buffer: TreeBuffer, search: Search, level: Level
    ) -> None:
        """Left to `split_nodes`, which scans each histogram while it is in the cache."""

    def split_nodes(self, page: Page, rows: Rows, buffer: TreeBuffer, search: Search, level: Level) -> None:
        arguments = (buffer, search, level, self.params)
        self._run(
            classes.find_class_splits, classes.ClassStep(page.columns, rows, *arguments, *self._settings)
        )
        self._run(nodes.apply_splits, *arguments)
