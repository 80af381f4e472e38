"""Scores of predictions, in array operations that give the same bits under NumPy and CuPy."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import to_keys
from gpuboost.backends.layout import Array
from gpuboost.training.dataset import Dataset
from gpuboost.training.objectives import Objective
from gpuboost.training.params import check_name
from gpuboost.training.sums import fixed_sum, to_fixed_point, weighted_mean

_SMALLEST_PROBABILITY = 1e-16


class Outcome(NamedTuple):
    predictions: Array  # (n_rows,) values or (n_rows, n_classes) probabilities
    labels: Array  # float64
    weights: Array | None


class _Formula(NamedTuple):
    compute: Callable[[Backend, Outcome], float]
    higher_is_better: bool = False


def _errors(outcome: Outcome) -> Array:
    predictions = outcome.predictions
    return (predictions if predictions.ndim == 1 else predictions[:, 1]) - outcome.labels


def _root_mean_squared_error(backend: Backend, outcome: Outcome) -> float:
    errors = _errors(outcome)
    return math.sqrt(weighted_mean(errors * errors, outcome.weights, backend.xp))


def _mean_absolute_error(backend: Backend, outcome: Outcome) -> float:
    return weighted_mean(abs(_errors(outcome)), outcome.weights, backend.xp)


def _log_loss(backend: Backend, outcome: Outcome) -> float:
    xp, probabilities = backend.xp, outcome.predictions
    row_starts = xp.arange(0, probabilities.size, probabilities.shape[1])
    of_label = probabilities.ravel()[row_starts + outcome.labels.astype(np.int64)]
    return -weighted_mean(backend.log(xp.maximum(of_label, _SMALLEST_PROBABILITY)), outcome.weights, xp)


def _error_rate(backend: Backend, outcome: Outcome) -> float:
    is_wrong = outcome.predictions.argmax(axis=1) != outcome.labels
    return weighted_mean(is_wrong.astype(np.float64), outcome.weights, backend.xp)


def _area_under_roc(backend: Backend, outcome: Outcome) -> float:
    """With more than two classes: each against the rest, averaged by the classes' weights."""
    xp, (n_rows, n_classes) = backend.xp, outcome.predictions.shape
    weights = xp.ones(n_rows, np.int64) if outcome.weights is None else to_fixed_point(outcome.weights, xp)[0]
    area = counted_weight = 0.0
    for label in range(n_classes == 2, n_classes):
        keys = to_keys(outcome.predictions[:, label], xp)
        order = keys.argsort()
        keys, is_positive, ranked_weights = keys[order], (outcome.labels == label)[order], weights[order]
        positives = ranked_weights * is_positive
        negatives_below = xp.zeros(n_rows + 1, np.int64)
        xp.cumsum(ranked_weights - positives, out=negatives_below[1:])
        # A tie counts half: the mean of the negatives below it and of those up to and including it.
        below, up_to = (negatives_below[xp.searchsorted(keys, keys, side)] for side in ("left", "right"))
        if all_negatives := int(negatives_below[-1]):
            area += fixed_sum(positives.astype(np.float64) * (below + up_to), xp) / (2 * all_negatives)
            counted_weight += int(positives.sum())
    return area / counted_weight


_FORMULAS = {
    "rmse": _Formula(_root_mean_squared_error),
    "mae": _Formula(_mean_absolute_error),
    "logloss": _Formula(_log_loss),
    "mlogloss": _Formula(_log_loss),
    "error": _Formula(_error_rate),
    "merror": _Formula(_error_rate),
    "auc": _Formula(_area_under_roc, higher_is_better=True),
}


class Metric(NamedTuple):
    name: str
    higher_is_better: bool

    def scorer(self, backend: Backend, objective: Objective, dataset: Dataset) -> Callable[[Array], float]:
        """Check that the metric suits the labels, and return its function of raw scores."""
        if self.name == "auc" and np.ptp(dataset.labels) == 0:
            raise ValueError("eval_metric 'auc' needs two classes, but the labels have only one.")
        predict = objective.predictions if self.name in ("rmse", "mae") else objective.class_probabilities
        labels = backend.upload(dataset.labels)
        weights = None if dataset.weights is None else backend.upload(dataset.weights)
        compute = _FORMULAS[self.name].compute
        return lambda scores: compute(backend, Outcome(predict(backend, scores), labels, weights))


def make_metric(name: str, params: Mapping[str, Any]) -> Metric:
    check_name("eval_metric", name, list(_FORMULAS), ())
    return Metric(name, _FORMULAS[name].higher_is_better)


def higher_is_better(name: str) -> bool | None:
    """The direction of the metric called `name`, or None if there is no such metric."""
    return _FORMULAS[name].higher_is_better if name in _FORMULAS else None
