"""The level loop: its seam, and what it asks of a GPU."""

import gc

import numpy as np
import pytest

from gpuboost import XGBClassifier, XGBRegressor
from tests.support import make_table


@pytest.mark.parametrize(("n_classes", "depth", "n_launches"), [(2, 8, 26), (7, 6, 20)])
def test_a_round_is_the_gradients_one_graph_launch_and_no_sync(emulator, n_classes, depth, n_launches):
    X, y = make_table(100, 3, n_classes)

    def cost(n_rounds):
        emulator.counts.clear()
        emulator.launches.clear()
        XGBClassifier(n_estimators=n_rounds, max_depth=depth).fit(X, y)
        names = ["graph launches", "direct launches", "syncs", "array operations", "bytes to device"]
        return np.array([emulator.launches.total(), *(emulator.counts[name] for name in names)])

    cost(1)  # the first use of a device also checks that it works
    assert (cost(3) - cost(2)).tolist() == [n_launches, 1, 1, 0, 0, 0]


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
