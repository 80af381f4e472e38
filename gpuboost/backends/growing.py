"""A backend's part in growing trees, and in the work between the trees of the CART families."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from gpuboost.backends.adaboost import AdaBoost, AdaBoostStages
from gpuboost.backends.cart_trees import Listing, Pruning, TreeBuffer
from gpuboost.backends.gbdt import Gbdt, GbdtStages
from gpuboost.backends.layout import AnyPage, Array, Columns, Page, Rules
from gpuboost.backends.stages import Stages
from gpuboost.backends.twigs import Grove, Impurity, Sample, Trunk, TwigRules


class Finder(ABC):
    """Grows subtrees by sorting their rows, which suits small nodes and exact splits."""

    @abstractmethod
    def list_rows(self, sample: Sample, trunk: Trunk, grove: Grove) -> None:
        """Start each tree's part of the first list with its rows, and give the level loop what it needs."""

    @abstractmethod
    def grow_twigs(self, sample: Sample, trunk: Trunk, grove: Grove, max_waves: int | None) -> None:
        """Copy the trunk's splits to the grove, and grow its leaves, or else the roots, to the end.

        A wave splits large nodes once. With `max_waves`, the last finishes them, and nothing is waited for.
        """

    @abstractmethod
    def store_trees(self, grove: Grove, pruning: Pruning, listing: Listing, trees: TreeBuffer) -> None:
        """Prune a tree for each row of the listing, and append it. Splits are numbered from left to right."""

    @abstractmethod
    def find_leaves(self, table: Array, trees: TreeBuffer, leaves: Array) -> None:
        """Fill int32 `leaves` with each row's place in the latest tree. `table` has the finder's type."""


class Growing(ABC):
    def record(self, run: Callable[[], None]) -> Callable[[], None]:
        """A quicker way to repeat `run`, which has run once, and only queues the same kernels each time."""
        return run

    @abstractmethod
    def finder(self, table: Array, rules: TwigRules, list_length: int) -> Finder:
        """The finder over sorted rows, for a table that is this backend's own array."""

    @abstractmethod
    def stages(self, rules: Rules, page: AnyPage, columns: Columns, n_stats: int) -> Stages:
        """The steps of growing trees on pages like `page`."""

    @abstractmethod
    def class_stages(
        self, rules: Rules, page: Page, columns: Columns, n_classes: int, impurity: Impurity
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
    def adaboost_stages(self, state: AdaBoost) -> AdaBoostStages:
        """The steps of AdaBoost's rounds."""

    @abstractmethod
    def gbdt_stages(self, state: Gbdt, max_nodes: int, first_round: int) -> GbdtStages:
        """The steps of gradient boosting's rounds, for trees of at most `max_nodes`."""
