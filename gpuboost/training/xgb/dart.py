"""DART: each round fits what the model would get wrong without some of its trees, and then shrinks those."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.predict import pack_trees
from gpuboost.backends.tables import kind_of
from gpuboost.model import Ensemble
from gpuboost.training.objectives import Gradients
from gpuboost.training.randomness import key_of, keys_of, read_seed
from gpuboost.training.xgb.evaluation import EvalSet
from gpuboost.training.xgb.gbtree import GBTree
from gpuboost.training.xgb.model import BoostedModel, leaves_only
from gpuboost.training.xgb.params import BoostingParams
from gpuboost.training.xgb.setup import Setup

_STREAM = 2**62  # far from the counters that other draws hash with the same seed


class Dart(GBTree):
    """A tree's weight is folded into its leaf values. Only the dropped trees are walked in a round."""

    def __init__(self, backend: Backend, setup: Setup, eval_sets: Sequence[EvalSet]) -> None:
        super().__init__(backend, setup, eval_sets)
        tables, weights = [each.dataset.values for each in eval_sets], setup.start.tree_weights
        self._tables = [each if kind_of(each).is_sparse else backend.upload(each) for each in tables]
        self._trees = _one_by_one(self._ensemble)
        self._weights = np.ones(len(self._trees)) if weights is None else weights

    def boost(self, index: int, gradients: Gradients, learning_rate: float) -> None:
        params = self.setup.params
        dropped, new_weight, factor = choose_dropped(params, index, self._weights), 1.0, 1.0
        if len(dropped) == 0:
            super().boost(index, gradients, learning_rate)
        else:
            rivals = len(dropped) if params.normalize_type == "tree" else 1
            new_weight = 1 / (rivals + learning_rate)
            factor = rivals * new_weight
            trees = self._as_rounds(dropped)
            shares = [
                self._backend.predict(table, pack_trees(trees, table.dtype, range(trees.n_rounds)))
                for table in self._tables
            ]
            super().boost(
                index,
                lambda scores, stats, index: gradients(scores - shares[0], stats, index),
                learning_rate * new_weight,
            )
            for each, share in zip(self._eval_sets, shares, strict=True):
                each.scores += (factor - 1) * share

        new_trees = _one_by_one(self._take_trees())
        self._weights = np.append(self._weights, [new_weight] * len(new_trees))
        self._weights[dropped] *= factor
        for tree in dropped:
            self._trees[tree] = replace(self._trees[tree], value=self._trees[tree].value * factor)
        self._trees += new_trees

    def model(self) -> BoostedModel:
        trees = Ensemble.joined(self._trees) if self._trees else self._ensemble
        return replace(self.setup.start, learned=trees, tree_weights=self._weights)

    def _as_rounds(self, trees: np.ndarray) -> Ensemble:
        """Just these trees, with empty ones between them so that each adds to its own output."""
        n_outputs = self._ensemble.n_outputs
        by_output = [[self._trees[t] for t in trees[trees % n_outputs == k]] for k in range(n_outputs)]
        empty = leaves_only(self._ensemble.n_features, np.zeros(n_outputs), n_trees=1)
        rounds = zip_longest(*by_output, fillvalue=empty)
        joined = Ensemble.joined([tree for of_round in rounds for tree in of_round])
        return replace(joined, base_scores=empty.base_scores)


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


def without_dropped(model: BoostedModel) -> BoostedModel:
    """The model as its next round will see it."""
    params, trees, weights = BoostingParams.checked(model.params), model.ensemble, model.tree_weights
    dropped = choose_dropped(params, model.n_rounds, np.ones(trees.n_trees) if weights is None else weights)
    values = np.where(np.isin(trees.tree_of_nodes(), dropped), 0.0, trees.value)
    return replace(model, learned=replace(trees, value=values))


def _one_by_one(ensemble: Ensemble) -> list[Ensemble]:
    return [ensemble.trees(tree, tree + 1) for tree in range(ensemble.n_trees)]
