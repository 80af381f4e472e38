"""What SHAP values need to know of the way from a root to each node, whatever the row."""

from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpuboost.backends.layout import Array, record
from gpuboost.model import LEAF, Ensemble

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
    points, weights = np.polynomial.legendre.leggauss(N_POINTS * n_passes)
    return (points + 1) / 2, weights / 2


def _trace(trees: Ensemble) -> Paths:
    n_nodes, levels = len(trees.left), list(trees.levels())
    edges, parents = np.zeros(n_nodes, EDGE), np.arange(n_nodes)
    shares, products, n_tested = np.ones(n_nodes), np.ones(n_nodes), np.zeros(n_nodes, np.int32)
    tested, cover = np.full(n_nodes, -1), np.maximum(trees.cover, 0)
    for depth, (nodes, left, _) in enumerate(levels):
        features = trees.feature[nodes]
        earlier, earlier_depths = _last_tests(nodes, features, depth, tested, parents)
        earlier_shares, total = products[earlier], cover[left] + cover[left + 1]
        for child in (left, left + 1):
            shares[child] = np.divide(cover[child], total, out=np.full(len(nodes), 0.5), where=total > 0)
            parents[child], tested[child], products[child] = nodes, features, earlier_shares * shares[child]
            edges["earlier_share"][child], edges["earlier_depth"][child] = earlier_shares, earlier_depths
            n_tested[child] = n_tested[nodes] + (earlier_depths == 0)
    edges["share"], edges["n_nodes"] = shares, 1

    means = trees.value.reshape(n_nodes, trees.value_width).astype(np.float64)
    sizes = abs(means).max(axis=1) * (trees.left == LEAF)
    for nodes, left, _ in reversed(levels):
        means[nodes] = shares[left, None] * means[left] + shares[left + 1, None] * means[left + 1]
        edges["n_nodes"][nodes] += edges["n_nodes"][left] + edges["n_nodes"][left + 1]
    by_tree = (np.maximum.reduceat(each, trees.tree_starts[:-1]) for each in (sizes, n_tested))
    return Paths(edges, parents, means, *by_tree)


def _last_tests(
    nodes: np.ndarray, features: np.ndarray, depth: int, tested: np.ndarray, parents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The deepest of each node and its ancestors that an edge on its feature leads to, or else the root."""
    found, depths, open_ = nodes.copy(), np.full(len(nodes), depth), np.arange(len(nodes))
    for above in reversed(range(depth)):
        open_ = open_[tested[found[open_]] != features[open_]]
        if len(open_) == 0:
            break
        found[open_], depths[open_] = parents[found[open_]], above
    return found, depths
