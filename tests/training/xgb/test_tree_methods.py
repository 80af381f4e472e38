"""Tree methods, growth policies and sampling: beside XGBoost, and with the rest of training."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone
from sklearn.metrics import root_mean_squared_error

import gpuboost
from gpuboost import DeviceMemoryError, XGBClassifier, XGBRanker, XGBRegressor
from gpuboost.model import LEAF
from gpuboost.training.xgb.gradient_sampling import sample_by_gradient
from tests.helpers.boosters import assert_trains_as_xgboost
from tests.helpers.methods import METHODS, count_leaves
from tests.helpers.support import assert_same_model, make_table, real_table

every_method = pytest.mark.parametrize("method", METHODS)


def problem(method, **more):
    params, make = METHODS[method]
    return {"max_depth": 3, "subsample": 0.5} | params | more, *make()


@pytest.mark.parametrize(
    ("n_rows", "params"),
    [
        (600, {"tree_method": "exact"}),
        (600, {"tree_method": "exact", "gamma": 2}),
        (600, {"tree_method": "exact", "alpha": 0.5, "max_delta_step": 0.6}),
        (200, {"tree_method": "exact", "gamma": 1}),
        (200, {"tree_method": "approx"}),
        (200, {"tree_method": "approx", "grow_policy": "lossguide", "max_leaves": 5}),
        (200, {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0}),
        (200, {"grow_policy": "lossguide", "max_leaves": 6, "gamma": 1}),
        (200, {"grow_policy": "lossguide"}),
        (200, {"max_leaves": 6}),
        (200, {"num_parallel_tree": 3}),
    ],
    ids=str,
)
def test_training_rows_match_xgboost(device, n_rows, params):
    X, y = make_table(n_rows, 4, 2, missing=0.1)
    weights = np.random.default_rng(0).uniform(0.5, 2, n_rows)  # so that only equal partitions tie
    columns = {"data": X.astype(np.float32), "label": y, "weight": weights}
    assert_trains_as_xgboost({"objective": "binary:logistic", "max_depth": 4} | params, columns)


@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "approx", "max_bin": 32},
        {"tree_method": "exact"},
        {"grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0},
        {"sampling_method": "gradient_based", "subsample": 0.2},
        {"num_parallel_tree": 3, "subsample": 0.6, "colsample_bynode": 0.6},
        {"feature_weights": np.arange(9.0, 0, -1), "colsample_bynode": 0.4},
        {"monotone_constraints": (1,), "interaction_constraints": "[[0, 1, 2, 3], [4, 5, 6, 7, 8]]"},
    ],
    ids=lambda params: " ".join(params),
)
def test_quality_on_real_data_is_that_of_xgboost(hardware, params):
    (X, prices), errors = real_table("diamonds", 16_000), np.zeros(2)
    y, is_random = np.log(prices), {"subsample", "colsample_bynode"} & set(params)
    for seed, (place, library) in product(range(5 if is_random else 1), enumerate([gpuboost, xgboost])):
        model = library.XGBRegressor(n_estimators=40, learning_rate=0.2, n_jobs=1, seed=seed, **params)
        errors[place] += root_mean_squared_error(y[8000:], model.fit(X[:8000], y[:8000]).predict(X[8000:]))
    print(f"{errors[0] / errors[1]:.4f} of XGBoost's error")
    assert errors[0] < 1.03 * errors[1]


def test_exact_parts_any_two_values(device):
    x = np.random.default_rng(0).permutation(70_000 if device != "emulator" else 700)[:, None] / 7
    y = x[:, 0] > 333 / 7
    model = XGBRegressor(n_estimators=1, max_depth=1, tree_method="exact", eval_metric="mae")
    model.fit(x, y, eval_set=[(x + 0.01, y)], verbose=False)
    assert model.ensemble_.threshold[0] == pytest.approx(333.5 / 7)
    assert model.evals_result()["validation_0"]["mae"] == pytest.approx([abs(model.predict(x) - y).mean()])


@pytest.mark.parametrize("method", ["approx", "exact"])
def test_a_device_array_gives_the_same_model(cupy, method):
    X, y = make_table(300, 3)
    model = XGBRegressor(n_estimators=2, max_depth=2, tree_method=method, validation_fraction=0.2)
    assert_same_model(*(clone(model).fit(table, y, verbose=False) for table in (X, cupy.asarray(X))))


@pytest.mark.parametrize("method", ["approx", "exact"])
def test_a_large_frame_with_a_hold_out(method):
    X, y = make_table(30_000, 40)
    frame = pd.DataFrame(X.round(1)).astype({0: np.float32})
    model = XGBRegressor(n_estimators=2, max_depth=2, tree_method=method, validation_fraction=0.2)
    assert_same_model(*(clone(model).fit(table, y, verbose=False) for table in (frame, frame.to_numpy())))


def test_only_exact_grows_past_a_weak_split(device):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (30, 1))[:-1]
    y = X[:, 0] ^ X[:, 1]
    for method, n_leaves in {"exact": 4, "hist": 1, "approx": 1}.items():
        model = XGBRegressor(n_estimators=1, gamma=5, tree_method=method).fit(X, y)
        assert count_leaves(model.ensemble_) == [n_leaves]


def test_approx_cuts_where_the_hessians_are(device):
    """Two bins allow one cut, and each round's hessians put it elsewhere."""
    x, heavy_from = np.arange(1000.0), iter([0, 800, 400])

    def objective(scores, _):
        hessians = np.where(x >= next(heavy_from), 1, 1e-6)
        return -x * hessians, hessians

    booster = gpuboost.train(
        {"tree_method": "approx", "max_bin": 2, "lambda": 0}, gpuboost.DMatrix(x[:, None]), 3, obj=objective
    )
    trees = booster.model.learned
    assert trees.threshold[trees.left != LEAF] == pytest.approx([500, 900, 700], abs=2)


