"""Copies to the device pin little host memory, and every wait among them is needed."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest

from gpuboost import RandomForestRegressor, XGBRegressor
from gpuboost.backends import open_backend
from gpuboost.backends.arrays import ColumnTable
from gpuboost.backends.cuda import chunks, paging, runtime
from gpuboost.backends.layout import Page
from gpuboost.backends.objectives import Link
from tests.emulator import Device, DeviceFault, make_cupy
from tests.helpers.support import make_table

CHUNK_BYTES = 2**13
VALUES = np.random.default_rng(0).random((3000, 7))


@pytest.fixture(autouse=True)
def _small_uploads(monkeypatch):
    monkeypatch.setattr(chunks, "_UPLOAD_BYTES", CHUNK_BYTES)


@pytest.mark.parametrize(
    "array",
    [
        pytest.param(VALUES, id="rows"),
        pytest.param(np.asfortranarray(VALUES), id="columns"),
        pytest.param(VALUES.ravel() > 0.5, id="flat"),
        pytest.param(VALUES[::-1, ::2], id="strided"),
        pytest.param(VALUES.reshape(2, 1500, 7), id="long rows"),
        pytest.param(VALUES.astype(">f4"), id="big-endian"),
        pytest.param(ColumnTable([VALUES[:, 0], VALUES[:, 1].astype("f4")], VALUES.dtype), id="frame"),
    ],
)
def test_any_array_arrives_in_chunks(cuda, array):
    with open_backend("cuda", None, 10**9) as backend:
        found = backend.upload(array)
        np.testing.assert_array_equal(backend.download(found), np.asarray(array))
        assert found.flags.c_contiguous != np.asarray(array).flags.fnc


def test_the_emulated_pinned_pool_rounds_up_and_keeps():
    cupy = make_cupy(gpu := Device())
    cupy.asarray(np.zeros(4500, np.uint8)).get()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    cupy.asarray(np.zeros(5000, np.uint8)).get()
    assert gpu.pinned.held_bytes == gpu.pinned.peak_bytes == 8192


@pytest.mark.parametrize(
    "model",
    [RandomForestRegressor(1, max_depth=1), XGBRegressor(n_estimators=1, booster="gblinear")],
    ids=["forest", "linear"],
)
def test_a_fit_pins_no_whole_table_and_gives_the_memory_back(emulator, model):
    X, y = make_table(3000, 40)
    model.fit(X, y)
    assert emulator.pinned.peak_bytes < X.nbytes / 2  # the cuts come near, beside so few rows
    assert emulator.pinned.held_bytes == 0


def test_a_prediction_gives_the_buffers_of_its_chunks_back(emulator):
    X, y = make_table(1000, 4)
    XGBRegressor(n_estimators=1, device="cpu").fit(X, y).set_params(device="cuda").predict(X)
    assert emulator.pinned.peak_bytes > emulator.pinned.held_bytes == 0


def test_a_copy_arrives_only_for_those_who_wait():
    cupy = make_cupy(Device())
    array, arrival = cupy.asarray(np.arange(4)), cupy.cuda.get_current_stream().record()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert (array.get() != np.arange(4)).all()
        stream.wait_event(arrival)
        assert (array.get() == np.arange(4)).all()


def without(module, statement):
    """A copy of `module` in which `statement` does nothing."""
    source, namespace = inspect.getsource(module), {"__name__": module.__name__}
    assert source.count(statement) == 1
    exec(source.replace(statement, "pass"), namespace)
    return SimpleNamespace(**namespace)


def read_in_chunks(module):
    parts = [chunk.bits.array.copy() for chunk in module.device_chunks(VALUES, CHUNK_BYTES)]
    np.testing.assert_array_equal(runtime.cupy.concatenate(parts).get().view(VALUES.dtype), VALUES)


def stream_pages(module):
    stored = VALUES.reshape(7, 1, 3000, 1)
    outlines = [Page(np.empty((1, 0, 1)), None, 3000, 0)] * len(stored)
    with open_backend("cuda", None, 10**9) as backend:

        def exp(values):
            return backend.linker(Link.EXP, (1, len(values)))(values[None])[0]

        expected = backend.download(exp(backend.upload(VALUES.ravel())))
        found = [exp(page.tiles.ravel()) for page in module.stream_pages(iter(stored), outlines, None)]
        np.testing.assert_array_equal(backend.download(backend.xp.concatenate(found)), expected)


def fail_between_two_copies(module):
    outlines = [Page(np.empty((1, 0, 1)), np.empty((3, 0)), 10, 0)]

    class Failing(np.ndarray):
        def __getitem__(self, lines):
            if lines.start:
                raise OSError
            return np.asarray(self)[lines]

    with pytest.raises(OSError, match=r"^$"):
        next(module.stream_pages(iter([np.ones((3, 10)).view(Failing)]), outlines, np.array([0, 2])))
    runtime.synchronize()


@pytest.mark.parametrize(
    ("module", "wait", "run", "fault"),
    [
        (chunks, "copies[index - 2].synchronize()", read_in_chunks, "host memory changed"),
        (chunks, "copies[-1].synchronize()", read_in_chunks, "host memory changed"),
        (paging, "copies.wait_event(is_free)", stream_pages, "does not wait for a kernel"),
        (paging, "work.wait_event(copies.record())", stream_pages, "Arrays are not equal"),
        (paging, "copies.synchronize()", fail_between_two_copies, "freed while another stream"),
    ],
)
def test_a_removed_wait_is_caught(emulator, module, wait, run, fault):
    run(module)
    with pytest.raises((DeviceFault, AssertionError), match=fault):
        run(without(module, wait))
