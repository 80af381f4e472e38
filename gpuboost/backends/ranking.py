"""The arrays that ranking works on. kernels/ranking.cu declares the same in C++.

The rows of a group are neighbours. Ranking reorders them within the group's own stretch, and a "place" is an
index into that order.
"""

from typing import NamedTuple

from gpuboost.backends.layout import Array

TILE_PLACES = 32
# A ranked entry is `key << ROW_BITS | row`. Keys rise as scores fall, and tie where float32 scores do.
ROW_BITS = 32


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
    scales: Array  # (n_groups,) what 1 is in the group's integer sums
    weights: Array  # (n_groups,)
    # To sample pairs, each row draws `n_pairs` others from outside its stretch of `by_label`. Where these
    # three are empty, each of the first `n_pairs` places is paired with every later one.
    by_label: Array  # (n_rows,) int32 rows
    peers_begin: Array  # (n_rows,) int32 indices into `by_label`
    peers_end: Array
    n_pairs: int
    damps_groups: bool  # shrink a group's gradients so that they add up to log2(1 + their sum)
    damps_gaps: bool  # divide a pair's share by the gap between its scores


class Standings(NamedTuple):
    """A round's order, by place."""

    ranked: Array  # (n_rows,) int64
    as_earlier: Array  # (n_rows,) what the place is worth as the earlier one of a pair
    as_later: Array


class Lineup(NamedTuple):
    """Room for a backend to copy rows into ranked order and add up their pairs. All are (n_rows,)."""

    scores: Array
    odds: Array  # e ** score, times a factor that is the same throughout a group
    gains: Array
    places: Array  # int32, by row
    gradients: Array  # int64
    hessians: Array  # int64


class Contest(NamedTuple):
    """What LambdaRank keeps from round to round."""

    groups: Groups
    pairs: Pairs
    room: Lineup
