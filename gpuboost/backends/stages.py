"""The steps of the level loop, which each backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from gpuboost.backends.layout import AnyPage, Array, Forest, Level, Rows, Rules, Search


class Stages(ABC):
    """The steps of a round, in the order that the grower calls them.

    They take pages of the kind that they were made for. With a `Page`, none waits for the device.
    """

    rules: Rules
    n_groups: int  # entries of `Search.candidates` for each node
    subtraction_pays = True
    can_finish_trees = False

    @abstractmethod
    def count_magnitudes(self, page: Any, rows: Rows, forest: Forest) -> None:
        """Add the exponents of the page's statistics to `forest.magnitudes`."""

    @abstractmethod
    def choose_scales(self, forest: Forest) -> None:
        """Begin a round: give each tree its fixed-point scales."""

    @abstractmethod
    def open_roots(self, forest: Forest, level: Level) -> None:
        """Append a root for each tree of the level."""

    @abstractmethod
    def sample_rows(self, page: Any, rows: Rows, forest: Forest, level: Level) -> None:
        """List the rows that each root starts with."""

    def start_trees(self, page: Any, rows: Rows, forest: Forest, roots: Level) -> bool:
        """Take the four steps above as one, for a page that has all the rows. False if that is no quicker."""
        return False

    def build_histograms(self, page: Any, rows: Rows, forest: Forest, search: Search, level: Level) -> None:
        """Add the page's rows to `search.built`. A `SparsePage` needs none."""
        return

    @abstractmethod
    def split_nodes(self, page: Any, rows: Rows, forest: Forest, search: Search, level: Level) -> None:
        """Scan the histograms, and append the children of each node that gains by a split.

        Where `level.has_all_rows`, a backend may have left some histograms to build here, from `page`.
        """

    @abstractmethod
    def partition(self, page: Any, rows: Rows, forest: Forest, level: Level) -> None:
        """Send the rows of each split node to its children."""

    @abstractmethod
    def trim_trees(self, forest: Forest, roots: Level, by_gain: bool) -> None:
        """Make leaves of the splits beyond `rules.max_leaves`, or `by_gain` of those that do not pay."""

    def finish_trees(
        self, page: Any, rows: Rows, forest: Forest, search: Search, roots: Level, level: Level
    ) -> None:
        """Grow and trim `level` and all below it, however many, then drop the nodes that were cut."""
        raise NotImplementedError

    @abstractmethod
    def update_scores(self, page: AnyPage, raw_scores: Array, forest: Forest) -> None:
        """Add the round's trees to the raw scores of a page of either kind."""

    @abstractmethod
    def record(self, run_round: Callable[[], None]) -> Callable[[], None]:
        """A quicker way to repeat `run_round`, which has run once and makes the same calls each time."""
