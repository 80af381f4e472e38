"""The tree booster on sparse tables."""

import numpy as np
import pytest
import xgboost
from scipy import sparse
from sklearn.base import clone

import gpuboost
from gpuboost import XGBRegressor
from tests.helpers.methods import sparse_table
from tests.helpers.support import assert_same_model, run_python


def _with_stored_zeros(X):
    X, every_other = X.toarray(), (np.indices(X.shape).sum(axis=0) % 2 == 0)
    places = np.nonzero((X != 0) | every_other)
    return sparse.csr_array((X[places], places), X.shape)


def _unsorted(X):
    backwards = X[::-1]
    return sparse.csr_matrix((backwards.data[::-1], backwards.indices[::-1], X.indptr), X.shape)


@pytest.mark.parametrize("hold", [sparse.csr_array, sparse.csc_matrix, _with_stored_zeros, _unsorted])
@pytest.mark.parametrize("density", [0.02, 0.3], ids=["swept", "binned densely"])
def test_any_layout_gives_the_model_of_the_dense_table(device, hold, density):
    X, y = sparse_table(300, density=density)
    model = XGBRegressor(n_estimators=3, max_depth=4, max_bin=32, subsample=0.8, colsample_bynode=0.8)
    expected = clone(model).set_params(device="cpu").fit(X.toarray(), y)
    assert_same_model(model.fit(hold(X), y), expected)
    np.testing.assert_array_equal(model.predict(hold(X)), expected.predict(X.toarray()))


@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "exact", "gamma": 0.5},
        {"tree_method": "approx", "max_bin": 16},
        {"grow_policy": "lossguide", "max_leaves": 9},
        {"monotone_constraints": (1, -1), "interaction_constraints": [[0, 1, 5], [1, 2]], "reg_alpha": 0.2},
        {"sampling_method": "gradient_based", "subsample": 0.5},
        {"missing": 0},
    ],
    ids=lambda params: " ".join(params),
)
def test_every_method_gives_the_model_of_the_dense_table(hardware, params):
    X, y = sparse_table(300, density=0.02)
    model, eval_sets = XGBRegressor(n_estimators=3, max_depth=4, **params), [X[:50], X[:50].toarray()]
    fits = [
        clone(model).fit(table, y, eval_set=[(rows, y[:50]) for rows in eval_sets], verbose=False)
        for table in (X, X.toarray())
    ]
    assert_same_model(*fits)
    logs = [log for fit in fits for log in fit.evals_result().values()]
    assert logs == [logs[0]] * 4


def test_more_rows_than_the_bins_are_chosen_from(hardware):
    X, y = sparse_table(40_000, 50, density=0.002)
    model = XGBRegressor(n_estimators=2, max_bin=64)
    assert_same_model(clone(model).fit(X, y), model.fit(X.toarray(), y))


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_absent_entries_as_missing_match_xgboost(device, method):
    X, y = sparse_table(300, density=0.02)
    params = {"n_estimators": 4, "max_depth": 4, "tree_method": method, "min_child_weight": 3}
    ours, theirs = XGBRegressor(missing=0, **params), xgboost.XGBRegressor(n_jobs=1, **params)
    X = X.astype(np.float32)
    np.testing.assert_allclose(ours.fit(X, y).predict(X), theirs.fit(X, y).predict(X), atol=1e-4)


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_a_matrix_in_the_bins_of_another_can_be_trained_on(device, method):
    X, y = sparse_table(300, density=0.02)
    params, models = {"tree_method": method, "max_bin": 8, "max_depth": 3}, []
    for table in (X, X.toarray()):
        matrix = gpuboost.QuantileDMatrix(table[:200], y[:200], ref=gpuboost.QuantileDMatrix(table, y))
        models.append(gpuboost.train(params, matrix, 2).model.learned)
    assert_same_model(*models)
    assert models[0].depths().min() == 3
    alone = gpuboost.train(params, gpuboost.DMatrix(X[:200], y[:200]), 2).model.learned
    assert alone.equals(models[0]) == (method != "hist")


def test_a_table_without_entries_predicts_the_mean(device):
    X, y = sparse.csr_array((20, 5)), np.arange(20.0)
    booster = gpuboost.train({"verbosity": 0}, gpuboost.DMatrix(X, y), 2)
    np.testing.assert_allclose(booster.inplace_predict(X), y.mean())


@pytest.mark.slow
def test_memory_follows_the_entries():
    code = """
import numpy as np, scipy.sparse, gpuboost
random, shape = np.random.default_rng(0), (200_000, 50_000)
columns = random.integers(1000, size=(shape[0], 50), dtype=np.int32) + 1000 * np.arange(50, dtype=np.int32)
columns[:, 0] %= 4
values, starts = random.random(columns.size, np.float32), np.arange(shape[0] + 1) * 50
X, y = scipy.sparse.csr_array((values, columns.ravel(), starts), shape), columns[:, 0] > 1
print(gpuboost.XGBClassifier(n_estimators=3, device="cpu").fit(X, y).score(X, y))
# Not ru_maxrss, which starts at the peak of the parent process.
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    accuracy, peak_kilobytes = map(float, run_python(code).split())
    print(f"{peak_kilobytes * 1024 / 1e9:.2f} GB at the peak")
    assert accuracy > 0.99
    assert peak_kilobytes * 1024 < 2e9
