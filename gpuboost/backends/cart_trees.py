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


class CartTrees(NamedTuple):
    """The trees that the host has not taken yet, end to end."""

    n_trees: Array  # (1,) int32
    starts: Array  # (most trees + 1,) int64: each tree's root, and the last one's end
    nodes: Array  # CART_NODE
    values: Array  # (most nodes, n_values) float64: a node's means, or the shares of its classes
    n_values: int


class Pruning(NamedTuple):
    """How grown trees are cut back and stored. The rules apply in this order."""

    impurity_factor: float  # 2 where a variance stands for the Gini impurity of two classes
    pure_impurity: float  # a node with no more is a leaf
    min_decrease: float  # of a split's gain over the weight of its tree
    min_split_draws: int  # if not 0, weights count draws, and are stored in place of the counts of rows
    max_leaves: int  # the best split on offer is taken until there are so many; 0 is no limit
    leaf_cost: float  # alpha, in minimal cost-complexity pruning
    adds_complement: bool  # only the share of the second of two classes was summed, or bounded


class Listing(NamedTuple):
    """Scratch memory for finishing a batch of trees."""

    entries: Array  # (n_trees, width) uint32: each tree's entries of the node store, parents before children
    spare: Array  # the same shape
    n_entries: Array  # (n_trees,) int32
    width: int  # more than a tree has nodes
    n_rows: int  # of the table
