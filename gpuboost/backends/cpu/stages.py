"""The steps of a round on the CPU: each hands its compiled loop the scratch memory that it needs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.cpu import histogram, nodes, partition, sampling, scales, split
from gpuboost.backends.cpu.accumulate import Accumulator
from gpuboost.backends.cpu.compiler import specialised
from gpuboost.backends.cpu.scores import BLOCK_ROWS, update_scores
from gpuboost.backends.cpu.team import Team
from gpuboost.backends.interface import Stages
from gpuboost.backends.layout import N_EXPONENTS, Forest, Level, Page, Rows, Rules, Search

STRETCH_ROWS = 8192  # of a row list, per task
MIN_SHARE_ROWS = 2048  # fewer rows do not repay merging a thread's histograms with the others'


def aligned_zeros(shape: tuple[int, ...], dtype: np.typing.DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line, so that no row of a tile lies across two."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:n_bytes].view(dtype).reshape(shape)


class CpuStages(Stages):
    def __init__(
        self, team: Team, rules: Rules, page: Page, stats_shape: tuple[int, int], max_bins: int
    ) -> None:
        self._team, self.rules = team, rules
        self._entries: dict[Any, Callable[..., None]] = {}
        self.features_per_group = width = page.tiles.shape[2]
        # Without subtraction, a node needs histograms only of the features that it has drawn.
        self.subtraction_pays = 2 * rules.features_per_node > rules.features_per_tree
        _, n_stats = stats_shape

        def per_worker(dtype: type, *shape: int) -> np.ndarray:
            return aligned_zeros((team.size, *shape), dtype)

        cells = (width, max(max_bins, 256), n_stats)
        self._accumulators = Accumulator(
            per_worker(np.int32, *cells), per_worker(np.int64, *cells), per_worker(np.uint32, width)
        )
        self._tallies = per_worker(np.int32, scales.N_TALLIES * N_EXPONENTS)
        self._scan_scratch = per_worker(np.int64, 3, n_stats * max(max_bins, 256))
        self._leaves = per_worker(np.uint32, BLOCK_ROWS)
        self._row_buffers = aligned_zeros((2, team.size, STRETCH_ROWS), np.uint32)

    def _entry(self, function: Callable[..., None], *arguments: Any) -> Callable[..., None]:
        # Within a fit, each loop gets the same types every time.
        if function not in self._entries:
            self._entries[function] = specialised(function, arguments)
        return self._entries[function]

    def _run(self, function: Callable[..., None], *arguments: Any) -> None:
        self._team.run(self._entry(function, self._team.board, *arguments), *arguments)

    def _run_alone(self, function: Callable[..., None], *arguments: Any) -> None:
        self._entry(function, *arguments)(*arguments)

    def count_magnitudes(self, page: Page, rows: Rows, forest: Forest) -> None:
        self._run(scales.count_magnitudes, rows.stats.view(np.int32), forest.magnitudes, self._tallies)

    def choose_scales(self, forest: Forest) -> None:
        self._run_alone(scales.choose_scales, forest, self.rules.finest_shift)

    def open_roots(self, forest: Forest, level: Level) -> None:
        self._run_alone(nodes.open_roots, forest, level, self.rules)

    def sample_rows(self, page: Page, rows: Rows, forest: Forest, level: Level) -> None:
        trees = forest.trees[level.first_tree : level.first_tree + level.n_slots]
        lists = rows.lists[0, : len(trees) * page.n_rows].reshape(len(trees), page.n_rows)
        draw = (page.first_row, self.rules.row_threshold)
        self._run(sampling.sample_rows, trees, lists, rows.n_sampled, *draw, self._row_buffers[0])

    def build_histograms(self, page: Page, rows: Rows, forest: Forest, search: Search, level: Level) -> None:
        step = histogram.Step(page, rows, forest, search, level, self.rules, self._accumulators)
        self._run(histogram.build_histograms, step, MIN_SHARE_ROWS)

    def split_nodes(self, page: Page, rows: Rows, forest: Forest, search: Search, level: Level) -> None:
        if level.depth == 0:
            self._run_alone(nodes.total_roots, forest, search, level, self.rules)
        step = histogram.Step(page, rows, forest, search, level, self.rules, self._accumulators)
        self._run(split.find_splits, step, self._scan_scratch)
        self._run_alone(nodes.apply_splits, forest, search, level, self.rules)

    def partition(self, page: Page, rows: Rows, forest: Forest, level: Level) -> None:
        self._run(
            partition.partition, page.columns, rows, forest, level, self.rules.is_cart, self._row_buffers
        )

    def update_scores(self, page: Page, scores: np.ndarray, forest: Forest) -> None:
        self._run(update_scores, page.columns, scores, forest, self._leaves)
