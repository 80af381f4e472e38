"""Ways in which a model could change silently on its way to a file, to XGBoost or back."""

import json
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xgboost

import gpuboost
from gpuboost.io.xgboost import document as xgboost_writer
from tests.helpers.batches import Batches
from tests.helpers.families import classifier, regressor
from tests.helpers.interchange import CLASSES, X, Y, assert_close
from tests.helpers.saved import FIXTURES, assert_same, pickled_kinds
from tests.helpers.support import assert_same_model

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CODES = np.arange(320) * 5 % 8
OF_CODES = np.array([0, 5, 1, 7, 2, 9, 3, 4.0])[CODES]
AS_CODES = {"feature_types": ["c"], "enable_categorical": True}


def in_xgboost(booster, **options):
    return xgboost.Booster({"nthread": 1}, model_file=booster.save_raw(**options))


def by_xgboost(table, **options):
    return xgboost.train({"nthread": 1}, xgboost.DMatrix(table, OF_CODES, **AS_CODES | options), 4)


def categorical(values):
    return pd.DataFrame({"a": pd.Categorical.from_codes(CODES, values)})


@pytest.mark.parametrize("names", [None, ["a"]])
@pytest.mark.parametrize("values", [CODES * 3 + 1, CODES + 90_000, CODES + 90_000.0])
def test_categories_that_came_as_plain_numbers_are_those_numbers_in_xgboost(values, names):
    table, options = values[:, None], AS_CODES | {"feature_names": names}
    ours = gpuboost.train({}, gpuboost.DMatrix(table, OF_CODES, **options), 4)
    assert_close(ours.inplace_predict(table), in_xgboost(ours).predict(xgboost.DMatrix(table, **options)))
    assert_same(gpuboost.Booster(model_file=ours.save_raw()), ours)
    as_codes = in_xgboost(ours, categories="codes").predict(xgboost.DMatrix(CODES[:, None], **options))
    assert_close(ours.inplace_predict(table), as_codes)


@pytest.mark.parametrize("values", [CODES - 1, CODES + 2**23])
def test_numbers_that_cannot_be_codes_are_warned_of(values):
    ours = gpuboost.train({}, gpuboost.DMatrix(values[:, None], OF_CODES, **AS_CODES), 4)
    with pytest.warns(UserWarning, match="as codes"):
        theirs = in_xgboost(ours)
    assert_close(ours.inplace_predict(values[:, None]), theirs.inplace_predict(CODES[:, None]))


@pytest.mark.parametrize("family", ["XGB", "RandomForest", "matrix file", "batches"])
@pytest.mark.parametrize("values", [list("ihgfedcba"), ["", *"abcdefgh"], range(90, 0, -10)])
def test_xgboost_takes_the_frame_of_the_fit_with_its_unused_categories(values, family, tmp_path):
    table = categorical(values)
    if family == "matrix file":
        gpuboost.DMatrix(table, OF_CODES).save_binary(tmp_path / "rows")
        ours = gpuboost.train({}, gpuboost.DMatrix(tmp_path / "rows"), 3)
    elif family == "batches":
        ours = gpuboost.train({}, gpuboost.QuantileDMatrix(Batches([3], table, label=OF_CODES)), 3)
    else:
        ours = gpuboost.to_booster(regressor(family).fit(table, OF_CODES, 1.0 * (CODES != 3)))
    table.loc[:9, "a"], table.loc[10:19, "a"] = values[-1], np.nan
    assert_close(ours.inplace_predict(table), in_xgboost(ours).inplace_predict(table))


def test_an_imported_model_finds_its_empty_category_in_a_matrix():
    table = categorical([*"abcde", "", "f", "g"])
    table.loc[:30, "a"] = np.nan
    ours = gpuboost.Booster(model_file=(theirs := by_xgboost(table)))
    expected = theirs.inplace_predict(table)
    for given in (table, table.astype(object)):
        assert_close(ours.predict(matrix := gpuboost.DMatrix(given)), expected)
        assert_close(ours.predict(matrix.slice(range(20, 50))), expected[20:50])
    assert_close(ours.predict(gpuboost.DMatrix(table[table["a"] == ""])), expected[table["a"] == ""])


