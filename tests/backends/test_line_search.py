"""Sums and quantiles over leaves, against sorting and `math.fsum`."""

import math

import numpy as np
import pytest

from gpuboost.backends.arithmetic import fixed_point_scale
from gpuboost.backends.cart_trees import CART_NODE, CartTrees
from gpuboost.backends.gbdt import GbdtArgs, GbdtLoss, GbdtState, Ranked, ScoredRows

ROOT = 3  # of the latest tree


def open_stages(backend, loss, values, leaves, weights, bag, max_nodes):
    """Stages whose rows have `values` as residuals and gradients, and whose leaves' slopes are 1."""
    n_rows, n_nodes, nothing = len(values), leaves.max() + 1, np.empty(0)
    nodes = np.zeros(ROOT + n_nodes, CART_NODE)
    nodes["left"][ROOT + leaves], nodes["cover"] = -1, 1.0
    arrays = np.array([2], np.int32), np.array([0, ROOT, len(nodes)]), nodes, np.ones((len(nodes), 1))
    trees = CartTrees(*map(backend.upload, arrays), 1)
    arrays = (
        nothing,
        weights,
        bag,
        nothing,
        values[None].copy(),
        values,
        leaves.astype(np.int32),
        nothing,
        nothing,
    )
    rows = ScoredRows(*map(backend.upload, arrays), n_rows, 256)
    scale = float(fixed_point_scale(weights.max(initial=0), n_rows))
    params = GbdtArgs(loss.value, 1, 0.1, 0.0, 0.0, 1.0, scale, np.uint64(1), np.uint64(2), n_rows)
    steps = backend.zeros((len(nodes), 1), float)
    state = GbdtState(params, rows, trees, steps, backend.zeros((1,), np.uint64), backend.zeros((1,), float))
    return backend.gbdt_stages(state, max_nodes, 0), lambda: backend.download(steps)[ROOT:, 0]


@pytest.mark.parametrize(
    ("n_nodes", "max_nodes"), [(1, 1), (15, 15), (31, 31), (63, 63), (300, 511), (9, 70_001)]
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_quantiles_are_those_of_a_sort(backend, n_nodes, max_nodes, is_weighted):
    random, n_rows = np.random.default_rng(n_nodes), 4500 if n_nodes == 15 else 700
    leaves = random.choice(np.arange(n_nodes)[:: -6 if n_nodes > 63 else -2], n_rows)
    # Ties, neighbouring floats, both signs and all sizes.
    values = random.choice([0.0, 1.0, -1.0, 1e-310, 1e300, -3.5], n_rows) * (
        1 + random.integers(0, 9, n_rows) * 2.0**-52
    )
    values[::2] = random.standard_normal(n_rows // 2)
    weights = random.integers(1, 9, n_rows) * 1.0 if is_weighted else np.empty(0)
    bag = weights * (random.random(n_rows) < 0.7) if is_weighted else weights
    stages, read_steps = open_stages(backend, GbdtLoss.PINBALL, values, leaves, weights, bag, max_nodes)
    counts = bag.astype(int) if is_weighted else np.ones(n_rows, int)
    for level in (0.5, 0.875) if is_weighted else (1e-9, 1 - 1e-9, 0.25):
        stages.select(Ranked.RESIDUALS, level)
        steps = read_steps()
        for leaf in np.unique(leaves):
            ordered = np.sort(values[leaves == leaf].repeat(counts[leaves == leaf]))
            assert steps[leaf] == ordered[math.ceil(level * len(ordered)) - 1]


@pytest.mark.parametrize("stride", [1, 2500])  # the last leaf is then past shared memory
def test_sums_keep_tiny_leaves_beside_large_ones(backend, stride):
    weights, leaves = np.random.default_rng(1).uniform(0.2, 3, 900), np.arange(900) % 3
    values = np.array([1e9, -1.0, 1e-40])[leaves]
    stages, read_steps = open_stages(
        backend, GbdtLoss.EXPONENTIAL, values, leaves * stride, weights, np.empty(0), 2 * stride + 1
    )
    expected = [1 / math.fsum(abs(values * weights)[leaves == leaf]) for leaf in range(3)]
    for _ in range(2):
        stages.sum_leaves(0)
        np.testing.assert_allclose(read_steps()[::stride], expected, rtol=1e-14)
