"""The rows of a list of entries: sampling them, and following splits. The twin of kernels/sweep.cu."""

import numpy as np

from gpuboost.backends.cpu.hist.accumulate import round_to_integer
from gpuboost.backends.cpu.hist.criterion import criterion_of, set_value
from gpuboost.backends.cpu.hist.jobs import first_node
from gpuboost.backends.cpu.hist.scores import child_of
from gpuboost.backends.cpu.runtime.call_graph import is_recorded
from gpuboost.backends.cpu.runtime.compiler import at, atomic_add, compiled, inlined, int64, internal
from gpuboost.backends.cpu.runtime.threads import parallel_for
from gpuboost.backends.cpu.sampling import is_sampled
from gpuboost.backends.layout import GrowParams, Level, SparsePage, TreeBuffer

_NO_SLOT = -1
_TASK_ROWS = 4096


@inlined
def _bin_at(page: SparsePage, row: int, feature: int) -> int:
    entry, first_cell = page.row_starts[at(row)], page.offsets[at(feature)]
    length = page.row_starts[at(row + 1)] - entry
    if length == 0:
        return int64(page.absent_bins[at(feature)])
    while length > 1:
        half = length // 2
        entry, length = entry + half * (page.row_cells[at(entry + half - 1)] < first_cell), length - half
    cell = page.row_cells[at(entry)]
    is_stored = (first_cell <= cell) & (cell < page.offsets[at(feature + 1)])
    return int64(cell - first_cell if is_stored else page.absent_bins[at(feature)])


@internal
def _sample(
    task: int,
    worker: int,
    stats: np.ndarray,
    rows: np.ndarray,
    buffer: TreeBuffer,
    level: Level,
    params: GrowParams,
) -> None:
    tree, gradient, hessian = buffer.trees[level.first_tree], 0, 0
    for index in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, len(rows))):
        row, is_kept = rows[at(index)], is_sampled(tree.key, 0, index, stats, params.row_threshold)
        row.gradient, row.hessian = stats[at(index), 0] * tree.scale[0], stats[at(index), 1] * tree.scale[1]
        row.slot = 0 if is_kept else _NO_SLOT
        gradient += is_kept * round_to_integer(row.gradient)
        hessian += is_kept * round_to_integer(row.hessian)
    atomic_add(buffer.nodes[tree.root].sums, 0, gradient)
    atomic_add(buffer.nodes[tree.root].sums, 1, hessian)


@compiled
def sample_rows(
    pool: np.ndarray,
    stats: np.ndarray,
    rows: np.ndarray,
    buffer: TreeBuffer,
    level: Level,
    params: GrowParams,
) -> None:
    """Fill the sweep's `rows` from one tree's `stats`, and total its root."""
    tree = buffer.trees[level.first_tree]
    root = buffer.nodes[tree.root]
    root.sums[0] = root.sums[1] = 0
    parallel_for(pool, -(-len(rows) // _TASK_ROWS), _sample, (stats, rows, buffer, level, params))
    set_value(root, -params.max_step, params.max_step, criterion_of(tree, params), params)


@internal
def _descend(
    task: int, worker: int, page: SparsePage, rows: np.ndarray, buffer: TreeBuffer, depth: int
) -> None:
    first, first_child = first_node(buffer, depth), first_node(buffer, depth + 1)
    for index in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, len(rows))):
        row = rows[at(index)]
        if row.slot != _NO_SLOT:
            route = buffer.routes[at(first + row.slot)]
            child = child_of(first + row.slot, _bin_at(page, index, route.feature), buffer)
            row.slot = child - first_child if route.span else _NO_SLOT


@compiled
def partition(pool: np.ndarray, page: SparsePage, rows: np.ndarray, buffer: TreeBuffer, depth: int) -> None:
    parallel_for(pool, -(-len(rows) // _TASK_ROWS), _descend, (page, rows, buffer, depth))


@internal
def _update_rows(task: int, worker: int, page: SparsePage, scores: np.ndarray, buffer: TreeBuffer) -> None:
    for row in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, page.n_rows)):
        for output in range(buffer.n_outputs):
            node = int64(buffer.trees[output].root)
            while buffer.routes[at(node)].span:
                node = child_of(node, _bin_at(page, row, buffer.routes[at(node)].feature), buffer)
            scores[output, at(row)] += buffer.nodes[at(node)].value


@compiled
def update_scores(pool: np.ndarray, page: SparsePage, scores: np.ndarray, buffer: TreeBuffer) -> None:
    if is_recorded(pool):
        return
    parallel_for(pool, -(-page.n_rows // _TASK_ROWS), _update_rows, (page, scores, buffer))
