"""The kinds of table, and what a caller can ask of each without knowing which it has.

A table's values travel bare: a 2-D array on the host or the device, a ColumnTable that stands in for one,
a SparseTable, or the BatchTable of data/batches.py. `kind_of` gives them all the same methods.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array, csr_array

from gpuboost.backends.arrays import device_of, to_host
from gpuboost.backends.communicator import ALONE, Communicator
from gpuboost.backends.layout import Array

Compute = Callable[[Array, np.ndarray | None], Array]  # of some rows' values, and their base margins


class TableKind:
    """What holds for a table that is all in this process's memory."""

    is_sparse = is_batched = False
    comm: Communicator = ALONE
    values: Any  # bare

    @property
    def n_whole_rows(self) -> int:
        """Those of all workers."""
        return len(self.values)

    def by_batch(self, compute: Compute, margins: np.ndarray | None = None, join: Any = None) -> Array:
        """`compute` of all rows. For batches, `join` of their results, by default end to end on the host."""
        return compute(self.values, margins)

    def whole(self, purpose: str) -> "DenseTable | SparseTable":
        """Refuses a table that is read in batches, which does not work with `purpose`."""
        return self  # type: ignore[return-value]

    def sample(self, rows: np.ndarray | None) -> tuple[Array, np.ndarray | None]:
        """Values that hold these `rows` of the whole table, and where they do. None stands for all."""
        return self.values, rows


class DenseTable(TableKind):
    def __init__(self, values: Array) -> None:
        self.values = self.matrix = values

    def copy(self) -> Array:
        with device_of(self.values):
            return self.values.astype(self.values.dtype)  # in the same layout, which is quickest

    def dense_columns(self, features: Any) -> Array:
        """(n_rows, len(features)), where the table is."""
        with device_of(self.values):
            return self.values[:, features]

    def to_dense(self) -> Array:
        return self.values

    def to_sparse(self) -> "SparseTable":
        return SparseTable(csr_array(to_host(self.values)))

    def entries(self) -> coo_array:
        """All that is stored, zeros and NaNs too."""
        shape = self.values.shape
        return coo_array((to_host(self.values).ravel(), tuple(np.indices(shape).reshape(2, -1))), shape)

    def select_columns(self, places: list[int] | None, absent_is_missing: bool) -> Array:
        """The values themselves, if nothing changes."""
        return self.values if places is None else self.dense_columns(np.array(places))


@dataclass(frozen=True)
class SparseTable(TableKind):
    """Stands in for a 2-D array on the host, as far as its size and a choice of its rows go."""

    matrix: csr_array  # float32 or float64; each row's columns ascend, and none is stored twice
    absent: float = 0.0  # what an entry that is not stored means: 0 or NaN. A stored NaN is missing.

    is_sparse = True
    values = property(lambda self: self)
    shape = property(lambda self: self.matrix.shape)
    dtype = property(lambda self: self.matrix.dtype)
    size = property(lambda self: self.matrix.nnz)  # the stored entries, which are what the work follows

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, matrix=self.matrix[rows])

    def copy(self) -> Self:
        return replace(self, matrix=self.matrix.copy())

    def dense_columns(self, features: Any) -> np.ndarray:
        return replace(self, matrix=self.matrix[:, features]).to_dense()

    def to_dense(self) -> np.ndarray:
        if self.absent == 0:
            return self.matrix.toarray()
        dense, entries = np.full(self.shape, self.absent, self.dtype), self.entries()
        dense[entries.row, entries.col] = entries.data
        return dense

    def to_sparse(self) -> Self:
        return self

    def entries(self) -> coo_array:
        return self.matrix.tocoo()

    def select_columns(self, places: list[int] | None, absent_is_missing: bool) -> Self:
        table = self if places is None else replace(self, matrix=self.matrix[:, places].sorted_indices())
        return replace(table, absent=np.nan) if absent_is_missing and self.absent == 0 else table


def kind_of(values: Array) -> Any:
    """A DenseTable, a SparseTable or a BatchTable."""
    return values if isinstance(values, TableKind) else DenseTable(values)
