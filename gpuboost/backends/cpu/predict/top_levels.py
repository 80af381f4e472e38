"""The top levels of each tree, laid out so that a byte says where a row is and how large a value is.

A row's place in them is a label. The root has label 0, a left child keeps its parent's, and each right
child gets a new one. A value is replaced by its rank among the thresholds of a group: up to 255 that share a
feature and send missing values the same way. Splits come in forks: a node, its left child and its right.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.keys import missing_key
from gpuboost.backends.predict import PackedTrees

MAX_SPLITS = 255
CUTS, CUTS_PER_VECTOR = 256, 16
GROUP, RANK, LABEL, RIGHT_LABEL = range(4)  # the fields of a split
LOWEST_RANK = -128  # bytes are signed, which is all that some processors can compare
_FOUR_TIMES = 0x01010101


class TopLevels(NamedTuple):
    forks: np.ndarray  # (n_forks, 3, 4) uint32, parents first; all fields but LADDER are a byte, four times
    fork_starts: np.ndarray  # (n_trees + 1,)
    ends: np.ndarray  # (n_trees, most labels): the node that each label stands for in the end
    values: np.ndarray  # the first of each of those nodes
    depths_below: np.ndarray  # the most steps from one of those to a leaf
    cuts: np.ndarray  # (n_groups, CUTS + CUTS_PER_VECTOR): keys, then the last of each vector of them
    features: np.ndarray  # of each group, among those used
    missing_keys: np.ndarray  # of each group: a key that goes the way that missing values do
    n_steps: int  # that a row is spared, at most


def top_levels_of(trees: PackedTrees) -> TopLevels:
    routes, n_trees = trees.routes, len(trees.roots)
    n_splits, n_forks, depths_below = np.zeros((3, n_trees), np.int64)
    ends = np.zeros((n_trees, min(2 ** int(trees.depths.max()), MAX_SPLITS + 1)), np.uint32)
    # A place is three times the fork's number in its tree, plus 1 or 2 for a child; -1 is a fork yet to open.
    nodes = trees.roots
    owners = np.arange(n_trees)
    labels = np.zeros(n_trees, int)
    places = np.full(n_trees, -1)
    levels: list[tuple[np.ndarray, ...]] = []
    while len(nodes):
        left = routes["left"][nodes]
        splits = (left != nodes) & (routes["feature"][nodes] >= 0)
        splits &= (n_splits + np.bincount(owners[splits], minlength=n_trees) <= MAX_SPLITS)[owners]
        unfinished = owners[~splits & (left != nodes)]
        depths_below[unfinished] = np.maximum(depths_below, trees.depths - len(levels))[unfinished]
        ends[owners, labels] = nodes

        nodes, owners, labels, places, left = (each[splits] for each in (nodes, owners, labels, places, left))
        right_labels, opens = 1 + _take_numbers(n_splits, owners), places < 0
        places[opens] = 3 * _take_numbers(n_forks, owners[opens])
        if not levels:  # a fork that holds the root alone wastes less than many that hold the last level
            opens = np.minimum(trees.depths[owners], MAX_SPLITS.bit_length()) % 2 == 0
        levels.append((nodes, owners, labels, right_labels, places))
        nodes, labels = np.stack([left, left + 1], 1).ravel(), np.stack([labels, right_labels], 1).ravel()
        owners, places = owners.repeat(2), np.where(opens[:, None], places[:, None] + [1, 2], -1).ravel()

    n_steps = sum(len(np.unique(owners)) for _, owners, *_ in levels)
    nodes, owners, labels, right_labels, places = map(np.concatenate, zip(*levels, strict=True))
    groups, ranks, tables = _groups(routes[nodes])
    starts = np.concatenate([[0], np.cumsum(n_forks)])
    # A child that does not split has the highest rank, which no value is above.
    forks = np.full((starts[-1], 3, 4), [0, (LOWEST_RANK + CUTS - 1) * _FOUR_TIMES, 0, 0], np.uint32)
    repeated = (np.stack([LOWEST_RANK + ranks, labels, right_labels], 1) & 255) * _FOUR_TIMES
    forks.reshape(-1, 4)[3 * starts[owners] + places] = np.column_stack([groups, repeated])
    return TopLevels(
        forks, starts, ends, trees.values[ends * np.int64(trees.value_width)], depths_below, *tables, n_steps
    )


def _take_numbers(counters: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each of the sorted `owners`, the next number from its counter."""
    numbers = counters[owners] + np.arange(len(owners)) - owners.searchsorted(owners)
    counters += np.bincount(owners, minlength=len(counters))
    return numbers


def _groups(routes: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each route's group and the highest rank that it sends left; and the groups' fields of `TopLevels`."""
    dtype = routes["first_right"].dtype
    missing = missing_key(dtype)
    is_missing_right = routes["first_right"].astype(routes["span"].dtype) + routes["span"] > missing
    keys, key_numbers = np.unique(routes["first_right"], return_inverse=True)
    kinds = 2 * routes["feature"].astype(np.int64) + is_missing_right
    distinct, cut_of_route = np.unique(kinds << 31 | key_numbers, return_inverse=True)

    kinds = distinct >> 31
    ranks = (np.arange(len(kinds)) - kinds.searchsorted(kinds)) % (CUTS - 1)
    groups, kinds = np.cumsum(ranks == 0) - 1, kinds[ranks == 0]
    cuts = np.full((len(kinds), CUTS + CUTS_PER_VECTOR), missing, dtype)
    cuts[groups, ranks] = keys[distinct & (2**31 - 1)]
    cuts[:, CUTS:] = cuts[:, CUTS_PER_VECTOR - 1 : CUTS : CUTS_PER_VECTOR]
    missing_keys = np.where(kinds % 2, missing - 1, -missing).astype(dtype)
    return groups[cut_of_route], ranks[cut_of_route], (cuts, kinds // 2, missing_keys)
