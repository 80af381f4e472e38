"""The least time that each kernel could take, from the bytes and shared atomics that its job needs."""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.datasets import Split
from benchmarks.gpu_visit.rates import Rates
from gpuboost import XGBClassifier

_SAMPLE_ROWS = 50_000
_ROW_NUMBER, _STATS, _SCORE, _VALUE, _SUMS = 4, 8, 8, 4, 16  # bytes; a bin takes one


class Work(NamedTuple):
    n_bytes: float = 0
    n_shared_atomics: float = 0


def floor(work: Work, n_launches: int, rates: Rates) -> dict[str, Any]:
    """Data that stays in the GPU's cache can beat the floor for bytes."""
    seconds, cause = max(
        (work.n_bytes / rates.bytes_per_second, "bytes"),
        (work.n_shared_atomics / rates.shared_atomics_per_second, "atomics"),
        (n_launches * rates.launch_seconds, "launches"),
    )
    return {"floor_seconds": seconds, "floor_set_by": cause}


def least_work(model: XGBClassifier, split: Split) -> dict[str, Work]:
    """By kernel, for the fit of `model` to two classes and its prediction. Nodes' rows come from a sample."""
    trees, (n_rows, n_features), sample = model.ensemble_, split.X.shape, split.X[:_SAMPLE_ROWS]
    leaves = trees.tree_starts[:-1] + model.apply(sample).astype(np.int64)
    sizes = np.bincount(leaves.ravel(), minlength=len(trees.left)) * (n_rows / len(sample))
    levels = list(trees.levels())
    for nodes, left, _ in reversed(levels):
        sizes[nodes] = sizes[left] + sizes[left + 1]

    in_roots, walked = n_rows * trees.n_trees, sum(sizes[nodes].sum() for nodes, _, _ in levels)
    # The deepest splits part no rows, and their children are not scanned.
    upper = levels[: model.max_depth - 1]
    moved = sum(sizes[nodes].sum() for nodes, _, _ in upper)
    in_smaller = sum(np.minimum(sizes[left], sizes[left + 1]).sum() for _, left, _ in upper)
    listed = sum(sizes[nodes].sum() for nodes, _, _ in upper[1:])  # a root's rows need no list
    built = in_roots + in_smaller
    n_scanned = trees.n_trees + 2 * sum(len(nodes) for nodes, _, _ in upper)
    return {
        "binning.bin_chunk": Work(n_rows * n_features * (_VALUE + 2)),  # bins are kept by row and by column
        "gradients.compute_gradients": Work(in_roots * (_SCORE + _VALUE + _STATS)),
        "sampling.start_trees": Work(in_roots * _STATS, 2 * in_roots),
        "histogram.build_histograms": Work(
            built * (_STATS + n_features) + in_smaller * _ROW_NUMBER, 2 * built * n_features
        ),
        "split.find_splits": Work(n_scanned * n_features * model.max_bin * _SUMS),
        "partition.partition": Work(moved * (_ROW_NUMBER + 1) + listed * _ROW_NUMBER),
        "scores.update_scores": Work(2 * in_roots * _SCORE + walked),
        "predict.predict_chunk": Work(len(split.X_test) * (n_features * _VALUE + _SCORE)),
    }
