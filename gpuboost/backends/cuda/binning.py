"""Launches kernels/binning.cu."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.chunks import device_chunks
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.keys import missing_key
from gpuboost.backends.layout import Array, Page


class Cuts(NamedTuple):
    keys: Array
    offsets: Array
    ranges: Array
    n_features: int
    n_cells: int
    tile_width: int


def fill_page(gpu: Gpu, page: Page, table: Array, keys: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    missing, (n_tiles, _, tile_width) = missing_key(keys.dtype), page.tiles.shape
    empty_ranges = np.array([[missing], [-missing]], keys.dtype).repeat(len(keys), axis=1)
    upload = runtime.as_cupy
    cuts = Cuts(upload(keys), upload(offsets), upload(empty_ranges), table.shape[1], len(keys), tile_width)
    variant = Variant(bin_bytes=page.tiles.dtype.itemsize, key_bytes=keys.itemsize)
    for chunk in device_chunks(table, gpu.tuning.chunk_bytes):
        gpu.launch("binning.bin_chunk", variant, gpu.shape_for(chunk.n_rows, n_tiles), chunk, cuts, page)
    return cuts.ranges.get()
