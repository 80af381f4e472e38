"""The measurements. Each runs in a worker process that holds one library."""

from importlib import import_module
from importlib.metadata import packages_distributions, version
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from benchmarks import memory
from benchmarks.datasets import Split
from benchmarks.families import Adapter, Job

_WARM_UP_CELLS = 2**21
_WARM_UP_ESTIMATORS = 3


class Entry(NamedTuple):
    """A library, a job for it, and the folder that holds the job's data."""

    adapter: Adapter
    job: Job
    folder: Path


class Trial(NamedTuple):
    fit_seconds: float
    predict_seconds: float
    quality: dict[str, float]
    host_bytes: int | None


def save_split(split: Split, folder: Path) -> None:
    for name, array in split._asdict().items():
        np.save(folder / f"{name}.npy", array)


def _load_split(folder: Path, n_rows: int | None = None) -> Split:
    """Ordinary arrays, as a user's are. They are loaded for each trial, so that an idle worker holds none."""
    return Split(*(np.array(np.load(folder / f"{name}.npy", "r")[:n_rows]) for name in Split._fields))


def _ndcg_at_10(relevance: np.ndarray, queries: np.ndarray, predictions: np.ndarray) -> float:
    ranks = np.arange(len(queries)) - np.searchsorted(queries, queries)
    gains, discounts = 2.0**relevance - 1, (ranks < 10) / np.log2(ranks + 2)
    found, best = (
        np.bincount(queries, gains[np.lexsort([-by, queries])] * discounts) for by in (predictions, gains)
    )
    return float(np.mean(found[best > 0] / best[best > 0]))


def score(y: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    predictions = predictions.astype(np.float64)
    if y.ndim == 2:
        return {"NDCG@10": _ndcg_at_10(y[:, 0], y[:, 1].astype(np.int64), predictions)}
    if predictions.ndim == 1:
        return {"RMSE": float(np.sqrt(np.mean((predictions - y) ** 2)))}
    of_label = predictions[np.arange(len(y)), y].clip(1e-15)
    return {
        "log loss": float(-np.log(of_label).mean()),
        "error": float(np.mean(predictions.argmax(axis=1) != y)),
    }


def warm_up(entry: Entry) -> float:
    """The seconds that a small fit and prediction take, imports aside."""
    n_features = np.load(entry.folder / "X.npy", "r").shape[1]
    split = _load_split(entry.folder, _WARM_UP_CELLS // n_features)
    settings = {**entry.job.settings, "n_estimators": _WARM_UP_ESTIMATORS}
    model = entry.adapter.build(entry.job._replace(settings=settings))
    start = perf_counter()
    model.fit(split.X, split.y)
    model.predict(split.X_test)
    return perf_counter() - start


def library_version(entry: Entry) -> str:
    module = import_module(entry.adapter.module)
    return getattr(module, "__version__", None) or version(packages_distributions()[module.__name__][0])


def device_peak(entry: Entry) -> int:
    """The GPU memory that a fit takes."""
    split, model = _load_split(entry.folder), entry.adapter.build(entry.job)
    memory.release_device_memory()
    return memory.sampled_peak(lambda: model.fit(split.X, split.y), memory.free_device_bytes)


def run_trial(entry: Entry) -> Trial:
    split, model = _load_split(entry.folder), entry.adapter.build(entry.job)
    host_peak = memory.watch_host_peak()
    start = perf_counter()
    model.fit(split.X, split.y)
    fit_seconds, host_bytes = perf_counter() - start, host_peak()
    start = perf_counter()
    predictions = model.predict(split.X_test)
    return Trial(fit_seconds, perf_counter() - start, score(split.y_test, predictions), host_bytes)
