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
def is_in_set(bin_: int, words: np.ndarray) -> int:
    return int64(words[at(bin_ >> 5)]) >> (bin_ & 31) & 1


@inlined
def child_of(node: int, bin_: int, forest: Forest) -> int:
    route = forest.routes[at(node)]
    if (route.first_right == 0) & (route.span > 0):
        return route.left + is_in_set(bin_, forest.sets[at(node)])
    return route.left + goes_right(bin_, route.first_right, route.span)


@inlined
def _walk(forest: Forest, root: int, depth: int, columns: np.ndarray, begin: int, nodes: np.ndarray) -> None:
    """Put in `nodes` the leaves of the rows from `begin` on.

    All rows take a step together, so that none waits for its own last load. A leaf leads to itself.
    """
    routes, sets, route = forest.routes, forest.sets, forest.routes[root]
    column, left, first_right, span = (
        columns[route.feature, begin:],
        route.left,
        route.first_right,
        route.span,
    )
    for i in range(len(nodes)):
        nodes[i] = left + goes_right(column[i], first_right, span) if first_right else root
    for _ in range(first_right > 0, depth):
        for i in range(0 if forest.set_words else len(nodes)):
            route = routes[nodes[i]]
            bin_ = columns[at(route.feature), at(begin + i)]
            nodes[i] = route.left + goes_right(bin_, route.first_right, route.span)
        for i in range(len(nodes) if forest.set_words else 0):
            route = routes[nodes[i]]
            bin_ = int64(columns[at(route.feature), at(begin + i)])
            # Both tests are made, as no branch could foresee which applies. A span holds any bin of a set.
            is_set = (route.first_right == 0) & (route.span > 0)
            is_right = is_in_set(bin_ * is_set, sets[nodes[i]]) | (not is_set)
            nodes[i] = route.left + (is_right & goes_right(bin_, route.first_right, route.span))


@internal
def _update_rows(
    task: int, worker: int, columns: np.ndarray, scores: np.ndarray, forest: Forest, scratch: np.ndarray
) -> None:
    n_rows = scores.shape[1]
    for begin in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, n_rows), BLOCK_ROWS):
        leaves = scratch[worker, : min(BLOCK_ROWS, n_rows - begin)]
        for output in range(forest.n_outputs):
            tree = forest.trees[output]
            _walk(forest, tree.root, tree.depth, columns, begin, leaves)
            for i in range(len(leaves)):
                scores[output, at(begin + i)] += forest.nodes[leaves[i]].value


@compiled
def update_scores(
    board: np.ndarray, columns: np.ndarray, scores: np.ndarray, forest: Forest, scratch: np.ndarray
) -> None:
    """`scratch` is (n_workers, BLOCK_ROWS) uint32."""
    parallel_for(board, -(-scores.shape[1] // _TASK_ROWS), _update_rows, (columns, scores, forest, scratch))
