"""Host arrays reach the device a chunk at a time, so that little host memory is ever pinned."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.arrays import ColumnTable, is_on_device
from gpuboost.backends.cuda import pools, runtime
from gpuboost.backends.cuda.arguments import Strided
from gpuboost.backends.keys import key_dtype, missing_key
from gpuboost.backends.layout import Array
from gpuboost.backends.tables import SparseTable

_COPY_THREADS = 4  # one core cannot fill pinned memory as fast as the bus empties it
_UPLOAD_BYTES = 2**25  # per copy; CuPy alone would pin a whole array, rounded up to a power of two


class Chunk(NamedTuple):
    """The struct of that name in kernels/table.cuh."""

    bits: Strided
    row_step: int
    column_step: int
    first_row: int
    n_rows: int


def as_chunk(rows: Array, first_row: int) -> Chunk:
    row_step, column_step = (stride // rows.dtype.itemsize for stride in rows.strides)
    return Chunk(Strided(rows.view(key_dtype(rows.dtype))), row_step, column_step, first_row, len(rows))


def device_chunks(table: Array, chunk_bytes: int) -> Iterator[Chunk]:
    """Each chunk is valid for the kernels that are queued before the next one is asked for.

    A large host table is never whole on the device.
    """
    if is_on_device(table) or table.nbytes <= chunk_bytes:
        yield as_chunk(runtime.on_current_device(table), 0)
        return

    n_features = table.shape[1]
    chunk_rows = max(1, chunk_bytes // (n_features * table.itemsize))
    by_column = abs(table.strides[0]) < abs(table.strides[1])  # keep the order: transposing is slow
    on_device = runtime.array_module().empty(chunk_rows * n_features, table.dtype)
    firsts = range(0, len(table), chunk_rows)
    runs = (table[first : first + chunk_rows] for first in firsts)
    sources = (rows.T if by_column else rows for rows in runs)
    pairs = ((source, on_device[: source.size].reshape(source.shape)) for source in sources)
    for first, target in zip(firsts, _copy_each(pairs, on_device.size, table.dtype), strict=True):
        yield as_chunk(target.T if by_column else target, first)


def upload(array: Array) -> Array:
    """A host or CuPy array of any size on the current device, copied only if it must be."""
    if is_on_device(array) or array.nbytes <= _UPLOAD_BYTES:
        return runtime.on_current_device(array)
    by_column = isinstance(array, ColumnTable) or array.flags.fnc
    dtype = array.dtype.newbyteorder("=")
    target = runtime.array_module().empty(array.shape[::-1] if by_column else array.shape, dtype)
    size = _UPLOAD_BYTES // dtype.itemsize
    if isinstance(array, ColumnTable):
        pairs = _pieces_of_each(array.columns, target, size)
    else:
        pairs = _pieces(array.T if by_column else array, target, size)
    for _ in _copy_each(pairs, size, dtype):
        pass
    return target.T if by_column else target


def _pieces(source: np.ndarray, target: Array, size: int) -> Iterator[tuple[np.ndarray, Array]]:
    """Matching parts of at most `size` values, each with a row or more for every thread."""
    step = size // source[:1].size
    if step < _COPY_THREADS and source.ndim > 1:
        return _pieces_of_each(source, target, size)
    return ((source[i : i + step], target[i : i + step]) for i in range(0, len(source), step))


def _pieces_of_each(sources: Iterable[np.ndarray], target: Array, size: int) -> Iterator[Any]:
    for index, source in enumerate(sources):
        yield from _pieces(source, target[index], size)


def _copy_each(pairs: Iterable[tuple[np.ndarray, Array]], size: int, dtype: np.dtype) -> Iterator[Array]:
    """Each target, once the copy from its source is queued. No source has more than `size` values.

    While one piece travels and is worked on, the host fills the other of two pinned buffers.
    """
    pools.POOLS.note_pinned_buffers()
    buffers = [runtime.pinned_array(size, dtype) for _ in range(2)]
    copies: list[Any] = []
    try:
        with ThreadPoolExecutor(_COPY_THREADS) as pool:
            for index, (source, target) in enumerate(pairs):
                staged = buffers[index % 2][: source.size].reshape(source.shape)
                if index >= 2:
                    copies[index - 2].synchronize()
                list(pool.map(np.copyto, *(np.array_split(part, _COPY_THREADS) for part in (staged, source))))
                copies.append(runtime.start_copy(target, staged))
                yield target
    finally:
        if copies:  # the buffers go back to a pool, where others would overwrite them
            copies[-1].synchronize()


class Source(NamedTuple):
    """A run of the rows of a dense or sparse table. The struct of that name in kernels/walk.cuh."""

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
