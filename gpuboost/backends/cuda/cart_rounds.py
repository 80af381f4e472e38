"""The work between the trees of AdaBoost and gradient boosting, on a GPU."""

from types import ModuleType

import numpy as np

from gpuboost.backends.cart_rounds import CartRounds
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.layout import Array


class CudaCartRounds(CartRounds):
    _gpu: Gpu
    xp: ModuleType

    def count_draws(self, keys: Array, n_draws: int, n_rows: int, ends: Array) -> Array:
        counts, shape = self.xp.zeros((len(keys), n_rows), np.int32), self._gpu.shape_for(n_draws, len(keys))
        self._gpu.launch("sampling.count_draws", Variant(), shape, keys, n_draws, ends, counts, n_rows)
        return counts
