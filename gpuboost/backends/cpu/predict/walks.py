"""Walking a block of rows down trees, and keeping its scores."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.predict.blocks import passes_threshold, takes_right, used_feature
from gpuboost.backends.cpu.runtime.compiler import at, inlined, int64, internal, prefetch
from gpuboost.backends.predict import Outputs, PackedTrees

NODES, ROWS = 0, 1  # the rows of an array of walks
_LIVE_NODES, _LIVE_ROWS, _LIVE_PLACES = 2, 3, 4  # of those that have not ended
WALK_FIELDS = 5

_LINE_BYTES = 64
_RUN_WALKS = 256  # their keys stay in the first cache
_STEPS_FOR_ALL = 8  # in deeper trees, walks that have ended are dropped
_STEPS_BETWEEN_DROPS = 3


class BlockScratch(NamedTuple):
    """Each array has a part for each worker."""

    keys: np.ndarray  # (n_used_features, rows in a block and some padding)
    walks: np.ndarray  # (WALK_FIELDS, n_walks) uint32
    totals: np.ndarray  # the block's scores: (trees in a round, rows in a block * value_width)


class RowBlock(NamedTuple):
    """Some rows of the table, and one worker's part of the `BlockScratch`."""

    begin: int
    n_rows: int
    keys: np.ndarray
    walks: np.ndarray
    totals: np.ndarray


@inlined
def _step(trees: PackedTrees, keys: np.ndarray, nodes: np.ndarray, rows: np.ndarray, n_walks: int) -> None:
    """All walks step together and ask for their next node at once, so that none waits for a load."""
    routes, bits = trees.routes, trees.category_bits
    for i in range(0 if len(bits) else n_walks):
        route = routes[nodes[i]]
        nodes[i] = child = route.left + passes_threshold(route, keys[at(route.feature), rows[i]])
        prefetch(routes, child)
    for i in range(n_walks if len(bits) else 0):
        route = routes[nodes[i]]
        nodes[i] = child = route.left + takes_right(route, keys[used_feature(route), rows[i]], bits)
        prefetch(routes, child)


@internal
def descend(trees: PackedTrees, keys: np.ndarray, walks: np.ndarray, n_walks: int, depth: int) -> None:
    """Take each walk to its leaf, which leads to itself."""
    nodes, rows, places = walks[_LIVE_NODES], walks[_LIVE_ROWS], walks[_LIVE_PLACES]
    for first in range(0, n_walks, _RUN_WALKS):
        n_live, ends, first_rows = min(_RUN_WALKS, n_walks - first), walks[NODES, first:], walks[ROWS, first:]
        for _ in range(depth if depth <= _STEPS_FOR_ALL else _STEPS_BETWEEN_DROPS):
            _step(trees, keys, ends, first_rows, n_live)
        if depth <= _STEPS_FOR_ALL:
            continue
        for i in range(n_live):
            nodes[i], rows[i], places[i] = ends[i], first_rows[i], i
        while n_live:
            for _ in range(_STEPS_BETWEEN_DROPS):
                _step(trees, keys, nodes, rows, n_live)
            n_kept = at(0)
            for i in range(n_live):
                node, row, place = nodes[i], rows[i], places[i]
                ends[place] = nodes[n_kept] = node
                rows[n_kept], places[n_kept] = row, place
                n_kept += at(trees.routes[node].left != node)
            n_live = int64(n_kept)


@inlined
def fetch_tree(trees: PackedTrees, tree: int, array: np.ndarray, per_node: int, n_rows: int) -> None:
    """Read a tree's part of `array` in order, if `n_rows` would otherwise ask for most of it at random."""
    stop = trees.roots[at(tree + 1)] if tree + 1 < len(trees.roots) else len(trees.routes)
    first, stop, per_line = trees.roots[at(tree)] * per_node, stop * per_node, _LINE_BYTES // array.itemsize
    if stop - first < 4 * n_rows * per_line:
        for index in range(first, stop, per_line):
            prefetch(array, index)


@internal
def open_totals(trees: PackedTrees, out: Outputs, begin: int, n_rows: int, totals: np.ndarray) -> None:
    width = trees.value_width
    for output in range(len(out.scores)):
        part, k, base = totals[output // width], output % width, trees.base_scores[output]
        for i in range(n_rows):
            part[at(i * width + k)] = out.scores[output, at(begin + i)] if out.is_started else base


@inlined
def take_leaves(
    trees: PackedTrees, tree: int, leaves: np.ndarray, out: Outputs, begin: int, totals: np.ndarray
) -> None:
    """Note where the rows from `begin` on have ended in `tree`, as far as `out` asks."""
    width, values, root = trees.value_width, trees.values, trees.roots[at(tree)]
    for i in range(len(leaves) if len(out.leaves) else 0):
        out.leaves[at(tree), at(begin + i)] = leaves[i] - root
    if len(totals):
        part = totals[at(tree) % at(len(totals)) if len(totals) > 1 else at(0)]
        for i in range(len(leaves) if width == 1 else 0):
            part[i] += values[leaves[i]]
        for i in range(len(leaves) if width == 2 else 0):
            first, second = values[at(2 * leaves[i])], values[at(2 * leaves[i] + 1)]
            part[at(2 * i)], part[at(2 * i + 1)] = part[at(2 * i)] + first, part[at(2 * i + 1)] + second
        for i in range(len(leaves) if width > 2 else 0):
            for k in range(width):
                part[at(i * width + k)] += values[at(leaves[i] * width + k)]


@internal
def close_totals(out: Outputs, width: int, begin: int, n_rows: int, totals: np.ndarray) -> None:
    for output in range(len(out.scores)):
        part, k = totals[output // width], output % width
        for i in range(n_rows):
            out.scores[output, at(begin + i)] = part[at(i * width + k)]


@inlined
def walk_trees(trees: PackedTrees, block: RowBlock, out: Outputs) -> None:
    (begin, n_rows, keys, walks, totals), n_trees = block, len(trees.roots)
    trees_together = walks.shape[1] // n_rows
    for first in range(0, n_trees, trees_together):
        n_together, depth = min(trees_together, n_trees - first), 0
        roots, depths = trees.roots[first:], trees.depths[first:]
        for tree in range(n_together):
            depth = max(depth, depths[tree])
        for i in range(n_rows):
            for tree in range(n_together):
                walks[NODES, at(tree * n_rows + i)], walks[ROWS, at(tree * n_rows + i)] = roots[tree], i
        descend(trees, keys, walks, n_together * n_rows, depth)
        for tree in range(n_together):
            leaves = walks[NODES, tree * n_rows : (tree + 1) * n_rows]
            take_leaves(trees, first + tree, leaves, out, begin, totals)
