"""Nothing learned from a row's label helps to score that row."""

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from gpuboost.training.member_draws import hold_out
from gpuboost.training.randomness import read_fresh_seed

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.choice(list("abcdefghijklmnopqrst"), (2400, 30)))
Y = RANDOM.integers(0, 2, 2400)


def test_a_forest_scores_random_labels_at_chance():
    forest = gb.RandomForestClassifier(50, max_depth=6, oob_score=True, random_state=0).fit(FRAME, Y)
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.03)


def test_a_warm_start_cannot_score_rows_that_ordered_the_categories():
    forest = gb.RandomForestClassifier(2, max_depth=2, warm_start=True).fit(FRAME, Y)
    with pytest.raises(ValueError, match=r"column 0.*oob_score from the first fit"):
        forest.set_params(n_estimators=4, oob_score=True).fit(FRAME, Y)


def test_a_first_round_gains_nothing_out_of_the_bag_on_random_labels():
    model = gb.GradientBoostingClassifier(n_estimators=1, subsample=0.5)
    gains = [model.set_params(random_state=seed).fit(FRAME, Y).oob_improvement_[0] for seed in range(10)]
    assert np.mean(gains) < 0


def test_held_out_labels_do_not_shape_the_trees():
    is_held = hold_out(read_fresh_seed(0), np.zeros(len(Y)), 0.1)
    model = gb.GradientBoostingRegressor(n_estimators=2, n_iter_no_change=5, random_state=0)
    expected = model.fit(FRAME, Y).predict(FRAME)
    assert list(model.categories_[0]) != sorted(model.categories_[0])
    np.testing.assert_array_equal(model.fit(FRAME, np.where(is_held, 1 - Y, Y)).predict(FRAME), expected)
