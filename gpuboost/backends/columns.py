"""A table whose columns lie apart, as a data frame's do."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

_BLOCK_CELLS = 2**19
_BLOCK_ROWS = 2**12  # at least


@dataclass(frozen=True, eq=False)
class ColumnTable:
    """Stands in for a 2-D array on the host. Only the parts that are asked for become one."""

    columns: list[np.ndarray]  # each float32 or float64
    dtype: np.dtype  # which holds all their values

    shape = property(lambda self: (len(self), len(self.columns)))
    size = property(lambda self: len(self) * len(self.columns))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    strides = property(lambda self: (self.itemsize, len(self) * self.itemsize))

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, features = key if isinstance(key, tuple) else (key, slice(None))
        places = np.arange(len(self.columns))[features]
        if places.ndim == 0:
            return self.columns[places][rows].astype(self.dtype, copy=False)
        part = np.empty((len(self.columns[0][rows]), len(places)), self.dtype, order="F")
        for column, place in zip(part.T, places, strict=True):
            column[:] = self.columns[place][rows]
        return part

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.copy().astype(dtype or self.dtype, copy=False)

    def copy(self) -> np.ndarray:
        return self[:]

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows that are small enough to stay in the cache, but long enough to share among threads."""
        n_rows = max(_BLOCK_CELLS // len(self.columns), _BLOCK_ROWS)
        for first in range(0, len(self), n_rows):
            rows = slice(first, min(first + n_rows, len(self)))
            yield rows, self[rows]
