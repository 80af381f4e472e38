"""The measurements of one library on one row. They run in the library's worker process."""

import pickle
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from importlib.metadata import packages_distributions, version
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import memory, quality
from benchmarks.datasets import Split
from benchmarks.families import Adapter, Job, Model
from benchmarks.rows import OURS

_WARM_UP_ROWS, _WARM_UP_ESTIMATORS = 2000, 2
_MIN_SCORED_ROWS = 500
_MIN_SECONDS = 0.1  # a quicker call is repeated, and its mean is the trial's time


class Entry(NamedTuple):
    """A library and a job for it."""

    adapter: Adapter
    job: Job
    metric: str
    n_predicted: int  # 0 if the fit is timed

    @property
    def compiles(self) -> bool:
        return self.adapter.module == OURS or self.job.device == "cuda"


class Trial(NamedTuple):
    seconds: float
    quality: float
    host_bytes: int | None


def save_split(split: Split, folder: Path) -> None:
    with (folder / "split.pickle").open("wb") as file:
        pickle.dump(split, file, pickle.HIGHEST_PROTOCOL)


class Bench:
    """Holds the table, and whatever else the trials of an entry share."""

    def __init__(self, entry: Entry) -> None:
        self._entry, self._quality, self._exit = entry, None, ExitStack()
        with (entry.job.folder / "split.pickle").open("rb") as file:
            self._split: Split = pickle.load(file)
        self._module = import_module(entry.adapter.module)
        self._exit.enter_context(threadpool_limits(entry.job.n_threads))
        self._exit.enter_context(entry.adapter.surroundings(entry.job))
        if entry.n_predicted:
            self._fitted = entry.adapter.build(entry.job)
            self._fitted.fit(self._split.X, self._split.y)

    def close(self) -> None:
        self._exit.close()

    def library_version(self) -> str:
        name = self._module.__name__
        return getattr(self._module, "__version__", None) or version(packages_distributions()[name][0])

    def timed_call(self, is_warm_up: bool = False) -> tuple[Callable[[], object], Model]:
        """What is timed, with its input in place."""
        entry, (X, y, X_test, _) = self._entry, self._split
        if entry.n_predicted:
            return _prediction(self._fitted, X_test[: entry.n_predicted], entry.job.device), self._fitted
        job = entry.job
        if is_warm_up and "n_estimators" in job.settings:
            job = job._replace(settings={**job.settings, "n_estimators": _WARM_UP_ESTIMATORS})
        if is_warm_up and not entry.compiles:  # a table's size may decide which loops are compiled
            X, y = X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS]
        model = entry.adapter.build(job)
        X, y = model.place(X), model.place(y)
        return lambda: model.fit(X, y), model

    def warm_up(self) -> float:
        """The seconds that a prediction or a short fit takes."""
        (call, _), start = self.timed_call(is_warm_up=True), perf_counter()
        call()
        return perf_counter() - start

    def device_peak(self) -> int:
        call, _ = self.timed_call()
        memory.release_device_memory()
        return memory.sampled_peak(call, memory.free_device_bytes)

    def run_trial(self) -> Trial:
        (call, model), host_peak = self.timed_call(), memory.watch_host_peak()
        seconds, host_bytes = mean_seconds(call, _MIN_SECONDS), host_peak()
        if self._quality is None:
            scored = slice(
                max(self._entry.n_predicted, _MIN_SCORED_ROWS) if self._entry.n_predicted else None
            )
            predictions = model.read(model.predict(self._split.X_test[scored]))
            self._quality = quality.score(self._entry.metric, self._split.y_test[scored], predictions)
        return Trial(seconds, self._quality, host_bytes)


def _prediction(model: Model, X: Any, device: str) -> Callable[[], object]:
    """On a GPU an array is there already, and the call ends when the device has finished."""
    if device == "cpu":
        return lambda: model.predict(X)
    import cupy

    X, finish = cupy.asarray(X) if isinstance(X, np.ndarray) else X, cupy.cuda.Device().synchronize
    finish()
    return lambda: (model.predict(X), finish())


def mean_seconds(call: Callable[[], object], min_seconds: float) -> float:
    n_calls, seconds, start = 0, 0.0, perf_counter()
    while seconds < min_seconds:
        call()
        n_calls, seconds = n_calls + 1, perf_counter() - start
    return seconds / n_calls
