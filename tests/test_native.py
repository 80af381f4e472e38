"""train and Booster, beside XGBoost's."""

import gc
import pickle

import numpy as np
import pytest
import xgboost

import gpuboost as xgb
from tests.support import assert_same_model, make_table

TASKS = {
    "regression": ({}, None),
    "binary": ({"objective": "binary:logistic", "eval_metric": ["auc", "logloss"]}, 2),
    "classes": ({"objective": "multi:softprob", "num_class": 3}, 3),
    "likeliest": ({"num_class": 3, "eval_metric": "merror"}, 3),
}
SMALL = {"max_depth": 3, "min_child_weight": 3}


def table(n_classes=None, n_rows=200):
    """XGBoost rounds to float32."""
    X, y = make_table(n_rows, 4, n_classes)
    return X.astype(np.float32), y.astype(np.float32)


def trees(booster):
    return booster.model.ensemble


def squared_error(margins, matrix):
    return margins - matrix.get_label(), margins * 0 + 1


@pytest.mark.parametrize("task", TASKS)
def test_one_script_gives_the_same_under_both_packages(device, task):
    params, n_classes = TASKS[task]
    X, y = table(n_classes)
    random = np.random.default_rng(0)
    weights, margins = (
        random.uniform(0.5, 2, len(y)),
        random.normal(size=(len(y), params.get("num_class", 1))),
    )

    def script(package):
        matrix, log = package.DMatrix(X, y, weight=weights, base_margin=margins), {}
        booster = package.train(
            params | SMALL | {"nthread": 1},
            matrix,
            3,
            evals=[(matrix, "a")],
            evals_result=log,
            verbose_eval=0,
        )
        results = [
            booster.predict(matrix),
            booster.predict(matrix, output_margin=True, iteration_range=(1, 3), strict_shape=True),
            booster.inplace_predict(X, base_margin=margins, predict_type="margin"),
            booster[::2].predict(matrix),
            booster.predict(matrix, pred_leaf=True, strict_shape=True),
            booster.predict(matrix, pred_leaf=True, iteration_range=(0, 1)),
            np.array(list(log["a"].values())),
        ]
        return list(log["a"]), results

    (names, found), (expected_names, expected) = script(xgb), script(xgboost)
    assert names == expected_names
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("n_classes", [None, 3])
@pytest.mark.parametrize("has_margins", [False, True])
def test_resuming_gives_the_same_bits(device, n_classes, has_margins):
    X, y = table(n_classes, 120)
    params = SMALL | {"subsample": 0.5, "colsample_bynode": 0.6, "seed": 4, "num_class": n_classes}
    matrix = xgb.DMatrix(X, y, base_margin=X[:, : n_classes or 1] if has_margins else None)
    first = pickle.loads(pickle.dumps(xgb.train(params, matrix, 2)))
    resumed = xgb.train({}, matrix, 2, xgb_model=first)
    assert_same_model(trees(resumed), trees(xgb.train(params, matrix, 4)))
    assert first.num_boosted_rounds() == 2


def test_a_users_own_loop_bins_and_predicts_nothing_again(backend, monkeypatch):
    X, y = table()
    dtrain, dtest = xgb.DMatrix(X[:150], y[:150]), xgb.DMatrix(X[150:], y[150:])
    log = {}
    expected = xgb.train(SMALL, dtrain, 3, [(dtest, "test")], evals_result=log, verbose_eval=False)
    booster = xgb.Booster(SMALL, [dtrain, dtest])
    booster.update(dtrain, 0)
    with monkeypatch.context() as patch:
        for name in ("fill_page", "walk"):
            patch.setattr(type(backend), name, None)
        for index in (1, 2):
            booster.update(dtrain, index)
            assert booster.eval(dtest, "test", index) == f"[{index}]\ttest-rmse:{log['test']['rmse'][index]}"
            predictions = booster.predict(dtest)
    np.testing.assert_array_equal(predictions, expected.predict(dtest))
    assert_same_model(trees(booster), trees(expected))


def test_a_booster_holds_no_device_memory(emulator):
    X, y = table()
    gc.disable()
    try:
        matrix = xgb.DMatrix(X, y)
        booster = xgb.train(SMALL, matrix, 2, [(matrix, "a"), (xgb.DMatrix(X, y), "b")], verbose_eval=False)
        assert emulator.used_bytes > 0  # the matrix keeps its bins
        del matrix
        assert emulator.used_bytes == 0
        assert booster.num_boosted_rounds() == 2
    finally:
        gc.enable()
