"""The model depends on nothing but the data, the parameters and the seed."""

import os

import numpy as np
import pytest

from gpuboost import XGBClassifier, XGBRegressor
from gpuboost.backends.cpu import CpuBackend, backend
from gpuboost.backends.cpu.hist import stages
from gpuboost.backends.cpu.runtime import threads
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.memory import Budget
from tests.emulator import Device, emulating
from tests.helpers.methods import METHODS
from tests.helpers.parity import assert_backends_agree, random_method, random_problem
from tests.helpers.properties import Draws, for_all_draws
from tests.helpers.support import SMALL_LAUNCHES, assert_same_model, make_table, run_python

pytestmark = pytest.mark.filterwarnings("ignore:No tree could split")


@pytest.fixture(autouse=True)
def _threads_share_even_small_tables(monkeypatch):
    monkeypatch.setattr(backend, "CELLS_PER_THREAD", 1)
    monkeypatch.setattr(stages, "STRETCH_ROWS", 96)
    monkeypatch.setattr(stages, "MIN_SHARE_ROWS", 20)
    monkeypatch.setattr(threads, "_usable_cores", lambda: 8)


@for_all_draws(40, n_slow=200)
def test_random_problems(cuda, draws):
    assert_backends_agree(*random_problem(draws))


@for_all_draws(24, n_slow=96)
def test_random_methods(cuda, draws):
    assert_backends_agree(*random_method(draws))


@pytest.mark.parametrize("shared_kilobytes", [64, 99])
@pytest.mark.parametrize("seed", [3, 8])
def test_default_launch_shapes(shared_kilobytes, seed):
    with emulating(Device(seed, 3, 1024, 1024 * shared_kilobytes)):
        assert_backends_agree(*random_problem(Draws(seed)))


@pytest.mark.parametrize("tree_method", ["hist", "exact"])
@pytest.mark.parametrize(("offset", "reg_lambda"), [(0, 0), (1e4, 1), (0, 1e12), (1e15, 1e30)])
def test_the_screens_pass_the_best_split(cuda, tree_method, offset, reg_lambda):
    """The backends screen in different ways. A far-off base score leaves gains tiny beside scores."""
    X, y = make_table(700, 6, missing=0.1)
    X[:, 3] = X[:, 0]  # a tie for every split
    params = {"tree_method": tree_method, "reg_lambda": reg_lambda, "min_child_weight": 0, "base_score": 0}
    y, weights = y * 1e6 * (1 + offset / 1e6) + offset * 1e4, np.random.default_rng(0).lognormal(0, 5, 700)
    arguments = {"X": X, "y": y, "sample_weight": weights, "eval_set": [(X, y)], "verbose": False}
    assert_backends_agree(XGBRegressor(n_estimators=2, max_depth=4, **params), arguments)


@pytest.mark.slow
def test_training_needs_no_particular_instructions(tmp_path):
    code = """
import hashlib
from gpuboost import RandomForestRegressor, XGBRegressor
from tests.helpers.support import make_table
X, y = make_table(5000, 11, missing=0.001)
for model in XGBRegressor(n_estimators=4), RandomForestRegressor(2, random_state=0):
    print(hashlib.sha256(model.fit(X, y).predict(X).tobytes()).hexdigest())
"""
    plainest = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(code, env=os.environ | plainest) == run_python(code)


def test_levels_wider_than_a_block():
    X, y = make_table(1500, 2)
    with emulating(Device(), **SMALL_LAUNCHES | {"block_threads": 32}):
        model = XGBRegressor(n_estimators=2, max_depth=10, reg_lambda=0)
        assert_backends_agree(model, {"X": X, "y": y, "eval_set": [(X, y)], "verbose": False})


def _allow_little_memory(monkeypatch, max_jobs):
    """Classes then grow in turns, and wide levels are built in parts, without subtraction."""
    for kind in (CpuBackend, CudaBackend):
        monkeypatch.setattr(
            kind, "budget", lambda _: Budget(2**30, 2**30, 8 * 1200, max_jobs, sort_cells=1000, store_bytes=1)
        )


@pytest.mark.parametrize("max_jobs", [1, 3, 16])
def test_little_memory_changes_nothing(device, monkeypatch, max_jobs):
    X, y = make_table(600, 6, n_classes=3, missing=0.1)
    params = {"n_estimators": 3, "max_depth": 7, "min_child_weight": 0.1, "subsample": 0.8}
    expected = XGBClassifier(device="cpu", **params).fit(X, y)
    _allow_little_memory(monkeypatch, max_jobs)
    assert_same_model(expected, XGBClassifier(**params).fit(X, y))


@pytest.mark.parametrize("method", METHODS)
def test_little_memory_changes_no_method(device, monkeypatch, method):
    params, make = METHODS[method]
    (X, y), params = make(), {"n_estimators": 1, "max_depth": 4, "min_child_weight": 0.1} | params
    y = np.digitize(y, [-0.5, 0.5])
    expected = XGBClassifier(device="cpu", **params).fit(X, y)
    _allow_little_memory(monkeypatch, 3)
    assert_same_model(expected, XGBClassifier(**params).fit(X, y))


def test_more_threads_than_cores():
    X, y = make_table(20_000, 40, missing=0.1)
    one, many = (XGBRegressor(n_estimators=5, subsample=0.9, n_jobs=n).fit(X, y) for n in (1, 7))
    assert_same_model(one, many)
    np.testing.assert_array_equal(one.predict(X), many.predict(X))


def test_more_rounds_than_are_left_unread(cuda):
    X, y = make_table(60, 2)
    on_cpu, on_gpu = (
        XGBRegressor(n_estimators=70, max_depth=2, device=name).fit(X, y) for name in ("cpu", "cuda")
    )
    assert_same_model(on_cpu, on_gpu)


@pytest.mark.parametrize("cuda", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_classes"), [(2_000_000, 28, 2), (30_000, 900, 2), (300_000, 9, 7)]
)
def test_large_tables(cuda, monkeypatch, n_rows, n_features, n_classes):
    monkeypatch.setattr(stages, "STRETCH_ROWS", 8192)
    X, y = make_table(n_rows, n_features, n_classes, missing=0.05)
    arguments = {"X": X.astype(np.float32), "y": y, "eval_set": [(X[:9999], y[:9999])], "verbose": False}
    assert_backends_agree(XGBClassifier(n_estimators=6, max_depth=8, subsample=0.9), arguments)
