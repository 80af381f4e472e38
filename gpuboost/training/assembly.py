"""From the grower's records to a fitted ensemble."""

import numpy as np

from gpuboost.data.binning import Bins
from gpuboost.model import LEAF, Ensemble


def assemble(nodes: np.ndarray, routes: np.ndarray, bins: Bins, base_scores: np.ndarray) -> Ensemble:
    """Gather each tree's nodes. Trees that grew together are interleaved, but each in breadth-first order."""
    trees = (nodes["round"] - nodes["round"][:1]).astype(np.int64) * len(base_scores) + nodes["tree"]
    order = np.argsort(trees, kind="stable")
    tree_starts = np.concatenate([[0], np.cumsum(np.bincount(trees))])
    place_in_tree = np.empty(len(order), np.int32)
    place_in_tree[order] = np.arange(len(order)) - tree_starts[trees[order]]

    feature, first_right, span, left = (
        routes[name][order] for name in ("feature", "first_right", "span", "left")
    )
    splits = left != order
    first_cell, end_cell = bins.offsets[feature], bins.offsets[feature + 1]
    return Ensemble(
        n_features=len(bins.offsets) - 1,
        base_scores=base_scores,
        tree_starts=tree_starts,
        left=np.where(splits, place_in_tree[left], LEAF),
        feature=feature,
        threshold=np.where(splits, bins.thresholds[first_cell + first_right - 1], 0.0),
        missing_left=splits & (first_cell + first_right + span < end_cell),
        value=nodes["value"][order],
        gain=nodes["gain"][order],
        cover=nodes["cover"][order],
    )
