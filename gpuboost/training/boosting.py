"""The boosting loop."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array, Targets
from gpuboost.model import LEAF, Ensemble
from gpuboost.training.dataset import Dataset
from gpuboost.training.evaluation import History
from gpuboost.training.metrics import METRICS, Outcome
from gpuboost.training.objectives import Objective
from gpuboost.training.setup import Setup
from gpuboost.training.trees import Binned, Features, Scored, TreeTrainer, bin_table


class Evaluation(NamedTuple):
    datasets: Sequence[Dataset] = ()
    metrics: Sequence[str] = ()
    print_every: int = 0  # rounds; 0 is never


class _EvalSet(NamedTuple):
    scores: Array
    labels: Array
    weights: Array | None


def boost(backend: Backend, setup: Setup, evaluation: Evaluation) -> tuple[Ensemble, History]:
    """Grow `n_estimators` rounds of trees, or fewer if early stopping ends it."""
    binned = bin_table(backend, setup.dataset.table, Features(), setup.params)
    watched = [binned.like(backend, rows.table) for rows in evaluation.datasets]
    return boost_binned(backend, setup, evaluation, binned, watched)


def boost_binned(
    backend: Backend, setup: Setup, evaluation: Evaluation, binned: Binned, watched: Sequence[Binned]
) -> tuple[Ensemble, History]:
    """`boost`, for rows that are binned already. It reads the datasets' labels and weights only."""
    (_, labels, weights, *_), objective, params, precision, base_scores = setup
    targets = Targets(
        backend.upload(labels),
        backend.upload(np.empty(0) if weights is None else weights),
        _first_scores(backend, base_scores, len(labels)),
    )
    eval_sets = [_prepare(backend, rows, base_scores) for rows in evaluation.datasets]
    scored = [Scored(rows, eval_set.scores) for rows, eval_set in zip(watched, eval_sets, strict=True)]
    trainer = TreeTrainer(backend, Scored(binned, targets.scores), scored, params, precision)

    history = History()
    for index in range(params.n_estimators):
        backend.compute_gradients(objective.loss, targets, trainer.stats)
        trainer.grow_round(params.learning_rate)
        if not eval_sets:
            continue
        history.add_round(index, [_score(backend, objective, rows, evaluation.metrics) for rows in eval_sets])
        has_stalled = 0 < params.early_stopping_rounds <= index - (history.best_round or 0)
        is_last = has_stalled or index + 1 == params.n_estimators
        if evaluation.print_every and (index % evaluation.print_every == 0 or is_last):
            print(history.describe_round(index), flush=True)
        if has_stalled:
            break

    ensemble = trainer.take_trees(base_scores)
    _warn_if_too_light(ensemble, params.min_child_weight)
    return ensemble, history


def _first_scores(backend: Backend, base_scores: np.ndarray, n_rows: int) -> Array:
    scores = backend.zeros((len(base_scores), n_rows), np.float64)
    scores[...] = backend.upload(base_scores[:, None])
    return scores


def _prepare(backend: Backend, dataset: Dataset, base_scores: np.ndarray) -> _EvalSet:
    weights = None if dataset.weights is None else backend.upload(dataset.weights)
    return _EvalSet(
        _first_scores(backend, base_scores, len(dataset.labels)), backend.upload(dataset.labels), weights
    )


def _score(
    backend: Backend, objective: Objective, rows: _EvalSet, metrics: Sequence[str]
) -> dict[str, float]:
    outcome = Outcome(objective.predictions(backend, rows.scores), rows.labels, rows.weights)
    return {name: METRICS[name].compute(backend, outcome) for name in metrics}


def _warn_if_too_light(ensemble: Ensemble, min_child_weight: float) -> None:
    if ensemble.n_trees and (ensemble.left == LEAF).all() and ensemble.cover.max() < 2 * min_child_weight:
        warnings.warn(
            f"No tree could split: the hessians of all rows add up to {ensemble.cover.max():.3g}, and each "
            f"child needs min_child_weight={min_child_weight:g}. Lower it, or scale up sample_weight.",
            UserWarning,
            stacklevel=6,
        )
