"""A backend's part in choosing cuts and binning a table."""

from abc import ABC, abstractmethod

import numpy as np

from gpuboost.backends.cuts import Picks, Sample
from gpuboost.backends.keys import to_keys
from gpuboost.backends.layout import Array, Page


class Binning(ABC):
    @abstractmethod
    def tile_width(self, n_features: int, max_bins: int, n_stats: int) -> int:
        """How many features a tile of a page should hold."""

    @abstractmethod
    def cut_columns(
        self, sample: Sample, features: np.ndarray, n_bins: int, picks: Picks | None, found: Array
    ) -> None:
        """Fill a row of `found`, laid out as backends/cuts.py says, for each of the ascending `features`.

        With `picks`, the cuts are chosen among those, and the sample has no masses. The host does not wait.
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
