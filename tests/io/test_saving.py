"""`save`, `load` and pickles keep all that a model knows."""

import copy
import datetime
import errno
import io
import json
import os
import pickle
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_absolute_error

import gpuboost
from gpuboost.data.schema import Schema
from gpuboost.io import archive, records
from gpuboost.model import Ensemble
from tests.helpers.families import assert_same_fit, classifier, every_family, regressor
from tests.helpers.saved import FIXTURES, KINDS, assert_same, fitted, frame, labels_of, outputs_of, values_of
from tests.helpers.support import assert_same_model, make_table, run_python

every_kind = pytest.mark.parametrize("kind", KINDS)
X, Y = make_table(200, 3)


def as_bytes(model):
    gpuboost.save(model, file := io.BytesIO())
    return file.getvalue()


def reloaded(model):
    return gpuboost.load(as_bytes(model))


@every_kind
def test_a_file_a_pickle_and_a_deep_copy_keep_every_attribute(kind, tmp_path):
    model = fitted(kind)
    gpuboost.save(model, tmp_path / "model")
    for twin in (gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_same(twin, model)
        assert_same(outputs_of(twin), outputs_of(model))
        assert as_bytes(twin) == (tmp_path / "model").read_bytes()


@every_kind
def test_a_pickle_holds_what_was_learned_only_in_the_versioned_record(kind):
    state = (model := fitted(kind)).__getstate__()
    assert state["version"] == archive.VERSION
    assert state["attributes"].keys() <= {"kwargs", *getattr(model, "get_params", dict)(deep=False)}


def test_records_hold_every_field():
    columns = {"times": (0,), "origins": {2: 1e18}, "numerals": (2,), "coded": (1,), "ordered": (1,)}
    schema = Schema(
        3,
        ("a", 1, ("b", 2)),
        "Owner",
        {1: np.array([4, 2])},
        -9.0,
        True,
        was_sparse=True,
        declared={1: np.array([4, 2, 3])},
        **columns,
    )
    assert all(repr(getattr(schema, name)) != repr(usual) for name, usual in Schema._field_defaults.items())
    assert_same(records.to_columns(records.of_columns(schema)), schema)
    filled = Ensemble(**dict.fromkeys(Ensemble.__dataclass_fields__, 1))
    assert records.of_trees(filled).keys() == vars(filled).keys() - {"n_features"}


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format*")), ids=lambda folder: folder.name)
def test_the_files_of_every_format_version_still_load(folder):
    expected, pickled = np.load(folder / "outputs.npz"), pickle.loads((folder / "models.pickle").read_bytes())
    assert len(expected) >= 20
    for kind, outputs in expected.items():
        for model in (gpuboost.load(folder / f"{kind}.gpuboost"), pickled[kind]):
            np.testing.assert_allclose(outputs_of(model), outputs, rtol=1e-12, err_msg=kind)
    (model := gpuboost.XGBClassifier()).load_model(folder / "XGBClassifier.ubj")
    np.testing.assert_allclose(outputs_of(model), expected["XGBClassifier"], rtol=1e-12)
    assert model.classes_.tolist() == ["low", "mid", "top"]


def test_this_format_version_has_fixtures():
    assert (FIXTURES / f"format{archive.VERSION}").is_dir()


def test_the_file_is_json_and_arrays_that_numpy_reads(tmp_path):
    gpuboost.save(model := fitted("RandomForestClassifier"), tmp_path / "forest")
    with np.load(tmp_path / "forest", allow_pickle=False) as entries:
        document = json.loads(entries["model.json"], parse_constant=pytest.fail)
        assert (document["format"], document["version"]) == ("gpuboost", 1)
        described = document["contents"]["$model"]
        assert (described["class"], described["params"]["max_depth"]) == ("RandomForestClassifier", 2)
        assert_same(entries[described["fitted"]["trees"]["threshold"]["$array"]], model.ensemble_.threshold)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([0, 3], np.uint8),
        np.array([False, True]),
        np.array(["é", "$中"], object),
        np.array([b"a", b"\xff"]),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(labels):
    model = classifier("DecisionTree").fit(X, labels[(Y > 0) * 1])
    assert_same(reloaded(model).predict(X), model.predict(X))


def test_plain_values_keep_their_type():
    values = [
        {"$float": 1, "a": [np.inf, -np.inf, None]},
        {1: (2, {3}), (0, "a"): b"\0"},
        np.array([[Decimal("0.1"), datetime.date(2020, 1, 2)], [2**80, datetime.datetime(2020, 1, 2, 3)]]),
        np.datetime64("2020-01-01T00:00:00.000000001"),
        np.arange(6.0).reshape(2, 3).T,
        np.empty((0, 1000)),
    ]
    archive.write(file := io.BytesIO(), values)
    assert_same(archive.read(file.getvalue()), values)


@pytest.mark.parametrize(
    "names", [[5, 7, 6], pd.date_range("2020", periods=3), [("a", 1), ("a", 2), ("b", 1)]]
)
def test_names_that_are_not_text_still_match(names):
    table = pd.DataFrame(X, columns=names)
    model = regressor("XGB").fit(table, Y)
    assert_same(reloaded(model).predict(table.iloc[:, ::-1]), model.predict(table))


@pytest.mark.parametrize("family", ["XGB", "DecisionTree", "GradientBoosting"])
def test_extreme_values_are_fitted_exactly_after_loading(family, device):
    x, y = np.array([[0], [1], [np.inf], [np.nan], [np.nan]]), [0, 0, 0, 1, 1]
    model = classifier(family, **{"min_child_weight": 0} if family == "XGB" else {}).fit(x, y)
    assert reloaded(model).predict(x).tolist() == y


def test_early_stopping_is_kept():
    model = fitted("stopped_early")
    loaded = reloaded(model)
    assert loaded.best_iteration == model.best_iteration < loaded.get_booster().num_boosted_rounds() - 1
    assert (loaded.best_score, loaded.evals_result()) == (model.best_score, model.evals_result())


def test_a_model_from_a_gpu_loads_where_cupy_is_absent(cuda, tmp_path):
    models = [regressor(family, device="cuda").fit(X, Y) for family in ("XGB", "RandomForest")]
    for index, model in enumerate(models):
        gpuboost.save(model, tmp_path / str(index))
    np.save(tmp_path / "X", X)
    code = """import sys; sys.modules['cupy'] = None
import gpuboost, numpy as np
X = np.load(f'{sys.argv[1]}/X.npy')
print([gpuboost.load(f'{sys.argv[1]}/{i}').predict(X).tolist() for i in '01'])"""
    printed = run_python(code, tmp_path, env=os.environ | {"GPUBOOST_DEVICE": "auto"})
    assert json.loads(printed) == [model.predict(X).tolist() for model in models]


@pytest.mark.parametrize(
    ("family", "params"), [("RandomForest", {"max_samples": 0.7}), ("GradientBoosting", {"subsample": 0.5})]
)
def test_a_warm_start_after_loading_is_as_one_fit(family, params):
    X, y = frame(), labels_of(frame())
    half = reloaded(classifier(family, warm_start=True, **params).fit(X, y))
    assert_same_model(
        half.set_params(n_estimators=6).fit(X, y), classifier(family, n_estimators=6, **params).fit(X, y)
    )


@pytest.mark.parametrize("params", [{"subsample": 0.5}, {"rate_drop": 0.5, "sample_type": "weighted"}])
def test_boosting_goes_on_after_loading_as_if_it_had_not_stopped(params, tmp_path):
    matrix = gpuboost.DMatrix(X, Y)
    first, whole = (gpuboost.train(params, matrix, n_rounds) for n_rounds in (4, 8))
    first.save_model(tmp_path / "first.json")
    for start in (reloaded(first), tmp_path / "first.json", first.save_raw()):
        assert_same_model(gpuboost.train({}, matrix, 4, xgb_model=start).model.learned, whole.model.learned)


@every_family
def test_an_unfitted_estimator_keeps_its_parameters(family):
    loaded = reloaded(model := classifier(family))
    assert_same(loaded, model)
    with pytest.raises(NotFittedError):
        loaded.predict(X)


def test_an_untrained_booster_keeps_its_parameters():
    (booster := gpuboost.Booster({"eta": 0.5})).set_attr(note="new")
    for twin in (reloaded(booster), pickle.loads(pickle.dumps(booster))):
        assert (twin._trainer.params, twin.attributes()) == ({"learning_rate": 0.5}, {"note": "new"})


@pytest.mark.parametrize(
    "model",
    [
        classifier("RandomForest", random_state=np.random.RandomState(1), class_weight={False: 2, True: 1}),
        classifier("DecisionTree", random_state=np.random.default_rng(1), monotonic_cst=pd.Series([1, 0, 0])),
        classifier("AdaBoost", estimator=sklearn.tree.DecisionTreeClassifier(max_depth=2)),
        classifier("XGB", eta=np.float32(0.5), monotone_constraints=(1, 0, 0), feature_weights=np.ones(3)),
        classifier(
            "XGB",
            eval_metric=["auc", mean_absolute_error],
            validation_fraction=0.3,
            callbacks=[
                gpuboost.callback.LearningRateScheduler([1, 0.5, 0.1]),
                gpuboost.callback.EarlyStopping(1),
            ],
        ),
    ],
)
def test_parameters_of_every_type_give_the_same_fit(model):
    assert_same_fit(reloaded(model).fit(X, Y > 0), clone(model).fit(X, Y > 0))


class Mine(gpuboost.callback.TrainingCallback):
    pass


def squared(y, scores):
    return scores - y, np.ones_like(y)


@pytest.mark.parametrize(
    ("params", "name"), [({"objective": squared}, "squared"), ({"callbacks": [Mine()]}, "Mine")]
)
def test_code_in_the_parameters_is_not_saved_and_never_silently_left_out(params, name):
    model = regressor("XGB", **params).fit(X, Y)
    loaded = reloaded(reloaded(model))
    assert_same(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match=f"held {name}, but a model file holds no code"):
        loaded.fit(X, Y)
    assert_same_model(loaded.set_params(**params).fit(X, Y), model)
    assert_same_model(pickle.loads(pickle.dumps(model)).fit(X, Y), model)


class Subclass(gpuboost.XGBRegressor):
    pass


def test_only_a_pickle_keeps_a_subclass_and_its_attributes(tmp_path):
    model = Subclass(n_estimators=1).fit(X, Y)
    model.note = model.get_booster().note = ["mine"]
    twin = pickle.loads(pickle.dumps(model))
    assert (type(twin), twin.note, twin.get_booster().note) == (Subclass, ["mine"], ["mine"])
    with pytest.raises(TypeError, match="Use pickle"):
        gpuboost.save(model, tmp_path / "model")


@pytest.mark.parametrize("save", [gpuboost.save, gpuboost.Booster.save_model])
def test_a_full_disk_leaves_the_old_file_whole(save, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*/model'"):
        save(regressor("XGB").fit(X, Y).get_booster(), path)
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]


def test_a_value_that_cannot_be_saved_leaves_the_old_file_whole(tmp_path):
    (path := tmp_path / "model").write_bytes(b"old")
    with pytest.raises(TypeError, match="cannot hold 1j"):
        gpuboost.save(regressor("XGB", gamma=1j), path)
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]


def test_saving_keeps_a_link_and_permissions(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    gpuboost.save(fitted("Booster"), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert zipfile.is_zipfile(path)


def test_each_loader_points_to_the_other(tmp_path):
    booster = gpuboost.train({}, gpuboost.DMatrix(frame()[["size"]], values_of(frame())), 1)
    with pytest.raises(ValueError, match="Try load_model"):
        gpuboost.load(booster.save_raw())
    with pytest.raises(ValueError, match=r"Try gpuboost\.load"):
        gpuboost.Booster(model_file=as_bytes(booster))
    with pytest.raises(FileNotFoundError):
        gpuboost.load(tmp_path / "absent")
