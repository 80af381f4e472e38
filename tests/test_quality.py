"""Held-out quality beside XGBoost's, at equal settings."""

import numpy as np
import pytest
import xgboost
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import RepeatedKFold

import gpuboost
from tests.helpers.support import make_table, real_table


def both(kind, **params):
    return getattr(gpuboost, kind)(**params), getattr(xgboost, kind)(n_jobs=1, **params)


@pytest.mark.parametrize(
    ("name", "n_repeats"),
    [("flights", 1), ("diamonds", 2), ("breast_cancer", 40), ("digits", 8), ("diabetes", 10)],
)
def test_real_tables(hardware, name, n_repeats):
    X, y = real_table(name)
    is_regression = y.dtype.kind == "f"
    losses = np.zeros(2)
    for train, test in RepeatedKFold(n_splits=3, n_repeats=n_repeats, random_state=0).split(X):
        for index, model in enumerate(
            both("XGBRegressor" if is_regression else "XGBClassifier", n_estimators=50)
        ):
            model.fit(X[train], y[train])
            if is_regression:
                losses[index] += root_mean_squared_error(y[test], model.predict(X[test]))
            else:
                losses[index] += log_loss(y[test], model.predict_proba(X[test]))
    print(f"{name}: {losses[0] / losses[1]:.4f} of XGBoost's loss")
    assert losses[0] < 1.01 * losses[1]


@pytest.mark.parametrize("case", ["three huge labels", "all labels huge", "five huge weights"])
@pytest.mark.parametrize(
    ("n_rows", "n_repeats"),
    [(200, 40), (2000, 20), (200_000, 2), pytest.param(200_000, 60, marks=pytest.mark.slow)],
)
def test_extreme_scales(hardware, case, n_rows, n_repeats):
    """The median error against the true function, which the ordinary rows follow."""
    errors = np.zeros((n_repeats, 2))
    for seed in range(n_repeats):
        random = np.random.default_rng(seed)
        X = random.standard_normal((n_rows + 5000, 5))
        if n_repeats < 10:
            # Which rows share a bin with an outlier moves the error twofold either way, in both libraries.
            # Few repeats cannot average that out, so both get the same bins.
            X = np.round(X * 25).clip(-100, 100) / 25
        truth = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
        y, weights, unit = truth[:n_rows] + 0.3 * random.standard_normal(n_rows), np.ones(n_rows), 1
        if case == "three huge labels":
            y[:3] = 1e6
        elif case == "all labels huge":
            unit = 1e12
        else:
            weights[:5] = 1e7
        for index, model in enumerate(both("XGBRegressor", n_estimators=60)):
            predictions = model.fit(X[:n_rows], y * unit, sample_weight=weights).predict(X[n_rows:])
            assert np.isfinite(predictions).all()
            errors[seed, index] = np.median(abs(predictions / unit - truth[n_rows:]))
    ratio = np.exp(np.log(errors[:, 0] / errors[:, 1]).mean())
    print(f"{case}, {n_rows} rows: {ratio:.3f} of XGBoost's error")
    assert ratio < 1.1


def test_small_labels_are_fitted_as_large_ones_are(device):
    X, y = make_table(300)
    large, small = (
        gpuboost.XGBRegressor(n_estimators=5).fit(X, y * unit).predict(X) for unit in (1, 2.0**-30)
    )
    np.testing.assert_allclose(small * 2**30, large, atol=1e-3)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"gamma": 1, "min_child_weight": 5, "reg_lambda": 4},
        {"reg_alpha": 0.7, "learning_rate": 0.6},
        {"max_delta_step": 0.8, "reg_alpha": 0.2},
        {"base_score": 0.3},
        {"scale_pos_weight": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_parameters_mean_what_they_do_in_xgboost(n_classes, params):
    X, y = make_table(400, 4, n_classes, missing=0.1)
    X, weights = np.round(X * 8), np.random.default_rng(0).uniform(0.5, 2, 400)
    if "scale_pos_weight" in params and n_classes != 2:
        params = {"base_score": [0.1, -0.2, 0.4] if n_classes else -0.2}
    models = both("XGBClassifier" if n_classes else "XGBRegressor", n_estimators=5, max_depth=3, **params)
    ours, theirs = (model.fit(X, y, sample_weight=weights).predict(X, output_margin=True) for model in models)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
