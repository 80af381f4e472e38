"""Walking rows down fitted trees of any shape. The twin of kernels/predict.cu."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.blocks import (
    Source,
    empty_keys,
    load_block,
    passes_threshold,
    source_of,
    takes_right,
    unload_block,
    used_feature,
)
from gpuboost.backends.cpu.compiler import at, compiled, inlined, internal
from gpuboost.backends.cpu.team import Team, parallel_for
from gpuboost.backends.layout import Array
from gpuboost.backends.packing import Outputs, PackedTrees

_WALKS_TOGETHER = 256  # a block of fewer rows walks several trees at once
_CACHED_NODES = 2**15  # a larger model is fetched anew for each block, so its blocks are longer
_LONG_BLOCK_ROWS = 4096
_KEY_BYTES = 2**21  # the most that a block's keys take, unless that leaves it under 16 rows
_STEPS_FOR_ALL = 8  # after these, walks that have ended are dropped
_WALKS_PER_CALL = 2**23  # per thread: about a tenth of a second, after which Ctrl-C is heard


class _Scratch(NamedTuple):
    """Each array has a part for each worker."""

    keys: np.ndarray  # (n_used_features, rows in a block and some padding)
    walks: np.ndarray  # (3, n_walks): each one's node and row, and those that have not ended
    totals: np.ndarray  # the block's scores: (trees in a round, rows in a block * value_width)


def walk(team: Team, table: Array, trees: PackedTrees, out: Outputs) -> None:
    source, n_rows = source_of(table, trees), out.n_rows
    block_rows = _WALKS_TOGETHER
    if len(trees.routes) > _CACHED_NODES:
        block_rows = max(block_rows, min(_LONG_BLOCK_ROWS, n_rows // (4 * team.size)))
    affordable = max(16, _KEY_BYTES // (trees.n_used_features * table.dtype.itemsize))
    block_rows = max(1, min(block_rows, affordable, -(-n_rows // team.size)))
    padding = 16 * (block_rows % 32 == 0)  # or a row's keys would compete for a few sets of the cache
    scratch = _Scratch(
        empty_keys(source, (team.size, trees.n_used_features, block_rows + padding)),
        np.empty((team.size, 3, max(block_rows, _WALKS_TOGETHER)), np.uint32),
        np.empty((team.size, len(out.scores) // trees.value_width, block_rows * trees.value_width)),
    )
    step = team.size * block_rows * max(4, _WALKS_PER_CALL // (block_rows * max(len(trees.roots), 1)))
    for first in range(0, n_rows, step):
        team.run(_predict, (first, min(first + step, n_rows), block_rows), source, trees, out, scratch)


@inlined
def _step(trees: PackedTrees, keys: np.ndarray, node: int, row: int) -> int:
    route = trees.routes[node]
    if len(trees.category_bits):
        return at(route.left + takes_right(route, keys[used_feature(route), row], trees.category_bits))
    return at(route.left + passes_threshold(route, keys[at(route.feature), row]))


@internal
def _descend(trees: PackedTrees, keys: np.ndarray, walks: np.ndarray, n_walks: int, depth: int) -> None:
    """Take each walk to its leaf, which leads to itself. All step together, so none waits for its load."""
    nodes, rows, pending = walks[0], walks[1], walks[2]
    for _ in range(min(depth, _STEPS_FOR_ALL)):
        for i in range(n_walks):
            nodes[i] = _step(trees, keys, nodes[i], rows[i])
    n_pending = n_walks if depth > _STEPS_FOR_ALL else 0
    for i in range(n_pending):
        pending[i] = i
    while n_pending:
        n_kept = 0
        for place in range(n_pending):
            i = pending[place]
            node = nodes[i]
            nodes[i] = child = _step(trees, keys, node, rows[i])
            pending[at(n_kept)] = i
            n_kept += child != node
        n_pending = n_kept


@inlined
def _add_values(values: np.ndarray, width: int, leaves: np.ndarray, totals: np.ndarray) -> None:
    if width == 1:
        for i in range(len(leaves)):
            totals[i] += values[leaves[i]]
    else:
        for i in range(len(leaves)):
            for k in range(width):
                totals[at(i * width + k)] += values[at(leaves[i] * width + k)]


@internal
def _predict_block(
    task: int,
    worker: int,
    span: tuple[int, int, int],
    source: Source,
    trees: PackedTrees,
    out: Outputs,
    scratch: _Scratch,
) -> None:
    begin, width, n_trees = span[0] + task * span[2], trees.value_width, len(trees.roots)
    n_rows = min(span[2], span[1] - begin)
    keys, walks, totals = scratch.keys[worker], scratch.walks[worker], scratch.totals[worker]
    load_block(source, trees.features, begin, n_rows, keys)
    for output in range(len(out.scores)):
        group, k, base = at(output // width), output % width, trees.base_scores[output]
        for i in range(n_rows):
            totals[group, at(i * width + k)] = out.scores[output, at(begin + i)] if out.is_started else base

    trees_together, group = walks.shape[1] // n_rows, 0
    for first in range(0, n_trees, trees_together):
        n_together, depth = min(trees_together, n_trees - first), 0
        for tree in range(n_together):
            root, depth = trees.roots[at(first + tree)], max(depth, trees.depths[at(first + tree)])
            for i in range(n_rows):
                walks[0, at(tree * n_rows + i)], walks[1, at(tree * n_rows + i)] = root, i
        _descend(trees, keys, walks, n_together * n_rows, depth)
        for tree in range(n_together):
            leaves, root = walks[0, tree * n_rows : (tree + 1) * n_rows], trees.roots[at(first + tree)]
            for i in range(n_rows if len(out.leaves) else 0):
                out.leaves[at(first + tree), at(begin + i)] = leaves[i] - root
            if len(totals):
                _add_values(trees.values, width, leaves, totals[group])
                group = group + 1 if group + 1 < len(totals) else 0

    for output in range(len(out.scores)):
        part, k = totals[output // width], output % width
        for i in range(n_rows):
            out.scores[output, at(begin + i)] = part[at(i * width + k)]
    unload_block(source, begin, n_rows, keys)


@compiled
def _predict(
    board: np.ndarray,
    span: tuple[int, int, int],
    source: Source,
    trees: PackedTrees,
    out: Outputs,
    scratch: _Scratch,
) -> None:
    """`span` is the first row, the row to stop at, and the rows in a block."""
    n_tasks = -(-(span[1] - span[0]) // span[2])
    parallel_for(board, n_tasks, _predict_block, (span, source, trees, out, scratch))
