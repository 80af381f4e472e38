"""Every family in ONNX, and every sum of trees in XGBoost's format."""

import json
import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

import gpuboost
from gpuboost.io.onnx import _LINKS
from gpuboost.training.objectives import _OBJECTIVES
from tests.helpers.families import (
    FAMILIES,
    REGRESSION_FAMILIES,
    classifier,
    every_family,
    every_regressor,
    regressor,
)
from tests.helpers.interchange import (
    CASES,
    CLASSES,
    PAIRS,
    UNKNOWN_TO_TREELITE,
    X,
    Y,
    around_thresholds,
    assert_close,
    by_treelite,
    trained,
)
from tests.helpers.saved import assert_same

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])
NAMES = np.array(["low", "中", "top"])


def run(model, table):
    """The outputs of a model's ONNX form, by name."""
    built = model if isinstance(model, onnx.ModelProto) else gpuboost.to_onnx(model, dtype=table.dtype)
    onnx.checker.check_model(built, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(built.SerializeToString(), options)
    return dict(
        zip([each.name for each in session.get_outputs()], session.run(None, {"X": table}), strict=True)
    )


def assert_runs_alike(model, table):
    found = run(model, table)
    if is_classifier(model):
        expected = model.predict_proba(table)
        assert_close(found["probabilities"], np.hstack(expected) if isinstance(expected, list) else expected)
        assert found["label"].tolist() == model.predict(table).tolist()
    else:
        assert_close(found["prediction"], model.predict(table))


def hard_rows(model, dtype):
    return around_thresholds(getattr(model, "ensemble_", None) or model.estimators_[0].ensemble_, dtype)


@every_family
@both_precisions
@pytest.mark.parametrize("y", [Y > 0, NAMES[CLASSES]], ids=["two", "three"])
def test_classifiers_in_onnx(family, dtype, y):
    model = classifier(family).fit(X, y)
    assert_runs_alike(model, hard_rows(model, dtype))


@every_regressor
@both_precisions
def test_regressors_in_onnx(family, dtype):
    model = regressor(family, **{} if family == "DecisionTree" else {"n_estimators": 8}).fit(X, Y + 100)
    assert_runs_alike(model, hard_rows(model, dtype))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (classifier("ClusteredXGB", n_estimators=4, n_clusters=4, max_features=2, voting="hard"), CLASSES),
        (classifier("ClusteredXGB", n_estimators=4, n_clusters=2, max_features=2, voting="hard"), Y > 0),
        (classifier("GradientBoosting", loss="exponential"), Y > 0),
        (classifier("RandomForest", n_estimators=4, max_depth=None), Y > 0),
        (classifier("RandomForest"), np.c_[CLASSES, 5 + (Y > 0)]),
        (classifier("XGB"), PAIRS),
        (classifier("XGB", objective="binary:hinge"), Y > 0),
        (classifier("XGB", objective="binary:logitraw"), Y > 0),
        (classifier("XGB", objective="multi:softmax"), Y > 0),
        (regressor("RandomForest"), np.c_[Y, -Y]),
        (regressor("DecisionTree"), np.ones(len(Y))),
        (regressor("XGB", n_estimators=0), Y),
        (regressor("XGB", n_estimators=30, early_stopping_rounds=3, validation_fraction=0.3, eta=1), Y),
    ],
)
def test_variants_in_onnx(model, y):
    assert_runs_alike(model.fit(X, y), X.astype(np.float32))


@pytest.mark.parametrize("case", CASES | UNKNOWN_TO_TREELITE)
def test_every_objective_in_onnx(case):
    booster = trained(gpuboost, case)
    table = around_thresholds(booster.model.learned, np.float32)
    assert_close(run(booster, table)["prediction"], booster.inplace_predict(table))


def test_every_link_has_operators():
    assert {kind.link for kind in _OBJECTIVES.values()} == _LINKS.keys()


@both_precisions
def test_an_imported_model_in_onnx_still_rounds_as_xgboost_does(dtype):
    theirs = trained(xgboost, "squared")
    ours = gpuboost.Booster(model_file=theirs)
    table = around_thresholds(ours.model.learned, dtype)
    assert_close(run(ours, table)["prediction"], theirs.inplace_predict(table))


