"""Binning a table as a list of entries, on the host, in time and memory that follow their number."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from gpuboost.backends.arrays import to_host
from gpuboost.backends.binning import cut_runs
from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import missing_key
from gpuboost.backends.layout import Array, Page, SparsePage
from gpuboost.backends.tables import SparseTable, kind_of
from gpuboost.data.binning import MAX_CELLS, MIN_SAMPLE_ROWS, BinningParams, Bins, as_repeats, sample_rows
from gpuboost.data.binning.pages import page_of_columns

_ENTRIES_AT_ONCE = 2**16  # so that temporary arrays stay in the cache
_MAX_ENTRIES = 2**31 - 1
_SWEEP_BYTES_PER_ENTRY = 40  # on a GPU: a key, two running sums, a score, and room to sort
_LESS_MEMORY = "Use fewer rows or columns, or tree_method='hist' in place of 'exact'"


class Entries(NamedTuple):
    """A binned table on the host, by column and in the order of the bins."""

    rows: np.ndarray
    cells: np.ndarray
    absent_bins: np.ndarray  # (n_features,) the bin of each value that has no entry
    n_rows: int


class _Block(NamedTuple):
    """Some columns, binned. Their cells are counted from 0."""

    rows: np.ndarray
    cells: np.ndarray
    n_cells: np.ndarray  # of each column
    ranges: np.ndarray  # (2, n_cells) keys


def fit_entries(backend: Backend, table: Array, bin_params: BinningParams | None) -> tuple[Bins, Entries]:
    """The bins that the same values would get in a dense table; without `bin_params`, one for each value."""
    sparse = _as_sparse(table)
    by_column, n_rows = csc_array(sparse.matrix), len(sparse)
    sketch_weights = np.ones((2, n_rows), np.int64)  # of each row: among all rows, and in the sample
    if bin_params and bin_params.sketch_weights is not None:
        sketch_weights *= to_host(bin_params.sketch_weights)
    if bin_params:
        repeats = as_repeats(bin_params.row_weights)
        sampled = sample_rows(n_rows, bin_params.n_bins, MIN_SAMPLE_ROWS, repeats)
        if repeats is not None:
            sketch_weights[: 2 if sampled is None else 1] = repeats
        if sampled is not None:
            sketch_weights[1] *= np.bincount(sampled, minlength=n_rows)
    n_bins, totals = bin_params.n_bins if bin_params else MAX_CELLS, sketch_weights.sum(axis=1)

    work = by_column.indptr + np.arange(len(by_column.indptr))
    firsts = np.unique(np.searchsorted(work, np.append(np.arange(0, work[-1], _ENTRIES_AT_ONCE), work[-1])))
    blocks = backend.map(
        lambda span: _bin_block(
            backend, by_column[:, slice(*span)], sparse.absent, sketch_weights, totals, n_bins
        ),
        list(pairwise(firsts)),
    )
    offsets = np.concatenate([[0], *(block.n_cells for block in blocks)]).cumsum()
    if offsets[-1] > MAX_CELLS:
        raise ValueError(f"X needs {offsets[-1]:,} bins in all; the limit is {MAX_CELLS:,}.")
    bins = Bins.of_keys(offsets.astype(np.int32), np.concatenate([block.ranges for block in blocks], axis=1))
    rows = np.concatenate([block.rows for block in blocks])
    cells = np.concatenate(
        [block.cells + bins.offsets[first] for block, first in zip(blocks, firsts, strict=False)]
    )
    absent_bins = _absent_bins(bins, sparse)
    is_needed = _needs_entry(cells, absent_bins, bins)
    return bins, Entries(rows[is_needed], cells[is_needed], absent_bins, n_rows)


def _bin_block(
    backend: Backend,
    columns: csc_array,
    absent: float,
    sketch_weights: np.ndarray,
    totals: np.ndarray,
    n_bins: int,
) -> _Block:
    # Each column gets one more entry, of row -1, that stands for all its absent ones.
    n_features, counts = columns.shape[1], np.diff(columns.indptr) + 1
    values = np.insert(columns.data, columns.indptr[1:], absent)
    rows = np.insert(columns.indices.astype(np.int32, copy=False), columns.indptr[1:], -1)
    feature = np.arange(n_features, dtype=np.min_scalar_type(n_features)).repeat(counts)
    keys, order = backend.sort_on_host(values)
    by_feature = feature[order].argsort(kind="stable")
    keys, rows = keys[by_feature], rows[order[by_feature]]
    is_stand_in, column_starts = rows < 0, np.cumsum(counts) - counts

    starts_run = np.append(True, keys[1:] != keys[:-1])
    starts_run[column_starts] = True
    run_starts = np.flatnonzero(starts_run)
    run_keys, run_feature, run_weights = keys[run_starts], feature[run_starts].astype(np.intp), []
    for of_rows, total in zip(sketch_weights, totals, strict=True):
        of_entries = of_rows[rows] * ~is_stand_in
        of_entries[is_stand_in] = total - np.add.reduceat(of_entries, column_starts)
        run_weights.append(np.add.reduceat(of_entries, run_starts) * (run_keys != missing_key(keys.dtype)))

    # As in a dense table, a column whose few values the sample gave bins of their own is cut from all rows.
    is_value, is_cut = run_weights[0] > 0, np.zeros(len(run_keys), bool)
    n_sampled = np.bincount(run_feature, run_weights[1] > 0, n_features)
    chosen = np.where((n_sampled <= n_bins)[run_feature], *run_weights)
    seen = np.flatnonzero(chosen)
    is_cut[seen], n_cuts, _ = cut_runs(run_feature[seen], chosen[seen], n_features, n_bins)

    # Before a run's cell come the cuts below it, and the last value bin and the missing one of each column.
    n_cells, run_cells = n_cuts + 2, np.cumsum(is_cut) - is_cut + 2 * run_feature
    run_cells[run_keys == missing_key(keys.dtype)] += 1
    ranges = np.full((2, n_cells.sum()), missing_key(keys.dtype), keys.dtype)
    value_cells, value_keys = run_cells[is_value], run_keys[is_value]
    for end, neighbours in enumerate([np.diff(value_cells, prepend=-1), np.diff(value_cells, append=-1)]):
        ranges[end, value_cells[neighbours != 0]] = value_keys[neighbours != 0]
    cells = run_cells.astype(np.int32).repeat(np.diff(run_starts, append=len(keys)))
    return _Block(rows[~is_stand_in], cells[~is_stand_in], n_cells, ranges)


def _as_sparse(table: Array) -> SparseTable:
    sparse = kind_of(table).to_sparse()
    if sparse.size > _MAX_ENTRIES:
        raise ValueError(f"X has {sparse.size:,} values that are not zero; the limit is {_MAX_ENTRIES:,}.")
    return sparse


def _absent_bins(bins: Bins, table: SparseTable) -> np.ndarray:
    return bins.zero_bins if table.absent == 0 else np.diff(bins.offsets) - 1


def _needs_entry(cells: np.ndarray, absent_bins: np.ndarray, bins: Bins) -> np.ndarray:
    """A sweep expects no entry in a feature's absent bin."""
    is_absent = np.zeros(bins.offsets[-1], bool)
    is_absent[bins.offsets[:-1] + absent_bins] = True
    return ~is_absent[cells]


