"""Choosing where a feature's bins end."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.arrays import device_of, is_on_device, to_host
from gpuboost.backends.binning import FIRST_CUT, IS_EXACT, N_CUTS, CutSample, Picks, cut_runs
from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import key_dtype, missing_key, to_keys
from gpuboost.backends.layout import Array
from gpuboost.data.batches import BatchTable

_LEAST_CELLS = 256  # that a column takes in sorting, however short: it has a count for each value of a byte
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
    rows: np.ndarray | None,
    features: np.ndarray,
    n_bins: int,
    extremes: Extremes | None,
    sketch_weights: Array | None = None,
) -> list[FeatureCuts]:
    """Cuts that divide each of `features` into at most `n_bins` bins, from some `rows` of `table` or all.

    The bins hold equal numbers of rows, or equal sums of their positive integer `sketch_weights`.
    """
    sample = _sample(backend, table, rows)._replace(weights=sketch_weights)
    picks, n_rows, most_cuts = None, sample.n_rows, min(n_bins, sample.n_rows) - 1
    if extremes is not None:
        steps = np.outer(2 ** np.arange(31), [2, 3]).ravel() - 1  # 1, 2, 3, 5, 7, 11, ...
        depths = np.append(0, steps[steps < n_rows // n_bins])[: n_bins // 8]
        outliers, most_cuts = _sample(backend, table, extremes.rows[: n_bins // 32]), n_bins - 1
        n_repeats = 4 * extremes.picks_per_bin  # so common that a cut is sure to follow
        picks = Picks(outliers, depths, extremes.picks_per_bin * n_bins, n_repeats)

    found = backend.zeros((len(features), FIRST_CUT + most_cuts), key_dtype(table.dtype))
    block_size = max(1, backend.budget().sort_cells // max(n_rows, picks.n_even if picks else _LEAST_CELLS))
    blocks = [slice(first, first + block_size) for first in range(0, len(features), block_size)]
    backend.map(lambda some: backend.cut_columns(sample, features[some], n_bins, picks, found[some]), blocks)
    on_host = backend.download(found)
    counts, are_exact = on_host[:, N_CUTS].tolist(), (on_host[:, IS_EXACT] != 0).tolist()
    cuts = (keys[:count] for keys, count in zip(on_host[:, FIRST_CUT:], counts, strict=True))
    return list(map(FeatureCuts, cuts, are_exact))


def _sample(backend: Backend, table: Array, rows: np.ndarray | None) -> CutSample:
    if rows is None:
        return CutSample(table)
    return CutSample(table if is_on_device(table) else table[rows], backend.upload(rows.astype(np.int64)))


def cut_batches(
    table: BatchTable, features: np.ndarray, n_bins: int, repeats: np.ndarray | None
) -> list[FeatureCuts]:
    """What `choose_cuts` would give for the whole table. It suits features of few distinct values."""
    tallies: list[_Tally] = []
    first = 0
    for block in table.blocks():
        with device_of(block):
            keys = to_keys(to_host(block[:, features.tolist()]).T)
        own = np.ones(len(block)) if repeats is None else repeats[first : (first := first + len(block))]
        are_present = keys != missing_key(keys.dtype)
        found = [_merged((line[kept], own[kept])) for line, kept in zip(keys, are_present, strict=True)]
        tallies = list(map(_merged, tallies, found)) if tallies else found
    cuts = []
    for keys, counts in map(_merged, *table.comm.allgather(tallies)):
        is_cut, _, is_exact = cut_runs(np.zeros(len(keys), np.intp), counts, 1, n_bins)
        cuts.append(FeatureCuts(keys[is_cut], is_exact.item()))
    return cuts


def _merged(*tallies: _Tally) -> _Tally:
    keys, counts = map(np.concatenate, zip(*tallies, strict=True))
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(places, counts).astype(np.int64)