@pytest.mark.parametrize("policy", ["depthwise", "lossguide"])
@pytest.mark.parametrize("max_leaves", [1, 2, 7, 100])
def test_trees_have_max_leaves(device, policy, max_leaves):
    X, y = make_table(400, 2)
    params = {
        "grow_policy": policy,
        "max_leaves": max_leaves,
        "max_depth": 0,
        "reg_lambda": 0,
        "verbosity": 0,
    }
    assert (count_leaves(XGBRegressor(n_estimators=2, **params).fit(X, y).ensemble_) == max_leaves).all()


def test_sampling_by_gradient_keeps_its_share_and_the_sums():
    stats = np.random.default_rng(0).lognormal(0, 1.5, (500, 2)).astype(np.float32)
    samples = np.array([sample_by_gradient(np, stats, 0.2, key) for key in range(1000)])
    chances = (samples[..., 0] != 0).mean(axis=0)
    assert chances.mean() == pytest.approx(0.2, abs=0.002)
    assert chances[stats[:, 0].argmax()] == 1
    assert (
        np.corrcoef(chances[chances < 1], np.hypot(stats[:, 0], 0.1**0.5 * stats[:, 1])[chances < 1])[0, 1]
        > 0.99
    )
    assert samples.mean(axis=0).sum(axis=0) == pytest.approx(stats.sum(axis=0), rel=0.01)


@pytest.mark.parametrize("draw", ["colsample_bytree", "colsample_bylevel", "colsample_bynode"])
def test_features_are_drawn_by_their_weights(draw):
    X, y = make_table(50, 4)
    matrix = gpuboost.DMatrix(X, y, feature_weights=[1, 0, 6, 3])
    trees = gpuboost.train({draw: 0.25, "max_depth": 1, "eta": 0}, matrix, 600).model.learned
    shares = np.bincount(trees.feature[trees.left != LEAF], minlength=4) / 600
    assert shares[1] == 0
    assert shares == pytest.approx([0.1, 0, 0.6, 0.3], abs=0.05)


@every_method
def test_resuming_gives_the_same_model(device, method):
    params, X, y = problem(method)
    first = XGBClassifier(n_estimators=2, **params).fit(X, y > 0)
    resumed = clone(first).fit(X, y > 0, xgb_model=first)
    assert_same_model(resumed, XGBClassifier(n_estimators=4, **params).fit(X, y > 0))


@every_method
def test_three_classes_with_dropout_are_scored_as_they_are_predicted_and_explained(device, method):
    params, X, y = problem(method, rate_drop=0.3)
    y = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    model = XGBClassifier(n_estimators=3, **params)
    model.fit(X[:270], y[:270], eval_set=[(X[:270], y[:270]), (X[270:], y[270:])], verbose=False)
    losses = -np.log(model.predict_proba(X)[np.arange(300), y])
    logged = [scores["mlogloss"][-1] for scores in model.evals_result().values()]
    assert logged == pytest.approx([losses[:270].mean(), losses[270:].mean()], rel=1e-9)
    assert logged[0] < 1.05

    booster, matrix = model.get_booster(), gpuboost.DMatrix(X[:9])
    margins = booster.predict(matrix, output_margin=True)
    np.testing.assert_allclose(booster.predict(matrix, pred_contribs=True).sum(axis=-1), margins, atol=1e-6)


@every_method
def test_cv_stops_early_and_its_folds_predict_what_it_scored(hardware, method):
    params, X, y = problem(method, eta=1)
    result = gpuboost.cv(params, gpuboost.DMatrix(X, y), 50, 2, early_stopping_rounds=1, return_folds=True)
    errors = [root_mean_squared_error(y[test], result.predictions[test]) for _, test in result.folds]
    assert len(result.scores) < 49
    assert result.scores["test-rmse-mean"].iloc[-1] == pytest.approx(np.mean(errors), rel=1e-9)


@every_method
def test_ranking_with_a_hold_out(hardware, method):
    params, X, y = problem(method, min_child_weight=0)
    relevance, queries = np.digitize(y, np.quantile(y, [0.5, 0.8])), np.arange(300) // 20
    model = XGBRanker(n_estimators=6, validation_fraction=0.2, early_stopping_rounds=6, **params)
    scores = model.fit(X, relevance, qid=queries, verbose=False).predict(X, iteration_range=(0, 6))
    assert np.corrcoef(scores, relevance)[0, 1] > 0.3


@every_method
def test_rows_of_weight_zero_are_as_if_deleted(method):
    params, X, y = problem(method)
    model, counts = XGBRegressor(n_estimators=3, **params), np.arange(300) % 20 > 0
    assert_same_model(clone(model).fit(X, y, counts), model.fit(X[counts], y[counts]))


def test_the_memory_of_exact_splits_is_known_beforehand(emulator):
    X, y = make_table(3000, 10)
    model = XGBRegressor(n_estimators=1, max_depth=2, tree_method="exact").fit(X, y)
    emulator.memory_bytes = emulator.peak_bytes * 3 // 4
    emulator.launches.clear()
    with pytest.raises(DeviceMemoryError, match=r"needs about .* tree_method='hist'"):
        model.fit(X, y)
    assert not emulator.launches
