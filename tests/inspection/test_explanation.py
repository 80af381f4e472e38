"""SHAP values as users ask for them: of each estimator, of a Booster, and for the shap package."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.exceptions import NotFittedError

import gpuboost
from tests.helpers.support import make_table

X, VALUES = make_table(200, 4, missing=0.1)
TWO, THREE = (make_table(200, 4, n_classes)[1] for n_classes in (2, 3))
BOTH = np.c_[VALUES, TWO]
FEW = {"n_estimators": 3}


def margins(model, X):
    return model.predict(X, output_margin=True)


ADDITIVE = [
    ("XGBRegressor", FEW, VALUES, margins),
    ("XGBRegressor", FEW, BOTH, margins),
    ("XGBClassifier", FEW, THREE, margins),
    ("XGBClassifier", FEW | {"booster": "gblinear"}, THREE, margins),
    ("XGBRFClassifier", FEW, TWO, margins),
    ("DecisionTreeRegressor", {}, BOTH, lambda model, X: model.predict(X)),
    ("RandomForestClassifier", FEW, THREE, lambda model, X: model.predict_proba(X)),
    ("RandomForestClassifier", FEW, np.c_[TWO, THREE], lambda model, X: np.hstack(model.predict_proba(X))),
    ("GradientBoostingRegressor", FEW, VALUES, lambda model, X: model.predict(X)),
    ("GradientBoostingClassifier", FEW, THREE, lambda model, X: model.decision_function(X)),
    ("AdaBoostClassifier", FEW, TWO, lambda model, X: model.decision_function(X)),
    ("AdaBoostClassifier", FEW, THREE, lambda model, X: model.decision_function(X)),
]


@pytest.mark.parametrize(("name", "params", "y", "output"), ADDITIVE, ids=[case[0] for case in ADDITIVE])
def test_every_additive_estimator_shares_out_its_output(device, name, params, y, output):
    model, rows = getattr(gpuboost, name)(**params, device="cpu").fit(X, y).set_params(device="auto"), X[:9]
    values, pairs, expected = (
        model.shap_values(rows),
        model.shap_interaction_values(rows),
        output(model, rows),
    )
    assert values.shape == (9, 4, *expected.shape[1:])
    np.testing.assert_allclose(values.sum(axis=1) + model.shap_expected_value(), expected, atol=1e-12)
    np.testing.assert_allclose(pairs.sum(axis=2), values, atol=1e-12)
    np.testing.assert_array_equal(pairs, pairs.swapaxes(1, 2))


def test_values_come_back_where_the_table_is(cupy):
    model = gpuboost.RandomForestClassifier(2, max_depth=3, device="cpu").fit(X, THREE)
    for device in ("cpu", "cuda"):
        for method in (model.set_params(device=device).shap_values, model.shap_interaction_values):
            np.testing.assert_array_equal(method(cupy.asarray(X[:5])).get(), method(X[:5]))


def test_sparse_rows_and_reordered_columns_are_explained_alike():
    frame = pd.DataFrame(np.nan_to_num(X), columns=list("abcd"))
    model = gpuboost.XGBRegressor(**FEW).fit(frame, VALUES)
    for rows in (csr_array(frame.to_numpy()), frame[list("dbca")]):
        np.testing.assert_array_equal(model.shap_values(rows), model.shap_values(frame))


def test_after_early_stopping_the_rounds_are_those_that_predict():
    model = gpuboost.XGBRegressor(early_stopping_rounds=3, learning_rate=1)
    model.fit(X[:100], VALUES[:100], eval_set=[(X[100:], VALUES[100:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    np.testing.assert_allclose(
        model.shap_values(X).sum(axis=1) + model.shap_expected_value(), model.predict(X)
    )


def test_a_model_that_is_no_sum_of_trees_says_so():
    clustered = gpuboost.ClusteredXGBClassifier(gpuboost.XGBClassifier(**FEW), 2, 1)
    for model, cause in [(gpuboost.AdaBoostRegressor(**FEW), "weighted median"), (clustered, "a vote")]:
        with pytest.raises(NotFittedError):
            model.shap_values(X)
        with pytest.raises(TypeError, match=cause):
            model.fit(X, TWO).shap_values(X)
        assert model.estimators_[0].shap_values(X).shape == X.shape


@pytest.mark.parametrize("n_classes", [1, 3])
@pytest.mark.parametrize(
    ("kind", "n_axes"),
    [
        ({"pred_contribs": 1}, 1),
        ({"pred_contribs": 1, "approx_contribs": 1}, 1),
        ({"pred_interactions": 1}, 2),
    ],
)
def test_a_booster_gives_xgboosts_shapes_for_its_rounds_and_margins(kind, n_axes, n_classes):
    params = {"objective": "multi:softprob", "num_class": 3} if n_classes > 1 else {}
    booster = gpuboost.train(params | {"num_parallel_tree": 2}, gpuboost.DMatrix(X, THREE), 3)
    rows = gpuboost.DMatrix(X[:7], base_margin=np.arange(7.0 * n_classes))
    assert booster.predict(rows, **kind).shape == (7, *[3] * (n_classes > 1), *[5] * n_axes)
    for rounds in [(0, 0), (1, 2), (3, 3)]:
        values = booster.predict(rows, **kind, iteration_range=rounds, strict_shape=True)
        scores = booster.predict(rows, output_margin=True, iteration_range=rounds, strict_shape=True)
        np.testing.assert_allclose(values.reshape(7, n_classes, -1).sum(axis=2), scores, atol=1e-12)


@pytest.mark.parametrize(
    "flags", ["pred_contribs output_margin", "pred_contribs pred_interactions", "approx_contribs"]
)
def test_kinds_of_prediction_that_do_not_go_together(flags):
    booster = gpuboost.train({}, rows := gpuboost.DMatrix(X, VALUES), 1)
    with pytest.raises(ValueError, match=flags.split()[0]):
        booster.predict(rows, **dict.fromkeys(flags.split(), True))


def test_the_same_trees_get_the_same_values_as_in_xgboost():
    import xgboost

    table, params = (
        np.round(np.nan_to_num(X)).clip(-1, 1),
        {"max_depth": 4, "nthread": 1, "min_child_weight": 10},
    )
    pairs = [(library, library.DMatrix(table, VALUES)) for library in (gpuboost, xgboost)]
    boosters = [(library.train(params, rows, 3), rows) for library, rows in pairs]
    for flags in ("pred_contribs", "pred_contribs approx_contribs", "pred_interactions"):
        ours, theirs = (
            booster.predict(rows, **dict.fromkeys(flags.split(), True)) for booster, rows in boosters
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_an_explanation_can_be_plotted():
    import shap
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    frame = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.array(["x", "y", None])[THREE])
    model = gpuboost.XGBClassifier(**FEW).fit(frame, np.array(["low", "mid", "high"])[THREE])
    explanation = gpuboost.explain(model, frame)
    assert explanation.feature_names == list(frame)
    assert set(explanation.display_data[THREE < 2, -1]) == {"x", "y"}
    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, margins(model, frame)
    )
    for rows in (frame, gpuboost.DMatrix(frame)):
        np.testing.assert_array_equal(gpuboost.explain(model.get_booster(), rows).values, explanation.values)

    of_class = explanation[:, :, "mid"]
    np.testing.assert_array_equal(of_class.values, explanation.values[:, :, 2])
    for plot, shown in [(shap.plots.beeswarm, of_class), (shap.plots.waterfall, of_class[0])]:
        plot(shown, show=False)
        assert any("kind" in label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels())
        pyplot.close("all")


def test_explain_names_what_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match="pip install shap"):
        gpuboost.explain(gpuboost.XGBRegressor(), X)
