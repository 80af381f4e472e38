"""Sizing and allocating what the grower works on."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.communicator import ALONE, Communicator
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import (
    CURSOR,
    N_EXPONENTS,
    SEGMENT,
    AnyPage,
    Array,
    Columns,
    Level,
    Page,
    Rows,
    Search,
    TreeBuffer,
    candidate_record,
    node_record,
    route_record,
    tree_record,
)
from gpuboost.backends.memory import Budget

MAX_LIST_LENGTH = 2**31 - 2**20  # positions are int32, and a loop may step a little past the end
_MAX_UNREAD_ROUNDS = 32  # also bounds how long Ctrl-C waits for queued work
_BYTES_PER_SUM = 3 * 8  # for each job, one histogram is built and two are kept
_UNREAD_WORDS, _WORDS_PER_NODE = 2**23, 32
_UNBOUNDED_WIDTH = 2**32
_MAX_FIXED_LEVELS = 64  # each is launched, whether or not a tree reaches it
_FIRST_BYTES = 2**25  # of histograms, for trees whose size is not known in advance


class Sizes(NamedTuple):
    n_outputs: int
    n_stats: int
    trees_at_once: int
    max_jobs: int  # histograms built at once
    max_width: int  # of one tree's level; even
    is_fixed: bool  # the largest trees fit, so a round can run without asking how many nodes there are
    finishes_trees: bool  # `Stages.finish_trees` must end each batch of trees
    first_jobs: int  # allocated at the start; unless `is_fixed`, arrays grow with the trees
    first_nodes: int
    unread_rounds: int  # that fit in the node array
    n_cells: int  # of a job's histograms
    set_words: int


def affordable_jobs(budget: Budget, n_cells: int, n_stats: int) -> int:
    return max(1, min(budget.histogram_bytes // (_BYTES_PER_SUM * n_cells * n_stats), budget.max_jobs))


def choose_sizes(
    backend: Backend,
    shape: tuple[int, int, int],
    columns: Columns | None,
    max_depth: int,
    all_at_once: bool = False,
    asks_host: bool = False,
    comm: Communicator = ALONE,
    max_width: int = _UNBOUNDED_WIDTH,
    max_leaves: int = 0,
) -> Sizes:
    """Sizes for statistics of `shape` (n_outputs, n_rows, n_stats). All workers get the same ones.

    Without `columns` there are no histograms, and one tree grows at a time. With `asks_host`, the host has a
    say in each level. With `all_at_once`, the trees are one batch, whose nodes the next batch replaces.
    `max_width` promises that no tree has more nodes in a level. `max_leaves` is the parameters' limit, if the
    stages can finish trees.
    """
    n_outputs, n_rows, n_stats = shape
    budget = Budget._make(map(min, zip(*comm.allgather(backend.budget()), strict=True)))
    n_rows, category_cells = comm.highest(n_rows), columns.category_cells if columns else np.empty(0, int)
    n_cells = int(columns.offsets[-1]) if columns else 0
    cells_per_job = max(n_cells + int(category_cells.sum()), 1)
    bytes_per_job = _BYTES_PER_SUM * cells_per_job * n_stats
    affordable = affordable_jobs(budget, cells_per_job, n_stats)
    affordable_lists = min(budget.row_list_bytes // 8, MAX_LIST_LENGTH) // max(n_rows, 1)
    max_width = 2 * max_leaves or max(max_width + max_width % 2, 2)  # each leaf may split before trimming
    # With subtraction, the last level has one job for each node of the level above it.
    jobs_per_tree = min(2 ** min(max(max_depth - (2 if columns else 1), 0), 32), max_width)

    likely_jobs = jobs_per_tree if max_leaves else min(jobs_per_tree, 256)
    trees_at_once = max(1, min(n_outputs, affordable // likely_jobs, affordable_lists))
    if all_at_once or not columns:
        trees_at_once = n_outputs if all_at_once else 1
    max_jobs = min(trees_at_once * jobs_per_tree, max(affordable, trees_at_once))
    set_words = -(-int(category_cells.max(initial=0)) // 32)
    cut_bytes = 4 * (_WORDS_PER_NODE + set_words) * trees_at_once * 2 * max_leaves * max_depth
    fits_in_advance = (
        max_jobs == trees_at_once * jobs_per_tree
        and (max_jobs - trees_at_once) * bytes_per_job + cut_bytes <= budget.advance_bytes
    )
    is_fixed = fits_in_advance and (max_depth <= _MAX_FIXED_LEVELS or max_leaves > 0) and not asks_host
    finishes_trees = is_fixed and max_leaves > 0
    # A finished tree has given back the nodes that trimming cut.
    growing_nodes = sum(min(2**depth, max_width) for depth in range(max_depth + 1 if is_fixed else 1))
    grown_nodes = 2 * max_leaves - 1 if finishes_trees else growing_nodes
    nodes_per_round = n_outputs * grown_nodes
    unread_nodes = _UNREAD_WORDS // (_WORDS_PER_NODE + set_words)
    most_unread = _MAX_UNREAD_ROUNDS if is_fixed and not all_at_once else 1
    unread_rounds = min(max(unread_nodes // nodes_per_round, 1), most_unread)
    return Sizes(
        n_outputs=n_outputs,
        n_stats=n_stats,
        trees_at_once=trees_at_once,
        max_jobs=max_jobs,
        max_width=max_width,
        is_fixed=is_fixed,
        finishes_trees=finishes_trees,
        first_jobs=max_jobs if is_fixed else min(max(trees_at_once, _FIRST_BYTES // bytes_per_job), max_jobs),
        first_nodes=nodes_per_round * unread_rounds + trees_at_once * max(growing_nodes - grown_nodes, 0),
        unread_rounds=unread_rounds,
        n_cells=n_cells,
        set_words=set_words,
    )


def new_buffer(backend: Backend, sizes: Sizes) -> TreeBuffer:
    return TreeBuffer(
        cursor=backend.zeros((1,), CURSOR),
        trees=backend.zeros((sizes.n_outputs,), tree_record(sizes.n_stats)),
        nodes=backend.zeros((sizes.first_nodes,), node_record(sizes.n_stats)),
        routes=backend.zeros((sizes.first_nodes,), route_record()),
        magnitudes=backend.zeros((sizes.n_outputs, sizes.n_stats, N_EXPONENTS), np.int64),
        sets=backend.zeros((sizes.first_nodes, sizes.set_words), np.uint32),
        n_outputs=sizes.n_outputs,
        set_words=sizes.set_words,
    )


def new_rows(backend: Backend, sizes: Sizes, page: AnyPage) -> Rows:
    list_length = sizes.trees_at_once * page.n_rows if isinstance(page, Page) else 0
    return Rows(
        stats=backend.zeros((sizes.n_outputs, page.n_rows, sizes.n_stats), np.float32),
        lists=backend.zeros((2, list_length), np.uint32),
        segments=backend.zeros((2, 2 * sizes.first_jobs), SEGMENT),
        n_sampled=backend.zeros((sizes.trees_at_once,), np.int32),
        work_starts=backend.zeros((sizes.max_jobs + 1,), np.int64),
        list_length=list_length,
        level_capacity=2 * sizes.first_jobs,
    )


def new_search(backend: Backend, sizes: Sizes, columns: Columns, n_groups: int) -> Search:
    without_jobs = Search(
        offsets=backend.upload(columns.offsets),
        features=backend.upload(columns.features),
        allowed=backend.zeros((0, 0), bool),
        built=None,
        kept=backend.zeros((2, 0, sizes.n_cells * sizes.n_stats), np.int64),
        candidates=None,
        categories=None,
        n_features=len(columns.features),
        n_cells=sizes.n_cells,
        n_jobs=0,
        n_groups=n_groups,
        n_category_cells=int(columns.category_cells.sum()),
    )
    return with_job_capacity(backend, without_jobs, sizes.first_jobs, sizes, None)


def with_job_capacity(
    backend: Backend, search: Search, n_jobs: int, sizes: Sizes, above: Level | None
) -> Search:
    """`search`, with larger arrays if it has no room for `n_jobs` and the budget allows more.

    Only what the level `above` has kept is copied: memory that is never written to costs the host nothing.
    """
    if min(n_jobs, sizes.max_jobs) <= search.n_jobs:
        return search
    n_jobs = min(max(n_jobs, 2 * search.n_jobs), sizes.max_jobs)
    kept = backend.zeros((2, n_jobs, search.n_cells * sizes.n_stats), np.int64)
    if above and above.keeps:
        kept[above.depth % 2, : above.n_slots] = search.kept[above.depth % 2, : above.n_slots]
    return search._replace(
        built=backend.zeros((n_jobs, search.n_cells, sizes.n_stats), np.int64),
        kept=kept,
        candidates=backend.zeros((2 * n_jobs, search.n_groups), candidate_record(sizes.n_stats)),
        categories=backend.zeros((2 * n_jobs, 3, search.n_category_cells), np.int64),
        n_jobs=n_jobs,
    )


def with_node_capacity(backend: Backend, buffer: TreeBuffer, n_nodes: int, n_stats: int) -> TreeBuffer:
    """`buffer`, moved to larger arrays if it has no room for `n_nodes`."""
    if n_nodes <= len(buffer.nodes):
        return buffer

    def enlarged(array: Array, dtype: Any, *shape: int) -> Array:
        larger = backend.zeros((2 * n_nodes, *shape), dtype)
        larger[: len(array)] = array
        return larger

    return buffer._replace(
        nodes=enlarged(buffer.nodes, node_record(n_stats)),
        routes=enlarged(buffer.routes, route_record()),
        sets=enlarged(buffer.sets, np.uint32, buffer.set_words),
    )


def with_level_capacity(backend: Backend, rows: Rows, n_slots: int) -> Rows:
    """`rows`, with a larger array of segments if it has no room for a level of `n_slots`."""
    if n_slots <= rows.level_capacity:
        return rows
    n_slots = max(n_slots, 2 * rows.level_capacity)
    segments = backend.zeros((2, n_slots), SEGMENT)
    segments[:, : rows.level_capacity] = rows.segments
    return rows._replace(segments=segments, level_capacity=n_slots)
