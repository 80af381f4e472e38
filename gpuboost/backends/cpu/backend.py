"""The CPU as a backend: its parts put together, and the choice of the stages that grow trees."""

import numpy as np

from gpuboost.backends.adaboost import AdaBoostStages, AdaBoostState
from gpuboost.backends.cpu import binning, sampling
from gpuboost.backends.cpu.binning import CpuBinning
from gpuboost.backends.cpu.exact import subtrees
from gpuboost.backends.cpu.exact.splitter import CpuExactSplitter
from gpuboost.backends.cpu.hist import histogram, sweep
from gpuboost.backends.cpu.hist.stages import CpuClassStages, CpuHistogramStages, CpuSweepStages
from gpuboost.backends.cpu.linear import CpuLinear
from gpuboost.backends.cpu.objectives import CpuObjectives
from gpuboost.backends.cpu.objectives.adaboost import CpuAdaBoostStages
from gpuboost.backends.cpu.objectives.gbdt import CpuGbdtStages
from gpuboost.backends.cpu.predict import CpuPredicting
from gpuboost.backends.cpu.runtime.numba_internals import is_compiled
from gpuboost.backends.cpu.runtime.threads import ThreadPool, count_threads
from gpuboost.backends.exact import ExactParams, Impurity
from gpuboost.backends.gbdt import GbdtStages, GbdtState
from gpuboost.backends.growing import ExactSplitter, Stages
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import AnyPage, Columns, GrowParams, Page, SparsePage

CELLS_PER_THREAD = 8192  # a thread with less of the table than this costs more than it saves


class CpuBackend(CpuBinning, CpuObjectives, CpuPredicting, CpuLinear, Backend):
    def __init__(self, n_jobs: int | None, n_cells: int) -> None:
        self._pool = ThreadPool(min(count_threads(n_jobs), 1 + n_cells // CELLS_PER_THREAD))
        self.n_host_threads = self._pool.size

    def __exit__(self, *exception: object) -> None:
        self._pool.close()

    def exact_splitter(self, table: np.ndarray, params: ExactParams, list_length: int) -> ExactSplitter:
        return CpuExactSplitter(self._pool, table, params, list_length)

    def class_stages(
        self, params: GrowParams, page: Page, columns: Columns, n_classes: int, impurity: Impurity
    ) -> Stages:
        return CpuClassStages(self._pool, params, page, columns, n_classes, impurity)

    def stages(self, params: GrowParams, page: AnyPage, columns: Columns, n_stats: int) -> Stages:
        if isinstance(page, SparsePage):
            return CpuSweepStages(self._pool, params, page)
        return CpuHistogramStages(self._pool, params, page, columns, n_stats)

    def count_draws(self, keys: np.ndarray, n_draws: int, n_rows: int, ends: np.ndarray) -> np.ndarray:
        counts = np.zeros((len(keys), n_rows), np.int32)
        scratch = np.empty((self._pool.size, 2, binning.BLOCK_ROWS), np.int64)
        self._pool.for_each(sampling.count_draws, len(keys), keys, n_draws, ends, counts, scratch)
        return counts

    def repeat(self, values: np.ndarray, n_times: int) -> np.ndarray:
        return values[:, None].repeat(n_times, axis=1)

    def adaboost_stages(self, state: AdaBoostState) -> AdaBoostStages:
        return CpuAdaBoostStages(self._pool, state, self.count_draws)

    def gbdt_stages(self, state: GbdtState, max_nodes: int, first_round: int) -> GbdtStages:
        return CpuGbdtStages(self._pool, state, first_round)


_ON_THE_CALLING_THREAD = CpuBackend(1, 0)


def backend_to_predict(n_jobs: int | None, n_cells: int) -> CpuBackend:
    """Small calls share one, since making a backend would take a tenth of their time."""
    return _ON_THE_CALLING_THREAD if n_cells < CELLS_PER_THREAD else CpuBackend(n_jobs, n_cells)


def has_compiled_loops(is_cart: bool, is_sparse: bool) -> bool:
    """Whether the main loops of such a fit have machine code, in this process or on disk."""
    if is_sparse and not is_compiled(sweep.find_splits):
        return False
    return is_compiled(subtrees.grow_subtrees if is_cart else histogram.build_histograms)
