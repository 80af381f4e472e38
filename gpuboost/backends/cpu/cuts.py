"""Sorting features, and finding where their bins end. The twin of kernels/cuts.cu."""

import numpy as np

from gpuboost.backends.binning import REFINEMENTS, WEIGHT_PER_ROW, Picks
from gpuboost.backends.cpu.keys import LANES, N_COUNTS, FlatTable, flatten, read_keys, sort_keys
from gpuboost.backends.cpu.runtime.compiler import at, compiled, inlined
from gpuboost.backends.keys import missing_key
from gpuboost.backends.layout import Array


def sort_columns(table: np.ndarray, features: np.ndarray, weights: np.ndarray | None) -> tuple[Array, Array]:
    flat, n_rows = flatten(table), len(table)
    keys = np.empty((len(features), n_rows), flat.bits.dtype)
    sorted_weights = np.empty((len(features), 0 if weights is None else n_rows), np.int64)
    scratch = (
        np.empty((2, n_rows + LANES), keys.dtype),
        np.empty((2, n_rows + LANES), np.uint32),
        np.empty(N_COUNTS, np.int32),
    )
    _sort_columns(
        flat, features, np.empty(0, np.int64) if weights is None else weights, keys, sorted_weights, scratch
    )
    return keys, None if weights is None else sorted_weights


@compiled
def _sort_columns(
    table: FlatTable,
    features: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    sorted_weights: np.ndarray,
    scratch: tuple,
) -> None:
    keys, order, counts = scratch
    for place in range(len(features)):
        read_keys(table, 0, features[place], keys[0, : table.n_rows])
        row = sort_keys(keys, order, table.n_rows, counts)
        for i in range(table.n_rows):
            out[place, i] = keys[row, i]
        for i in range(len(weights)):
            sorted_weights[place, i] = weights[order[row, i]]


def pick_keys(keys: np.ndarray, outliers: np.ndarray, picks: Picks) -> np.ndarray:
    """The sorted picks of each row of sorted `keys`, with the extreme ones repeated."""
    (n_features, n_rows), missing = keys.shape, missing_key(keys.dtype)
    outliers, depths = outliers.repeat(picks.n_repeats, axis=1), picks.depths.repeat(picks.n_repeats)
    last = np.maximum((keys != missing).sum(axis=1) - 1, 0)[:, None]
    even = np.arange(picks.n_even) * last // (picks.n_even - 1)
    places = np.concatenate([np.minimum(depths, last), even, np.maximum(last - depths, 0)], axis=1)
    picked = keys.ravel()[places + np.arange(n_features)[:, None] * n_rows]
    picked = np.concatenate([picked, outliers, outliers - (outliers != missing)], axis=1)
    picked.sort(axis=1)
    return np.ascontiguousarray(picked)


@inlined
def _find_gaps(keys: np.ndarray, weights: np.ndarray, ends: np.ndarray, gaps: np.ndarray) -> int:
    """Fill in the key before each gap between values, and its weight. Returns their number."""
    missing, n_runs, weight = np.iinfo(keys.dtype).max, 0, 0
    for i in range(len(keys)):
        weight += weights[i] if len(weights) else 1
        ends[at(n_runs)], gaps[at(n_runs)] = keys[i], weight
        is_end = keys[i] != (keys[at(i + 1)] if i + 1 < len(keys) else missing)
        n_runs, weight = n_runs + is_end, weight * (not is_end)
    for run in range(n_runs - 1):
        gaps[run] = (gaps[run] + gaps[at(run + 1)]) * WEIGHT_PER_ROW
    return max(n_runs - 1, 0)


@inlined
def _choose_width(gaps: np.ndarray, n_bins: int) -> int:
    width = 2**62
    for _ in range(1 + REFINEMENTS):
        light_weight = n_heavy = 0
        for run in range(len(gaps)):
            light_weight += gaps[run] if gaps[run] < width else 0
            n_heavy += gaps[run] >= width
        width = light_weight // max(n_bins - n_heavy, 1) + 1
    return width


@compiled
def cut_sorted(
    keys: np.ndarray, weights: np.ndarray, n_bins: int, cuts: np.ndarray, counts: np.ndarray, gaps: np.ndarray
) -> None:
    """Begin each row of `cuts` with a feature's. `counts` gets their number, and that of its gaps."""
    for feature in range(len(keys)):
        own = cuts[feature]
        n_gaps = _find_gaps(keys[feature], weights[feature], own, gaps)
        width = 1 if n_gaps < n_bins else _choose_width(gaps[:n_gaps], n_bins)
        n_cuts = passed = 0
        for run in range(n_gaps):
            passed += min(gaps[run], width)
            if passed >= width:
                own[at(n_cuts)], n_cuts, passed = own[run], n_cuts + 1, passed - width
        counts[0, feature], counts[1, feature] = n_cuts, n_gaps
