"""A dense or sparse table, a run of rows at a time, for the kernels that walk fitted trees."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cuda import pools, runtime
from gpuboost.backends.cuda.chunks import Chunk, as_chunk, device_chunks
from gpuboost.backends.keys import missing_key
from gpuboost.backends.layout import Array
from gpuboost.backends.sparse import SparseTable


class Source(NamedTuple):
    """The struct of that name in kernels/walk.cuh."""

    chunk: Chunk
    row_starts: Array
    columns: Array
    absent: int


def device_sources(table: Array, chunk_bytes: int) -> Iterator[Source]:
    """Each is valid for the kernels that are queued before the next one is asked for."""
    xp = runtime.array_module()
    if not isinstance(table, SparseTable):
        no_starts, no_columns = xp.empty(0, np.int64), xp.empty(0, np.int32)
        for chunk in device_chunks(table, chunk_bytes):
            yield Source(chunk, no_starts, no_columns, 0)
        return

    matrix, absent = table.matrix, missing_key(table.dtype) if np.isnan(table.absent) else 0
    starts = matrix.indptr.astype(np.int64)
    bytes_before = starts * (table.dtype.itemsize + 4) + np.arange(len(starts)) * 8
    pools.POOLS.note_pinned_buffers()
    first = 0
    while first < len(table):
        stop = max(first + 1, int(bytes_before.searchsorted(bytes_before[first] + chunk_bytes, "right")) - 1)
        entries = slice(starts[first], starts[stop])
        yield Source(
            as_chunk(xp.asarray(matrix.data[entries, None]), first)._replace(n_rows=stop - first),
            xp.asarray(starts[first : stop + 1] - starts[first]),
            xp.asarray(matrix.indices[entries].astype(np.int32, copy=False)),
            absent,
        )
        first = stop
