"""Choosing cuts and binning a table, on the CPU."""

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.binning import Binning
from gpuboost.backends.columns import ColumnTable
from gpuboost.backends.cpu import binning
from gpuboost.backends.cpu.accumulate import TILE_WIDTH
from gpuboost.backends.cpu.cuts import cut_sorted, pick_keys, sort_columns
from gpuboost.backends.cpu.stages import aligned_zeros
from gpuboost.backends.cpu.team import Team
from gpuboost.backends.cuts import FIRST_CUT, IS_EXACT, N_CUTS, Picks, Sample
from gpuboost.backends.keys import missing_key, to_keys, widest
from gpuboost.backends.layout import Array, Page


class CpuBinning(Binning):
    _team: Team

    def tile_width(self, n_features: int, max_bins: int, n_stats: int) -> int:
        return min(TILE_WIDTH, 1 << (n_features - 1).bit_length())

    def cut_columns(
        self, sample: Sample, features: np.ndarray, n_bins: int, picks: Picks | None, found: Array
    ) -> None:
        table, places, masses = sample.table, features, sample.masses
        if not binning.is_flat(table):
            table, places = table[:, features.tolist()], np.arange(len(features))
        if masses is not None and sample.rows is not None:
            masses = masses[sample.rows]
        keys, masses = sort_columns(table, places, masses)
        if picks is not None:
            keys = pick_keys(keys, to_keys(picks.outliers.table[:, features.tolist()].T), picks)
        masses = np.empty((len(keys), 0), np.int64) if masses is None else masses
        cuts, counts = np.empty(keys.shape, keys.dtype), np.empty((2, len(keys)), np.int64)
        cut_sorted(keys, masses, n_bins, cuts, counts, np.empty(keys.shape[1], np.int64))
        found[:, N_CUTS], found[:, IS_EXACT], most = counts[0], counts[1] < n_bins, counts[0].max()
        found[:, FIRST_CUT : FIRST_CUT + most] = cuts[:, :most]

    def sort_on_host(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (keys,), (order,) = sort_columns(values[:, None], np.zeros(1, np.intp), np.arange(len(values)))
        return keys, order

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
