"""Filling pages with the bins of a table."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import widest
from gpuboost.backends.layout import N_STATS, Array, Page
from gpuboost.backends.paging import Pages, StoredPages
from gpuboost.backends.tables import kind_of
from gpuboost.data.batches import BatchTable


def empty_page(backend: Backend, n_rows: int, offsets: np.ndarray) -> Page:
    n_features, max_bins = len(offsets) - 1, int(np.diff(offsets).max())
    bin_type = np.uint8 if max_bins <= 2**8 else np.uint16
    width = backend.tile_width(n_features, max_bins, N_STATS)
    tiles = backend.zeros((-(-n_features // width), n_rows, width), bin_type)
    return Page(tiles, backend.zeros((n_features, n_rows), bin_type), n_rows, first_row=0)


def page_of_columns(
    backend: Backend, n_rows: int, offsets: np.ndarray, columns_of: Callable[[slice], Array]
) -> Page:
    """A page whose bins `columns_of` gives, (n_features, n_rows), a tile at a time to keep copies small."""
    page = empty_page(backend, n_rows, offsets)
    n_tiles, _, width = page.tiles.shape
    for tile in range(n_tiles):
        features = slice(tile * width, min((tile + 1) * width, len(page.columns)))
        page.columns[features] = block = columns_of(features)
        page.tiles[tile, :, : len(block)] = block.T
    return page


def bin_rows(backend: Backend, table: Array, cuts: np.ndarray, offsets: np.ndarray) -> tuple[Any, np.ndarray]:
    """A Page, or for a BatchTable its Pages; and the ranges that `Backend.fill_page` returns."""
    if not kind_of(table).is_batched:
        page = empty_page(backend, len(table), offsets)
        return page, backend.fill_page(page, table, cuts, offsets)
    storage, comm = table.paging.storage, table.comm
    pages = Pages(comm=comm) if storage is None else StoredPages(storage, comm)
    try:
        return pages, _bin_batches(backend, table, cuts, offsets, pages)
    except BaseException:  # whose traceback would keep the pages
        pages.close()
        raise


def _bin_batches(
    backend: Backend, table: BatchTable, cuts: np.ndarray, offsets: np.ndarray, pages: Pages
) -> np.ndarray:
    plan, n_filled = iter(_plan_pages(table)), 0
    ranges: list[np.ndarray] = []
    for block in table.blocks():
        part, found = bin_rows(backend, block, cuts, offsets)
        ranges = [widest([*ranges, found])]
        if n_filled == 0:
            first_row, n_rows = next(plan)
            page = part if part.n_rows == n_rows else empty_page(backend, n_rows, offsets)
        rows = slice(n_filled, n_filled := n_filled + part.n_rows)
        if page is not part:
            page.tiles[:, rows], page.columns[:, rows] = part.tiles, part.columns
        if n_filled == n_rows:
            pages.append(backend, page._replace(first_row=first_row))
            page, n_filled = None, 0
        del block, part  # before the next batch is read
    return ranges[0]


def _plan_pages(table: BatchTable) -> list[tuple[int, int]]:
    """Each page's first row in the whole table, and its number of rows."""
    plan: list[tuple[int, int]] = []
    least_rows = table.paging.least_bytes / (2 * table.n_features)
    for run in table.runs:
        if (
            plan
            and plan[-1][1] < least_rows
            and (sum(plan[-1]) == run.start or not table.paging.numbers_rows)
        ):
            plan[-1] = (plan[-1][0], plan[-1][1] + len(run))
        else:
            plan.append((run.start, len(run)))
    return plan
