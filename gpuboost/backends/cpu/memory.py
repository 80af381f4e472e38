"""Arrays on the CPU. The backend's other parts build on this one."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.cpu.runtime.threads import ThreadPool
from gpuboost.backends.layout import Array
from gpuboost.backends.memory import Arrays, Budget


def _aligned(allocate: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that starts on a cache line, so that no row of a tile lies across two."""
    n_bytes = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    memory = allocate(n_bytes + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:n_bytes].view(dtype).reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: np.typing.DTypeLike) -> np.ndarray:
    return _aligned(np.zeros, shape, dtype)


class CpuArrays(Arrays):
    name = "cpu"
    xp = np
    is_asynchronous = False
    _pool: ThreadPool

    def budget(self) -> Budget:
        # Only the trees of a small table grow together: others would push each other out of the cache.
        return Budget(
            histogram_bytes=2**31,
            advance_bytes=2**28,
            row_list_bytes=2**18,
            max_jobs=2**15,
            sort_cells=2**17,
            store_bytes=74 * 2**20 * self._pool.size,
        )

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return aligned_zeros(shape, dtype)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return _aligned(np.empty, shape, dtype)

    def upload(self, array: Array) -> np.ndarray:
        return to_host(array)

    def download(self, array: np.ndarray, record: np.dtype | None = None) -> np.ndarray:
        return array.copy()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        if min(self._pool.size, len(items)) <= 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(self._pool.size) as executor:
            return list(executor.map(function, items))
