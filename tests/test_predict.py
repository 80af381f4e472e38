"""Prediction against a plain walk of the trees."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.sparse import csr_array, eye_array

from gpuboost import XGBClassifier, XGBRegressor
from gpuboost.backends.packing import pack_trees
from gpuboost.backends.sparse import SparseTable
from tests.random_trees import as_sparse, leaf_of, probing_rows, random_ensemble, walk
from tests.support import make_table

ENSEMBLES = {
    "three outputs": random_ensemble(9, 4, n_outputs=3),
    "categories": random_ensemble(6, 5, n_categorical=2),
    "deep, vector leaves": random_ensemble(5, 14, n_outputs=3, is_vector=True, n_categorical=1),
    "too wide to stage": random_ensemble(12, 7, n_features=400, n_categorical=100),
    "only leaves": random_ensemble(2, 0),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ENSEMBLES)
def test_every_kind_of_split_and_table(backend, name, dtype):
    trees, rounds = ENSEMBLES[name], range(ENSEMBLES[name].n_rounds)
    rows, packed = probing_rows(trees, 270, dtype), pack_trees(trees, np.dtype(dtype), rounds)
    scores = np.array([walk(trees, row, rounds) for row in rows])
    leaves = [[leaf_of(trees, tree, row) for tree in range(trees.n_trees)] for row in rows]
    for table in (
        rows,
        np.asfortranarray(rows),
        as_sparse(rows),
        as_sparse(rows, np.nan),
        rows[:1],
        rows[:7],
    ):
        np.testing.assert_array_equal(
            backend.download(backend.predict(table, packed)).T, scores[: len(table)]
        )
        found = backend.download(backend.apply(table, packed)).T + trees.tree_starts[:-1]
        np.testing.assert_array_equal(found, leaves[: len(table)])


@pytest.mark.parametrize("name", ["three outputs", "deep, vector leaves"])
def test_trees_add_onto_a_start_which_is_left_alone(backend, name):
    trees = ENSEMBLES[name]
    rows, start = probing_rows(trees, 70), np.random.default_rng(0).standard_normal((3, 70))
    given = backend.upload(start.copy())
    found = backend.predict(rows, pack_trees(trees, rows.dtype, range(1, 3)), given)
    expected = [walk(trees, row, range(1, 3), first) for row, first in zip(rows, start.T, strict=True)]
    np.testing.assert_array_equal(backend.download(found).T, expected)
    np.testing.assert_array_equal(backend.download(given), start)


def test_a_sparse_table_far_too_large_to_be_made_dense(backend):
    trees, n_rows = ENSEMBLES["categories"], 2000
    packed = pack_trees(trees, np.dtype(float), range(trees.n_rounds))
    for matrix in (eye_array(n_rows, 2**30, format="csr"), csr_array((n_rows, 2**30))):
        expected = [walk(trees, row, range(trees.n_rounds)) for row in matrix[:6, :4].toarray()]
        found = backend.download(backend.predict(SparseTable(matrix), packed)).T
        np.testing.assert_array_equal(found, expected + expected[-1:] * (n_rows - 6))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_features", [4, 300])  # the keys of 300 do not fit a GPU's shared memory
def test_values_on_and_beside_thresholds(device, dtype, n_features):
    X, y = make_table(300, n_features, n_classes=3, missing=0.1)
    model = XGBClassifier(n_estimators=7, colsample_bynode=0.1, min_child_weight=0, device="cpu").fit(X, y)
    trees, random = model.set_params(device="auto").ensemble_, np.random.default_rng(0)
    rows = np.empty((70, n_features), dtype)
    for feature in range(n_features):
        near = np.r_[trees.threshold[trees.feature == feature], np.nan, -np.inf, np.inf].astype(dtype)
        rows[:, feature] = random.choice(
            np.r_[near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf)], 70
        )

    for rounds in (range(7), range(2, 3), range(4, 4)):
        found = model.predict(rows, output_margin=True, iteration_range=(rounds.start, rounds.stop))
        np.testing.assert_array_equal(found, [walk(trees, row, rounds) for row in rows])


def test_threads_may_predict_and_fit_at_once(hardware):
    X, y = make_table(20_000)
    model = XGBRegressor(n_estimators=20).fit(X, y)

    def predict(index):
        return (model if index % 4 else XGBRegressor(n_estimators=20).fit(X, y)).predict(X)

    with ThreadPoolExecutor(8) as pool:
        for predictions in pool.map(predict, range(32)):
            np.testing.assert_array_equal(predictions, model.predict(X))
