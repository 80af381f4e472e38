"""What X, y and weights may be, and what bad input is told."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from gpuboost import XGBClassifier, XGBRegressor
from gpuboost.backends.cpu import binning, cuts
from tests.helpers.support import assert_same_model, make_table

X, Y = make_table(60, 3, n_classes=2)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def changed(values, index, value, dtype=float):
    values = np.array(values, dtype)
    values[index] = value
    return values


def fit(X, y):
    return XGBRegressor(n_estimators=2, max_depth=3).fit(X, y)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda X: X.repeat(2, axis=1)[:, ::2],
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        lambda X: np.frombuffer(X.tobytes()).reshape(X.shape),
        lambda X: np.frombuffer(b"0" + X.tobytes(), offset=1).reshape(X.shape),
        lambda X: X.astype(">f8"),
        lambda X: np.ma.masked_equal(np.nan_to_num(X, nan=9), 9),
        lambda X: np.where(np.isnan(X), None, X).tolist(),
        pd.DataFrame,
    ],
    ids="fortran strided reversed read-only unaligned big-endian masked lists frame".split(),
)
def test_layout_does_not_matter(device, arrange):
    X, y = make_table(900, 4, missing=0.1)
    expected, found = fit(X, y), fit(arrange(X), y)
    assert_same_model(expected, found)
    np.testing.assert_array_equal(expected.predict(X), found.predict(arrange(X)))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int32, np.uint64, np.float16])
def test_any_numeric_type(dtype):
    table = abs(X * 3).astype(dtype)
    assert_same_model(fit(table, Y), fit(table.astype(float), Y))


@pytest.mark.parametrize("other", [[1, 2, 3], [1.0, 2.0, 3.0], [True, False, True]])
@pytest.mark.parametrize("values", [[1, None, -1], [True, None, False], [0.5, None, -0.5]])
@pytest.mark.parametrize("hold", [pd.Categorical, pd.array, pd.Series])
def test_a_gap_in_a_small_frame_is_missing_whatever_the_types(values, other, hold):
    X, y = make_table(400, 2, missing=0.2)
    model, frame = fit(X, y + 9 * np.isnan(X[:, 0])), pd.DataFrame({0: hold(values), 1: other})
    np.testing.assert_array_equal(model.predict(frame), model.predict(np.array([values, other], float).T))


@pytest.mark.parametrize(("view", "n_copies"), [(np.s_[:, 1:], 0), (np.s_[::2], 0), (np.s_[::-1], 1)])
def test_a_view_is_copied_at_most_once(monkeypatch, view, n_copies):
    X, y = make_table(4000, 200)
    table, flatten, copied = X[view], binning.flatten, []

    def counting(array):
        flat = flatten(array)
        copied.append(array.size * (not np.may_share_memory(flat.bits, array)))
        return flat

    for module in (binning, cuts):
        monkeypatch.setattr(module, "flatten", counting)
    fit(table, y[: len(table)])
    assert sum(copied) == n_copies * table.size


def test_pandas_nullable_columns():
    columns = {"n": ([20180130, 20180131, None], "Int64"), "flag": ([True, None, False], "boolean")}
    frame = pd.DataFrame({name: pd.array(values * 20, dtype) for name, (values, dtype) in columns.items()})
    frame["half"] = np.float16(X[:, 0])
    table = np.c_[[[20180130, 1], [20180131, np.nan], [np.nan, 0]] * 20, frame["half"]]
    assert_same_model(fit(frame, Y), fit(table, Y))


def test_polars_frames():
    import polars as pl

    frame = pl.DataFrame({"n": [1, 2, None] * 20, "x": X[:, 0]})
    model = fit(frame, pl.Series(Y))
    assert_same_model(model, fit(np.c_[[1, 2, np.nan] * 20, X[:, 0]], Y))
    np.testing.assert_array_equal(model.predict(frame[["x", "n"]]), model.predict(frame))


@pytest.mark.parametrize("names", [[0, 1, 2], ["a", 0, 2.5]], ids=str)
def test_columns_are_matched_by_labels_of_any_type(names):
    frame = FRAME.set_axis(names, axis=1)
    model = fit(frame, Y)
    np.testing.assert_array_equal(model.predict(frame.iloc[:, ::-1]), model.predict(X))
    assert not hasattr(model, "feature_names_in_")


def test_a_row_may_hold_any_kind_of_null():
    import polars as pl

    model = fit(FRAME, Y)
    rows = [pd.DataFrame([{"a": 1.0, "b": null, "c": 2}]) for null in (None, pd.NA)]
    for row in [*rows, pl.DataFrame([{"a": 1.0, "b": None, "c": 2}]), [[1.0, pd.NA, 2]]]:
        assert model.predict(row) == model.predict([[1, np.nan, 2]])


def test_numbers_held_as_objects_are_labels():
    assert XGBClassifier().fit(X, Y.astype(object)).score(X, Y.astype(object)) > 0.9


def test_columns_are_matched_by_name():
    model = fit(FRAME, Y)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(model.predict(FRAME[["c", "a", "b"]]), model.predict(X))
    with pytest.raises(ValueError, match=r"missing: \['b'\]; unseen: \['z'\]"):
        model.predict(FRAME.rename(columns={"b": "z"}))
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


@pytest.mark.parametrize("labels", [[0, 1, 3], [-1, 1], ["b", "a", "c"], [True, False], [2.0, 1e9]], ids=str)
def test_predict_returns_the_original_labels(device, labels):
    x = np.arange(60)[:, None] % len(labels)
    y = np.array(labels)[x[:, 0]]
    for given in (y, pd.Series(y), pd.Series(y, dtype="category"), y.tolist()):
        model = XGBClassifier(n_estimators=1, max_depth=2).fit(x, given, eval_set=[(x, given)], verbose=False)
        assert model.classes_.tolist() == sorted(labels)
        assert model.predict(x).tolist() == y.tolist()
        assert model.predict_proba(x).shape == (60, len(labels))


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-2, 1:]], ids=["whole", "strided"])
@pytest.mark.parametrize("name", ["cuda", "cpu"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_device_input_gives_device_output(cupy, view, name, order):
    X, y = make_table(300, 4, n_classes=3, missing=0.1)
    y, weights = 2 * y[: len(X[view])], np.linspace(1, 2, len(X[view]))
    on_device = cupy.asarray(np.asarray(X, order=order))[view]
    expected = XGBClassifier(n_estimators=2, device="cpu").fit(X[view], y, weights)
    model = XGBClassifier(n_estimators=2, device=name).fit(on_device, cupy.asarray(y), cupy.asarray(weights))

    assert_same_model(model, expected)
    np.testing.assert_array_equal(model.predict(on_device).get(), expected.predict(X[view]))
    np.testing.assert_array_equal(model.predict_proba(on_device).get(), expected.predict_proba(X[view]))
    assert model.score(on_device, cupy.asarray(y)) == expected.score(X[view], y)
    assert isinstance(model.predict(X[view]), np.ndarray)
    assert model.fit(on_device, y.astype(str)).predict(on_device).dtype.kind == "U"


def test_a_device_table_does_not_visit_the_host(emulator):
    from gpuboost.backends.cuda.runtime import cupy

    X, y = make_table(5000, 8)
    XGBRegressor(n_estimators=2, max_depth=2, max_bin=16).fit(cupy.asarray(X), y).predict(cupy.asarray(X))
    assert emulator.counts["bytes to host"] < X.nbytes / 50


BAD_FITS = [
    ({"y": Y[:-1]}, "y has 59 values, but its table has 60 rows"),
    ({"sample_weight": np.ones(61)}, "sample_weight has 61 values"),
    ({"X": X[:0], "y": Y[:0]}, r"X has 0 sample\(s\)"),
    ({"X": X[:, :0]}, r"X has 0 feature\(s\)"),
    ({"X": X[:, 0]}, "X must be 2-D"),
    ({"X": [[1]] * 59 + [[1, 2]]}, "X must be a table with as many values in each row"),
    ({"X": X * 1j}, "Complex data not supported"),
    ({"X": FRAME.assign(tags=[["a"]] * 60)}, "Column 'tags' of X cannot be used"),
    ({"y": None}, "the target y is None"),
    ({"y": Y[:, None, None]}, r"y should be a 1d array .* shape \(60, 1, 1\)"),
    ({"y": changed(Y, 7, np.nan)}, "y contains NaN .* first at row 7"),
    ({"y": changed(Y, 7, None, object)}, "y contains NaN .* first at row 7"),
    ({"y": changed(Y, 7, pd.NA, object)}, "y contains NaN .* first at row 7"),
    ({"y": changed(Y, 7, np.inf)}, "inf"),
    ({"sample_weight": changed(Y, 3, -1)}, "sample_weight is negative in 1 row.*first at row 3"),
    ({"sample_weight": changed(Y, 3, np.inf)}, "sample_weight contains infinity"),
    ({"sample_weight": Y * 0}, "All of sample_weight is zero"),
    ({"sample_weight": Y * 1e40}, r"The largest weight is 1e\+40.*Rescale"),
    ({"eval_set": (X, Y)}, r"eval_set must be a list of \(X, y\) pairs"),
    ({"eval_set": [(X[:, :2], Y)]}, r"X of eval_set\[0\] has 2 features"),
    ({"eval_set": [(X, Y[:5])]}, r"y of eval_set\[0\] has 5 values"),
    ({"eval_set": [(X, Y)], "sample_weight_eval_set": []}, "sample_weight_eval_set has 0 entries"),
    ({"eval_set": [(X, Y)], "sample_weight_eval_set": [Y * 1e300]}, r"largest weight of eval_set\[0\]"),
    ({"verbose": -1}, "verbose must be"),
]

BAD_PARAMETERS = [
    *[("n_estimators", -1), ("n_estimators", 2.5), ("learning_rate", -0.1), ("learning_rate", np.nan)],
    *[("max_depth", -1), ("max_depth", "deep"), ("min_child_weight", -1), ("gamma", -1), ("reg_lambda", -1)],
    *[
        ("reg_alpha", -1),
        ("max_delta_step", -1),
        ("subsample", 0),
        ("subsample", 1.1),
        ("colsample_bytree", 0),
    ],
    *[("colsample_bylevel", 2), ("colsample_bynode", True), ("scale_pos_weight", -1), ("base_score", np.inf)],
    *[("max_bin", 1), ("max_bin", 65537), ("random_state", "x"), ("n_jobs", 1.5), ("device", "tpu")],
    *[("objective", "survival:cox"), ("eval_metric", "loss"), ("early_stopping_rounds", 5)],
]


@pytest.mark.parametrize("kind", [XGBClassifier, XGBRegressor])
@pytest.mark.parametrize(("arguments", "message"), BAD_FITS, ids=[message for _, message in BAD_FITS])
def test_bad_data_is_named_before_any_kernel_runs(emulator, kind, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kind().fit(**{"X": X, "y": Y} | arguments)
    assert not emulator.launches


@pytest.mark.parametrize("kind", [XGBClassifier, XGBRegressor])
@pytest.mark.parametrize(("name", "value"), BAD_PARAMETERS)
def test_a_bad_parameter_is_named_before_any_kernel_runs(emulator, kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value}).fit(X, Y)
    assert not emulator.launches


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (XGBClassifier(), {"y": X[:, 0]}, "y is continuous"),
        (XGBClassifier(), {"y": Y * 0}, "only one class"),
        (XGBClassifier(), {"y": changed(Y, 0, "a", object)}, r"mixes labels .*\(int, str\)"),
        (XGBClassifier(), {"y": Y, "eval_set": [(X, Y + 1)]}, r"label that y lacks \(2\)"),
        (XGBClassifier(eval_metric="auc"), {"y": Y, "eval_set": [(X, Y * 0)]}, "needs two classes"),
        (XGBClassifier(base_score=1), {"y": Y}, r"base_score must be a number in \(0, 1\)"),
        (XGBClassifier(base_score=[0, 0]), {"y": np.arange(60) % 3}, "base_score has 2 values"),
        (XGBClassifier(scale_pos_weight=2), {"y": np.arange(60) % 3}, "scale_pos_weight=2.0 has no meaning"),
        (XGBRegressor(), {"y": ["a"] * 60}, "y must hold numbers"),
        (XGBRegressor(), {"y": Y * 1e300}, "Rescale y"),
        (XGBRegressor(), {"y": Y * 1e-40}, "Rescale y"),
    ],
)
def test_labels_that_do_not_suit_the_model(emulator, model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, **arguments)
    assert emulator.launches.total() <= 1  # which shows that the device works


def test_bad_predictions():
    with pytest.raises(NotFittedError):
        XGBClassifier().predict(X)
    with pytest.raises(ValueError, match="X has 2 features, but XGBRegressor is expecting 3"):
        fit(X, Y).predict(X[:, :2])
    for rounds in [(0, 3), (2, 1), (-1, 1), 2]:
        with pytest.raises(ValueError, match="iteration_range"):
            fit(X, Y).predict(X, iteration_range=rounds)


def test_a_failed_fit_leaves_the_earlier_model():
    model = XGBClassifier(n_estimators=2).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="negative"):
        model.fit(X[:, :2], Y + 5, sample_weight=-Y)
    np.testing.assert_array_equal(model.predict(X), before)
