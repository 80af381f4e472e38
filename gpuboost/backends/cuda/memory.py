"""Holding a GPU for a call: its memory, and copies to and from it. The other parts build on this one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from gpuboost.backends.cuda import chunks, paging, pools, resident, runtime
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.layout import Array, Page
from gpuboost.backends.memory import Arrays, Budget, DeviceMemoryError, format_bytes

_ASSUMED_FREE_SHARE = 1 / 4  # of a device, when another allocator's pool may hold what the driver lacks


class CudaArrays(Arrays):
    is_asynchronous = True
    n_host_threads = 4

    def __init__(self, ordinal: int | None, returns_memory: bool, has_device_input: bool = False) -> None:
        """`returns_memory` is for a fit: what CuPy's pool holds unused afterwards goes back to the device.

        `has_device_input` is for predicting rows that are on a GPU. Only then may a model's copy stay there.
        """
        self._gpu = Gpu(runtime.current_device() if ordinal is None else ordinal)
        self.name, self.xp = f"cuda:{self._gpu.ordinal}", runtime.array_module()
        self._returns_memory, self._on_exit = returns_memory, ExitStack()
        self._has_device_input = has_device_input
        self._model_copies: dict[int, tuple[np.ndarray, Array]] = {}
        self._expected_bytes, self._remedy = 0, "Pass fewer rows at a time"

    def __enter__(self) -> Self:
        self._on_exit.enter_context(runtime.using_device(self._gpu.ordinal))
        self._may_keep_memory = pools.POOLS.begin_call()
        self._on_exit.callback(self._end_call)
        if self._returns_memory:
            resident.forget()  # a fit may need the room
        if self._has_device_input:
            # The rows' own library knows nothing of this stream, and may reuse them once the call returns.
            self._on_exit.callback(runtime.synchronize)
        self._on_exit.callback(self._model_copies.clear)
        self._used_before = runtime.used_bytes()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        with self._on_exit:
            is_short, refused = runtime.is_out_of_memory(error), runtime.refused_bytes(error)
            in_use = self._used_bytes() if is_short else 0
            if isinstance(error, KeyboardInterrupt | MemoryError):
                self._may_keep_memory = False
                # A notebook keeps the last exception, and with it every array of the calls that it ended.
                # All links are cut, since a generator's `with` block holds the traceback from further on.
                while trace is not None:
                    trace.tb_next, trace = None, trace.tb_next
            if is_short:
                needed = None if refused is None else max(self._expected_bytes, in_use + refused)
                raise self._shortage(f"at least {format_bytes(needed)} of" if needed else "more") from error

    def _end_call(self) -> None:
        pools.POOLS.end_call(self._gpu.ordinal, self._returns_memory, self._may_keep_memory)

    def require_memory(self, n_bytes: int, remedy: str) -> None:
        self._expected_bytes, self._remedy = self._used_bytes() + n_bytes, remedy
        if runtime.has_own_allocator() and n_bytes > runtime.free_bytes():
            raise self._shortage(f"about {format_bytes(self._expected_bytes)} of")

    def _used_bytes(self) -> int:
        return max(0, runtime.used_bytes() - self._used_before)

    def _shortage(self, how_much: str) -> DeviceMemoryError:
        free, whole = runtime.free_bytes() + self._used_bytes(), self._gpu.properties.memory_bytes
        supply = f"which has {format_bytes(free)} free of {format_bytes(whole)}"
        if not runtime.has_own_allocator():
            supply = "where the allocator that CuPy was given has run out"
        return DeviceMemoryError(
            f"This needs {how_much} memory on {self.name}, {supply}. {self._remedy}, free some of that "
            "memory, or pass device='cpu', which gives the same result."
        )

    def budget(self) -> Budget:
        free = runtime.free_bytes()
        if not runtime.has_own_allocator():
            free = max(free, int(_ASSUMED_FREE_SHARE * self._gpu.properties.memory_bytes))
        # Sorting takes about a hundred bytes of temporary arrays per cell.
        return Budget(
            free // 4,
            free // 4,
            free // 4,
            self._gpu.tuning.max_jobs,
            sort_cells=min(free // 256, 2**24),
            store_bytes=free // 3,
        )

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.xp.zeros(*_without_records(shape, dtype))

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(*_without_records(shape, dtype))

    def upload(self, array: Array) -> Array:
        return chunks.upload(array[..., None].view(np.uint8) if array.dtype.names else array)

    def download(self, array: Array, record: np.dtype | None = None) -> np.ndarray:
        return array.get() if record is None else array.get().view(record)[..., 0]

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [function(item) for item in items]

    def pinned_copy(self, array: Array) -> np.ndarray:
        return paging.pinned_copy(array)

    def stream_pages(
        self, stored: Iterator[np.ndarray], outlines: Sequence[Page], features: np.ndarray | None
    ) -> Iterator[Page]:
        return paging.stream_pages(stored, outlines, features)


def _without_records(shape: tuple[int, ...], dtype: Any) -> tuple[tuple[int, ...], Any]:
    """CuPy has no records, so each is a row of bytes."""
    return ((*shape, dtype.itemsize), np.uint8) if np.dtype(dtype).names else (shape, dtype)
