"""train and Booster, beside XGBoost's."""

import gc
import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost

import gpuboost as xgb
from tests.helpers.support import assert_same_model, make_table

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


def test_a_matrix_is_binned_once_and_follows_its_changes(backend, monkeypatch):
    X, y = table()
    matrix, calls, fill_page = xgb.DMatrix(X, y), [], type(backend).fill_page
    monkeypatch.setattr(type(backend), "fill_page", lambda *args: calls.append(1) or fill_page(*args))
    xgb.train(SMALL, matrix, 1)
    matrix.set_label(-y)
    found = xgb.train(SMALL | {"eta": 0.5}, matrix, 1, [(matrix, "train")], verbose_eval=False)
    assert len(calls) == 1
    assert_same_model(trees(found), trees(xgb.train(SMALL | {"eta": 0.5}, xgb.DMatrix(X, -y), 1)))

    for params, weights in [({"max_bin": 8}, None), ({}, np.arange(200) % 2), ({}, 1 - np.arange(200) % 2)]:
        matrix.set_weight(weights)
        rows = slice(None) if weights is None else weights > 0
        expected = xgb.train(SMALL | params, xgb.DMatrix(X[rows], -y[rows]), 1)
        assert_same_model(trees(xgb.train(SMALL | params, matrix, 1)), trees(expected))


def test_changes_between_updates_take_effect():
    X, y = table()
    matrix, booster = xgb.DMatrix(X, y), xgb.Booster(SMALL)
    booster.update(matrix, 0)
    expected = booster.copy()
    for change, labels, rows in [
        ({"max_depth": 1}, y, 200),
        ({"eta": 0.9}, y, 200),
        ({}, -y, 200),
        ({}, y, 90),
    ]:
        booster.set_param(change)
        if labels is not y:
            matrix.set_label(labels)
        booster.update(matrix if rows == 200 else xgb.DMatrix(X[:rows], y[:rows]), 0)
        expected = xgb.train(change, xgb.DMatrix(X[:rows], labels[:rows]), 1, xgb_model=expected)
        assert_same_model(trees(booster), trees(expected))
    assert trees(booster).depths().tolist() == [3, 1, 1, 1, 1]


@pytest.mark.parametrize("n_classes", [None, 3])
def test_custom_objectives_and_metrics_match_xgboost(device, n_classes):
    X, y = table(n_classes)
    targets = y if n_classes is None else np.eye(3)[y.astype(int)]

    def huber(margins, matrix):
        margins -= targets  # a function may change what it is given
        return margins / np.sqrt(1 + margins**2), 1 / (1 + margins**2)

    def script(package):
        matrix, log = package.DMatrix(X, y, weight=1 + np.arange(200) % 3), {}
        booster = package.train(
            SMALL | {"num_class": n_classes or 0, "disable_default_eval_metric": True, "nthread": 1},
            matrix,
            3,
            evals=[(matrix, "a")],
            obj=huber,
            custom_metric=lambda margins, matrix: [("low", margins.min()), ("n", matrix.get_weight().sum())],
            evals_result=log,
            verbose_eval=False,
        )
        return booster.predict(matrix, output_margin=True), log["a"]["low"], log["a"]["n"], len(log["a"])

    for ours, theirs in zip(script(xgb), script(xgboost), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_custom_objective_can_stay_on_the_device(emulator):
    from gpuboost.backends.cuda.runtime import cupy

    X, y = table(n_rows=3000)
    params = SMALL | {"base_score": 0, "max_bin": 16}
    matrix = xgb.DMatrix(cupy.asarray(X), y)
    expected = xgb.train(params, matrix, 4)
    emulator.counts.clear()
    assert_same_model(trees(xgb.train(params, matrix, 4, obj=squared_error)), trees(expected))
    assert emulator.counts["bytes to host"] < y.nbytes
    assert emulator.counts["bytes to device"] < 3 * y.nbytes  # the labels, once


def test_metrics_get_predictions_and_the_older_feval_gets_raw_scores():
    X, y = table(2)
    matrix, params = xgb.DMatrix(X, y), {"objective": "binary:logistic"}
    for argument, is_raw in [("custom_metric", False), ("feval", True)]:
        log, metric = {}, {argument: lambda found, _: ("logloss", found[0])}
        booster = xgb.train(params, matrix, 1, [(matrix, "a")], evals_result=log, verbose_eval=0, **metric)
        assert log["a"]["custom_logloss"] == [booster.predict(matrix, is_raw)[0]]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (np.ones(200), r"must return \(gradient, hessian\)"),
        ((np.ones(199), np.ones(200)), r"gradient has shape \(199,\), but needs \(200,\)"),
        ((np.ones(200), np.full(200, np.nan)), "hessian holds nan"),
        ((np.full(200, -np.inf), np.ones(200)), "gradient holds inf"),
    ],
)
def test_bad_gradients_are_named_and_lose_nothing(device, returned, message):
    matrix, booster = xgb.DMatrix(*table()), xgb.Booster(SMALL)
    booster.update(matrix, 0, squared_error)
    with pytest.raises((TypeError, ValueError), match=message):
        booster.update(matrix, 1, lambda *_: returned)
    booster.update(matrix, 1, squared_error)
    assert_same_model(trees(booster), trees(xgb.train(SMALL, matrix, 2, obj=squared_error)))


