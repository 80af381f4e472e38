"""Fitted models of every kind, and the comparison of a model with its copy.

`python -m tests.helpers.saved` writes the fixtures of the current format version. It never replaces one.
"""

import pickle
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

import gpuboost
from gpuboost import saving
from gpuboost.io.archive import VERSION
from gpuboost.training.cart.losses import BoostingLoss
from tests.helpers.families import FAMILIES, REGRESSION_FAMILIES, classifier, regressor

FIXTURES = Path(__file__).parents[1] / "fixtures"


def frame(n_rows=60):
    """Columns of each kind, by arithmetic alone, so that they are the same in every version of NumPy."""
    rows = np.arange(n_rows)
    return pd.DataFrame(
        {
            "size": np.where(rows % 7 == 0, np.nan, rows * 37 % 101 / 8 - 6),
            "城市": np.array(["Oslo", "北京", 'a "b"', "Lima", "Bern"])[rows * 3 % 5],
            "grade": pd.Categorical(np.array([30, 7, 9])[rows // 2 % 3]),
            "day": np.datetime64("2024-01-01", "s") + (rows * 13 % 29).astype("m8[D]"),
            "id": 2**60 + rows * 11 % 17,
        }
    )


def values_of(X):
    parts = [X["size"].fillna(9) / 4, 2 * (X["城市"] == "北京"), X["grade"] == 9, X["day"].dt.day > 15]
    return sum(part.to_numpy(float) for part in parts) + (X["id"].to_numpy() % 32 > 8)


def labels_of(X):
    return np.array(["low", "mid", "top"])[np.digitize(values_of(X), [1, 2.5])]


def _xgb(kind, **params):
    return getattr(gpuboost, kind)(n_estimators=3, max_depth=2, **params)


def _stopped_early(X, y):
    model = gpuboost.XGBRegressor(max_depth=2, learning_rate=1.5, early_stopping_rounds=2)
    return model.fit(X[:40], y[:40], eval_set=[(X[40:], y[40:])], verbose=False)


_SMALL = {"DecisionTree": {"max_depth": 3}, "RandomForest": {"max_depth": 2}}
_MAKERS = {
    **{
        f"{family}Classifier": lambda X, y, f=family: classifier(f, **_SMALL.get(f, {})).fit(X, labels_of(X))
        for family in FAMILIES
    },
    **{
        f"{family}Regressor": lambda X, y, f=family: regressor(f, **_SMALL.get(f, {})).fit(X, y)
        for family in REGRESSION_FAMILIES
    },
    "out_of_bag": lambda X, y: regressor("RandomForest", n_estimators=20, max_depth=1, oob_score=True).fit(
        X, np.c_[y, -y], np.minimum(np.arange(len(y)), 2)
    ),
    "two_targets": lambda X, y: classifier("DecisionTree", max_depth=2).fit(X, np.c_[y > 1, y // 2]),
    "subsampled": lambda X, y: classifier("GradientBoosting", loss="exponential", subsample=0.6).fit(
        X, y > 2
    ),
    "stopped_early": _stopped_early,
    "ranker": lambda X, y: _xgb("XGBRanker").fit(X, np.digitize(y, [1, 2]), group=[20] * 3),
    "xgb_forest": lambda X, y: _xgb("XGBRFClassifier").fit(X, labels_of(X)),
    "dart": lambda X, y: _xgb("XGBRegressor", booster="dart", rate_drop=0.5, one_drop=1).fit(X, y),
    "linear": lambda X, y: _xgb("XGBClassifier", booster="gblinear", verbosity=0).fit(
        X[["size"]], labels_of(X)
    ),
    "Booster": lambda X, y: gpuboost.train(
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8], "max_depth": 2},
        gpuboost.DMatrix(X, y),
        2,
    ),
}
KINDS = list(_MAKERS)


@cache
def fitted(kind):
    """Shared among tests, which must not change it."""
    return _MAKERS[kind](frame(), values_of(frame()))


def outputs_of(model):
    """What a model says of the frame, as floats."""
    if isinstance(model, gpuboost.Booster):
        return model.predict(gpuboost.DMatrix(frame()[model.feature_names]))
    predict = getattr(model, "predict_proba", model.predict)
    found = predict(frame()[model.feature_names_in_])
    return np.hstack(found) if isinstance(found, list) else found


def assert_same(first, second, path="model"):
    """In type and in every bit, down through attributes and containers."""
    assert type(first) is type(second), path
    if isinstance(first, gpuboost.Booster):
        assert_same(first.model, second.model, path)
    elif isinstance(first, BaseEstimator) or is_dataclass(first):
        on_demand = (
            {"_members", "_structure", "objective"} if is_dataclass(first) else {"_members", "_structure"}
        )
        assert_same(
            *({k: v for k, v in vars(each).items() if k not in on_demand} for each in (first, second)), path
        )
    elif isinstance(first, dict):
        assert first.keys() == second.keys(), path
        for key in first:
            assert_same(first[key], second[key], f"{path}.{key}")
    elif isinstance(first, list | tuple):
        for index, pair in enumerate(zip(first, second, strict=True)):
            assert_same(*pair, f"{path}[{index}]")
    elif not isinstance(first, BoostingLoss):  # its numbers are those of the last round
        np.testing.assert_array_equal(first, second, err_msg=path, strict=True)


def pickled_kinds():
    """The classes whose modules a pickle may name."""
    return [*saving._MODELS.values(), *saving._CALLBACKS.values(), saving.Unsaved]


def write_fixtures():
    folder = FIXTURES / f"format{VERSION}"
    folder.mkdir(parents=True)
    for kind in KINDS:
        gpuboost.save(fitted(kind), folder / f"{kind}.gpuboost")
    np.savez(folder / "outputs.npz", **{kind: outputs_of(fitted(kind)) for kind in KINDS})
    (folder / "models.pickle").write_bytes(pickle.dumps({kind: fitted(kind) for kind in KINDS}, protocol=4))
    (folder / "classes.pickle").write_bytes(pickle.dumps(pickled_kinds(), protocol=4))
    fitted("XGBClassifier").save_model(folder / "XGBClassifier.ubj")


if __name__ == "__main__":
    write_fixtures()
