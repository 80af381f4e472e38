"""Finished CART trees, on the backend. kernels/cart_trees.cuh declares the same in C++."""

from typing import NamedTuple

from gpuboost.backends.layout import Array, record

# The fields of an `Ensemble`.
CART_NODE = record(
    threshold="f8",
    key="i8",  # the highest key that goes left (see keys.py)
    cover="f8",
    impurity="f8",
    gain="f8",
    n_rows="i4",
    left="i4",  # within its tree; -1 for a leaf
    feature="i4",
    missing_left="i4",
)


class TreeBuffer(NamedTuple):
    """The trees that the host has not taken yet, end to end."""

    n_trees: Array  # (1,) int32
    starts: (
        Array  # (most trees + 1,) int64: each tree's root, and the last one's end
    )
    nodes: Array  # CART_NODE
    values: Array  # (most nodes, n_values) float64: a node's means, or the shares of its classes
    n_values: int