@pytest.mark.parametrize("hessians", [0.0, -1.0, [1.0, -1.0], [1.0, -0.5]], ids=str)
@pytest.mark.filterwarnings("ignore:No tree could split")
def test_hessians_that_are_not_positive_act_as_in_xgboost(device, hessians):
    X, y = table()
    results = []
    for package in (xgb, xgboost):
        matrix = package.DMatrix(X, y)
        booster = package.train(
            SMALL, matrix, 1, obj=lambda margins, _: (margins - y, np.resize(hessians, 200))
        )
        results.append(booster.predict(matrix))
    np.testing.assert_allclose(*results, atol=1e-4)


def test_scoring_a_matrix_that_does_not_suit_leaves_training_able_to_go_on():
    X, y = table()
    matrix, booster = xgb.DMatrix(X, y), xgb.Booster(SMALL)
    booster.update(matrix, 0)
    with pytest.raises(ValueError, match="has 2 features"):
        booster.eval(xgb.DMatrix(X[:, :2], y))
    booster.update(matrix, 1)
    assert booster.eval(xgb.DMatrix(X, y)) == booster.eval(matrix)


def test_slices_and_attributes():
    X, y = table()
    matrix = xgb.DMatrix(X, y)
    booster = xgb.train(SMALL | {"base_score": 0, "num_parallel_tree": 2, "subsample": 0.7}, matrix, 4)
    booster.set_attr(author="me", best_iteration=1, gone="soon")
    booster.set_attr(gone=None)
    assert pickle.loads(pickle.dumps(booster)).attributes() == {"author": "me", "best_iteration": "1"}
    assert booster[1:].attributes() == {"author": "me"}
    np.testing.assert_allclose(sum(part.predict(matrix) for part in booster), booster.predict(matrix))
    np.testing.assert_array_equal(
        booster.predict(matrix, ntree_limit=booster.best_ntree_limit), booster[:2].predict(matrix)
    )
    assert booster.predict(matrix, pred_leaf=True, strict_shape=True).shape == (200, 4, 1, 2)
    for rounds in (4, slice(0, 5), slice(2, 2)):
        with pytest.raises(IndexError):
            booster[rounds]


def test_columns_are_matched_by_name_and_categories_by_value():
    X, y = table()
    frame = pd.DataFrame(X, columns=list("abcd")).assign(
        kind=np.where(y > 0, "up", np.where(y > -1, "flat", "down"))
    )
    dtrain, rows = xgb.DMatrix(frame, y), (frame["kind"] == "up").to_numpy()
    other, log = xgb.DMatrix(frame[rows].iloc[:, ::-1], y[rows]), {}
    booster = xgb.train(SMALL, dtrain, 2, [(other, "other")], evals_result=log, verbose_eval=False)
    assert booster.feature_names == [*"abcd", "kind"]
    assert booster.feature_types == ["float"] * 4 + ["c"]
    expected = booster.predict(dtrain)[rows]
    np.testing.assert_array_equal(booster.predict(other), expected)
    assert log["other"]["rmse"][-1] == pytest.approx(np.sqrt(np.mean((expected - y[rows]) ** 2)))

    renamed = xgb.DMatrix(frame.rename(columns={"a": "z"}))
    with pytest.raises(ValueError, match=r"missing: \['a'\]"):
        booster.predict(renamed)
    np.testing.assert_array_equal(booster.predict(renamed, validate_features=False)[rows], expected)
    booster.feature_names = renamed.feature_names
    np.testing.assert_array_equal(booster.predict(renamed)[rows], expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d, b: xgb.train({}, np.ones((3, 2))), "dtrain must be a gpuboost.DMatrix"),
        (lambda d, b: b.predict(np.ones((3, 4))), "data must be a gpuboost.DMatrix.*inplace_predict"),
        (lambda d, b: xgb.train({}, xgb.DMatrix(np.ones((3, 2)))), "labels are missing"),
        (lambda d, b: xgb.train({}, d, evals=[d]), "evals must be a list of"),
        (lambda d, b: xgb.train({}, d, evals=[(d, "a"), (d, "a")]), "names in evals must differ"),
        (lambda d, b: xgb.train({}, d, early_stopping_rounds=2), "needs an eval set"),
        (lambda d, b: xgb.train({}, d, -1), "num_boost_round must be"),
        (lambda d, b: xgb.train({}, d, callbacks=[print]), "must be a gpuboost.callback.TrainingCallback"),
        (lambda d, b: xgb.train({}, d, custom_metric="auc"), "custom_metric must be a function"),
        (lambda d, b: xgb.train({"booster": "gblinear"}, d, xgb_model=b), "Cannot change booster"),
        (lambda d, b: xgb.train({"num_parallel_tree": 2}, d, xgb_model=b), "Cannot change num_parallel_tree"),
        (lambda d, b: xgb.train({}, xgb.DMatrix(np.ones((3, 2)), [1, 2, 3]), xgb_model=b), "has 2 features"),
        (lambda d, b: b.inplace_predict(np.ones((3, 4)), base_margin=np.ones((3, 2))), "base_margin has 2"),
        (lambda d, b: b.predict(d, iteration_range=(0, 2)), "iteration_range"),
        (lambda d, b: xgb.Booster().predict(d), "not trained yet"),
    ],
)
def test_misuse_is_named(call, message):
    matrix = xgb.DMatrix(*table())
    with pytest.raises((TypeError, ValueError), match=message):
        call(matrix, xgb.train({}, matrix, 1))
