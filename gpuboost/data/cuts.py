"""Choosing where a feature's bins end."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuboost.backends.arrays import device_of, to_host
from gpuboost.backends.cuts import cut_runs
from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import missing_key, to_keys
from gpuboost.backends.layout import Array
from gpuboost.data.batches import BatchTable

_Tally = tuple[np.ndarray, np.ndarray]  # distinct keys, and the rows of each


class FeatureCuts(NamedTuple):
    keys: np.ndarray  # the last key of each value bin but the last
    is_exact: bool  # each value that was seen has a bin of its own


class Extremes(NamedTuple):
    """Asks for finer bins at both ends of each feature, and for some rows to have bins of their own."""

    rows: np.ndarray
    picks_per_bin: int = 16  # the cuts are chosen among this many evenly spaced values


def choose_cuts(
    backend: Backend,
    table: Array,
    features: np.ndarray,
    n_bins: int,
    extremes: Extremes | None,
    masses: Array | None = None,
) -> list[FeatureCuts]:
    """Cuts that divide each of `features` into at most `n_bins` bins, from all the rows of `table`.

    The bins hold equal numbers of rows, or equal sums of their positive integer `masses`.
    """
    outlying = None if extremes is None else to_keys(to_host(table[extremes.rows[: n_bins // 32]]).T)

    def for_block(block: np.ndarray) -> list[FeatureCuts]:
        keys, sorted_masses = backend.sort_columns(table, block, masses)
        if extremes is not None and outlying is not None:
            keys = _favour_extremes(backend, keys, n_bins, outlying[block], extremes.picks_per_bin)
        cuts, counts, is_exact = backend.cut_sorted(keys, sorted_masses, n_bins)
        parts = (cuts[begin:end] for begin, end in pairwise([0, *np.cumsum(counts).tolist()]))
        return list(map(FeatureCuts, parts, is_exact.tolist()))

    block_size = max(1, backend.budget().sort_cells // len(table))
    blocks = [features[first : first + block_size] for first in range(0, len(features), block_size)]
    return [cuts for block in backend.map(for_block, blocks) for cuts in block]


def cut_batches(table: BatchTable, features: np.ndarray, n_bins: int) -> list[FeatureCuts]:
    """What `choose_cuts` would give for the whole table. It suits features of few distinct values."""
    tallies: list[_Tally] = []
    for block in table.blocks():
        with device_of(block):
            keys = to_keys(to_host(block[:, features.tolist()]).T)
        found = [np.unique(line[line != missing_key(keys.dtype)], return_counts=True) for line in keys]
        tallies = list(map(_merged, tallies, found)) if tallies else found
    cuts = []
    for keys, counts in map(_merged, *table.peers.gather(tallies)):
        is_cut, _, is_exact = cut_runs(np, np.zeros(len(keys), np.intp), counts, 1, n_bins)
        cuts.append(FeatureCuts(keys[is_cut], is_exact.item()))
    return cuts


def _merged(*tallies: _Tally) -> _Tally:
    keys, counts = map(np.concatenate, zip(*tallies, strict=True))
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(places, counts).astype(np.int64)


def _favour_extremes(
    backend: Backend, keys: Array, n_bins: int, outlying: np.ndarray, picks_per_bin: int
) -> Array:
    """Sorted picks from each row of sorted `keys`: evenly spaced ones, and many of each extreme one."""
    xp, (n_features, n_rows), n_picks = backend.xp, keys.shape, picks_per_bin * n_bins
    n_repeats = 4 * picks_per_bin  # so common that a cut is sure to follow it
    # A cut falls after a common value, so the key just below an outlier's must be made common too.
    outlying = backend.upload(outlying.repeat(n_repeats, axis=1))
    just_below = outlying - (outlying != missing_key(keys.dtype))
    steps = np.outer(2 ** np.arange(31), [2, 3]).ravel() - 1  # 1, 2, 3, 5, 7, 11, ...
    depths = np.append(0, steps[steps < n_rows // n_bins])[: n_bins // 8]
    depths = backend.upload(depths.repeat(n_repeats))
    last = xp.maximum((keys != missing_key(keys.dtype)).sum(axis=1) - 1, 0)[:, None]
    even = xp.arange(n_picks) * last // (n_picks - 1)
    places = xp.concatenate([xp.minimum(depths, last), even, xp.maximum(last - depths, 0)], axis=1)
    picks = keys.ravel()[places + xp.arange(n_features)[:, None] * n_rows]
    picks = xp.concatenate([picks, outlying, just_below], axis=1)
    picks.sort(axis=1)
    return picks
