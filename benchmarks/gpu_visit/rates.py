"""What the GPU can do at best."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.gpu_visit.clock import Clock
from gpuboost.backends.cuda import runtime

SOURCE = Path(__file__).with_name("rates.cu")
_THREADS, _REPEATS, _WAVES = 512, 5, 4


class Rates(NamedTuple):
    bytes_per_second: float  # read plus written, in device memory
    shared_atomics_per_second: float
    launch_seconds: float  # of a kernel with nothing to do

    def describe(self) -> str:
        return (
            f"Copying moves {self.bytes_per_second / 1e9:,.0f} GB/s. Shared atomics run at "
            f"{self.shared_atomics_per_second / 1e9:,.0f} G/s. An empty kernel takes "
            f"{1e6 * self.launch_seconds:.1f} µs.\n"
        )


def measure_rates(clock: Clock, n_bytes: int = 2**29, n_adds: int = 4096) -> Rates:
    """`n_bytes` must be far more than the cache holds."""
    ordinal, xp = runtime.current_device(), runtime.array_module()

    def least_seconds(name: str, n_blocks: int, *arguments: Any, shared_bytes: int = 0) -> float:
        kernel = runtime.load_kernel(SOURCE.read_text(), name, ordinal, uses_shared_memory=False)
        launch = partial(kernel, (n_blocks,), (_THREADS,), arguments, shared_mem=shared_bytes)
        return min(clock(launch)() for _ in range(_REPEATS))

    device, n_quads = runtime.properties(ordinal), n_bytes // 16
    n_blocks = _WAVES * device.n_multiprocessors * -(-device.threads_per_multiprocessor // _THREADS)
    arrays = [xp.zeros(size, np.uint8) for size in (n_bytes, n_bytes, 4 * n_blocks * _THREADS)]
    source, target, out = (np.uintp(array.data.ptr) for array in arrays)
    adding = least_seconds("add_to_shared", n_blocks, out, np.int32(n_adds), shared_bytes=256 * 32 * 4)
    return Rates(
        2 * n_bytes / least_seconds("copy_quads", -(-n_quads // _THREADS), source, target, np.int64(n_quads)),
        n_blocks * _THREADS * n_adds / adding,
        least_seconds("copy_quads", 1, source, target, np.int64(0)),
    )
