"""Growing a batch of CART trees.

The level loop splits large nodes by histograms, as it does for boosting, and so grows each tree's trunk. The
finder over sorted rows grows the twigs that this leaves. It also grows whole trees, where the splits must be
exact or need more than the two statistics that the histograms hold.
"""

import itertools
import math

import numpy as np

from gpuboost.backends import workspace
from gpuboost.backends.arrays import is_on_device
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import N_STATS, Array, Rules, tree_record
from gpuboost.backends.levels import LevelLoop, count_levels
from gpuboost.backends.memory import require_host_memory
from gpuboost.backends.packing import pack_trees
from gpuboost.backends.paging import Pages
from gpuboost.backends.twigs import GROWN, SMALL_NODE_ROWS, TWIG, Grove, Impurity, Sample, TwigRules, Wave
from gpuboost.data.binning import Bins, Wishes, fit_bins
from gpuboost.model import LEAF, Ensemble
from gpuboost.training.cart.assembly import Harvest, Trunk, assemble, harvest, leaf_twigs, root_twigs
from gpuboost.training.cart.settings import Labels, TreeSettings
from gpuboost.training.sums import fixed_sum

EXACT_TABLE_ROWS = 1024  # binning a table of up to this many rows would cost more than it saves
_OUTLIER_RANGES, _MAX_OUTLIERS = 5, 7  # the range is that of the middle 98%
_ROWS_PER_LISTED_NODE = 512  # with fewer, a step in Python for each node costs more than walking the tree
_BYTES_PER_POSITION = 200  # of the row lists, besides the values: two nodes, statistics and scratch memory
SMALLER_TREES = "Lower max_depth or raise min_samples_leaf"


