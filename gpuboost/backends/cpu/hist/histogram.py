"""Histograms of large nodes, each shared among the threads. The twin of kernels/histogram.cu.

Where all rows are at hand, a small node is left to the thread that scans it (see split.py), so that its
histogram never leaves that core's cache.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.hist.accumulate import (
    Accumulator,
    accumulate,
    accumulator_of,
    move_narrow,
    move_wide,
)
from gpuboost.backends.cpu.hist.jobs import Job, count_jobs, first_node, job_at, place_segments
from gpuboost.backends.cpu.runtime.call_graph import is_recorded
from gpuboost.backends.cpu.runtime.compiler import compiled, inlined, internal
from gpuboost.backends.cpu.runtime.threads import lock, parallel_for, pool_size, unlock
from gpuboost.backends.cpu.sampling import node_may_use, place_in_tree
from gpuboost.backends.layout import GrowParams, Level, Page, Rows, Search, TreeBuffer

_LONG_SHARE_ROWS = 2**15


class Step(NamedTuple):
    """Everything that the stages of one level work on."""

    page: Page
    rows: Rows
    buffer: TreeBuffer
    search: Search
    level: Level
    params: GrowParams
    accumulators: Accumulator  # with a leading axis for the worker


@inlined
def choose_columns(columns: np.ndarray, tile: int, job: Job, step: Step) -> int:
    """List the columns of the tile that the job needs, and return their number."""
    page, _, buffer, search, level, params, _ = step
    tree_key, width = buffer.trees[job.tree].key, page.tiles.shape[2]
    node_key = buffer.nodes[first_node(buffer, level.depth) + job.slot].key
    serves_others = level.subtracts or level.keeps or level.depth == 0
    n_columns = 0
    for column in range(min(width, search.n_features - tile * width)):
        place = place_in_tree(tile * width + column, search.n_features, tree_key, params)
        columns[n_columns] = column
        n_columns += place >= 0 and (
            serves_others or node_may_use(place, level.depth, tree_key, node_key, params)
        )
    return n_columns


@internal
def _build_share(task: int, worker: int, pool: np.ndarray, step: Step, n_shares: int) -> None:
    """Build one tile's histograms from an equal share of the rows of all jobs."""
    page, rows, buffer, search, level, params, accumulators = step
    accumulator, n_jobs = accumulator_of(worker, accumulators), count_jobs(buffer, level)
    tile, share, starts = task // n_shares, task % n_shares, rows.work_starts
    begin, end = starts[n_jobs] * share // n_shares, starts[n_jobs] * (share + 1) // n_shares
    for index in range(n_jobs):
        first, last = max(begin, starts[index]), min(end, starts[index + 1])
        if first >= last:
            continue
        job = job_at(index, buffer, level, params)
        tree = buffer.trees[job.tree]
        n_columns = choose_columns(accumulator.columns, tile, job, step)
        if n_columns == 0:
            continue
        shift = rows.segments[level.depth % 2, job.slot].begin - starts[index]
        own_rows = rows.lists[level.depth % 2, first + shift : last + shift]
        is_wide = accumulate(accumulator, n_columns, page.tiles[tile], rows.stats[job.tree], tree, own_rows)
        lock(pool, index + tile)
        for i in range(n_columns):
            feature = tile * page.tiles.shape[2] + accumulator.columns[i]
            cells = search.built[index, search.offsets[feature] : search.offsets[feature + 1]]
            if is_wide:
                move_wide(accumulator.wide[i], cells)
            else:
                move_narrow(accumulator.narrow[i], cells)
        unlock(pool, index + tile)


@compiled
def build_histograms(pool: np.ndarray, step: Step, min_share_rows: int) -> None:
    """Add the large jobs to `search.built`. Those left out have no length in `rows.work_starts`."""
    if is_recorded(pool):
        return
    page, rows, buffer, _, level, params, _ = step
    place_segments(page.n_rows, rows, buffer, level)
    n_jobs, n_tiles, n_threads = count_jobs(buffer, level), len(page.tiles), pool_size(pool)

    starts, total = rows.work_starts, 0
    for index in range(n_jobs):
        job = job_at(index, buffer, level, params)
        segment = rows.segments[level.depth % 2, job.slot]
        starts[index + 1] = segment.end - segment.begin if job.is_needed else 0
        total += starts[index + 1]
    # A job is small if one thread can take a whole tile of it without keeping the others waiting.
    small = total if n_threads == 1 else max(min_share_rows, total * n_tiles // (2 * n_threads))
    if level.depth == 0 or not level.has_all_rows:
        small = 0
    for index in range(n_jobs):
        starts[index + 1] = starts[index] + (starts[index + 1] if starts[index + 1] > small else 0)

    if starts[n_jobs]:
        # Each share costs a merge into memory that other cores have, so a thread gets several only if long.
        n_tasks = n_threads * min(1 + starts[n_jobs] // (_LONG_SHARE_ROWS * n_threads), 8)
        n_shares = max(1, min(-(-n_tasks // n_tiles), starts[n_jobs] // min_share_rows))
        parallel_for(pool, n_tiles * n_shares, _build_share, (pool, step, n_shares))
