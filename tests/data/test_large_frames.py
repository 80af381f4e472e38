"""A large frame is read in blocks of rows, and never copied whole."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gpuboost
from gpuboost.backends import arrays
from gpuboost.data import table
from tests.helpers.families import assert_same_fit, classifier, every_family
from tests.helpers.support import make_table

X, Y = make_table(700, 3, n_classes=3, missing=0.1)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
    city=np.array(["Lima", "Oslo"])[Y % 2], n=np.arange(700)
)


@pytest.fixture
def as_if_large(monkeypatch):
    def switch():
        monkeypatch.setattr(table, "_CELLS_WORTH_COLUMNS", 0)
        monkeypatch.setattr(arrays, "_BLOCK_CELLS", 0)
        monkeypatch.setattr(arrays, "_BLOCK_ROWS", 300)

    return switch


@every_family
def test_blocks_give_the_same_model_and_predictions(device, as_if_large, family):
    def results():
        model = classifier(family).fit(FRAME, Y)
        return model, model.predict_proba(FRAME), getattr(model, "apply", model.predict)(FRAME)

    expected, *predictions = results()
    as_if_large()
    model, *found = results()
    assert_same_fit(model, expected)
    np.testing.assert_equal(found, predictions)


@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "exact"},
        {"tree_method": "approx"},
        {"booster": "dart", "rate_drop": 0.5},
        {"booster": "gblinear"},
    ],
    ids=str,
)
def test_other_boosters_take_blocks_too(as_if_large, params):
    frame, weights = FRAME.drop(columns="city"), np.arange(700) % 5

    def results():
        model = gpuboost.XGBRegressor(n_estimators=2, **params)
        model.fit(frame, Y, eval_set=[(frame[::2], Y[::2])], verbose=False)
        matrix = gpuboost.QuantileDMatrix(frame, Y, weight=weights)
        booster = gpuboost.train(params, matrix, 2, xgb_model=model)
        return model.evals_result(), booster.predict(matrix, pred_contribs=True), model.predict(frame)

    expected = results()
    as_if_large()
    np.testing.assert_equal(results(), expected)


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_fit_and_predict_make_no_float64_copy(library):
    X, y = make_table(100_000, 40)
    frame = library.DataFrame(
        {f"x{index}": column.copy() for index, column in enumerate(X.T)} | {"n": np.arange(len(X))}
    )
    model = gpuboost.XGBRegressor(n_estimators=1, max_depth=2, n_jobs=1).fit(frame[:5000], y[:5000])
    tracemalloc.start()
    try:
        model.fit(frame, y).predict(frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.8 * X.nbytes
