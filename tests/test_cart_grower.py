"""The parts of growing CART trees that have a quicker and a plainer way to the same result."""

import numpy as np
import pytest

from gpuboost.backends import open_backend
from gpuboost.backends.packing import pack_trees
from gpuboost.model import Ensemble
from gpuboost.training.cart import CartGrower, Labels
from gpuboost.training.cart.joining import Joiner
from gpuboost.training.cart.settings import read_settings


def grow(backend, n_rows, least_weight=1, **params):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    y = X[:, :1] + X[:, 1:2] ** 5
    X[rng.random(X.shape) < 0.05] = np.nan
    grower = CartGrower(backend, X, read_settings(params, X.shape, 1, ()))
    weights = rng.integers(least_weight, 4, (1, n_rows)).astype(np.float64)
    return grower, grower.grow(Labels(y), weights, np.ones(1, np.uint64))


@pytest.mark.parametrize(
    "params",
    [{}, {"max_bins": None}, {"min_samples_split": 9000}, {"max_leaf_nodes": 6}, {"least_weight": 0}],
)
def test_rows_are_found_in_the_leaves_that_they_walk_to(params):
    with open_backend("cpu", n_jobs=2, n_cells=10**6) as backend:
        grower, tree = grow(backend, 20_000, max_depth=4, **params)
        walked = backend.apply(grower.table, pack_trees(tree, grower.table.dtype, range(1)))[0]
        np.testing.assert_array_equal(grower.look_up(tree, np.arange(len(tree.left))), walked)


@pytest.mark.parametrize("depths", [[5], [1, 3, 6, 2], [6, 1, 1]])
def test_trees_joined_as_they_come_equal_those_joined_at_once(depths):
    with open_backend("cpu", n_jobs=1, n_cells=1) as backend:
        trees = [grow(backend, 300, max_depth=depth)[1] for depth in depths]
    joiner = Joiner(len(trees))
    for n_added, tree in enumerate(trees, start=1):
        assert joiner.add(tree).equals(Ensemble.joined(trees[:n_added]))
