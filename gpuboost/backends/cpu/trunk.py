"""Into the level loop, and from its nodes to the twigs. The twin of kernels/trunk.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.compiler import at, atomic_add, compiled, inlined, int64
from gpuboost.backends.cpu.gradients import to_stat
from gpuboost.backends.cpu.team import parallel
from gpuboost.backends.twigs import Grove, Sample, Trunk, TwigRules


@inlined
def claim_slot(entry: int, grove: Grove) -> int:
    """The row of `grove.values` for a new node."""
    if len(grove.slots) == 0:
        return entry
    slot = grove.slots[entry] = min(atomic_add(grove.n_claimed, 0, 1), grove.last_slot)
    return slot


@parallel
def list_rows(
    task: int, worker: int, sample: Sample, trunk: Trunk, stats: np.ndarray, lists: np.ndarray, by_class: bool
) -> None:
    """One task lists a tree's rows, and another fills in their statistics."""
    tree = task // 2
    weights, rows, n_kept = sample.weights[tree], lists[tree * sample.n_rows :], 0
    if task % 2 == 0:
        for row in range(sample.n_rows):
            rows[at(n_kept)] = row
            n_kept += weights[row] > 0.0
        trunk.n_listed[tree] = n_kept
    elif len(trunk.trees):
        trunk.trees[tree].key = sample.keys[tree]
        pairs, labels, centre = stats[tree], sample.labels.flat, sample.centre[0]
        for row in range(sample.n_rows):
            pairs[at(2 * row)] = to_stat(labels[row] if by_class else weights[row] * (labels[row] - centre))
            pairs[at(2 * row + 1)] = to_stat(weights[row])


@inlined
def _entry_of(index: int, trunk: Trunk) -> int:
    node = trunk.nodes[index]
    if node.depth == 0:
        return 2 * int64(node.begin)
    left = trunk.routes[node.parent].left
    return 2 * int64(trunk.nodes[left + 1].begin) + index - left


@inlined
def _copy_split(node: Any, route: Any, sample: Sample, trunk: Trunk, split: Any) -> None:
    """A split cuts midway to the next bin that the node occupies."""
    first_cell = sample.offsets[route.feature]
    missing_bin = sample.offsets[route.feature + 1] - first_cell - 1
    split.low = trunk.ranges[1, first_cell + route.first_right - 1]
    split.high = trunk.ranges[0, first_cell + node.next_bin]
    split.weight, split.n_rows, split.feature = 0.0, node.n_rows, route.feature
    split.middle = trunk.nodes[route.left + 1].begin
    learned_left = route.first_right + int64(route.span) <= missing_bin
    split.missing_left = learned_left if node.top_bin == missing_bin else node.left_surplus > 0


@compiled
def open_twigs(sample: Sample, rules: TwigRules, trunk: Trunk, grove: Grove, twigs: np.ndarray) -> None:
    """Fill in a twig for each node of the trunk, or without one for each root."""
    for index in range(len(twigs)):
        twig = twigs[index]
        twig.min_weight, twig.lower, twig.upper = rules.min_leaf_share, -np.inf, np.inf
        if len(trunk.nodes) == 0:
            twig.key, twig.tree, twig.depth, twig.begin = sample.keys[index], index, 0, index * sample.n_rows
            twig.end, twig.entry = twig.begin + trunk.n_listed[index], 2 * int64(twig.begin)
            trunk.n_listed[index] = 0
            continue
        node, route = trunk.nodes[index], trunk.routes[index]
        twig.key, twig.tree, twig.depth, twig.begin = node.key, node.tree, node.depth, node.begin
        twig.end, twig.entry = node.begin + (0 if route.span else node.n_rows), _entry_of(index, trunk)
        if route.span:
            _copy_split(node, route, sample, trunk, grove.nodes[twig.entry])
            claim_slot(twig.entry, grove)
