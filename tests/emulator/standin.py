"""The part of CuPy's namespace that gpuboost may use. test_emulator.py checks it against the real one."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from tests.emulator import arrays
from tests.emulator.arrays import expression, inexact, ndarray, new_array, operation, unwrap, uploaded
from tests.emulator.device import DeviceFault, OutOfMemoryError
from tests.emulator.kernels import RawModule
from tests.emulator.streams import Stream


def make_cupy(device):
    def empty(shape, dtype=float):
        return arrays.empty(device, shape, dtype)

    def zeros(shape, dtype=float):
        return new_array(device, np.zeros(shape, dtype))

    def ones(shape, dtype=float):
        return new_array(device, np.ones(shape, dtype), ("fill", np.dtype(dtype).name))

    def arange(start, stop=None, step=1):
        return new_array(device, np.arange(start, stop, step), ("arange", "int64"))

    def asarray(a):
        if isinstance(a, ndarray):
            if a._ordinal != device.current and a._ordinal in device.busy_gpus:
                raise DeviceFault("a copy from another GPU does not wait for the work on that one")
            return a if a._ordinal == device.current else new_array(device, a._memory, keeps_order=True)
        if hasattr(a, "__cuda_array_interface__"):
            return asarray(a.array)  # of the tests' stand-ins for other libraries
        return uploaded(device, np.asarray(a))

    def from_dlpack(array):
        return array.__dlpack__(stream=device.stream)

    def ascontiguousarray(a):
        return a if unwrap(a).flags.c_contiguous else a.copy()

    def cumsum(a, *, out):
        device.note_operation(expression("scan", out))
        unwrap(out)[...] = inexact(np.cumsum(unwrap(a), dtype=out.dtype))
        return out

    def concatenate(tup, axis=0):
        result = np.concatenate([unwrap(part) for part in tup], axis)
        return new_array(device, result, expression("concatenate", result))

    def flatnonzero(a):
        device.note_operation(("scan", "bool"))
        device.synchronize()  # for the length of the result
        return operation(np.flatnonzero)(a)

    def bincount(x, weights=None, minlength=None):
        if bool((x < 0).any()) or int(x.max()) < 0:  # CuPy waits for both
            raise ValueError("The first argument of bincount must be non-negative")
        counts = np.bincount(unwrap(x), unwrap(weights), minlength or 0)
        # A device adds in any order, which only whole numbers survive.
        is_exact = weights is None or (
            (unwrap(weights) % 1 == 0).all() and abs(unwrap(weights)).sum() < 2**53
        )
        return new_array(device, counts if is_exact else inexact(counts), expression("bincount", x, weights))

    def searchsorted(a, v, side="left"):
        return operation(np.searchsorted)(a, v, side)

    pool = SimpleNamespace(
        malloc=lambda size: device.allocate(size),
        free_bytes=lambda: device.pooled_bytes,
        used_bytes=lambda: 0 if device.foreign_pool_bytes else device.used_bytes,
        get_limit=lambda: 0,
        free_all_blocks=device.free_all_blocks,
    )
    return SimpleNamespace(
        __version__="emulated",
        ndarray=ndarray,
        RawModule=partial(RawModule, device),
        get_default_memory_pool=lambda: pool,
        get_default_pinned_memory_pool=lambda: SimpleNamespace(free_all_blocks=device.pinned.free_all_blocks),
        cuda=_make_cuda(device, pool),
        **{
            f.__name__: f
            for f in (
                empty,
                zeros,
                ones,
                arange,
                asarray,
                from_dlpack,
                ascontiguousarray,
                cumsum,
                bincount,
                concatenate,
                flatnonzero,
                searchsorted,
            )
        },
        **{name: operation(getattr(np, name)) for name in ("where", "minimum", "maximum", "rint", "sqrt")},
        **{name: operation(getattr(np, name), inexact) for name in ("log", "exp")},
    )


def _make_cuda(gpu, pool):
    def getDeviceProperties(device):
        if not 0 <= device < gpu.n_gpus:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        return {
            "name": b"Emulated GPU",
            "major": 7,
            "minor": 5,
            "totalGlobalMem": gpu.memory_bytes,
            "multiProcessorCount": gpu.n_multiprocessors,
            "maxThreadsPerMultiProcessor": gpu.threads_per_multiprocessor,
            "sharedMemPerMultiprocessor": gpu.shared_bytes,
            "sharedMemPerBlockOptin": gpu.shared_bytes,
        }

    return SimpleNamespace(
        Device=lambda device: gpu.using(device),
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        Stream=partial(Stream, gpu),
        get_current_stream=lambda: gpu.stream or Stream(gpu, null=True),
        get_allocator=lambda: gpu.allocate if gpu.foreign_pool_bytes else pool.malloc,
        alloc_pinned_memory=gpu.pinned.allocate,
        PinnedMemory=lambda size: bytearray(size),
        PinnedMemoryPointer=lambda mem, offset: memoryview(mem)[offset:],
        nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
        runtime=SimpleNamespace(
            getDeviceCount=lambda: gpu.n_gpus,
            getDevice=lambda: gpu.current,
            setDevice=lambda device: setattr(gpu, "current", device),
            getDeviceProperties=getDeviceProperties,
            memGetInfo=lambda: (max(gpu.driver_free_bytes, 0), gpu.memory_bytes),
        ),
    )
