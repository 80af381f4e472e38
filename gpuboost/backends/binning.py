"""A backend's part in choosing cuts and binning a table. Integer operations only, so all backends agree."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gpuboost.backends.keys import to_keys
from gpuboost.backends.layout import Array, Page

WEIGHT_PER_ROW = 512  # so that the weight of a bin need not be a whole number of rows
REFINEMENTS = 4

# A feature's row of results, as keys: how many cuts it has, whether they part all its values, and the cuts.
N_CUTS, IS_EXACT, FIRST_CUT = range(3)


class CutSample(NamedTuple):
    """The rows that cuts come from."""

    table: Array  # on the host, only those rows; on a GPU, the whole table
    rows: Array | None = None  # their int64 numbers in the whole table, unless they are all of it
    weights: Array | None = None  # positive int64 for each row of the whole table, unless all count alike

    @property
    def n_rows(self) -> int:
        return len(self.table if self.rows is None else self.rows)


class Picks(NamedTuple):
    """Some of a feature's sorted values: evenly spaced ones, and extreme ones that count many times.

    A cut falls after a common value, so the key just below an outlier's is picked too.
    """

    outliers: CutSample  # whose values are extreme picks
    depths: np.ndarray  # and so are the values this far from either end
    n_even: int
    n_repeats: int


def cut_runs(
    feature: np.ndarray, run_weights: np.ndarray, n_features: int, n_bins: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whether a cut follows each run of equal values; and by feature, how many do and whether all do.

    Runs are sorted by feature and value. Each gap between neighbouring values weighs as much as the runs on
    both sides of it, and a cut falls wherever the running weight passes a multiple of `width`. No gap counts
    for more than one `width`, so a common value gets one bin to itself, and the bins that it would have
    filled go to the other values.
    """
    firsts = np.searchsorted(feature, np.arange(n_features + 1))

    def totals(sums: np.ndarray) -> np.ndarray:
        at_firsts = sums[firsts]
        return at_firsts[1:] - at_firsts[:-1]

    weight = np.zeros(len(feature), np.int64)
    weight[:-1] = (run_weights[:-1] + run_weights[1:]) * WEIGHT_PER_ROW * (feature[:-1] == feature[1:])

    is_exact = firsts[1:] - firsts[:-1] <= n_bins
    width = np.where(is_exact, 1, totals(_sums_before(weight)) // n_bins + 1)
    for _ in range(REFINEMENTS):
        is_heavy = weight >= width[feature]
        if not is_heavy.any():
            break
        spare_bins = np.maximum(n_bins - totals(_sums_before(is_heavy)), 1)
        width = totals(_sums_before(weight * ~is_heavy)) // spare_bins + 1

    widths = width[feature]
    capped = np.minimum(weight, widths)
    sums = _sums_before(capped)
    return (sums[1:] - sums[firsts][feature]) % widths < capped, totals(sums) // width, is_exact


def _sums_before(values: np.ndarray) -> np.ndarray:
    """The sum before each item, and of all."""
    sums = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=sums[1:])
    return sums


class Binning(ABC):
    @abstractmethod
    def tile_width(self, n_features: int, max_bins: int, n_stats: int) -> int:
        """How many features a tile of a page should hold."""

    @abstractmethod
    def cut_columns(
        self, sample: CutSample, features: np.ndarray, n_bins: int, picks: Picks | None, found: Array
    ) -> None:
        """Fill a row of `found`, laid out as said above, for each of the ascending `features`.

        With `picks`, the cuts are chosen among those, and the sample has no weights. The host does not wait.
        """

    @abstractmethod
    def fill_page(self, page: Page, table: Array, cuts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Bin each value as the first cell of its feature whose cut is at least the value's key.

        Returns the lowest and the highest key in each cell, (2, n_cells). Where a cell is empty, the
        lowest is above the highest.
        """

    def sort_on_host(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sorted keys of 1-D host values, and their places. Backends order equal keys differently."""
        order = (keys := to_keys(values)).argsort()
        return keys[order], order
