"""A table, a run of rows at a time, on the device."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.arrays import is_on_device
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.launch import Strided
from gpuboost.backends.keys import key_dtype
from gpuboost.backends.layout import Array

_COPY_THREADS = 4  # one core cannot fill pinned memory as fast as the bus empties it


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

    A large host table is never whole on the device. While one chunk travels and is worked on, the host
    fills the other of two pinned buffers.
    """
    xp = runtime.array_module()
    if is_on_device(table) or table.nbytes <= chunk_bytes:
        yield as_chunk(runtime.on_current_device(table), 0)
        return

    n_features = table.shape[1]
    chunk_rows = max(1, chunk_bytes // (n_features * table.itemsize))
    by_column = abs(table.strides[0]) < abs(table.strides[1])  # keep the order: transposing is slow
    on_device = xp.empty(chunk_rows * n_features, table.dtype)
    buffers = [runtime.pinned_array(on_device.size, table.dtype) for _ in range(2)]
    copies: list[Any] = []
    try:
        with ThreadPoolExecutor(_COPY_THREADS) as pool:
            for index, first_row in enumerate(range(0, len(table), chunk_rows)):
                rows = table[first_row : first_row + chunk_rows]
                source = rows.T if by_column else rows
                staged = buffers[index % 2][: rows.size].reshape(source.shape)
                if index >= 2:
                    copies[index - 2].synchronize()
                list(pool.map(np.copyto, *(np.array_split(part, _COPY_THREADS) for part in (staged, source))))
                target = on_device[: rows.size].reshape(source.shape)
                copies.append(runtime.start_copy(target, staged))
                yield as_chunk(target.T if by_column else target, first_row)
    finally:
        if copies:  # the buffers go back to a pool, where others would overwrite them
            copies[-1].synchronize()
