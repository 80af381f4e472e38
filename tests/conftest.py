"""A test that asks for `device` runs on the CPU, on the emulator, and on a real GPU if there is one."""

import zlib

import pytest
import xgboost
from packaging.version import Version

from gpuboost.backends import open_backend
from gpuboost.backends.devices import cuda_obstacle
from tests.emulator import Device, emulating
from tests.support import SMALL_LAUNCHES

REAL_GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@pytest.fixture(autouse=True)
def _on_the_cpu_unless_asked(monkeypatch):
    monkeypatch.setenv("GPUBOOST_DEVICE", "cpu")


@pytest.fixture(autouse=True, scope="session")
def _without_older_xgboost():
    """gpuboost follows XGBoost 3.5, which Python 3.11 cannot install. A test that uses another is skipped."""
    with pytest.MonkeyPatch.context() as patched:
        if Version(xgboost.__version__) < Version("3.5"):
            for kind in (xgboost.Booster, xgboost.DMatrix, xgboost.QuantileDMatrix):
                patched.setattr(kind, "__init__", lambda *_, **__: pytest.skip("needs XGBoost 3.5"))
        yield


@pytest.fixture
def emulator(request, monkeypatch):
    """An emulated GPU, which `device="auto"` now means."""
    monkeypatch.setenv("GPUBOOST_DEVICE", "cuda")
    gpu = Device(seed=zlib.crc32(request.node.name.encode()))
    with emulating(gpu, **SMALL_LAUNCHES):
        yield gpu


def _use(request, monkeypatch):
    if request.param == "emulator":
        request.getfixturevalue("emulator")
    elif request.param == "gpu":
        if obstacle := cuda_obstacle(None):
            pytest.skip(obstacle)
        monkeypatch.setenv("GPUBOOST_DEVICE", "cuda")
    return request.param


@pytest.fixture(params=["cpu", "emulator", REAL_GPU])
def device(request, monkeypatch):
    return _use(request, monkeypatch)


@pytest.fixture(params=["emulator", REAL_GPU])
def cuda(request, monkeypatch):
    return _use(request, monkeypatch)


@pytest.fixture(params=["cpu", REAL_GPU])
def hardware(request, monkeypatch):
    """For tests too large to emulate."""
    return _use(request, monkeypatch)


@pytest.fixture
def backend(device):
    with open_backend("auto", None, n_cells=10**9) as opened:
        yield opened


@pytest.fixture
def cupy(cuda):
    from gpuboost.backends.cuda import runtime

    return runtime.cupy
