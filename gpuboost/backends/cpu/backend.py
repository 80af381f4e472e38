"""The CPU as a backend."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.columns import ColumnTable
from gpuboost.backends.cpu import (
    linear,
    predict,
    shap,
)
from gpuboost.backends.cpu.binner import CpuBinning
from gpuboost.backends.cpu.cart_rounds import CpuCartRounds
from gpuboost.backends.cpu.class_stages import CpuClassStages
from gpuboost.backends.cpu.finder import CpuFinder
from gpuboost.backends.cpu.objectives import CpuObjectives
from gpuboost.backends.cpu.stages import CpuHistogramStages, CpuSweepStages, aligned_zeros
from gpuboost.backends.cpu.team import Team, count_threads
from gpuboost.backends.interface import Backend, Budget, Finder
from gpuboost.backends.layout import AnyPage, Array, Columns, Page, Rules, SparsePage
from gpuboost.backends.linear import Descent, Lines
from gpuboost.backends.packing import Outputs, PackedTrees
from gpuboost.backends.paths import Integral
from gpuboost.backends.stages import Stages
from gpuboost.backends.twigs import Impurity, TwigRules

CELLS_PER_THREAD = 8192  # a thread with less of the table than this costs more than it saves


class CpuBackend(CpuBinning, CpuObjectives, CpuCartRounds, Backend):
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
            grove_bytes=74 * 2**20 * self._team.size,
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

    def add_contributions(self, table: Array, trees: PackedTrees, integral: Integral, values: Array) -> None:
        shap.add_contributions(self._team, table, trees, integral, values)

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

    def class_stages(
        self, rules: Rules, page: Page, columns: Columns, n_classes: int, impurity: Impurity
    ) -> Stages:
        return CpuClassStages(self._team, rules, page, columns, n_classes, impurity)

    def stages(self, rules: Rules, page: AnyPage, columns: Columns, n_stats: int) -> Stages:
        if isinstance(page, SparsePage):
            return CpuSweepStages(self._team, rules, page)
        return CpuHistogramStages(self._team, rules, page, columns, n_stats)


_ON_THE_CALLING_THREAD = CpuBackend(1, 0)


def backend_to_predict(n_jobs: int | None, n_cells: int) -> CpuBackend:
    """Small calls share one, since making a backend would take a tenth of their time."""
    return _ON_THE_CALLING_THREAD if n_cells < CELLS_PER_THREAD else CpuBackend(n_jobs, n_cells)
