"""A table that stores only some of its values."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array


@dataclass(frozen=True)
class SparseTable:
    """Stands in for a 2-D array on the host, as far as its size and a choice of its rows go."""

    matrix: csr_array  # float32 or float64; each row's columns ascend, and none is stored twice
    absent: float = 0.0  # what an entry that is not stored means: 0 or NaN. A stored NaN is missing.

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    @property
    def size(self) -> int:
        """The stored entries, which are what the work follows."""
        return self.matrix.nnz

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, matrix=self.matrix[rows])
