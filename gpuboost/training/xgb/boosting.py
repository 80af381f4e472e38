"""Boosting, a round at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.packing import pack_trees
from gpuboost.data.batches import BatchTable, by_batch
from gpuboost.model.linear import LinearModel
from gpuboost.training.objectives import Gradients, Objective
from gpuboost.training.xgb.dart import DartLearner, drops_trees
from gpuboost.training.xgb.gblinear import LinearLearner, linear_scores
from gpuboost.training.xgb.learners import Learned, Learner, Tracked, TreeLearner, leaves_only
from gpuboost.training.xgb.setup import BoostingParams, Setup
from gpuboost.training.xgb.source import Source


class Watched(NamedTuple):
    """Rows whose scores are kept up to date."""

    source: Source
    base_margins: np.ndarray | None = None


class Boosting:
    """Training in progress. On a GPU, a round of plain trees waits for nothing."""

    def __init__(
        self,
        backend: Backend,
        setup: Setup,
        source: Source,
        watched: Sequence[Watched],
        start: Learned,
        tree_weights: np.ndarray | None = None,
    ) -> None:
        """Continue the model `start`. `source` has all rows, also those that `setup` leaves out."""
        self._backend, self._setup, params = backend, setup, setup.params
        self._gradients: Gradients | None = None
        source = source if setup.kept_rows is None else source.only(setup.kept_rows)
        n_values = sum(each.n_unbinned for each in [source, *(rows.source for rows in watched)])
        n_watched = sum(len(rows.source) for rows in watched)
        require_room(backend, n_values, params.max_bin, (len(source), n_watched), setup.objective)
        tracked = [
            Tracked(rows.source, _first_scores(backend, start, rows))
            for rows in [Watched(source, setup.dataset.base_margins), *watched]
        ]
        self.scores, *self.watched_scores = (scores for _, scores in tracked)
        self.n_rounds = count_rounds(start, params.num_parallel_tree)
        self.learner: Learner
        if isinstance(start, LinearModel):
            self.learner = LinearLearner(backend, setup, tracked, start)
        elif drops_trees(params):
            self.learner = DartLearner(backend, setup, tracked, start, tree_weights)
        else:
            self.learner = TreeLearner(backend, setup, tracked, start)

    def add_round(self, learning_rate: float, custom: Gradients | None = None) -> None:
        """`custom` takes the place of the objective's gradients."""
        self.learner.add_round(self.n_rounds, custom or self._of_objective(), learning_rate)
        self.n_rounds += 1

    def _of_objective(self) -> Gradients:
        if self._gradients is None:
            self._gradients = self._setup.objective.gradients(self._backend, self._setup.dataset)
        return self._gradients


def require_room(
    backend: Backend, n_values: int, max_bin: int, n_rows: tuple[int, int], objective: Objective
) -> None:
    """For bins, and for the rows to train on and to watch. Histograms adapt to the memory that is left."""
    n_bytes = n_values * (2 if max_bin <= 256 else 4)
    n_bytes += n_rows[0] * (8 + objective.bytes_per_row + 16 * objective.n_outputs)
    n_bytes += n_rows[1] * 8 * objective.n_outputs
    remedy = "Use fewer rows or columns" + (", lower max_bin to 256" if max_bin > 256 else "")
    backend.require_memory(n_bytes, remedy)


def check_pageable(params: BoostingParams) -> None:
    """Refuse what reads the values of a table, or all of its rows at once, in every round."""
    obstacles = {
        "booster='gblinear'": params.booster == "gblinear",
        "dart's rate_drop or one_drop": drops_trees(params),
        f"tree_method={params.tree_method!r}": params.tree_method in ("exact", "approx"),
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise ValueError(f"Training in batches or on Dask does not work with {obstacle}.")


def untrained(setup: Setup, n_features: int) -> Learned:
    make = LinearModel.untrained if setup.params.booster == "gblinear" else leaves_only
    return make(n_features, setup.base_scores)


def count_rounds(learned: Learned, num_parallel_tree: int) -> int:
    return learned.n_rounds // (1 if isinstance(learned, LinearModel) else num_parallel_tree)


def raw_scores(
    backend: Backend, learned: Learned, table: Array, margins: np.ndarray | None, rounds: range
) -> Array:
    """(n_outputs, n_rows). `rounds` are an Ensemble's, and `margins` take the place of the base scores."""
    if isinstance(table, BatchTable):
        parts = by_batch(table, margins, lambda batch, own: raw_scores(backend, learned, batch, own, rounds))
        return backend.xp.concatenate(parts, axis=1)
    if isinstance(learned, LinearModel):
        return linear_scores(backend, learned, table, _constants(backend, learned, len(table), margins))
    start = None if margins is None else _constants(backend, learned, len(table), margins)
    return backend.predict(table, pack_trees(learned, table.dtype, rounds), start=start)


def _first_scores(backend: Backend, learned: Learned, rows: Watched) -> Array:
    if learned.n_rounds == 0:
        return _constants(backend, learned, len(rows.source), rows.base_margins)
    return raw_scores(backend, learned, rows.source.values, rows.base_margins, range(learned.n_rounds))


def check_margins(margins: np.ndarray | None, learned: Learned) -> None:
    if margins is not None and margins.shape[1] != learned.n_outputs:
        raise ValueError(
            f"base_margin has {margins.shape[1]} value(s) per row, but the model has {learned.n_outputs} "
            "output(s)."
        )


def _constants(backend: Backend, learned: Learned, n_rows: int, margins: np.ndarray | None) -> Array:
    check_margins(margins, learned)
    scores = backend.zeros((learned.n_outputs, n_rows), np.float64)
    scores[...] = backend.upload(learned.base_scores[:, None] if margins is None else margins.T)
    return scores
