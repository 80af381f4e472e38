"""Launching kernels, and the shapes of the launches.

Long work is cut into short launches: a display's watchdog ends a kernel after about two seconds, and Ctrl-C
has to wait for all that is queued.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from gpuboost.backends.cuda import graphs, runtime
from gpuboost.backends.cuda.arguments import packer
from gpuboost.backends.cuda.source import Variant, kernel_parameters, kernel_source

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
    large_subtree_threads: int = 512  # more than a warp, and at most this
    staging_threads: int = 256  # in prediction; halved until their rows fit shared memory
    max_jobs: int = 2048
    short_column: int = 4096  # values that one block of the linear booster takes sooner than two launches
    chunk_bytes: int = 2**25  # of a host table, per copy


TUNING = Tuning()


class Shape(NamedTuple):
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int = 0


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
        grid, threads, shared_bytes = shape
        function, packers = _load(kernel, variant, self.ordinal, shared_bytes > 0)
        if len(arguments) != len(packers):
            raise TypeError(f"{kernel} takes {len(packers)} arguments, got {len(arguments)}")
        packed = tuple(map(operator.call, packers, arguments))
        if (recorded := graphs.recording.launches) is None:
            function(grid, (threads,), packed, shared_mem=shared_bytes)
        else:
            recorded.append(graphs.Launch(function, *shape, packed))


@cache
def _load(
    kernel: str, variant: Variant, ordinal: int, uses_shared_memory: bool
) -> tuple[Any, tuple[Callable[[Any], Any], ...]]:
    stage, name = kernel.split(".")
    source = kernel_source(stage, variant)
    packers = tuple(map(packer, kernel_parameters(source)[name]))
    return runtime.load_kernel(source, name, ordinal, uses_shared_memory), packers


def even_parts(n_items: int, most: int) -> list[range]:
    """The fewest runs of at most `most` items, or of one. None is much shorter than the others."""
    n_parts = max(1, -(-n_items // max(most, 1)))
    return [range(part * n_items // n_parts, (part + 1) * n_items // n_parts) for part in range(n_parts)]


@contextmanager
def short_queue() -> Iterator[None]:
    """Afterwards, wait for what was queued before. The device has the new work to go on with."""
    earlier = runtime.current_stream().record()
    yield
    earlier.synchronize()
