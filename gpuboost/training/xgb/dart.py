"""DART: each round fits what the model would get wrong without some of its trees, and then shrinks those."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.packing import pack_trees
from gpuboost.backends.sparse import SparseTable
from gpuboost.model import Ensemble
from gpuboost.training.objectives import Gradients
from gpuboost.training.randomness import key_of, keys_of, read_seed
from gpuboost.training.xgb.learners import Learner, Tracked, TreeLearner, leaves_only
from gpuboost.training.xgb.setup import BoostingParams, Setup

_STREAM = 2**62  # far from the counters that other draws hash with the same seed


class DartLearner(Learner):
    """A tree's weight is folded into its leaf values. Only the dropped trees are walked in a round."""

    tree_weights: np.ndarray

    def __init__(
        self,
        backend: Backend,
        setup: Setup,
        tracked: Sequence[Tracked],
        start: Ensemble,
        tree_weights: np.ndarray | None,
    ) -> None:
        self._backend, self._params, self._start = backend, setup.params, start
        self._grown = TreeLearner(backend, setup, tracked, start)
        self._scores = [scores for _, scores in tracked]
        tables = [source.values for source, _ in tracked]
        self._tables = [each if isinstance(each, SparseTable) else backend.upload(each) for each in tables]
        self._trees = _one_by_one(start)
        self.tree_weights = np.ones(start.n_trees) if tree_weights is None else tree_weights

    def add_round(self, index: int, gradients: Gradients, learning_rate: float) -> None:
        params, n_new = self._params, self._start.n_outputs * self._params.num_parallel_tree
        dropped, new_weight, factor = choose_dropped(params, index, self.tree_weights), 1.0, 1.0
        if len(dropped) == 0:
            self._grown.add_round(index, gradients, learning_rate)
        else:
            rivals = len(dropped) if params.normalize_type == "tree" else 1
            new_weight = 1 / (rivals + learning_rate)
            factor = rivals * new_weight
            trees = self._as_rounds(dropped)
            shares = [
                self._backend.predict(table, pack_trees(trees, table.dtype, range(trees.n_rounds)))
                for table in self._tables
            ]
            self._grown.add_round(
                index,
                lambda scores, stats, index: gradients(scores - shares[0], stats, index),
                learning_rate * new_weight,
            )
            for scores, share in zip(self._scores, shares, strict=True):
                scores += (factor - 1) * share

        self.tree_weights = np.append(self.tree_weights, [new_weight] * n_new)
        self.tree_weights[dropped] *= factor
        for tree in dropped:
            self._trees[tree] = replace(self._trees[tree], value=self._trees[tree].value * factor)
        self._trees += _one_by_one(self._grown.take_trees())

    def learned(self) -> Ensemble:
        return Ensemble.joined(self._trees) if self._trees else self._start

    def _as_rounds(self, trees: np.ndarray) -> Ensemble:
        """Just these trees, with empty ones between them so that each adds to its own output."""
        n_outputs = self._start.n_outputs
        by_output = [[self._trees[t] for t in trees[trees % n_outputs == k]] for k in range(n_outputs)]
        empty = leaves_only(self._start.n_features, np.zeros(n_outputs), n_trees=1)
        rounds = zip_longest(*by_output, fillvalue=empty)
        joined = Ensemble.joined([tree for of_round in rounds for tree in of_round])
        return replace(joined, base_scores=empty.base_scores)


def drops_trees(params: BoostingParams) -> bool:
    """As in XGBoost 3.5, "gbtree" and "dart" are one booster, and these parameters tell them apart."""
    return params.booster != "gblinear" and bool(params.rate_drop or params.one_drop)


def choose_dropped(params: BoostingParams, index: int, weights: np.ndarray) -> np.ndarray:
    """The trees that round `index` does without."""
    key = key_of(read_seed(params.random_state), _STREAM + index)
    draws = (keys_of(key, range(len(weights) + 2)) >> np.uint64(11)) * 2.0**-53
    if len(weights) == 0 or draws[0] < params.skip_drop:
        return np.empty(0, np.intp)
    chances = weights if params.sample_type == "weighted" else np.ones(len(weights))
    ends = np.cumsum(chances)
    dropped = np.flatnonzero(draws[2:] * ends[-1] < params.rate_drop * len(weights) * chances)
    return np.searchsorted(ends, draws[1:2] * ends[-1]) if params.one_drop and not len(dropped) else dropped


def without_dropped(
    params: BoostingParams, index: int, ensemble: Ensemble, weights: np.ndarray | None
) -> Ensemble:
    """The model as round `index` sees it."""
    dropped = choose_dropped(params, index, np.ones(ensemble.n_trees) if weights is None else weights)
    return replace(ensemble, value=np.where(np.isin(ensemble.tree_of_nodes(), dropped), 0.0, ensemble.value))


def _one_by_one(ensemble: Ensemble) -> list[Ensemble]:
    return [ensemble.trees(tree, tree + 1) for tree in range(ensemble.n_trees)]
