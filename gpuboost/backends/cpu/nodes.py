"""Appending nodes to the forest. The twin of kernels/nodes.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.compiler import compiled, inlined
from gpuboost.backends.cpu.criterion import (
    accepted_gain,
    beats,
    can_split,
    criterion_of,
    set_value,
    weight_of,
)
from gpuboost.backends.cpu.jobs import count_slots, first_node
from gpuboost.backends.cpu.sampling import mix, place_in_tree
from gpuboost.backends.cpu.tape import is_taped
from gpuboost.backends.layout import Forest, Level, Rules, Search


@inlined
def _append_leaf(forest: Forest, tree: int, key: int, depth: int) -> Any:
    cursor = forest.cursor[0]
    node, route = forest.nodes[cursor.n_nodes], forest.routes[cursor.n_nodes]
    node.key, node.tree, node.round, node.gain, node.left_surplus = key, tree, cursor.n_rounds - 1, 0.0, 0
    node.depth, node.next_bin, node.top_bin, node.is_cut = depth, 2**31 - 1, 0, 0
    route.feature, route.left, route.first_right, route.span = 0, cursor.n_nodes, 0, 0
    cursor.n_nodes += 1
    return node


@compiled
def open_roots(board: np.ndarray, forest: Forest, level: Level, rules: Rules) -> None:
    if is_taped(board):
        return
    cursor = forest.cursor[0]
    if rules.is_cart:
        cursor.n_nodes = 0
    cursor.level_start[0], cursor.level_end[0] = cursor.n_nodes, cursor.n_nodes + level.n_slots
    for index in range(level.first_tree, level.first_tree + level.n_slots):
        tree = forest.trees[index]
        if not rules.is_cart:  # whose trees come with keys
            tree.key = mix(rules.seed, (cursor.n_rounds - 1) * forest.n_outputs + index)
        tree.root, tree.depth = cursor.n_nodes, 0
        _append_leaf(forest, index, tree.key, 0)


@compiled
def total_roots(board: np.ndarray, forest: Forest, search: Search, level: Level, rules: Rules) -> None:
    """A root's sums are those of any one feature's histogram."""
    if is_taped(board):
        return
    for slot in range(level.n_slots):
        tree = forest.trees[level.first_tree + slot]
        root, feature = forest.nodes[tree.root], 0
        while place_in_tree(feature, search.n_features, tree.key, rules) < 0:
            feature += 1
        for stat in range(len(root.sums)):
            total = 0
            for cell in range(search.offsets[feature], search.offsets[feature + 1]):
                total += search.built[slot, cell, stat]
            root.sums[stat] = total
        set_value(root, -rules.max_step, rules.max_step, criterion_of(tree, rules), rules)


@compiled
def apply_splits(board: np.ndarray, forest: Forest, search: Search, level: Level, rules: Rules) -> None:
    """Give each node the best of its candidates, if that gains enough, and append its children."""
    if is_taped(board):
        return
    cursor, below = forest.cursor[0], 1 - level.depth % 2
    if level.first_slot == 0:
        cursor.level_start[below] = cursor.n_nodes
    for slot in range(level.first_slot, level.first_slot + count_slots(forest, level)):
        index = first_node(forest, level.depth) + slot
        node, route = forest.nodes[index], forest.routes[index]
        tree = forest.trees[node.tree]
        criterion = criterion_of(tree, rules)
        if not can_split(node, criterion, rules):
            continue
        candidates, winner = search.candidates[slot - level.first_slot], 0
        for group in range(1, search.n_groups):
            if beats(candidates[group].score, candidates[group].priority, candidates[winner]):
                winner = group
        best = candidates[winner]
        node.gain = accepted_gain(best.score, node, rules)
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
            child = _append_leaf(forest, node.tree, mix(node.key, side), level.depth + 1)
            child.parent, child.parent_slot = index, slot
            for stat in range(len(node.sums)):
                child.sums[stat] = node.sums[stat] - best.left_sums[stat] if side else best.left_sums[stat]
            rise = direction if side else -direction
            set_value(child, middle if rise > 0 else lower, middle if rise < 0 else upper, criterion, rules)
    cursor.level_end[below] = cursor.n_nodes
