"""Sending rows to the children of their nodes. The twin of kernels/partition.cu.

A task takes a fixed stretch of the row list. For each node there it sorts the rows into two buffers, then
claims room for them: left rows fill the node's segment from the front, right rows from the back.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.hist.jobs import count_slots, first_node
from gpuboost.backends.cpu.hist.scores import is_in_set
from gpuboost.backends.cpu.runtime.call_graph import is_recorded
from gpuboost.backends.cpu.runtime.compiler import at, atomic_update, compiled, inlined, int64, internal
from gpuboost.backends.cpu.runtime.threads import even_tasks, parallel_for
from gpuboost.backends.cpu.runtime.vectors import Memory, Value, Variable, in_vectors, loop
from gpuboost.backends.layout import Level, Rows, TreeBuffer

_LANES = 8
# For each mask of lanes: those that are set, then the others.
_SET_FIRST = np.argsort(~np.arange(2**_LANES)[:, None] >> np.arange(_LANES) & 1, kind="stable").astype(
    np.uint8
)


@in_vectors
def _separate_vectors(rows: Memory, turns: Memory, left: Memory, right: Memory, set_first: Memory) -> Value:
    """Returns how many went right, of the rows that fill vectors. Some waste follows them on each side."""
    n_right = Variable(rows.size.like(0))
    for first in loop(rows.size & -_LANES, _LANES):
        own, goes_left = rows.load(first, _LANES), turns.load(first, _LANES).equals(0).as_mask()
        goes_right = goes_left ^ (2**_LANES - 1)
        for side, end, lanes in (left, first - n_right.value, goes_left), (right, n_right.value, goes_right):
            side.store(end, own.permute(set_first.load(lanes * _LANES, _LANES).widened(32)))
        n_right.value += goes_right.count_ones()
    return n_right.value


@internal
def _separate(
    rows: np.ndarray,
    column: np.ndarray,
    route: Any,
    words: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    turns: np.ndarray,
) -> int:
    """Copy each row to `left` or `right`, without a branch. Returns how many went right."""
    first_right, span = route.first_right, route.span
    for i in range(len(rows)):  # apart from the stores below, whose places depend on these loads
        turns[i] = column[rows[i]]
    for i in range(len(rows) if first_right else 0):
        turns[i] = np.uint32(turns[i] - first_right) < np.uint32(span)
    for i in range(0 if first_right else len(rows)):
        turns[i] = is_in_set(int64(turns[i]), words)
    n_right = _separate_vectors(rows, turns, left, right, _SET_FIRST)
    for i in range(len(rows) & -_LANES, len(rows)):
        row, turn = rows[at(i)], int64(turns[at(i)])
        left[at(i - n_right)] = right[at(n_right)] = row
        n_right += turn
    return n_right


@inlined
def _note_bins(rows: np.ndarray, column: np.ndarray, first_right: int, node: Any) -> None:
    """CART cuts midway to the next bin that the node occupies, and asks whether it saw missing values."""
    gap, top_bin = at(2**31 - 1 - first_right), 0  # unsigned, so that a bin on the left is far away
    for row in rows:
        bin_ = int64(column[row])
        gap, top_bin = min(gap, at(bin_ - first_right)), max(top_bin, bin_)
    atomic_update(node, "next_bin", "min", first_right + int64(gap))
    atomic_update(node, "top_bin", "max", top_bin)


@internal
def _partition_stretch(
    task: int,
    worker: int,
    columns: np.ndarray,
    rows: Rows,
    buffer: TreeBuffer,
    level: Level,
    is_cart: bool,
    buffers: np.ndarray,
    length: int,
) -> None:
    left, right, turns = buffers[0, worker], buffers[1, worker], buffers[2, worker]
    begin, end = task * length, (task + 1) * length
    source, target = rows.lists[level.depth % 2], rows.lists[1 - level.depth % 2]
    segments = rows.segments[level.depth % 2]

    first_slot, above = 0, (n_slots := count_slots(buffer, level))
    while first_slot < above:
        middle = (first_slot + above) // 2
        if segments[middle].end <= begin:
            first_slot = middle + 1
        else:
            above = middle

    for slot in range(first_slot, n_slots):
        segment, index = segments[slot], first_node(buffer, level.depth) + slot
        if segment.begin >= end:
            break
        route = buffer.routes[index]
        if route.span == 0:
            continue
        own_rows = source[max(begin, segment.begin) : min(end, segment.end)]
        n_right = _separate(own_rows, columns[route.feature], route, buffer.sets[index], left, right, turns)
        n_left = len(own_rows) - n_right
        moved = int64(atomic_update(segment, "moved", "add", n_left + (n_right << 32)))
        atomic_update(buffer.nodes[index], "left_surplus", "add", n_left - n_right)
        if is_cart:
            _note_bins(own_rows, columns[route.feature], route.first_right, buffer.nodes[index])
        first_left, first_right = segment.begin + (moved & 0xFFFFFFFF), segment.end - (moved >> 32) - n_right
        for i in range(n_left):
            target[at(first_left + i)] = left[i]
        for i in range(n_right):
            target[at(first_right + i)] = right[i]


@compiled
def partition(
    pool: np.ndarray,
    columns: np.ndarray,
    rows: Rows,
    buffer: TreeBuffer,
    level: Level,
    is_cart: bool,
    buffers: np.ndarray,
) -> None:
    """`buffers` is (3, n_workers, most rows per task)."""
    if is_recorded(pool):
        return
    n_slots = count_slots(buffer, level)
    n_listed = int64(rows.segments[level.depth % 2, n_slots - 1].end) if n_slots else 0
    n_tasks, length = even_tasks(pool, n_listed, buffers.shape[2])
    parallel_for(pool, n_tasks, _partition_stretch, (columns, rows, buffer, level, is_cart, buffers, length))
