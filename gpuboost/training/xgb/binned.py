"""A table as the tree booster wants it: in bins for histograms, or as a list of entries."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import AnyPage, Array, Page, SparsePage
from gpuboost.backends.paging import Pages
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.binning import Bins, Wishes, apply_bins, fit_bins
from gpuboost.data.binning.entries import apply_entries, dense_page, fit_entries, select_entries, sparse_page
from gpuboost.training.xgb.selection import select_page
from gpuboost.training.xgb.tree_params import TreeParams

_VALUES_PER_ENTRY = 16  # histograms of a table this full are quicker than sweeps, and take no more memory
_MAX_PAGE_BINS = 2**16


class Features(NamedTuple):
    """What the tree booster must know about the columns."""

    names: Sequence[Any] | None = None  # which constraints may use
    n_categories: Mapping[int, int] = {}  # by column, for those that hold the codes of categories

    def name(self, place: int) -> str:
        return repr(self.names[place] if self.names else place)


class Binned(NamedTuple):
    """Rows in a backend's memory. They serve all parameters of the same `tree_method` and `max_bin`."""

    bins: Bins
    page: AnyPage | Pages
    features: Features
    table: Array | None  # only for tree_method="approx", which bins it again each round

    def like(self, backend: Backend, table: Array) -> "Binned":
        """Other rows in the same bins, to be scored but not trained on."""
        is_dense = not isinstance(table, SparseTable) and _fit_a_page(self.bins)
        page = (apply_bins if is_dense else apply_entries)(backend, table, self.bins)
        return self._replace(page=page, table=None if self.table is None else table)

    def for_training(self, backend: Backend) -> "Binned":
        """The result of `like`, with entries by column too if it is a list of those."""
        return self.take(backend, np.arange(self.page.n_rows)) if isinstance(self.page, SparsePage) else self

    def take(self, backend: Backend, rows: np.ndarray) -> "Binned":
        """Some of the rows, without binning them again."""
        page: AnyPage
        assert not isinstance(self.page, Pages), "Source.part refuses batches"
        if isinstance(self.page, Page):
            page = select_page(backend, self.page, rows, np.arange(len(self.page.columns)), self.bins)
        else:
            page = select_entries(backend, self.page, rows, self.bins)
        return self._replace(page=page, table=None if self.table is None else self.table[rows])


def bin_table(
    backend: Backend, table: Array, features: Features, params: TreeParams, masses: Array | None = None
) -> Binned:
    """With `masses`, a positive integer for each row, the bins hold equal sums of those."""
    wishes, is_exact = Wishes(params.max_bin, features.n_categories, masses), params.tree_method == "exact"
    page: AnyPage
    if not is_exact and not isinstance(table, SparseTable):
        bins, page = fit_bins(backend, table, wishes)
    elif features.n_categories:
        obstacle = "tree_method='exact'" if is_exact else "a sparse matrix"
        raise ValueError(
            f"Column {features.name(min(features.n_categories))} holds categories, which need a dense table "
            f"and tree_method='hist' or 'approx', not {obstacle}."
        )
    else:
        bins, entries = fit_entries(backend, table, None if is_exact else wishes)
        is_full = table.shape[0] * table.shape[1] <= _VALUES_PER_ENTRY * len(entries.rows)
        suits_histograms = is_full and (not is_exact or np.diff(bins.offsets).max() <= 2**8)
        page = (dense_page if suits_histograms else sparse_page)(backend, entries, bins)
    return Binned(bins, page, features, table if params.tree_method == "approx" else None)


def _fit_a_page(bins: Bins) -> bool:
    return np.diff(bins.offsets).max() <= _MAX_PAGE_BINS
