"""The CPU as a backend."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.columns import ColumnTable
from gpuboost.backends.cpu import (
    binning,
    gradients,
    linear,
    losses,
    measures,
    predict,
    ranking,
    sampling,
    shap,
)
from gpuboost.backends.cpu.accumulate import TILE_WIDTH
from gpuboost.backends.cpu.cuts import cut_sorted, sort_columns
from gpuboost.backends.cpu.finder import CpuFinder
from gpuboost.backends.cpu.stages import CpuHistogramStages, CpuSweepStages, aligned_zeros
from gpuboost.backends.cpu.team import Team, count_threads
from gpuboost.backends.interface import Backend, Budget, Finder, Stages
from gpuboost.backends.keys import missing_key, widest
from gpuboost.backends.layout import AnyPage, Array, Columns, Loss, Page, Rules, SparsePage, Targets
from gpuboost.backends.linear import Descent, Lines
from gpuboost.backends.measures import BLOCK_ROWS, Measure
from gpuboost.backends.packing import Outputs, PackedTrees
from gpuboost.backends.paths import Integral
from gpuboost.backends.ranking import Contest, Groups, Standings
from gpuboost.backends.twigs import TwigRules

CELLS_PER_THREAD = 8192  # a thread with less of the table than this costs more than it saves


class CpuBackend(Backend):
    name = "cpu"
    xp = np
    is_asynchronous = False

    def __init__(self, n_jobs: int | None, n_cells: int) -> None:
        self._team = Team(min(count_threads(n_jobs), 1 + n_cells // CELLS_PER_THREAD))
        self.n_host_threads = self._team.size

    def __exit__(self, *exception: object) -> None:
        self._team.close()

    def budget(self) -> Budget:
        # Only the trees of a small table grow together: others would push each other out of the cache.
        return Budget(
            histogram_bytes=2**31,
            advance_bytes=2**28,
            row_list_bytes=2**18,
            max_jobs=2**15,
            sort_cells=2**17,
            grove_bytes=2**26 * self._team.size,
        )

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return aligned_zeros(shape, dtype)

    def upload(self, array: Array) -> np.ndarray:
        return to_host(array)

    def download(self, array: np.ndarray, record: np.dtype | None = None) -> np.ndarray:
        return array.copy()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        if min(self._team.size, len(items)) <= 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(self._team.size) as pool:
            return list(pool.map(function, items))

    def tile_width(self, n_features: int, max_bins: int, n_stats: int) -> int:
        return min(TILE_WIDTH, 1 << (n_features - 1).bit_length())

    def sort_columns(self, table: Array, features: np.ndarray, masses: Array | None) -> tuple[Array, Array]:
        if not binning.is_flat(table):
            table, features = to_host(table[:, features.tolist()]), np.arange(len(features))
        return sort_columns(table, features, masses)

    def cut_sorted(self, keys: Array, masses: Array | None, n_bins: int) -> tuple[np.ndarray, ...]:
        found, counts = np.empty(keys.shape, keys.dtype), np.empty((2, len(keys)), np.int64)
        masses = np.empty((len(keys), 0), np.int64) if masses is None else masses
        cut_sorted(
            *map(np.ascontiguousarray, (keys, masses)),
            n_bins,
            found,
            counts,
            np.empty(keys.shape[1], np.int64),
        )
        found = found[:, : counts[0].max()]
        return found[np.arange(found.shape[1]) < counts[0, :, None]], counts[0], counts[1] < n_bins

    def fill_page(self, page: Page, table: Array, cuts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        missing = missing_key(cuts.dtype)
        ranges = np.empty((self._team.size, 2, len(cuts)), cuts.dtype)
        ranges[:, 0], ranges[:, 1] = missing, -missing
        scratch = aligned_zeros((self._team.size, 3, binning.BLOCK_ROWS), cuts.dtype)
        cuts = np.append(cuts, np.zeros(binning.LANES, cuts.dtype))

        def fill(page: Page, rows: np.ndarray) -> None:
            self._team.run(binning.bin_table, binning.flatten(rows), cuts, offsets, page, ranges, scratch)

        if not isinstance(table, ColumnTable):
            fill(page, to_host(table))
        else:
            for rows, block in table.blocks():
                part = Page(page.tiles[:, rows].copy(), page.columns[:, rows].copy(), len(block), rows.start)
                fill(part, block)
                page.tiles[:, rows], page.columns[:, rows] = part.tiles, part.columns
        return widest(ranges)

    def walk(self, table: Array, trees: PackedTrees, out: Outputs) -> None:
        if not isinstance(table, ColumnTable):
            return predict.walk(self._team, table, trees, out)
        for rows, block in table.blocks():
            scores, leaves = out.scores[:, rows].copy(), out.leaves[:, rows].copy()
            self.walk(block, trees, out._replace(scores=scores, leaves=leaves, n_rows=len(block)))
            out.scores[:, rows], out.leaves[:, rows] = scores, leaves

    def predict(self, table: Array, trees: PackedTrees, start: Array | None = None) -> Array:
        is_few = (
            type(table) is np.ndarray
            and len(table) <= predict.FEW_ROWS
            and 0 < table.size <= predict.FEW_CELLS
        )
        if is_few and start is None and self._team.size == 1:
            return predict.predict_few(table, trees)
        return super().predict(table, trees, start)

    def add_contributions(self, keys: Array, trees: PackedTrees, integral: Integral, sums: Array) -> None:
        shap.add_contributions(self._team, keys, trees, integral, sums)

    def compute_gradients(self, loss: Loss, targets: Targets, stats: np.ndarray, knobs: Array = None) -> None:
        scratch = np.empty((self._team.size, len(stats) + 2, min(stats.shape[1], gradients.BLOCK_ROWS)))
        pairs = stats.reshape(len(stats), -1)
        if loss <= Loss.SOFTMAX:
            self._team.run(gradients.compute_gradients, loss.value, targets, pairs, scratch)
        else:
            self._team.run(losses.compute_gradients, loss.value, targets, knobs, pairs, scratch)

    def total_blocks(self, measure: Measure, parameter: float, targets: Targets) -> np.ndarray:
        out, room = np.empty(-(-len(targets.labels) // BLOCK_ROWS)), np.empty((self._team.size, BLOCK_ROWS))
        self._team.run(measures.total_blocks, measure.value, parameter, targets, out, room)
        return out

    def rank_rows(self, groups: Groups, scores: np.ndarray) -> np.ndarray:
        return ranking.rank_rows(self._team, groups, scores)

    def pair_gradients(
        self, contest: Contest, standings: Standings, scores: Array, key: int, stats: Array
    ) -> None:
        self._team.run(ranking.pair_gradients, contest, standings, scores, np.uint64(key), stats)

    def count_wins(self, groups: Groups, scores: np.ndarray) -> np.ndarray:
        out = np.empty_like(scores)
        self._team.run(ranking.count_wins, groups, scores, out)
        return out

    def sigmoid(self, values: np.ndarray) -> np.ndarray:
        out = np.empty_like(values)
        gradients.compute_sigmoids(values, out)
        return out

    def probabilities(self, loss: Loss, scores: np.ndarray) -> np.ndarray:
        n_outputs, n_rows = scores.shape
        out = np.empty((n_rows, max(n_outputs, 2)))
        scratch = np.empty((self._team.size, n_outputs + 2, min(n_rows, gradients.BLOCK_ROWS)))
        self._team.run(gradients.compute_probabilities, loss.value, scores, out, scratch)
        return out

    def log(self, values: np.ndarray) -> np.ndarray:
        out = np.empty_like(values)
        gradients.compute_logs(values, out)
        return out

    def exp(self, values: np.ndarray) -> np.ndarray:
        out = np.empty_like(values)
        gradients.compute_exps(values, out)
        return out

    def count_draws(self, keys: np.ndarray, n_draws: int, n_rows: int, ends: np.ndarray) -> np.ndarray:
        counts = np.zeros((len(keys), n_rows), np.int32)
        scratch = np.empty((self._team.size, 2, binning.BLOCK_ROWS), np.int64)
        self._team.run(sampling.count_draws, keys, n_draws, ends, counts, scratch)
        return counts

    def descend(self, columns: Lines, descent: Descent, order: np.ndarray) -> None:
        sums = np.empty((len(descent.moves) // linear.PIECE + 1, 2))
        self._team.run(linear.descend, columns, descent, order, sums)

    def propose_steps(self, columns: Lines, descent: Descent) -> np.ndarray:
        steps = np.empty(columns.n_lines - 1)
        self._team.run(linear.propose_steps, columns, descent, steps)
        return steps

    def add_products(self, rows: Lines, weights: np.ndarray, scores: np.ndarray) -> None:
        self._team.run(linear.add_products, rows, weights, scores)

    def finder(self, table: np.ndarray, rules: TwigRules, list_length: int) -> Finder:
        return CpuFinder(self._team, table, rules, list_length)

    def stages(self, rules: Rules, page: AnyPage, columns: Columns, n_stats: int) -> Stages:
        if isinstance(page, SparsePage):
            return CpuSweepStages(self._team, rules, page)
        return CpuHistogramStages(self._team, rules, page, columns, n_stats)


_ON_THE_CALLING_THREAD = CpuBackend(1, 0)


def backend_to_predict(n_jobs: int | None, n_cells: int) -> CpuBackend:
    """Small calls share one, since making a backend would take a tenth of their time."""
    return _ON_THE_CALLING_THREAD if n_cells < CELLS_PER_THREAD else CpuBackend(n_jobs, n_cells)
