"""The calls that benchmarks/prediction.py times, as each library makes them. They run in worker processes."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.families import Adapter, Job, cart
from benchmarks.trials import Entry

Calls = dict[str, Callable[[Any], Any]]

_ROWS_COMPARED = 100
_ONE_ROW_REPEATS = 200
_calls: Calls = {}  # of the one model that this process holds


def _booster(module: str, job: Job) -> Calls:
    library = import_module(module)
    booster = library.Booster(model_file=job.settings["model_file"])
    booster.set_param({"device": job.device, "nthread": job.n_threads})
    return {
        "batch": booster.inplace_predict,
        "one row": booster.inplace_predict,
        "SHAP": lambda X: booster.predict(library.DMatrix(X), pred_contribs=True),
        "interactions": lambda X: booster.predict(library.DMatrix(X), pred_interactions=True),
    }


def _onedal(job: Job) -> Calls:
    import daal4py
    import xgboost

    daal4py.daalinit(job.n_threads)
    model = daal4py.mb.convert_model(xgboost.Booster(model_file=job.settings["model_file"]))
    return dict.fromkeys(["batch", "one row"], lambda X: model.predict_proba(X)[:, 1])


def _forest(adapter: Adapter, job: Job) -> Calls:
    folder = job.settings["folder"]
    model = adapter.build(job._replace(settings={"n_estimators": job.settings["n_estimators"]}))
    model.fit(np.load(folder / "X.npy"), np.load(folder / "y.npy"))
    return dict.fromkeys(["batch", "one row"], model.predict)


def load_model(entry: Entry) -> list[str]:
    """Returns the calls that the library has."""
    _calls.update(entry.adapter.build(entry.job))
    return list(_calls)


def time_call(name: str, n_rows: int, entry: Entry) -> tuple[float, np.ndarray]:
    """The seconds that one call takes, and the start of its result."""
    X, finish = np.load(entry.folder / "X_test.npy")[:n_rows], lambda: None
    if entry.job.device == "cuda":
        import cupy

        X, finish = cupy.asarray(X), cupy.cuda.Device().synchronize
        finish()
    n_calls, start = _ONE_ROW_REPEATS if n_rows == 1 else 1, perf_counter()
    for _ in range(n_calls):
        result = _calls[name](X)
        finish()
    seconds, first = (perf_counter() - start) / n_calls, result[:_ROWS_COMPARED]
    return seconds, first if isinstance(first, np.ndarray) else first.get()


BOOSTERS = {
    "xgboost": Adapter(partial(_booster, "xgboost"), "xgboost", ("cpu", "cuda")),
    "gpuboost": Adapter(partial(_booster, "gpuboost"), "gpuboost", ("cpu", "cuda")),
    "oneDAL": Adapter(_onedal, "daal4py", ("cpu",)),
}
FORESTS = {name: each._replace(build=partial(_forest, each)) for name, each in cart.FORESTS.items()}
