"""Walking rows down trees. The twin of kernels/predict.cu."""

import numpy as np

from gpuboost.backends.cpu.binning import Table, read_keys
from gpuboost.backends.cpu.compiler import at, compiled, inlined, int64, internal, uint64
from gpuboost.backends.cpu.team import parallel_for
from gpuboost.backends.packing import Outputs, PackedTrees

BLOCK_ROWS = 256


@inlined
def _goes_right(key: int, first_right: int, span: int) -> bool:
    return uint64(int64(key) - int64(first_right)) < uint64(span)


@inlined
def _walk(routes: np.ndarray, root: int, depth: int, keys: np.ndarray, begin: int, nodes: np.ndarray) -> None:
    """Put in `nodes` the leaves of the rows from `begin` on. `keys` is (n_features, n_rows).

    All rows take a step together, so that none waits for its own last load. A leaf leads to itself.
    """
    route = routes[root]
    column, left, first_right, span = keys[route.feature, begin:], route.left, route.first_right, route.span
    for i in range(len(nodes)):
        nodes[i] = left + _goes_right(column[i], first_right, span)
    for _ in range(1, depth):
        for i in range(len(nodes)):
            route = routes[nodes[i]]
            key = keys[at(route.feature), at(begin + i)]
            nodes[i] = route.left + _goes_right(key, route.first_right, route.span)


@internal
def _predict_block(
    task: int,
    worker: int,
    first_row: int,
    table: Table,
    trees: PackedTrees,
    out: Outputs,
    keys: np.ndarray,
    scratch: np.ndarray,
) -> None:
    begin = first_row + task * BLOCK_ROWS
    leaves, width = scratch[worker, : min(BLOCK_ROWS, table.n_rows - begin)], trees.value_width
    for i in range(trees.n_used_features):
        read_keys(table, begin, trees.features[i], keys[worker, i, : len(leaves)])
    for output in range(len(out.scores)):
        for i in range(len(leaves)):
            out.scores[output, at(begin + i)] = trees.base_scores[output]
    for tree in range(len(trees.roots)):
        _walk(trees.routes, trees.roots[tree], trees.depths[tree], keys[worker], 0, leaves)
        for i in range(len(leaves) if len(out.leaves) else 0):
            out.leaves[tree, at(begin + i)] = leaves[i] - trees.roots[tree]
        for k in range(width if len(out.scores) else 0):
            totals = out.scores[(tree * width + k) % trees.n_outputs, begin:]
            for i in range(len(leaves)):
                totals[i] += trees.values[at(leaves[i] * width + k)]


@compiled
def predict(
    board: np.ndarray,
    span: tuple[int, int],
    table: Table,
    trees: PackedTrees,
    out: Outputs,
    keys: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Walk a `span` of whole blocks. `keys` is (n_workers, n_used_features, rows in a block)."""
    n_tasks = -(-(span[1] - span[0]) // BLOCK_ROWS)
    parallel_for(board, n_tasks, _predict_block, (span[0], table, trees, out, keys, scratch))
