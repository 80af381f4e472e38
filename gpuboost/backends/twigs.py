"""The arrays of the finder over sorted rows. kernels/twigs.cuh declares the same in C++.

A twig is a node that is still to be grown, with all its rows at hand. Where a node is stored follows from
where its rows lie in the row list, so it needs no counter and cannot depend on scheduling. A split at list
position `middle` owns entries `2 * middle` and `2 * middle + 1`. No split can fall on the first position of a
tree, so the root takes the first entry of that one.
"""

from enum import IntEnum
from typing import NamedTuple

from gpuboost.backends.layout import Array, record

SMALL_NODE_ROWS = 256  # a node of up to this many rows always tries every threshold
MAX_VALUES = 2048  # classes or targets of one tree

TWIG = record(
    key="u8",
    min_weight="f8",  # of a leaf
    lower="f8",  # bounds on the values below it, from monotone constraints
    upper="f8",
    begin="i4",  # its rows, in list `depth % 2`
    end="i4",
    depth="i4",
    tree="i4",
    entry="i8",
)

GROWN = record(
    low="i8",  # the highest key that goes left
    high="i8",  # the lowest key that goes right
    weight="f8",
    impurity="f8",
    n_rows="i4",
    middle="i4",  # 0 for a leaf
    feature="i4",
    missing_left="i4",
)


class Impurity(IntEnum):
    VARIANCE = 0
    GINI = 1
    ENTROPY = 2


class TwigRules(NamedTuple):
    impurity: int
    n_targets: int
    n_values: int  # per node: a mean for each target, or a share for each class of each target
    max_depth: int
    min_split_rows: int
    min_leaf_rows: int
    max_exact_rows: int  # a larger node tries the boundaries of bins first
    n_features: int
    features_per_node: int
    draw_modulus: int  # a prime, at least `n_features`


class Sample(NamedTuple):
    """The rows that a batch of trees learns from."""

    labels: Array  # (n_rows, n_targets) float64: a value, or the place of the row's class among the values
    weights: Array  # (n_trees, n_rows) float64; a tree does not see a row of weight 0
    directions: Array  # (n_features,) int32: 1 or -1 for a monotone constraint, else 0
    columns: Array  # the page's, and the offsets of its features; empty if nothing is binned
    offsets: Array
    n_rows: int


class Grove(NamedTuple):
    """Where twigs grow."""

    lists: Array  # (2, list_length)
    nodes: Array  # (2 * list_length,) GROWN
    values: Array  # (2 * list_length, n_values), or fewer rows if there are `slots`
    is_split: Array  # (list_length,) whether a node splits at each position
    list_length: int
    slots: Array  # (2 * list_length,) int64, or empty: the row of `values` that each node has claimed
    n_claimed: Array  # (1,) int64
    last_slot: int  # shared by all nodes that come too late


class Wave(NamedTuple):
    """Twigs to grow now, and room for those of their children that are left for the next wave."""

    twigs: Array
    children: Array
    n_children: Array  # (1,) int32
    n_twigs: int
