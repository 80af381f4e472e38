"""Predicting on a GPU. Launches kernels/predict.cu."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from gpuboost.backends.cuda import resident, shap
from gpuboost.backends.cuda.chunks import Source, device_sources
from gpuboost.backends.cuda.launch import Gpu, Shape, even_parts, short_queue
from gpuboost.backends.cuda.memory import CudaArrays
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.layout import Array
from gpuboost.backends.paths import Integral
from gpuboost.backends.predict import Outputs, PackedTrees, Predicting

_FEWEST_STAGING_THREADS = 64
# Of a row down an edge, in one launch. Sized for half a second on a slow card if every load misses the cache.
_STEPS_PER_MULTIPROCESSOR = 2**24
_STEPS_PER_ROW = 2**16  # each waits for the one before, however few the rows
_ROWS_PER_MULTIPROCESSOR = 2**12  # keep it busy; more steps than these allow are left to later launches
_STEPS_PER_SEARCH = 8  # for a column among a sparse row's entries


class CudaPredicting(Predicting, CudaArrays):
    def walk(self, table: Array, trees: PackedTrees, out: Outputs) -> None:
        _walk(self._gpu, table, self._with_model_arrays(trees), out)

    def add_contributions(self, table: Array, trees: PackedTrees, integral: Integral, values: Array) -> None:
        trees, integral = self._with_model_arrays(trees), self._with_model_arrays(integral)
        shap.add_contributions(self._gpu, table, trees, integral, values)

    def _with_model_arrays(self, fields: Any) -> Any:
        """A named tuple with its host arrays on the device."""
        return fields._make(self._copy_of(each) if isinstance(each, np.ndarray) else each for each in fields)

    def _copy_of(self, array: np.ndarray) -> Array:
        if self._returns_memory:  # a fit's model changes with every round
            return self.upload(array)
        if id(array) not in self._model_copies:  # one call may walk many runs of rows
            stays = self._has_device_input
            copy = resident.copy_of(self._gpu.ordinal, self.upload, array) if stays else self.upload(array)
            self._model_copies[id(array)] = array, copy
        return self._model_copies[id(array)][1]


def _walk(gpu: Gpu, table: Array, trees: PackedTrees, out: Outputs) -> None:
    """The arrays of `trees` must be on the device."""
    key_bytes = table.dtype.itemsize
    row_bytes = trees.n_used_features * key_bytes
    # Half is left for a second block, or for the first cache, which shares the memory and holds the nodes.
    room = gpu.properties.shared_bytes_per_block // 2
    halvings = (gpu.tuning.staging_threads >> times for times in range(5))
    staging_threads = next(
        (n for n in halvings if _FEWEST_STAGING_THREADS <= n <= room / max(row_bytes, 1)), 0
    )
    threads = staging_threads or gpu.tuning.block_threads

    for source in device_sources(table, gpu.tuning.chunk_bytes):
        # The chunks of a dense table wait for their buffers, which keeps the queue short.
        may_be_behind = source.row_starts.size > 0 and source.chunk.first_row > 0
        for index, (rows, some_trees, part) in enumerate(_launches(gpu, source, trees, out)):
            shape = Shape((-(-len(rows) // threads),), threads, staging_threads * row_bytes)
            arguments = (source, rows.start, rows.stop, some_trees, part, staging_threads > 0)
            with short_queue() if index or may_be_behind else nullcontext():
                gpu.launch("predict.predict_chunk", Variant(key_bytes=key_bytes), shape, *arguments)


def _launches(
    gpu: Gpu, source: Source, trees: PackedTrees, out: Outputs
) -> Iterator[tuple[range, PackedTrees, Outputs]]:
    """Runs of rounds in order, each adding to the scores of the last, so the sums are those of one launch."""
    n_rows, n_groups = source.chunk.n_rows, trees.n_outputs // trees.value_width
    n_multiprocessors = gpu.properties.n_multiprocessors
    steps_per_walk = trees.depth * (_STEPS_PER_SEARCH if source.row_starts.size else 1)
    steps_per_round = n_groups * steps_per_walk + trees.n_outputs
    most_steps = _STEPS_PER_MULTIPROCESSOR * n_multiprocessors
    steps_per_row = min(
        most_steps // min(max(n_rows, 1), _ROWS_PER_MULTIPROCESSOR * n_multiprocessors), _STEPS_PER_ROW
    )
    for rounds in even_parts(trees.n_rounds, steps_per_row // steps_per_round):
        own = slice(rounds.start * n_groups, rounds.stop * n_groups)
        some_trees = trees._replace(roots=trees.roots[own], depths=trees.depths[own], n_rounds=len(rounds))
        part = out._replace(leaves=out.leaves[own], is_started=out.is_started or rounds.start > 0)
        for rows in even_parts(n_rows, most_steps // (max(len(rounds), 1) * steps_per_round)):
            yield rows, some_trees, part
