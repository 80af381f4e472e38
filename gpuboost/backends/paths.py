"""What SHAP values need to know of the way from a root to each node, whatever the row."""

from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import roots_legendre

from gpuboost.backends.layout import Array, record
from gpuboost.model import LEAF, Ensemble
from gpuboost.model.structure import preorder

N_POINTS = 4  # of the quadrature, in one pass over a tree

# How a row stands to the splits on one feature, from the root down to some node.
FOLLOWS, STRAYS, HAS_STRAYED = range(3)  # it takes them all; it leaves at the last; it left before

EDGE = record(
    share="f8",  # of the parent's cover that comes this way
    earlier_share="f8",  # the product of the shares of the edges above that test the same feature
    earlier_depth="i4",  # where the last of those ends, or 0
    n_nodes="i4",  # of the subtree that it leads to
)


class Paths(NamedTuple):
    edges: np.ndarray  # the one that leads to each node
    parents: np.ndarray  # a root's is itself
    means: np.ndarray  # (n_nodes, value_width): the mean of the leaves below, weighted by cover
    largest_values: np.ndarray  # of each tree
    n_path_features: np.ndarray  # the most that one path of each tree tests


class Integral(NamedTuple):
    """The struct of that name in kernels/shap.cu."""

    edges: Array
    points: Array  # (n_passes * N_POINTS,) in (0, 1)
    weights: Array
    scale: float  # turns a contribution into fixed point
    n_passes: int
    n_levels: int  # one more than the depth of the deepest tree
    n_edges: int  # of the largest tree
    has_pairs: bool

    @property
    def unit(self) -> float:
        """What 1 in a sum is worth: a power of two. The sums hold twice the interactions."""
        return 1 / (self.scale * (1 + self.has_pairs))


def count_cells(n_features: int, has_pairs: bool) -> int:
    """A row's sums for one output. With pairs, they are a lower triangle with SHAP values on its diagonal."""
    return n_features * (n_features + 1) // 2 if has_pairs else n_features


_paths: WeakKeyDictionary[Ensemble, Paths] = WeakKeyDictionary()


def paths_of(trees: Ensemble) -> Paths:
    if trees not in _paths:
        _paths[trees] = _trace(trees)
    return _paths[trees]


@cache
def quadrature(n_passes: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre on (0, 1), which is exact for a path of `2 * N_POINTS * n_passes` features."""
    points, weights = roots_legendre(N_POINTS * n_passes)  # NumPy's takes cubic time
    return (points + 1) / 2, weights / 2


def _trace(trees: Ensemble) -> Paths:
    n_nodes, levels = len(trees.left), list(trees.levels())
    edges, parents, n_below = np.zeros(n_nodes, EDGE), np.arange(n_nodes), np.ones(n_nodes, np.intp)
    for nodes, left, _ in reversed(levels):
        n_below[nodes] += n_below[left] + n_below[left + 1]
    shares, products, n_tested = np.ones(n_nodes), np.ones(n_nodes), np.zeros(n_nodes, np.int32)
    last_tests, depths = _last_tests(trees, n_below), np.zeros(n_nodes, np.int32)
    cover = np.maximum(trees.cover, 0)
    for depth, (nodes, left, _) in enumerate(levels, start=1):
        earlier, total = last_tests[nodes], cover[left] + cover[left + 1]
        earlier_shares, earlier_depths = products[earlier], depths[earlier]
        for child in (left, left + 1):
            shares[child] = np.divide(cover[child], total, out=np.full(len(nodes), 0.5), where=total > 0)
            parents[child], depths[child], products[child] = nodes, depth, earlier_shares * shares[child]
            edges["earlier_share"][child], edges["earlier_depth"][child] = earlier_shares, earlier_depths
            n_tested[child] = n_tested[nodes] + (earlier_depths == 0)
    edges["share"], edges["n_nodes"] = shares, n_below

    means = trees.value.reshape(n_nodes, trees.value_width).astype(np.float64)
    sizes = abs(means).max(axis=1) * (trees.left == LEAF)
    for nodes, left, _ in reversed(levels):
        means[nodes] = shares[left, None] * means[left] + shares[left + 1, None] * means[left + 1]
    by_tree = (np.maximum.reduceat(each, trees.tree_starts[:-1]) for each in (sizes, n_tested))
    return Paths(edges, parents, means, *by_tree)


def _last_tests(trees: Ensemble, n_below: np.ndarray) -> np.ndarray:
    """For each split, the deepest of it and its ancestors that an edge on its feature leads to, or a root.

    In preorder a subtree is an interval, so the splits on one feature nest as brackets do.
    """
    n_nodes, roots = len(n_below), trees.tree_starts[trees.tree_of_nodes()]
    places, splits = roots + preorder(trees), np.flatnonzero(trees.left != LEAF)
    opens = trees.feature[splits].astype(np.int64) * n_nodes + places[splits]
    order = np.argsort(opens)
    splits, opens, ranks = splits[order], opens[order], np.arange(len(splits))
    n_around = ranks - np.searchsorted(np.sort(opens + n_below[splits]), opens, side="right")

    # The bracket just around another is the last before it that has one fewer around itself.
    keys = np.sort(n_around * n_nodes + ranks)
    inner = keys[keys >= n_nodes]
    outer = keys[np.searchsorted(keys, inner - n_nodes) - 1]
    nodes, ancestors = splits[inner % n_nodes], splits[outer % n_nodes]
    left, found = roots[ancestors] + trees.left[ancestors], np.zeros(n_nodes, np.intp)
    found[nodes] = left + (places[nodes] >= places[left + 1])
    return found
