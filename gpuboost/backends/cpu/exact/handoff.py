"""Into the level loop, and from its nodes to the subtrees. The twin of kernels/handoff.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.objectives.gradients import to_stat
from gpuboost.backends.cpu.runtime.compiler import at, atomic_add, compiled, inlined, int64
from gpuboost.backends.cpu.runtime.threads import parallel
from gpuboost.backends.exact import ExactParams, HistLevels, NodeStore, Sample


@inlined
def claim_slot(entry: int, store: NodeStore) -> int:
    """The row of `store.values` for a new node."""
    if len(store.slots) == 0:
        return entry
    slot = store.slots[entry] = min(atomic_add(store.n_claimed, 0, 1), store.last_slot)
    return slot


@parallel
def list_rows(
    task: int,
    worker: int,
    sample: Sample,
    levels: HistLevels,
    stats: np.ndarray,
    lists: np.ndarray,
    by_class: bool,
) -> None:
    """One task lists a tree's rows, and another fills in their statistics."""
    tree = task // 2
    weights, rows, n_kept = sample.weights[tree], lists[tree * sample.n_rows :], 0
    if task % 2 == 0:
        for row in range(sample.n_rows):
            rows[at(n_kept)] = row
            n_kept += weights[row] > 0.0
        levels.n_listed[tree] = n_kept
    elif len(levels.trees):
        levels.trees[tree].key = sample.keys[tree]
        pairs, labels, centre = stats[tree], sample.labels.flat, sample.centre[0]
        for row in range(sample.n_rows):
            pairs[at(2 * row)] = to_stat(labels[row] if by_class else weights[row] * (labels[row] - centre))
            pairs[at(2 * row + 1)] = to_stat(weights[row])


@inlined
def _entry_of(index: int, levels: HistLevels) -> int:
    node = levels.nodes[index]
    if node.depth == 0:
        return 2 * int64(node.begin)
    left = levels.routes[node.parent].left
    return 2 * int64(levels.nodes[left + 1].begin) + index - left


@inlined
def _copy_split(node: Any, route: Any, sample: Sample, levels: HistLevels, split: Any) -> None:
    """A split cuts midway to the next bin that the node occupies."""
    first_cell = sample.offsets[route.feature]
    missing_bin = sample.offsets[route.feature + 1] - first_cell - 1
    split.low = levels.ranges[1, first_cell + route.first_right - 1]
    split.high = levels.ranges[0, first_cell + node.next_bin]
    split.weight, split.n_rows, split.feature = 0.0, node.n_rows, route.feature
    split.middle = levels.nodes[route.left + 1].begin
    learned_left = route.first_right + int64(route.span) <= missing_bin
    split.missing_left = learned_left if node.top_bin == missing_bin else node.left_surplus > 0


@compiled
def open_subtrees(
    sample: Sample, params: ExactParams, levels: HistLevels, store: NodeStore, subtrees: np.ndarray
) -> None:
    """Fill in a subtree for each node of the histogram levels, or without those for each root."""
    for index in range(len(subtrees)):
        subtree = subtrees[index]
        subtree.min_weight, subtree.lower, subtree.upper = params.min_leaf_share, -np.inf, np.inf
        if len(levels.nodes) == 0:
            subtree.key = sample.keys[index]
            subtree.tree = index
            subtree.depth = 0
            subtree.begin = index * sample.n_rows
            subtree.end, subtree.entry = subtree.begin + levels.n_listed[index], 2 * int64(subtree.begin)
            levels.n_listed[index] = 0
            continue
        node, route = levels.nodes[index], levels.routes[index]
        subtree.key, subtree.tree, subtree.depth, subtree.begin = node.key, node.tree, node.depth, node.begin
        subtree.end, subtree.entry = node.begin + (0 if route.span else node.n_rows), _entry_of(index, levels)
        if route.span:
            _copy_split(node, route, sample, levels, store.nodes[subtree.entry])
            claim_slot(subtree.entry, store)
