"""A family is a kind of model, with an adapter for each library that has one. Each is a module here."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Job(NamedTuple):
    """What an adapter is asked to build a model for."""

    settings: Mapping[str, Any]  # under gpuboost's names
    n_classes: int  # 0 for regression
    has_missing: bool
    device: str  # "cpu" or "cuda"
    n_threads: int


class Model(NamedTuple):
    """Two calls that take and give host arrays. All that they do is timed."""

    fit: Callable[[np.ndarray, np.ndarray], object]
    predict: Callable[[np.ndarray], np.ndarray]  # values, or probabilities as (n_rows, n_classes)


class Adapter(NamedTuple):
    build: Callable[[Job], Model]  # imports the library, which only a worker process should load
    module: str
    devices: tuple[str, ...]


class UnsupportedError(Exception):
    """The installed build of a library cannot do a job."""


def from_estimators(job: Job, classifier: type, regressor: type, /, **parameters: Any) -> Model:
    """A model from whichever of two scikit-learn-style estimators suits the job."""
    estimator = (classifier if job.n_classes else regressor)(**parameters)
    return Model(estimator.fit, estimator.predict_proba if job.n_classes else estimator.predict)
