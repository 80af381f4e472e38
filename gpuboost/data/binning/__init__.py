"""Turning tables into pages of bins, and bins back into thresholds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gpuboost.backends.arrays import is_on_device
from gpuboost.backends.communicator import ALONE, Communicator
from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import key_dtype, missing_key, threshold_keys, to_keys, to_values, widest
from gpuboost.backends.layout import FEATURE, Array, Columns
from gpuboost.backends.tables import kind_of
from gpuboost.data.binning.cuts import Extremes, FeatureCuts, choose_cuts, cut_batches
from gpuboost.data.binning.pages import bin_rows

MIN_SAMPLE_ROWS = 2**15
_FINE_SAMPLE_ROWS = 2**20
_SAMPLE_ROWS_PER_BIN = 64
_DRAWS_PER_ROW = 4
_MOST_REPEATS = 2**40  # of all rows together, so that no sum or product overflows
MAX_CELLS = 2**30
_CELLS_AT_ONCE = 2**14  # so that temporary arrays stay in the cache


@dataclass(frozen=True)
class Bins:
    """The bins of all features, laid end to end. A feature's last cell is for missing values."""

    offsets: np.ndarray  # (n_features + 1,) each feature's first cell
    thresholds: np.ndarray  # (n_cells,) a bin holds the values up to this; the last value bin's is infinity
    ranges: np.ndarray  # (2, n_cells) the lowest and the highest training value in each bin
    is_categorical: np.ndarray  # (n_features,) bin `i` holds the category whose code is `i`

    @classmethod
    def of_keys(cls, offsets: np.ndarray, key_ranges: np.ndarray, categorical: Iterable[int] = ()) -> Self:
        """From the lowest and the highest key in each cell. The lowest of an empty one is the missing key."""
        ranges, is_categorical = to_values(key_ranges), np.zeros(len(offsets) - 1, bool)
        thresholds = np.full(offsets[-1], np.nan)
        for begin in range(0, offsets[-1] - 1, _CELLS_AT_ONCE):
            lowest, highest = ranges[:, begin : begin + _CELLS_AT_ONCE + 1]
            thresholds[begin : begin + len(lowest) - 1] = threshold_between(highest[:-1], lowest[1:])
        for feature in categorical:
            is_categorical[feature], cells = True, thresholds[offsets[feature] : offsets[feature + 1]]
            cells[:] = np.arange(len(cells)) + 0.5
        thresholds[offsets[1:] - 2], thresholds[offsets[1:] - 1] = np.inf, np.nan
        return cls(offsets, thresholds, ranges, is_categorical)

    @cached_property
    def zero_bins(self) -> np.ndarray:
        return np.add.reduceat(self.thresholds < 0, self.offsets[:-1], dtype=np.int32)

    def columns(self, directions: np.ndarray | int = 0) -> Columns:
        features = np.zeros(len(self.is_categorical), FEATURE)
        features["zero_bin"] = self.zero_bins
        features["direction"] = directions
        features["category_cell"] = -1
        is_unseen = np.empty(0, bool)
        if self.is_categorical.any():
            n_cells = np.diff(self.offsets)[self.is_categorical]
            is_unseen = np.isnan(self.ranges[0, self.is_categorical.repeat(np.diff(self.offsets))])
            features["category_cell"][self.is_categorical] = np.cumsum(n_cells) - n_cells
            features["n_categories"] = np.add.reduceat(
                ~np.isnan(self.ranges[0]), self.offsets[:-1], dtype=np.int32
            )
        return Columns(self.offsets, features, is_unseen)


class BinningParams(NamedTuple):
    """What shapes the bins, besides the values."""

    max_bin: int
    n_categories: Mapping[int, int] = {}  # by column, for those that hold the codes of categories
    # (n_rows,) positive int64 on the backend, if the rows are not to count alike
    sketch_weights: Array | None = None
    row_weights: np.ndarray | None = None  # in place of those: the user's, of this process's rows

    @property
    def n_bins(self) -> int:
        """Value bins: one fewer where the missing bin would otherwise not fit the integer."""
        return self.max_bin - 1 if self.max_bin in (2**8, 2**16) else self.max_bin


