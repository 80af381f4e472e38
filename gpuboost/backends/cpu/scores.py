"""Adding a round's trees to the scores of binned rows. The twin of kernels/scores.cu."""

import numpy as np

from gpuboost.backends.cpu.compiler import at, compiled, inlined, int64, internal, uint64
from gpuboost.backends.cpu.team import parallel_for
from gpuboost.backends.layout import Forest

BLOCK_ROWS = 256
_TASK_ROWS = 16 * BLOCK_ROWS


@inlined
def goes_right(key: int, first_right: int, span: int) -> bool:
    return uint64(int64(key) - int64(first_right)) < uint64(span)


@inlined
def _walk(routes: np.ndarray, root: int, depth: int, keys: np.ndarray, begin: int, nodes: np.ndarray) -> None:
    """Put in `nodes` the leaves of the rows from `begin` on. `keys` is (n_features, n_rows).

    All rows take a step together, so that none waits for its own last load. A leaf leads to itself.
    """
    route = routes[root]
    column, left, first_right, span = keys[route.feature, begin:], route.left, route.first_right, route.span
    for i in range(len(nodes)):
        nodes[i] = left + goes_right(column[i], first_right, span)
    for _ in range(1, depth):
        for i in range(len(nodes)):
            route = routes[nodes[i]]
            key = keys[at(route.feature), at(begin + i)]
            nodes[i] = route.left + goes_right(key, route.first_right, route.span)


@internal
def _update_rows(
    task: int, worker: int, columns: np.ndarray, scores: np.ndarray, forest: Forest, scratch: np.ndarray
) -> None:
    n_rows = scores.shape[1]
    for begin in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, n_rows), BLOCK_ROWS):
        leaves = scratch[worker, : min(BLOCK_ROWS, n_rows - begin)]
        for output in range(forest.n_outputs):
            tree = forest.trees[output]
            _walk(forest.routes, tree.root, tree.depth, columns, begin, leaves)
            for i in range(len(leaves)):
                scores[output, at(begin + i)] += forest.nodes[leaves[i]].value


@compiled
def update_scores(
    board: np.ndarray, columns: np.ndarray, scores: np.ndarray, forest: Forest, scratch: np.ndarray
) -> None:
    """`scratch` is (n_workers, BLOCK_ROWS) uint32."""
    parallel_for(board, -(-scores.shape[1] // _TASK_ROWS), _update_rows, (columns, scores, forest, scratch))
