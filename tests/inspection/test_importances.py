"""Importances and split values, against a worked example and XGBoost."""

import re
import runpy

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel

import gpuboost
from tests.helpers.families import classifier, every_family
from tests.helpers.support import REPOSITORY, make_table

KINDS = ["weight", "gain", "cover", "total_gain", "total_cover"]


def test_the_worked_example(device):
    X = pd.DataFrame({"x1": [1, 2, 3, 1, 2, 6, 7, 6, 7, 6, 8, 9, 10, 8, 9], "x2": [-5, 5, -2, 2, 0] * 3})
    y = [0, 0, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1, 0, 0, 1]
    model = gpuboost.XGBClassifier(n_estimators=2, max_depth=3, eta=0.1, min_child_weight=0, base_score=0.5)
    booster = model.fit(X, y).get_booster()
    x1, x2 = [6, 0.664698, 2.415328, 3.988188, 14.491970], [2, 0.405651, 3.498018, 0.811301, 6.996035]
    for kind, *scores in zip(KINDS, x1, x2, strict=True):
        expected = dict(zip(X, scores, strict=True))
        assert booster.get_score(importance_type=kind) == pytest.approx(expected, rel=1e-5)
        shares = model.set_params(importance_type=kind).feature_importances_
        np.testing.assert_allclose(shares, np.divide(scores, sum(scores)), rtol=1e-5)
    assert booster.get_fscore() == {"x1": 6, "x2": 2}


def test_scores_are_xgboost_s():
    X, y = make_table(500, 4, n_classes=3)
    X = np.column_stack([X.round(1), np.zeros(len(X))])
    ours, theirs = (
        library.XGBClassifier(n_estimators=3, max_depth=2, n_jobs=1).fit(X, y)
        for library in (gpuboost, xgboost)
    )
    for kind in KINDS:
        expected = theirs.get_booster().get_score(importance_type=kind)
        assert ours.get_score(importance_type=kind) == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, rtol=1e-4)


@every_family
def test_select_from_model_finds_the_signal(family):
    X, _ = make_table(400)
    selector = SelectFromModel(classifier(family), max_features=2, threshold=0).fit(X, X[:, 1] + X[:, 3] > 0)
    assert selector.get_support(indices=True).tolist() == [1, 3]
    assert selector.estimator_.feature_importances_.sum() == pytest.approx(1)
    gains = selector.estimator_.get_score(importance_type="total_gain")
    assert set(sorted(gains, key=gains.get)[-2:]) == {"f1", "f3"}


@every_family
def test_an_unfitted_model_says_so(family):
    for look in (lambda model: model.feature_importances_, lambda model: model.get_dump()):
        with pytest.raises(NotFittedError):
            look(classifier(family))


def test_a_model_without_splits():
    model = gpuboost.XGBRegressor(n_estimators=2).fit(make_table(50)[0], np.ones(50))
    assert [model.get_score(importance_type=kind) for kind in KINDS] == [{}] * 5
    assert model.feature_importances_.tolist() == [0] * 5
    assert model.get_split_value_histogram("f0").empty
    with pytest.raises(ValueError, match=r"importance_type must be one of .*total_gain"):
        model.get_score(importance_type="gian")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_linear_booster_shows_its_weights(n_classes):
    model = gpuboost.XGBClassifier(booster="gblinear", n_estimators=3).fit(*make_table(200, 4, n_classes))
    np.testing.assert_array_equal(list(model.get_score().values()), model.coef_.T)
    sizes = abs(np.atleast_2d(model.coef_)).sum(axis=0)
    np.testing.assert_allclose(model.feature_importances_, sizes / sizes.sum())
    with pytest.raises(ValueError, match="gblinear"):
        model.get_score(importance_type="gain")


def test_split_values():
    X = pd.DataFrame({"x (cm)": np.arange(40) // 10, "kind": list("ab") * 20})
    model = gpuboost.DecisionTreeRegressor().fit(X, X["x (cm)"] + 10 * (X["kind"] == "a"))
    expected = pd.DataFrame({"SplitValue": [1.5, 2.5], "Count": [2.0, 4.0]})
    pd.testing.assert_frame_equal(model.get_split_value_histogram("x (cm)", bins=2), expected)
    assert model.get_split_value_histogram("x (cm)", as_pandas=False)[:, 1].tolist() == [2, 2, 2]
    for name, message in [("kind", "categorical"), ("x", "such as 'x")]:
        with pytest.raises(ValueError, match=message):
            model.get_split_value_histogram(name)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("top_features", r"Top 5 features: test AUC 0\.9"),
        ("optuna_tuning", r"^[1-9]\d* of 25.*\nTest RMSE: 5"),
    ],
)
def test_examples(capsys, name, expected):
    runpy.run_path(REPOSITORY / "examples" / f"{name}.py")
    assert re.search(expected, capsys.readouterr().out)
