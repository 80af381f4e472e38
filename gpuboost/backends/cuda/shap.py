"""Launches the kernels of kernels/shap.cu."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from gpuboost.backends.binning import CutSample
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.keys import gather_keys
from gpuboost.backends.cuda.launch import MAX_GRID_Y, WARP, Gpu, Shape, even_parts, short_queue
from gpuboost.backends.cuda.source import Variant, declare, kernel_source
from gpuboost.backends.layout import Array
from gpuboost.backends.paths import Integral, count_cells
from gpuboost.backends.predict import PackedTrees

_FEWEST_WARPS = 4  # per multiprocessor; shared memory that leaves room for fewer is slower than global
_SCRATCH_BYTES = 2**27  # for the steps, and again for spilled stops
# Of a warp, in one launch. A step has 16 float64 instructions, which most cards take 256 cycles to issue.
_STEPS_PER_MULTIPROCESSOR = 2**18
_STEPS_PER_TOUR = 2**11


class _Batch(NamedTuple):
    steps: Array
    first_tour: int
    first_warp: int
    first_step: int
    n_steps: int


def add_contributions(gpu: Gpu, table: Array, trees: PackedTrees, integral: Integral, values: Array) -> None:
    """All arrays must be on the device."""
    if not integral.n_edges:
        return
    columns = gather_keys(gpu, CutSample(table), trees.features)
    n_cells, n_rows = count_cells(trees.n_used_features, integral.has_pairs), len(table)
    sums = runtime.array_module().zeros((trees.n_outputs, n_cells, n_rows), np.int64)
    _tour_trees(gpu, columns.variant, columns.keys, trees, integral, sums)
    shape = gpu.shape_for(n_rows * trees.n_outputs * trees.n_used_features)
    arguments = (sums, n_cells, n_rows, trees, integral.has_pairs, integral.unit, values, values.shape[-1])
    gpu.launch("shap.write_contributions", columns.variant, shape, *arguments)


@cache
def _size_of(struct: str, variant: Variant) -> int:
    return declare(kernel_source("shap", variant), f"{struct} one").dtype.itemsize


def _tour_trees(
    gpu: Gpu, variant: Variant, keys: Array, trees: PackedTrees, integral: Integral, sums: Array
) -> None:
    device, xp, n_levels = gpu.properties, runtime.array_module(), integral.n_levels
    step_bytes, stop_bytes = _size_of("Step", variant), _size_of("Stop", variant)
    most_steps = _STEPS_PER_MULTIPROCESSOR // (n_levels if integral.has_pairs else 1)
    legs = even_parts(integral.n_edges, min(_STEPS_PER_TOUR, most_steps))
    n_steps, shared_bytes = max(map(len, legs)), stop_bytes * (n_levels - 1)
    is_spilled = len(legs) > 1 or shared_bytes * _FEWEST_WARPS > device.shared_bytes_per_block

    most_blocks = most_steps * device.n_multiprocessors // n_steps
    if is_spilled:
        most_blocks = min(most_blocks, _SCRATCH_BYTES // (stop_bytes * n_levels))
    warp_runs = even_parts(-(-keys.shape[1] // WARP), most_blocks)
    n_warps = max(map(len, warp_runs))
    most_tours = min(most_blocks // n_warps, _SCRATCH_BYTES // (step_bytes * n_steps), MAX_GRID_Y)
    tour_runs = even_parts(trees.n_rounds * trees.n_outputs * integral.n_passes, most_tours)
    n_tours, threads = max(map(len, tour_runs)), gpu.tuning.block_threads

    steps = xp.empty((n_tours, n_steps, step_bytes), np.uint8)
    spilled = xp.empty((n_tours * n_warps * is_spilled, n_levels, stop_bytes), np.uint8)
    for tours, warps, leg in product(tour_runs, warp_runs, legs):
        batch = _Batch(steps, tours.start, warps.start, leg.start, len(leg))
        listing = Shape((-(-len(leg) // threads), len(tours)), threads)
        touring = Shape((len(warps), len(tours)), WARP, 0 if is_spilled else shared_bytes)
        with short_queue():
            gpu.launch("shap.list_steps", variant, listing, trees, integral, batch)
            arguments = (keys, trees, integral, batch, sums, *sums.shape[1:], spilled)
            gpu.launch("shap.add_contributions", variant, touring, *arguments)
