"""Launching kernels. CuPy checks no argument, so each is checked here against its C declaration."""

import operator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.source import Declaration, Variant, kernel_parameters, kernel_source
from gpuboost.backends.layout import Array

WARP = 32
MAX_GRID_Y = 65535


class Tuning(NamedTuple):
    """Launch shapes and limits. None of them can change a model."""

    block_threads: int = 256
    grid_waves: int = 1  # the most times that a striding kernel's grid fills the device
    histogram_threads: int = 512  # a multiple of 128; doubled if only one block fits a multiprocessor
    histogram_waves: int = 1  # all blocks get the same work, so one should be best
    wide_histogram_waves: int = 4  # where tiles are too many to fill one wave evenly
    job_overhead: int = 512  # the fields of HistogramShape in kernels/histogram.cu
    min_share: int = 1024
    max_direct_rows: int = 64
    large_twig_threads: int = 512  # more than a warp, and at most this
    staging_threads: int = 256  # in prediction; halved until their rows fit shared memory
    max_jobs: int = 2048
    short_column: int = 4096  # values that one block of the linear booster takes sooner than two launches
    chunk_bytes: int = 2**25  # of a host table, per copy


TUNING = Tuning()


class Shape(NamedTuple):
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int = 0


class Strided(NamedTuple):
    """An array that need not be contiguous, because the kernel is also told its strides."""

    array: Array


class Gpu:
    """Launches kernels on one device, which must be the current one."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.properties, self.tuning = ordinal, runtime.properties(ordinal), TUNING

    def shape_for(self, n_items: int, n_layers: int = 1) -> Shape:
        """A thread per item, or a full device if that is fewer. Kernels stride over what is left."""
        threads, device = self.tuning.block_threads, self.properties
        n_layers = min(n_layers, MAX_GRID_Y)
        full = (
            self.tuning.grid_waves * device.n_multiprocessors * device.threads_per_multiprocessor // threads
        )
        return Shape((max(1, min(-(-n_items // threads), -(-full // n_layers))), n_layers), threads)

    def launch(self, kernel: str, variant: Variant, shape: Shape, *arguments: Any) -> None:
        """Queue `kernel`, named as "file.function", on the current stream."""
        function, parameters = _load(kernel, variant, self.ordinal, shape.shared_bytes > 0)
        packed: list[Any] = []
        for parameter, argument in zip(parameters, arguments, strict=True):
            value = _pack(parameter, argument)
            if parameter.is_pointer:
                packed.append(np.uintp(value))
            else:
                packed.append(
                    np.array([value], parameter.dtype) if parameter.fields else parameter.dtype.type(value)
                )
        function(shape.grid, (shape.threads,), tuple(packed), shared_mem=shape.shared_bytes)


@cache
def _load(
    kernel: str, variant: Variant, ordinal: int, uses_shared_memory: bool
) -> tuple[Any, tuple[Declaration, ...]]:
    stage, name = kernel.split(".")
    source = kernel_source(stage, variant)
    return runtime.load_kernel(source, name, ordinal, uses_shared_memory), kernel_parameters(source)[name]


def _pack(declaration: Declaration, value: Any) -> Any:
    """An address, a number, or a tuple of those. NumPy refuses an integer that its field cannot hold."""
    if declaration.is_pointer:
        return _address(declaration, value)
    if declaration.fields:
        return tuple(_pack(field, getattr(value, field.name)) for field in declaration.fields)
    return {"f": float, "b": bool}.get(declaration.dtype.kind, operator.index)(value)


def _address(declaration: Declaration, value: Any) -> int:
    array = value.array if isinstance(value, Strided) else value
    if not runtime.is_cupy_array(array):
        raise TypeError(f"Kernel argument {declaration.name} must be a device array, got {type(array)}")
    if declaration.fields:  # CuPy has no records, so each is a row of bytes
        has_right_type = array.dtype == np.uint8 and array.shape[-1] == declaration.dtype.itemsize
    else:
        has_right_type = array.dtype == declaration.dtype
    if not has_right_type or not (array.flags.c_contiguous or isinstance(value, Strided)):
        raise TypeError(
            f"Kernel argument {declaration.name} must be a contiguous array of {declaration.dtype}"
        )
    return array.data.ptr if array.size else 0
