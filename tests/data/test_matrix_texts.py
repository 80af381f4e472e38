"""A model reads the texts of a DMatrix as in its fit, whatever they look like in one batch."""

import numpy as np
import pandas as pd
import pytest

import gpuboost

PARAMS = {"device": "cpu", "min_child_weight": 0, "max_depth": 12}
STRAY = [*map(str, range(100, 140)), "PC 17599"]
AMBIGUOUS = ["03/04/2024", "05/06/2024", "13/06/2024"]


@pytest.mark.parametrize(
    "texts",
    [STRAY, AMBIGUOUS, ["true", "false", "NA"], ["7", "07"], [*STRAY[:-1], "-"], ["2024-01-05", "?"]],
)
def test_categories_stay_categories(texts):
    X, y = pd.DataFrame({"x": texts}), np.arange(len(texts)) ** 2.0
    booster = gpuboost.train(PARAMS, gpuboost.DMatrix(X.astype("category"), y), 20)
    expected = booster.inplace_predict(X.astype("category"))
    for table in (X, X.to_numpy()):
        matrix = gpuboost.DMatrix(table, y, feature_names=["x"])
        np.testing.assert_array_equal(booster.predict(matrix), expected)
        np.testing.assert_array_equal(booster.predict(matrix.slice([len(y) - 1, 0])), expected[[-1, 0]])
    np.testing.assert_array_equal(booster.predict(gpuboost.DMatrix(X[-1:])), expected[-1:])


@pytest.mark.parametrize("texts", [STRAY, AMBIGUOUS])
def test_a_doubt_starts_no_fit(texts, tmp_path):
    matrix = gpuboost.DMatrix(pd.DataFrame({"x": texts}), np.arange(len(texts)))
    for use in (
        lambda: gpuboost.train(PARAMS, matrix),
        lambda: gpuboost.train(PARAMS, matrix.slice([0, 1])),
        lambda: gpuboost.cv(PARAMS, matrix),
        lambda: matrix.save_binary(tmp_path / "matrix"),
    ):
        with pytest.raises(ValueError, match=r"Column 'x'.*categorical type"):
            use()
