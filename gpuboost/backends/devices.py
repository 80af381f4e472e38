"""Choosing the device that a call runs on. Numba or CuPy is imported only once a call needs it."""

import ctypes
import os
import re
import sys
from functools import cache
from importlib import metadata
from types import ModuleType

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.known_answer import gives_known_answer
from gpuboost.backends.layout import Array
from gpuboost.backends.tables import SparseTable
from gpuboost.warnings import warn_caller

_DEVICE_NAME = re.compile(r"auto|cpu|(?:cuda|gpu)(?::(?P<ordinal>\d+))?")
_TAKEN = re.compile("out of memory|busy or unavailable")  # the runtime's and the driver's words
# Before 14.2. Nothing enforces the lower bound on a source tree, and 14.0 sorts wrongly when memory is short.
_OLD_CUPY = re.compile(r"(\d|1[0-3]|14\.[01])\.")
_TINY_CELLS = 2**15  # docs/devices.md gives the reasons

WRONG_ANSWER = (
    "the GPU got a small fit with a known answer wrong. Please report that, with the output of "
    "`python -m gpuboost`."
)
_JIT_IS_OFF = (
    "NUMBA_DISABLE_JIT is set, and gpuboost's CPU loops run only when compiled. Unset it, or set it to 0, "
    "before Python starts."
)


class DeviceUnavailableError(RuntimeError):
    """The device that was asked for cannot be used."""


@cache
def driver_version() -> tuple[int, int] | None:
    """The newest CUDA version that the NVIDIA driver supports, or None if there is no driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def cuda_obstacle(ordinal: int | None) -> str | None:
    """Why a GPU (None is the current one) cannot be used and what would help, or None if it can."""
    try:
        if obstacle := _lasting_obstacle(None):
            return obstacle
        from gpuboost.backends.cuda.runtime import current_device

        return _lasting_obstacle(current_device() if ordinal is None else ordinal)
    except DeviceUnavailableError as error:
        return str(error)


@cache
def _lasting_obstacle(ordinal: int | None) -> str | None:
    """That of one GPU, or with None of all. One that may pass is raised, so that it is not remembered."""
    version = driver_version()
    if version is None:
        return "no NVIDIA driver was found. Install one, or start the container with `--gpus all`."
    if version[0] < 12:
        return (
            f"the NVIDIA driver supports CUDA {version[0]}.{version[1]}. Update it to one for CUDA 12 or 13."
        )
    remedy = f'pip install "cupy-cuda{min(version[0], 13)}x[ctk]"'
    try:
        from gpuboost.backends.cuda.backend import check_device
        from gpuboost.backends.cuda.runtime import count_devices, current_device, versions
    except Exception as error:  # a broken CuPy can raise anything at import
        return f"CuPy cannot be imported ({type(error).__name__}: {error}). Run: {remedy}"
    try:
        if _OLD_CUPY.match(cupy_version := versions()["CuPy"]):
            return f"CuPy {cupy_version} is too old. Run: {remedy} --upgrade"
        if ordinal is None:
            current_device()  # fails if none is visible, or after a fork
            return None
        if ordinal >= count_devices():
            return f"only {count_devices()} GPU(s) are visible, numbered from 0."
        check_device(ordinal)
        with _cuda_backend(ordinal, returns_memory=False) as backend:
            return None if gives_known_answer(backend) else WRONG_ANSWER
    except Exception as error:
        if isinstance(error, MemoryError) or _TAKEN.search(str(error)):
            raise DeviceUnavailableError(
                "the GPU is full or in exclusive use. `nvidia-smi` lists the processes that hold it."
            ) from error
        return (
            f"CuPy cannot run a kernel ({type(error).__name__}: {error}). Check that `nvidia-smi` lists a "
            "GPU, that CUDA_VISIBLE_DEVICES does not hide it, and that this process was not forked from one "
            f"that had used CUDA. The CuPy for this driver is: {remedy}"
        )


if sys.platform != "win32":  # CUDA does not survive a fork, so a child must find out for itself
    os.register_at_fork(after_in_child=_lasting_obstacle.cache_clear)


@cache
def _warn_once(obstacle: str) -> None:
    message = f"gpuboost is running on the CPU because {obstacle}\nPass device='cpu' to silence this warning."
    warn_caller(message, RuntimeWarning)


def _parse(device: str | None) -> tuple[str, int | None]:
    """The kind of device ("auto", "cpu" or "cuda"), and the GPU's number if one is named."""
    if device == "cpu":
        return device, None
    source = "device"
    if device is None or device == "auto":
        source, device = "GPUBOOST_DEVICE", os.environ.get("GPUBOOST_DEVICE") or "auto"
    match = _DEVICE_NAME.fullmatch(device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f"{source} must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {device!r}.")
    ordinal = None if match["ordinal"] is None else int(match["ordinal"])
    return (device if device in ("auto", "cpu") else "cuda"), ordinal