def test_an_imported_model_refuses_numbers_that_could_be_categories_or_codes():
    ours = gpuboost.Booster(model_file=by_xgboost(categorical(range(1, 9))))
    with pytest.raises(ValueError, match="the categories or their codes"):
        ours.inplace_predict(CODES[:, None])
    with pytest.raises(ValueError, match="the categories or their codes"):
        ours.predict(gpuboost.DMatrix(CODES[:, None], **AS_CODES))
    ours = gpuboost.Booster(model_file=(theirs := by_xgboost(table := categorical(range(8)))))
    assert_close(ours.inplace_predict(CODES[:, None]), theirs.inplace_predict(table))


def test_training_goes_on_with_codes_that_the_file_did_not_have():
    start, table = by_xgboost(CODES[:, None]).save_raw(), CODES[:, None] * 100.0
    ours = gpuboost.train({"eta": 1}, gpuboost.DMatrix(table, OF_CODES, **AS_CODES), 4, xgb_model=start)
    np.testing.assert_allclose(ours.inplace_predict(table), OF_CODES, atol=0.01)
    model = gpuboost.XGBRegressor(n_estimators=4, learning_rate=1).fit(table, OF_CODES, xgb_model=start)
    assert_same_model(model.ensemble_, ours.model.learned)
    batches = gpuboost.QuantileDMatrix(Batches([100], table, label=OF_CODES), **AS_CODES)
    assert_same_model(gpuboost.train({"eta": 1}, batches, 4, xgb_model=start).model.learned, model.ensemble_)
    wider = np.vstack([table, [[254], [701], [5000]]])
    assert_close(ours.inplace_predict(wider), in_xgboost(ours).inplace_predict(wider))
    with pytest.raises(ValueError, match="those to train on must be in"):
        model.fit(table * 100, OF_CODES, xgb_model=start)


def test_a_second_file_replaces_all_that_the_first_brought(tmp_path):
    params = {"missing": 0, "max_depth": 2, "objective": "reg:pseudohubererror", "huber_slope": 5}
    with pytest.warns(UserWarning, match="do not hold missing"):
        first, second = (regressor("XGB", **each).fit(X, Y).get_booster().save_raw() for each in (params, {}))
    booster = gpuboost.Booster({"gamma": 2}, model_file=first)
    booster.load_model(second)
    assert_same(booster, gpuboost.Booster({"gamma": 2}, model_file=second))

    model, fresh = gpuboost.XGBRegressor(gamma=2), gpuboost.XGBRegressor(gamma=2, n_estimators=7)
    model.load_model(first)
    assert (model.missing, model.max_depth, model.kwargs) == (0, 2, {"huber_slope": 5})
    gpuboost.save(model.set_params(n_estimators=7), tmp_path / "model")
    for each in (model, loaded := gpuboost.load(tmp_path / "model"), fresh):
        each.load_model(second)
    assert_same(model, fresh)
    assert_same(loaded, fresh)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("XGBRegressor", {"objective": "reg:quantileerror", "quantile_alpha": 0.9, "num_parallel_tree": 2}),
        ("XGBRFRegressor", {"subsample": 0.5}),
        ("XGBClassifier", {"booster": "dart", "rate_drop": 0.5}),
    ],
)
def test_an_estimator_that_loaded_a_file_fits_the_same_model_again(kind, params):
    model = getattr(gpuboost, kind)(n_estimators=3, **params).fit(X, CLASSES)
    (loaded := type(model)()).load_model(model.get_booster().save_raw())
    assert_same_model(loaded.fit(X, CLASSES), model)


