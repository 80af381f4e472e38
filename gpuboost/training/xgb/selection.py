"""Some rows and features of a binned table, without binning again."""

from dataclasses import replace

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Page
from gpuboost.data.binning import Bins
from gpuboost.data.binning.pages import page_of_columns
from gpuboost.model import LEAF, Ensemble


def select_bins(bins: Bins, features: np.ndarray) -> Bins:
    sizes = np.diff(bins.offsets)[features]
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(bins.offsets.dtype)
    cells = np.arange(offsets[-1]) + np.repeat(bins.offsets[features] - offsets[:-1], sizes)
    return Bins(offsets, bins.thresholds[cells], bins.ranges[:, cells], bins.is_categorical[features])


def select_page(backend: Backend, page: Page, rows: np.ndarray, features: np.ndarray, bins: Bins) -> Page:
    """A page of `rows` and `features`, gathered on the device. `bins` are those of `features` alone."""
    row_index, feature_index = backend.upload(rows), backend.upload(features)
    return page_of_columns(
        backend,
        len(rows),
        bins.offsets,
        lambda some: page.columns[feature_index[some]].take(row_index, axis=1),
    )


def widen(ensemble: Ensemble, features: np.ndarray, n_features: int) -> Ensemble:
    """Trees that were grown on `features`, renumbered to read the whole table."""
    feature = np.where(ensemble.left == LEAF, ensemble.feature, features[ensemble.feature])
    return replace(ensemble, n_features=n_features, feature=feature.astype(ensemble.feature.dtype))
