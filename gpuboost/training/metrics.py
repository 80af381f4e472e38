"""Scores of predictions, in array operations that give the same bits under NumPy and CuPy."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import to_keys
from gpuboost.backends.layout import Array
from gpuboost.training.sums import fixed_sum, to_fixed_point, weighted_mean

_SMALLEST_PROBABILITY = 1e-16


class Outcome(NamedTuple):
    predictions: Array  # (n_rows,) values or (n_rows, n_classes) probabilities
    labels: Array  # float64
    weights: Array | None


class Metric(NamedTuple):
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


METRICS = {
    "rmse": Metric(_root_mean_squared_error),
    "mae": Metric(_mean_absolute_error),
    "logloss": Metric(_log_loss),
    "mlogloss": Metric(_log_loss),
    "error": Metric(_error_rate),
    "merror": Metric(_error_rate),
    "auc": Metric(_area_under_roc, higher_is_better=True),
}
