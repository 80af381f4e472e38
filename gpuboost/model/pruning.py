"""Which nodes of CART trees to turn into leaves. `Ensemble.collapsed` then removes what lies below them."""

import heapq

import numpy as np

from gpuboost.model.ensemble import LEAF, Ensemble


def relative_gains(trees: Ensemble) -> np.ndarray:
    """Each split's fall in impurity, weighted by the share of its tree's weight that reaches it."""
    return trees.gain / trees.cover[trees.tree_starts[:-1]].repeat(np.diff(trees.tree_starts))


def beyond_best_leaves(trees: Ensemble, max_leaves: int) -> np.ndarray:
    """The nodes left unsplit by always taking the best split on offer until a tree has `max_leaves`."""
    becomes_leaf = np.ones(len(trees.left), bool)
    for root in trees.tree_starts[:-1].tolist():
        offers = [(0.0, root)] if trees.left[root] != LEAF else []
        for _ in range(max_leaves - 1):
            if not offers:
                break
            _, node = heapq.heappop(offers)
            becomes_leaf[node] = False
            for child in (root + trees.left[node], root + trees.left[node] + 1):
                if trees.left[child] != LEAF:
                    heapq.heappush(offers, (-trees.gain[child], child))
    return becomes_leaf


def not_worth_their_cost(trees: Ensemble, alpha: float) -> np.ndarray:
    """Minimal cost-complexity pruning: the nodes whose best subtree gains no more than `alpha` a split."""
    profit = np.where(trees.left == LEAF, 0.0, relative_gains(trees) - alpha)
    for nodes, left, _ in reversed(list(trees.levels())):
        profit[nodes] = np.maximum(profit[nodes] + profit[left] + profit[left + 1], 0.0)
    return profit <= 1e-12 * alpha  # an alpha from `cost_complexity_path` prunes, however it was rounded


def cost_complexity_path(tree: Ensemble) -> tuple[np.ndarray, np.ndarray]:
    """The alphas at which the pruned tree shrinks, from 0 on, and its leaves' weighted impurity at each."""
    # Below each node: its subtree's remaining links as (-alpha, gain, number of splits), the strongest first.
    links: dict[int, list[tuple[float, float, int]]] = {}
    gains = relative_gains(tree).tolist()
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
