"""CART trees as scikit-learn presents them."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from gpuboost.model.ensemble import LEAF, Ensemble

_UNDEFINED = -2
_preorders: WeakKeyDictionary[Ensemble, np.ndarray] = WeakKeyDictionary()


def preorder(trees: Ensemble) -> np.ndarray:
    """Each node's number within its tree, in the order of a walk that goes left first."""
    if trees in _preorders:
        return _preorders[trees]
    levels, sizes = list(trees.levels()), np.ones(len(trees.left), np.intp)
    for nodes, left, _ in reversed(levels):
        sizes[nodes] += sizes[left] + sizes[left + 1]
    numbers = np.zeros(len(sizes), np.intp)
    for nodes, left, _ in levels:
        numbers[left] = numbers[nodes] + 1
        numbers[left + 1] = numbers[left] + sizes[left]
    return _preorders.setdefault(trees, numbers)


def impurity_decreases(trees: Ensemble) -> np.ndarray:
    """How far the splits on each feature lower the mean impurity of each tree, (n_trees, n_features)."""
    cells = trees.tree_of_nodes() * trees.n_features + trees.feature
    totals = np.bincount(cells, trees.gain, trees.n_trees * trees.n_features)
    return totals.reshape(trees.n_trees, trees.n_features) / trees.cover[trees.tree_starts[:-1], None]


def as_shares(amounts: np.ndarray) -> np.ndarray:
    """Each row of `amounts` scaled to add up to 1, unless it is all zeros."""
    totals = amounts.sum(axis=-1, keepdims=True)
    return amounts / np.where(totals > 0, totals, 1)


def padded_by_target(values: np.ndarray, n_classes: Sequence[int]) -> np.ndarray:
    """Rows that hold the classes of all targets end to end, as (n_rows, n_targets, most classes)."""
    padded = np.zeros((len(values), len(n_classes), max(n_classes)))
    padded[:, np.arange(max(n_classes)) < np.array(n_classes)[:, None]] = values
    return padded


@dataclass(frozen=True, eq=False)
class TreeStructure:
    """One tree in read-only arrays, with the names and the numbering of scikit-learn's `tree_`."""

    children_left: np.ndarray  # -1 at a leaf
    children_right: np.ndarray
    feature: np.ndarray  # -2 at a leaf, as is the threshold
    threshold: np.ndarray
    missing_go_to_left: np.ndarray
    impurity: np.ndarray
    n_node_samples: np.ndarray
    weighted_n_node_samples: np.ndarray
    value: np.ndarray  # (node_count, n_outputs, max_n_classes): class shares, or means
    n_classes: np.ndarray  # of each output; 1 for regression
    n_features: int
    max_depth: int

    @classmethod
    def of(cls, tree: Ensemble, n_classes: list[int]) -> "TreeStructure":
        assert tree.impurity is not None
        assert tree.n_rows is not None
        numbers, splits = preorder(tree), tree.left != LEAF
        arrays = {
            "children_left": np.where(splits, numbers[tree.left], LEAF),
            "children_right": np.where(splits, numbers[tree.left + 1], LEAF),
            "feature": np.where(splits, tree.feature, _UNDEFINED).astype(np.intp),
            "threshold": np.where(splits, tree.threshold, _UNDEFINED),
            "missing_go_to_left": tree.missing_left.astype(np.uint8),
            "impurity": tree.impurity,
            "n_node_samples": tree.n_rows.astype(np.intp),
            "weighted_n_node_samples": tree.cover,
            "value": padded_by_target(tree.value.reshape(len(numbers), -1), n_classes),
        }
        order = numbers.argsort()
        arrays = {name: array[order] for name, array in arrays.items()} | {"n_classes": np.array(n_classes)}
        for array in arrays.values():
            array.flags.writeable = False
        return cls(**arrays, n_features=tree.n_features, max_depth=int(tree.depths()[0]))

    @property
    def node_count(self) -> int:
        return len(self.feature)

    @property
    def n_leaves(self) -> int:
        return (self.node_count + 1) // 2

    @property
    def n_outputs(self) -> int:
        return len(self.n_classes)

    @property
    def max_n_classes(self) -> int:
        return self.value.shape[2]

    def paths_to(self, leaves: np.ndarray) -> sparse.csr_matrix:
        """For each of `leaves`, a row that is 1 at the nodes from the root to it."""
        splits, parents = np.flatnonzero(self.children_left != LEAF), np.full(self.node_count, -1)
        parents[self.children_left[splits]] = parents[self.children_right[splits]] = splits
        steps = [(np.arange(len(leaves)), leaves)]
        while (is_below_root := (nodes := steps[-1][1]) > 0).any():
            steps.append((steps[-1][0][is_below_root], parents[nodes[is_below_root]]))
        rows, nodes = map(np.concatenate, zip(*reversed(steps), strict=True))
        return sparse.csr_matrix((np.ones(len(rows), np.intp), (rows, nodes)), (len(leaves), self.node_count))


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
