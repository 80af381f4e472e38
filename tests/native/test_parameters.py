"""The names of parameters, old and new."""

import json
import pickle
import warnings

import numpy as np
import pytest
import xgboost
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import gpuboost as xgb
from gpuboost.training.xgb.param_names import canonical
from tests.helpers.support import assert_same_model, make_table

X, Y = make_table(120, 4)
MATRIX = xgb.DMatrix(X, Y)
BASE = {"max_depth": 3, "subsample": 0.8}


@pytest.mark.parametrize(
    ("alias", "name", "value"),
    [
        ("eta", "learning_rate", 0.1),
        ("lambda", "reg_lambda", 9),
        ("alpha", "reg_alpha", 2),
        ("min_split_loss", "gamma", 15),
        ("max_leaf_nodes", "max_leaves", 3),
        ("seed", "random_state", 7),
        ("num_boost_round", "n_estimators", 4),
    ],
)
def test_an_alias_takes_effect_in_both_interfaces_and_survives_clone(alias, name, value):
    base = BASE | ({} if name == "n_estimators" else {"n_estimators": 3})
    expected = xgb.XGBRegressor(**base, **{name: value}).fit(X, Y)
    assert not expected.ensemble_.equals(xgb.XGBRegressor(**base).fit(X, Y).ensemble_)
    for model in (
        xgb.XGBRegressor(**base, **{alias: value}),
        xgb.XGBRegressor(**base).set_params(**{alias: value}),
    ):
        assert f"{alias}={value}" in repr(model)
        assert_same_model(clone(pickle.loads(pickle.dumps(model))).fit(X, Y), expected)
    assert_same_model(xgb.train(base | {alias: value}, MATRIX).model.ensemble, expected)


def test_aliases_that_disagree_raise():
    with pytest.raises(ValueError, match=r"learning_rate and eta both set learning_rate, to 0\.3 and 0\.1"):
        xgb.XGBRegressor(learning_rate=0.3, eta=0.1).fit(X, Y)
    with pytest.raises(ValueError, match="nthread and n_jobs both set"):
        xgb.train({"nthread": 1, "n_jobs": 2}, MATRIX)
    assert canonical({"eta": 0.1, "learning_rate": 0.1}) == {"learning_rate": 0.1}


def test_a_grid_search_over_an_alias():
    search = GridSearchCV(xgb.XGBRegressor(n_estimators=3), {"eta": [0.001, 0.5]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"eta": 0.5}


def test_the_parameters_of_an_old_tutorial():
    old = {
        **{"objective": "reg:linear", "silent": 1, "tree_method": "gpu_hist", "gpu_id": 0, "missing": None},
        **{"predictor": "gpu_predictor", "use_label_encoder": False, "max_depth": "3", "eta": "0.5"},
        **{"num_boost_round": 50, "early_stopping_rounds": 1, "booster": "gbtree", "nthread": -1},
    }
    pairs, log = [*old.items(), ("eval_metric", "rmse"), ("eval_metric", "mae")], {}
    booster = xgb.train(
        pairs, MATRIX, evals=[(xgb.DMatrix(X, -Y), "a")], evals_result=log, verbose_eval=False
    )
    assert list(log["a"]) == ["rmse", "mae"]
    assert_same_model(
        booster.model.ensemble, xgb.train({"max_depth": 3, "eta": 0.5}, MATRIX, 2).model.ensemble
    )
    assert canonical({"gpu_id": 2, "updater": "grow_colmaker,prune"}) == {
        "device": "cuda:2",
        "tree_method": "exact",
    }


def test_xgboosts_own_parameters_can_be_passed_on():
    theirs = xgboost.XGBClassifier(n_estimators=2, max_depth=2)
    assert xgb.XGBClassifier(**theirs.get_params()).fit(X, Y > 0).ensemble_.depths().tolist() == [2, 2]
    assert (
        xgb.train(theirs.get_xgb_params(), xgb.DMatrix(X, Y > 0), 1).model.objective.name == "binary:logistic"
    )
    ours = xgb.XGBRegressor(n_estimators=2)
    assert_same_model(xgb.train(ours.get_params(), MATRIX).model.ensemble, ours.fit(X, Y))


def test_a_models_parameters_are_plain():
    params = {
        "max_depth": np.int64(2),
        "seed": np.random.RandomState(0),
        "monotone_constraints": np.zeros(4, int),
    }
    kept = xgb.train(params, xgb.DMatrix(X, Y, feature_weights=np.ones(4)), 1).model.params
    assert json.loads(json.dumps(kept)) == kept


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_dept": 3}, "Unknown parameter 'max_dept'. Did you mean 'max_depth'?"),
        ({"colsample_by_tree": 0.5}, "Did you mean 'colsample_bytree'?"),
        ({"multi_strategy": "multi_output_tree"}, "does not support trees with vector leaves"),
        ({"process_type": "update"}, "does not support updating"),
        ({"default_direction": "left"}, "does not support fixing the side"),
        ({"updater": "refresh"}, "updater must be one of"),
        ({"objective": "survival:aft"}, "survival:aft"),
        ({"booster": "gbforest"}, "booster must be one of"),
        ({"rate_drop": 2}, "rate_drop must be"),
    ],
)
def test_what_is_unknown_or_not_built_is_refused_by_name(params, message):
    for call in (lambda: xgb.train(params, MATRIX), lambda: xgb.XGBRegressor(**params).fit(X, Y)):
        with pytest.raises(ValueError, match=message):
            call()


def test_warnings_point_at_the_caller_unless_verbosity_is_zero():
    params = {"n_estimators": 5}
    with pytest.warns(UserWarning, match="num_boost_round=2 overrides the 5") as caught:
        assert xgb.train(params, MATRIX, 2).num_boosted_rounds() == 2
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        xgb.train(params | {"verbosity": 0}, MATRIX, 2)
        with xgb.config_context(verbosity=0):
            xgb.train(params, MATRIX, 2)
    assert xgb.get_config()["verbosity"] == 1


def test_a_subclass_may_add_parameters():
    class Shifted(xgb.XGBRegressor):
        def __init__(self, shift=0, **kwargs):
            super().__init__(**kwargs)
            self.shift = shift

    model = clone(Shifted(shift=3, n_estimators=2, eta=0.1)).fit(X, Y)
    assert (model.shift, model.ensemble_.n_trees, model.get_xgb_params()["learning_rate"]) == (3, 2, 0.1)
