"""Launches the kernel of kernels/shap.cu."""

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.launch import WARP, Gpu, Shape
from gpuboost.backends.cuda.source import Variant, declare, kernel_source
from gpuboost.backends.layout import Array
from gpuboost.backends.packing import PackedTrees
from gpuboost.backends.paths import Integral

_FEWEST_WARPS = 4  # per multiprocessor; shared memory that leaves room for fewer is slower than global
_SPILLED_BYTES = 2**28
_MAX_BLOCKS = 2**20


def add_contributions(gpu: Gpu, keys: Array, trees: PackedTrees, integral: Integral, sums: Array) -> None:
    """All arrays must be on the device."""
    variant, device, n_rows = Variant(key_bytes=keys.dtype.itemsize), gpu.properties, keys.shape[1]
    stop_bytes = declare(kernel_source("shap", variant), "Stop stop").dtype.itemsize
    tour_bytes = stop_bytes * integral.n_levels
    n_tasks = -(-n_rows // WARP) * trees.n_rounds * trees.n_outputs * integral.n_passes
    if tour_bytes * _FEWEST_WARPS <= device.shared_bytes_per_block:
        shape, n_spilled = Shape((min(n_tasks, _MAX_BLOCKS),), WARP, tour_bytes), 0
    else:
        n_resident = device.n_multiprocessors * device.threads_per_multiprocessor // (2 * WARP)
        n_blocks = max(1, min(n_tasks, n_resident, _SPILLED_BYTES // tour_bytes))
        shape, n_spilled = Shape((n_blocks,), WARP), n_blocks * integral.n_levels
    spilled = runtime.array_module().empty((n_spilled, stop_bytes), np.uint8)
    gpu.launch(
        "shap.add_contributions", variant, shape, keys, trees, integral, sums, *sums.shape[1:], spilled
    )
