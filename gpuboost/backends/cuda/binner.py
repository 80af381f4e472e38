"""Choosing cuts and binning a table, on a GPU."""

from types import ModuleType

import numpy as np

from gpuboost.backends.binning import Binning
from gpuboost.backends.cuda import (
    binning,
    histogram,
    runtime,
)
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.cuts import cut_sorted
from gpuboost.backends.keys import to_keys
from gpuboost.backends.layout import Array, Page


class CudaBinning(Binning):
    _gpu: Gpu
    xp: ModuleType

    def tile_width(self, n_features: int, max_bins: int, n_stats: int) -> int:
        return histogram.tile_width(self._gpu, n_features, max_bins, n_stats)

    def sort_columns(self, table: Array, features: np.ndarray, masses: Array | None) -> tuple[Array, Array]:
        is_run = features[-1] - features[0] + 1 == len(features)
        columns = (
            table[:, int(features[0]) : int(features[-1]) + 1] if is_run else table[:, features.tolist()]
        )
        keys = to_keys(runtime.on_current_device(columns).T, self.xp)
        sorted_masses = None if masses is None else masses[keys.argsort()]
        keys.sort(axis=1)
        return keys, sorted_masses

    def cut_sorted(self, keys: Array, masses: Array | None, n_bins: int) -> tuple[np.ndarray, ...]:
        return tuple(part.get() for part in cut_sorted(self.xp, keys, masses, n_bins))

    def fill_page(self, page: Page, table: Array, cuts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return binning.fill_page(self._gpu, page, table, cuts, offsets)
