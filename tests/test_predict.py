"""Prediction against a plain walk of the trees."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuboost import XGBClassifier, XGBRegressor
from gpuboost.model import LEAF
from tests.support import make_table


def walk(trees, row, rounds):
    scores = trees.base_scores.copy()
    for index in range(rounds.start * trees.n_outputs, rounds.stop * trees.n_outputs):
        root = node = trees.tree_starts[index]
        while trees.left[node] != LEAF:
            value = float(row[trees.feature[node]])
            goes_left = trees.missing_left[node] if np.isnan(value) else value <= trees.threshold[node]
            node = root + trees.left[node] + (not goes_left)
        scores[index % trees.n_outputs] += trees.value[node]
    return scores


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_features", [4, 300])  # the keys of 300 do not fit a GPU's shared memory
def test_values_on_and_beside_thresholds(device, dtype, n_features):
    X, y = make_table(300, n_features, n_classes=3, missing=0.1)
    model = XGBClassifier(n_estimators=7, colsample_bynode=0.1, min_child_weight=0, device="cpu").fit(X, y)
    trees, random = model.set_params(device="auto").ensemble_, np.random.default_rng(0)
    rows = np.empty((70, n_features), dtype)
    for feature in range(n_features):
        near = np.r_[trees.threshold[trees.feature == feature], np.nan, -np.inf, np.inf].astype(dtype)
        rows[:, feature] = random.choice(
            np.r_[near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf)], 70
        )

    for rounds in (range(7), range(2, 3), range(4, 4)):
        found = model.predict(rows, output_margin=True, iteration_range=(rounds.start, rounds.stop))
        np.testing.assert_array_equal(found, [walk(trees, row, rounds) for row in rows])


def test_threads_may_predict_and_fit_at_once(hardware):
    X, y = make_table(20_000)
    model = XGBRegressor(n_estimators=20).fit(X, y)

    def predict(index):
        return (model if index % 4 else XGBRegressor(n_estimators=20).fit(X, y)).predict(X)

    with ThreadPoolExecutor(8) as pool:
        for predictions in pool.map(predict, range(32)):
            np.testing.assert_array_equal(predictions, model.predict(X))
