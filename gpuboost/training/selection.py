"""Some rows and features of a binned table, without binning again."""

from dataclasses import replace

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import N_STATS, Page
from gpuboost.data.binning import Bins
from gpuboost.model import LEAF, Ensemble


def select_bins(bins: Bins, features: np.ndarray) -> Bins:
    sizes = np.diff(bins.offsets)[features]
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(bins.offsets.dtype)
    cells = np.arange(offsets[-1]) + np.repeat(bins.offsets[features] - offsets[:-1], sizes)
    return Bins(offsets, bins.thresholds[cells], bins.ranges[:, cells])


def select_page(backend: Backend, page: Page, rows: np.ndarray, features: np.ndarray, bins: Bins) -> Page:
    """A page of `rows` and `features`, gathered on the device. `bins` are those of `features` alone."""
    max_bins = int(np.diff(bins.offsets).max())
    bin_type = np.min_scalar_type(max_bins - 1)
    width = backend.tile_width(len(features), max_bins, N_STATS)
    firsts = range(0, len(features), width)
    tiles = backend.zeros((len(firsts), len(rows), width), bin_type)
    columns = backend.zeros((len(features), len(rows)), bin_type)
    row_index, feature_index = backend.upload(rows), backend.upload(features)
    # A tile at a time, so that the temporary copies stay small.
    for tile, first in enumerate(firsts):
        block = page.columns[feature_index[first : first + width]][:, row_index]
        columns[first : first + width] = block
        tiles[tile, :, : len(block)] = block.T
    return Page(tiles, columns, len(rows), first_row=0)


def widen(ensemble: Ensemble, features: np.ndarray, n_features: int) -> Ensemble:
    """Trees that were grown on `features`, renumbered to read the whole table."""
    feature = np.where(ensemble.left == LEAF, ensemble.feature, features[ensemble.feature])
    return replace(ensemble, n_features=n_features, feature=feature.astype(ensemble.feature.dtype))
