"""The arrays of the exact splitter. kernels/exact.cuh declares the same in C++.

A subtree starts as a node that is still to be grown, with all its rows at hand. Where a node is stored
follows from where its rows lie in the row list, so it needs no counter and cannot depend on scheduling. A
split at list position `middle` owns entries `2 * middle` and `2 * middle + 1`. No split can fall on the first
position of a tree, so the root takes the first entry of that one.
"""

from enum import IntEnum
from typing import NamedTuple

from gpuboost.backends.layout import Array, record

SMALL_NODE_ROWS = 256  # a node of up to this many rows always tries every threshold
MAX_VALUES = 2048  # classes or targets of one tree

SUBTREE = record(
    key="u8",
    min_weight="f8",  # of a leaf; at a root, as a share of its own
    lower="f8",  # bounds on the values below it, from monotone constraints
    upper="f8",
    begin="i4",  # its rows, in list `depth % 2`; a subtree without rows is passed over
    end="i4",
    depth="i4",
    tree="i4",
    entry="i8",
)

GROWN = record(
    low="i8",  # the highest key that goes left
    high="i8",  # the lowest key that goes right
    weight="f8",  # 0 for a split of the histogram levels, until its children are added up
    impurity="f8",
    gain="f8",  # while pruning: that of the split, and then that of its subtree less the cost
    n_rows="i4",
    middle="i4",  # 0 for a leaf
    feature="i4",
    n_splits="i4",  # that pruning leaves in its subtree
    first_rank="i4",  # of those, from the tree's left. Below a new leaf, that leaf's place, inverted
    missing_left="?",
    row_list="u1",  # which of the two holds a leaf's rows
    is_taken="?",  # it is within the limit on leaves
)


class Impurity(IntEnum):
    VARIANCE = 0
    GINI = 1
    ENTROPY = 2


class ExactParams(NamedTuple):
    impurity: int
    n_targets: int
    n_values: int  # per node: a mean for each target, or a share for each class of each target
    max_depth: int
    min_split_rows: int
    min_leaf_rows: int
    min_leaf_share: float  # of its tree's weight
    max_exact_rows: int  # a larger node tries the boundaries of bins first
    n_features: int
    features_per_node: int
    draw_modulus: int  # a prime, at least `n_features`


class Sample(NamedTuple):
    """The rows that a batch of trees learns from."""

    labels: Array  # (n_rows, n_targets) float64: a value, or the place of the row's class among the values
    centre: Array  # (1,) float64: a typical value of a regression target, from which histograms measure it
    weights: Array  # (n_trees, n_rows) float64; a tree does not see a row of weight 0
    keys: Array  # (n_trees,) uint64
    directions: Array  # (n_features,) int32: 1 or -1 for a monotone constraint, else 0
    columns: Array  # the page's, and the offsets of its features; empty if nothing is binned
    offsets: Array
    n_rows: int


class NodeStore(NamedTuple):
    """Where subtrees grow."""

    lists: Array  # (2, list_length)
    nodes: Array  # (2 * list_length,) GROWN
    values: Array  # (2 * list_length, n_values), or fewer rows if there are `slots`
    list_length: int
    slots: Array  # (2 * list_length,) int64, or empty: the row of `values` that each node has claimed
    n_claimed: Array  # (1,) int64; listing the rows resets it
    last_slot: int  # shared by all nodes that come too late


class HistLevels(NamedTuple):
    """What the level loop starts from and leaves. Without it, all but `n_listed` are empty."""

    n_listed: Array  # (n_trees,) int32: the rows of each root; 0 between batches
    stats: Array  # as in `Rows`: a weighted label less the centre, or a class; and a weight
    cursor: Array  # these four as in `TreeBuffer`
    trees: Array
    nodes: Array
    routes: Array
    ranges: Array  # (2, n_cells) int64: the lowest and the highest key in each bin
    n_cells: int


class Wave(NamedTuple):
    """Subtrees to grow now, and room for those of their children that are left for the next wave."""

    subtrees: Array
    n_subtrees: Array  # (1,) int32
    children: Array
    n_children: Array  # (1,) int32
    skips_large_leaves: bool = False  # on a GPU, where all blocks share the work of totalling them
