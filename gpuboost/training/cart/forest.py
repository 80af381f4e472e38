"""Growing independent trees: one, or a forest on bootstrap samples."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.memory import require_host_memory
from gpuboost.backends.predict import pack_trees
from gpuboost.data.dataset import Dataset
from gpuboost.model import Ensemble
from gpuboost.training.cart.grower import SMALLER_TREES, CartGrower, StoredTrees
from gpuboost.training.cart.settings import Labels, TreeSettings
from gpuboost.training.sums import to_fixed_point, weighted_mean

_SPARE_ROOM = 1.125  # which takes no memory unless it is written to


class Bootstrap(NamedTuple):
    """Draws of rows with replacement. As in scikit-learn, a row's weight is its chance of being drawn."""

    n_draws: int
    n_rows: int  # of positive weight
    weights: np.ndarray | None  # of all rows
    balances_classes: bool = False  # each sample's classes are reweighted to equal totals

    def rows(self) -> np.ndarray:
        """The rows that can be drawn."""
        return np.arange(self.n_rows) if self.weights is None else np.flatnonzero(self.weights)

    def counter(self, backend: Backend) -> Callable[[np.ndarray], Array]:
        """A function from the keys of trees to how often each tree draws each of `rows`."""
        chances = np.ones(1) if self.weights is None else self.weights[self.rows()]
        are_equal = chances.min() == chances.max()
        ends = backend.upload(np.empty(0, np.int64) if are_equal else np.cumsum(to_fixed_point(chances)[0]))
        return lambda keys: backend.count_draws(backend.upload(keys), self.n_draws, self.n_rows, ends)


class Joiner:
    """Copies each batch to the end of arrays that are sized for the whole forest from the trees so far."""

    def __init__(self, n_trees: int) -> None:
        self._n_trees, self._starts = n_trees, [0]
        self._arrays: dict[str, np.ndarray] = {}

    def add(self, batch: Ensemble) -> Ensemble:
        """Returns all the trees so far."""
        if batch.n_trees == self._n_trees:
            return batch
        begin = self._starts[-1]
        self._starts += (begin + batch.tree_starts[1:]).tolist()
        end, share = self._starts[-1], (len(self._starts) - 1) / self._n_trees
        for name, added in batch.node_arrays().items():
            array = self._arrays.get(name, added[:0])
            if len(array) < end:
                self._arrays[name] = np.empty((int(_SPARE_ROOM * end / share), *added.shape[1:]), added.dtype)
                self._arrays[name][:begin] = array[:begin]
            self._arrays[name][begin:end] = added
        filled: dict[str, Any] = {name: array[:end] for name, array in self._arrays.items()}
        return replace(batch, tree_starts=np.array(self._starts), **filled)


def grow_trees(
    backend: Backend,
    dataset: Dataset,
    settings: TreeSettings,
    keys: np.ndarray,
    bootstrap: Bootstrap | None = None,
    report: Callable[[int], object] = lambda n_trees: None,
) -> Ensemble:
    """A tree for each key, on rows of positive weight. `report` is told as trees are finished."""
    labels, weights = dataset.labels, dataset.weights
    counts_rows, targets = weights is None and bootstrap is None, None if settings.n_classes else labels
    grower = CartGrower(backend, dataset.values, settings, len(keys), counts_rows, targets, weights=weights)
    centre = 0.0 if settings.n_classes else weighted_mean(labels[:, 0], None)
    if len(settings.n_classes) > 1:
        labels = labels + np.cumsum([0, *settings.n_classes[:-1]])
    on_device = Labels(backend.upload(labels), backend.upload(np.array([centre])))
    count_draws = bootstrap.counter(backend) if bootstrap else None

    def weights_of(batch: np.ndarray) -> Array:
        if bootstrap is None or count_draws is None:
            same_for_all = backend.zeros((len(batch), len(labels)), np.float64)
            same_for_all[...] = 1.0 if weights is None else backend.upload(weights)
            return same_for_all
        counts = count_draws(batch).astype(np.float64)
        if bootstrap.balances_classes:
            _balance(backend, counts, on_device.values, bootstrap.n_draws)
        return counts

    joiner, waiting = Joiner(len(keys)), deque[Future[Ensemble]]()

    def finish(grown: StoredTrees, earlier: Future[Ensemble] | None) -> Ensemble:
        trees = grown.as_ensemble()
        wait([earlier] if earlier else [])
        return joiner.add(trees)

    with ThreadPoolExecutor(backend.n_host_threads) as pool:
        for first in range(0, len(keys), grower.trees_at_once):
            batch = keys[first : first + grower.trees_at_once]
            grower.grow(on_device, weights_of(batch), backend.upload(batch))
            grown = grower.take_stored()
            if first == 0 and len(batch) < len(keys):
                n_bytes = (grown.nodes.nbytes + grown.values.nbytes) * len(keys) / len(batch)
                require_host_memory(n_bytes, "This forest", f"{SMALLER_TREES}, or lower n_estimators.")
            waiting.append(pool.submit(finish, grown, waiting[-1] if waiting else None))
            del grown
            # Trees take twice the memory until they are joined, so few may wait.
            if len(waiting) == backend.n_host_threads and first + len(batch) < len(keys):
                waiting.popleft().result()
            report(len(batch))
    return [future.result() for future in waiting][-1]


def out_of_bag_means(
    backend: Backend, table: Array, trees: Ensemble, keys: np.ndarray, bootstrap: Bootstrap
) -> np.ndarray:
    """Each row's mean value, (n_rows, n_values), over the trees that did not draw it; NaN if all did."""
    xp, table, rows = backend.xp, backend.upload(table), backend.upload(bootstrap.rows())
    count_draws = bootstrap.counter(backend)
    sums, n_trees = xp.zeros((trees.n_outputs, len(table))), xp.zeros(len(table))
    for index in range(trees.n_trees):
        is_out = xp.ones(len(table))
        is_out[rows] = count_draws(keys[index : index + 1])[0] == 0
        sums += (
            backend.predict(table, pack_trees(trees.trees(index, index + 1), table.dtype, range(1))) * is_out
        )
        n_trees += is_out
    with np.errstate(invalid="ignore"):
        return (backend.download(sums) / backend.download(n_trees)).T


def _balance(backend: Backend, counts: Array, labels: Array, n_draws: int) -> None:
    xp, codes = backend.xp, labels.astype(np.int64)
    for tree in range(len(counts)):
        factors = 1.0
        for target in range(codes.shape[1]):
            totals = xp.bincount(codes[:, target], counts[tree])  # whole numbers, so exact in any order
            factors = factors * (n_draws / (xp.maximum(totals, 1.0) * (totals > 0).sum()))[codes[:, target]]
        counts[tree] *= factors