def categorical(n_rows, values, seed):
    return np.random.default_rng(seed).choice(np.append(values, np.nan), (n_rows, 2))


@both_precisions
@pytest.mark.parametrize("n_categories", [6, 90])
@pytest.mark.parametrize("source", ["XGB", "imported", "RandomForest"])
def test_numeric_categories_in_onnx_are_matched_by_value(source, n_categories, dtype):
    table = categorical(2000, 3 * np.arange(n_categories), 0).astype(dtype)
    y = np.sin(np.nan_to_num(table, nan=7) * 5).sum(axis=1)
    unseen = np.vstack([table, categorical(500, np.arange(-1, 400), 1).astype(dtype)])
    if source == "RandomForest":
        model = regressor(source).fit(pd.DataFrame(table).astype("category"), y)
    elif source == "XGB":
        model = regressor(source, feature_types=["c", "c"], missing=3).fit(table, y)
    else:
        matrix = xgboost.DMatrix(table, y, feature_types=["c", "c"], enable_categorical=True)
        (model := gpuboost.XGBRegressor()).load_model(xgboost.train({"nthread": 1}, matrix, 3).save_raw())
    assert_runs_alike(model, unseen)


def test_text_in_onnx_is_given_as_the_codes_that_the_file_lists(tmp_path):
    table = pd.DataFrame({"x": X[:, 0], "name": NAMES[CLASSES]})
    model = regressor("XGB", missing=0).fit(table, Y)
    with pytest.warns(UserWarning, match="'name' as codes"):
        gpuboost.to_onnx(model, tmp_path / "model.onnx")
    built = onnx.load(tmp_path / "model.onnx")
    notes = {each.key: json.loads(each.value) for each in built.metadata_props}
    assert notes["feature_names"] == ["x", "name"]
    numbers = table.assign(name=table["name"].map(notes["categories"]["1"].index)).to_numpy(np.float32)
    assert_close(run(built, numbers)["prediction"], model.predict(table))


def test_onnx_says_where_float32_will_not_do():
    days = 20180131.0 + (Y > 0)[:, None]
    model = classifier("DecisionTree").fit(days, Y > 0)
    with pytest.warns(UserWarning, match='finer than that.*dtype="float64"'):
        gpuboost.to_onnx(model)
    assert_runs_alike(model, days)
    with pytest.warns(UserWarning, match="too long for a float"):
        gpuboost.to_onnx(model.fit(2**60 + (Y > 0)[:, None], Y > 0), dtype="float64")


@both_precisions
def test_extreme_values_in_onnx(dtype):
    x, y = np.array([[0], [1], [np.inf], [np.nan], [np.nan]], dtype), [0, 0, 0, 1, 1]
    assert run(classifier("DecisionTree").fit(x, y), x)["label"].tolist() == y


@pytest.mark.parametrize(
    ("model", "y"),
    [
        *[
            (classifier(family), y)
            for family in FAMILIES
            if family != "ClusteredXGB"
            for y in (Y > 0, CLASSES)
        ],
        *[(regressor(family), Y) for family in REGRESSION_FAMILIES if family != "AdaBoost"],
        (classifier("GradientBoosting", loss="exponential"), Y > 0),
        (classifier("RandomForest"), np.c_[CLASSES, Y > 0]),
        (regressor("RandomForest", max_depth=None), np.c_[Y, -Y]),
        (regressor("XGB", n_estimators=30, early_stopping_rounds=3, validation_fraction=0.3, eta=1), Y),
    ],
)
def test_sums_of_trees_in_xgboost_and_treelite(model, y, tmp_path):
    booster, table = gpuboost.to_booster(model.fit(X, y)), hard_rows(model, np.float32)
    expected = model.predict_proba(table) if is_classifier(model) else model.predict(table)
    expected = np.hstack(expected) if isinstance(expected, list) else expected
    expected = expected[:, 1] if y.dtype == bool else expected
    booster.save_model(tmp_path / "model.ubj")
    theirs, matrix = (
        xgboost.Booster({"nthread": 1}, model_file=tmp_path / "model.ubj"),
        xgboost.DMatrix(table),
    )
    assert_close(theirs.predict(matrix), expected)
    assert_close(by_treelite(tmp_path / "model.ubj", table), theirs.predict(matrix, output_margin=True))
    shares = booster.predict(gpuboost.DMatrix(table[:20]), pred_contribs=True)
    assert_close(theirs.predict(xgboost.DMatrix(table[:20]), pred_contribs=True), shares)
    assert_same(gpuboost.Booster(model_file=tmp_path / "model.ubj").model.learned, booster.model.learned)


