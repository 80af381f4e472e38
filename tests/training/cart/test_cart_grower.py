"""Finishing CART trees on the backend: pruning, thresholds, and finding the leaves of rows."""

import numpy as np
import pytest

from gpuboost.backends import open_backend
from gpuboost.backends.keys import threshold_keys
from gpuboost.backends.predict import pack_trees
from gpuboost.data.binning import threshold_between
from gpuboost.model import LEAF, Ensemble
from gpuboost.training.cart import CartGrower, Labels
from gpuboost.training.cart.forest import Joiner
from gpuboost.training.cart.settings import read_settings
from tests.emulator.kernels import counting_traffic

SHAPES = [
    {},
    {"max_depth": 2},
    {"max_bins": None},
    {"min_samples_split": 900},
    {"max_leaf_nodes": 6},
    {"ccp_alpha": 0.5},
    {"min_impurity_decrease": 0.3},
    {"min_weight_fraction_leaf": 0.1},
    {"max_features": 1},
]


def make_rows(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    y = X[:, :1] + X[:, 1:2].astype(float) ** 3
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, y


def start(backend, X, y, least_weight=1, is_weighted=True, **params):
    """A grower, and a function that queues its next tree."""
    grower = CartGrower(backend, X, read_settings(params, X.shape, 1, ()))
    weights = np.random.default_rng(1).integers(least_weight, 4 if is_weighted else 2, (1, len(X))) * 1.0
    labels = Labels(backend.upload(y), backend.zeros((1,), np.float64))
    arguments = labels, backend.upload(weights), backend.upload(np.ones(1, np.uint64))
    return grower, lambda: grower.grow(*arguments)


def grow(backend, X, y, **params):
    grower, add_tree = start(backend, X, y, **params)
    add_tree()
    return grower.take_trees()


@pytest.mark.parametrize("least_weight", [0, 1])
@pytest.mark.parametrize("params", SHAPES, ids=str)
def test_rows_are_found_in_the_leaves_that_they_walk_to(backend, params, least_weight):
    X, y = make_rows(1500)
    grower, add_tree = start(backend, X, y, least_weight, **{"max_depth": 4} | params)
    tables = [grower.table, backend.upload(X[:300] * np.float32(1.01))]
    found = [backend.zeros((len(table),), np.int32) for table in tables]
    for _ in range(2):
        add_tree()
        for table, leaves in zip(tables, found, strict=True):
            grower.find_leaves(table, leaves)
    trees = grower.take_trees()
    assert trees.trees(0, 1).equals(trees.trees(1, 2))
    for table, leaves in zip(tables, found, strict=True):
        walked = backend.apply(table, pack_trees(trees, X.dtype, range(1)))[0]
        np.testing.assert_array_equal(backend.download(leaves), backend.download(walked))


@pytest.mark.parametrize("params", SHAPES, ids=str)
def test_a_tree_of_limited_depth_is_one_graph(emulator, params):
    X, y = make_rows(1500)
    params = {"max_depth": 3} | params
    with open_backend("cpu", n_jobs=1, n_cells=1) as backend:
        expected = grow(backend, X, y, **params)
    with open_backend("cuda", None, n_cells=10**9) as backend:
        grower, add_tree = start(backend, X, y, **params)
        assert grower.is_fixed
        add_tree()
        emulator.counts.clear()
        backend.record(add_tree)()
        assert not any(emulator.counts[name] for name in ("syncs", "array operations", "allocations"))
        assert grower.take_trees().equals(Ensemble.joined([expected] * 2))


def test_shallow_trees_of_many_classes_grow_together(emulator):
    X, _ = make_rows(1000)
    emulator.memory_bytes = 2**22
    settings = read_settings({"max_depth": 3}, X.shape, 1, (200,))
    with open_backend("cuda", None, n_cells=10**9) as backend:
        assert CartGrower(backend, X, settings, n_trees=4).trees_at_once == 4


@pytest.mark.parametrize("min_samples_leaf", [2, 3, 50, 101])
def test_large_leaves_bound_the_room_for_a_tree(backend, min_samples_leaf):
    X = np.arange(100.0)[:, None]
    y = 4.0 ** (X // min_samples_leaf)  # each split cuts off one leaf of the least size
    grower, add_tree = start(backend, X, y, min_samples_leaf=min_samples_leaf)
    add_tree()
    assert len(grower.take_trees().left) == grower.max_nodes


def test_a_limit_on_leaves_that_is_not_reached_costs_nothing(emulator):
    X, y = make_rows(100)
    trees, costs = [], []
    with open_backend("cuda", None, n_cells=10**9) as backend:
        for limit in (None, 100):
            with counting_traffic() as traffic:
                trees.append(grow(backend, X, y, max_leaf_nodes=limit))
            costs.append(traffic["prune_trees"].total())
        assert len(grow(backend, X, y, max_leaf_nodes=99).left) == 2 * 99 - 1
    assert trees[0].equals(trees[1])
    assert costs[1] < 1.05 * costs[0]


@pytest.mark.parametrize("n_waves", [1, 2, None])
def test_the_last_wave_grows_what_is_left_to_the_end(cuda, monkeypatch, n_waves):
    monkeypatch.setattr(CartGrower, "_count_waves", lambda _: n_waves)
    trees = []
    for device in ("cpu", "cuda"):
        with open_backend(device, None, n_cells=10**9) as backend:
            trees.append(grow(backend, *make_rows(1200), max_depth=5, max_bins=None))
    assert trees[0].equals(trees[1])
    assert trees[0].depths() == [5]


def test_splits_that_float32_cannot_tell_apart_are_scored_in_full(backend):
    """Each feature swaps another row across the step in y, and the later its row, the less that costs."""
    y = np.r_[np.arange(20) * 1e-9, np.ones(20)][:, None]
    X = np.repeat((y > 0.5) * 1.0, 20, axis=1)
    X[np.arange(20), np.arange(20)] = 1.0
    assert grow(backend, X, y, max_depth=1, is_weighted=False).feature[0] == 19


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_thresholds_between_extreme_values_are_those_of_the_bins(backend, dtype):
    limits, single = np.finfo(dtype), np.finfo(np.float32)
    sizes = [limits.smallest_subnormal * k for k in (1, 2, 5)] + [single.smallest_subnormal * 9, single.tiny]
    sizes = np.array([*sizes, 0.1, 1, 1 + limits.eps, 1 + 4 * limits.eps, limits.max, np.inf], dtype)
    values = np.r_[-sizes[::-1], sizes]
    grower, add_tree = start(backend, values[:, None], np.arange(len(values), dtype=float)[:, None])
    add_tree()
    nodes = grower.take_stored().nodes
    splits = np.sort(nodes[nodes["left"] != LEAF], order="threshold")
    expected = threshold_between(values[:-1].astype(float), values[1:].astype(float))
    np.testing.assert_array_equal(splits["threshold"], expected)
    np.testing.assert_array_equal(splits["key"], threshold_keys(expected, values.dtype))


@pytest.mark.parametrize("depths", [[5], [1, 3, 6, 2], [6, 1, 1]])
def test_trees_joined_as_they_come_equal_those_joined_at_once(depths):
    with open_backend("cpu", n_jobs=1, n_cells=1) as backend:
        trees = [grow(backend, *make_rows(300), max_depth=depth) for depth in depths]
    joiner = Joiner(len(trees))
    for n_added, tree in enumerate(trees, start=1):
        assert joiner.add(tree).equals(Ensemble.joined(trees[:n_added]))
