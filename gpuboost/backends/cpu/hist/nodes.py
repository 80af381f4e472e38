"""Appending nodes to the tree buffer. The twin of kernels/nodes.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.hist.criterion import (
    accepted_gain,
    beats,
    can_split,
    criterion_of,
    set_value,
    weight_of,
)
from gpuboost.backends.cpu.hist.jobs import count_slots, first_node
from gpuboost.backends.cpu.runtime.call_graph import is_recorded
from gpuboost.backends.cpu.runtime.compiler import compiled, inlined
from gpuboost.backends.cpu.sampling import mix, place_in_tree
from gpuboost.backends.layout import GrowParams, Level, Search, TreeBuffer


@inlined
def _append_leaf(buffer: TreeBuffer, tree: int, key: int, depth: int) -> Any:
    cursor = buffer.cursor[0]
    node, route = buffer.nodes[cursor.n_nodes], buffer.routes[cursor.n_nodes]
    node.key, node.tree, node.round, node.gain, node.left_surplus = key, tree, cursor.n_rounds - 1, 0.0, 0
    node.depth, node.next_bin, node.top_bin, node.is_cut = depth, 2**31 - 1, 0, 0
    route.feature, route.left, route.first_right, route.span = 0, cursor.n_nodes, 0, 0
    cursor.n_nodes += 1
    return node


@compiled
def open_roots(pool: np.ndarray, buffer: TreeBuffer, level: Level, params: GrowParams) -> None:
    if is_recorded(pool):
        return
    cursor = buffer.cursor[0]
    if params.is_cart:
        cursor.n_nodes = 0
    cursor.level_start[0], cursor.level_end[0] = cursor.n_nodes, cursor.n_nodes + level.n_slots
    for index in range(level.first_tree, level.first_tree + level.n_slots):
        tree = buffer.trees[index]
        if not params.is_cart:  # whose trees come with keys
            tree.key = mix(params.seed, (cursor.n_rounds - 1) * buffer.n_outputs + index)
        tree.root, tree.depth = cursor.n_nodes, 0
        _append_leaf(buffer, index, tree.key, 0)


@compiled
def total_roots(
    pool: np.ndarray, buffer: TreeBuffer, search: Search, level: Level, params: GrowParams
) -> None:
    """A root's sums are those of any one feature's histogram."""
    if is_recorded(pool):
        return
    for slot in range(level.n_slots):
        tree = buffer.trees[level.first_tree + slot]
        root, feature = buffer.nodes[tree.root], 0
        while place_in_tree(feature, search.n_features, tree.key, params) < 0:
            feature += 1
        for stat in range(len(root.sums)):
            total = 0
            for cell in range(search.offsets[feature], search.offsets[feature + 1]):
                total += search.built[slot, cell, stat]
            root.sums[stat] = total
        set_value(root, -params.max_step, params.max_step, criterion_of(tree, params), params)


@compiled
def apply_splits(
    pool: np.ndarray, buffer: TreeBuffer, search: Search, level: Level, params: GrowParams
) -> None:
    """Give each node the best of its candidates, if that gains enough, and append its children."""
    if is_recorded(pool):
        return
    cursor, below = buffer.cursor[0], 1 - level.depth % 2
    if level.first_slot == 0:
        cursor.level_start[below] = cursor.n_nodes
    for slot in range(level.first_slot, level.first_slot + count_slots(buffer, level)):
        index = first_node(buffer, level.depth) + slot
        node, route = buffer.nodes[index], buffer.routes[index]
        tree = buffer.trees[node.tree]
        criterion = criterion_of(tree, params)
        if not can_split(node, criterion, params):
            continue
        candidates, winner = search.candidates[slot - level.first_slot], 0
        for group in range(1, search.n_groups):
            if beats(candidates[group].score, candidates[group].priority, candidates[winner]):
                winner = group
        best = candidates[winner]
        node.gain = accepted_gain(best.score, node, params)
        if node.gain == 0.0:
            continue

        n_cells = search.offsets[best.feature + 1] - search.offsets[best.feature]
        route.feature, route.left, route.first_right = best.feature, cursor.n_nodes, best.bin + 1
        route.span = n_cells - route.first_right - best.missing_left
        tree.depth = level.depth + 1
        left = best.left_sums[0], best.left_sums[1]
        right = node.sums[0] - left[0], node.sums[1] - left[1]
        # A constraint keeps all that lies below each child on its own side of the two weights' mean.
        direction = search.features[best.feature].direction * (best.bin < n_cells - 2)
        lower, upper = node.lower, node.upper
        middle = (weight_of(left, lower, upper, criterion) + weight_of(right, lower, upper, criterion)) / 2
        for side in range(2):
            child = _append_leaf(buffer, node.tree, mix(node.key, side), level.depth + 1)
            child.parent, child.parent_slot = index, slot
            for stat in range(len(node.sums)):
                child.sums[stat] = node.sums[stat] - best.left_sums[stat] if side else best.left_sums[stat]
            rise = direction if side else -direction
            set_value(child, middle if rise > 0 else lower, middle if rise < 0 else upper, criterion, params)
    cursor.level_end[below] = cursor.n_nodes
