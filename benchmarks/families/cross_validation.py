"""Five-fold cross-validation of two classes, scored each round. The folds' models predict together."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.families import Adapter, Job, Model, boosting

_N_FOLDS = 5


def _probabilities(of_folds: list[np.ndarray]) -> np.ndarray:
    positive = np.mean(of_folds, axis=0)
    return np.stack([1 - positive, positive], axis=1)


def _like_xgboost(module: str, job: Job) -> Model:
    package, boosters = import_module(module), []
    params = {**job.settings, "objective": "binary:logistic", "device": job.device, "nthread": job.n_threads}
    n_rounds = params.pop("n_estimators")

    class KeepModels(package.callback.TrainingCallback):
        def after_training(self, model: Any) -> Any:
            boosters[:] = [fold.bst for fold in model.cvfolds]
            return model

    def fit(X: np.ndarray, y: np.ndarray) -> None:
        package.cv(params, package.DMatrix(X, y), n_rounds, nfold=_N_FOLDS, callbacks=[KeepModels()])

    return Model(fit, lambda X: _probabilities([booster.inplace_predict(X) for booster in boosters]))


def _lightgbm(job: Job) -> Model:
    """By default it scores only the test rows, where the others also score the training rows."""
    import lightgbm

    params, fitted = {**boosting.lightgbm_settings(job), "objective": "binary"}, {}
    n_rounds = params.pop("n_estimators")

    def fit(X: np.ndarray, y: np.ndarray) -> None:
        rows = lightgbm.Dataset(X, y)
        fitted.update(
            lightgbm.cv(params, rows, n_rounds, nfold=_N_FOLDS, stratified=False, return_cvbooster=True)
        )

    return Model(fit, lambda X: _probabilities(fitted["cvbooster"].predict(X)))


ADAPTERS = {
    "gpuboost": Adapter(partial(_like_xgboost, "gpuboost"), "gpuboost", ("cpu", "cuda")),
    "xgboost": Adapter(partial(_like_xgboost, "xgboost"), "xgboost", ("cpu", "cuda")),
    "lightgbm": Adapter(_lightgbm, "lightgbm", ("cpu", "cuda")),
}
