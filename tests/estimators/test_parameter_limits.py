"""Parameters that ask for too much, and parameters that XGBoost must be able to take."""

import numpy as np
import pytest
import xgboost

import gpuboost as gb
from tests.helpers.support import make_table

X, Y = make_table(100, 3, n_classes=2)


@pytest.mark.parametrize(
    "family", ["RandomForest", "AdaBoost", "GradientBoosting", "XGB", "XGBRF", "ClusteredXGB"]
)
def test_too_many_trees_are_refused_at_once(family):
    with pytest.raises(ValueError, match=r"n_estimators.*the limit is 1,000,000"):
        getattr(gb, f"{family}Classifier")(n_estimators=10**9).fit(X, Y)


@pytest.mark.parametrize(("n_parallel", "n_rounds"), [(10**7, None), (10**4, 10**4)])
def test_parallel_trees_count_towards_the_limit(n_parallel, n_rounds):
    with pytest.raises(ValueError, match=r"1,?000,?000"):
        gb.train({"num_parallel_tree": n_parallel}, gb.DMatrix(X, Y), n_rounds)


def test_early_stopping_may_be_given_any_number_of_rounds():
    model = gb.XGBClassifier(n_estimators=10**9, early_stopping_rounds=1, validation_fraction=0.3)
    assert model.fit(X, Y).best_iteration < 100


@pytest.mark.parametrize("given", [{}, {"device": "auto"}], ids=str)
@pytest.mark.parametrize("name", ["XGBClassifier", "XGBRegressor", "XGBRanker", "XGBRFClassifier"])
def test_xgboost_trains_with_our_parameters(name, given):
    ours = getattr(gb, name)(n_estimators=2, n_jobs=1, **given)
    groups = {"qid": np.arange(100) // 10} if name == "XGBRanker" else {}
    theirs = getattr(xgboost, name)(**ours.get_params()).fit(X, Y, **groups)
    assert theirs.objective == ours.get_xgb_params()["objective"]
    assert theirs.predict(X).shape == Y.shape
