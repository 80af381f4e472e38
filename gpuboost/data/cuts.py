"""Choosing where a feature's bins end. Integer operations only, so NumPy and CuPy agree."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpuboost.backends.arrays import device_of, to_host
from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import missing_key, to_keys
from gpuboost.backends.layout import Array
from gpuboost.data.batches import BatchTable

_MASS_PER_ROW = 512  # so that the mass of a bin need not be a whole number of rows
_REFINEMENTS = 4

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

    def for_block(block: np.ndarray) -> list[FeatureCuts]:
        is_run = block[-1] - block[0] + 1 == len(block)
        columns = table[:, int(block[0]) : int(block[-1]) + 1] if is_run else table[:, block.tolist()]
        keys = to_keys(backend.upload(columns).T, backend.xp)
        sorted_masses = None if masses is None else masses[keys.argsort()]
        if extremes is None:
            keys.sort(axis=1)
        else:
            keys = _favour_extremes(backend, keys, n_bins, extremes)
        cuts, counts, is_exact = map(backend.download, _cut_sorted(backend.xp, keys, sorted_masses, n_bins))
        return list(map(FeatureCuts, np.split(cuts, np.cumsum(counts[:-1])), is_exact.tolist()))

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


def _favour_extremes(backend: Backend, keys: Array, n_bins: int, extremes: Extremes) -> Array:
    """Sorted picks from each row of `keys`: evenly spaced ones, and many of each extreme one."""
    xp, (n_features, n_rows), n_picks = backend.xp, keys.shape, extremes.picks_per_bin * n_bins
    n_repeats = 4 * extremes.picks_per_bin  # so common that a cut is sure to follow it
    # A cut falls after a common value, so the key just below an outlier's must be made common too.
    outlying = keys[:, backend.upload(extremes.rows[: n_bins // 32].repeat(n_repeats))]
    just_below = outlying - (outlying != missing_key(keys.dtype))
    keys.sort(axis=1)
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


def _cut_sorted(xp: ModuleType, keys: Array, masses: Array | None, n_bins: int) -> tuple[Array, Array, Array]:
    """The cuts of all rows of `keys`, how many each row has, and whether those part all its values."""
    n_features, n_rows = keys.shape
    ends_run = keys != missing_key(keys.dtype)
    ends_run[:, :-1] &= keys[:, :-1] != keys[:, 1:]
    ends = xp.flatnonzero(ends_run)
    feature = ends // n_rows
    run_masses = ends + 1 - feature * n_rows
    run_masses[1:] = xp.minimum(run_masses[1:], ends[1:] - ends[:-1])
    if masses is not None:
        before = _sums_before(xp, masses.ravel())
        run_masses = before[ends + 1] - before[ends + 1 - run_masses]
    is_cut, counts, is_exact = cut_runs(xp, feature, run_masses, n_features, n_bins)
    return keys.ravel()[ends[xp.flatnonzero(is_cut)]], counts, is_exact


def _sums_before(xp: ModuleType, values: Array) -> Array:
    """The sum before each item, and of all."""
    sums = xp.zeros(len(values) + 1, np.int64)
    xp.cumsum(values, out=sums[1:])
    return sums


def cut_runs(
    xp: ModuleType, feature: Array, run_masses: Array, n_features: int, n_bins: int
) -> tuple[Array, Array, Array]:
    """Whether a cut follows each run of equal values; and by feature, how many do and whether all do.

    Runs are sorted by feature and value. Each gap between neighbouring values weighs as much as the runs on
    both sides of it, and a cut falls wherever the running mass passes a multiple of `width`. No gap counts
    for more than one `width`, so a common value gets one bin to itself, and the bins that it would have
    filled go to the other values.
    """
    firsts = xp.searchsorted(feature, xp.arange(n_features + 1))

    def totals(sums: Array) -> Array:
        at_firsts = sums[firsts]
        return at_firsts[1:] - at_firsts[:-1]

    mass = xp.zeros(len(feature), np.int64)
    mass[:-1] = (run_masses[:-1] + run_masses[1:]) * _MASS_PER_ROW * (feature[:-1] == feature[1:])

    is_exact = firsts[1:] - firsts[:-1] <= n_bins
    width = xp.where(is_exact, 1, totals(_sums_before(xp, mass)) // n_bins + 1)
    for _ in range(_REFINEMENTS):
        is_heavy = mass >= width[feature]
        if not is_heavy.any():
            break
        spare_bins = xp.maximum(n_bins - totals(_sums_before(xp, is_heavy)), 1)
        width = totals(_sums_before(xp, mass * ~is_heavy)) // spare_bins + 1

    widths = width[feature]
    capped = xp.minimum(mass, widths)
    sums = _sums_before(xp, capped)
    return (sums[1:] - sums[firsts][feature]) % widths < capped, totals(sums) // width, is_exact
