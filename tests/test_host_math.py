"""NumPy gives the bits of the backends' own functions."""

import numpy as np

from gpuboost.backends.host_math import host_exp, host_log


def test_log_and_exp_have_the_bits_of_the_backend(backend):
    exponents = np.append(np.random.default_rng(0).uniform(-700, 700, 9000), [0, -1e9, 1e9, 1e-9, np.inf])
    powers = host_exp(exponents)
    assert powers.tobytes() == backend.download(backend.exp(backend.upload(exponents))).tobytes()
    assert host_log(powers).tobytes() == backend.download(backend.log(backend.upload(powers))).tobytes()
    np.testing.assert_allclose(host_log(powers), exponents.clip(-700, 700), atol=1e-9)
