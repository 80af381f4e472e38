"""From the grower's records to a fitted ensemble."""

import numpy as np

from gpuboost.backends.levels import Grown
from gpuboost.data.binning import Bins
from gpuboost.model import LEAF, Ensemble


def assemble(grown: Grown, bins: Bins, base_scores: np.ndarray) -> Ensemble:
    """Gather each tree's nodes. Trees that grew together are interleaved, but each in breadth-first order."""
    nodes, routes, sets = grown
    trees = (nodes["round"] - nodes["round"][:1]).astype(np.int64) * len(base_scores) + nodes["tree"]
    order = np.argsort(trees, kind="stable")
    order = order[nodes["is_cut"][order] == 0]
    tree_starts = np.concatenate([[0], np.cumsum(np.bincount(trees[order]))])
    place_in_tree = np.empty(len(nodes), np.int32)
    place_in_tree[order] = np.arange(len(order)) - tree_starts[trees[order]]

    feature, first_right, span, left = (
        routes[name][order] for name in ("feature", "first_right", "span", "left")
    )
    splits, first_cell, end_cell = span > 0, bins.offsets[feature], bins.offsets[feature + 1]
    n_categories = categories = None
    if (by_category := np.flatnonzero(splits & (first_right == 0))).size:
        owners, codes = _codes_in(sets[order[by_category]])
        is_value = codes < (end_cell - first_cell - 1)[by_category[owners]]
        n_categories = np.bincount(by_category[owners[is_value]], minlength=len(order)).astype(np.int32)
        categories = codes[is_value].astype(np.int32)
    return Ensemble(
        n_features=len(bins.offsets) - 1,
        base_scores=base_scores,
        tree_starts=tree_starts,
        left=np.where(splits, place_in_tree[left], LEAF),
        feature=feature,
        threshold=np.where(first_right > 0, bins.thresholds[first_cell + first_right - 1], 0.0),
        missing_left=splits & (first_cell + first_right + span < end_cell),
        value=nodes["value"][order],
        gain=nodes["gain"][order],
        cover=nodes["cover"][order],
        n_categories=n_categories,
        categories=categories,
    )


def _codes_in(sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the place of each bit that is set."""
    owners, words = np.nonzero(sets)
    which, bits = np.nonzero(sets[owners, words, None] >> np.arange(32, dtype=np.uint32) & 1)
    return owners[which], 32 * words[which] + bits
