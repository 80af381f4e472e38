"""A table that remembers its binned form."""

from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.backends.arrays import take_rows
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.batches import BatchTable, refuse_batches
from gpuboost.training.xgb.tree_params import TreeParams
from gpuboost.training.xgb.trees import Binned, Features, bin_table


class Source:
    """Values that will not change, so that binning them once serves many fits."""

    def __init__(self, values: Array, features: Features, reference: "Source | None" = None) -> None:
        """With a `reference`, the bins are those of that table."""
        self._values, self.features, self._reference = values, features, reference
        self.forget()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_binned": None, "_kept": None}

    def __len__(self) -> int:
        return len(self._values)

    @property
    def values(self) -> Array:
        return self._values

    @property
    def whole(self) -> Array:
        """The table that the rows are from. Asking for it copies nothing."""
        return self._values

    @property
    def n_unbinned(self) -> int:
        """How many values are still to be binned into the memory of the device."""
        is_stored = isinstance(self._values, BatchTable) and self._values.paging.storage
        return 0 if self._binned or is_stored else self._values.size

    def forget(self) -> None:
        """Release the binned form, which may be in a device's memory."""
        self._binned: tuple[tuple[Any, ...], Binned] | None = None
        self._kept: tuple[np.ndarray, Source] | None = None

    def binned(self, backend: Backend, params: TreeParams) -> Binned:
        key = (backend.name, params.tree_method.replace("auto", "hist"), params.max_bin)
        known = self._binned
        if known is None or known[0] != key:
            known = self._binned = None  # before its successor needs the memory
            if self._reference is None or params.tree_method == "exact":
                rows = bin_table(backend, self._values, self.features, params)
            else:
                rows = self.binned_like(backend, self._reference.binned(backend, params)).for_training(
                    backend
                )
            known = self._binned = (key, rows)
        return known[1]

    def binned_like(self, backend: Backend, other: Binned) -> Binned:
        """These rows in the bins of `other`."""
        known = self._binned
        if known is not None and known[1].bins is other.bins:
            return known[1]
        return other.like(backend, self._values)

    def part(self, rows: np.ndarray) -> "Source":
        """Some rows, which keep the bins of the whole."""
        refuse_batches(self._values, "cv or slice")
        return _Part(self, rows)

    def only(self, rows: np.ndarray) -> "Source":
        """Some rows, as if the others had never been there."""
        known = self._kept
        if known is None or not np.array_equal(known[0], rows):
            known = self._kept = (rows, Source(take_rows(self._values, rows), self.features, self._reference))
        return known[1]


class Prebinned(Source):
    """Rows of which only the bins are at hand."""

    def __init__(self, rows: Binned) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return self._rows.page.n_rows

    @property
    def n_unbinned(self) -> int:
        return 0

    def binned(self, backend: Backend, params: TreeParams) -> Binned:
        return self._rows

    def binned_like(self, backend: Backend, other: Binned) -> Binned:
        return self._rows


class _Part(Source):
    def __init__(self, parent: Source, rows: np.ndarray) -> None:
        self._values, self.features, self._parent, self._rows = parent.whole, parent.features, parent, rows

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def values(self) -> Array:
        return take_rows(self._values, self._rows)

    @property
    def n_unbinned(self) -> int:
        return self._parent.n_unbinned + self._values.size * len(self) // len(self._values)

    def forget(self) -> None:
        self._parent.forget()

    def binned(self, backend: Backend, params: TreeParams) -> Binned:
        return self._parent.binned(backend, params).take(backend, self._rows)

    def binned_like(self, backend: Backend, other: Binned) -> Binned:
        return self._parent.binned_like(backend, other).take(backend, self._rows)

    def part(self, rows: np.ndarray) -> Source:
        return _Part(self._parent, self._rows[rows])

    def only(self, rows: np.ndarray) -> Source:
        return self.part(rows)
