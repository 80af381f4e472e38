"""Training that is continued on categories that the model has not seen."""

import numpy as np
import pandas as pd
import pytest
import xgboost

import gpuboost as gb
from tests.helpers.batches import Batches

Y = np.tile([0.0, 1.0], 20)


def frame(values, dtype="category"):
    return pd.DataFrame({"x": 0.0, "kind": pd.Series(values * 20, dtype=dtype)})


@pytest.mark.parametrize(
    ("first", "later", "dtype"),
    [
        (["m", "n"], ["d", "c"], "str"),
        (["m", "n"], ["d", "c"], "category"),
        (["1", "n"], [7, 8], "int64"),
        ([5, 6], [1, 2], "int64"),
        ([5, 6], ["1", "2"], "str"),
    ],
)
@pytest.mark.parametrize("interface", ["estimator", "matrix", "batches"])
def test_boosting_learns_them_and_its_earlier_trees_stay(interface, first, later, dtype, tmp_path):
    earlier = gb.XGBRegressor(n_estimators=3).fit(frame(first), Y)
    new = frame(later, dtype)[["kind", "x"]]
    if interface == "estimator":
        booster = gb.XGBRegressor(n_estimators=30).fit(new, 10 * Y, xgb_model=earlier).get_booster()
    else:
        matrix = (
            gb.DMatrix(new, 10 * Y) if interface == "matrix" else gb.DMatrix(Batches([9], new, label=10 * Y))
        )
        booster = gb.train({}, matrix, 30, xgb_model=earlier)
    booster.save_model(tmp_path / "model.json")
    for model in (booster, gb.Booster(model_file=tmp_path / "model.json")):
        np.testing.assert_allclose(model.inplace_predict(new), 10 * Y, atol=0.01)
    np.testing.assert_array_equal(booster[:3].inplace_predict(frame(first)), earlier.predict(frame(first)))
    gaps = frame([None, None], "str")
    np.testing.assert_array_equal(booster[:3].inplace_predict(new), earlier.predict(gaps))
    if dtype == "category":
        theirs = xgboost.Booster(model_file=tmp_path / "model.json")
        np.testing.assert_allclose(theirs.inplace_predict(frame(later)), 10 * Y, atol=0.01)


@pytest.mark.parametrize("missing_like", [0, 1])
def test_earlier_trees_send_them_with_the_missing_values(device, missing_like):
    y = np.tile([0, 1, missing_like], 20)
    earlier = gb.XGBRegressor(n_estimators=1).fit(frame(["a", "b", None]), y)
    new = frame(["c", "d"])
    model = gb.XGBRegressor(n_estimators=1).fit(new, Y, xgb_model=earlier)
    np.testing.assert_array_equal(model.predict(new, iteration_range=(0, 1)), earlier.predict(new))


@pytest.mark.parametrize("kind", [gb.RandomForestRegressor, gb.GradientBoostingRegressor])
@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray])
def test_a_warm_start_learns_them(kind, container):
    model = kind(n_estimators=1, warm_start=True).fit(container(frame(["m", "n"])), Y)
    new = container(frame(["d", "c"]))
    np.testing.assert_allclose(
        model.set_params(n_estimators=60).fit(new, 10 * Y).predict(new), 10 * Y, atol=0.2
    )
