"""A backend's part in choosing cuts and binning a table."""

from abc import ABC, abstractmethod

import numpy as np

from gpuboost.backends.layout import (
    Array,
    Page,
)


class Binning(ABC):
    @abstractmethod
    def tile_width(self, n_features: int, max_bins: int, n_stats: int) -> int:
        """How many features a tile of a page should hold."""

    @abstractmethod
    def sort_columns(self, table: Array, features: np.ndarray, masses: Array | None) -> tuple[Array, Array]:
        """The sorted keys of ascending `features`, one row each, and any int64 `masses` in the same order."""

    @abstractmethod
    def cut_sorted(self, keys: Array, masses: Array | None, n_bins: int) -> tuple[np.ndarray, ...]:
        """The cuts of all rows of `keys`, how many each row has, and whether those part all its values."""

    @abstractmethod
    def fill_page(self, page: Page, table: Array, cuts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Bin each value as the first cell of its feature whose cut is at least the value's key.

        Returns the lowest and the highest key in each cell, (2, n_cells). Where a cell is empty, the
        lowest is above the highest.
        """
