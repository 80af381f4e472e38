"""Every call into CuPy: devices, memory, copies, compiling and graphs."""

import threading
import traceback
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpuboost.backends.cuda.graphs import Replay
from gpuboost.backends.cuda.source import COMPILE_OPTIONS
from gpuboost.backends.layout import Array

_PER_THREAD_STREAM = 2  # the one handle that means a different stream in each thread
_ALLOCATING_MODULES = ("cupy.cuda.memory", "cupy.cuda.thrust")  # of every array, and of a sort's workspace


class Properties(NamedTuple):
    name: str
    compute_capability: tuple[int, int]
    memory_bytes: int
    n_multiprocessors: int
    threads_per_multiprocessor: int
    shared_bytes_per_multiprocessor: int
    shared_bytes_per_block: int  # for a kernel that opts in


def array_module() -> ModuleType:
    return cupy


def count_devices() -> int:
    return cupy.cuda.runtime.getDeviceCount()


def current_device() -> int:
    return cupy.cuda.runtime.getDevice()


def stream_identity() -> tuple[int, int]:
    """Work that is queued under the same identity runs in order."""
    handle = cupy.cuda.get_current_stream().ptr
    return handle, threading.get_ident() if handle == _PER_THREAD_STREAM else 0


def synchronize() -> None:
    cupy.cuda.get_current_stream().synchronize()


def current_stream() -> Any:
    return cupy.cuda.get_current_stream()


def new_stream() -> Any:
    """A stream that waits for no other unless it is told to."""
    return cupy.cuda.Stream(non_blocking=True)


def using_device(ordinal: int) -> Any:
    return cupy.cuda.Device(ordinal)


def set_device(ordinal: int) -> None:
    cupy.cuda.runtime.setDevice(ordinal)


@cache
def properties(ordinal: int) -> Properties:
    found = cupy.cuda.runtime.getDeviceProperties(ordinal)
    return Properties(
        name=found["name"].decode(),
        compute_capability=(found["major"], found["minor"]),
        memory_bytes=found["totalGlobalMem"],
        n_multiprocessors=found["multiProcessorCount"],
        threads_per_multiprocessor=found["maxThreadsPerMultiProcessor"],
        shared_bytes_per_multiprocessor=found["sharedMemPerMultiprocessor"],
        shared_bytes_per_block=found["sharedMemPerBlockOptin"],
    )


def versions() -> dict[str, str]:
    return {"CuPy": cupy.__version__, "NVRTC": "{}.{}".format(*cupy.cuda.nvrtc.getVersion())}


def has_own_allocator() -> bool:
    """Whether arrays come from CuPy's default pool. Nothing tells what another, such as RMM's, has left."""
    return cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc


def free_bytes() -> int:
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    # Those who share a GPU set CUPY_GPU_MEMORY_LIMIT.
    return max(0, min(free, pool.get_limit() - pool.used_bytes())) if pool.get_limit() else free


def used_bytes() -> int:
    return cupy.get_default_memory_pool().used_bytes()


def unused_bytes() -> int:
    return cupy.get_default_memory_pool().free_bytes()


def return_unused_memory() -> None:
    cupy.get_default_memory_pool().free_all_blocks()


def return_pinned_memory() -> None:
    cupy.cuda.alloc_pinned_memory(0)  # only a request makes CuPy let go of the buffers of finished uploads
    cupy.get_default_pinned_memory_pool().free_all_blocks()


def is_cupy_array(array: Any) -> bool:
    return isinstance(array, cupy.ndarray)


def as_cupy(array: Any, by_dlpack: bool = False) -> Array:
    """`array` as a CuPy array. The current stream waits for the work that its library has queued on it."""
    if is_cupy_array(array):
        return array
    return cupy.from_dlpack(array) if by_dlpack else cupy.asarray(array)


def on_current_device(array: Array) -> Array:
    """A small host array or any CuPy array on the current device, copied only if it must be."""
    if not is_cupy_array(array) or array.data.device_id == current_device():
        return cupy.asarray(array)
    # CuPy queues the copy on this device's stream, which knows nothing of the other's.
    with array.device:
        array = array if array.flags.f_contiguous else cupy.ascontiguousarray(array)
        synchronize()
    copy = cupy.asarray(array)
    synchronize()  # before the other device may reuse the source
    return copy


def is_out_of_memory(error: BaseException | None) -> bool:
    """A sort and other allocators raise a plain MemoryError, so only its origin tells it from the host's."""
    return isinstance(error, MemoryError) and any(
        frame.f_globals.get("__name__") in _ALLOCATING_MODULES
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def refused_bytes(error: BaseException | None) -> int | None:
    """The size of the allocation that failed, if `error` tells it."""
    return error.__reduce__()[1][0] if isinstance(error, cupy.cuda.memory.OutOfMemoryError) else None


def pinned_array(size: int, dtype: np.dtype) -> np.ndarray:
    """Host memory that the device can copy from while the host does something else."""
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(size * dtype.itemsize), dtype, size)


def unpooled_pinned_array(size: int, dtype: np.dtype) -> np.ndarray:
    """For much memory: CuPy's pool rounds a size up to a power of two, and keeps the block."""
    memory = cupy.cuda.PinnedMemory(size * dtype.itemsize)
    return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), dtype, size)


def start_copy(target: Array, source: np.ndarray) -> Any:
    """Queue a copy from pinned memory. `source` is in use until the returned event is synchronised."""
    stream = cupy.cuda.get_current_stream()
    target.set(source, stream=stream)
    return stream.record()


@cache
def _module(source: str, ordinal: int) -> Any:
    return cupy.RawModule(code=source, options=COMPILE_OPTIONS)


def load_kernel(source: str, name: str, ordinal: int, uses_shared_memory: bool) -> Any:
    """A kernel for the current device, which must be `ordinal`."""
    kernel = _module(source, ordinal).get_function(name)
    if uses_shared_memory:  # all that the kernel's own variables leave
        kernel.max_dynamic_shared_size_bytes = (
            properties(ordinal).shared_bytes_per_block - kernel.shared_size_bytes
        )
    return kernel


def record_graph(launch_all: Callable[[], None]) -> Callable[[], None]:
    """Note the launches of `launch_all` unrun. The result replays them on the current stream.

    It must queue nothing but `Gpu.launch` calls, and their arrays must outlive the result's last use.
    """
    return Replay(launch_all, _capture)


def _capture(launch_all: Callable[[], None]) -> Callable[[], None]:
    with new_stream() as stream:
        stream.begin_capture()
        try:
            launch_all()
        finally:
            graph = stream.end_capture()
    return graph.launch