class CartGrower:
    """Grows trees on one table, `trees_at_once` at a time. The table is binned once."""

    def __init__(
        self,
        backend: Backend,
        table: Array,
        settings: TreeSettings,
        n_trees: int = 1,
        counts_rows: bool = False,
        targets: np.ndarray | None = None,
    ) -> None:
        """`n_trees` is the most that `grow` could take at once. `counts_rows` promises weights of 0 or 1.

        The outliers among regression `targets`, which are on the host, get bins of their own.
        """
        backend.require_memory(_least_bytes(table, settings), "Use fewer rows or columns, or float32 values")
        self._backend, self._settings, self.table = backend, settings, backend.upload(table)
        n_rows, n_features = table.shape
        is_binned = settings.max_bins is not None and n_rows > EXACT_TABLE_ROWS
        self._rules = _twig_rules(settings, n_features, SMALL_NODE_ROWS if is_binned else n_rows)

        budget, n_values = backend.budget(), self._rules.n_values
        positions = min(
            budget.grove_bytes // (_BYTES_PER_POSITION + 16 * n_values), workspace.MAX_LIST_LENGTH
        )
        # Some steps give each thread whole trees.
        n_affordable, n_threads = positions // n_rows, backend.n_host_threads
        n_affordable = n_affordable // n_threads * n_threads or n_affordable
        self.trees_at_once = max(1, min(n_trees, n_affordable, budget.max_jobs))

        self._bins: Bins | None = None
        self._loop: LevelLoop | None = None
        columns, offsets = backend.zeros((0, 0), np.uint8), backend.zeros((0,), np.int32)
        if settings.max_bins is not None and is_binned:
            self._bins, page = fit_bins(backend, self.table, Wishes(settings.max_bins), _outliers(targets))
            columns, offsets = page.columns, backend.upload(self._bins.offsets)
            if _suits_histograms(settings, self._rules, counts_rows):
                n_cells, rules = int(self._bins.offsets[-1]), _trunk_rules(settings, n_features)
                self.trees_at_once = min(
                    self.trees_at_once, workspace.affordable_jobs(budget, n_cells, N_STATS)
                )
                shape = (self.trees_at_once, n_rows, N_STATS)
                layout = self._bins.columns()
                sizes = workspace.choose_sizes(backend, shape, layout, count_levels(rules), all_at_once=True)
                self._loop = LevelLoop(backend, Pages([page]), layout, rules, sizes)

        length = self.trees_at_once * n_rows
        # Room for the shares of many classes in every possible node could take far more than the trees do.
        n_slots = 2 * length
        if n_values > 2 and settings.n_classes:
            n_slots = min(n_slots, 1 + budget.grove_bytes // (8 * n_values))
        self._grove = Grove(
            lists=self._loop.rows[0].lists if self._loop else backend.zeros((2, length), np.uint32),
            nodes=backend.zeros((2 * length,), GROWN),
            values=backend.zeros((n_slots, n_values), np.float64),
            is_split=backend.zeros((length,), bool),
            list_length=length,
            slots=backend.zeros((2 * length if n_slots < 2 * length else 0,), np.int64),
            n_claimed=backend.zeros((1,), np.int64),
            last_slot=n_slots - 1,
        )
        directions = np.zeros(n_features) if settings.monotonic_cst is None else settings.monotonic_cst
        self._sample = Sample(
            None, None, backend.upload(directions.astype(np.int32)), columns, offsets, n_rows
        )
        self._finder = backend.finder(self.table, self._rules, length)
        self._listed_rows: np.ndarray | None = None  # of each node just grown, if none was pruned

    def grow(self, labels: Labels, weights: Array, keys: np.ndarray) -> Ensemble:
        """A tree for each uint64 key and row of `weights`, which is (n_trees, n_rows) float64 on the backend.

        Each tree needs a positive weight. The values of a node are its means, or the shares of all classes.
        """
        grown = self.grow_unassembled(labels, weights, keys)
        trees = assemble(grown, self._settings)
        self._listed_rows = trees.n_rows if len(trees.left) == len(grown.nodes) else None
        return trees

    def look_up(self, tree: Ensemble, values: np.ndarray) -> Array:
        """For each row of the table, the item of `values` at its leaf of `tree`, which was just grown."""
        backend, n_rows, n_nodes = self._backend, len(self.table), len(tree.left)
        sizes = self._listed_rows  # not `tree.n_rows`, which a caller may have changed to count draws
        prefers_walk = backend.is_asynchronous or n_nodes * _ROWS_PER_LISTED_NODE > n_rows
        if prefers_walk or sizes is None or (len(sizes), sizes[0]) != (n_nodes, n_rows):
            leaves = backend.apply(self.table, pack_trees(tree, self.table.dtype, range(1)))[0]
            return backend.upload(values).take(leaves)

        # Unless it was pruned, each leaf still has its rows in a list, which spares reading the table.
        found, pending = backend.xp.empty(n_rows, values.dtype), [(0, 0, 0)]
        while pending:
            node, depth, begin = pending.pop()
            if (left := tree.left[node]) == LEAF:
                rows = self._grove.lists[depth % 2, begin : begin + sizes[node]]
                found[rows.astype(np.intp)] = values[node]
            else:
                pending += [(left, depth + 1, begin), (left + 1, depth + 1, begin + sizes[left])]
        return found

    def grow_unassembled(self, labels: Labels, weights: Array, keys: np.ndarray) -> Harvest:
        """The part of `grow` that needs the backend."""
        backend, settings, values = self._backend, self._settings, labels.values
        if len(settings.n_classes) > 1:
            values = values + backend.upload(np.cumsum([0.0, *settings.n_classes[:-1]]))
        sample = self._sample._replace(labels=values, weights=weights)

        trunk = None
        if self._loop and self._bins:
            trunk = self._grow_trunk(self._loop, self._bins, sample, labels.centre, keys)
            twigs = leaf_twigs(trunk)
        else:
            n_listed, no_stats = (
                backend.zeros((len(keys),), np.int32),
                backend.zeros((len(keys), 0, 2), np.float32),
            )
            self._finder.list_rows(sample, 0.0, no_stats, self._grove, n_listed)
            twigs = root_twigs(keys, sample.n_rows, backend.download(n_listed))
        if settings.min_weight_fraction_leaf:
            totals = np.array([fixed_sum(weights[tree], backend.xp) for tree in range(len(keys))])
            twigs["min_weight"] = settings.min_weight_fraction_leaf * totals[twigs["tree"]]
        self._grow_twigs(sample, twigs)
        if not self._had_enough_slots():
            return self.grow_unassembled(labels, weights, keys)
        return harvest(backend, self._grove, trunk, len(keys), self.table)

    def _had_enough_slots(self) -> bool:
        """If the last trees had more nodes than there was room for the values of, make that room."""
        backend, grove = self._backend, self._grove
        if len(grove.slots) == 0:
            return True
        n_nodes = int(backend.download(grove.n_claimed)[0])
        grove.n_claimed[...] = 0
        if n_nodes <= len(grove.values):
            return True
        grove.is_split[...] = False
        shape = (min(n_nodes + n_nodes // 4, len(grove.slots)), self._rules.n_values)
        backend.require_memory(8 * math.prod(shape), SMALLER_TREES)
        require_host_memory(3 * 8 * math.prod(shape), f"A tree of {shape[1]:,} classes", f"{SMALLER_TREES}.")
        self._grove = grove._replace(values=backend.zeros(shape, np.float64), last_slot=shape[0] - 1)
        return False

    def _grow_trunk(
        self, loop: LevelLoop, bins: Bins, sample: Sample, centre: float, keys: np.ndarray
    ) -> Trunk:
        trees = np.zeros(len(keys), tree_record(N_STATS))
        trees["key"] = keys
        loop.forest.trees[: len(keys)] = self._backend.upload(trees)
        self._finder.list_rows(sample, centre, loop.rows[0].stats, self._grove, loop.rows[0].n_sampled)
        loop.choose_scales()
        loop.grow(loop.open_roots(0, len(keys)))
        return Trunk(*loop.take_nodes()[:2], bins)

    def _grow_twigs(self, sample: Sample, first_twigs: np.ndarray) -> None:
        backend = self._backend
        twigs, n_twigs = backend.upload(first_twigs), len(first_twigs)
        while n_twigs:
            wave = Wave(twigs, backend.zeros((2 * n_twigs,), TWIG), backend.zeros((1,), np.int32), n_twigs)
            self._finder.grow_twigs(sample, self._grove, wave)
            twigs, n_twigs = wave.children, int(backend.download(wave.n_children)[0])


def _least_bytes(table: Array, settings: TreeSettings) -> int:
    """To grow one tree at a time, besides the histograms and the values, which adapt to what is left."""
    is_binned = settings.max_bins is not None and len(table) > EXACT_TABLE_ROWS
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


def _suits_histograms(settings: TreeSettings, rules: TwigRules, counts_rows: bool) -> bool:
    """Whether a weighted label and a weight are all that it takes to judge a split."""
    is_free = settings.monotonic_cst is None and settings.min_weight_fraction_leaf == 0
    return rules.n_values == 1 and is_free and (settings.min_samples_leaf == 1 or counts_rows)


def _twig_rules(settings: TreeSettings, n_features: int, max_exact_rows: int) -> TwigRules:
    is_variance = settings.impurity == Impurity.VARIANCE or settings.is_binary_gini
    return TwigRules(
        impurity=int(Impurity.VARIANCE if is_variance else settings.impurity),
        n_targets=settings.n_targets,
        n_values=settings.n_targets if is_variance else sum(settings.n_classes),
        max_depth=settings.max_depth,
        min_split_rows=max(settings.min_samples_split, 2 * settings.min_samples_leaf),
        min_leaf_rows=settings.min_samples_leaf,
        max_exact_rows=max_exact_rows,
        n_features=n_features,
        features_per_node=settings.max_features,
        draw_modulus=next(
            n for n in itertools.count(max(n_features, 2)) if all(n % d for d in range(2, math.isqrt(n) + 1))
        ),
    )


def _trunk_rules(settings: TreeSettings, n_features: int) -> Rules:
    """Without a penalty, second-order gain on a weighted label and a weight is the fall in variance."""
    return Rules(
        seed=0,
        max_depth=settings.max_depth,
        learning_rate=1.0,
        reg_lambda=0.0,
        reg_alpha=0.0,
        max_step=math.inf,
        min_child_weight=float(settings.min_samples_leaf) if settings.min_samples_leaf > 1 else 0.0,
        gamma=0.0,
        noise_gain=0.0,
        finest_shift=126,
        row_threshold=2**32,
        features_per_tree=n_features,
        features_per_level=n_features,
        features_per_node=settings.max_features,
        min_rows=max(SMALL_NODE_ROWS + 1, settings.min_samples_split),
        is_cart=True,
    )
