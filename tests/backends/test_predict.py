"""Prediction against a plain walk of the trees."""

import copy
import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from scipy.sparse import csr_array, eye_array

from gpuboost import RandomForestRegressor, XGBClassifier, XGBRegressor
from gpuboost.backends import open_backend
from gpuboost.backends.cpu import predict as cpu_predict
from gpuboost.backends.cuda import predict as cuda_predict
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.cuda.source import Variant, kernel_source
from gpuboost.backends.predict import Outputs, pack_trees
from gpuboost.backends.tables import SparseTable
from tests.helpers import nvrtc
from tests.helpers.random_trees import as_sparse, leaf_of, probing_rows, random_ensemble, walk
from tests.helpers.support import make_table, run_python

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


@pytest.mark.parametrize("name", ["three outputs", "deep, vector leaves"])
def test_short_launches_give_what_one_would(cupy, monkeypatch, name):
    trees = ENSEMBLES[name]
    rows, start = probing_rows(trees, 150), np.random.default_rng(0).standard_normal((3, 150))
    packed = pack_trees(trees, rows.dtype, range(trees.n_rounds))

    def results(device, table):
        with open_backend(device, 1, 10**9) as backend:
            found = [backend.predict(table, packed, each) for each in (None, backend.upload(start))]
            return list(map(backend.download, [*found, backend.apply(table, packed)]))

    monkeypatch.setattr(cuda_predict, "_STEPS_PER_MULTIPROCESSOR", 1000)
    monkeypatch.setattr(cuda_predict, "_ROWS_PER_MULTIPROCESSOR", 25)
    for table in (cupy.asarray(rows), as_sparse(rows)):
        for found, expected in zip(results("cuda", table), results("cpu", rows), strict=True):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("n_rows", "n_trees"), [(10**6, 50), (20_000, 2000), (1, 200_000)])
def test_a_launch_is_short_and_only_one_is_left_queued(emulator, n_rows, n_trees):
    one_tree = pack_trees(ENSEMBLES["categories"], np.dtype("f4"), range(1))
    roots = np.zeros(n_trees, np.int32)
    forest = one_tree._replace(roots=roots, depths=roots + 30, n_rounds=n_trees, depth=30)
    with open_backend("cuda", 1, 10**9) as backend, mock.patch.object(Gpu, "launch") as launch:
        table = backend.zeros((n_rows, 1), np.float32)
        emulator.counts.clear()
        backend.walk(table, forest, Outputs.empty(backend.xp, n_rows))
        assert emulator.counts["syncs"] == launch.call_count - 1
    rows, trees = np.array(
        [
            (end - first, own.n_rounds)
            for *_, first, end, own, _, _ in (call.args for call in launch.call_args_list)
        ]
    ).T
    assert rows @ trees == n_rows * n_trees
    assert (30 * trees).max() <= 2**16
    assert (30 * trees * rows).max() <= 2**24 * emulator.n_multiprocessors


def test_a_prediction_of_host_rows_takes_one_launch_one_wait_and_no_array_operation(emulator):
    trees = ENSEMBLES["three outputs"]
    rows = probing_rows(trees, 100)
    with open_backend("cuda", 1, 10**9) as backend:
        emulator.counts.clear()
        backend.download(backend.predict(rows, pack_trees(trees, rows.dtype, range(trees.n_rounds))))
    assert [emulator.counts[name] for name in ("direct launches", "syncs", "array operations")] == [1, 1, 0]


def test_a_walk_s_only_float64_work_is_adding_leaves():
    cubin, _ = nvrtc.compile_cubin(kernel_source("predict", Variant(key_bytes=8)), 13, "sm_75")
    code = nvrtc.disassemble(cubin)["predict_chunk"]
    assert {name for name in code if name[0] == "D" or "F64" in name} == {"DADD"}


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


def with_extreme_thresholds(trees):
    extremes = np.resize([np.inf, -np.inf, 3e38, -3e38, 1e-310, 0.0], len(trees.left))
    return replace(trees, threshold=np.where(np.arange(len(extremes)) % 7, trees.threshold, extremes))


SWEPT = {
    "several ladders to a feature": random_ensemble(90, 7, n_features=2, n_outputs=3),
    "stumps and leaves": random_ensemble(70, 1),
    "extreme thresholds": with_extreme_thresholds(random_ensemble(70, 3)),
    "categories end the top levels": random_ensemble(70, 6, n_features=6, n_categorical=1),
    "below the top": random_ensemble(70, 40, n_outputs=2, is_vector=True),
}