def fit_bins(
    backend: Backend, table: Array, bin_params: BinningParams, singled_out: np.ndarray | None = None
) -> tuple[Bins, Any]:
    """Choose bins for a table, and bin it: into a Page, or for a BatchTable into Pages.

    Cuts come from a sample of the rows. Binning all rows then shows each bin's lowest and highest value,
    which tells where the thresholds lie and whether the sample missed rare values.

    CART passes the few rows, if any, that are `singled_out` for bins of their own. Bins then also narrow to
    single rows at both ends of a feature, where an exact tree would isolate the extremes of a skewed column.
    Some may be empty, and so have no threshold.
    """
    table = backend.upload(table) if is_on_device(table) else table  # it may be on another device
    kind, n_bins, sketch_weights = kind_of(table), bin_params.n_bins, bin_params.sketch_weights
    n_rows, n_features = kind.n_whole_rows, table.shape[1]
    extremes = None if singled_out is None else Extremes(singled_out)
    repeats = as_repeats(bin_params.row_weights, kind.comm)
    rows: np.ndarray | None
    if repeats is not None and singled_out is not None:  # picks take no weights, so rows are repeated
        rows = _draw_rows(min(_FINE_SAMPLE_ROWS, _DRAWS_PER_ROW * n_rows), n_rows, repeats)
    else:
        whole = repeats if repeats is None or kind.comm.size == 1 else kind.comm.whole(repeats)
        rows = sample_rows(
            n_rows, n_bins, MIN_SAMPLE_ROWS if singled_out is None else _FINE_SAMPLE_ROWS, whole
        )
    of_sample = sketch_weights
    if repeats is not None and rows is None:  # in the order in which `sample` joins the workers' rows
        of_sample = backend.upload(np.concatenate(kind.comm.allgather(repeats)))
    if rows is not None and singled_out is not None:
        rows = np.append(singled_out, rows)
    sample, rows = kind.sample(rows)
    numeric = np.setdiff1d(np.arange(n_features), np.array(list(bin_params.n_categories), int))
    cuts = choose_cuts(backend, sample, rows, numeric, n_bins, extremes, of_sample)
    for feature, n_categories in sorted(bin_params.n_categories.items()):
        cuts.insert(
            feature, FeatureCuts(to_keys(np.arange(n_categories - 1, dtype=table.dtype)), is_exact=False)
        )
    del sample
    offsets, page, ranges = _bin_by_cuts(backend, table, cuts)

    has_mixed_bin = np.logical_or.reduceat(ranges[0] < ranges[1], offsets[:-1])
    missed_values = np.flatnonzero(has_mixed_bin & np.array([feature.is_exact for feature in cuts]))
    if len(missed_values):
        del page
        of_all_rows = None if singled_out is None else Extremes(singled_out, n_rows // n_bins + 1)
        if kind.is_batched:
            redone = cut_batches(table, missed_values, n_bins, repeats)
        else:
            if repeats is not None and singled_out is None:
                sketch_weights = backend.upload(repeats)
            redone = choose_cuts(backend, table, None, missed_values, n_bins, of_all_rows, sketch_weights)
        for place, better in zip(missed_values, redone, strict=True):
            cuts[place] = better
        offsets, page, ranges = _bin_by_cuts(backend, table, cuts)
    return Bins.of_keys(offsets, ranges, bin_params.n_categories), page


def apply_bins(backend: Backend, table: Array, bins: Bins) -> Any:
    """Bin other rows, so that each follows the same splits by its bins as by its values."""
    return bin_rows(backend, table, threshold_keys(bins.thresholds, table.dtype), bins.offsets)[0]


def as_repeats(weights: np.ndarray | None, comm: Communicator = ALONE) -> np.ndarray | None:
    """How many rows each row counts for, at least 1; None if all count alike. Whole weights are kept."""
    if weights is None:
        return None
    own = weights.min(), weights.max(), len(weights), (weights == np.rint(weights)).all()
    lightest, heaviest, sizes, are_whole = zip(*comm.allgather(own), strict=True)
    if min(lightest) == max(heaviest):
        return None
    most = _MOST_REPEATS // sum(sizes)
    if not (all(are_whole) and max(heaviest) <= most):
        weights = np.rint(weights / max(heaviest) * most)
    return np.maximum(weights, 1).astype(np.int64)


def sample_rows(n_rows: int, n_bins: int, least: int, repeats: np.ndarray | None = None) -> np.ndarray | None:
    """The ascending rows that cuts come from, or None for all."""
    n_sampled = max(least, _SAMPLE_ROWS_PER_BIN * n_bins)
    return None if n_rows <= n_sampled else _draw_rows(n_sampled, n_rows, repeats)


def _draw_rows(n_sampled: int, n_rows: int, repeats: np.ndarray | None) -> np.ndarray:
    """One row of each of equal stretches, chosen by a hash, as if each row were there `repeats` times."""
    if repeats is not None:
        ends = np.cumsum(repeats)
        return np.searchsorted(ends, _draw_rows(min(n_sampled, ends[-1]), ends[-1], None), side="right")
    starts = np.arange(n_sampled + 1) * n_rows // n_sampled
    hashes = np.arange(1, n_sampled + 1, dtype=np.uint64)
    for _ in range(2):
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return starts[:-1] + (hashes >> np.uint64(32)).astype(np.int64) % np.diff(starts)


def _bin_by_cuts(
    backend: Backend, table: Array, cuts: list[FeatureCuts]
) -> tuple[np.ndarray, Any, np.ndarray]:
    dtype = key_dtype(table.dtype)
    ends = np.array([missing_key(dtype) - 1, missing_key(dtype)], dtype)  # any value, then missing
    offsets = np.cumsum([0] + [len(feature.keys) + len(ends) for feature in cuts])
    if offsets[-1] > MAX_CELLS:
        raise ValueError(f"X needs {offsets[-1]:,} bins in all; the limit is {MAX_CELLS:,}. Lower max_bin.")
    keys = np.concatenate([part for feature in cuts for part in (feature.keys, ends)])
    offsets = offsets.astype(np.int32)
    page, ranges = bin_rows(backend, table, keys, offsets)
    comm = kind_of(table).comm
    return offsets, page, ranges if comm.size == 1 else widest(comm.allgather(ranges))


def threshold_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A threshold from `low` up to but not `high`: a float32 near the middle if there is one between them."""
    largest = float(np.finfo(np.float32).max)
    middle = np.where(low == -np.inf, -largest, low) / 2 + np.where(high == np.inf, largest, high) / 2
    short = middle.clip(-largest, largest).astype(np.float32).astype(np.float64)
    middle = np.where((low <= middle) & (middle < high), middle, low)
    return np.where((low < short) & (short < high), short, middle)
