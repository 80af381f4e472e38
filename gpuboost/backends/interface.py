"""What a device must be able to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.layout import (
    AnyPage,
    Array,
    Columns,
    Forest,
    Level,
    Loss,
    Page,
    Rows,
    Rules,
    Search,
    Targets,
)
from gpuboost.backends.linear import Descent, Lines
from gpuboost.backends.measures import Measure
from gpuboost.backends.packing import Outputs, PackedTrees
from gpuboost.backends.paths import Integral
from gpuboost.backends.ranking import Contest, Groups, Standings
from gpuboost.backends.twigs import Grove, Sample, TwigRules, Wave


class Budget(NamedTuple):
    """How much a backend takes on at once. No figure here can change a model."""

    histogram_bytes: int
    advance_bytes: int  # of histograms that may be set aside before a tree needs them
    row_list_bytes: int
    max_jobs: int
    sort_cells: int
    grove_bytes: int


class Backend(AbstractContextManager["Backend"], ABC):
    """One device, for the length of a `with` block. It may be entered again afterwards.

    A table is a 2-D float32 or float64 array, on the host or on a GPU. All other arrays are the backend's
    own. Every method gives the same bits on every backend, unless it says otherwise.
    """

    name: str
    xp: ModuleType  # numpy or cupy
    n_host_threads: int  # for work that the device has no part in
    is_asynchronous: bool  # reading a result makes the host wait

    @abstractmethod
    def budget(self) -> Budget:
        """What the device can afford, given what it holds now."""

    def require_memory(self, n_bytes: int, remedy: str) -> None:
        """Refuse at once if a GPU lacks this many more bytes. The CPU takes pages as it uses them."""

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """A new array. Unlike `xp.zeros`, it also takes the record types of layout.py."""

    @abstractmethod
    def upload(self, array: Array) -> Array:
        """A host or device array as one of this backend's, copied only if it must be."""

    @abstractmethod
    def download(self, array: Array, record: np.dtype | None = None) -> np.ndarray:
        """A host copy. An array of records needs their type."""

    @abstractmethod
    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Apply array-level code to each item, at the same time if that helps."""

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

    def pinned_copy(self, array: Array) -> np.ndarray | None:
        """A host copy that the device can read while it works, or None if the host is the device."""
        return None

    def stream_pages(
        self, stored: Iterator[np.ndarray], outlines: Sequence[Page], features: np.ndarray | None
    ) -> Iterator[Page]:
        """Each outline with the next of `stored` as its tiles, or else as its columns.

        Of the columns, only those of the ascending `features` may be read.
        """
        for page, bins in zip(outlines, stored, strict=True):
            yield page._replace(tiles=bins) if features is None else page._replace(columns=bins)

    @abstractmethod
    def walk(self, table: Array, trees: PackedTrees, out: Outputs) -> None:
        """Send each row down each tree, and fill those of the outputs that are not empty.

        Here a table may also be a `SparseTable`.
        """

    def predict(self, table: Array, trees: PackedTrees, start: Array | None = None) -> Array:
        """Raw scores, (n_outputs, n_rows). Trees add in order to the base scores, or a copy of `start`."""
        out = Outputs.empty(self.xp, len(table), n_outputs=trees.n_outputs)
        if start is not None:
            out.scores[...] = start
            out = out._replace(is_started=True)
        self.walk(table, trees, out)
        return out.scores

    def apply(self, table: Array, trees: PackedTrees) -> Array:
        """Each row's leaf, (n_trees, n_rows), counted from the root of its tree."""
        out = Outputs.empty(self.xp, len(table), n_trees=len(trees.roots))
        self.walk(table, trees, out)
        return out.leaves

    @abstractmethod
    def add_contributions(self, keys: Array, trees: PackedTrees, integral: Integral, sums: Array) -> None:
        """Add the SHAP values of `keys`, (n_used_features, n_rows), to int64 `sums` in fixed point.

        `sums` is (n_outputs, n_cells, n_rows). A cell is a used feature or, with pairs, a place in the lower
        triangle: SHAP values on its diagonal, and twice the interactions below.
        """

    @abstractmethod
    def compute_gradients(self, loss: Loss, targets: Targets, stats: Array, knobs: Array = None) -> None:
        """Fill `stats`, (n_outputs, n_rows, 2) float32, with weighted gradients and hessians.

        `knobs`, (2,) float64, is for the losses after `Loss.SOFTMAX`.
        """

    @abstractmethod
    def total_blocks(self, measure: Measure, parameter: float, targets: Targets) -> Array:
        """The sum of the weighted errors of each block of rows. `targets.scores` are 1-D predictions."""

    def total_error(self, measure: Measure, parameter: float, targets: Targets) -> Array:
        """The same over all rows, as an array of one value, so that nothing waits for the device."""
        return self.total_of_blocks(self.total_blocks(measure, parameter, targets))

    def total_of_blocks(self, totals: Array) -> Array:
        return totals if len(totals) == 1 else self.total(totals, totals[:0])

    def total(self, values: Array, weights: Array) -> Array:
        """The weighted sum of 1-D float64 values, likewise. Empty weights are all 1."""
        return self.total_error(Measure.PREDICTION, 0.0, Targets(values, weights, values))

    @abstractmethod
    def rank_rows(self, groups: Groups, scores: Array) -> Array:
        """The entries (see ranking.py) of each group by falling score. Rows that tie keep their order."""

    @abstractmethod
    def pair_gradients(
        self, contest: Contest, standings: Standings, scores: Array, key: int, stats: Array
    ) -> None:
        """Fill `stats`, (n_rows, 2) float32, with LambdaRank's. `key` seeds the sampling of pairs."""

    @abstractmethod
    def count_wins(self, groups: Groups, scores: Array) -> Array:
        """For each row, how many later rows of its group score lower, as float64. A tie counts half."""

    @abstractmethod
    def sigmoid(self, values: Array) -> Array:
        """The logistic function of float64 values in a 1-D array."""

    @abstractmethod
    def probabilities(self, loss: Loss, scores: Array) -> Array:
        """Class probabilities, (n_rows, n_classes), of raw scores."""

    @abstractmethod
    def log(self, values: Array) -> Array:
        """The natural logarithm of positive, normal float64 values in a 1-D array."""

    @abstractmethod
    def exp(self, values: Array) -> Array:
        """e to the power of float64 values in a 1-D array, which are clipped to [-700, 700]."""

    @abstractmethod
    def count_draws(self, keys: Array, n_draws: int, n_rows: int, ends: Array) -> Array:
        """For each uint64 key, how often each row comes up in `n_draws` draws: (n_keys, n_rows) int32.

        `ends` is the running total of the rows' chances as int64, or empty if all are equally likely.
        """

    @abstractmethod
    def descend(self, columns: Lines, descent: Descent, order: np.ndarray) -> None:
        """Step along each column of `order`, a host array. Backends round these sums differently."""

    @abstractmethod
    def propose_steps(self, columns: Lines, descent: Descent) -> Array:
        """The full step that each column but the bias's would take if it were next."""

    @abstractmethod
    def add_products(self, rows: Lines, weights: Array, scores: Array) -> None:
        """Add a linear model, (n_outputs, n_features + 1) with the bias last, to raw scores."""

    @abstractmethod
    def finder(self, table: Array, rules: TwigRules, list_length: int) -> "Finder":
        """The finder over sorted rows, for a table that is this backend's own array."""

    @abstractmethod
    def stages(self, rules: Rules, page: AnyPage, columns: Columns, n_stats: int) -> "Stages":
        """The steps of growing trees on pages like `page`."""


class Finder(ABC):
    """Grows subtrees by sorting their rows, which suits small nodes and exact splits."""

    @abstractmethod
    def list_rows(self, sample: Sample, centre: float, stats: Array, grove: Grove, n_listed: Array) -> None:
        """Start each tree's part of the first list with its rows, and count them in `n_listed`.

        Unless `stats` is empty, fill it as `Rows.stats` with `weight * (label - centre)` and the weight.
        """

    @abstractmethod
    def grow_twigs(self, sample: Sample, grove: Grove, wave: Wave) -> None:
        """Fill in each twig's node, and either grow its children too or add them to the wave's."""


class Stages(ABC):
    """The steps of a round, in the order that the grower calls them.

    They take pages of the kind that they were made for. With a `Page`, none waits for the device.
    """

    rules: Rules
    n_groups: int  # entries of `Search.candidates` for each node
    subtraction_pays = True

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

    @abstractmethod
    def update_scores(self, page: AnyPage, raw_scores: Array, forest: Forest) -> None:
        """Add the round's trees to the raw scores of a page of either kind."""

    @abstractmethod
    def record(self, run_round: Callable[[], None]) -> Callable[[], None]:
        """A quicker way to repeat `run_round`, which has run once and makes the same calls each time."""
