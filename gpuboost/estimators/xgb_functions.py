"""scikit-learn's style of objective and metric, as `train` takes them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from gpuboost.backends.arrays import to_host
from gpuboost.backends.layout import Array
from gpuboost.native.matrix import DMatrix
from gpuboost.native.state import CustomMetric, CustomObjective


def as_objective(function: Callable[..., Any], is_weighted: bool) -> CustomObjective:
    parameters = inspect.signature(function).parameters.values()
    if is_weighted and not any(p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in parameters):
        raise ValueError("With sample_weight, a custom objective must take an argument of that name.")
    return lambda margins, matrix: function(matrix.get_label(), margins, **_weights(matrix))


def as_metric(functions: Sequence[Callable[..., float]]) -> CustomMetric | None:
    names = [_name(each) for each in functions]
    if len(set(names)) < len(names):
        raise ValueError(f"The functions in eval_metric must have different names, got {names}.")

    def scores(predictions: Array, matrix: DMatrix) -> list[tuple[str, float]]:
        return [
            (name, _score(each, predictions, matrix)) for name, each in zip(names, functions, strict=True)
        ]

    return scores if functions else None


def is_score(function: Callable[..., float]) -> bool:
    """Whether it is one of scikit-learn's metrics for which higher is better, which their names tell."""
    name = _name(function)
    return name.endswith("_score") and getattr(metrics, name, None) is getattr(function, "func", function)


def _name(function: Callable[..., float]) -> str:
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


def _score(function: Callable[..., float], predictions: Array, matrix: DMatrix) -> float:
    """In ranking, the mean over the groups, where one of a single row scores 1."""
    labels, starts, rows = matrix.get_label(), matrix._rows.group_starts, matrix._rows
    if starts is None:
        return function(labels, predictions, **_weights(matrix))
    groups = zip(*(np.split(to_host(each), starts[1:-1]) for each in (labels, predictions)), strict=True)
    weights = rows.dataset().weights
    scores = [function(truth, found) if len(truth) > 1 else 1.0 for truth, found in groups]
    return float(np.average(scores, weights=None if weights is None else weights[starts[:-1]]))


def _weights(matrix: DMatrix) -> dict[str, Array]:
    return {} if matrix._rows.weights is None else {"sample_weight": matrix.get_weight()}
