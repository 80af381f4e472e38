"""From a table to predictions, for all families. Results are placed where the table is."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpuboost.backends import Backend, open_prediction_backend
from gpuboost.backends.arrays import is_on_device, placed_like
from gpuboost.backends.layout import Array
from gpuboost.backends.predict import pack_trees
from gpuboost.backends.tables import kind_of
from gpuboost.model import Ensemble
from gpuboost.model.linear import LinearModel
from gpuboost.model.structure import preorder
from gpuboost.training.config import n_jobs_of
from gpuboost.training.sums import to_fixed_point
from gpuboost.training.xgb.custom import by_row
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.scores import raw_scores

Finish = Callable[[Backend, Array], Array]  # from raw scores, (n_outputs, n_rows), to a result

_WALKS_WORTH_A_GPU = 2**20  # rows times trees; less host work is over before a copy to the device would be
_WALKS_PER_CELL = 8  # a backend sizes its threads by a table's values, each of which costs a fit this much
_PRODUCTS_PER_WALK = 8  # of a linear model, in the time of a walk down a tree
_CHUNK_BITS = 20  # medians are found among up to 2**20 leaves at once


@dataclass(slots=True)
class Predictor:
    """A fitted model of any family, and the hardware that its owner names."""

    learned: Any  # an Ensemble; for `backend` and `predict`, a LinearModel will do too
    device: str | None
    n_jobs: int | None

    @classmethod
    def of(cls, model: BoostedModel) -> Self:
        return cls(model.learned, model.params.get("device"), n_jobs_of(model.params))

    def backend(self, table: Array, n_rounds: int) -> Backend:
        """One that suits the work of so many rounds."""
        if isinstance(learned := self.learned, LinearModel):
            n_trees = table.size // (_PRODUCTS_PER_WALK * max(len(table), 1)) * learned.n_outputs
        else:
            n_trees = n_rounds * learned.trees_per_round
        return prediction_backend(self.device, self.n_jobs, table, n_trees)

    def predict(
        self,
        table: Array,
        finish: Finish,
        rounds: range,
        base_margins: np.ndarray | None = None,
    ) -> Array:
        """`finish` of the raw scores of some `rounds`."""
        learned = self.learned
        if type(table) is np.ndarray and type(learned) is Ensemble and base_margins is None:
            trees = pack_trees(learned, table.dtype, rounds)  # the usual case, where each call counts
            with prediction_backend(self.device, self.n_jobs, table, len(trees.roots)) as backend:
                return placed_like(finish(backend, backend.predict(table, trees)), table)
        with self.backend(table, len(rounds)) as backend:
            scores = raw_scores(backend, learned, table, base_margins, rounds)
            return placed_like(finish(backend, scores), table)

    def staged(self, table: Array, finish: Finish, divisors: Iterable[float]) -> Iterator[Array]:
        """After each round, `finish` of the raw scores over that round's divisor. No tree is walked twice."""
        placed, scores = table, None
        for index, divisor in enumerate(divisors):
            trees = pack_trees(self.learned, table.dtype, range(index, index + 1))
            # The caller runs between stages, and must not find a device or threads held.
            with self.backend(table, 1) as backend:
                placed = backend.upload(placed)
                scores = backend.predict(placed, trees, scores)
                result = placed_like(finish(backend, scores / divisor), table)
            yield result

    def leaves(self, table: Array, finish: Finish, rounds: range) -> Array:
        """`finish` of each row's leaf in each tree, (n_trees, n_rows), counted from the tree's root."""

        def of_batch(batch: Array, _: None) -> Array:
            with self.backend(batch, len(rounds)) as backend:
                found = backend.apply(batch, pack_trees(self.learned, batch.dtype, rounds))
                return placed_like(finish(backend, found), batch)

        return kind_of(table).by_batch(of_batch)

    def weighted_medians(self, table: Array, weights: np.ndarray) -> Array:
        """For each row, the least prediction that has half of the trees' weight at or below it.

        Only the first `len(weights)` trees count.
        """
        with self.backend(table, len(weights)) as backend:
            return placed_like(_weighted_medians(backend, table, self.learned, weights), table)


def prediction_backend(device: str | None, n_jobs: int | None, table: Array, n_trees: int) -> Backend:
    if len(table) == 0:  # a GPU launches no empty grid
        device = "cpu"
    n_walks = len(table) * n_trees
    is_small = n_walks < _WALKS_WORTH_A_GPU
    return open_prediction_backend(device, n_jobs, n_walks // _WALKS_PER_CELL, is_small, is_on_device(table))


def backend_for(model: BoostedModel, table: Array, rounds: range) -> Backend:
    return Predictor.of(model).backend(table, len(rounds))


def margins(backend: Backend, scores: Array) -> Array:
    return by_row(scores)


def leaves(model: BoostedModel, table: Array, rounds: range, strict_shape: bool = False) -> Array:
    """Each row's leaf in each tree. As in XGBoost, a round's trees are in order of their outputs."""
    order = model.ensemble.by_output(model.num_parallel_tree)[: len(rounds) // model.num_parallel_tree]
    found = Predictor.of(model).leaves(
        table, lambda _, by_tree: by_tree[order.ravel()].T if min(order.shape[1:]) > 1 else by_tree.T, rounds
    )
    if strict_shape:
        return found.reshape(len(table), *order.shape)
    return found[:, 0] if order.size == 1 else found


def preorder_leaves(predictor: Predictor, table: Array) -> Array:
    """Each row's leaf in each CART tree, (n_rows, n_trees), numbered as scikit-learn does."""
    trees = predictor.learned

    def renumber(backend: Backend, by_tree: Array) -> Array:
        return backend.upload(preorder(trees))[by_tree.T + backend.upload(trees.tree_starts[:-1])]

    return predictor.leaves(table, renumber, range(trees.n_rounds))


def whole_shares(weights: np.ndarray) -> np.ndarray:
    """Whole numbers add up alike on any device. These leave room for a running total over a whole chunk."""
    return np.maximum(to_fixed_point(weights)[0] >> _CHUNK_BITS, 1)


def _weighted_medians(backend: Backend, table: Array, trees: Ensemble, weights: np.ndarray) -> Array:
    xp, n_trees = backend.xp, len(weights)
    shares = whole_shares(weights)
    total = int(shares.sum())

    # A leaf's rank stands for both its value and its weight, so a plain sort of integers orders the two.
    values = trees.value[: trees.tree_starts[n_trees], 0]
    order = values.argsort(kind="stable")
    rank_of_node = backend.upload(order.argsort().astype(np.int32))
    value_of_rank = backend.upload(values[order])
    share_of_rank = backend.upload(shares[trees.tree_of_nodes()[order]])

    packed = pack_trees(trees, table.dtype, range(n_trees))
    roots = backend.upload(trees.tree_starts[:n_trees])
    medians, step = xp.empty(len(table), np.float64), max(1, 2**_CHUNK_BITS // n_trees)
    for first in range(0, len(table), step):
        leaves = backend.apply(table[first : first + step], packed)
        ranks = rank_of_node.take(xp.ascontiguousarray(leaves.T) + roots)
        ranks.sort(axis=1)
        running = share_of_rank.take(ranks.ravel())
        halves = xp.arange(0, len(ranks)) * total + (total + 1) // 2
        places = xp.searchsorted(xp.cumsum(running, out=running), halves)
        medians[first : first + step] = value_of_rank.take(ranks.take(places))
    return medians
