"""The backends' SHAP values against the definition, and against each other."""

import time
from collections import Counter
from dataclasses import replace
from itertools import product
from math import factorial
from unittest import mock

import numpy as np
import pytest

from gpuboost.backends import open_backend, shap
from gpuboost.backends.arrays import to_host
from gpuboost.backends.cuda import shap as cuda_shap
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.cuda.source import Variant, kernel_source
from gpuboost.backends.paths import paths_of
from gpuboost.backends.predict import pack_trees
from gpuboost.model import LEAF, Ensemble
from tests.helpers import nvrtc
from tests.helpers.random_trees import as_sparse, goes_right, outputs_of, probing_rows, random_ensemble

CHAIN_FEATURES = 70


def with_empty_nodes(trees):
    return replace(trees, cover=trees.cover * (np.arange(len(trees.cover)) % 5 < 3))


def with_zero_leaves(trees):
    return replace(trees, value=np.where(np.arange(len(trees.value)) % 3, 0.0, trees.value))


def chain(n_features=CHAIN_FEATURES):
    """One path that tests every feature, as a tree of words does."""
    nodes, random = np.arange(2 * n_features + 1), np.random.default_rng(0)
    splits = (nodes % 2 == 0) & (nodes < nodes[-1])
    return Ensemble(
        n_features=n_features,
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
    "leaves of nothing": with_zero_leaves(random_ensemble(3, 5)),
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


@pytest.mark.parametrize("has_pairs", [False, True])
def test_tours_that_take_many_launches_give_the_same_bits(cupy, monkeypatch, has_pairs):
    trees = with_zero_leaves(random_ensemble(3, 6, 12, n_categorical=2))
    rows = probing_rows(trees, 130)
    with open_backend("cpu", 1, 1) as cpu:
        expected = explained(cpu, rows, trees, has_pairs)
    monkeypatch.setattr(cuda_shap, "_STEPS_PER_TOUR", 9)
    monkeypatch.setattr(cuda_shap, "_STEPS_PER_MULTIPROCESSOR", 200 if has_pairs else 14)
    with open_backend("cuda", 1, 1) as gpu:
        np.testing.assert_array_equal(explained(gpu, rows, trees, has_pairs), expected)


@pytest.mark.parametrize(("n_rows", "n_trees", "n_edges"), [(100_000, 6, 510), (40, 6, 1_000_000)])
def test_a_launch_is_short_and_only_one_is_left_queued(emulator, n_rows, n_trees, n_edges):
    trees = random_ensemble(n_trees, 3)
    packed = pack_trees(trees, np.dtype("f4"), range(n_trees))
    integral = shap._integral(trees, shap.paths_of(trees), packed, range(n_trees), False)
    with open_backend("cuda", 1, 1) as gpu, mock.patch.object(Gpu, "launch") as launch:
        table, values = gpu.zeros((n_rows, trees.n_features), np.float32), gpu.zeros((1,), np.float64)
        emulator.counts.clear()
        gpu.add_contributions(table, packed, integral._replace(n_edges=n_edges), values)
    tours = [call.args for call in launch.call_args_list if call.args[0] == "shap.add_contributions"]
    warps, steps = np.array([(np.prod(args[2].grid), args[6].n_steps) for args in tours]).T
    assert emulator.counts["syncs"] == len(tours)
    assert warps @ steps == -(-n_rows // 32) * n_trees * n_edges
    assert steps.max() <= 2**11
    assert (warps * steps).max() <= 2**18 * emulator.n_multiprocessors


@pytest.mark.parametrize("has_pairs", [False, True])
def test_explaining_host_rows_compiles_no_expression(emulator, has_pairs):
    trees = SMALL["three outputs"]
    with open_backend("cuda", 1, 1) as gpu:
        emulator.counts.clear()
        emulator.expressions.clear()
        explained(gpu, probing_rows(trees, 40), trees, has_pairs)
    assert not emulator.expressions
    assert emulator.counts["array operations"] == 2  # clearing the sums and the values


def test_a_tour_divides_nothing():
    cubin, _ = nvrtc.compile_cubin(kernel_source("shap", Variant()), 13, "sm_75")
    code = nvrtc.disassemble(cubin)["add_contributions"]
    slow = Counter(name for name in code if name[0] == "D" or "F64" in name or "64H" in name)
    # In shared memory and spilled: two credits of an edge and two of a pair, a factor, a leaf and a sum.
    assert slow == {"DMUL": 2 * 24, "DADD": 2 * 16, "F2I.S64.F64": 2 * 4}


def test_a_very_deep_tree_is_traced_quickly():
    trees, start = chain(5000), time.process_time()
    paths = paths_of(replace(trees, feature=trees.feature % 2500))
    assert time.process_time() - start < 5  # climbing from each node takes half a minute
    assert paths.n_path_features.tolist() == [2500]
    np.testing.assert_array_equal(paths.edges["earlier_depth"][2::2], np.maximum(np.arange(5000) - 2499, 0))
