"""A custom objective and metric: a prediction that is too low costs five times as much as one too high.

They use only operators, so with a DMatrix of a CuPy array the same functions run on the GPU.
"""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import gpuboost as xgb


def lopsided_loss(predictions: np.ndarray, matrix: xgb.DMatrix) -> tuple[np.ndarray, np.ndarray]:
    errors = predictions - matrix.get_label()
    costs = 1 + 4 * (errors < 0)
    return costs * errors, costs


def lopsided_error(predictions: np.ndarray, matrix: xgb.DMatrix) -> tuple[str, float]:
    errors = predictions - matrix.get_label()
    return "lopsided", float(((1 + 4 * (errors < 0)) * errors**2).mean()) ** 0.5


X_train, X_valid, y_train, y_valid = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
dtrain, dvalid = xgb.DMatrix(X_train, y_train), xgb.DMatrix(X_valid, y_valid)
params = {"eta": 0.05, "max_depth": 2, "base_score": y_train.mean()}

for name, objective, metric in [
    ("squared error", None, None),
    ("lopsided loss", lopsided_loss, lopsided_error),
]:
    booster = xgb.train(
        params,
        dtrain,
        500,
        evals=[(dvalid, "valid")],
        obj=objective,
        custom_metric=metric,
        callbacks=[xgb.callback.EarlyStopping(rounds=20, save_best=True)],
        verbose_eval=False,
    )
    print(f"Too low under {name}: {np.mean(booster.predict(dvalid) < y_valid):.0%} of the predictions")
