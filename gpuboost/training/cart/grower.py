"""Growing a batch of CART trees.

The level loop splits large nodes by histograms, as it does for boosting, and so grows each tree's top levels.
The exact splitter grows the subtrees below them. It also grows whole trees, where the splits must be
exact or need more than the two statistics that the histograms hold.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.backends import classes, workspace
from gpuboost.backends.arrays import is_on_device
from gpuboost.backends.cart_trees import CART_NODE, CartTrees, Listing
from gpuboost.backends.exact import (
    GROWN,
    SMALL_NODE_ROWS,
    ExactParams,
    HistLevels,
    Impurity,
    NodeStore,
    Sample,
)
from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import to_keys
from gpuboost.backends.layout import (
    CURSOR,
    N_STATS,
    Array,
    GrowParams,
    node_record,
    route_record,
    tree_record,
)
from gpuboost.backends.levels import LevelLoop, count_levels
from gpuboost.backends.memory import Budget, require_host_memory
from gpuboost.backends.paging import Pages
from gpuboost.data.binning import BinningParams, Bins, fit_bins
from gpuboost.model import Ensemble
from gpuboost.training.cart.settings import Labels, TreeSettings

EXACT_TABLE_ROWS = 1024  # binning a table of up to this many rows would cost more than it saves
_OUTLIER_RANGES, _MAX_OUTLIERS = 5, 7  # the range is that of the middle 98%
_BYTES_PER_POSITION = 232  # of the row lists, besides the values: two nodes, statistics and scratch memory
_MAX_FIXED_WAVES = 64  # each is launched, whether or not a tree reaches it
_MAX_UNREAD_ROUNDS, _UNREAD_BYTES = 32, 2**24
SMALLER_TREES = "Lower max_depth or raise min_samples_leaf"


class StoredTrees(NamedTuple):
    """The contents of a `CartTrees`, on the host."""

    starts: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    n_features: int

    def as_ensemble(self) -> Ensemble:
        arrays = {name: self.nodes[name].copy() for name in CART_NODE.names or () if name != "key"}
        arrays["missing_left"] = arrays["missing_left"] != 0
        base_scores = np.zeros(self.values.shape[1])
        return Ensemble(self.n_features, base_scores, self.starts, value=self.values, **arrays)


class CartGrower:
    """Grows trees on one table, `trees_at_once` at a time, and keeps up to `capacity` of them in `trees`."""

    def __init__(
        self,
        backend: Backend,
        table: Array,
        settings: TreeSettings,
        n_trees: int = 1,
        counts_rows: bool = False,
        targets: np.ndarray | None = None,
        n_kept: int = 1,
        weights: np.ndarray | None = None,
    ) -> None:
        """`n_trees` is the most that `grow` could take at once. `counts_rows` promises weights of 0 or 1.

        The outliers among regression `targets`, which are on the host, get bins of their own. `capacity` is a
        multiple of `n_kept`, the trees of a round. The bins follow the rows' `weights`, on the host.
        """
        n_rows, n_features = table.shape
        is_binned = settings.max_bins is not None and n_rows > EXACT_TABLE_ROWS
        self._params = params = _exact_params(settings, table.shape, SMALL_NODE_ROWS if is_binned else n_rows)
        n_grown = 2 * min(max(n_rows // params.min_leaf_rows, 1), 1 << min(params.max_depth, 31)) - 1
        self.max_nodes = min(n_grown, 2 * (settings.max_leaf_nodes or n_rows) - 1)
        n_bytes = _least_bytes(table, settings, is_binned) + n_kept * self.max_nodes * CART_NODE.itemsize
        backend.require_memory(n_bytes, "Use fewer rows or columns, or float32 values")
        self._backend, self.table = backend, backend.upload(table)

        # Room for the shares of many classes in every entry could take far more than the trees do.
        budget, has_many_classes = backend.budget(), params.n_values > 2 and bool(settings.n_classes)
        slots_per_tree = n_grown + 1 if has_many_classes else 2 * n_rows
        tree_bytes = n_rows * _BYTES_PER_POSITION + 8 * params.n_values * slots_per_tree
        n_affordable = min(budget.store_bytes // tree_bytes, workspace.MAX_LIST_LENGTH // n_rows)
        n_threads = backend.n_host_threads  # some steps give each thread whole trees
        n_affordable = n_affordable // n_threads * n_threads or n_affordable
        self.trees_at_once = max(1, min(n_trees, n_affordable, budget.max_jobs))

        self._loop: LevelLoop | None = None
        columns, offsets, ranges = backend.zeros((0, 0), np.uint8), np.empty(0, np.int32), np.empty((2, 0))
        if settings.max_bins is not None and is_binned:
            bin_params = BinningParams(settings.max_bins, row_weights=weights)
            bins, page = fit_bins(backend, self.table, bin_params, _outliers(targets))
            columns, offsets = page.columns, bins.offsets
            if _suits_histograms(settings, params, counts_rows, n_rows, bins.columns().max_bins):
                self._loop, ranges = self._new_loop(settings, bins, Pages([page]), budget), bins.ranges
        directions = np.zeros(n_features) if settings.monotonic_cst is None else settings.monotonic_cst
        directions, offsets = backend.upload(directions.astype(np.int32)), backend.upload(offsets)
        self._sample = Sample(None, None, None, None, directions, columns, offsets, n_rows)
        self._without_loop = _empty_hist_levels(backend, self.trees_at_once, ranges.astype(table.dtype))
        n_wanted = self.trees_at_once * slots_per_tree
        n_slots = (
            min(n_wanted, 1 + budget.store_bytes // (8 * params.n_values)) if has_many_classes else n_wanted
        )
        self._store, self._may_lack_slots = self._new_store(n_slots), n_slots < n_wanted
        self._splitter = backend.exact_splitter(self.table, params, self._store.list_length)

        self._max_waves = self._count_waves()
        # Whether `grow` only queues the same kernels each time.
        self.is_fixed = self._max_waves is not None and not self._may_lack_slots
        self._pruning = settings.pruning(has_hist_levels=self._loop is not None)
        self._listing = Listing(
            entries=backend.empty((self.trees_at_once, n_grown + 1), np.uint32),
            spare=backend.empty((self.trees_at_once, n_grown + 1), np.uint32),
            n_entries=backend.zeros((self.trees_at_once,), np.int32),
            width=n_grown + 1,
            n_rows=n_rows,
        )
        n_values = sum(settings.n_classes) or settings.n_targets
        round_bytes = n_kept * self.max_nodes * (CART_NODE.itemsize + 8 * n_values)
        room = 0 if self._may_lack_slots else min(_UNREAD_BYTES, budget.store_bytes // 8)
        n_rounds = min(max(room // round_bytes, 1), _MAX_UNREAD_ROUNDS)
        self.capacity = n_kept * n_rounds if n_trees == 1 else self.trees_at_once
        self.trees = CartTrees(
            n_trees=backend.zeros((1,), np.int32),
            starts=backend.zeros((self.capacity + 1,), np.int64),
            nodes=backend.empty((self.capacity * self.max_nodes,), CART_NODE),
            values=self._new_stored_values(n_values),
            n_values=n_values,
        )

    def grow(self, labels: Labels, weights: Array, keys: Array) -> None:
        """Append a tree for each uint64 key and row of `weights`, (n_trees, n_rows) float64.

        All are arrays of the backend. Each tree needs a positive weight.
        """
        sample = self._sample._replace(labels=labels.values, centre=labels.centre, weights=weights, keys=keys)
        self._grow_in_store(sample)
        while self._may_lack_slots and not self._had_enough_slots():
            self._grow_in_store(sample)
        listing = self._listing._replace(entries=self._listing.entries[: len(keys)])
        self._splitter.store_trees(self._store, self._pruning, listing, self.trees)

    def find_leaves(self, table: Array, leaves: Array) -> None:
        """Fill int32 `leaves` with the leaf of each row of any table in the latest tree."""
        self._splitter.find_leaves(table, self.trees, leaves)

    def take_stored(self) -> StoredTrees:
        """Move the trees to the host."""
        backend, trees = self._backend, self.trees
        starts = backend.download(trees.starts)[: backend.download(trees.n_trees)[0] + 1]
        nodes = backend.download(trees.nodes[: int(starts[-1])], CART_NODE)
        values = backend.download(trees.values[: len(nodes)])
        trees.n_trees[...] = backend.zeros((1,), np.int32)
        return StoredTrees(starts, nodes, values, self.table.shape[1])

    def take_trees(self) -> Ensemble:
        """The trees since the last call. The values of a node are its means, or the shares of all classes."""
        return self.take_stored().as_ensemble()

    def affordable_rounds(self, trees_per_round: int, is_watched: bool) -> int:
        """The rounds in a batch. Running ahead of a stop rule or a progress bar pays only in spared waits."""
        spares_waits = self._backend.is_asynchronous and self.is_fixed
        return self.capacity // trees_per_round if spares_waits or not is_watched else 1

    def run_rounds(
        self, run_round: Callable[[], None], n_rounds: int, batch_rounds: int
    ) -> Iterator[Ensemble]:
        """Yield the trees of each batch. The caller must read all else about it before asking for more."""
        for number in range(n_rounds):
            # The first round runs directly, so that every kernel is loaded before a round is recorded.
            if number == 1 and self.is_fixed:
                run_round = self._backend.record(run_round)
            run_round()
            if (number + 1) % batch_rounds == 0 or number + 1 == n_rounds:
                yield self.take_trees()

    def _grow_in_store(self, sample: Sample) -> None:
        self._splitter.list_rows(sample, self._hist_levels(), self._store)
        if self._loop:
            self._loop.choose_scales()
            self._loop.grow(self._loop.open_roots(0, len(sample.keys)))
        self._splitter.grow_subtrees(sample, self._hist_levels(), self._store, self._max_waves)

    def _hist_levels(self) -> HistLevels:
        """The level loop's arrays as they are now. They move when they grow."""
        if self._loop is None:
            return self._without_loop
        buffer, (rows,) = self._loop.buffer, self._loop.rows
        return self._without_loop._replace(
            n_listed=rows.n_sampled,
            stats=rows.stats,
            cursor=buffer.cursor,
            trees=buffer.trees,
            nodes=buffer.nodes,
            routes=buffer.routes,
        )

    def _new_loop(self, settings: TreeSettings, bins: Bins, pages: Pages, budget: Budget) -> LevelLoop:
        layout, params, stages = bins.columns(), _hist_params(settings, self._params), None
        if (n_classes := self._params.n_values) > 1:
            params = params._replace(
                min_rows=max(params.min_rows, classes.min_rows(n_classes, layout.max_bins))
            )
            stages = self._backend.class_stages(
                params, pages.outlines[0], layout, n_classes, settings.impurity
            )
        else:
            n_affordable = workspace.affordable_jobs(budget, int(bins.offsets[-1]), N_STATS)
            self.trees_at_once = min(self.trees_at_once, n_affordable)
        sizes = workspace.choose_sizes(
            self._backend,
            (self.trees_at_once, pages.n_rows, N_STATS),
            None if stages else layout,  # the stages for classes hold their own histograms
            count_levels(params),
            all_at_once=True,
            max_width=2 * (pages.n_rows // params.min_rows),
        )
        return LevelLoop(self._backend, pages, layout, params, sizes, stages=stages)

    def _count_waves(self) -> int | None:
        """How many to launch without asking which nodes there are, or None to ask."""
        params, loop = self._params, self._loop
        if loop and not loop.sizes.is_fixed:
            return None
        if loop and params.n_values == 1 and params.features_per_node == params.n_features:
            return 1  # hardly any large node that the level loop has left can be split
        n_waves = min(params.max_depth, max(len(self.table) - SMALL_NODE_ROWS, 0)) + 1
        return n_waves if n_waves <= _MAX_FIXED_WAVES else None

    def _new_store(self, n_slots: int) -> NodeStore:
        backend, n_values, length = self._backend, self._params.n_values, self.trees_at_once * len(self.table)
        return NodeStore(
            lists=self._loop.rows[0].lists if self._loop else backend.zeros((2, length), np.uint32),
            nodes=backend.empty((2 * length,), GROWN),
            values=backend.empty((n_slots, n_values), np.float64),
            list_length=length,
            slots=backend.zeros((2 * length if n_slots < 2 * length else 0,), np.int64),
            n_claimed=backend.zeros((1,), np.int64),
            last_slot=n_slots - 1,
        )

    def _new_stored_values(self, n_values: int) -> Array:
        store, n_nodes = self._store, self.capacity * self.max_nodes
        n_nodes = min(n_nodes, len(store.values)) if self._may_lack_slots else n_nodes
        return self._backend.empty((n_nodes, n_values), np.float64)

    def _had_enough_slots(self) -> bool:
        """If the last trees had more nodes than there was room for the values of, make that room."""
        backend, store = self._backend, self._store
        n_nodes = int(backend.download(store.n_claimed)[0])
        if n_nodes <= len(store.values):
            return True
        shape = (min(n_nodes + n_nodes // 4, len(store.slots)), self._params.n_values)
        backend.require_memory(2 * 8 * math.prod(shape), SMALLER_TREES)
        require_host_memory(3 * 8 * math.prod(shape), f"A tree of {shape[1]:,} classes", f"{SMALLER_TREES}.")
        self._store = store._replace(values=backend.empty(shape, np.float64), last_slot=shape[0] - 1)
        self.trees = self.trees._replace(values=self._new_stored_values(shape[1]))
        return False


def _empty_hist_levels(backend: Backend, n_trees: int, ranges: np.ndarray) -> HistLevels:
    records = (CURSOR, tree_record(N_STATS), node_record(N_STATS), route_record())
    return HistLevels._make(
        [
            backend.zeros((n_trees,), np.int32),
            backend.zeros((0, 0, N_STATS), np.float32),
            *(backend.zeros((0,), record) for record in records),
            backend.upload(to_keys(ranges).astype(np.int64)),
            ranges.shape[1],
        ]
    )


def _least_bytes(table: Array, settings: TreeSettings, is_binned: bool) -> int:
    """To grow one tree at a time, besides the histograms and the values, which adapt to what is left."""
    bin_bytes = 0 if not is_binned else 2 if (settings.max_bins or 0) <= 256 else 4
    per_cell = bin_bytes + (0 if is_on_device(table) else table.dtype.itemsize)
    return table.size * per_cell + len(table) * (_BYTES_PER_POSITION + 32 * settings.n_targets)


def _outliers(targets: np.ndarray | None) -> np.ndarray:
    """Rows whose target is far beyond nearly all others, the farthest first. An exact tree cuts them out."""
    if targets is None:
        return np.empty(0, np.intp)
    targets = targets.reshape(len(targets), -1)
    some = np.sort(targets[:: max(1, len(targets) // 4096)], axis=0)
    low, high = some[len(some) // 100], some[-1 - len(some) // 100]
    excess = (np.maximum(low - targets, targets - high) - _OUTLIER_RANGES * (high - low)).max(axis=1)
    rows = np.flatnonzero(excess > 0)
    return rows[np.argsort(-excess[rows], kind="stable")[:_MAX_OUTLIERS]]


def _suits_histograms(
    settings: TreeSettings, params: ExactParams, counts_rows: bool, n_rows: int, max_bins: int
) -> bool:
    """Whether a label and a weight are all that it takes to judge a split."""
    fits = params.n_values == 1 or (
        params.n_targets == 1 and classes.suits(n_rows, params.n_values, max_bins)
    )
    is_free = settings.monotonic_cst is None and params.min_leaf_share == 0
    return fits and is_free and (params.min_leaf_rows == 1 or counts_rows)


def _exact_params(settings: TreeSettings, shape: tuple[int, int], max_exact_rows: int) -> ExactParams:
    (n_rows, n_features), min_leaf, min_split = shape, settings.min_samples_leaf, settings.min_samples_split
    min_leaf_share = settings.min_weight_fraction_leaf
    if settings.counts_draws:  # leaves are limited by weight, and small splits are pruned
        min_leaf_share = max(min_leaf_share, (min_leaf - 0.5) / n_rows if min_leaf > 1 else 0.0)
        min_leaf, min_split = 1, 2
    is_variance = settings.impurity == Impurity.VARIANCE or settings.is_binary_gini
    return ExactParams(
        impurity=int(Impurity.VARIANCE if is_variance else settings.impurity),
        n_targets=settings.n_targets,
        n_values=settings.n_targets if is_variance else sum(settings.n_classes),
        max_depth=settings.max_depth,
        min_split_rows=max(min_split, 2 * min_leaf),
        min_leaf_rows=min_leaf,
        min_leaf_share=float(min_leaf_share),
        max_exact_rows=max_exact_rows,
        n_features=n_features,
        features_per_node=settings.max_features,
        draw_modulus=classes.draw_modulus(n_features),
    )


def _hist_params(settings: TreeSettings, params: ExactParams) -> GrowParams:
    """Without a penalty, second-order gain on a weighted label and a weight is the fall in variance."""
    return GrowParams(
        seed=0,
        max_depth=settings.max_depth,
        learning_rate=1.0,
        reg_lambda=0.0,
        reg_alpha=0.0,
        max_step=math.inf,
        min_child_weight=float(params.min_leaf_rows) if params.min_leaf_rows > 1 else 0.0,
        gamma=0.0,
        noise_gain=0.0,
        finest_shift=126,
        row_threshold=2**32,
        features_per_tree=params.n_features,
        features_per_level=params.n_features,
        features_per_node=settings.max_features,
        min_rows=max(SMALL_NODE_ROWS + 1, 2 if settings.counts_draws else settings.min_samples_split),
        is_cart=True,
    )
