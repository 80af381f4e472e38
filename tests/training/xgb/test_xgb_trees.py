"""The trees are the right ones."""

import numpy as np
import pytest

from gpuboost import XGBClassifier, XGBRegressor
from gpuboost.model import LEAF
from tests.helpers import reference
from tests.helpers.properties import for_all_draws
from tests.helpers.support import assert_same_model, make_table


def test_worked_example(device):
    x1 = [1, 2, 3, 1, 2, 6, 7, 6, 7, 6, 8, 9, 10, 8, 9]
    x2 = [-5, 5, -2, 2, 0, -5, 5, -2, 2, 0, -5, 5, -2, 2, 0]
    X, y = np.c_[x1, x2], [0, 0, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1, 0, 0, 1]
    model = XGBClassifier(n_estimators=2, max_depth=3, learning_rate=0.1, min_child_weight=0, base_score=0.5)
    trees = model.fit(X, y).ensemble_

    assert (trees.feature[0], trees.threshold[0], trees.cover[0]) == (0, 9.5, 3.75)
    assert trees.gain[0] == pytest.approx(0.615205, abs=1e-6)
    after_one = model.predict_proba(X, iteration_range=(0, 1))
    assert after_one[[0, 2], 1] == pytest.approx([0.490001, 0.522712], abs=1e-6)
    assert model.predict_proba(X)[[0, 2], 1] == pytest.approx([0.480210, 0.543924], abs=1e-6)
    for feature, totals in enumerate([(6, 3.988188, 14.491970), (2, 0.811301, 6.996035)]):
        uses = (trees.left != LEAF) & (trees.feature == feature)
        assert (uses.sum(), trees.gain[uses].sum(), trees.cover[uses].sum()) == pytest.approx(
            totals, abs=3e-6
        )


@for_all_draws(6, n_slow=30)
@pytest.mark.parametrize(("kind", "n_classes"), [("regression", None), ("binary", 2), ("multiclass", 3)])
def test_trees_equal_brute_force(device, kind, n_classes, draws):
    random, pick = draws.random, draws.pick
    X, y = make_table(random.integers(30, 200), pick(1, 2, 3, 4, 5), n_classes, draws.seed, pick(0, 0.2))
    X = np.round(X * random.choice([1, 4, 16], X.shape[1]))
    weights = random.uniform(0.5, 2, len(y))  # so that only equal partitions tie
    params = {
        "n_estimators": 3,
        "max_depth": pick(1, 2, 3, 4, 5),
        "learning_rate": random.uniform(0.1, 1),
        "min_child_weight": pick(0, 1, 3),
        "gamma": pick(0, 0.5),
        "reg_lambda": pick(0.1, 1, 5),
        "reg_alpha": pick(0, 0.3),
        "max_delta_step": pick(0, 0, 0.7),
    }
    model = (XGBClassifier if n_classes else XGBRegressor)(**params).fit(X, y, weights)

    nodes, scores = reference.boost(X, y, weights, kind, params)
    for name, expected in nodes.items():
        np.testing.assert_allclose(
            getattr(model.ensemble_, name), expected, rtol=1e-5, atol=1e-5, err_msg=name
        )
    np.testing.assert_allclose(model.predict(X, output_margin=True), scores.squeeze(), atol=1e-5)


@pytest.mark.parametrize("params", [{}, {"reg_lambda": 0}, {"reg_lambda": 0, "base_score": 0.5}])
@pytest.mark.parametrize("value", [0.1, 1e12 / 3, 0.0])
def test_constant_labels_give_one_leaf(device, value, params):
    X, _ = make_table(300)
    weights = np.random.default_rng(0).uniform(0.1, 3, 300)
    model = XGBRegressor(n_estimators=3, **params).fit(X, np.full(300, value), weights)
    assert (model.ensemble_.left == LEAF).all()
    assert "base_score" in params or (model.predict(X) == value).all()


def test_rows_of_weight_zero_are_as_if_deleted(device):
    X, y = make_table(700, n_classes=2, missing=0.1)
    model = XGBClassifier(n_estimators=3).fit(X, y, sample_weight=np.arange(700) % 2 == 0)
    assert_same_model(model, XGBClassifier(n_estimators=3).fit(X[::2], y[::2]))


def test_weights_too_light_to_split_warn(device):
    X, y = make_table(200)
    with pytest.warns(UserWarning, match="min_child_weight=1") as warnings:
        model = XGBRegressor(n_estimators=2).fit(X, y, sample_weight=np.full(200, 1 / 200))
    assert warnings[0].filename == __file__
    assert model.predict(X) == pytest.approx(y.mean(), abs=1e-6)


def test_scale_pos_weight_is_a_weight_on_the_second_class(device):
    X, y = make_table(300, n_classes=2)
    scaled = XGBClassifier(n_estimators=3, scale_pos_weight=4).fit(X, np.array(["no", "yes"])[y])
    assert_same_model(scaled, XGBClassifier(n_estimators=3).fit(X, y, sample_weight=1 + 3 * y))


def test_each_split_learns_the_side_of_missing_values(device):
    x = np.r_[np.arange(20.0), [np.nan] * 5][:, None]
    for missing_label in (0, 1):
        y = np.r_[[0] * 10, [1] * 10, [missing_label] * 5]
        model = XGBClassifier(n_estimators=1, max_depth=1, learning_rate=1).fit(x, y)
        np.testing.assert_array_equal(model.predict(x), y)


@pytest.mark.parametrize("shift", [-15, -5, 5])
def test_missing_values_unseen_in_training_go_with_zero(device, shift):
    x = np.arange(20.0)[:, None] + shift
    model = XGBRegressor(n_estimators=3).fit(x, x[:, 0] ** 3)
    assert model.predict([[np.nan]]) == model.predict([[0.0]])


def test_unlimited_depth_fits_every_row(device):
    X, y = make_table(120, 2)
    model = XGBRegressor(n_estimators=1, max_depth=0, learning_rate=1, reg_lambda=0).fit(X, y)
    assert model.ensemble_.depths()[0] > 8
    np.testing.assert_allclose(model.predict(X), y, atol=2e-3)
    assert_same_model(model, XGBRegressor(**model.get_params() | {"max_depth": 1000}).fit(X, y))


def test_no_rounds_predict_the_base_score(device):
    X, y = make_table(40, n_classes=4)
    model = XGBClassifier(n_estimators=0).fit(X[:30], y[:30])
    np.testing.assert_allclose(model.predict_proba(X[:2]), [np.bincount(y[:30]) / 30] * 2)
