"""The backends' SHAP values against the definition, and against each other."""

from dataclasses import replace
from itertools import product
from math import factorial

import numpy as np
import pytest

from gpuboost.backends import open_backend, shap
from gpuboost.backends.arrays import to_host
from gpuboost.backends.packing import pack_trees
from gpuboost.model import LEAF, Ensemble
from tests.random_trees import as_sparse, goes_right, outputs_of, probing_rows, random_ensemble

CHAIN_FEATURES = 70


def with_empty_nodes(trees):
    return replace(trees, cover=trees.cover * (np.arange(len(trees.cover)) % 5 < 3))


def chain():
    """One path that tests every feature, as a tree of words does."""
    nodes, random = np.arange(2 * CHAIN_FEATURES + 1), np.random.default_rng(0)
    splits = (nodes % 2 == 0) & (nodes < nodes[-1])
    return Ensemble(
        n_features=CHAIN_FEATURES,
        base_scores=np.zeros(1),
        tree_starts=np.array([0, len(nodes)]),
        left=np.where(splits, nodes + 1, LEAF),
        feature=nodes // 2 * splits,
        threshold=np.zeros(len(nodes)),
        missing_left=np.zeros(len(nodes), bool),
        value=1.0 * (nodes == nodes[-1]),
        gain=random.random(len(nodes)),
        cover=np.where(nodes % 2, 1.0, 9.0),
    )


SMALL = {
    "three outputs": random_ensemble(6, 4, n_outputs=3),
    "categories": random_ensemble(3, 5, n_categorical=2),
    "deep, vector leaves": random_ensemble(2, 14, 3, n_outputs=2, is_vector=True, n_categorical=1),
    "nodes of no cover": with_empty_nodes(random_ensemble(3, 4)),
    "only leaves": random_ensemble(2, 0),
}


def expectation(trees, row, is_known):
    def below(root, node):
        if trees.left[node] == LEAF:
            return trees.value[node]
        left, feature = root + trees.left[node], trees.feature[node]
        if is_known[feature]:
            return below(root, left + goes_right(trees, node, row[feature]))
        cover = trees.cover[left : left + 2] if trees.cover[left : left + 2].any() else np.ones(2)
        return (cover[0] * below(root, left) + cover[1] * below(root, left + 1)) / cover.sum()

    scores = trees.base_scores.copy()
    for tree, root in enumerate(trees.tree_starts[:-1]):
        scores[outputs_of(trees, tree)] += below(root, root)
    return scores


def by_brute_force(trees, row):
    """Shapley's values and interaction indices, from every subset of the features."""
    n = trees.n_features
    values, pairs = np.zeros((trees.n_outputs, n + 1)), np.zeros((trees.n_outputs, n + 1, n + 1))
    for known in product([0, 1], repeat=n):
        worth = expectation(trees, row, known)
        for i in range(n):
            size = sum(known) - known[i]
            values[:, i] += (
                (2 * known[i] - 1) * worth * factorial(size) * factorial(n - size - 1) / factorial(n)
            )
            for j in set(range(n)) - {i}:
                weight = factorial(size - known[j]) * factorial(n - size + known[j] - 2) / factorial(n - 1)
                pairs[:, i, j] += (1 if known[i] == known[j] else -1) * worth * weight / 2
    values[:, n] = expectation(trees, row, [0] * n)
    pairs[:, range(n + 1), range(n + 1)] = values - pairs.sum(axis=2)
    return values, pairs


def explained(backend, table, trees, has_pairs=False):
    return shap.shap_values(backend, table, trees, range(trees.n_rounds), has_pairs)


@pytest.mark.parametrize("name", SMALL)
def test_values_and_interactions_are_shapleys(backend, name):
    trees = SMALL[name]
    rows = probing_rows(trees, 9)
    values, pairs = zip(*(by_brute_force(trees, row) for row in rows), strict=True)
    np.testing.assert_allclose(explained(backend, rows, trees), values, rtol=0, atol=1e-12)
    np.testing.assert_allclose(explained(backend, rows, trees, True), pairs, rtol=0, atol=1e-12)


def test_a_path_of_many_features_is_integrated_exactly(backend):
    values = explained(backend, np.ones((1, CHAIN_FEATURES)), chain())[0, 0]
    # The features are alike, so they share equally what the one leaf that counts adds to its expected value.
    expected = 0.9**CHAIN_FEATURES
    np.testing.assert_allclose(
        values, [(1 - expected) / CHAIN_FEATURES] * CHAIN_FEATURES + [expected], rtol=1e-11
    )


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize("has_pairs", [False, True])
def test_values_add_up_to_the_prediction_at_any_scale(hardware, unit, has_pairs):
    trees = random_ensemble(12, 25, 30, n_outputs=3, is_vector=True, n_categorical=4)
    trees = replace(trees, value=trees.value * unit, base_scores=trees.base_scores * unit)
    rows, rounds = probing_rows(trees, 150), range(2, 11)
    with open_backend("auto", None, 10**9) as backend:
        scores = to_host(backend.predict(rows, pack_trees(trees, rows.dtype, rounds))).T
        values = shap.shap_values(backend, rows, trees, rounds, has_pairs)
        approximate = shap.path_contributions(backend, rows, trees, rounds)
    for shares in (values.reshape(len(rows), 3, -1), approximate):
        np.testing.assert_allclose(shares.sum(axis=2) / unit, scores / unit, rtol=0, atol=1e-10)


@pytest.mark.parametrize("has_pairs", [False, True])
@pytest.mark.parametrize(("dtype", "depth"), [(np.float32, 5), (np.float64, 16)])  # in shared memory or not
def test_every_backend_and_form_of_table_gives_the_same_bits(cupy, monkeypatch, dtype, depth, has_pairs):
    trees = random_ensemble(2, depth, 20, n_outputs=2, n_categorical=3)
    rows = probing_rows(trees, 70, dtype)
    with open_backend("cpu", 1, 1) as cpu:
        expected = explained(cpu, rows, trees, has_pairs)
        monkeypatch.setattr(shap, "_CHUNK_CELLS", 20 * 21 * 40 if has_pairs else 20 * 2 * 40)
        for table in (np.asfortranarray(rows), as_sparse(rows), as_sparse(rows, np.nan), cupy.asarray(rows)):
            np.testing.assert_array_equal(to_host(explained(cpu, table, trees, has_pairs)), expected)
    with open_backend("cuda", 1, 1) as gpu:
        np.testing.assert_array_equal(explained(gpu, as_sparse(rows), trees, has_pairs), expected)
        np.testing.assert_array_equal(explained(gpu, cupy.asarray(rows), trees, has_pairs).get(), expected)
