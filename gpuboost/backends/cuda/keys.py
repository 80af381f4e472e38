"""Launches kernels/keys.cu."""

from typing import NamedTuple, Self

import numpy as np

from gpuboost.backends.arrays import is_on_device
from gpuboost.backends.binning import CutSample
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.chunks import device_chunks
from gpuboost.backends.cuda.launch import Gpu, Shape
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.keys import key_dtype
from gpuboost.backends.layout import Array

_COLUMNS_PER_THREAD, _N_DIGITS, _KEYS_PER_THREAD = 8, 256, 8  # as in the kernels
_MAX_STRETCHES = 256  # of a column: each block adds up the counts of all


class KeyColumns(NamedTuple):
    """The struct of that name in kernels/table.cuh."""

    keys: Array
    weights: Array
    length: int
    n_columns: int

    @classmethod
    def empty(cls, n_columns: int, length: int, dtype: np.dtype, has_weights: bool) -> Self:
        xp = runtime.array_module()
        weights = xp.empty((n_columns, length * has_weights), np.int64)
        return cls(xp.empty((n_columns, length), dtype), weights, length, n_columns)

    @property
    def variant(self) -> Variant:
        return Variant(key_bytes=self.keys.dtype.itemsize)


class _KeySelection(NamedTuple):
    rows: Array
    features: Array
    weights: Array
    has_other_rows: bool


def gather_keys(gpu: Gpu, sample: CutSample, features: Array) -> KeyColumns:
    """`features` are ascending int32. They must be on the host if the table is."""
    xp, table, has_other_rows = runtime.array_module(), sample.table, is_on_device(sample.table)
    out = KeyColumns.empty(len(features), sample.n_rows, key_dtype(table.dtype), sample.weights is not None)
    if not out.keys.size:
        return out
    if not has_other_rows:  # only the columns that are wanted travel
        is_run = features[-1] - features[0] + 1 == len(features)
        table = table[:, features[0] : features[-1] + 1] if is_run else table[:, features.tolist()]
        features = xp.empty(0, np.int32)
    rows, weights = (
        xp.empty(0, np.int64) if each is None else each for each in (sample.rows, sample.weights)
    )
    selection = _KeySelection(rows, runtime.on_current_device(features), weights, has_other_rows)
    for chunk in device_chunks(table, gpu.tuning.chunk_bytes):
        chunk = chunk._replace(n_rows=out.length) if has_other_rows else chunk
        shape = gpu.shape_for(chunk.n_rows, -(-out.n_columns // _COLUMNS_PER_THREAD))
        gpu.launch("keys.gather_keys", out.variant, shape, chunk, selection, out)
    return out


def sort_columns(gpu: Gpu, columns: KeyColumns) -> None:
    """In place, and each weight stays with its key."""
    dtype, variant = columns.keys.dtype, columns.variant
    n_stretches = gpu.shape_for(-(-columns.length // _KEYS_PER_THREAD), columns.n_columns).grid[0]
    shape = Shape((columns.n_columns, min(n_stretches, _MAX_STRETCHES)), _N_DIGITS)
    counts = runtime.array_module().empty((*shape.grid, _N_DIGITS), np.int32)
    spare = KeyColumns.empty(columns.n_columns, columns.length, dtype, columns.weights.size > 0)
    for shift in range(0, 8 * dtype.itemsize, 8):  # an even number of passes
        gpu.launch("keys.count_key_digits", variant, shape, columns, shift, counts)
        gpu.launch("keys.move_by_digit", variant, shape, columns, shift, counts, spare)
        columns, spare = spare, columns
