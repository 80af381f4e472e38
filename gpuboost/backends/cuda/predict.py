"""Launches the prediction kernel of kernels/predict.cu."""

from gpuboost.backends.cuda.launch import Gpu, Shape
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.cuda.sources import device_sources
from gpuboost.backends.layout import Array
from gpuboost.backends.packing import Outputs, PackedTrees

_FEWEST_STAGING_THREADS = 64


def walk(gpu: Gpu, table: Array, trees: PackedTrees, out: Outputs) -> None:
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
        shape = Shape((-(-source.chunk.n_rows // threads),), threads, staging_threads * row_bytes)
        arguments = (source, trees, out, staging_threads > 0)
        gpu.launch("predict.predict_chunk", Variant(key_bytes=key_bytes), shape, *arguments)
