"""The costs at which minimal cost-complexity pruning shrinks a CART tree."""

import heapq

import numpy as np

from gpuboost.model.ensemble import LEAF, Ensemble


def cost_complexity_path(tree: Ensemble) -> tuple[np.ndarray, np.ndarray]:
    """The alphas at which the pruned tree shrinks, from 0 on, and its leaves' weighted impurity at each."""
    # Below each node: its subtree's remaining links as (-alpha, gain, number of splits), the strongest first.
    links: dict[int, list[tuple[float, float, int]]] = {}
    gains = (tree.gain / tree.cover[0]).tolist()
    for nodes, lefts, _ in reversed(list(tree.levels())):
        for node, left in zip(nodes.tolist(), lefts.tolist(), strict=True):
            smaller, below = sorted((links.pop(left, []), links.pop(left + 1, [])), key=len)
            for link in smaller:
                heapq.heappush(below, link)
            # A link that would outlast its ancestor goes when that one does.
            gain, n_splits = gains[node], 1
            while below and -below[0][0] >= gain / n_splits:
                _, more_gain, more_splits = heapq.heappop(below)
                gain, n_splits = gain + more_gain, n_splits + more_splits
            heapq.heappush(below, (-gain / n_splits, gain, n_splits))
            links[node] = below

    steps = np.array([(0.0, 0.0, 0), *sorted(links.get(0, []), reverse=True)])
    assert tree.impurity is not None
    of_leaves = (tree.cover * tree.impurity)[tree.left == LEAF].sum() / tree.cover[0]
    return abs(steps[:, 0]), of_leaves + np.cumsum(steps[:, 1])
