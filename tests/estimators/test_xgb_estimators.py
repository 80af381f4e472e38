"""What the XGB estimators add to the native interface."""

import runpy

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, ndcg_score, r2_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuboost as xgb
from tests.helpers.support import REPOSITORY, assert_same_model, make_table, real_table

X, Y = make_table(200, 4)
X = X.astype(np.float32)
CLASSES = Y.argsort().argsort() * 3 // 200
QUERIES = np.arange(200) // 20
SMALL = {"n_estimators": 3, "max_depth": 3, "min_child_weight": 3, "n_jobs": 1}


def log_cosh(truth, margins, sample_weight=1.0):
    return np.tanh(margins - truth) * sample_weight, np.ones(len(truth)) * sample_weight


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    ("kind", "params", "y", "arguments"),
    [
        ("XGBRegressor", {}, np.c_[Y, Y**2], {}),
        (
            "XGBRegressor",
            {"objective": log_cosh, "eval_metric": mean_absolute_error},
            Y,
            {"sample_weight": abs(Y)},
        ),
        ("XGBClassifier", {}, np.c_[Y > 0, X[:, 1] * Y > 0].astype(int), {}),
        ("XGBClassifier", {"objective": "multi:softmax"}, CLASSES, {"base_margin": X[:, :3]}),
        ("XGBRFRegressor", {"subsample": 1, "colsample_bynode": 1}, Y, {}),
        ("XGBRFClassifier", {"subsample": 1, "colsample_bynode": 1}, CLASSES, {"sample_weight": 1 + abs(Y)}),
    ],
    ids=["targets", "custom", "labels", "margins", "forest", "forest-classes"],
)
def test_results_match_xgboosts(device, kind, params, y, arguments):
    def results(package):
        watching = {f"{name}_eval_set": [value] for name, value in arguments.items()}
        model = getattr(package, kind)(**SMALL | params)
        model.fit(X, y, eval_set=[(X, y)], verbose=False, **arguments, **watching)
        margins = {"base_margin": arguments.get("base_margin")}
        found = [model.predict(X, **margins), model.predict(X, output_margin=True, **margins), model.apply(X)]
        found += [model.predict_proba(X, **margins)] if hasattr(model, "predict_proba") else []
        return [
            *found,
            *model.evals_result()["validation_0"].values(),
            model.get_booster().num_boosted_rounds(),
        ]

    for ours, theirs in zip(results(xgb), results(xgboost), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_its_booster_and_its_parameters_are_those_of_train():
    model = xgb.XGBClassifier(**SMALL, subsample=0.5).fit(X, CLASSES)
    booster = xgb.train(model.get_xgb_params(), xgb.DMatrix(X, CLASSES), model.get_num_boosting_rounds())
    assert_same_model(model, booster.model.ensemble)
    np.testing.assert_array_equal(model.get_booster().predict(xgb.DMatrix(X)), model.predict_proba(X))


def test_names_given_to_the_booster_reach_the_estimator():
    model = xgb.XGBRegressor(**SMALL).fit(X, Y)
    model.get_booster().feature_names = list("abcd")
    assert model.feature_names_in_.tolist() == list("abcd")
    np.testing.assert_array_equal(
        model.predict(pd.DataFrame(X[:, ::-1], columns=list("dcba"))), model.predict(X)
    )


def test_resuming_gives_the_same_model(device):
    labels = np.array(["low", "mid", "top"])[CLASSES]
    model = xgb.XGBClassifier(**SMALL, subsample=0.5)
    expected = clone(model).set_params(n_estimators=6).fit(X, labels)
    first = clone(model).fit(X, labels)
    for earlier in (first, first.get_booster()):
        assert_same_model(clone(model).fit(X, labels, xgb_model=earlier), expected)
    assert first.fit(X[CLASSES < 2], labels[CLASSES < 2], xgb_model=first).predict_proba(X).shape == (200, 3)


def test_rounds_added_after_early_stopping_are_used():
    model = xgb.XGBRegressor(**SMALL).fit(X, Y, eval_set=[(X, -Y)], early_stopping_rounds=1, verbose=False)
    assert (model.best_iteration, model.early_stopping_rounds) == (0, None)
    model.fit(X, Y, xgb_model=model)
    np.testing.assert_array_equal(model.predict(X), model.predict(X, iteration_range=(0, 5)))


@pytest.mark.parametrize(("kind", "y"), [(xgb.XGBRegressor, Y), (xgb.XGBClassifier, CLASSES)])
def test_early_stopping_on_a_hold_out_in_a_pipeline(device, kind, y, capsys):
    model = kind(learning_rate=1, max_depth=2, early_stopping_rounds=2, validation_fraction=0.3)
    make_pipeline(StandardScaler(), model).fit(X, y)
    (scores,) = model.evals_result()["validation_0"].values()
    assert model.best_iteration == np.argmin(scores) == len(scores) - 3
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("metric", "best"), [(r2_score, np.argmax), (mean_absolute_error, np.argmin)])
def test_scikit_learns_metrics_stop_in_their_own_direction(metric, best):
    model = xgb.XGBRegressor(n_estimators=4, eval_metric=metric, early_stopping_rounds=2)
    model.fit(X, Y, eval_set=[(X, Y)], verbose=False)
    assert model.best_iteration == best(model.evals_result()["validation_0"][metric.__name__]) == 3