def test_labels_come_back_from_a_boosters_file_and_a_checkpoint(tmp_path):
    y, checkpoint = 1 + (Y > 0), gpuboost.callback.TrainingCheckPoint(tmp_path, interval=2)
    model = gpuboost.XGBClassifier(n_estimators=3, callbacks=[checkpoint]).fit(X, y)
    for source in (model.get_booster().save_raw(), tmp_path / "model_2.ubj"):
        (loaded := gpuboost.XGBClassifier()).load_model(source)
        assert_same(loaded.predict(X), model.predict(X))
    loaded.load_model(gpuboost.to_booster(classifier("GradientBoosting").fit(X, y)).save_raw())
    assert loaded.classes_.tolist() == [1, 2]


def test_xgboosts_estimator_brings_its_missing():
    table = np.nan_to_num(X, nan=-999)
    theirs = xgboost.XGBRegressor(n_estimators=3, missing=-999, n_jobs=1).fit(table, Y)
    ours = gpuboost.Booster(model_file=theirs)
    assert_close(ours.inplace_predict(table), theirs.predict(table))
    assert_close(ours.predict(gpuboost.DMatrix(table)), theirs.predict(table))


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_the_exact_model_outlasts_xgboost_and_a_change_of_the_writer(form, monkeypatch):
    ours = gpuboost.train({}, gpuboost.DMatrix(categorical(list("abcdefghi")), OF_CODES), 3)
    files, write = [ours.save_raw(form), in_xgboost(ours).save_raw(form)], xgboost_writer.write_trees
    monkeypatch.setattr(
        xgboost_writer, "write_trees", lambda trees, n: write(replace(trees, gain=trees.gain * 2), n)
    )
    for contents in files:
        assert_same(gpuboost.Booster(model_file=contents), ours)


@pytest.mark.parametrize(
    "names",
    [
        [1, "2", "b", "c"],
        pd.interval_range(0.5, 4.5),
        pd.interval_range(pd.Timestamp("2020"), periods=4),
        pd.period_range("2020", periods=4, freq="M"),
        pd.timedelta_range(0, periods=4),
    ],
)
def test_odd_names_labels_and_attributes_load_again(names, tmp_path):
    table = pd.DataFrame(X, columns=names)
    model = classifier("XGB").fit(table, pd.qcut(Y, 3))
    model.get_booster().set_attr(**{'C:\\data "v2"': "1"})
    with pytest.warns(UserWarning, match="places in classes_"):
        model.save_model(tmp_path / "model.json")
    gpuboost.save(model, tmp_path / "model")
    (loaded := gpuboost.XGBClassifier()).load_model(tmp_path / "model.json")
    for each in (loaded, gpuboost.load(tmp_path / "model")):
        assert_same(each.predict(table.iloc[:, ::-1]), model.predict(table))
        assert each.get_booster().attributes() == {'C:\\data "v2"': "1"}


def test_a_text_among_numbers_costs_no_more_memory_than_the_file():
    document = json.loads(by_xgboost(CODES[:, None]).save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["tree_info"] = ["x" * 5000] + [0] * 5000
    tracemalloc.start()
    try:
        with pytest.raises(gpuboost.ModelFileError, match="tree_info is not integers"):
            gpuboost.Booster(model_file=json.dumps(document).encode())
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_a_pickle_from_before_a_parameter_existed_gets_its_default():
    stopping = gpuboost.callback.EarlyStopping(2)
    model = regressor("XGB", callbacks=[stopping]).fit(X, Y, eval_set=[(X, Y)], verbose=False)
    del model.validation_fraction, stopping.min_delta
    contents = pickle.dumps(model)
    assert b"Patience" not in contents
    params = pickle.loads(contents).get_params()
    assert (params["validation_fraction"], params["callbacks"][0].min_delta) == (None, 0)


def test_every_class_is_still_where_pickles_name_it():
    for path in FIXTURES.glob("*/classes.pickle"):
        assert {*pickle.loads(path.read_bytes())} <= {*pickled_kinds()}
    assert pickle.loads(path.read_bytes()) == pickled_kinds()
