"""What a device must be able to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.binning import Binning
from gpuboost.backends.cart_rounds import CartRounds
from gpuboost.backends.cart_trees import Listing, Pruning, TreeBuffer
from gpuboost.backends.layout import (
    AnyPage,
    Array,
    Columns,
    Page,
    Rules,
)
from gpuboost.backends.linear import Descent, Lines
from gpuboost.backends.objectives import Objectives
from gpuboost.backends.packing import Outputs, PackedTrees
from gpuboost.backends.paths import Integral
from gpuboost.backends.stages import Stages
from gpuboost.backends.twigs import Grove, Impurity, Sample, Trunk, TwigRules


class Budget(NamedTuple):
    """How much a backend takes on at once. No figure here can change a model."""

    histogram_bytes: int
    advance_bytes: int  # of histograms that may be set aside before a tree needs them
    row_list_bytes: int
    max_jobs: int
    sort_cells: int
    grove_bytes: int


class Backend(Binning, Objectives, CartRounds, AbstractContextManager["Backend"]):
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
    def add_contributions(self, table: Array, trees: PackedTrees, integral: Integral, values: Array) -> None:
        """Write the SHAP values of the trees' features into zeroed `values`, (n_rows, n_outputs, width).

        With pairs, the last axis comes twice. On a GPU the table is a dense device array.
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

    def record(self, run: Callable[[], None]) -> Callable[[], None]:
        """A quicker way to repeat `run`, which has run once, and only queues the same kernels each time."""
        return run

    @abstractmethod
    def finder(self, table: Array, rules: TwigRules, list_length: int) -> "Finder":
        """The finder over sorted rows, for a table that is this backend's own array."""

    @abstractmethod
    def stages(self, rules: Rules, page: AnyPage, columns: Columns, n_stats: int) -> Stages:
        """The steps of growing trees on pages like `page`."""

    @abstractmethod
    def class_stages(
        self, rules: Rules, page: Page, columns: Columns, n_classes: int, impurity: Impurity
    ) -> Stages:
        """The same for CART trees of one page, by the impurity of any number of classes."""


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
