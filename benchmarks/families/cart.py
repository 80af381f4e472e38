"""The estimators that have scikit-learn's names and parameters in every library that offers them."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from inspect import signature
from typing import Any

from benchmarks.families import BOTH_DEVICES, Adapter, Job, Model, from_estimators

_GRID = {"max_depth": [3, 5, 7, 9, 12, 16, None], "max_features": [2, 4, 6], "min_samples_leaf": [1, 3]}


def _estimators(module: str, family: str, job: Job) -> tuple[type, type, dict[str, Any]]:
    classifier, regressor = (
        getattr(import_module(module), family + kind) for kind in ("Classifier", "Regressor")
    )
    parameters = {**job.settings, "random_state": 0}
    if "n_jobs" in signature(classifier).parameters:
        parameters["n_jobs"] = job.n_threads
    if module == "gpuboost":
        parameters["device"] = job.device
    if module == "cuml.ensemble":  # whose defaults are a depth of 16 and 128 bins
        parameters |= {"max_depth": 64, "n_bins": 256}
    return classifier, regressor, parameters


def _plain(module: str, family: str, job: Job) -> Model:
    classifier, regressor, parameters = _estimators(module, family, job)
    return from_estimators(job, classifier, regressor, **parameters)


def _searched(module: str, family: str, job: Job) -> Model:
    """42 settings in 5 folds: 210 fits, and one more of the best."""
    from sklearn.model_selection import GridSearchCV

    classifier, _, parameters = _estimators(module, family, job)
    # Small fits go fastest side by side, each on one thread.
    estimator = classifier(**parameters | {"n_jobs": 1})
    search = GridSearchCV(estimator, _GRID, n_jobs=job.n_threads if job.device == "cpu" else 1)
    return Model(search.fit, search.predict_proba)


def _adapters(family: str, build: Any, peers: Mapping[str, tuple[str, str]]) -> dict[str, Adapter]:
    adapters = {"gpuboost": Adapter(partial(build, "gpuboost", family), "gpuboost", BOTH_DEVICES)}
    for library, (module, device) in {"scikit-learn": ("sklearn.ensemble", "cpu"), **peers}.items():
        adapters[library] = Adapter(partial(build, module, family), module.split(".")[0], (device,))
    return adapters


_INTELEX = {"intelex": ("sklearnex.ensemble", "cpu")}
TREES = _adapters("DecisionTree", _plain, {"scikit-learn": ("sklearn.tree", "cpu")})
FORESTS = _adapters("RandomForest", _plain, _INTELEX | {"cuml": ("cuml.ensemble", "cuda")})
FOREST_SEARCHES = _adapters("RandomForest", _searched, _INTELEX)
ADABOOST = _adapters("AdaBoost", _plain, {})
GRADIENT_BOOSTING = _adapters("GradientBoosting", _plain, {})
