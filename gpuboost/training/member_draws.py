"""Which rows are held out, and which rows and features each member of an ensemble gets.

Every draw is a hash of the seed and a counter. NumPy's generators may change between its releases.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.training.randomness import key_of, keys_of

_HOLD_OUT, _MEMBERS, _K_MEANS = range(3)  # streams of the ensemble's seed


class Draw(NamedTuple):
    rows: np.ndarray  # ascending, each once
    counts: np.ndarray  # how often each of `rows` was drawn
    features: np.ndarray  # ascending
    seed: int  # for the member's own sampling


def hold_out(seed: int, labels: np.ndarray, fraction: float) -> np.ndarray:
    """Whether each row is held out: `fraction` of each class, with a row on each side if it has two."""
    codes = labels.astype(np.intp)
    sizes = np.bincount(codes)
    quotas = np.minimum(np.maximum(np.rint(fraction * sizes), 1), sizes - 1)
    order = np.lexsort((keys_of(key_of(seed, _HOLD_OUT), range(len(codes))), codes))
    place_in_class = np.empty(len(codes), np.intp)
    place_in_class[order] = np.arange(len(codes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return place_in_class < quotas[codes]


def draw_member(seed: int, index: int, shape: tuple[int, int], drawn_shape: tuple[int, int]) -> Draw:
    """From a table of `shape`: rows with replacement, and features without, as many as in `drawn_shape`."""
    key = key_of(key_of(seed, _MEMBERS), index)
    of_rows, of_features, of_trees = keys_of(key, range(3)).tolist()
    picks = keys_of(of_rows, range(drawn_shape[0])) % np.uint64(shape[0])
    counts = np.bincount(picks.astype(np.intp))
    rows = np.flatnonzero(counts)
    shuffled = keys_of(of_features, range(shape[1])).argsort()
    return Draw(rows, counts[rows], np.sort(shuffled[: drawn_shape[1]]), of_trees >> 32)


def k_means_seed(seed: int) -> int:
    return key_of(seed, _K_MEANS) >> 32
