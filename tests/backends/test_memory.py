"""Memory is estimated before training, and given back after it however it ends."""

import gc

import cupy as real_cupy
import numpy as np
import pytest
from scipy import sparse

from gpuboost import DecisionTreeClassifier, DeviceMemoryError, RandomForestRegressor
from gpuboost.backends import memory, open_backend
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cuda import launch, runtime
from gpuboost.backends.cuda.backend import CudaBackend
from tests.helpers.families import assert_same_fit, classifier, every_family
from tests.helpers.support import assert_same_model, make_table

X, Y = make_table(300, 4, n_classes=2)


@pytest.fixture
def _no_collector():
    """Memory must come back at once, and not when Python next looks for cycles."""
    gc.disable()
    yield
    gc.enable()


@every_family
@pytest.mark.usefixtures("_no_collector")
def test_fitted_models_hold_no_device_memory(emulator, family):
    models = [classifier(family).fit(X, Y) for _ in range(2)]
    assert emulator.used_bytes == 0
    models[0].predict(X)
    models.clear()  # only the copy that it predicted with is left, and that goes with the model
    assert emulator.used_bytes == 0


@every_family
def test_too_little_device_memory_is_known_beforehand(emulator, family):
    model = classifier(family).fit(X, Y)
    emulator.memory_bytes = 2**17
    emulator.launches.clear()
    with pytest.raises(
        DeviceMemoryError, match=r"needs about [\d.]+ MiB .* cuda:0, .* 128.0 KiB free.*device='cpu'"
    ):
        model.fit(*make_table(40000, 16, n_classes=2))
    assert not emulator.launches
    assert model.n_features_in_ == 4


@every_family
@pytest.mark.usefixtures("_no_collector")
@pytest.mark.parametrize("is_interrupted", [False, True], ids=["memory taken", "interrupted"])
def test_a_fit_that_ends_midway_keeps_the_model_and_returns_the_memory(
    emulator, monkeypatch, family, is_interrupted
):
    model, expected = classifier(family).fit(X, Y), classifier(family, device="cpu").fit(X, Y)
    run, last = launch.Gpu.launch, emulator.launches.total() * 4 // 3

    def launch_until_trouble(*arguments):
        if emulator.launches.total() >= last:
            if is_interrupted:
                raise KeyboardInterrupt
            runtime.cupy.empty(2**31, np.uint8)
        run(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(launch.Gpu, "launch", launch_until_trouble)
        with pytest.raises(KeyboardInterrupt if is_interrupted else DeviceMemoryError) as caught:
            model.fit(X[:, :3], 5 - Y)
    assert is_interrupted or "needs at least 2.0 GiB" in str(caught.value)
    assert emulator.kept_bytes == emulator.pooled_bytes == 0
    assert_same_fit(model, expected)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))


@every_family
def test_another_allocator_s_pool_may_hold_nearly_all_of_the_device(emulator, family):
    X, y = make_table(1100, 4, n_classes=2)
    classifier(family).fit(X, y)
    emulator.launches.clear()
    classifier(family).fit(X, y)
    usual = emulator.launches.copy()
    emulator.launches.clear()
    emulator.foreign_pool_bytes = emulator.memory_bytes - 1000
    assert_same_fit(classifier(family).fit(X, y), classifier(family, device="cpu").fit(X, y))
    assert emulator.launches == usual  # the work is not cut to fit the 1,000 bytes


def test_another_allocator_s_error_is_explained(emulator):
    emulator.foreign_pool_bytes = 2**17
    with pytest.raises(DeviceMemoryError, match=r"more memory on cuda:0.*allocator.*device='cpu'") as caught:
        classifier("XGB").fit(*make_table(40000, 16, n_classes=2))
    assert "pool size exceeded" in str(caught.value.__cause__)


@pytest.mark.parametrize("method", ["sort", "argsort"])
def test_a_sort_without_room_for_its_workspace_is_explained(emulator, method):
    def sort():
        with open_backend("cuda", None, 10**9) as backend:
            emulator.memory_bytes = 2**17
            getattr(backend.zeros((2**17 * 2 // 3 if method == "sort" else 10**4,), np.uint8), method)()

    with pytest.raises(DeviceMemoryError, match=r"more memory on cuda:0, which has 128.0 KiB free") as caught:
        sort()
    assert type(caught.value.__cause__) is MemoryError


def test_the_host_s_memory_error_is_not_blamed_on_the_device(emulator):
    with pytest.raises(MemoryError) as caught, open_backend("cuda", None, 10**9):
        raise MemoryError("std::bad_alloc")  # SciPy's words, and a device sort's
    assert caught.type is MemoryError


def test_the_real_cupy_shows_where_an_error_comes_from():
    def refuse(*_):
        raise MemoryError

    class Shape:
        __iter__ = refuse

    with real_cupy.cuda.using_allocator(refuse):
        assert not runtime.has_own_allocator()
        with pytest.raises(MemoryError) as of_allocator:
            real_cupy.empty(3)
    with pytest.raises(MemoryError) as of_sort:  # without a GPU, this is as far into a sort as one can get
        real_cupy.cuda.thrust.sort(np.dtype("f4"), 0, 0, Shape())
    with pytest.raises(MemoryError) as of_host:
        real_cupy.asnumpy(np.broadcast_to(0.0, 2**58))
    found = [runtime.is_out_of_memory(caught.value) for caught in (of_allocator, of_sort, of_host)]
    assert found == [True, True, False]
    assert runtime.has_own_allocator()


def test_many_classes_take_room_only_for_the_nodes_that_exist(emulator):
    X, y = make_table(1000, 2, n_classes=100)
    emulator.memory_bytes = 600_000  # a third of what the shares would take in every possible node
    model = DecisionTreeClassifier(max_depth=2, random_state=0).fit(X, y)
    assert_same_model(model, DecisionTreeClassifier(max_depth=2, random_state=0, device="cpu").fit(X, y))


def test_trees_with_more_nodes_than_there_was_room_for(device, monkeypatch):
    X, y = make_table(150, 3, n_classes=5)
    expected = classifier("RandomForest", device="cpu").fit(X, y)
    for backend in (CpuBackend, CudaBackend):
        monkeypatch.setattr(
            backend, "budget", lambda self, usual=backend.budget: usual(self)._replace(store_bytes=400)
        )
    assert_same_model(classifier("RandomForest").fit(X, y), expected)


@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest", "AdaBoost", "GradientBoosting"])
def test_a_sparse_table_too_large_to_make_dense(family):
    X = sparse.eye_array(10**6, 10**7, format="csr")
    with pytest.raises(MemoryError, match=r"1,000,000 by 10,000,000 needs about 54.6 TiB.*XGBClassifier"):
        classifier(family).fit(X, np.arange(10**6) % 2)


def test_a_forest_that_cannot_fit_is_refused_after_its_first_trees(monkeypatch):
    monkeypatch.setattr(memory, "free_host_bytes", lambda: 2**30)
    with pytest.raises(
        MemoryError, match=r"This forest needs about [\d.]+ GiB, but 1.0 GiB is free.*max_depth"
    ):
        RandomForestRegressor(10**5, max_features=1, n_jobs=1).fit(*make_table(2000, 2))


def test_a_container_s_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "limit").write_text("1000\n")
    (tmp_path / "none").write_text("max\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "none", tmp_path / "absent"])
    assert memory.free_host_bytes() > 0
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "limit"])
    assert memory.free_host_bytes() == 0
