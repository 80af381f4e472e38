"""A GPU as a backend: its parts put together, and the choice of the stages that grow trees.

All work is queued on the caller's current stream, as CuPy's own is.
"""

from collections.abc import Callable

import numpy as np

from gpuboost.backends.adaboost import AdaBoostStages, AdaBoostState
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.adaboost import CudaAdaBoostStages, add_draws
from gpuboost.backends.cuda.binning import CudaBinning
from gpuboost.backends.cuda.class_stages import CudaClassStages
from gpuboost.backends.cuda.gbdt import CudaGbdtStages
from gpuboost.backends.cuda.linear import CudaLinear
from gpuboost.backends.cuda.objectives import CudaObjectives
from gpuboost.backends.cuda.predict import CudaPredicting
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.cuda.splitter import CudaExactSplitter
from gpuboost.backends.cuda.stages import CudaHistogramStages, CudaSweepStages
from gpuboost.backends.exact import ExactParams, Impurity
from gpuboost.backends.gbdt import GbdtStages, GbdtState
from gpuboost.backends.growing import ExactSplitter, Stages
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import AnyPage, Array, Columns, GrowParams, Page, SparsePage


class CudaBackend(CudaBinning, CudaObjectives, CudaPredicting, CudaLinear, Backend):
    def record(self, run: Callable[[], None]) -> Callable[[], None]:
        return runtime.record_graph(run)

    def exact_splitter(self, table: Array, params: ExactParams, list_length: int) -> ExactSplitter:
        return CudaExactSplitter(self._gpu, table, params, list_length)

    def class_stages(
        self, params: GrowParams, page: Page, columns: Columns, n_classes: int, impurity: Impurity
    ) -> Stages:
        return CudaClassStages(self._gpu, params, page, columns, n_classes, impurity)

    def stages(self, params: GrowParams, page: AnyPage, columns: Columns, n_stats: int) -> Stages:
        if isinstance(page, SparsePage):
            return CudaSweepStages(self._gpu, params, page)
        return CudaHistogramStages(self._gpu, params, page, columns, n_stats)

    def count_draws(self, keys: Array, n_draws: int, n_rows: int, ends: Array) -> Array:
        counts = self.zeros((len(keys), n_rows), np.int32)
        add_draws(self._gpu, keys, n_draws, ends, counts)
        return counts

    def repeat(self, values: np.ndarray, n_times: int) -> Array:
        out, shape = self.xp.empty((len(values), n_times)), self._gpu.shape_for(n_times, len(values))
        self._gpu.launch("gbdt.repeat_values", Variant(), shape, self.upload(values), out, *out.shape)
        return out

    def adaboost_stages(self, state: AdaBoostState) -> AdaBoostStages:
        return CudaAdaBoostStages(self, self._gpu, state)

    def gbdt_stages(self, state: GbdtState, max_nodes: int, first_round: int) -> GbdtStages:
        return CudaGbdtStages(self, self._gpu, state, max_nodes, first_round)


def check_device(ordinal: int) -> None:
    """Raise whatever goes wrong in compiling and running one of CuPy's kernels and one of ours."""
    with CudaBackend(ordinal, returns_memory=False) as backend:
        backend.download(backend.log(backend.zeros((1,), np.float64) + 1.0))
