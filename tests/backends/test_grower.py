"""The level loop: its seam, and what it asks of a GPU."""

import gc
from unittest import mock

import numpy as np
import pytest

from gpuboost import XGBClassifier, XGBRegressor
from gpuboost.backends import levels
from tests.emulator.kernels import counting_traffic
from tests.helpers.parity import assert_backends_agree
from tests.helpers.support import make_table


def cost_of_a_round(emulator, model, X, y):
    def cost(n_rounds):
        emulator.counts.clear()
        emulator.launches.clear()
        model.set_params(n_estimators=n_rounds).fit(X, y)
        names = ["graph launches", "direct launches", "syncs", "array operations", "bytes to device"]
        return np.array([emulator.launches.total(), *(emulator.counts[name] for name in names)])

    cost(1)  # the first use of a device also checks that it works
    return (cost(3) - cost(2)).tolist()


@pytest.mark.parametrize(("n_classes", "depth", "n_launches"), [(2, 8, 26), (7, 6, 20)])
def test_a_round_is_the_gradients_one_graph_launch_and_no_sync(emulator, n_classes, depth, n_launches):
    model, table = XGBClassifier(max_depth=depth), make_table(100, 3, n_classes)
    assert cost_of_a_round(emulator, model, *table) == [n_launches, 1, 1, 0, 0, 0]


def test_trees_are_read_back_every_32_rounds_with_three_syncs(emulator):
    X, y = make_table(30, 1)
    syncs = []
    for n_rounds in (1, 2, 34):
        emulator.counts.clear()
        XGBRegressor(n_estimators=n_rounds, max_depth=1).fit(X, y)
        syncs.append(emulator.counts["syncs"])
    assert syncs[2] - syncs[1] == 3


def test_memory_follows_the_nodes_that_exist(emulator):
    X, y = make_table(200, 4)
    XGBRegressor(n_estimators=2, max_depth=40, min_child_weight=20).fit(X, y)
    assert emulator.peak_bytes < 2**25 + 2**21


def test_a_fitted_model_holds_no_device_memory(emulator):
    X, y = make_table(200, 4, n_classes=2)
    gc.disable()  # arrays must go when the call ends, not at some later collection
    try:
        model = XGBClassifier(n_estimators=3).fit(X, y, eval_set=[(X, y)], verbose=False)
        assert emulator.used_bytes == 0 < emulator.peak_bytes
        model.predict_proba(X)
        del model  # and with it the copy that it predicted with
        assert emulator.used_bytes == 0
    finally:
        gc.enable()


def test_a_host_table_is_never_whole_on_the_device(emulator):
    X, y = make_table(20_000, 30)
    model = XGBRegressor(n_estimators=1, max_depth=2, device="cpu").fit(X, y)
    model.set_params(device="cuda").predict(X)
    assert 0 < emulator.peak_bytes < X.nbytes / 10


@pytest.mark.parametrize("n_features", [65, 300])
def test_the_best_of_many_groups_of_features_is_the_first(cuda, n_features):
    X, y = make_table(150, 5, missing=0.1)
    X = np.c_[np.zeros((150, n_features - 25)), np.tile(X, 5)]  # each split ties with four later ones
    model = XGBRegressor(n_estimators=2, max_depth=3, max_bin=20)
    assert_backends_agree(model, {"X": X, "y": y, "eval_set": [(X, y)], "verbose": False})


def test_roots_with_every_row_need_no_list(emulator):
    X, y = make_table(8192, 1)
    model = XGBRegressor(n_estimators=1, max_depth=1).fit(X[:9], y[:9])
    with counting_traffic() as traffic:
        model.fit(X, y)
    assert traffic["start_trees"]["distinct sectors stored"] < 8192 * 4 / 32 / 4


LEAF_WISE = {"grow_policy": "lossguide", "max_depth": 0, "min_child_weight": 0}


@pytest.mark.parametrize(
    ("policy", "max_leaves", "n_levels"),
    [("lossguide", 31, 10), ("lossguide", 255, 16), ("depthwise", 12, 8)],
)
def test_a_round_with_a_limit_on_leaves_is_one_graph_too(emulator, policy, max_leaves, n_levels):
    X, y = make_table(100, 3)
    model = XGBRegressor(**LEAF_WISE | {"grow_policy": policy, "max_leaves": max_leaves})
    n_trimmed = n_levels + 1 - max_leaves.bit_length()
    assert cost_of_a_round(emulator, model, X, y) == [4 + 3 * n_levels + n_trimmed, 1, 1, 0, 0, 0]


def test_classes_with_many_leaves_take_turns_rather_than_wait_for_the_host(emulator):
    X, y = make_table(40, 1, n_classes=5)
    model = XGBClassifier(max_leaves=255, max_bin=4, **LEAF_WISE)
    assert cost_of_a_round(emulator, model, X, y)[1:] == [1, 1, 0, 0, 0]
    assert_backends_agree(model, {"X": X, "y": y, "eval_set": [(X, y)], "verbose": False})


def test_leaf_wise_rounds_launch_the_levels_that_earlier_trees_needed(emulator):
    X, y = make_table(12, 1)

    def fit(n_rounds):
        emulator.counts.clear()
        emulator.launches.clear()
        XGBRegressor(n_estimators=n_rounds, max_leaves=255, **LEAF_WISE).fit(X > 0, y)  # only stumps
        return np.array([emulator.launches["find_splits"], emulator.counts["syncs"]])

    fit(1)
    assert (fit(35) - fit(33)).tolist() == [2 * 3, 0]


def lopsided_table(n_rows=400):
    """Each split parts a few rows of high value from the rest, so the tree is a chain with short branches."""
    X, y = make_table(n_rows, 11, missing=0.05)
    X[:, 0], X[:, 1] = np.arange(n_rows) // 10, np.arange(n_rows) % 7
    return X, (2.0 ** X[:, 0]) * (1 + y / 8 + (X[:, 1] == 3))


@pytest.mark.parametrize(
    "params",
    [
        {"max_leaves": 15},
        {"max_leaves": 30, "max_depth": 11, "subsample": 0.8, "colsample_bynode": 0.9, "max_bin": 300},
        {"max_leaves": 14, "feature_types": ["q", "c", *"q" * 9], "max_cat_to_onehot": 1},
    ],
)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_trees_deeper_than_expected_are_finished(cuda, params, n_outputs):
    X, y = lopsided_table()
    y = y if n_outputs == 1 else np.c_[y, y[::-1]]
    model = XGBRegressor(**{"n_estimators": 2, "reg_lambda": 0, "learning_rate": 0.01} | LEAF_WISE | params)
    with mock.patch.object(levels, "guess_levels", return_value=2):
        assert_backends_agree(model, {"X": X, "y": y, "eval_set": [(X, y)], "verbose": False})


@pytest.mark.parametrize("max_leaves", [1, 2, 7, 20, 32])
@pytest.mark.parametrize("policy", ["lossguide", "depthwise"])
def test_tied_splits_are_trimmed_as_on_the_cpu(cuda, policy, max_leaves):
    """The root gains least, so every split has its rank. Mirrored nodes also gain exactly the same."""
    X = np.arange(64)[:, None] >> np.arange(6) & 1
    y = X[:, 0] / 64 + (2 * X[:, 0] - 1) * ((2 * X[:, 1:] - 1) @ [8, 4, 4, 2, 1])
    model = XGBRegressor(**LEAF_WISE | {"n_estimators": 2, "grow_policy": policy, "max_leaves": max_leaves})
    assert_backends_agree(model, {"X": X, "y": y, "eval_set": [(X, y)], "verbose": False})
