"""Launches the kernels of kernels/linear.cu."""

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.launch import MAX_GRID_Y, Gpu, Shape
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.layout import Array
from gpuboost.backends.linear import Descent, Lines


def descend(gpu: Gpu, columns: Lines, descent: Descent, order: np.ndarray) -> None:
    xp, threads = runtime.array_module(), gpu.tuning.block_threads
    on_device, begin = xp.asarray(order), 0
    sums = xp.empty(2 * gpu.shape_for(len(descent.moves)).grid[0] + 1, np.float64)
    for end in [*np.flatnonzero(columns.sizes[order] > gpu.tuning.short_column), len(order)]:
        if begin < end:
            run = (on_device[begin:end], end - begin)
            gpu.launch("linear.descend_short", Variant(), Shape((1,), threads), columns, descent, *run)
        if end < len(order):
            shape = gpu.shape_for(int(columns.sizes[order[end]]))
            for kernel in ("linear.sum_long", "linear.descend_long"):
                gpu.launch(kernel, Variant(), shape, columns, descent, order[end], sums)
        begin = end + 1


def propose_steps(gpu: Gpu, columns: Lines, descent: Descent) -> Array:
    steps = runtime.array_module().empty(columns.n_lines - 1, np.float64)
    shape = Shape((len(steps),), gpu.tuning.block_threads)
    gpu.launch("linear.propose_steps", Variant(), shape, columns, descent, steps)
    return steps


def add_products(gpu: Gpu, rows: Lines, weights: Array, scores: Array) -> None:
    for first in range(0, len(weights), MAX_GRID_Y):
        some_weights, some_scores = weights[first : first + MAX_GRID_Y], scores[first : first + MAX_GRID_Y]
        shape = gpu.shape_for(rows.n_lines, len(some_weights))
        gpu.launch("linear.add_products", Variant(), shape, rows, some_weights, weights.shape[1], some_scores)
