"""Choosing a device, and living in other people's processes."""

import os
import pickle
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from gpuboost import XGBClassifier, __main__
from gpuboost.backends import DeviceMemoryError, DeviceUnavailableError, devices
from gpuboost.backends.cpu.runtime import threads
from gpuboost.backends.cuda import backend as cuda_backend
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.backend import CudaBackend
from tests.helpers.families import FAMILIES, classifier, every_family
from tests.helpers.support import make_table, run_python

X, Y = make_table(100, 3, n_classes=2)

FIT_IN_A_NEW_PROCESS = """
import sys, numpy as np, gpuboost
X = np.random.default_rng(0).random((9000, 4))
def fit(**params):
    return gpuboost.XGBRegressor(n_estimators=3, **params).fit(X, X[:, 0])
"""


@pytest.fixture
def driver(monkeypatch):
    """Sets the version of the driver that gpuboost finds, and makes `auto` mean what it does by default."""
    monkeypatch.delenv("GPUBOOST_DEVICE")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices._lasting_obstacle.cache_clear()
    devices._warn_once.cache_clear()
    yield lambda version: monkeypatch.setattr(devices, "driver_version", lambda: version)
    devices._lasting_obstacle.cache_clear()


def test_device_tells_where_the_fit_ran(device):
    assert XGBClassifier(n_estimators=1).fit(X, Y).device_ == ("cpu" if device == "cpu" else "cuda:0")


def test_auto_trains_on_a_gpu_but_keeps_a_few_host_rows_off_it(emulator, monkeypatch):
    monkeypatch.delenv("GPUBOOST_DEVICE")
    model = XGBClassifier(n_estimators=1, max_depth=1).fit(*make_table(1000, 33, n_classes=2))
    n_launches = emulator.launches.total()
    model.predict(np.zeros((100, 33)))
    assert (model.device_, emulator.launches.total()) == ("cuda:0", n_launches)


@every_family
@pytest.mark.parametrize("holder", [np.asarray, pd.DataFrame, csr_array], ids=["array", "frame", "sparse"])
def test_auto_keeps_a_tiny_table_on_the_cpu(emulator, monkeypatch, family, holder):
    monkeypatch.delenv("GPUBOOST_DEVICE")
    table = holder(np.diag(X[:, 0]) if holder is csr_array else X)
    classifier(family, device="cpu").fit(table, Y)
    assert classifier(family).fit(table, Y).device_ == "cpu"
    assert not emulator.launches


@every_family
def test_auto_leaves_a_tiny_table_on_the_gpu_that_holds_it(emulator, monkeypatch, family):
    monkeypatch.delenv("GPUBOOST_DEVICE")
    classifier(family, device="cpu").fit(X, Y)
    assert classifier(family).fit(runtime.as_cupy(X), Y).device_ == "cuda:0"


def test_auto_trains_a_linear_model_on_one_device_whatever_its_size(emulator, monkeypatch):
    monkeypatch.delenv("GPUBOOST_DEVICE")
    XGBClassifier(n_estimators=1, device="cpu").fit(X, Y)
    assert XGBClassifier(n_estimators=1, booster="gblinear").fit(X, Y).device_ == "cuda:0"


def test_a_new_process_fits_a_tiny_table_without_cupy():
    """tests/test_without_numba.py has one whose loops are not on disk."""
    for family in ("XGB", "RandomForest"):
        classifier(family, device="cpu").fit(X, Y)
    code = """
import sys
from gpuboost.backends import devices
from tests.helpers.families import classifier
from tests.helpers.support import make_table
devices.driver_version = lambda: (13, 0)
for family in ("XGB", "RandomForest"):
    print(classifier(family).fit(*make_table(100, 3, n_classes=2)).device_, "cupy" in sys.modules)
"""
    assert run_python(code, env=os.environ | {"GPUBOOST_DEVICE": "auto"}) == "cpu False\n" * 2


def test_a_gpu_that_does_not_exist(emulator):
    with pytest.raises(DeviceUnavailableError, match=r"'cuda:1'.*only 1 GPU"):
        XGBClassifier(device="cuda:1").fit(X, Y)


@pytest.mark.filterwarnings("error")
def test_without_a_driver_auto_is_quietly_the_cpu(driver):
    driver(None)
    assert XGBClassifier(n_estimators=1).fit(X, Y).device_ == "cpu"
    with pytest.raises(DeviceUnavailableError, match="no NVIDIA driver"):
        XGBClassifier(device="cuda").fit(X, Y)


@pytest.mark.parametrize(
    ("version", "advice"),
    [((11, 8), "Update it"), ((12, 4), "no device.*cupy-cuda12x"), ((13, 1), "cupy-cuda13x")],
)
def test_an_unusable_gpu_warns_once(driver, monkeypatch, version, advice):
    large = make_table(20_000, 3, n_classes=2)
    driver(version)
    monkeypatch.setattr(runtime, "current_device", mock.Mock(side_effect=RuntimeError("no device")))
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert {XGBClassifier(n_estimators=1).fit(*large).device_ for _ in range(2)} == {"cpu"}
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(DeviceUnavailableError, match=advice):
        XGBClassifier(device="cuda").fit(X, Y)


