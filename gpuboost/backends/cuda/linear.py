"""Launches the kernels of kernels/linear.cu."""

import numpy as np

from gpuboost.backends.cuda.launch import MAX_GRID_Y, Shape
from gpuboost.backends.cuda.memory import CudaArrays
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.layout import Array
from gpuboost.backends.linear import Descent, Linear, Lines


class CudaLinear(Linear, CudaArrays):
    def descend(self, columns: Lines, descent: Descent, order: np.ndarray) -> None:
        gpu, xp, threads = self._gpu, self.xp, self._gpu.tuning.block_threads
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

    def propose_steps(self, columns: Lines, descent: Descent) -> Array:
        steps = self.xp.empty(columns.n_lines - 1, np.float64)
        shape = Shape((len(steps),), self._gpu.tuning.block_threads)
        self._gpu.launch("linear.propose_steps", Variant(), shape, columns, descent, steps)
        return steps

    def add_products(self, rows: Lines, weights: Array, scores: Array) -> None:
        for first in range(0, len(weights), MAX_GRID_Y):
            some_weights = weights[first : first + MAX_GRID_Y]
            some_scores = scores[first : first + MAX_GRID_Y]
            shape = self._gpu.shape_for(rows.n_lines, len(some_weights))
            arguments = (rows, some_weights, weights.shape[1], some_scores)
            self._gpu.launch("linear.add_products", Variant(), shape, *arguments)
