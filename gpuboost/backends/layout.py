"""The arrays that the stages of both backends work on. kernels/layout.cuh declares the same in C++."""

from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# A NumPy or a CuPy array, whichever the backend uses.
Array: TypeAlias = Any

N_STATS = 2  # per row, in boosting: gradient and hessian. The kernels sum any number.
N_EXPONENTS = 256  # of a float32
EVERY_ROW, NONZERO_ROWS = 2**32, 0  # special values of `GrowParams.row_threshold`


class Loss(IntEnum):
    """Selects the gradient and link functions inside the backends."""

    SQUARED_ERROR = 0
    LOGISTIC = 1
    SOFTMAX = 2
    # These have one output, and two numbers to tune them:
    SQUARED_LOG = 3
    PSEUDO_HUBER = 4  # the slope
    QUANTILE = 5  # the spread of the residuals, and the quantile
    TWEEDIE = 6  # the variance power: 1 is Poisson's loss, 2 is the gamma loss
    HINGE = 7


def record(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


@cache
def route_record(key_bytes: int = 4) -> np.dtype:
    """One step down a tree: go to `left + 1` if `first_right <= key < first_right + span`, else to `left`.

    The key is a bin or an ordered integer (see keys.py). Either way the missing value is the largest, so
    the span alone says which way it goes. A leaf has no span and is its own left child.

    A split by category has `first_right` 0. While it is grown, its entry of `TreeBuffer.sets` gives the
    sides.
    """
    return record(feature="i4", left="i4", first_right=f"i{key_bytes}", span=f"u{key_bytes}")


@cache
def node_record(n_stats: int) -> np.dtype:
    return record(
        sums=("i8", (n_stats,)),
        key="u8",  # a hash of the seed, the tree and the path to the node
        value="f8",
        cover="f8",
        gain="f8",
        score="f8",  # twice the loss that it saves as a leaf
        lower="f8",  # bounds on its weight and on those below it
        upper="f8",
        weakest="f8",  # while trimming, the least gain on its path
        tree="i4",  # within the round
        round="i4",
        parent="i4",
        parent_slot="i4",  # a slot is a node's place in its level
        left_surplus="i4",  # rows sent left minus rows sent right
        depth="i4",
        begin="i4",  # where its rows lie in the last page's list
        n_rows="i4",
        next_bin="i4",  # of the rows sent right, the lowest bin; and of all rows the highest. Only for CART.
        top_bin="i4",
        stays="i4",  # while trimming, whether its split is kept
        is_cut="i4",  # trimming has made a leaf of a node above it
    )


@cache
def tree_record(n_stats: int) -> np.dtype:
    return record(
        key="u8",
        unit=("f8", (n_stats,)),  # what a fixed-point 1 is worth
        scale=("f4", (n_stats,)),  # 1 / unit
        root="i4",
        depth="i4",
    )


@cache
def candidate_record(n_stats: int) -> np.dtype:
    """The best split of a node within a group of features. A score of 0 means that there is none.

    Of equal scores, the lowest priority wins. A split by category has `bin` -1.
    """
    return record(
        left_sums=("i8", (n_stats,)), score="f8", feature="i4", bin="i4", missing_left="i4", priority="u4"
    )


FEATURE = record(
    zero_bin="i4",  # the bin that 0.0 falls in
    direction="i4",  # 1 or -1 for a monotone constraint, else 0
    n_categories="i4",  # that occur in training
    category_cell="i4",  # its first in `Search.categories`; -1 unless its bins are categories
)

# Entry `depth % 2` of `level_start` and `level_end` gives the nodes of the level at that depth.
CURSOR = record(n_rounds="i4", n_nodes="i4", level_start=("i4", (2,)), level_end=("i4", (2,)))

# Where a node's rows lie in a row list. `moved` counts those sent left in its low half, right in its high.
SEGMENT = record(begin="i4", end="i4", moved="u8")


class GrowParams(NamedTuple):
    """What decides the shape and the values of a tree."""

    seed: int
    max_depth: int
    learning_rate: float
    reg_lambda: float
    reg_alpha: float
    max_step: float  # infinite when leaf weights are not clipped
    min_child_weight: float
    gamma: float
    noise_gain: float  # a gain up to this is taken for rounding noise
    finest_shift: int  # small statistics need not be resolved below 2 ** -finest_shift
    row_threshold: int  # a row is sampled if its 32-bit hash is below this
    features_per_tree: int
    features_per_level: int
    features_per_node: int
    min_rows: int = 0  # a node with fewer is not split
    is_cart: bool = False  # tied features are ordered by a hash, and the leaves are left ready to grow on
    is_monotone: bool = False  # some feature has a direction
    max_leaves: int = 0  # 0 is no limit
    is_best_first: bool = False  # the limit keeps the best splits on offer, not the shallowest
    prune_gain: float = 0.0  # a finished tree loses the subtrees in which no split gains this much
    max_cat_to_onehot: int = 0  # a feature with fewer categories parts one from the rest
    max_cat_threshold: int = 0  # any other parts fewer than this many from the rest


class Columns(NamedTuple):
    """The features of a binned table, on the host. Each has a cell per value bin, then one for missing."""

    offsets: np.ndarray  # (n_features + 1,) each feature's first cell
    features: np.ndarray  # (n_features,) FEATURE
    is_unseen: np.ndarray  # for each cell of the categorical features: it is no training row's category

    @property
    def max_bins(self) -> int:
        return int(np.diff(self.offsets).max())

    @property
    def categorical(self) -> np.ndarray:
        return np.flatnonzero(self.features["category_cell"] >= 0).astype(np.int32)

    @property
    def category_cells(self) -> np.ndarray:
        """How many cells each of the categorical features has."""
        return np.diff(self.offsets)[self.categorical]


class Page(NamedTuple):
    """Consecutive rows of a binned table, stored twice: for histograms, and for following splits."""

    tiles: Array  # (n_tiles, n_rows, tile_width): a row's bins of neighbouring features lie together
    columns: Array  # (n_features, n_rows)
    n_rows: int
    first_row: int  # in the whole table


class SparsePage(NamedTuple):
    """A binned table as a list of entries, for sparse input and exact splits. No histograms are built of it.

    It is stored twice: by column for finding splits, and by row for following them.
    """

    absent_bins: Array  # (n_features,) the bin of each value that has no entry
    offsets: Array  # as in `Columns`
    column_starts: Array  # (3 * n_features + 1,) of the entries below the absent bin, above it, and missing
    rows: Array  # (n_entries,) by column, in the order of the bins
    cells: Array
    row_starts: Array  # (n_rows + 1,)
    row_cells: Array  # (n_entries,) ascending within each row
    n_rows: int
    n_features: int


AnyPage: TypeAlias = Page | SparsePage


class Targets(NamedTuple):
    """What the gradients of a page are computed from."""

    labels: Array  # (n_rows,)
    weights: Array  # (n_rows,), or empty when all are 1
    scores: Array  # (n_outputs, n_rows)


class Rows(NamedTuple):
    """The state of one page's rows while trees grow.

    Each level reads one row list and writes the other. A split keeps its children inside its segment:

        lists[0]  |       node 1        |   node 2, a leaf   |
        lists[1]  |  node 3  |  node 4  |       unused       |
    """

    stats: Array  # (n_outputs, n_rows, n_stats) float32; whoever adds them up scales and rounds them
    lists: Array  # (2, trees_at_once * n_rows)
    segments: Array  # (2, level_capacity)
    n_sampled: Array  # (trees_at_once,)
    work_starts: Array  # (n_jobs + 1,) running total of the histogram work of a level's jobs
    list_length: int
    level_capacity: int


class TreeBuffer(NamedTuple):
    """The trees being grown. Nodes are appended level by level, siblings side by side."""

    cursor: Array  # (1,)
    trees: Array  # (n_outputs,)
    nodes: Array
    routes: Array  # one for each node
    magnitudes: Array  # (n_outputs, n_stats, N_EXPONENTS) rows counted by exponent; zero between rounds
    sets: Array  # (n_nodes, set_words) uint32: of a split by category, a bit for each bin that goes right
    n_outputs: int
    set_words: int


class Search(NamedTuple):
    """The histograms of a level, and the best splits in them."""

    offsets: Array  # these two as in `Columns`
    features: Array
    allowed: (
        Array  # (n_slots, n_features) bool: what each node may split on; empty if `GrowParams` says it all
    )
    built: Array  # (n_jobs, n_cells, n_stats); every page adds to it, and the scan zeroes it again
    kept: Array  # (2, n_jobs, n_cells * n_stats) running sums of this level and the last, for subtraction
    candidates: Array  # (2 * n_jobs, n_groups); each categorical feature is one of the last groups
    categories: Array  # (2 * n_jobs, 3, n_category_cells): running gradients and hessians, then scratch
    n_features: int
    n_cells: int
    n_jobs: int
    n_groups: int
    n_category_cells: int


class Level(NamedTuple):
    """A run of nodes of one depth, from all the trees that grow together.

    A job builds one histogram. If `subtracts` is set it serves two siblings: the one with fewer rows is
    built, and the other is their parent less that one.
    """

    depth: int
    first_tree: int
    first_slot: int
    n_slots: int  # at least as many as exist
    subtracts: bool
    keeps: bool  # the next level will subtract from these histograms
    has_all_rows: bool  # there is one page, so a node may be scanned as soon as it is built

    @property
    def n_jobs(self) -> int:
        return self.n_slots // 2 if self.subtracts else self.n_slots
