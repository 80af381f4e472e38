"""The work between the trees of forests, AdaBoost and gradient boosting, on the CPU."""

import numpy as np

from gpuboost.backends.adaboost import AdaBoost, AdaBoostStages
from gpuboost.backends.cart_rounds import CartRounds
from gpuboost.backends.cpu import binning, sampling
from gpuboost.backends.cpu.adaboost import CpuAdaBoostStages
from gpuboost.backends.cpu.gbdt import CpuGbdtStages
from gpuboost.backends.cpu.team import Team
from gpuboost.backends.gbdt import Gbdt, GbdtStages


class CpuCartRounds(CartRounds):
    _team: Team

    def count_draws(self, keys: np.ndarray, n_draws: int, n_rows: int, ends: np.ndarray) -> np.ndarray:
        counts = np.zeros((len(keys), n_rows), np.int32)
        scratch = np.empty((self._team.size, 2, binning.BLOCK_ROWS), np.int64)
        self._team.run(sampling.count_draws, keys, n_draws, ends, counts, scratch)
        return counts

    def repeat(self, values: np.ndarray, n_times: int) -> np.ndarray:
        return values[:, None].repeat(n_times, axis=1)

    def adaboost_stages(self, state: AdaBoost) -> AdaBoostStages:
        return CpuAdaBoostStages(self._team, state, self.count_draws)

    def gbdt_stages(self, state: Gbdt, max_nodes: int, first_round: int) -> GbdtStages:
        return CpuGbdtStages(self._team, state, first_round)
