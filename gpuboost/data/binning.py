"""Turning tables into pages of bins, and bins back into thresholds."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.arrays import is_on_device
from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import key_dtype, missing_key, threshold_keys, to_values
from gpuboost.backends.layout import N_STATS, Array, Page
from gpuboost.data.cuts import Extremes, FeatureCuts, choose_cuts

MIN_SAMPLE_ROWS = 2**15
_FINE_SAMPLE_ROWS = 2**20
_SAMPLE_ROWS_PER_BIN = 64
_MAX_CELLS = 2**30


@dataclass(frozen=True)
class Bins:
    """The bins of all features, laid end to end. A feature's last cell is for missing values."""

    offsets: np.ndarray  # (n_features + 1,) each feature's first cell
    thresholds: np.ndarray  # (n_cells,) a bin holds the values up to this; the last value bin's is infinity
    ranges: np.ndarray  # (2, n_cells) the lowest and the highest training value in each bin

    @property
    def zero_bins(self) -> np.ndarray:
        return np.add.reduceat(self.thresholds < 0, self.offsets[:-1], dtype=np.int32)


def fit_bins(
    backend: Backend, table: Array, max_bin: int, singled_out: np.ndarray | None = None
) -> tuple[Bins, Page]:
    """Choose bins for a table, and bin it.

    Cuts come from a sample of the rows. Binning all rows then shows each bin's lowest and highest value,
    which tells where the thresholds lie and whether the sample missed rare values.

    CART passes the few rows, if any, that are `singled_out` for bins of their own. Bins then also narrow to
    single rows at both ends of a feature, where an exact tree would isolate the extremes of a skewed column.
    Some may be empty, and so have no threshold.
    """
    n_bins = max_bin - 1 if max_bin in (2**8, 2**16) else max_bin  # so that the missing bin fits the integer
    table = backend.upload(table) if is_on_device(table) else table  # it may be on another device
    n_rows, n_features = table.shape
    n_sampled = max(
        MIN_SAMPLE_ROWS if singled_out is None else _FINE_SAMPLE_ROWS, _SAMPLE_ROWS_PER_BIN * n_bins
    )
    sample, of_sample = table, None if singled_out is None else Extremes(singled_out)
    if n_rows > n_sampled:
        first_rows = np.empty(0, np.intp) if singled_out is None else singled_out
        sample = table[np.append(first_rows, _sample_rows(n_rows, n_sampled))]
        of_sample = of_sample and Extremes(np.arange(len(first_rows)))
    cuts = choose_cuts(backend, sample, np.arange(n_features), n_bins, of_sample)
    del sample
    offsets, page, (lowest, highest) = _bin_by_cuts(backend, table, cuts)

    has_mixed_bin = np.logical_or.reduceat(lowest < highest, offsets[:-1])
    missed_values = np.flatnonzero(has_mixed_bin & np.array([feature.is_exact for feature in cuts]))
    if len(missed_values):
        del page
        of_all_rows = None if singled_out is None else Extremes(singled_out, n_rows // n_bins + 1)
        redone = choose_cuts(backend, table, missed_values, n_bins, of_all_rows)
        for feature, better in zip(missed_values, redone, strict=True):
            cuts[feature] = better
        offsets, page, (lowest, highest) = _bin_by_cuts(backend, table, cuts)

    ranges = to_values(np.stack([lowest, highest]))
    thresholds = np.append(threshold_between(ranges[1, :-1], ranges[0, 1:]), np.nan)
    thresholds[offsets[1:] - 2], thresholds[offsets[1:] - 1] = np.inf, np.nan
    return Bins(offsets, thresholds, ranges), page


def apply_bins(backend: Backend, table: Array, bins: Bins) -> Page:
    """Bin other rows, so that each follows the same splits by its bins as by its values."""
    return _new_page(backend, table, threshold_keys(bins.thresholds, table.dtype), bins.offsets)[0]


def _sample_rows(n_rows: int, n_sampled: int) -> np.ndarray:
    """One row from each of `n_sampled` equal stretches, chosen by a hash of the stretch's number."""
    starts = np.arange(n_sampled + 1) * n_rows // n_sampled
    hashes = np.arange(1, n_sampled + 1, dtype=np.uint64)
    for _ in range(2):
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return starts[:-1] + (hashes >> np.uint64(32)).astype(np.int64) % np.diff(starts)


def _bin_by_cuts(
    backend: Backend, table: Array, cuts: list[FeatureCuts]
) -> tuple[np.ndarray, Page, np.ndarray]:
    dtype = key_dtype(table.dtype)
    ends = np.array([missing_key(dtype) - 1, missing_key(dtype)], dtype)  # any value, then missing
    offsets = np.cumsum([0] + [len(feature.keys) + len(ends) for feature in cuts])
    if offsets[-1] > _MAX_CELLS:
        raise ValueError(f"X needs {offsets[-1]:,} bins in all; the limit is {_MAX_CELLS:,}. Lower max_bin.")
    keys = np.concatenate([part for feature in cuts for part in (feature.keys, ends)])
    offsets = offsets.astype(np.int32)
    return offsets, *_new_page(backend, table, keys, offsets)


def _new_page(
    backend: Backend, table: Array, cuts: np.ndarray, offsets: np.ndarray
) -> tuple[Page, np.ndarray]:
    n_rows, n_features = table.shape
    max_bins = int(np.diff(offsets).max())
    bin_type = np.uint8 if max_bins <= 2**8 else np.uint16
    width = backend.tile_width(n_features, max_bins, N_STATS)
    tiles = backend.zeros((-(-n_features // width), n_rows, width), bin_type)
    page = Page(tiles, backend.zeros((n_features, n_rows), bin_type), n_rows, first_row=0)
    return page, backend.fill_page(page, table, cuts, offsets)


def threshold_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A threshold from `low` up to but not `high`: a float32 near the middle if there is one between them."""
    largest = float(np.finfo(np.float32).max)
    middle = np.where(low == -np.inf, -largest, low) / 2 + np.where(high == np.inf, largest, high) / 2
    short = middle.clip(-largest, largest).astype(np.float32).astype(np.float64)
    middle = np.where((low <= middle) & (middle < high), middle, low)
    return np.where((low < short) & (short < high), short, middle)
