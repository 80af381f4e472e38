"""The work between the trees of AdaBoost and gradient boosting, on the CPU."""

import numpy as np

from gpuboost.backends.cart_rounds import CartRounds
from gpuboost.backends.cpu import (
    binning,
    sampling,
)
from gpuboost.backends.cpu.team import Team


class CpuCartRounds(CartRounds):
    _team: Team

    def count_draws(self, keys: np.ndarray, n_draws: int, n_rows: int, ends: np.ndarray) -> np.ndarray:
        counts = np.zeros((len(keys), n_rows), np.int32)
        scratch = np.empty((self._team.size, 2, binning.BLOCK_ROWS), np.int64)
        self._team.run(sampling.count_draws, keys, n_draws, ends, counts, scratch)
        return counts
