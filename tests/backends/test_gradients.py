"""Gradients and links are right, and the same on both backends to the last bit."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from gpuboost.backends.layout import Loss, Targets
from tests.helpers import reference
from tests.helpers.support import on_both

N_ROWS = 5000
LOSSES = [
    (Loss.SQUARED_ERROR, "regression", 1),
    (Loss.LOGISTIC, "binary", 1),
    (Loss.SOFTMAX, "multiclass", 4),
]


def random_scores(n_outputs):
    random = np.random.default_rng(0)
    return random.standard_normal((n_outputs, N_ROWS)) * random.choice([0, 1e-8, 1, 5, 40, 900], N_ROWS)


@pytest.mark.parametrize(("loss", "kind", "n_outputs"), LOSSES)
def test_gradients(cuda, loss, kind, n_outputs):
    random = np.random.default_rng(1)
    scores, y = random_scores(n_outputs), random.integers(max(n_outputs, 2), size=N_ROWS)
    weights = random.random(N_ROWS)

    def compute(backend):
        stats = backend.zeros((n_outputs, N_ROWS, 2), np.float32)
        backend.compute_gradients(loss, Targets(*map(backend.upload, [y * 1.0, weights, scores])), stats)
        return stats

    expected = np.stack(reference.derivatives(scores.T, y, kind)).T * weights[:, None]
    np.testing.assert_allclose(on_both(compute), expected, rtol=1e-6, atol=1e-12)


def test_logistic_probabilities(cuda):
    scores = random_scores(1)
    found = on_both(lambda backend: backend.probabilities(Loss.LOGISTIC, backend.upload(scores)))
    np.testing.assert_allclose(found, expit(scores.T * [-1, 1]), rtol=1e-12, atol=1e-300)


def test_softmax_probabilities(cuda):
    scores = random_scores(5)
    found = on_both(lambda backend: backend.probabilities(Loss.SOFTMAX, backend.upload(scores)))
    np.testing.assert_allclose(found, softmax(scores.T, axis=1), rtol=1e-12, atol=1e-300)


def test_log(cuda):
    values = np.r_[np.geomspace(1e-300, 1e300, N_ROWS), np.linspace(0.5, 2, N_ROWS), 1 - 1e-16, 1]
    np.testing.assert_allclose(
        on_both(lambda backend: backend.log(backend.upload(values))), np.log(values), rtol=1e-12
    )
