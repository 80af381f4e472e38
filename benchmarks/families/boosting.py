"""Gradient boosting through each library's estimators, as near as it comes to XGBoost's settings."""

import json
import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.families import (
    BOTH_DEVICES,
    Adapter,
    Job,
    Model,
    UnsupportedError,
    from_estimators,
    twins,
    uploader,
)

# For each of XGBoost's settings: a peer's name for it, or a function from its value to the peer's settings.
Dictionary = Mapping[str, str | Callable[[Any], dict[str, Any]]]


def _translated(job: Job, dictionary: Dictionary) -> dict[str, Any]:
    """A setting with no entry is an error, since the peer would be timed on another job."""
    settings: dict[str, Any] = {}
    for name, value in job.settings.items():
        if name not in dictionary:
            raise UnsupportedError(f"it has no counterpart of {name}")
        entry = dictionary[name]
        settings |= {entry: value} if isinstance(entry, str) else entry(value)
    return settings


def _value_bins(name: str, fewer: int = 0) -> Callable[[int], dict[str, int]]:
    """For a library that adds a bin for missing values, so that all of them fit a byte, as gpuboost's."""
    return lambda max_bin: {name: min(max_bin, 255) - fewer}


def _leaf_rows(name: str, job: Job) -> Callable[[float], dict[str, int]]:
    """The fewest rows whose hessians can reach min_child_weight, for a library that counts rows."""
    largest_hessian = {0: 1.0, 2: 0.25}.get(job.n_classes, 0.5)
    return lambda weight: {name: max(1, math.ceil(weight / largest_hessian))}


def _only(value: str, /, **settings: Any) -> Callable[[str], dict[str, Any]]:
    return {value: settings}.__getitem__


def _watching(job: Job, fit: Callable[..., object], **arguments: Any) -> Callable[[Any, Any], object]:
    """If the job stops early, the last fifth of the rows becomes its eval set."""

    def fit_and_watch(X: Any, y: np.ndarray) -> object:
        n_rows = len(y) * 4 // 5
        return fit(X[:n_rows], y[:n_rows], eval_set=[(X[n_rows:], y[n_rows:])], **arguments)

    return fit_and_watch if "early_stopping_rounds" in job.settings else fit


def check_device(module: str, job: Job, booster: Any) -> None:
    if (module, job.device) == ("xgboost", "cuda") and (
        json.loads(booster.save_config())["learner"]["generic_param"]["device"] == "cpu"
    ):
        raise UnsupportedError("XGBoost fell back to the CPU")


def like_xgboost(module: str, job: Job) -> Model:
    package, upload = import_module(module), uploader(module, job)
    parameters = {**job.settings, "device": job.device, "n_jobs": job.n_threads, "enable_categorical": True}
    model = from_estimators(job, package.XGBClassifier, package.XGBRegressor, **parameters)
    fit_estimator = _watching(job, model.fit, verbose=False)

    def fit(X: Any, y: np.ndarray) -> None:
        check_device(module, job, fit_estimator(upload(X), y).get_booster())

    return Model(fit, lambda X: model.predict(upload(X)))


@cache
def _lightgbm_gpu() -> str:
    """LightGBM's CUDA learner if it was built with it, else its OpenCL one."""
    import lightgbm

    for device_type in ("cuda", "gpu"):
        rows = lightgbm.Dataset(np.arange(100.0)[:, None], np.arange(100.0))
        try:
            lightgbm.train({"device_type": device_type, "verbose": -1}, rows, num_boost_round=1)
        except lightgbm.basic.LightGBMError:
            continue
        return device_type
    raise UnsupportedError("neither LightGBM's CUDA learner nor its OpenCL one runs")


def lightgbm_settings(job: Job) -> dict[str, Any]:
    same = "n_estimators learning_rate reg_lambda min_child_weight colsample_bytree early_stopping_rounds"
    dictionary = {
        **{name: name for name in same.split()},
        "max_depth": lambda depth: {"max_depth": depth, "num_leaves": 2**depth} if depth else {},
        "max_bin": _value_bins("max_bin"),
        "grow_policy": _only("lossguide"),
        "max_leaves": "num_leaves",
        "subsample": lambda share: {"subsample": share, "subsample_freq": 1},
        "monotone_constraints": lambda signs: {"monotone_constraints": list(signs)},
        "interaction_constraints": lambda text: {"interaction_constraints": json.loads(text)},
        "objective": _only("reg:quantileerror", objective="quantile"),
        "quantile_alpha": "alpha",
        "booster": _only(
            "dart", boosting_type="dart", xgboost_dart_mode=True, uniform_drop=True, skip_drop=0, max_drop=0
        ),
        "rate_drop": "drop_rate",
    }
    return {
        **_translated(job, dictionary),
        "min_child_samples": 0,
        "device_type": "cpu" if job.device == "cpu" else _lightgbm_gpu(),
        "n_jobs": job.n_threads,
        "verbose": -1,
    }