def test_held_out_rows_are_a_share_of_each_class_and_are_not_trained_on():
    seen = []

    def objective(truth, margins):
        seen.append(np.bincount(truth.astype(int)).tolist())
        return margins - truth, np.ones(len(truth))

    def metric(truth, _):
        seen.append(np.bincount(truth.astype(int)).tolist())
        return 0

    model = xgb.XGBClassifier(
        n_estimators=1, objective=objective, eval_metric=metric, validation_fraction=0.1
    )
    model.fit(X, np.arange(200) < 20)
    assert seen == [[162, 18], [18, 2]]


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_the_forest_is_as_good_as_xgboosts():
    X, X_test, y, y_test = train_test_split(*real_table("diamonds", 4000), random_state=0)
    ours, theirs = (
        package.XGBRFRegressor(n_estimators=20, max_bin=4000, n_jobs=1).fit(X, y).score(X_test, y_test)
        for package in (xgb, xgboost)
    )
    assert 1 - ours < 1.05 * (1 - theirs)


def test_the_ranker_takes_queries_in_three_ways(device):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(qid=QUERIES)
    model = xgb.XGBRanker(**SMALL | {"min_child_weight": 0}, eval_metric="ndcg@5", ndcg_exp_gain=False)
    expected = clone(model).fit(X, CLASSES, qid=QUERIES)
    assert_same_model(clone(model).fit(X, CLASSES, group=[20] * 10), expected)
    assert_same_model(model.fit(frame, CLASSES, eval_set=[(frame, CLASSES)], verbose=False), expected)
    assert model.score(frame, CLASSES) == model.evals_result()["validation_0"]["ndcg@5"][-1] > 0.7
    np.testing.assert_array_equal(model.predict(frame), expected.predict(X))


def test_the_ranker_holds_out_whole_queries_and_scores_each():
    sizes = []

    def ndcg(truth, found):
        sizes.append(len(truth))
        return ndcg_score([truth], [found])

    model = xgb.XGBRanker(
        n_estimators=1, eval_metric=ndcg, validation_fraction=0.3, disable_default_eval_metric=1
    )
    model.fit(X, CLASSES, qid=QUERIES, sample_weight=np.arange(1, 11))
    assert sizes == [20] * 3
    assert model.score(X, CLASSES, qid=QUERIES) == pytest.approx(
        ndcg_score(CLASSES.reshape(10, 20), model.predict(X).reshape(10, 20))
    )


@pytest.mark.parametrize(
    ("model", "y", "arguments", "message"),
    [
        (xgb.XGBRanker(), CLASSES, {}, "Ranking needs the queries"),
        (xgb.XGBRanker(), CLASSES, {"qid": QUERIES, "eval_set": [(X, CLASSES)]}, "eval_group or eval_qid"),
        (xgb.XGBRanker(objective="reg:squarederror"), CLASSES, {"qid": QUERIES}, "begins with 'rank:'"),
        (xgb.XGBRFRegressor(early_stopping_rounds=2), Y, {}, "in one round"),
        (xgb.XGBClassifier(num_class=4), CLASSES, {}, "num_class is 4, but y has 3 classes"),
        (xgb.XGBClassifier(objective="binary:hinge"), CLASSES, {}, "For 3 classes, objective must be"),
        (xgb.XGBClassifier(), np.c_[CLASSES, CLASSES], {}, "only 0 and 1"),
        (xgb.XGBRegressor(validation_fraction=1), Y, {}, "validation_fraction must be"),
        (
            xgb.XGBRegressor(objective=lambda y, p: (p, p)),
            Y,
            {"sample_weight": abs(Y)},
            "must take an argument",
        ),
        (xgb.XGBRegressor(), Y, {"weights": Y}, "unexpected keyword argument 'weights'"),
    ],
)
def test_misuse_is_named(model, y, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, y, **arguments)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("native_cv", "Test AUC: 0.9"), ("custom_objective", "Too low"), ("tuning", "Tuned test RMSE")],
)
def test_examples(capsys, name, expected):
    runpy.run_path(REPOSITORY / "examples" / f"{name}.py", run_name="__main__")
    assert expected in capsys.readouterr().out


def test_empty_weights_ask_nothing_of_a_custom_objective():
    model = xgb.XGBRegressor(n_estimators=2, objective=lambda y, p: (p - y, np.ones(len(y))))
    np.testing.assert_array_equal(model.fit(X, Y, []).predict(X), model.fit(X, Y).predict(X))
