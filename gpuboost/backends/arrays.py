"""Telling device arrays from host arrays, without importing CuPy for those who have none."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.backends.layout import Array

_DLPACK_CUDA = (2, 13)  # device memory and managed memory
_BLOCK_CELLS = 2**19
_BLOCK_ROWS = 2**12  # at least


@dataclass(frozen=True, eq=False)
class ColumnTable:
    """A frame's columns, standing in for a 2-D host array. Only the parts that are asked for become one."""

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


def _offers_dlpack_on_gpu(array: Any) -> bool:
    if hasattr(type(array), "__dlpack_device__"):
        with suppress(TypeError, ValueError, BufferError):  # Arrow has the method even where it cannot export
            return array.__dlpack_device__()[0] in _DLPACK_CUDA
    return False


def is_on_device(array: Any) -> bool:
    if type(array) is np.ndarray:
        return False
    return _offers_dlpack_on_gpu(array) or hasattr(array, "__cuda_array_interface__")


def detached(array: Any) -> Any:
    """PyTorch shares a tensor's memory only once it is cut loose from its gradients."""
    return array.detach() if getattr(array, "requires_grad", None) is True else array


def as_device_array(array: Any) -> Array:
    """Any library's device array as CuPy's, without a copy; or a host array, copied to the device."""
    from gpuboost.backends.cuda.runtime import as_cupy

    # PyTorch has the CUDA array interface too, but names no stream in it.
    return as_cupy(detached(array), _offers_dlpack_on_gpu(array))


def to_host(array: Any) -> Any:
    """A NumPy copy of a device array or a ColumnTable. Anything else stays as it is."""
    if type(array) is np.ndarray:
        return array
    if isinstance(array, ColumnTable):
        return array.copy()
    return as_device_array(array).get() if is_on_device(array) else detached(array)


def device_of(array: Array) -> AbstractContextManager[Any]:
    """Makes the GPU of a CuPy array the current one, as any operation on it needs."""
    return as_device_array(array).device if is_on_device(array) else nullcontext()


def take_rows(table: Array, rows: np.ndarray) -> Array:
    with device_of(table):
        return table[rows]


def placed_like(result: Array, source: Any) -> Array:
    """`result` on the GPU of `source` if that is on one and it can hold the type, else on the host."""
    if type(result) is type(source) is np.ndarray:
        return result
    if not is_on_device(source) or np.dtype(result.dtype).kind not in "biuf":
        return to_host(result)
    from gpuboost.backends.cuda.chunks import upload

    with device_of(source):
        return upload(result)
