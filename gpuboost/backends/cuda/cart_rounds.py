"""The work between the trees of forests, AdaBoost and gradient boosting, on a GPU."""

import numpy as np

from gpuboost.backends.adaboost import AdaBoost, AdaBoostStages
from gpuboost.backends.cuda.adaboost import CudaAdaBoostStages, add_draws
from gpuboost.backends.cuda.gbdt import CudaGbdtStages
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.gbdt import Gbdt, GbdtStages
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array


class CudaCartRounds(Backend):
    _gpu: Gpu

    def count_draws(self, keys: Array, n_draws: int, n_rows: int, ends: Array) -> Array:
        counts = self.zeros((len(keys), n_rows), np.int32)
        add_draws(self._gpu, keys, n_draws, ends, counts)
        return counts

    def repeat(self, values: np.ndarray, n_times: int) -> Array:
        out, shape = self.xp.empty((len(values), n_times)), self._gpu.shape_for(n_times, len(values))
        self._gpu.launch("gbdt.repeat_values", Variant(), shape, self.upload(values), out, *out.shape)
        return out

    def adaboost_stages(self, state: AdaBoost) -> AdaBoostStages:
        return CudaAdaBoostStages(self, self._gpu, state)

    def gbdt_stages(self, state: Gbdt, max_nodes: int, first_round: int) -> GbdtStages:
        return CudaGbdtStages(self, self._gpu, state, max_nodes, first_round)
