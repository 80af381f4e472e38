"""Launches the prediction kernel of kernels/predict.cu."""

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.chunks import device_chunks
from gpuboost.backends.cuda.launch import Gpu, Shape
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.layout import Array
from gpuboost.backends.packing import PackedTrees

_STAGING_THREADS = (256, 128, 64)


def predict(gpu: Gpu, table: Array, trees: PackedTrees) -> Array:
    """Raw scores of `table` by `trees`, whose arrays are on the device."""
    key_bytes, n_rows = table.dtype.itemsize, len(table)
    row_bytes = trees.n_used_features * key_bytes
    # Half is left for a second block, or for the first cache, which shares the memory and holds the nodes.
    room = gpu.properties.shared_bytes_per_block // 2
    staging_threads = next((threads for threads in _STAGING_THREADS if threads * row_bytes <= room), 0)
    threads = staging_threads or gpu.tuning.block_threads

    scores = runtime.array_module().empty((trees.n_outputs, n_rows), np.float64)
    for chunk in device_chunks(table, gpu.tuning.chunk_bytes):
        shape = Shape((-(-chunk.n_rows // threads),), threads, staging_threads * row_bytes)
        arguments = (chunk, trees, scores, n_rows, staging_threads > 0)
        gpu.launch("predict.predict_chunk", Variant(key_bytes=key_bytes), shape, *arguments)
    return scores