def apply_entries(backend: Backend, table: Array, bins: Bins) -> SparsePage:
    """Bin other rows, so that each follows the same splits by its bins as by its values."""
    sparse = _as_sparse(table)
    matrix = sparse.matrix

    def cells_from(first: int) -> np.ndarray:
        values, features = (part[first : first + _ENTRIES_AT_ONCE] for part in (matrix.data, matrix.indices))
        cells = bins.offsets[features]
        lengths, values = bins.offsets[features + 1] - cells, values.astype(np.float64)
        while (halves := lengths // 2).any():
            cells += halves * ~(values <= bins.thresholds[cells + halves - 1])  # NaN passes all to the last
            lengths -= halves
        return cells

    cells = np.concatenate(backend.map(cells_from, range(0, matrix.nnz + 1, _ENTRIES_AT_ONCE)))
    by_row = (matrix.indptr.astype(np.int64), cells)
    return _page(backend, bins, _absent_bins(bins, sparse), by_row, (cells[:0], cells[:0]))


def sparse_page(backend: Backend, entries: Entries, bins: Bins) -> SparsePage:
    # A matrix with a column for each feature, so that transposing it sorts the cells by row.
    starts = np.searchsorted(entries.cells, bins.offsets)
    by_row = csr_array(csc_array((entries.cells, entries.rows, starts), (entries.n_rows, len(starts) - 1)))
    return _page(
        backend, bins, entries.absent_bins, (by_row.indptr.astype(np.int64), by_row.data), entries[:2]
    )


def _page(
    backend: Backend, bins: Bins, absent_bins: np.ndarray, by_row: tuple, by_column: tuple
) -> SparsePage:
    firsts, missing = bins.offsets[:-1], bins.offsets[1:] - 1
    parts = np.append(np.stack([firsts, firsts + absent_bins, missing], axis=1), bins.offsets[-1])
    arrays = (absent_bins, bins.offsets, np.searchsorted(by_column[1], parts), *by_column, *by_row)
    n_bytes = sum(array.nbytes for array in arrays) + _SWEEP_BYTES_PER_ENTRY * len(by_column[0])
    backend.require_memory(n_bytes, _LESS_MEMORY)
    return SparsePage._make([*map(backend.upload, arrays), len(by_row[0]) - 1, len(absent_bins)])


def dense_page(backend: Backend, entries: Entries, bins: Bins) -> Page:
    starts, bin_bytes = np.searchsorted(entries.cells, bins.offsets), 1 + (np.diff(bins.offsets).max() > 2**8)
    backend.require_memory(2 * int(bin_bytes) * entries.n_rows * len(entries.absent_bins), _LESS_MEMORY)

    def columns_of(features: slice) -> Array:
        columns = np.empty((features.stop - features.start, entries.n_rows), np.uint16)
        for column, feature in zip(columns, range(features.start, features.stop), strict=True):
            own = slice(starts[feature], starts[feature + 1])
            column[:] = entries.absent_bins[feature]
            column[entries.rows[own]] = entries.cells[own] - bins.offsets[feature]
        return backend.upload(columns)

    return page_of_columns(backend, entries.n_rows, bins.offsets, columns_of)


def select_entries(backend: Backend, page: SparsePage, rows: np.ndarray, bins: Bins) -> SparsePage:
    """A page to grow trees on, of some of the rows of any other."""
    starts, cells, absent_bins = map(backend.download, (page.row_starts, page.row_cells, page.absent_bins))
    is_needed = _needs_entry(cells, absent_bins, bins)
    by_row = csr_array((is_needed, cells, starts), (page.n_rows, bins.offsets[-1]))[rows]
    by_row.eliminate_zeros()
    by_cell = csc_array(by_row)
    sorted_cells = np.arange(bins.offsets[-1], dtype=np.int32).repeat(np.diff(by_cell.indptr))
    row_arrays = (by_row.indptr.astype(np.int64), by_row.indices.astype(np.int32))
    return _page(backend, bins, absent_bins, row_arrays, (by_cell.indices.astype(np.int32), sorted_cells))
