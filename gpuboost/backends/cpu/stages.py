"""The steps of a round on the CPU: each hands its compiled loop the scratch memory that it needs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.cpu import (
    categories,
    histogram,
    nodes,
    partition,
    sampling,
    scales,
    scores,
    sparse_rows,
    split,
    sweep,
    trimming,
)
from gpuboost.backends.cpu.accumulate import BLOCK_ROWS, TILE_WIDTH, Accumulator, cells_per_feature
from gpuboost.backends.cpu.compiler import specialised
from gpuboost.backends.cpu.memory import aligned_zeros
from gpuboost.backends.cpu.tape import Tape
from gpuboost.backends.cpu.team import Team
from gpuboost.backends.layout import (
    N_EXPONENTS,
    AnyPage,
    Columns,
    Forest,
    Level,
    Page,
    Rows,
    Rules,
    Search,
    SparsePage,
)
from gpuboost.backends.stages import Stages

STRETCH_ROWS = 8192  # of a row list, per task
MIN_SHARE_ROWS = 2048  # fewer rows do not repay merging a thread's histograms with the others'
_SWEEPS_PER_THREAD = 16


class CpuStages(Stages):
    """The steps that do not depend on how the rows are stored."""

    def __init__(self, team: Team, rules: Rules) -> None:
        self._team, self.rules = team, rules
        self._entries: dict[Any, Callable[..., None]] = {}
        self._tape: Tape | None = None
        self._tallies = self._per_worker(np.int32, scales.N_TALLIES * N_EXPONENTS)
        self._leaves = self._per_worker(np.uint32, scores.BLOCK_ROWS)

    def _per_worker(self, dtype: np.typing.DTypeLike, *shape: int) -> np.ndarray:
        return aligned_zeros((self._team.size, *shape), dtype)

    def _run(self, function: Callable[..., None], *arguments: Any) -> None:
        if function not in self._entries:  # within a fit, each loop gets the same types every time
            self._entries[function] = specialised(function, (self._team.board, *arguments))
        (self._tape.add if self._tape else self._team.run)(self._entries[function], *arguments)

    def record(self, run_round: Callable[[], None]) -> Callable[[], None]:
        tape = self._tape = Tape(self._team)
        try:
            run_round()
        finally:
            self._tape = None
        return tape.player()

    def count_magnitudes(self, page: AnyPage, rows: Rows, forest: Forest) -> None:
        self._run(scales.count_magnitudes, rows.stats.view(np.int32), forest.magnitudes, self._tallies)

    def choose_scales(self, forest: Forest) -> None:
        self._run(scales.choose_scales, forest, self.rules.finest_shift)

    def open_roots(self, forest: Forest, level: Level) -> None:
        self._run(nodes.open_roots, forest, level, self.rules)

    def trim_trees(self, forest: Forest, roots: Level, by_gain: bool) -> None:
        heap = np.empty(len(forest.nodes), np.int64)
        self._run(trimming.trim_trees, forest, roots, self.rules, by_gain, heap)

    def update_scores(self, page: AnyPage, raw_scores: np.ndarray, forest: Forest) -> None:
        if isinstance(page, SparsePage):
            self._run(sparse_rows.update_scores, page, raw_scores, forest)
        else:
            tops = np.empty(forest.n_outputs, scores.TOP)
            self._run(scores.update_scores, page.columns, raw_scores, forest, tops, self._leaves)


class CpuHistogramStages(CpuStages):
    def __init__(self, team: Team, rules: Rules, page: Page, columns: Columns, n_stats: int) -> None:
        super().__init__(team, rules)
        (n_tiles, _, width), max_bins = page.tiles.shape, columns.max_bins
        self._categorical, self._is_unseen = columns.categorical, columns.is_unseen
        self.n_groups = n_tiles + len(self._categorical)
        # Without subtraction, a node needs histograms only of the features that it has drawn.
        self.subtraction_pays = 2 * rules.features_per_node > rules.features_per_tree
        self._accumulators = Accumulator(
            self._per_worker(np.int64, width, cells_per_feature(max_bins)),
            self._per_worker(np.int64, width, cells_per_feature(max_bins), n_stats),
            self._per_worker(np.uint32, TILE_WIDTH),
            self._per_worker(np.float32, n_stats * BLOCK_ROWS),
            self._per_worker(np.int64, BLOCK_ROWS),
            max_bins,
        )
        self._scan_scratch = self._per_worker(np.int64, 3, n_stats * cells_per_feature(max_bins))
        self._row_buffers = aligned_zeros((3, team.size, STRETCH_ROWS), np.uint32)

    def sample_rows(self, page: Page, rows: Rows, forest: Forest, level: Level) -> None:
        batch = slice(level.first_tree, level.first_tree + level.n_slots)
        lists = rows.lists[0, : level.n_slots * page.n_rows].reshape(level.n_slots, page.n_rows)
        draw = (page.first_row, self.rules.row_threshold, self._row_buffers[0])
        self._run(sampling.sample_rows, forest.trees[batch], rows.stats[batch], lists, rows.n_sampled, *draw)

    def build_histograms(self, page: Page, rows: Rows, forest: Forest, search: Search, level: Level) -> None:
        step = histogram.Step(page, rows, forest, search, level, self.rules, self._accumulators)
        self._run(histogram.build_histograms, step, MIN_SHARE_ROWS)

    def split_nodes(self, page: Page, rows: Rows, forest: Forest, search: Search, level: Level) -> None:
        arguments = (forest, search, level, self.rules)
        if level.depth == 0:
            self._run(nodes.total_roots, *arguments)
        step = histogram.Step(page, rows, *arguments, self._accumulators)
        self._run(split.find_splits, step, self._scan_scratch)
        if len(self._categorical):
            self._run(categories.find_category_splits, self._categorical, step)
        self._run(nodes.apply_splits, *arguments)
        if len(self._categorical):
            self._run(categories.note_sets, self._is_unseen, forest, search, level)

    def partition(self, page: Page, rows: Rows, forest: Forest, level: Level) -> None:
        self._run(
            partition.partition, page.columns, rows, forest, level, self.rules.is_cart, self._row_buffers
        )


class CpuSweepStages(CpuStages):
    subtraction_pays = False

    def __init__(self, team: Team, rules: Rules, page: SparsePage) -> None:
        super().__init__(team, rules)
        self.n_groups = team.size
        self._rows = aligned_zeros((page.n_rows,), sweep.ROW)
        equal_work = np.linspace(0, len(page.rows), _SWEEPS_PER_THREAD * team.size + 1)
        self._shares = np.unique(np.searchsorted(page.column_starts[::3], equal_work))

    def sample_rows(self, page: SparsePage, rows: Rows, forest: Forest, level: Level) -> None:
        self._run(
            sparse_rows.sample_rows, rows.stats[level.first_tree], self._rows, forest, level, self.rules
        )

    def split_nodes(self, page: SparsePage, rows: Rows, forest: Forest, search: Search, level: Level) -> None:
        arguments = (forest, search, level, self.rules)
        n_tracks = level.n_slots + 16  # apart from the next worker's
        scratch = (self._per_worker(dtype, n_tracks) for dtype in (sweep.TRACK, np.int64))
        self._run(sweep.find_splits, sweep.Sweep(page, self._rows, *arguments, *scratch), self._shares)
        self._run(nodes.apply_splits, *arguments)

    def partition(self, page: SparsePage, rows: Rows, forest: Forest, level: Level) -> None:
        self._run(sparse_rows.partition, page, self._rows, forest, level.depth)
