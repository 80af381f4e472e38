"""The boosting loop."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.grower import Grower, Problem
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array, Page, Targets
from gpuboost.data.binning import Bins, apply_bins, fit_bins
from gpuboost.model import LEAF, Ensemble
from gpuboost.training.assembly import assemble
from gpuboost.training.dataset import Dataset
from gpuboost.training.evaluation import History
from gpuboost.training.metrics import METRICS, Outcome
from gpuboost.training.objectives import Objective
from gpuboost.training.setup import Setup


class Evaluation(NamedTuple):
    datasets: Sequence[Dataset] = ()
    metrics: Sequence[str] = ()
    print_every: int = 0  # rounds; 0 is never


class Binned(NamedTuple):
    bins: Bins
    page: Page
    eval_pages: Sequence[Page]  # one for each dataset of the evaluation


class _EvalSet(NamedTuple):
    page: Page
    scores: Array
    labels: Array
    weights: Array | None


def boost(backend: Backend, setup: Setup, evaluation: Evaluation) -> tuple[Ensemble, History]:
    """Grow `n_estimators` rounds of trees, or fewer if early stopping ends it."""
    bins, page = fit_bins(backend, setup.dataset.table, setup.params.max_bin)
    eval_pages = [apply_bins(backend, rows.table, bins) for rows in evaluation.datasets]
    return boost_binned(backend, setup, evaluation, Binned(bins, page, eval_pages))


def boost_binned(
    backend: Backend, setup: Setup, evaluation: Evaluation, binned: Binned
) -> tuple[Ensemble, History]:
    """`boost`, for rows that are binned already. It reads the datasets' labels and weights only."""
    (_, labels, weights), objective, params, rules, base_scores = setup
    bins, page, eval_pages = binned
    targets = Targets(
        backend.upload(labels),
        backend.upload(np.empty(0) if weights is None else weights),
        _first_scores(backend, base_scores, page.n_rows),
    )
    eval_sets = [
        _prepare(backend, rows, eval_page, base_scores)
        for rows, eval_page in zip(evaluation.datasets, eval_pages, strict=True)
    ]
    watched = [(eval_set.page, eval_set.scores) for eval_set in eval_sets]
    grower = Grower(
        backend, Problem(objective.loss, [page], [targets], watched, bins.offsets, bins.zero_bins), rules
    )

    history = History()
    for index in range(params.n_estimators):
        grower.grow_round()
        if not eval_sets:
            continue
        history.add_round(index, [_score(backend, objective, rows, evaluation.metrics) for rows in eval_sets])
        has_stalled = 0 < params.early_stopping_rounds <= index - (history.best_round or 0)
        is_last = has_stalled or index + 1 == params.n_estimators
        if evaluation.print_every and (index % evaluation.print_every == 0 or is_last):
            print(history.describe_round(index), flush=True)
        if has_stalled:
            break

    ensemble = assemble(*grower.finish(), bins, base_scores)
    _warn_if_too_light(ensemble, params.min_child_weight)
    return ensemble, history


def _first_scores(backend: Backend, base_scores: np.ndarray, n_rows: int) -> Array:
    scores = backend.zeros((len(base_scores), n_rows), np.float64)
    scores[...] = backend.upload(base_scores[:, None])
    return scores


def _prepare(backend: Backend, dataset: Dataset, page: Page, base_scores: np.ndarray) -> _EvalSet:
    weights = None if dataset.weights is None else backend.upload(dataset.weights)
    return _EvalSet(
        page, _first_scores(backend, base_scores, page.n_rows), backend.upload(dataset.labels), weights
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
