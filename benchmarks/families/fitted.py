"""Predicting and explaining with one model of two classes, which XGBoost trains and every library loads."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.families import Adapter, Job, Model, to_host, twins

Call = Callable[[Any], Any]


def _imported(load: Callable[[str], Call], job: Job) -> Model:
    """`load` takes the model's file, and gives the call that is timed."""
    name = "-".join(f"{name}={value}" for name, value in job.settings.items())
    path, calls = job.folder / f"{name}.json", []

    def fit(X: Any, y: np.ndarray) -> None:
        if not path.exists():
            from xgboost import XGBClassifier

            XGBClassifier(**job.settings).fit(X, y).save_model(path)
        calls[:] = [load(str(path))]

    return Model(fit, lambda X: calls[0](X))


def _from_contributions(contributions: Any) -> np.ndarray:
    """They add up to the raw score, so the quality shows whether they do."""
    return 1 / (1 + np.exp(-to_host(contributions).reshape(len(contributions), -1).sum(axis=1)))


def _booster(explanation: str | None, module: str, job: Job) -> Model:
    xgb = import_module(module)

    def load(path: str) -> Call:
        booster = xgb.Booster(model_file=path)
        booster.set_param({"device": job.device, "nthread": job.n_threads})
        if explanation is None:
            return booster.inplace_predict
        return lambda X: booster.predict(xgb.DMatrix(X), **{explanation: True})

    return _imported(load, job)._replace(read=_from_contributions if explanation else to_host)


def _estimator(module: str, job: Job) -> Model:
    def load(path: str) -> Call:
        estimator = import_module(module).XGBClassifier()
        estimator.load_model(path)
        return estimator.set_params(device=job.device, n_jobs=job.n_threads).predict_proba

    return _imported(load, job)


def _onedal(explanation: str | None, job: Job) -> Model:
    import daal4py
    import xgboost

    def load(path: str) -> Call:
        daal4py.daalinit(job.n_threads)
        model = daal4py.mb.convert_model(xgboost.Booster(model_file=path))
        return partial(model.predict, **{explanation: True}) if explanation else model.predict_proba

    return _imported(load, job)._replace(read=_from_contributions if explanation else to_host)


def _adapters(explanation: str | None) -> dict[str, Adapter]:
    return twins(partial(_booster, explanation)) | {
        "onedal": Adapter(partial(_onedal, explanation), "daal4py")
    }


BOOSTERS, SHAP, INTERACTIONS = map(_adapters, [None, "pred_contribs", "pred_interactions"])
LOADED_ESTIMATORS = BOOSTERS | twins(_estimator)
