"""A GPU is trusted only once it has reproduced a fit of the CPU's."""

import shutil
import warnings
from unittest import mock

import numpy as np
import pytest

from gpuboost import XGBClassifier, __main__
from gpuboost.backends import DeviceUnavailableError, devices, known_answer, open_backend
from gpuboost.backends.cuda import runtime, source
from tests.emulator import Device, emulating
from tests.helpers.support import make_table

X, Y = make_table(100, 3, n_classes=2)

# Each runs without a fault, as a kernel that a real compiler or card gets wrong might.
WRONG_KERNELS = {
    "gradients": ("gradients.cu", "targets.labels[row]", "targets.labels[row ^ 1]"),
    "prediction": ("predict.cu", "trees.base_scores[", "1e-9 + trees.base_scores["),
}


@pytest.fixture
def check(monkeypatch):
    """Puts back what conftest.py takes out, and counts its calls."""
    monkeypatch.setenv("GPUBOOST_DEVICE", "auto")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(
        devices, "gives_known_answer", spy := mock.Mock(wraps=known_answer.gives_known_answer)
    )
    devices._warn_once.cache_clear()
    return spy


@pytest.fixture(params=WRONG_KERNELS)
def wrong_gpu(request, check, tmp_path, monkeypatch):
    name, right, wrong = WRONG_KERNELS[request.param]
    monkeypatch.setattr(source, "KERNEL_FOLDER", shutil.copytree(source.KERNEL_FOLDER, tmp_path / "kernels"))
    text = (source.KERNEL_FOLDER / name).read_text()
    assert right in text
    (source.KERNEL_FOLDER / name).write_text(text.replace(right, wrong))
    source.kernel_source.cache_clear()
    with emulating(gpu := Device()):
        yield gpu
    source.kernel_source.cache_clear()


def test_the_known_digest_is_that_of_every_backend(backend):
    digest = known_answer.digest_on(backend)
    assert digest == known_answer.KNOWN_DIGEST, f"{backend.name} gives {digest}. KNOWN_DIGEST is the CPU's."


def test_each_gpu_is_checked_once(check):
    with emulating(Device(n_gpus=2)):
        for name in ("auto", "cuda", "cuda:0", "cuda:1"):
            open_backend(name, None, 10**9)
            assert check.call_count == (2 if name == "cuda:1" else 1)
        with runtime.using_device(1):
            assert open_backend("auto", None, 10**9).name == "cuda:1"
    assert [call.args[0].name for call in check.call_args_list] == ["cuda:0", "cuda:1"]


def test_a_wrong_gpu_is_not_used(wrong_gpu, capsys):
    with warnings.catch_warnings(record=True, action="always") as caught:
        models = [XGBClassifier(n_estimators=1).fit(*make_table(20_000, 3, n_classes=2)) for _ in range(2)]
    n_launches = wrong_gpu.launches.total()
    assert [model.device_ for model in models] == ["cpu", "cpu"]
    assert [(each.filename, "known answer" in str(each.message)) for each in caught] == [(__file__, True)]
    with pytest.raises(DeviceUnavailableError, match=r"'cuda' cannot be used.*known answer"):
        XGBClassifier(device="cuda").fit(X, Y)

    assert __main__.main() == 1
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("known answer", "Emulated GPU", "FAILED"))
    assert wrong_gpu.launches.total() == n_launches


def test_a_wrong_gpu_does_not_predict(wrong_gpu):
    model = XGBClassifier(n_estimators=1, device="cpu").fit(X, Y)
    expected = model.predict_proba(X)
    with pytest.warns(RuntimeWarning, match="known answer"):
        np.testing.assert_array_equal(model.set_params(device="cuda").predict_proba(X), expected)


def test_the_check_is_short_and_compiles_only_what_a_usual_job_needs():
    def compiled_by(job):
        with emulating(gpu := Device()), mock.patch.object(runtime, "_module", wraps=runtime._module) as spy:
            job()
        return gpu, {call.args[0] for call in spy.call_args_list}

    def usual_job():
        X, y = make_table(300, 28, n_classes=2)
        model = XGBClassifier(n_estimators=1, max_depth=2, device="cuda")
        model.fit(X.astype(np.float32), y).predict(X.astype(np.float32))

    def check():
        with open_backend("cuda", None, 0) as backend:
            assert known_answer.gives_known_answer(backend)

    (usual, usual_sources), (gpu, sources) = map(compiled_by, (usual_job, check))
    assert sources <= usual_sources
    assert gpu.expressions <= usual.expressions
    assert gpu.counts["graph launches"] > 0
    assert gpu.counts["direct launches"] <= 60
    assert gpu.counts["syncs"] <= 12
    assert gpu.peak_bytes < 2**21
