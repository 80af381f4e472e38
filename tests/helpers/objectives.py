"""A case for every objective and metric in the package's tables, so that a new one is tested unasked."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import expit

from gpuboost.data.dataset import Dataset
from gpuboost.training.metrics import _METRICS, make_metric
from gpuboost.training.objectives import _OBJECTIVES, make_objective

OBJECTIVES, METRICS = list(_OBJECTIVES), list(_METRICS)
RANKING_OBJECTIVES = [name for name in OBJECTIVES if name.startswith("rank:")]

# Each kind of labels, from normal deviates. An objective gets the first kind that it accepts.
LABELS = {
    "any": lambda z: 3 * z + 1,
    "positive": np.exp,
    "shares": expit,
    "classes": lambda z: 1.0 * np.digitize(z, [-0.5, 0.8]),
    "binary": lambda z: 1.0 * (z > 0.3),
    "counts": lambda z: np.floor(np.exp(z)),
}
# Parameters without a default. An objective gets the first that it can be made with.
_REQUIRED = [{}, {"num_class": 3}, {"quantile_alpha": 0.8}]
_REQUIRED_SUFFIXES = {"tweedie-nloglik": "@1.3"}


class Case(NamedTuple):
    params: dict
    kind: str  # of labels
    n_targets: int = 1


LOGISTIC, SOFTMAX = {"objective": "binary:logistic"}, {"objective": "multi:softmax", "num_class": 3}
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9]}
# Objectives whose predictions stay in the range of their labels. A metric gets the first that it accepts.
_SCORED = [
    Case({}, "any"),
    Case({"objective": "reg:gamma"}, "positive"),
    Case(LOGISTIC, "binary"),
    Case(SOFTMAX, "classes"),
    Case(QUANTILES, "any"),
]


def make_columns(kind, n_targets, n_rows):
    """X, labels and weights."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, 4)).astype(np.float32)
    z = 0.7 * X[:, :n_targets] + 0.3 * X[:, [3]] ** 2 + 0.5 * random.standard_normal((n_rows, n_targets))
    labels = LABELS[kind](z if n_targets > 1 else z[:, 0])
    return X, labels, random.uniform(0.5, 2, n_rows)


def make_rows(kind, n_targets, n_rows, is_weighted=True):
    X, labels, weights = make_columns(kind, n_targets, n_rows)
    return Dataset(X, labels, weights if is_weighted else None)


def objective_case(name):
    """The objective at its defaults, and labels that it can learn and its default metric can score."""
    for required in _REQUIRED:
        for kind in LABELS:
            params, rows = {"objective": name} | required, make_rows(kind, 1, 200, is_weighted=False)
            with suppress(ValueError):
                (objective := make_objective(params)).check_labels(rows)
                make_metric(objective.default_metric, params).check(objective, rows)
                return Case(params, kind)
    pytest.fail(f"Add the parameters that {name} needs to _REQUIRED, or its labels to LABELS, in {__file__}.")


def metric_case(name):
    """The metric's name in full, and a case that it can score."""
    name += _REQUIRED_SUFFIXES.get(name, "")
    for case in _SCORED:
        with suppress(ValueError):
            rows = make_rows(case.kind, 1, 200, is_weighted=False)
            make_metric(name, case.params).check(make_objective(case.params), rows)
            return name, case
    pytest.fail(
        f"Add a case that {name} can score to _SCORED, or its @ to _REQUIRED_SUFFIXES, in {__file__}."
    )
