"""NumPy gives the bits of the backends' own functions."""

import numpy as np
import pytest

import gpuboost
from gpuboost.backends.arithmetic import host_exp, host_log
from gpuboost.backends.cpu import CpuBackend
from gpuboost.backends.objectives import Link
from tests.helpers.objectives import LABELS, OBJECTIVES, objective_case
from tests.helpers.support import make_table


def test_log_and_exp_have_the_bits_of_the_backend(backend):
    exponents = np.append(np.random.default_rng(0).uniform(-700, 700, 9000), [0, -1e9, 1e9, 1e-9, np.inf])
    powers = host_exp(exponents)
    exp = backend.linker(Link.EXP, (1, len(exponents)))
    assert powers.tobytes() == backend.download(exp(backend.upload(exponents[None]))).tobytes()
    assert host_log(powers).tobytes() == backend.download(backend.log(backend.upload(powers))).tobytes()
    np.testing.assert_allclose(host_log(powers), exponents.clip(-700, 700), atol=1e-9)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_fit_on_a_gpu_never_opens_the_cpu_backend(emulator, monkeypatch, name):
    monkeypatch.setattr(CpuBackend, "__init__", lambda *_: pytest.fail("Numba would compile its loops"))
    (params, kind, _), (X, y) = objective_case(name), make_table(50, 2)
    matrix = gpuboost.DMatrix(X, LABELS[kind](y))
    booster = gpuboost.train(params | {"max_depth": 1}, matrix, 1, [(matrix, "all")], verbose_eval=False)
    assert booster.num_boosted_rounds() == 1