def assert_sweeping_is_walking(trees, dtype):
    rows, rounds = probing_rows(trees, 2500, dtype), range(1, trees.n_rounds)
    packed, start = pack_trees(trees, rows.dtype, rounds), np.ones((trees.n_outputs, len(rows)))

    def results(backend):
        yield from (backend.predict(table, packed) for table in (rows, as_sparse(rows, np.nan)))
        yield from (backend.predict(rows, packed, start), backend.apply(rows, packed))

    with open_backend("cpu", 2, 10**9) as backend:
        with mock.patch.object(backend._pool, "run", wraps=backend._pool.run) as run:
            swept = list(results(backend))
        assert {type(call.args[-1]) for call in run.call_args_list} == {np.ndarray}  # a walk passes None
        with mock.patch.object(cpu_predict, "_WALKS_WORTH_A_SWEEP", np.inf):
            for found, expected in zip(swept, results(backend), strict=True):
                np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(swept[0].T[:20], [walk(trees, row, rounds) for row in rows[:20]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SWEPT)
def test_sweeping_top_levels_gives_what_walking_does(name, dtype):
    assert_sweeping_is_walking(SWEPT[name], dtype)


def test_full_top_levels_above_a_forest_of_long_blocks():
    X, y = make_table(12_000)
    trees = RandomForestRegressor(30, max_features=1, random_state=0).fit(X, y).ensemble_
    assert_sweeping_is_walking(trees, np.float32)


@pytest.mark.slow
def test_sweeping_needs_no_particular_instructions(tmp_path):
    code = (
        "from tests.backends.test_predict import *; assert_sweeping_is_walking(SWEPT['below the top'], 'f4')"
    )
    run_python(code, env=os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)})


def test_a_model_in_use_is_uploaded_once_and_many_models_take_no_more_memory(emulator):
    from gpuboost.backends.cuda.runtime import cupy

    X, y = make_table(100)
    model, rows = (
        XGBRegressor(n_estimators=3, device="cpu").fit(X, y).set_params(device="cuda"),
        cupy.asarray(X),
    )
    idle, expected = emulator.used_bytes, model.predict(rows).get()
    uploaded = emulator.counts["bytes to device"]
    np.testing.assert_array_equal(model.predict(rows).get(), expected)
    assert emulator.counts["bytes to device"] == uploaded

    models, used = [copy.deepcopy(model) for _ in range(40)], []
    for each in models:
        each.predict(rows)
        used.append(emulator.used_bytes)
    assert used[20] == used[-1]
    del models, each
    assert emulator.used_bytes == idle
    model.predict(rows)
    XGBRegressor(n_estimators=1).fit(X, y)
    assert emulator.used_bytes == idle


def test_host_rows_leave_nothing_on_the_device_and_upload_a_model_once(emulator):
    X, y = make_table(60)
    model = XGBRegressor(n_estimators=3, device="cpu").fit(X, y).set_params(device="cuda")
    uploaded = []
    for chunk_cells in (2**23, 100):
        emulator.counts.clear()
        with mock.patch("gpuboost.backends.shap._CHUNK_CELLS", chunk_cells):
            model.shap_values(X)
        uploaded.append(emulator.counts["bytes to device"])
        assert emulator.used_bytes == 0
    assert uploaded[0] == uploaded[1]


def test_device_rows_are_no_longer_in_use_when_the_call_returns(emulator):
    from gpuboost.backends.cuda import runtime

    X, y = make_table(60)
    model, rows = XGBRegressor(n_estimators=3).fit(X, y), runtime.cupy.asarray(X)
    launched = []
    with mock.patch.object(
        runtime, "synchronize", side_effect=lambda: launched.append(emulator.launches.copy())
    ):
        model.predict(rows)
    assert launched == [emulator.launches]


@pytest.mark.parametrize("name", ["no trees", "only leaves", "only categories"])
def test_a_large_batch_with_nothing_to_sweep(name):
    X = np.arange(20_000.0)[:, None] % 3
    y = X[:, 0] * (name == "only categories")
    model = XGBRegressor(n_estimators=10 * (name != "no trees"), feature_types=["c"]).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=0.05)
    np.testing.assert_allclose(model.shap_values(X)[:, 0] + model.shap_expected_value(), y, atol=0.05)


def test_more_nodes_than_routes_can_number():
    trees = ENSEMBLES["only leaves"]
    with pytest.raises(ValueError, match="2,147,483,648 nodes"):
        pack_trees(replace(trees, left=np.broadcast_to(-1, 2**31)), np.dtype(float), range(1))


def test_threads_may_predict_and_fit_at_once(hardware):
    X, y = make_table(20_000)
    model = XGBRegressor(n_estimators=20).fit(X, y)

    def predict(index):
        return (model if index % 4 else XGBRegressor(n_estimators=20).fit(X, y)).predict(X)

    with ThreadPoolExecutor(8) as pool:
        for predictions in pool.map(predict, range(32)):
            np.testing.assert_array_equal(predictions, model.predict(X))


def test_a_ready_call_serves_many_threads_and_keeps_no_model_alive():
    X, y = make_table(300, 4, missing=0.1)
    model = XGBRegressor(n_estimators=9).fit(X, y)
    expected, early = model.predict(X), model.predict(X, iteration_range=(0, 3))

    def predict_in_pieces(n_rows):
        pieces = [X[first : first + n_rows] for first in range(0, len(X), n_rows)]
        return np.concatenate([model.predict(piece) for piece in pieces])

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(predict_in_pieces, [1, 1, 7, 7, 1, 32, 33, 1]):
            np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(model.predict(X[:1], iteration_range=(0, 3)), early[:1])
    routes = weakref.ref(pack_trees(model.ensemble_, X.dtype, range(3)).routes)
    model.fit(X, -y)
    gc.collect()
    assert routes() is None
    np.testing.assert_array_equal(model.predict(X[:1]), model.predict(X)[:1])
