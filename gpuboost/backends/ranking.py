"""The arrays that ranking works on. kernels/ranking.cu declares the same in C++.

The rows of a group are neighbours. Ranking reorders them within the group's own stretch, and a "place" is an
index into that order.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from gpuboost.backends.layout import Array

TILE_PLACES = 32
# A ranked entry is `key << ROW_BITS | row`. Keys rise as scores fall, and tie where float32 scores do.
ROW_BITS = 32


def rows_of(ranked: Array) -> Array:
    return ranked & (2**ROW_BITS - 1)


def keys_of_entries(ranked: Array) -> Array:
    return ranked >> ROW_BITS


class Groups(NamedTuple):
    starts: Array  # (n_groups + 1,) int64; no group is empty
    of_row: Array  # (n_rows,) int32
    tiles: Array  # int32: each group's first place, and every TILE_PLACES-th after it
    largest: int


class Pairs(NamedTuple):
    """Which pairs of rows LambdaRank compares, and how much each counts.

    Swapping two rows changes the metric by `min(|gap in gains|, 1) * |as_earlier - as_later|`, at most 1.
    """

    gains: Array  # (n_rows,)
    scales: Array  # (n_groups,) what 1 is in the group's integer sums: a power of two
    weights: Array  # (n_groups,)
    # To sample pairs, each row draws `n_pairs` others from outside its stretch of `by_label`. Where these
    # three are empty, each of the first `n_pairs` places is paired with every later one.
    by_label: Array  # (n_rows,) int32 rows
    ties_begin: Array  # (n_rows,) int32 indices into `by_label`
    ties_end: Array
    n_pairs: int
    damps_groups: bool  # shrink a group's gradients so that they add up to log2(1 + their sum)
    damps_gaps: bool  # divide a pair's share by the gap between its scores


class RankOrder(NamedTuple):
    """A round's order, by place."""

    ranked: Array  # (n_rows,) int64
    as_earlier: Array  # (n_rows,) what the place is worth as the earlier one of a pair
    as_later: Array


class RankScratch(NamedTuple):
    """Room for a backend to copy rows into ranked order and add up their pairs. All are (n_rows,)."""

    scores: Array
    odds: Array  # e ** score, times a factor that is the same throughout a group
    gains: Array
    places: Array  # int32, by row
    gradients: Array  # int64
    hessians: Array  # int64


class RankState(NamedTuple):
    """What LambdaRank keeps from round to round."""

    groups: Groups
    pairs: Pairs
    room: RankScratch


class Relevance(NamedTuple):
    """What the `RankOrder` of average precision comes from. The arrays are (n_rows,) int64."""

    labels: Array  # 0 or 1, by row
    earlier_hits: Array  # by place, the relevant rows of all earlier groups
    reciprocals: Array  # by place, 1 / its rank from 1, in fixed point
    unit: float  # what 1 is worth there


class TopPlaces(NamedTuple):
    """The places that a metric looks at."""

    places: Array  # (n_top,) int64, ascending
    gains: Array  # (n_rows,)
    # Unless this is empty, gains are 0 or 1, and each is multiplied by its group's sum up to its place.
    firsts: Array  # (n_top,) int64 indices into `places`: where each one's group begins


class Curves(NamedTuple):
    """A curve for each group: ROC, or else precision against recall."""

    weights: Array  # (2, n_rows) int64: what each row weighs as a positive, and as a negative
    offsets: Array  # (2, n_groups) int64: the sums of those over all earlier groups
    factors: Array  # (n_groups,) of the areas
    is_precision: bool


class Ranker(ABC):
    """Works on one set of groups. A method may overwrite its last result, so a GPU allocates only once."""

    @abstractmethod
    def rank(self, scores: Array) -> Array:
        """The entries of each group by falling score. Rows that tie keep their order."""

    @abstractmethod
    def precision_order(self, relevance: Relevance, ranked: Array) -> RankOrder:
        """A relevant row that moves changes its own precision, and that of each relevant row that it passes.

        Summed from the top, both depend on a place alone, so a swap is worth the difference of two places.
        """

    @abstractmethod
    def pair_gradients(
        self, state: RankState, order: RankOrder, scores: Array, key: int, stats: Array
    ) -> None:
        """Fill `stats`, (n_rows, 2) float32, with LambdaRank's. `key` seeds the sampling of pairs."""

    @abstractmethod
    def count_wins(self, scores: Array) -> Array:
        """For each row, how many later rows of its group score lower, as float64. A tie counts half."""

    @abstractmethod
    def top_gains(self, top: TopPlaces, ranked: Array) -> Array:
        """The gain of the row at each of the top places."""

    @abstractmethod
    def curve_areas(self, curves: Curves, ranked: Array) -> Array:
        """The area under each run of tied predictions, times its curve's factor. Zeros may follow."""
