"""Rows with their labels."""

from typing import NamedTuple, Self

import numpy as np

from gpuboost.backends.layout import Array


class Dataset(NamedTuple):
    table: Array  # (n_rows, n_features), on the host or the device
    labels: np.ndarray  # float64; a class is its index
    weights: np.ndarray | None

    def without_weightless_rows(self) -> Self:
        if self.weights is None or self.weights.all():
            return self
        kept = np.flatnonzero(self.weights)
        return type(self)(self.table[kept], self.labels[kept], self.weights[kept])
