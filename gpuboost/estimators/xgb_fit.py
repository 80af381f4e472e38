"""The arguments of an XGB estimator's `fit`, as the trainer takes them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.layout import Array
from gpuboost.data.dataset import Dataset
from gpuboost.native.matrix import DMatrix, subset
from gpuboost.training.member_draws import hold_out
from gpuboost.training.params import check_number
from gpuboost.training.xgb.custom import CustomMetric, CustomObjective, function_name

EvalPairs = Sequence[tuple[Any, Any]] | None
Verbose = bool | int | Literal["scores"] | None
Arguments = tuple[
    Any, ...
]  # those of `read_dataset`: X, y, weights, base margins, and in ranking group and qid


def read_eval_sets(eval_set: EvalPairs, lists: Mapping[str, Sequence[Any] | None]) -> list[Arguments]:
    """`lists` hold the arguments after y, in their order, with an entry for each eval set."""
    pairs = [] if eval_set is None else list(eval_set)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError("eval_set must be a list of (X, y) pairs, such as [(X_valid, y_valid)].")
    for name, entries in lists.items():
        if entries is not None and len(entries) != len(pairs):
            raise ValueError(f"{name} has {len(entries)} entries, but eval_set has {len(pairs)}.")
    further = [[None] * len(pairs) if entries is None else entries for entries in lists.values()]
    return [(*pair, *rest) for pair, *rest in zip(pairs, *further, strict=True)]


def are_same(first: Arguments, second: Arguments) -> bool:
    return all(one is other for one, other in zip(first, second, strict=True))


def split_off(dataset: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset]:
    """The rows to train on, and those to hold out."""
    fraction = check_number("validation_fraction", fraction, "(0, 1)")
    labels, weights, starts = dataset.labels, dataset.weights, dataset.group_starts
    starts = np.arange(len(dataset) + 1) if starts is None else starts
    firsts = starts[:-1]
    counted = np.arange(len(firsts)) if weights is None else np.flatnonzero(weights[firsts])
    strata = labels[firsts[counted]] if dataset.classes and labels.ndim == 1 else np.zeros(len(counted))
    is_held = np.zeros(len(firsts), bool)
    is_held[counted] = hold_out(seed, strata, fraction)
    if not is_held.any():
        raise ValueError(
            f"validation_fraction can hold out none of the {len(counted)} sample(s) or group(s)."
        )
    is_held = is_held.repeat(np.diff(starts))
    return subset(dataset, np.flatnonzero(~is_held)), subset(dataset, np.flatnonzero(is_held))


def temporary(dataset: Dataset) -> DMatrix:
    matrix = DMatrix.of(dataset)
    matrix._is_temporary = True
    return matrix


def as_objective(function: Callable[..., Any], is_weighted: bool) -> CustomObjective:
    """From scikit-learn's style, which takes the labels first."""
    parameters = inspect.signature(function).parameters.values()
    if is_weighted and not any(p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in parameters):
        raise ValueError("With sample_weight, a custom objective must take an argument of that name.")
    return lambda margins, matrix: function(matrix.get_label(), margins, **_weights(matrix))


def as_metric(functions: Sequence[Callable[..., float]]) -> CustomMetric | None:
    names = [function_name(each) for each in functions]
    if len(set(names)) < len(names):
        raise ValueError(f"The functions in eval_metric must have different names, got {names}.")

    def scores(predictions: Array, matrix: DMatrix) -> list[tuple[str, float]]:
        return [
            (name, _score(each, predictions, matrix)) for name, each in zip(names, functions, strict=True)
        ]

    return scores if functions else None


def _score(function: Callable[..., float], predictions: Array, matrix: DMatrix) -> float:
    """In ranking, the mean over the groups, where one of a single row scores 1."""
    labels, starts = matrix.get_label(), matrix._dataset.group_starts
    if starts is None:
        return function(labels, predictions, **_weights(matrix))
    groups = zip(*(np.split(to_host(each), starts[1:-1]) for each in (labels, predictions)), strict=True)
    weights = matrix._dataset.checked().weights
    scores = [function(truth, found) if len(truth) > 1 else 1.0 for truth, found in groups]
    return float(np.average(scores, weights=None if weights is None else weights[starts[:-1]]))


def _weights(matrix: DMatrix) -> dict[str, Array]:
    return {} if matrix._dataset.weights is None else {"sample_weight": matrix.get_weight()}
