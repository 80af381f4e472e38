"""What turns a round's gradients into a step of the model: the interface, and plain trees."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.model import LEAF, Ensemble
from gpuboost.model.linear import LinearModel
from gpuboost.training.objectives import Gradients
from gpuboost.training.xgb.setup import Setup
from gpuboost.training.xgb.source import Source
from gpuboost.training.xgb.trees import Scored, TreeTrainer

Learned = Ensemble | LinearModel


class Tracked(NamedTuple):
    source: Source
    scores: Array  # (n_outputs, n_rows) float64 on the backend, updated in place after each round


class Learner(ABC):
    """The first of the tracked tables is the one to train on."""

    tree_weights: np.ndarray | None = None  # only dart has them

    @abstractmethod
    def add_round(self, index: int, gradients: Gradients, learning_rate: float) -> None: ...

    @abstractmethod
    def learned(self) -> Learned:
        """The whole model so far, on the host."""


class TreeLearner(Learner):
    def __init__(self, backend: Backend, setup: Setup, tracked: Sequence[Tracked], start: Ensemble) -> None:
        params, (training, *watched) = setup.params, tracked
        rows = training.source.binned(backend, params)
        self._trainer = TreeTrainer(
            backend,
            Scored(rows, training.scores),
            [Scored(source.binned_like(backend, rows), scores) for source, scores in watched],
            params,
            setup.precision,
            start.n_rounds // params.num_parallel_tree,
        )
        self._scores, self._ensemble, self._has_new_trees = training.scores, start, False

    def add_round(self, index: int, gradients: Gradients, learning_rate: float) -> None:
        gradients(self._scores, self._trainer.stats, index)
        self._trainer.grow_round(learning_rate)
        self._has_new_trees = True

    def take_trees(self) -> Ensemble:
        """The new trees, which `learned` will then lack."""
        self._has_new_trees = False
        return self._trainer.take_trees(self._ensemble.base_scores)

    def learned(self) -> Ensemble:
        if self._has_new_trees:
            earlier = [self._ensemble] if self._ensemble.n_trees else []
            self._ensemble = Ensemble.joined([*earlier, self.take_trees()])
        return self._ensemble


def leaves_only(n_features: int, base_scores: np.ndarray, n_trees: int = 0) -> Ensemble:
    """Trees that are a single leaf of value 0. With none, the model before the first round."""
    return Ensemble(
        n_features=n_features,
        base_scores=base_scores,
        tree_starts=np.arange(n_trees + 1),
        left=np.full(n_trees, LEAF, np.int32),
        feature=np.zeros(n_trees, np.int32),
        missing_left=np.zeros(n_trees, bool),
        threshold=np.zeros(n_trees),
        value=np.zeros(n_trees),
        gain=np.zeros(n_trees),
        cover=np.zeros(n_trees),
    )
