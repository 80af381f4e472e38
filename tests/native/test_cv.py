"""Cross-validation."""

import gc

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import gpuboost as xgb
from gpuboost.backends.cuda import resident
from tests.helpers.support import assert_same_model, make_table

X, Y = make_table(300, 3, n_classes=2)
X = X.round().clip(-1, 1)  # every node of a stump sees each value, so thresholds cannot differ from XGBoost's
PARAMS = {"objective": "binary:logistic", "max_depth": 1, "nthread": 1}


def rescale(dtrain, dtest, params):
    dtrain.set_weight(1 + dtrain.get_label())
    return dtrain, dtest, params | {"eta": dtrain.get_label().mean()}


@pytest.mark.parametrize(
    "arguments",
    [
        {"nfold": 4, "seed": 3, "metrics": ["auc", "logloss"]},
        {"stratified": True, "early_stopping_rounds": 1, "num_boost_round": 50, "metrics": "error"},
        {"shuffle": False, "fpreproc": rescale},
        {"folds": KFold(2, shuffle=True, random_state=1), "custom_metric": lambda p, _: ("top", p.max())},
        {"folds": list(TimeSeriesSplit(2).split(X)), "obj": lambda p, d: (p - d.get_label(), p * 0 + 1)},
    ],
    ids=lambda arguments: "-".join(arguments),
)
def test_the_table_is_xgboosts(device, arguments):
    ours, theirs = (
        package.cv(PARAMS, package.DMatrix(X, Y), **{"num_boost_round": 3} | arguments)
        for package in (xgb, xgboost)
    )
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-5)


def test_it_prints_what_xgboost_prints(capsys):
    for package in (xgb, xgboost):
        assert isinstance(package.cv(PARAMS, package.DMatrix(X, Y), 4, verbose_eval=2, as_pandas=False), dict)
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == lines[3:]


def test_it_bins_once_and_never_copies_the_table(backend, monkeypatch):
    calls, fill_page = [], type(backend).fill_page
    monkeypatch.setattr(type(backend), "fill_page", lambda *args: calls.append(1) or fill_page(*args))
    monkeypatch.delattr("gpuboost.data.dataset.take_rows")
    matrix = xgb.DMatrix(X, Y, weight=np.arange(300) % 3)
    for depth in (1, 2):
        xgb.cv(PARAMS | {"max_depth": depth}, matrix, 2)
    assert len(calls) == 1


def test_out_of_fold_predictions_and_models_end_at_the_best_round(device):
    params = PARAMS | {"eta": 1, "max_depth": 3}
    result = xgb.cv(params, xgb.DMatrix(X, Y), 50, early_stopping_rounds=2, return_folds=True)
    assert len(result.scores) < 48
    assert log_loss(Y, result.predictions) == pytest.approx(result.scores["test-logloss-mean"].iloc[-1])
    for booster, (training, test) in zip(result.boosters, result.folds, strict=True):
        alone = xgb.train(params, xgb.DMatrix(X[training], Y[training]), len(result.scores))
        assert_same_model(booster.model.ensemble, alone.model.ensemble)
        np.testing.assert_array_equal(result.predictions[test], booster.inplace_predict(X[test]))


def test_rows_that_no_fold_holds_out_have_no_prediction():
    result = xgb.cv(PARAMS, xgb.DMatrix(X, Y), 1, folds=TimeSeriesSplit(2), return_folds=True)
    assert np.isnan(result.predictions).tolist() == [True] * 100 + [False] * 200


@pytest.mark.parametrize("arguments", [{}, {"stratified": True}, {"folds": GroupKFold(3)}], ids=str)
def test_groups_stay_whole(arguments):
    scattered, queries = np.array(list("abcdefghij") * 30), np.arange(300) // 20
    cases = [
        (scattered, xgb.DMatrix(X, Y), {"groups": scattered}),
        (queries, xgb.DMatrix(X, Y, qid=queries), {}),
    ]
    for groups, matrix, given in cases:
        folds = xgb.cv(PARAMS, matrix, 1, return_folds=True, **given, **arguments).folds
        assert sorted(np.concatenate([test for _, test in folds])) == list(range(300))
        assert not any(set(groups[training]) & set(groups[test]) for training, test in folds)


def test_ranking_folds_are_xgboosts():
    params = PARAMS | {"objective": "rank:pairwise", "eval_metric": "ndcg"}
    found = []

    def note(dtrain, dtest, params):
        found.append(sorted(dtest.get_group()))
        return dtrain, dtest, params

    for package in (xgb, xgboost):
        package.cv(params, package.DMatrix(X, Y, group=np.arange(1, 25)), 1, fpreproc=note)
    assert found[:3] == found[3:]


def test_a_callback_can_keep_the_models():
    class Keep(xgb.callback.TrainingCallback):
        def after_training(self, model):
            self.boosters = [fold.bst for fold in model.cvfolds]
            return model

    xgb.cv(PARAMS, xgb.DMatrix(X, Y), 2, callbacks=[keep := Keep()])
    assert [booster.model.ensemble.n_trees for booster in keep.boosters] == [2, 2, 2]


def test_no_device_memory_outlasts_it(emulator):
    gc.disable()
    try:
        result = xgb.cv(PARAMS, xgb.DMatrix(X, Y), 2, return_folds=True)
        resident.forget()  # the copies that it predicted with
        assert (emulator.used_bytes, len(result.boosters)) == (0, 3)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nfold": 1}, "nfold must be"),
        ({"folds": []}, "folds is empty"),
        ({"folds": [([0, 1], [300])]}, r"test rows must lie in \[0, 300\)"),
        ({"groups": [1, 2]}, "groups has shape"),
    ],
)
def test_bad_folds_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        xgb.cv(PARAMS, xgb.DMatrix(X, Y), **arguments)