@pytest.mark.parametrize("values", [NAMES, np.array([30, 7, 9]), np.array([4.0, 0.0, 2.0])])
def test_a_forests_categories_in_xgboost(values):
    table = pd.DataFrame({"x": X[:, 0], "c": pd.Series(values[CLASSES], dtype="category").mask(X[:, 1] > 1)})
    model = regressor("RandomForest").fit(table, Y)
    theirs = xgboost.Booster(model_file=gpuboost.to_booster(model).save_raw())
    given = table.astype(float) if values.dtype == float else table
    assert_close(theirs.inplace_predict(given), model.predict(table))


@pytest.mark.parametrize("n_copies", [1, 20])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        *[(classifier(family), CLASSES) for family in FAMILIES if family != "ClusteredXGB"],
        *[(regressor(family), Y) for family in REGRESSION_FAMILIES if family != "AdaBoost"],
        (regressor("RandomForest", max_depth=None), Y),
        (regressor("DecisionTree", max_leaf_nodes=20), Y),
        (regressor("GradientBoosting", subsample=0.5, loss="huber"), Y),
        (regressor("XGB", tree_method="exact"), Y),
    ],
)
def test_xgboost_predicts_the_sparse_rows_of_a_fit_alike(model, y, n_copies):
    random, y = np.random.default_rng(0), np.tile(y, n_copies)
    dense = np.tile(np.nan_to_num(X), (n_copies, 1)) + random.normal(0, 0.1, (len(y), 4))
    table = sparse.csr_array(dense * (abs(dense) > 0.4), dtype=np.float32)
    model.fit(table, y, sample_weight=random.integers(4, size=len(y)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*reads NaN as 0")
        theirs = xgboost.Booster({"nthread": 1}, model_file=gpuboost.to_booster(model).save_raw())
    expected = model.predict_proba(table) if is_classifier(model) else model.predict(table)
    assert_close(theirs.predict(xgboost.DMatrix(table)), expected)


def test_a_forest_of_a_sparse_table_says_what_becomes_of_nan():
    with pytest.warns(UserWarning, match="reads NaN as 0"):
        gpuboost.to_booster(regressor("RandomForest").fit(sparse.csr_array(np.nan_to_num(X)), Y))
    booster = gpuboost.to_booster(model := regressor("RandomForest").fit(sparse.csr_array(X), Y))
    with pytest.warns(UserWarning, match="reads an absent entry"):
        theirs = xgboost.Booster({"nthread": 1}, model_file=booster.save_raw())
    assert_close(theirs.inplace_predict(X), model.predict(X))
    with warnings.catch_warnings(action="error"):
        gpuboost.to_booster(regressor("RandomForest").fit(np.nan_to_num(X), Y)).save_raw()


def test_what_cannot_be_exported_is_named():
    with pytest.raises(TypeError, match="weighted median"):
        gpuboost.to_booster(regressor("AdaBoost").fit(X, Y))
    with pytest.raises(TypeError, match="lets its members vote"):
        gpuboost.to_booster(classifier("ClusteredXGB").fit(X, Y > 0))
    (huge := regressor("DecisionTree").fit(X, Y)).ensemble_.value[:] = 1e39
    with pytest.raises(ValueError, match="beyond its range"):
        gpuboost.to_onnx(huge)
    for export in (gpuboost.to_booster, gpuboost.to_onnx):
        with pytest.raises(NotFittedError):
            export(regressor("XGB"))
        with pytest.raises(TypeError, match="Expected a gpuboost estimator"):
            export(xgboost.XGBRegressor())
