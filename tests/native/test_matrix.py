"""DMatrix and QuantileDMatrix."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import gpuboost as xgb
from tests.helpers.support import assert_same_model, make_table

X, Y = make_table(60, 3, missing=0.1)


def trees(matrix, **params):
    return xgb.train({"max_depth": 3} | params, matrix, 2).model.ensemble


def test_it_tells_what_xgboosts_tells():
    def answers(package):
        matrix = package.DMatrix(
            X, Y, weight=np.arange(60), base_margin=np.c_[Y, -Y], feature_names=list("abc")
        )
        part = matrix.slice([5, 3, 3])
        ranked = package.DMatrix(X, Y, qid=np.arange(60) // 25, weight=[1, 2, 3])
        assert part.feature_names == list("abc")
        return [
            [matrix.num_row(), matrix.num_col(), matrix.num_nonmissing(), len(ranked.get_base_margin())],
            *(part.get_label(), part.get_weight(), part.get_base_margin(), part.get_data().toarray()),
            *(ranked.get_group(), ranked.get_uint_info("group_ptr"), ranked.get_float_info("weight")),
        ]

    for ours, theirs in zip(answers(xgb), answers(xgboost), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_later_changes_to_the_arrays_do_not_reach_it():
    table, labels = X.copy(), Y.copy()
    matrix = xgb.DMatrix(table, labels)
    table[:], labels[:], matrix.get_label()[:] = 0, 0, 0
    assert_same_model(trees(matrix), trees(xgb.DMatrix(X, Y)))


def test_a_slice_and_a_pickle_train_like_their_rows(device):
    matrix = xgb.DMatrix(X, Y)
    expected = trees(matrix)
    assert_same_model(trees(pickle.loads(pickle.dumps(matrix))), expected)
    assert_same_model(trees(matrix.slice(range(0, 60, 2))), trees(xgb.DMatrix(X[::2], Y[::2])))


def test_missing_may_be_given_to_the_matrix_or_as_a_parameter():
    filled, expected = np.nan_to_num(X, nan=-999), xgb.train({}, xgb.DMatrix(X, Y), 2)
    for params, info in [({}, {"missing": -999}), ({"missing": -999}, {})]:
        matrix = xgb.DMatrix(filled, Y, **info)
        booster = xgb.train(params, matrix, 2)
        assert_same_model(booster.model.ensemble, expected.model.ensemble)
        for predictions in (booster.predict(matrix), booster.inplace_predict(filled)):
            np.testing.assert_array_equal(predictions, expected.inplace_predict(X))


def test_a_quantile_matrix_brings_its_bins():
    reference = xgb.QuantileDMatrix(X, Y, max_bin=4)
    expected = trees(xgb.DMatrix(X, Y), max_bin=4)
    assert_same_model(trees(reference), expected)
    found = trees(xgb.QuantileDMatrix(X[:40], Y[:40], ref=reference))
    assert set(found.threshold) <= set(trees(reference, max_depth=8).threshold) | {np.inf}
    with pytest.raises(ValueError, match="max_bin is 8, but the QuantileDMatrix was given 4"):
        trees(reference, max_bin=8)


@pytest.mark.parametrize("suffix", ["", "?format=libsvm"])
def test_a_libsvm_file_may_lack_the_last_columns(tmp_path, suffix):
    table = np.nan_to_num(X) * [1, 1, 0]
    dump_svmlight_file(table[:, :2], Y, str(tmp_path / "rows"), query_id=np.arange(60) // 40)
    matrix = xgb.DMatrix(f"{tmp_path / 'rows'}{suffix}")
    assert (matrix.num_col(), matrix.get_group().tolist()) == (2, [40, 20])
    np.testing.assert_allclose(matrix.get_label(), Y)
    booster = xgb.train({}, xgb.DMatrix(X, Y), 2)
    np.testing.assert_array_equal(booster.predict(matrix), booster.inplace_predict(table))


def test_a_csv_file(tmp_path):
    pd.DataFrame(np.c_[Y, X]).to_csv(tmp_path / "rows.csv", header=False, index=False)
    assert_same_model(
        trees(xgb.DMatrix(f"{tmp_path}/rows.csv?format=csv&label_column=0")), trees(xgb.DMatrix(X, Y))
    )


@pytest.mark.parametrize(
    "data",
    [
        X,
        sparse.csr_array(X),
        pd.DataFrame({"x": X[:, 0], "kind": list("abc") * 20, "day": pd.date_range("2020", periods=60)}),
    ],
    ids=["dense", "sparse", "frame"],
)
def test_a_saved_matrix_loads_as_it_was(tmp_path, data):
    matrix = xgb.DMatrix(data, Y, group=[50, 10], weight=[1, 2], base_margin=-Y, missing=0)
    matrix.save_binary(tmp_path / "train.buffer")
    loaded = xgb.DMatrix(tmp_path / "train.buffer")
    for name in ("get_label", "get_weight", "get_base_margin", "get_group", "num_nonmissing"):
        np.testing.assert_array_equal(getattr(loaded, name)(), getattr(matrix, name)())
    assert (loaded.feature_names, loaded.feature_types) == (matrix.feature_names, matrix.feature_types)
    booster = xgb.train({}, loaded, 2)
    np.testing.assert_array_equal(booster.predict(matrix), booster.inplace_predict(data, base_margin=-Y))


def test_names_and_types_can_be_set_later():
    matrix = xgb.DMatrix(np.c_[X, np.arange(60) % 4 * 10], Y)
    assert matrix.feature_names is matrix.feature_types is None
    matrix.feature_names, matrix.feature_types = np.array(list("abcd")), ["q", "q", "int", "c"]
    booster = xgb.train({}, matrix, 1)
    assert (booster.feature_names, booster.feature_types) == (list("abcd"), ["float"] * 3 + ["c"])


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"label": Y[:-1]}, "label has 59 values"),
        ({"label": np.where(Y > 1, np.nan, Y)}, "label contains NaN"),
        ({"weight": -np.ones(60)}, "weight is negative"),
        ({"weight": np.ones(7)}, "weight has 7 values"),
        ({"weight": np.arange(60), "group": [30, 30]}, "a weight belongs to a group"),
        ({"base_margin": np.ones(7)}, "base_margin has 7 values"),
        ({"group": [30, 20]}, "add up to 50"),
        ({"group": [60], "qid": np.zeros(60)}, "either group or qid"),
        ({"qid": np.arange(60) % 2}, "must be next to each other"),
        ({"feature_names": ["a", "a", "b"]}, "3 different names"),
        ({"feature_weights": [1, 2]}, "feature_weights has 2 values, but there are 3 features"),
        ({"label_lower_bound": Y}, "survival"),
    ],
)
def test_bad_information_is_named(info, message):
    with pytest.raises(ValueError, match=message):
        trees(xgb.DMatrix(X, **{"label": Y} | info))
