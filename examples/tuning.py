"""Tuning step by step: rounds, then depth, gamma, sampling and regularisation, then a lower learning rate.

Every trial cross-validates on the same DMatrix, so the table is binned only once.
"""

from typing import Any

from sklearn.datasets import load_diabetes
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import ParameterGrid, train_test_split

import gpuboost as xgb

STEPS = [
    {"max_depth": [1, 2, 4, 6], "min_child_weight": [1, 10]},
    {"gamma": [0, 1000, 10_000]},
    {"subsample": [0.6, 1.0], "colsample_bytree": [0.6, 1.0]},
    {"alpha": [0, 100], "lambda": [1, 10]},
    {"eta": [0.03]},
]

X_train, X_test, y_train, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=1)
dtrain, dtest = xgb.DMatrix(X_train, y_train), xgb.DMatrix(X_test)


def trial(params: dict[str, Any]) -> tuple[float, int, dict[str, Any]]:
    scores = xgb.cv(params, dtrain, 1000, nfold=5, early_stopping_rounds=20, as_pandas=False)[
        "test-rmse-mean"
    ]
    return scores[-1], len(scores), params


def report(name: str, n_rounds: int, params: dict[str, Any]) -> None:
    predictions = xgb.train(params, dtrain, n_rounds).predict(dtest)
    print(f"{name} test RMSE: {root_mean_squared_error(y_test, predictions):.2f}")


score, n_rounds, params = trial({"eta": 0.1})
report("Untuned", n_rounds, params)
for grid in STEPS:
    trials = [trial(params | choice) for choice in ParameterGrid(grid)]
    score, n_rounds, params = min(trials, key=lambda result: result[0])
    print(f"{ {name: params[name] for name in grid} }: cv RMSE {score:.2f} in {n_rounds} rounds")
report("Tuned", n_rounds, params)
