"""A family is a job that several libraries can do, with an adapter for each."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

BOTH_DEVICES = ("cpu", "cuda")


class Job(NamedTuple):
    """What an adapter is asked to build a model for."""

    settings: Mapping[str, Any]  # under gpuboost's names
    n_classes: int  # 0 for regression
    device: str  # "cpu" or "cuda"
    n_threads: int
    folder: Path  # for files that belong to the job's table


def to_host(array: Any) -> Any:
    return array.get() if hasattr(array, "__cuda_array_interface__") else array


class Model(NamedTuple):
    """A row of the matrix times all that `fit` does, or all that `predict` does."""

    fit: Callable[[Any, Any], object]
    predict: Callable[[Any], Any]
    place: Callable[[Any], Any] = lambda array: array  # puts the timed call's input where it is expected
    read: Callable[[Any], np.ndarray] = to_host  # from the result of `predict` to values or probabilities


class Adapter(NamedTuple):
    build: Callable[[Job], Model]  # imports the library, which only a worker process should load
    module: str
    devices: tuple[str, ...] = ("cpu",)
    surroundings: Callable[[Job], AbstractContextManager[Any]] = nullcontext  # kept for a row's trials


class UnsupportedError(Exception):
    """The installed build of a library cannot do a job."""


def twins(build: Callable[[str, Job], Model], **fields: Any) -> dict[str, Adapter]:
    """gpuboost and XGBoost, which run the same script. `build` is given the name of the module."""
    fields = {"devices": BOTH_DEVICES, **fields}
    return {name: Adapter(partial(build, name), name, **fields) for name in ("gpuboost", "xgboost")}


def uploader(module: str, job: Job) -> Callable[[Any], Any]:
    """XGBoost bins and predicts where an array is, so for a GPU the timed call first sends it there."""
    if (module, job.device) != ("xgboost", "cuda"):
        return lambda X: X
    import cupy

    return lambda X: cupy.asarray(X) if isinstance(X, np.ndarray) else X


def from_estimators(job: Job, classifier: type, regressor: type, /, **parameters: Any) -> Model:
    """A model from whichever of two scikit-learn-style estimators suits the job."""
    estimator = (classifier if job.n_classes else regressor)(**parameters)
    return Model(estimator.fit, estimator.predict_proba if job.n_classes else estimator.predict)
