"""A small model of every family, for tests that hold for all of them."""

import numpy as np
import pytest

import gpuboost
from tests.helpers.support import assert_same_model

_SIZES = {
    "XGB": {"n_estimators": 3, "max_depth": 3},
    "DecisionTree": {"max_depth": 5},
    "RandomForest": {"n_estimators": 3, "max_depth": 5},
    "AdaBoost": {"n_estimators": 3},
    "GradientBoosting": {"n_estimators": 3},
    "ClusteredXGB": {"n_estimators": 2, "n_clusters": 1, "max_features": 1.0, "voting": "soft"},
}
FAMILIES = list(_SIZES)
REGRESSION_FAMILIES = [family for family in FAMILIES if hasattr(gpuboost, f"{family}Regressor")]
CART_FAMILIES = [family for family in FAMILIES if "XGB" not in family]
every_family = pytest.mark.parametrize("family", FAMILIES)
every_regressor = pytest.mark.parametrize("family", REGRESSION_FAMILIES)


def classifier(family, **params):
    if family == "ClusteredXGB":
        params = {"estimator": classifier("XGB")} | params
    return getattr(gpuboost, f"{family}Classifier")(**_SIZES[family] | {"random_state": 0} | params)


def regressor(family, **params):
    return getattr(gpuboost, f"{family}Regressor")(**_SIZES[family] | {"random_state": 0} | params)


def assert_same_fit(first, second):
    pairs = [(first, second)]
    if isinstance(first, gpuboost.ClusteredXGBClassifier):
        np.testing.assert_array_equal(first.validation_scores_, second.validation_scores_)
        pairs = zip(first.estimators_, second.estimators_, strict=True)
    for pair in pairs:
        assert_same_model(*pair)
