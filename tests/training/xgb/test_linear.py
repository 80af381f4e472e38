"""The linear booster."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.linear_model import ElasticNet

import gpuboost as xgb
from tests.helpers.support import make_table

pytestmark = pytest.mark.filterwarnings("ignore:.*gblinear.*is deprecated")
LINEAR = {"booster": "gblinear", "updater": "coord_descent"}


def holey_table(n_rows, n_classes=None):
    """Columns of very different lengths, with missing values and zeros."""
    X, y = make_table(n_rows, 6, n_classes, missing=0.05)
    X[np.random.default_rng(1).random(X.shape) < [0, 0.9, 0.5, 0, 1, 0.8]] = 0
    return X.astype(np.float32), y


@pytest.mark.parametrize(
    ("params", "n_classes"),
    [
        ({}, None),
        ({"alpha": 0.02, "lambda": 0.3, "eta": 0.8}, None),
        ({"objective": "binary:logistic", "alpha": 0.003, "scale_pos_weight": 2}, 2),
        # XGBoost's linear booster starts every class from the base score of the first.
        ({"objective": "multi:softprob", "num_class": 3, "lambda": 0.1, "base_score": 0}, 3),
        ({"feature_selector": "thrifty", "top_k": 2}, None),
        ({"feature_selector": "greedy", "top_k": 3}, None),
        ({"tolerance": 0.1, "base_score": 1}, None),
    ],
    ids=str,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_it_matches_xgboost(device, params, n_classes, form):
    X, y = holey_table(1300, n_classes)
    weights = np.random.default_rng(0).integers(4, size=len(y))

    def results(package):
        dtrain, dtest, log = (
            package.DMatrix(form(X), y, weight=weights),
            package.DMatrix(form(X[:99]), y[:99]),
            {},
        )
        booster = package.train(
            LINEAR | params | {"nthread": 1},
            dtrain,
            5,
            evals=[(dtest, "a")],
            evals_result=log,
            verbose_eval=0,
        )
        return booster.predict(dtrain), list(log["a"].values())

    for ours, theirs in zip(results(xgb), results(xgboost), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_devices_threads_and_forms_agree(cuda):
    X, y = holey_table(9000)

    def weights(table, **where):
        return xgb.XGBRegressor(**LINEAR, n_estimators=2, reg_alpha=0.01, **where).fit(table, y).coef_

    expected = weights(X, device="cpu", n_jobs=1)
    np.testing.assert_array_equal(weights(X, device="cpu", n_jobs=2), expected)
    for table in (np.asfortranarray(X), sparse.csc_array(X)):
        for name in ("cpu", "cuda"):
            np.testing.assert_allclose(weights(table, device=name), expected, atol=1e-9)


@pytest.mark.parametrize("selector", ["cyclic", "shuffle", "random", "thrifty", "greedy"])
def test_every_selector_reaches_the_elastic_net(selector):
    X, y = make_table(300, 8)
    X += X[:, :1] + 1
    model = xgb.XGBRegressor(
        booster="gblinear", n_estimators=300, eta=1, alpha=0.03, reg_lambda=0.07, feature_selector=selector
    ).fit(X, y)
    expected = ElasticNet(alpha=0.1, l1_ratio=0.3, tol=1e-12).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    assert (model.coef_ == 0).tolist() == (expected.coef_ == 0).tolist() != [False] * 8
    np.testing.assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_)


def test_resuming_and_margins(device):
    X, y = holey_table(200, n_classes=3)
    params = LINEAR | {"num_class": 3, "feature_selector": "shuffle"}
    matrix = xgb.DMatrix(X, y, base_margin=np.nan_to_num(X[:, :3]))
    resumed = xgb.train(params, matrix, 2, xgb_model=pickle.loads(pickle.dumps(xgb.train(params, matrix, 2))))
    assert resumed.num_boosted_rounds() == 4
    np.testing.assert_allclose(
        resumed.predict(matrix, True), xgb.train(params, matrix, 4).predict(matrix, True), atol=1e-7
    )


def test_a_long_table_is_predicted_in_chunks(device, monkeypatch):
    X, y = holey_table(100, n_classes=3)
    model = xgb.XGBClassifier(booster="gblinear", n_estimators=2).fit(X, y)
    monkeypatch.setattr("gpuboost.training.xgb.gblinear._CHUNK_CELLS", 64)
    for table in (X, sparse.csr_array(X)):
        np.testing.assert_allclose(
            model.predict(table, True), np.nan_to_num(X) @ model.coef_.T + model.intercept_
        )


def test_what_a_linear_model_cannot_do():
    X, y = make_table(50, 2)
    model = xgb.XGBRegressor(booster="gblinear", n_estimators=3)
    with pytest.raises(ValueError, match="infinite"):
        model.fit(np.where(X > 1, np.inf, X), y)
    with pytest.raises(ValueError, match="categories"):
        model.fit(pd.DataFrame({"a": list("ab") * 25}), y)
    with pytest.warns(UserWarning, match="mean nothing to booster='gblinear': max_depth"):
        model.set_params(max_depth=3).fit(X, y)
    for ask in (lambda: model.apply(X), lambda: model.predict(X, iteration_range=(0, 1))):
        with pytest.raises(ValueError, match="has no trees"):
            ask()
    assert not hasattr(model, "ensemble_")
    assert not hasattr(xgb.XGBRegressor(n_estimators=1).fit(X, y), "coef_")
