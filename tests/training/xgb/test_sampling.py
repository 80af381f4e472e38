"""Row and feature sampling draw the shares asked for, evenly, and by the seed alone."""

import numpy as np
import pytest

from gpuboost import XGBRegressor
from gpuboost.model import LEAF
from tests.helpers.support import assert_same_model


def fit_noise(n_features=10, **params):
    """Every feature is as good as another, so the trees use whatever they are offered."""
    random = np.random.default_rng(0)
    params = {"learning_rate": 0.01, "reg_lambda": 0} | params
    return XGBRegressor(**params).fit(random.random((2000, n_features)), random.random(2000)).ensemble_


def features_by_tree(trees):
    splits, tree = trees.left != LEAF, trees.tree_of_nodes()
    return [set(trees.feature[splits & (tree == index)]) for index in range(trees.n_trees)]


def test_each_tree_draws_its_own_rows(device):
    covers = fit_noise(1, n_estimators=20, max_depth=1, subsample=0.3).cover[::3]
    assert covers.mean() == pytest.approx(600, abs=15)
    assert covers.std() == pytest.approx(np.sqrt(2000 * 0.3 * 0.7), rel=0.4)


def test_a_tree_uses_exactly_its_share_of_features():
    used = features_by_tree(fit_noise(n_estimators=300, max_depth=12, colsample_bytree=0.3))
    assert {len(features) for features in used} == {3}
    assert np.bincount([f for features in used for f in features]) == pytest.approx(90, abs=25)
    assert len(set(map(frozenset, used))) > 95  # of the 120 possible


def test_a_level_draws_from_its_tree_s_features():
    trees = fit_noise(n_estimators=30, max_depth=2, colsample_bytree=0.2, colsample_bylevel=0.5)
    complete = trees.tree_starts[:-1][np.diff(trees.tree_starts) == 7]
    assert len(complete) > 5
    np.testing.assert_array_equal(trees.feature[complete + 1], trees.feature[complete + 2])
    assert (trees.feature[complete] != trees.feature[complete + 1]).any()


def test_each_node_draws_its_own_features():
    trees = fit_noise(n_estimators=50, max_depth=10, colsample_bytree=0.5, colsample_bynode=0.2)
    assert max(map(len, features_by_tree(trees))) == 5
    assert len(set(trees.feature[trees.tree_starts[:-1]])) == 10


def test_the_seed_decides():
    def fit(random_state):
        return fit_noise(n_estimators=2, subsample=0.5, random_state=random_state)

    assert_same_model(fit(None), fit(0))
    assert_same_model(fit(np.random.RandomState(1)), fit(np.random.RandomState(1)))
    assert not any(fit(0).equals(fit(other)) for other in (1, -1, 2**62, np.random.default_rng(0)))
