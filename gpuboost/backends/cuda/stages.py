"""The steps of a round on a GPU: one or two launches each, and no waiting."""

from collections.abc import Callable
from typing import Any

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.histogram import HistogramBuilder
from gpuboost.backends.cuda.launch import WARP, Gpu, Shape
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.interface import Stages
from gpuboost.backends.layout import (
    N_EXPONENTS,
    Array,
    Forest,
    Level,
    Page,
    Rows,
    Rules,
    Search,
)

_ROWS_PER_THREAD = 8  # where a kernel's threads each take several; only the grid's size depends on it


class CudaStages(Stages):
    features_per_group = 8  # FEATURES_PER_GROUP in kernels/split.cu

    def __init__(self, gpu: Gpu, rules: Rules, page: Page, n_stats: int, max_bins: int) -> None:
        self._gpu, self.rules = gpu, rules
        self._variant = Variant(bin_bytes=page.tiles.dtype.itemsize, n_stats=n_stats)
        self._histograms = HistogramBuilder(gpu, page, n_stats, max_bins)
        self._one_block = gpu.shape_for(1)

    def _launch(self, kernel: str, shape: Shape, *arguments: Any) -> None:
        self._gpu.launch(kernel, self._variant, shape, *arguments)

    def count_magnitudes(self, page: Page, rows: Rows, forest: Forest) -> None:
        shape = self._gpu.shape_for(page.n_rows // _ROWS_PER_THREAD, forest.n_outputs)
        self._launch("scales.count_magnitudes", shape, rows, forest, page.n_rows)

    def choose_scales(self, forest: Forest) -> None:
        shape = Shape((forest.n_outputs * self._variant.n_stats,), N_EXPONENTS)
        self._launch("scales.choose_scales", shape, forest, self.rules)

    def open_roots(self, forest: Forest, level: Level) -> None:
        self._launch("nodes.open_roots", self._one_block, forest, level, self.rules)

    def sample_rows(self, page: Page, rows: Rows, forest: Forest, level: Level) -> None:
        shape = self._gpu.shape_for(page.n_rows // _ROWS_PER_THREAD, level.n_slots)
        self._launch("sampling.sample_rows", shape, page, rows, forest, level, self.rules)

    def build_histograms(self, page: Page, rows: Rows, forest: Forest, search: Search, level: Level) -> None:
        self._histograms.build(page, rows, forest, search, level, self.rules)

    def split_nodes(self, page: Page, rows: Rows, forest: Forest, search: Search, level: Level) -> None:
        arguments = (forest, search, level, self.rules)
        if level.depth == 0:
            self._launch("nodes.total_roots", self._one_block._replace(grid=(level.n_slots,)), *arguments)
        shape = Shape((search.n_groups, level.n_jobs), self.features_per_group * WARP)
        self._launch("split.find_splits", shape, *arguments)
        self._launch("nodes.apply_splits", self._one_block, *arguments)

    def partition(self, page: Page, rows: Rows, forest: Forest, level: Level) -> None:
        shape = self._gpu.shape_for(rows.list_length // _ROWS_PER_THREAD + 1)
        self._launch("partition.partition", shape, page, rows, forest, level, self.rules.is_cart)

    def update_scores(self, page: Page, scores: Array, forest: Forest) -> None:
        self._launch(
            "scores.update_scores", self._gpu.shape_for(page.n_rows, forest.n_outputs), page, scores, forest
        )

    def record(self, run_round: Callable[[], None]) -> Callable[[], None]:
        return runtime.record_graph(run_round)