def _lightgbm(job: Job) -> Model:
    from lightgbm import LGBMClassifier, LGBMRegressor

    model = from_estimators(job, LGBMClassifier, LGBMRegressor, **lightgbm_settings(job))
    return model._replace(fit=_watching(job, model.fit))


def _catboost(grow_policy: str, job: Job) -> Model:
    from catboost import CatBoostClassifier, CatBoostRegressor

    dictionary = {
        "n_estimators": "iterations",
        "max_depth": "depth",
        "learning_rate": "learning_rate",
        "reg_lambda": "l2_leaf_reg",
        "max_bin": _value_bins("border_count", fewer=1),
        "min_child_weight": lambda _: {},  # symmetric trees have no such limit
    }
    model = from_estimators(
        job,
        CatBoostClassifier,
        CatBoostRegressor,
        **_translated(job, dictionary),
        grow_policy=grow_policy,
        # By default it does work that the others do not: sampling, noise and several steps per leaf.
        boosting_type="Plain",
        bootstrap_type="No",
        random_strength=0,
        leaf_estimation_iterations=1,
        task_type="CPU" if job.device == "cpu" else "GPU",
        devices=None if job.device == "cpu" else "0",  # it would use every GPU
        thread_count=job.n_threads,
        allow_writing_files=False,
        verbose=False,
    )
    return model._replace(predict=partial(model.predict, thread_count=job.n_threads))


def _scikit_learn(job: Job) -> Model:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    dictionary = {
        "n_estimators": "max_iter",
        "max_depth": lambda depth: {"max_depth": depth or None},
        "learning_rate": "learning_rate",
        "reg_lambda": "l2_regularization",
        "max_bin": _value_bins("max_bins"),
        "min_child_weight": _leaf_rows("min_samples_leaf", job),
        "grow_policy": _only("lossguide"),
        "max_leaves": "max_leaf_nodes",
    }
    settings = {"max_leaf_nodes": None, "early_stopping": False, **_translated(job, dictionary)}
    return from_estimators(  # it has no n_jobs, and follows the worker's limit on OpenMP
        job, HistGradientBoostingClassifier, HistGradientBoostingRegressor, **settings, random_state=0
    )


def _onedal(job: Job) -> Model:
    from daal4py.sklearn.ensemble import GBTDAALClassifier, GBTDAALRegressor

    dictionary = {
        "n_estimators": "max_iterations",
        "max_depth": "max_tree_depth",
        "learning_rate": "shrinkage",
        "reg_lambda": "reg_lambda",
        "max_bin": "max_bins",
        "min_child_weight": _leaf_rows("min_observations_in_leaf_node", job),
        "tree_method": _only("exact", split_method="exact"),
    }
    settings = {**_translated(job, dictionary), "n_jobs": job.n_threads, "random_state": 0}
    return from_estimators(job, GBTDAALClassifier, GBTDAALRegressor, **settings)


def _py_boost(job: Job) -> Model:
    from py_boost import GradientBoosting

    dictionary = {
        "n_estimators": "ntrees",
        "max_depth": "max_depth",
        "learning_rate": "lr",
        "reg_lambda": "lambda_l2",
        "max_bin": "max_bin",
        "min_child_weight": _leaf_rows("min_data_in_leaf", job),
    }
    loss = {0: "mse", 2: "bce"}.get(job.n_classes, "crossentropy")
    booster = GradientBoosting(loss, **_translated(job, dictionary), es=0)
    return Model(booster.fit, booster.predict, read=np.squeeze)


ESTIMATORS = {
    **twins(like_xgboost),
    "lightgbm": Adapter(_lightgbm, "lightgbm", BOTH_DEVICES),
    "catboost": Adapter(partial(_catboost, "Depthwise"), "catboost", BOTH_DEVICES),
    "catboost-symmetric": Adapter(partial(_catboost, "SymmetricTree"), "catboost", BOTH_DEVICES),
    "scikit-learn": Adapter(_scikit_learn, "sklearn"),
    "onedal": Adapter(_onedal, "daal4py"),
    "py-boost": Adapter(_py_boost, "py_boost", ("cuda",)),
}
