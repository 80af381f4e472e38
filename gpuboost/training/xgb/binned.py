"""A dataset as the tree booster wants it: in bins for histograms, or as a list of entries.

A table is binned once. The result stays in the dataset's cache, which its subsets share.
"""

import zlib
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import AnyPage, Array, Page, SparsePage
from gpuboost.backends.paging import Pages
from gpuboost.backends.tables import kind_of
from gpuboost.data.binning import BinningParams, Bins, apply_bins, fit_bins
from gpuboost.data.binning.entries import apply_entries, dense_page, fit_entries, select_entries, sparse_page
from gpuboost.data.binning.pages import page_of_columns
from gpuboost.data.dataset import Dataset
from gpuboost.data.table import Table
from gpuboost.training.xgb.params import TreeParams

_VALUES_PER_ENTRY = 16  # histograms of a table this full are quicker than sweeps, and take no more memory
_MAX_PAGE_BINS = 2**16


class Binned(NamedTuple):
    """Rows in a backend's memory. They serve all parameters of the same `tree_method` and `max_bin`."""

    bins: Bins
    page: AnyPage | Pages

    def like(self, backend: Backend, values: Array) -> Self:
        """Other rows in the same bins, to be scored but not trained on."""
        is_dense = not kind_of(values).is_sparse and np.diff(self.bins.offsets).max() <= _MAX_PAGE_BINS
        return self._replace(page=(apply_bins if is_dense else apply_entries)(backend, values, self.bins))

    def take(self, backend: Backend, rows: np.ndarray | None, features: np.ndarray | None = None) -> Self:
        """Some rows, gathered on the device. Of a dense page, some `features` may be chosen too."""
        bins, page = self
        if rows is None:
            return self
        assert not isinstance(page, Pages), "a table in batches has no subsets"
        if not isinstance(page, Page):
            return self._replace(page=select_entries(backend, page, rows, bins))
        if features is not None:
            bins = _select_bins(bins, features)
        columns = np.arange(len(page.columns)) if features is None else features
        row_index, column_index = backend.upload(rows), backend.upload(columns)

        def gather(some: slice) -> Array:
            return page.columns[column_index[some]].take(row_index, axis=1)

        return type(self)(bins, page_of_columns(backend, len(rows), bins.offsets, gather))


def bin_table(
    backend: Backend,
    table: Table,
    params: TreeParams,
    row_weights: np.ndarray | None,
    sketch_weights: Array | None = None,
) -> Binned:
    """The bins hold equal sums of `row_weights`, or else of `sketch_weights`, which are positive integers."""
    values, n_categories = table.values, {column: len(known) for column, known in table.categories.items()}
    bin_params = BinningParams(params.max_bin, n_categories, sketch_weights, row_weights)
    is_exact = params.tree_method == "exact"
    if not is_exact and not table.kind.is_sparse:
        return Binned(*fit_bins(backend, values, bin_params))
    if n_categories:
        obstacle = "tree_method='exact'" if is_exact else "a sparse matrix"
        raise ValueError(
            f"Column {column_name(table, min(n_categories))} holds categories, which need a dense table "
            f"and tree_method='hist' or 'approx', not {obstacle}."
        )
    bins, entries = fit_entries(backend, values, None if is_exact else bin_params)
    is_full = values.shape[0] * values.shape[1] <= _VALUES_PER_ENTRY * len(entries.rows)
    suits_histograms = is_full and (not is_exact or np.diff(bins.offsets).max() <= 2**8)
    return Binned(bins, (dense_page if suits_histograms else sparse_page)(backend, entries, bins))


def bin_dataset(backend: Backend, dataset: Dataset, params: TreeParams, weights: np.ndarray | None) -> Binned:
    """Rows to train on, which have these `weights`, in the bins of their whole table or of its reference."""
    weights = weights if dataset.rows is None else dataset.table_weights
    cache, key = dataset.cache, _key(backend, params, weights)
    if "binned" not in cache or cache["binned"][0] not in (key, None):
        cache.pop("binned", None)  # before its successor needs the memory
        if dataset.reference is None or params.tree_method == "exact":
            whole = bin_table(backend, dataset.table, params, weights)
        else:
            reference = dataset.reference.checked(needs_labels=False)
            whole = bin_dataset(backend, reference, params, reference.weights).like(
                backend, dataset.table.values
            )
            if isinstance(whole.page, SparsePage):  # training needs the entries by column too
                whole = whole.take(backend, np.arange(whole.page.n_rows))
        cache["binned"] = key, whole
    return cache["binned"][1].take(backend, dataset.rows)


def bin_like(backend: Backend, dataset: Dataset, training: Binned) -> Binned:
    """Rows to score, in the bins of those to train on."""
    _, whole = dataset.cache.get("binned", (None, None))
    if whole is None or whole.bins is not training.bins:
        whole = training.like(backend, dataset.table.values)
    return whole.take(backend, dataset.rows)


def prebinned(dataset: Dataset, binned: Binned) -> Dataset:
    """`dataset` with these bins in place of its table, of which only the shape is left."""
    blank = np.broadcast_to(np.float32(0), (len(dataset), len(binned.bins.offsets) - 1))
    return replace(dataset, table=Table(blank, None), rows=None, cache={"binned": (None, binned)})


def weighted_part(dataset: Dataset) -> Dataset:
    """Without the rows of weight 0. Unless it is a subset, it is binned as if they had never been there."""
    if (rows := dataset.weighted_rows()) is None:
        return dataset
    part = dataset.take(rows)
    if dataset.rows is not None:
        return part
    known = dataset.cache.get("weighted")
    if known is None or not np.array_equal(known[0], rows):
        known = dataset.cache["weighted"] = rows, part.own_table(), {}
    return replace(part, table=known[1], rows=None, cache=known[2])


def count_unbinned(dataset: Dataset) -> int:
    """How many values are still to be binned into the memory of the device."""
    values = dataset.table.values
    is_stored = dataset.table.kind.is_batched and values.paging.storage
    of_table = 0 if "binned" in dataset.cache or is_stored else values.size
    return of_table + (0 if dataset.rows is None else values.size * len(dataset) // len(values))


def column_name(table: Table, index: int) -> str:
    return repr(table.feature_names[index] if table.feature_names else index)


def _key(
    backend: Backend, params: TreeParams, weights: np.ndarray | None
) -> tuple[str, str, int, int | None]:
    checksum = None if weights is None else zlib.crc32(np.ascontiguousarray(weights).data)
    return backend.name, params.tree_method.replace("auto", "hist"), params.max_bin, checksum


def _select_bins(bins: Bins, features: np.ndarray) -> Bins:
    sizes = np.diff(bins.offsets)[features]
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(bins.offsets.dtype)
    cells = np.arange(offsets[-1]) + np.repeat(bins.offsets[features] - offsets[:-1], sizes)
    return Bins(offsets, bins.thresholds[cells], bins.ranges[:, cells], bins.is_categorical[features])
