"""Taking splits back. The twin of kernels/trimming.cu.

A tree with a limit on its leaves grows level by level like any other. After each level it keeps the splits
that growing leaf by leaf would choose among those found so far. One that is passed over could never come
back, so the tree ends the same, after far fewer and larger steps.
"""

import numpy as np

from gpuboost.backends.cpu.heap import pop, push
from gpuboost.backends.cpu.runtime.call_graph import is_recorded
from gpuboost.backends.cpu.runtime.compiler import compiled, inlined, int64
from gpuboost.backends.layout import GrowParams, Level, TreeBuffer


@inlined
def _keep_first_splits(root: int, buffer: TreeBuffer, params: GrowParams, heap: np.ndarray) -> None:
    """Take the first split on offer until the tree has its leaves."""
    nodes, routes, size, first_offer, n_offers = buffer.nodes, buffer.routes, 0, root, 1
    for _ in range(params.max_leaves - 1):
        for offer in range(first_offer, first_offer + n_offers):
            if routes[offer].span:
                push(offer, heap, size, nodes, params.is_best_first)
                size += 1
        if size == 0:
            break
        taken = pop(heap, size, nodes, params.is_best_first)
        nodes[taken].stays, size, first_offer, n_offers = 1, size - 1, int64(routes[taken].left), 2


@compiled
def trim_trees(
    pool: np.ndarray, buffer: TreeBuffer, roots: Level, params: GrowParams, by_gain: bool, heap: np.ndarray
) -> None:
    """Keep the splits that lead to `prune_gain` if `by_gain`, else those within `max_leaves`."""
    if is_recorded(pool):
        return
    nodes, routes = buffer.nodes, buffer.routes
    begin, end = buffer.trees[roots.first_tree].root, buffer.cursor[0].n_nodes
    for index in range(begin, end):
        nodes[index].stays = by_gain and nodes[index].gain >= params.prune_gain
    for index in range(end - 1, begin - 1, -1):
        if nodes[index].stays and nodes[index].depth:
            nodes[nodes[index].parent].stays = 1
    for slot in range(0 if by_gain else roots.n_slots):
        _keep_first_splits(begin + slot, buffer, params, heap)

    for index in range(begin, end):
        node, route = nodes[index], routes[index]
        if not node.stays:
            node.gain, node.is_cut = 0.0, node.depth > 0 and not nodes[node.parent].stays
            route.feature, route.left, route.first_right, route.span = 0, index, 0, 0
