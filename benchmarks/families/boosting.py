"""Histogram gradient boosting with XGBoost's settings, as near as each library comes to them."""

import json
import math
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.families import Adapter, Job, Model, UnsupportedError, from_estimators


def _value_bins(job: Job) -> int:
    """Bins for a library that adds one for missing values, so that all of them fit a byte, as gpuboost's."""
    return min(job.settings["max_bin"], 255)


def _min_leaf_rows(job: Job) -> int:
    """The fewest rows whose hessians can reach min_child_weight, for a library that counts rows."""
    largest_hessian = {0: 1.0, 2: 0.25}.get(job.n_classes, 0.5)
    return max(1, math.ceil(job.settings["min_child_weight"] / largest_hessian))


def _gpuboost(job: Job) -> Model:
    from gpuboost import XGBClassifier, XGBRegressor

    return from_estimators(
        job, XGBClassifier, XGBRegressor, **job.settings, device=job.device, n_jobs=job.n_threads
    )


def _xgboost(job: Job) -> Model:
    from xgboost import XGBClassifier, XGBRegressor

    parameters = {**job.settings, "tree_method": "hist", "device": job.device, "n_jobs": job.n_threads}
    model = from_estimators(job, XGBClassifier, XGBRegressor, **parameters)
    if job.device == "cpu":
        return model

    import cupy

    def fit(X: np.ndarray, y: np.ndarray) -> None:
        # Given a host table, XGBoost would bin it on the CPU.
        booster = model.fit(cupy.asarray(X), y).get_booster()
        if json.loads(booster.save_config())["learner"]["generic_param"]["device"] == "cpu":
            raise UnsupportedError("XGBoost fell back to the CPU")

    return Model(fit, lambda X: cupy.asnumpy(model.predict(cupy.asarray(X))))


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
    return {
        **job.settings,
        "max_bin": _value_bins(job),
        "num_leaves": 2 ** job.settings["max_depth"],
        "min_child_samples": 0,
        "device_type": "cpu" if job.device == "cpu" else _lightgbm_gpu(),
        "n_jobs": job.n_threads,
        "verbose": -1,
    }


def _lightgbm(job: Job) -> Model:
    from lightgbm import LGBMClassifier, LGBMRegressor

    return from_estimators(job, LGBMClassifier, LGBMRegressor, **lightgbm_settings(job))


def _catboost(grow_policy: str, job: Job) -> Model:
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = from_estimators(
        job,
        CatBoostClassifier,
        CatBoostRegressor,
        iterations=job.settings["n_estimators"],
        depth=job.settings["max_depth"],
        learning_rate=job.settings["learning_rate"],
        l2_leaf_reg=job.settings["reg_lambda"],
        border_count=_value_bins(job) - 1,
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

    return from_estimators(  # its threads are set by the worker's OMP_NUM_THREADS
        job,
        HistGradientBoostingClassifier,
        HistGradientBoostingRegressor,
        max_iter=job.settings["n_estimators"],
        max_depth=job.settings["max_depth"],
        learning_rate=job.settings["learning_rate"],
        l2_regularization=job.settings["reg_lambda"],
        max_bins=_value_bins(job),
        min_samples_leaf=_min_leaf_rows(job),
        max_leaf_nodes=None,
        early_stopping=False,
        random_state=0,
    )


def _intelex(job: Job) -> Model:
    from daal4py.sklearn.ensemble import GBTDAALClassifier, GBTDAALRegressor

    model = from_estimators(
        job,
        GBTDAALClassifier,
        GBTDAALRegressor,
        max_iterations=job.settings["n_estimators"],
        max_tree_depth=job.settings["max_depth"],
        shrinkage=job.settings["learning_rate"],
        reg_lambda=job.settings["reg_lambda"],
        max_bins=job.settings["max_bin"],
        min_observations_in_leaf_node=_min_leaf_rows(job),
        n_jobs=job.n_threads,
        random_state=0,
    )
    if not job.has_missing:
        return model

    def filled(X: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(X), -1e30, X)  # it refuses NaN

    return Model(lambda X, y: model.fit(filled(X), y), lambda X: model.predict(filled(X)))


def _py_boost(job: Job) -> Model:
    from py_boost import GradientBoosting

    booster = GradientBoosting(
        {0: "mse", 2: "bce"}.get(job.n_classes, "crossentropy"),
        ntrees=job.settings["n_estimators"],
        max_depth=job.settings["max_depth"],
        lr=job.settings["learning_rate"],
        lambda_l2=job.settings["reg_lambda"],
        max_bin=job.settings["max_bin"],
        min_data_in_leaf=_min_leaf_rows(job),
        es=0,
    )

    def predict(X: np.ndarray) -> np.ndarray:
        outputs = booster.predict(X)
        if job.n_classes == 2:
            return np.hstack([1 - outputs, outputs])
        return outputs if job.n_classes else outputs[:, 0]

    return Model(booster.fit, predict)


ADAPTERS = {
    "gpuboost": Adapter(_gpuboost, "gpuboost", ("cpu", "cuda")),
    "xgboost": Adapter(_xgboost, "xgboost", ("cpu", "cuda")),
    "lightgbm": Adapter(_lightgbm, "lightgbm", ("cpu", "cuda")),
    "catboost": Adapter(partial(_catboost, "Depthwise"), "catboost", ("cpu", "cuda")),
    "catboost-symmetric": Adapter(partial(_catboost, "SymmetricTree"), "catboost", ("cpu", "cuda")),
    "scikit-learn": Adapter(_scikit_learn, "sklearn", ("cpu",)),
    "intelex": Adapter(_intelex, "daal4py", ("cpu",)),
    "py-boost": Adapter(_py_boost, "py_boost", ("cuda",)),
}