@cache
def _is_jit_off() -> bool:
    from numba import config

    return bool(config.DISABLE_JIT)


@cache
def _cpu() -> ModuleType:
    """An import statement in each call would slow the prediction of one row."""
    if _is_jit_off():
        raise DeviceUnavailableError(f"The CPU cannot be used because {_JIT_IS_OFF}")
    from gpuboost.backends.cpu import backend

    return backend


def _cuda_backend(ordinal: int | None, returns_memory: bool, has_device_input: bool = False) -> Backend:
    from gpuboost.backends.cuda.backend import CudaBackend

    return CudaBackend(ordinal, returns_memory, has_device_input)


def _is_quicker_on_cpu(table: Array, is_cart: bool) -> bool:
    """Whether a fit would be over before a GPU had been started. Compiling its loops takes longer still."""
    if not isinstance(table, np.ndarray | SparseTable) or table.size > _TINY_CELLS or _is_jit_off():
        return False
    return _cpu().has_compiled_loops(is_cart, isinstance(table, SparseTable))


def open_backend(
    device: str | None, n_jobs: int | None, n_cells: int, table: Array = None, is_cart: bool = False
) -> Backend:
    """The backend for training work on `n_cells` values. Only "auto" falls back to the CPU.

    Give the `table` if the model is the same on both devices, and "auto" keeps a tiny one on the CPU.
    """
    kind, ordinal = _parse(device)
    if kind == "cuda" or (kind == "auto" and not _is_quicker_on_cpu(table, is_cart)):
        obstacle = cuda_obstacle(ordinal)
        if obstacle is None:
            return _cuda_backend(ordinal, returns_memory=True)
        if kind == "cuda":
            name = kind if ordinal is None else f"{kind}:{ordinal}"
            raise DeviceUnavailableError(f"device={name!r} cannot be used because {obstacle}")
        if driver_version() is not None and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
            _warn_once(obstacle)
    return _cpu().CpuBackend(n_jobs, n_cells)


def open_prediction_backend(
    device: str | None, n_jobs: int | None, n_cells: int, is_small: bool, has_device_input: bool
) -> Backend:
    """The backend to predict on. A model predicts anywhere, so a missing GPU is no error here."""
    kind, ordinal = _parse(device)
    if kind == "cuda" or (kind == "auto" and (has_device_input or not is_small or _is_jit_off())):
        obstacle = cuda_obstacle(ordinal)
        if obstacle is None:
            return _cuda_backend(ordinal, returns_memory=False, has_device_input=has_device_input)
        if obstacle == WRONG_ANSWER:
            _warn_once(obstacle)
    return _cpu().backend_to_predict(n_jobs, n_cells)


def describe_backends() -> dict[str, str]:
    """The versions and devices that the backends find, in words."""
    cpu = f"not usable: {_JIT_IS_OFF}" if _is_jit_off() else f"{_cpu().count_threads(None)} thread(s)"
    lines = {"Numba": metadata.version("numba"), "cpu": cpu}
    if version := driver_version():
        lines["NVIDIA driver"] = "for CUDA {}.{}".format(*version)
    if obstacle := cuda_obstacle(None):
        lines["cuda"] = f"not usable: {obstacle}"
        if obstacle != WRONG_ANSWER:  # whose report needs the card and the compiler
            return lines

    from gpuboost.backends.cuda import runtime

    lines |= runtime.versions()
    for ordinal in range(runtime.count_devices()):
        gpu = runtime.properties(ordinal)
        capability = "{}.{}".format(*gpu.compute_capability)
        lines[f"cuda:{ordinal}"] = f"{gpu.name}, {gpu.memory_bytes / 2**30:.1f} GiB, capability {capability}"
    return lines
