"""Choosing cuts and binning a table, on the CPU."""

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.binning import Binning
from gpuboost.backends.columns import ColumnTable
from gpuboost.backends.cpu import (
    binning,
)
from gpuboost.backends.cpu.accumulate import TILE_WIDTH
from gpuboost.backends.cpu.cuts import cut_sorted, sort_columns
from gpuboost.backends.cpu.stages import aligned_zeros
from gpuboost.backends.cpu.team import Team
from gpuboost.backends.keys import missing_key, widest
from gpuboost.backends.layout import Array, Page


class CpuBinning(Binning):
    _team: Team

    def tile_width(self, n_features: int, max_bins: int, n_stats: int) -> int:
        return min(TILE_WIDTH, 1 << (n_features - 1).bit_length())

    def sort_columns(self, table: Array, features: np.ndarray, masses: Array | None) -> tuple[Array, Array]:
        if not binning.is_flat(table):
            table, features = to_host(table[:, features.tolist()]), np.arange(len(features))
        return sort_columns(table, features, masses)

    def cut_sorted(self, keys: Array, masses: Array | None, n_bins: int) -> tuple[np.ndarray, ...]:
        found, counts = np.empty(keys.shape, keys.dtype), np.empty((2, len(keys)), np.int64)
        masses = np.empty((len(keys), 0), np.int64) if masses is None else masses
        cut_sorted(
            *map(np.ascontiguousarray, (keys, masses)),
            n_bins,
            found,
            counts,
            np.empty(keys.shape[1], np.int64),
        )
        found = found[:, : counts[0].max()]
        return found[np.arange(found.shape[1]) < counts[0, :, None]], counts[0], counts[1] < n_bins

    def fill_page(self, page: Page, table: Array, cuts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        missing = missing_key(cuts.dtype)
        ranges = np.empty((self._team.size, 2, len(cuts)), cuts.dtype)
        ranges[:, 0], ranges[:, 1] = missing, -missing
        scratch = aligned_zeros((self._team.size, 3, binning.BLOCK_ROWS), cuts.dtype)
        cuts = np.append(cuts, np.zeros(binning.LANES, cuts.dtype))

        def fill(page: Page, rows: np.ndarray) -> None:
            self._team.run(binning.bin_table, binning.flatten(rows), cuts, offsets, page, ranges, scratch)

        if not isinstance(table, ColumnTable):
            fill(page, to_host(table))
        else:
            for rows, block in table.blocks():
                part = Page(page.tiles[:, rows].copy(), page.columns[:, rows].copy(), len(block), rows.start)
                fill(part, block)
                page.tiles[:, rows], page.columns[:, rows] = part.tiles, part.columns
        return widest(ranges)
