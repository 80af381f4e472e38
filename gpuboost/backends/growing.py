"""A backend's part in growing trees, and in the work between the trees of the CART families."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.adaboost import AdaBoostStages, AdaBoostState
from gpuboost.backends.cart_trees import CartTrees, Listing, Pruning
from gpuboost.backends.exact import ExactParams, HistLevels, Impurity, NodeStore, Sample
from gpuboost.backends.gbdt import GbdtStages, GbdtState
from gpuboost.backends.layout import (
    AnyPage,
    Array,
    Columns,
    GrowParams,
    Level,
    Page,
    Rows,
    Search,
    TreeBuffer,
)


class Stages(ABC):
    """The steps of a round, in the order that the grower calls them.

    They take pages of the kind that they were made for. With a `Page`, none waits for the device.
    """

    params: GrowParams
    n_groups: int  # entries of `Search.candidates` for each node
    subtraction_pays = True
    can_finish_trees = False

    @abstractmethod
    def count_magnitudes(self, page: Any, rows: Rows, buffer: TreeBuffer) -> None:
        """Add the exponents of the page's statistics to `buffer.magnitudes`."""

    @abstractmethod
    def choose_scales(self, buffer: TreeBuffer) -> None:
        """Begin a round: give each tree its fixed-point scales."""

    @abstractmethod
    def open_roots(self, buffer: TreeBuffer, level: Level) -> None:
        """Append a root for each tree of the level."""

    @abstractmethod
    def sample_rows(self, page: Any, rows: Rows, buffer: TreeBuffer, level: Level) -> None:
        """List the rows that each root starts with."""

    def start_trees(self, page: Any, rows: Rows, buffer: TreeBuffer, roots: Level) -> bool:
        """Take the four steps above as one, for a page that has all the rows. False if that is no quicker."""
        return False

    def build_histograms(
        self, page: Any, rows: Rows, buffer: TreeBuffer, search: Search, level: Level
    ) -> None:
        """Add the page's rows to `search.built`. A `SparsePage` needs none."""
        return

    @abstractmethod
    def split_nodes(self, page: Any, rows: Rows, buffer: TreeBuffer, search: Search, level: Level) -> None:
        """Scan the histograms, and append the children of each node that gains by a split.

        Where `level.has_all_rows`, a backend may have left some histograms to build here, from `page`.
        """

    @abstractmethod
    def partition(self, page: Any, rows: Rows, buffer: TreeBuffer, level: Level) -> None:
        """Send the rows of each split node to its children."""

    @abstractmethod
    def trim_trees(self, buffer: TreeBuffer, roots: Level, by_gain: bool) -> None:
        """Make leaves of the splits beyond `params.max_leaves`, or `by_gain` of those that do not pay."""

    def finish_trees(
        self, page: Any, rows: Rows, buffer: TreeBuffer, search: Search, roots: Level, level: Level
    ) -> None:
        """Grow and trim `level` and all below it, however many, then drop the nodes that were cut."""
        raise NotImplementedError

    @abstractmethod
    def update_scores(self, page: AnyPage, raw_scores: Array, buffer: TreeBuffer) -> None:
        """Add the round's trees to the raw scores of a page of either kind."""

    @abstractmethod
    def record(self, run_round: Callable[[], None]) -> Callable[[], None]:
        """A quicker way to repeat `run_round`, which has run once and makes the same calls each time."""


class ExactSplitter(ABC):
    """Grows subtrees by sorting their rows, which suits small nodes and exact splits."""

    @abstractmethod
    def list_rows(self, sample: Sample, levels: HistLevels, store: NodeStore) -> None:
        """Start each tree's part of the first list with its rows, and give the level loop what it needs."""

    @abstractmethod
    def grow_subtrees(
        self, sample: Sample, levels: HistLevels, store: NodeStore, max_waves: int | None
    ) -> None:
        """Copy the histogram levels' splits to the store, and grow their leaves, or else the roots, fully.

        A wave splits large nodes once. With `max_waves`, the last finishes them, and nothing is waited for.
        """

    @abstractmethod
    def store_trees(self, store: NodeStore, pruning: Pruning, listing: Listing, trees: CartTrees) -> None:
        """Prune a tree for each row of the listing, and append it. Splits are numbered from left to right."""

    @abstractmethod
    def find_leaves(self, table: Array, trees: CartTrees, leaves: Array) -> None:
        """Fill int32 `leaves` with each row's place in the latest tree. `table` has the splitter's type."""


class Growing(ABC):
    def record(self, run: Callable[[], None]) -> Callable[[], None]:
        """A quicker way to repeat `run`, which has run once, and only queues the same kernels each time."""
        return run

    @abstractmethod
    def exact_splitter(self, table: Array, params: ExactParams, list_length: int) -> ExactSplitter:
        """The exact splitter, for a table that is this backend's own array."""

    @abstractmethod
    def stages(self, params: GrowParams, page: AnyPage, columns: Columns, n_stats: int) -> Stages:
        """The steps of growing trees on pages like `page`."""

    @abstractmethod
    def class_stages(
        self, params: GrowParams, page: Page, columns: Columns, n_classes: int, impurity: Impurity
    ) -> Stages:
        """The same for CART trees of one page, by the impurity of any number of classes."""

    @abstractmethod
    def count_draws(self, keys: Array, n_draws: int, n_rows: int, ends: Array) -> Array:
        """For each uint64 key, how often each row comes up in `n_draws` draws: (n_keys, n_rows) int32.

        `ends` is the running total of the rows' chances as int64, or empty if all are equally likely.
        """

    @abstractmethod
    def repeat(self, values: np.ndarray, n_times: int) -> Array:
        """A row for each of the host's float64 `values`, which holds it `n_times`."""

    @abstractmethod
    def adaboost_stages(self, state: AdaBoostState) -> AdaBoostStages:
        """The steps of AdaBoost's rounds."""

    @abstractmethod
    def gbdt_stages(self, state: GbdtState, max_nodes: int, first_round: int) -> GbdtStages:
        """The steps of gradient boosting's rounds, for trees of at most `max_nodes`."""
