"""Monotone and interaction constraints."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpuboost
from gpuboost import XGBRegressor
from tests.helpers.boosters import assert_trains_as_xgboost
from tests.helpers.methods import category_frame, features_on_paths, sparse_table
from tests.helpers.support import assert_same_model, make_table

GROWTH = [
    {},
    {"tree_method": "exact"},
    {"tree_method": "approx"},
    {"grow_policy": "lossguide", "max_leaves": 9},
    {"rate_drop": 0.5, "subsample": 0.5, "sampling_method": "gradient_based"},
]


@pytest.mark.parametrize("growth", [GROWTH[0], GROWTH[1], GROWTH[3]], ids=str)
@pytest.mark.parametrize(
    "constraints",
    [
        {"monotone_constraints": "(1,0,-1,1)"},
        {"monotone_constraints": "(-1,1,0,0)", "alpha": 0.3, "max_delta_step": 0.8},
        {"interaction_constraints": "[[0, 1], [2, 3]]"},
        {"interaction_constraints": "[[0, 2], [2, 3]]", "monotone_constraints": "(1,0,0,0)"},
    ],
    ids=str,
)
def test_training_rows_match_xgboost(hardware, growth, constraints):
    X, y = make_table(300 if "tree_method" in growth else 200, 4)
    params = {"objective": "reg:squarederror", "max_depth": 4, "min_child_weight": 8} | growth | constraints
    assert_trains_as_xgboost(params, {"data": X.astype(np.float32), "label": y})


def assert_monotone(model, X, feature, direction):
    grid = np.r_[-np.inf, np.linspace(-3, 3, 25), np.inf]
    rows = X[:12].repeat(len(grid), axis=0)
    rows[:, feature] = np.tile(grid, 12)
    rises = direction * np.diff(model.predict(rows).reshape(12, len(grid), -1), axis=1)
    assert rises.min() >= 0
    assert rises.max() > 0


@pytest.mark.parametrize("growth", GROWTH, ids=str)
@pytest.mark.parametrize(
    "loss",
    [
        {},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9]},
        {"objective": "reg:absoluteerror"},
    ],
    ids=["squared", "quantiles", "absolute"],
)
def test_predictions_are_monotone(hardware, growth, loss):
    X, y = make_table(300, 4, missing=0.15)
    model = XGBRegressor(n_estimators=4, max_depth=4, monotone_constraints=(1, 0, 0, -1), **growth, **loss)
    model.fit(X, y - np.nan_to_num(X[:, 3], nan=2))
    assert_monotone(model, X, 0, 1)
    assert_monotone(model, X, 3, -1)


def test_a_quantile_is_monotone_on_every_device(device):
    X, y = make_table(300, 3, missing=0.1)
    model = XGBRegressor(n_estimators=4, objective="reg:quantileerror", quantile_alpha=0.8)
    assert_monotone(model.set_params(monotone_constraints=[1]).fit(X, y), X, 0, 1)


def test_zeros_of_a_sparse_table_keep_their_place_in_the_order(device):
    X, y = sparse_table(300, density=0.02)
    model = XGBRegressor(n_estimators=4, monotone_constraints={0: 1}).fit(X, y)
    assert_monotone(model, X.toarray(), 0, 1)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_missing_values_are_in_no_order(device, direction, hold):
    X = np.zeros((40, 30))
    X[:, 0] = np.tile([1, np.nan], 20)
    y = np.tile([0, 1], 20)
    model = XGBRegressor(n_estimators=1, learning_rate=1, reg_lambda=0, monotone_constraints=[direction])
    np.testing.assert_allclose(model.fit(hold(X), y).predict(X), y)


@pytest.mark.parametrize("growth", GROWTH, ids=str)
def test_a_path_keeps_to_one_group(device, growth):
    X, _ = make_table(300, 5, missing=0.05)
    y = np.nansum(X, axis=1)
    groups = [{0, 1}, {1, 2, 3}]
    model = XGBRegressor(n_estimators=6, max_depth=4, interaction_constraints=groups, **growth).fit(X, y)
    paths = set(features_on_paths(model.ensemble_))
    assert all(any(path <= group for group in [*groups, {4}]) for path in paths)
    assert max(map(len, paths)) > 1
    assert {4} in paths


@pytest.mark.parametrize(
    ("monotone", "interaction"),
    [
        ("(1,0,-1)", "[[0, 1], [2]]"),
        ({"a": 1, "c": -1}, [["a", "b"], ["c"]]),
        (np.array([1, 0, -1]), [np.arange(2), (2,)]),
        ({0: 1, 2: -1}, '[["a", "b"], ["c"]]'),
    ],
)
def test_every_spelling_means_the_same(monotone, interaction):
    X, y = make_table(200, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    expected = XGBRegressor(n_estimators=3, monotone_constraints=[1, 0, -1], interaction_constraints=[[0, 1]])
    params = {"monotone_constraints": monotone, "interaction_constraints": interaction}
    assert_same_model(XGBRegressor(n_estimators=3, **params).fit(frame, y), expected.fit(X, y))
    booster = gpuboost.train(params, gpuboost.DMatrix(X, y, feature_names=list("abc")), 3)
    assert_same_model(booster.model.learned, expected)


def test_columns_labelled_by_numbers_are_named_as_text_too():
    X, y = make_table(200, 3)
    model = XGBRegressor(n_estimators=3, monotone_constraints={"7": 1}).fit(
        pd.DataFrame(X, columns=[7, 0, 1]), y
    )
    assert_same_model(model, XGBRegressor(n_estimators=3, monotone_constraints=[1]).fit(X, y))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotone_constraints": (2, 0, 0)}, "only -1, 0 and 1, got 2"),
        ({"monotone_constraints": (1, 0, 0, 0)}, "4 entries, but X has 3"),
        ({"monotone_constraints": {"age": 1}}, "'age', which is no name or index"),
        ({"monotone_constraints": "(1,,"}, "cannot be read"),
        ({"monotone_constraints": {"kind0": 1}}, "categories of column 'kind0'"),
        ({"interaction_constraints": [0, 1]}, "a list of lists"),
        ({"interaction_constraints": [[0, 3]]}, "mentions 3"),
        ({"feature_weights": [1, 2]}, "3 features"),
        ({"feature_weights": [1, -1, 1]}, "feature_weights"),
    ],
)
def test_bad_constraints_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        XGBRegressor(n_estimators=1, **params).fit(*category_frame(30))