@pytest.mark.parametrize(
    "error", [DeviceMemoryError(), RuntimeError("cudaErrorMemoryAllocation: out of memory")], ids=repr
)
def test_a_gpu_that_was_full_is_used_once_it_has_room(emulator, monkeypatch, error):
    with monkeypatch.context() as patched:
        patched.setattr(cuda_backend, "check_device", mock.Mock(side_effect=error))
        with pytest.raises(DeviceUnavailableError, match="the GPU is full"):
            XGBClassifier().fit(X, Y)
    assert XGBClassifier(n_estimators=1).fit(X, Y).device_ == "cuda:0"


@pytest.mark.parametrize("version", ["9.6.0", "13.6.0", "14.0.1", "14.2.0", "14.10.0", "15.0.0a1"])
def test_an_old_cupy_is_refused(emulator, monkeypatch, version):
    monkeypatch.setattr(runtime.cupy, "__version__", version)
    advice = f'CuPy {version} is too old. Run: pip install "cupy-cuda13x[ctk]" --upgrade'
    assert devices.cuda_obstacle(None) == (advice if version in ("9.6.0", "13.6.0", "14.0.1") else None)


def test_a_cupy_that_raises_at_import(tmp_path):
    (tmp_path / "cupy.py").write_text("raise OSError('libnvrtc is missing')")
    printed = run_python(
        FIT_IN_A_NEW_PROCESS + "sys.path.insert(0, sys.argv[1])\n"
        "gpuboost.backends.devices.driver_version = lambda: (12, 8)\n"
        "print(fit(device='auto').device_, gpuboost.backends.devices.cuda_obstacle(None))",
        tmp_path,
        env=os.environ | {"GPUBOOST_DEVICE": "auto"},
    )
    assert printed.startswith("cpu CuPy cannot be imported (OSError: libnvrtc is missing)")
    assert "cupy-cuda12x" in printed


def test_the_cpu_never_imports_cupy():
    assert (
        run_python(FIT_IN_A_NEW_PROCESS + "fit(device='cpu').predict(X); print('cupy' in sys.modules)")
        == "False\n"
    )


def test_models_fitted_on_a_gpu_predict_without_cupy(cuda, tmp_path):
    models = [classifier(family, device="cuda").fit(X, Y) for family in FAMILIES]
    (tmp_path / "models").write_bytes(pickle.dumps((models, X)))
    code = "import pickle, sys; sys.modules['cupy'] = None; ms, X = pickle.load(open(sys.argv[1], 'rb'))\n"
    printed = run_python(code + "for m in ms: print(m.predict_proba(X).tobytes().hex())", tmp_path / "models")
    assert printed.split() == [model.predict_proba(X).tobytes().hex() for model in models]


def test_a_child_forked_after_cuda_was_used_falls_back_to_the_cpu():
    code = """
import os, warnings
from tests.emulator import Device, emulating
with emulating(Device()) as cupy:
    parent = fit(max_depth=1).device_
    if os.fork() == 0:
        cupy.cuda.runtime.getDevice = None  # any call now fails, as it would
        warnings.simplefilter("ignore")
        print(parent, fit().device_, flush=True)
        os._exit(0)
    os.wait()
"""
    assert (
        run_python(FIT_IN_A_NEW_PROCESS + code, env=os.environ | {"GPUBOOST_DEVICE": "auto"})
        == "cuda:0 cpu\n"
    )


def test_fit_fork_and_fit_again():
    code = """
import multiprocessing
from tests.helpers.families import FAMILIES, classifier
def total(family):
    return classifier(family, n_jobs=2).fit(X, X[:, 0] > 0.5).predict_proba(X)[:, 1].sum()
expected = list(map(total, FAMILIES))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(total, FAMILIES) == expected)
"""
    assert run_python(FIT_IN_A_NEW_PROCESS + code) == "True\n"


@pytest.mark.parametrize(
    ("n_jobs", "limit", "expected"),
    [
        (None, "", 8),
        (-1, "", 8),
        (0, "", 8),
        (-2, "", 7),
        (-99, "", 1),
        (3, "", 3),
        (64, "", 8),
        (None, "2", 2),
        (4, "2", 4),
    ],
)
def test_thread_count(monkeypatch, n_jobs, limit, expected):
    monkeypatch.setattr(threads, "_usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert threads.count_threads(n_jobs) == expected


def test_the_report_says_why_there_is_no_gpu(driver, capsys):
    driver(None)
    assert __main__.main() == 0
    assert "not usable: no NVIDIA driver" in capsys.readouterr().out


def test_the_report_compares_the_backends(cuda, capsys):
    assert __main__.main() == 0
    assert "the same model, bit for bit" in capsys.readouterr().out


def test_the_report_fails_if_the_backends_differ(emulator, monkeypatch, capsys):
    monkeypatch.setattr(CudaBackend, "probabilities", lambda self, loss, scores: self.xp.zeros((2000, 2)))
    assert __main__.main() == 1
    assert "FAILED" in capsys.readouterr().out


def test_a_container_with_two_cpus_and_nowhere_to_write():
    code = """
import os, tempfile
from unittest import mock
from joblib.externals.loky.backend import context
mock.patch.object(os, "cpu_count", lambda: 64).start()
mock.patch.object(os, "sched_getaffinity", lambda _: set(range(64))).start()
mock.patch.object(context, "_cpu_count_cgroup", lambda _: 2).start()
mock.patch.object(tempfile, "TemporaryFile", side_effect=PermissionError).start()  # Numba's test of a folder
import numpy as np
from gpuboost.backends import open_backend
with open_backend("cpu", None, 10**9) as backend:
    print(backend.n_host_threads, backend.log(np.ones(1)))
"""
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    assert run_python(code, env=environment) == "2 [0.]\n"
