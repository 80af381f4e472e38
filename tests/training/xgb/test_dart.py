"""Boosting with dropout."""

import pickle

import numpy as np
import pytest
import xgboost
from sklearn.model_selection import train_test_split

import gpuboost as xgb
from gpuboost.training.xgb.dart import choose_dropped
from gpuboost.training.xgb.params import BoostingParams
from tests.helpers.support import assert_same_model, make_table, real_table

DART = {"booster": "dart", "max_depth": 2, "rate_drop": 0.4, "nthread": 1}
pytestmark = pytest.mark.filterwarnings("ignore:.*dart.*deprecated")


@pytest.mark.parametrize("normalize_type", ["tree", "forest"])
@pytest.mark.parametrize("n_classes", [None, 3])
def test_dropping_every_tree_matches_xgboost(device, normalize_type, n_classes):
    X, y = make_table(150, 3, n_classes)
    params = DART | {"rate_drop": 1, "normalize_type": normalize_type, "num_class": n_classes or 0}

    def results(package):
        matrix, other, log = *(package.DMatrix(X.astype(np.float32), y) for _ in "ab"), {}
        booster = package.train(params, matrix, 4, evals=[(other, "a")], evals_result=log, verbose_eval=0)
        return booster.predict(matrix, output_margin=True), list(log["a"].values())

    for ours, theirs in zip(results(xgb), results(xgboost), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_both_backends_and_resuming_give_the_same_trees(cuda):
    X, y = make_table(150, 3, n_classes=3)
    matrix, params = xgb.DMatrix(X, y), DART | {"num_class": 3, "sample_type": "weighted", "one_drop": True}
    whole = xgb.train(params | {"device": "cpu"}, matrix, 5)
    assert len(set(whole.model.tree_weights)) > 4
    first = pickle.loads(pickle.dumps(xgb.train(params, matrix, 3)))
    assert_same_model(whole.model.ensemble, xgb.train(params, matrix, 2, xgb_model=first).model.ensemble)


def test_the_kept_scores_follow_the_shrinking_trees():
    X, y = make_table(200, 3, n_classes=3)
    matrix = xgb.DMatrix(X, y)
    booster = xgb.Booster(DART | {"num_class": 3, "num_parallel_tree": 2}, [matrix])
    for index in range(6):
        booster.update(matrix, index)
    np.testing.assert_allclose(
        booster.predict(matrix, True), booster.inplace_predict(X, predict_type="margin")
    )


def test_a_loop_with_its_own_gradients_sees_the_dropout():
    X, y = make_table(200, 3)
    matrix, params = xgb.DMatrix(X, y), DART | {"base_score": 0}
    booster = xgb.Booster(params, [matrix])
    for index in range(6):
        margins = booster.predict(matrix, output_margin=True, training=True)
        booster.boost(matrix, index, grad=margins - y, hess=np.ones(200))
    np.testing.assert_allclose(
        booster.predict(matrix), xgb.train(params, matrix, 6).predict(matrix), atol=1e-6
    )


@pytest.mark.parametrize(
    ("params", "chances"),
    [
        ({"rate_drop": 0.3}, [0.3, 0.3]),
        ({"rate_drop": 0.3, "skip_drop": 0.5}, [0.15, 0.15]),
        ({"rate_drop": 0.3, "sample_type": "weighted"}, [0.15, 0.45]),
        ({"one_drop": 1}, [0.5, 0.5]),
        ({"one_drop": 1, "sample_type": "weighted"}, [0.25, 0.75]),
    ],
)
def test_each_trees_chance_to_be_dropped(params, chances):
    drops = [choose_dropped(BoostingParams(**params), index, np.array([1.0, 3.0])) for index in range(2000)]
    np.testing.assert_allclose(np.bincount(np.concatenate(drops)) / 2000, chances, atol=0.035)


def test_quality_on_real_data_is_that_of_xgboost():
    X, X_test, y, y_test = train_test_split(*real_table("diamonds", 6000), random_state=0)

    def error(package, seed):
        params = DART | {"rate_drop": 0.1, "skip_drop": 0.5, "max_depth": 4, "seed": seed}
        predictions = package.train(params, package.DMatrix(X, y), 30).predict(package.DMatrix(X_test))
        return np.sqrt(np.mean((predictions - y_test) ** 2))

    ours, theirs = (np.mean([error(package, seed) for seed in range(4)]) for package in (xgb, xgboost))
    assert ours < 1.04 * theirs


@pytest.mark.parametrize("params", [DART | {"eta": 1}, {"booster": "gblinear"}], ids=["dart", "gblinear"])
def test_early_stopping_returns_the_model_that_had_the_best_score(device, params):
    X, y = make_table(120, 3)
    y = np.append(y[:60], -y[60:])  # so that the best round is early
    dtrain, dvalid, log = xgb.DMatrix(X[:60], y[:60]), xgb.DMatrix(X[60:], y[60:]), {}
    booster = xgb.train(params, dtrain, 9, [(dvalid, "a")], early_stopping_rounds=3, evals_result=log)
    assert len(log["a"]["rmse"]) > booster.num_boosted_rounds() == booster.best_iteration + 1
    expected = xgb.train(params, dtrain, booster.best_iteration + 1).predict(dvalid)
    np.testing.assert_allclose(booster.predict(dvalid), expected)

    model = xgb.XGBRegressor(n_estimators=9, early_stopping_rounds=3, **params)
    errors = model.fit(X[:60], y[:60], eval_set=[(X[60:], y[60:])]).predict(X[60:]) - y[60:]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(model.best_score)

    folds = [(np.arange(60), np.arange(60, 120))]
    result = xgb.cv(params, xgb.DMatrix(X, y), 9, folds=folds, early_stopping_rounds=3, return_folds=True)
    errors = result.predictions[60:] - y[60:]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(result.scores["test-rmse-mean"].iloc[-1])
