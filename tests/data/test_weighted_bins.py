"""Bins follow the weights."""

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from tests.helpers.batches import Batches
from tests.helpers.support import make_table


def narrow_wave(n_rows):
    """Nearly all weight lies where y varies fast."""
    x = np.random.default_rng(0).random(n_rows)
    is_heavy = x < 0.01
    return x[:, None], np.sin(6000 * x) * is_heavy, np.where(is_heavy, 1, 1e-5)


def error(predictions, y, weights):
    return np.sqrt(np.average((predictions - y) ** 2, weights=weights))


@pytest.mark.parametrize("n_rows", [20_000, 60_000])
def test_every_kind_of_matrix_resolves_the_heavy_rows(n_rows):
    X, y, weights = narrow_wave(n_rows)
    reweighted = gb.DMatrix(X, y)
    gb.train({}, reweighted, 1)
    reweighted.set_weight(weights)
    matrices = [
        reweighted,
        gb.DMatrix(sparse.csr_array(X), y, weight=weights),
        gb.QuantileDMatrix(Batches([999], X, label=y, weight=weights)),
    ]
    first, *others = (gb.train({}, matrix, 30).inplace_predict(X) for matrix in matrices)
    assert error(first, y, weights) < 0.2
    np.testing.assert_array_equal(others, [first, first])
    assert gb.cv({}, reweighted, 30)["train-rmse-mean"].iloc[-1] < 0.2


def test_cart_bins_resolve_the_heavy_rows():
    X, _, weights = narrow_wave(60_000)
    y = X[:, 0] > 0.0052
    stump = gb.DecisionTreeRegressor(max_depth=1).fit(X, y, weights)
    assert stump.tree_.threshold[0] == pytest.approx(0.0052, abs=1e-4)


def test_a_whole_weight_cuts_as_repeated_rows_do(device):
    X, y = make_table(300, 3)
    counts = np.where(X[:, 0] > 1, 9, np.arange(300) % 3)
    model = gb.XGBRegressor(n_estimators=2, max_depth=3, max_bin=16)
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X)
    np.testing.assert_allclose(model.fit(X, y, counts).predict(X), expected, atol=1e-5)
