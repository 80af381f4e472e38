"""The weighted median of several trees' predictions."""

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.packing import pack_trees
from gpuboost.model import Ensemble
from gpuboost.training.sums import to_fixed_point

_CHUNK_BITS = 20  # a chunk holds up to 2**20 leaves


def whole_shares(weights: np.ndarray) -> np.ndarray:
    """Whole numbers add up alike on any device. These leave room for a running total over a whole chunk."""
    return np.maximum(to_fixed_point(weights)[0] >> _CHUNK_BITS, 1)


def weighted_medians(backend: Backend, table: Array, trees: Ensemble, weights: np.ndarray) -> Array:
    """For each row, the least prediction that has half of the trees' weight at or below it.

    Only the first `len(weights)` trees count.
    """
    xp, n_trees = backend.xp, len(weights)
    shares = whole_shares(weights)
    total = int(shares.sum())

    # A leaf's rank stands for both its value and its weight, so a plain sort of integers orders the two.
    values = trees.value[: trees.tree_starts[n_trees], 0]
    order = values.argsort(kind="stable")
    rank_of_node = backend.upload(order.argsort().astype(np.int32))
    value_of_rank = backend.upload(values[order])
    share_of_rank = backend.upload(shares[trees.tree_of_nodes()[order]])

    packed, roots = (
        pack_trees(trees, table.dtype, range(n_trees)),
        backend.upload(trees.tree_starts[:n_trees]),
    )
    medians, step = xp.empty(len(table), np.float64), max(1, 2**_CHUNK_BITS // n_trees)
    for first in range(0, len(table), step):
        leaves = backend.apply(table[first : first + step], packed)
        ranks = rank_of_node.take(xp.ascontiguousarray(leaves.T) + roots)
        ranks.sort(axis=1)
        running = share_of_rank.take(ranks.ravel())
        halves = xp.arange(0, len(ranks)) * total + (total + 1) // 2
        places = xp.searchsorted(xp.cumsum(running, out=running), halves)
        medians[first : first + step] = value_of_rank.take(ranks.take(places))
    return medians
