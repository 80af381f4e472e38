"""The boosting loop."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.model import LEAF, Ensemble
from gpuboost.training.dataset import Dataset
from gpuboost.training.evaluation import History
from gpuboost.training.metrics import make_metric
from gpuboost.training.setup import Setup
from gpuboost.training.trees import Binned, Features, Scored, TreeTrainer, bin_table


class Evaluation(NamedTuple):
    datasets: Sequence[Dataset] = ()
    metrics: Sequence[str] = ()
    print_every: int = 0  # rounds; 0 is never


class _EvalSet(NamedTuple):
    scores: Array
    scorers: dict[str, Callable[[Array], float]]


def boost(backend: Backend, setup: Setup, evaluation: Evaluation) -> tuple[Ensemble, History]:
    """Grow `n_estimators` rounds of trees, or fewer if early stopping ends it."""
    binned = bin_table(backend, setup.dataset.table, Features(), setup.params)
    watched = [binned.like(backend, rows.table) for rows in evaluation.datasets]
    return boost_binned(backend, setup, evaluation, binned, watched)


def boost_binned(
    backend: Backend, setup: Setup, evaluation: Evaluation, binned: Binned, watched: Sequence[Binned]
) -> tuple[Ensemble, History]:
    """`boost`, for rows that are binned already. It reads the datasets' labels and weights only."""
    dataset, objective, params, precision, base_scores = setup
    scores = _first_scores(backend, base_scores, len(dataset.labels))
    fill = objective.gradients(backend, dataset)
    eval_sets = [_prepare(backend, setup, rows, evaluation.metrics) for rows in evaluation.datasets]
    scored = [Scored(rows, eval_set.scores) for rows, eval_set in zip(watched, eval_sets, strict=True)]
    trainer = TreeTrainer(backend, Scored(binned, scores), scored, params, precision)

    history = History()
    for index in range(params.n_estimators):
        fill(scores, trainer.stats, index)
        trainer.grow_round(params.learning_rate)
        if not eval_sets:
            continue
        history.add_round(index, [_score(rows) for rows in eval_sets])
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


def _prepare(backend: Backend, setup: Setup, dataset: Dataset, metrics: Sequence[str]) -> _EvalSet:
    scorers = {name: make_metric(name, {}).scorer(backend, setup.objective, dataset) for name in metrics}
    return _EvalSet(_first_scores(backend, setup.base_scores, len(dataset.labels)), scorers)


def _score(rows: _EvalSet) -> dict[str, float]:
    return {name: scorer(rows.scores) for name, scorer in rows.scorers.items()}


def _warn_if_too_light(ensemble: Ensemble, min_child_weight: float) -> None:
    if ensemble.n_trees and (ensemble.left == LEAF).all() and ensemble.cover.max() < 2 * min_child_weight:
        warnings.warn(
            f"No tree could split: the hessians of all rows add up to {ensemble.cover.max():.3g}, and each "
            f"child needs min_child_weight={min_child_weight:g}. Lower it, or scale up sample_weight.",
            UserWarning,
            stacklevel=6,
        )
