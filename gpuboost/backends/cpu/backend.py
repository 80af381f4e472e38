"""The CPU as a backend: its parts put together, and the choice of the stages that grow trees."""

import numpy as np

from gpuboost.backends.adaboost import AdaBoost, AdaBoostStages
from gpuboost.backends.cpu import binning, histogram, sampling, subtrees, sweep
from gpuboost.backends.cpu.adaboost import CpuAdaBoostStages
from gpuboost.backends.cpu.binning import CpuBinning
from gpuboost.backends.cpu.class_stages import CpuClassStages
from gpuboost.backends.cpu.finder import CpuFinder
from gpuboost.backends.cpu.gbdt import CpuGbdtStages
from gpuboost.backends.cpu.linear import CpuLinear
from gpuboost.backends.cpu.numba_internals import is_compiled
from gpuboost.backends.cpu.objectives import CpuObjectives
from gpuboost.backends.cpu.predict import CpuPredicting
from gpuboost.backends.cpu.stages import CpuHistogramStages, CpuSweepStages
from gpuboost.backends.cpu.team import Team, count_threads
from gpuboost.backends.gbdt import Gbdt, GbdtStages
from gpuboost.backends.growing import Finder
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import AnyPage, Columns, Page, Rules, SparsePage
from gpuboost.backends.stages import Stages
from gpuboost.backends.twigs import Impurity, TwigRules

CELLS_PER_THREAD = 8192  # a thread with less of the table than this costs more than it saves


class CpuBackend(CpuBinning, CpuObjectives, CpuPredicting, CpuLinear, Backend):
    def __init__(self, n_jobs: int | None, n_cells: int) -> None:
        self._team = Team(min(count_threads(n_jobs), 1 + n_cells // CELLS_PER_THREAD))
        self.n_host_threads = self._team.size

    def __exit__(self, *exception: object) -> None:
        self._team.close()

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

    def count_draws(self, keys: np.ndarray, n_draws: int, n_rows: int, ends: np.ndarray) -> np.ndarray:
        counts = np.zeros((len(keys), n_rows), np.int32)
        scratch = np.empty((self._team.size, 2, binning.BLOCK_ROWS), np.int64)
        self._team.for_each(sampling.count_draws, len(keys), keys, n_draws, ends, counts, scratch)
        return counts

    def repeat(self, values: np.ndarray, n_times: int) -> np.ndarray:
        return values[:, None].repeat(n_times, axis=1)

    def adaboost_stages(self, state: AdaBoost) -> AdaBoostStages:
        return CpuAdaBoostStages(self._team, state, self.count_draws)

    def gbdt_stages(self, state: Gbdt, max_nodes: int, first_round: int) -> GbdtStages:
        return CpuGbdtStages(self._team, state, first_round)


_ON_THE_CALLING_THREAD = CpuBackend(1, 0)


def backend_to_predict(n_jobs: int | None, n_cells: int) -> CpuBackend:
    """Small calls share one, since making a backend would take a tenth of their time."""
    return _ON_THE_CALLING_THREAD if n_cells < CELLS_PER_THREAD else CpuBackend(n_jobs, n_cells)


def has_compiled_loops(is_cart: bool, is_sparse: bool) -> bool:
    """Whether the main loops of such a fit have machine code, in this process or on disk."""
    if is_sparse and not is_compiled(sweep.find_splits):
        return False
    return is_compiled(subtrees.grow_twigs if is_cart else histogram.build_histograms)
