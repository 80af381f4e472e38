"""Ranking the rows of groups, and LambdaRank."""

import itertools
import runpy
from dataclasses import replace

import numpy as np
import pytest
import xgboost
from scipy.special import expit

import gpuboost
from gpuboost.backends import open_backend
from gpuboost.backends.ranking import rows_of
from gpuboost.data.dataset import Dataset
from gpuboost.training.objectives import make_objective
from gpuboost.training.objectives.queries import Queries
from tests.helpers.boosters import assert_devices_train_alike, assert_trains_as_xgboost, gradients_of
from tests.helpers.objectives import RANKING_OBJECTIVES
from tests.helpers.support import REPOSITORY, on_both

SIZES = [1, 2, 31, 32, 33, 1, 1, 257, 2300, 5, 64]


def make_groups(sizes, name="rank:ndcg"):
    random, n_rows = np.random.default_rng(0), sum(sizes)
    labels = random.integers(2 if name == "rank:map" else 4, size=n_rows) * 1.0
    weights = np.repeat(random.uniform(0.5, 2, len(sizes)), sizes)
    return Dataset(None, labels, weights, group_starts=np.cumsum([0, *sizes])), random.standard_normal(n_rows)


def test_rows_are_ranked_within_their_groups_and_ties_keep_their_order(backend):
    rows, scores = make_groups(SIZES)
    scores = np.round(scores, 1) * np.random.default_rng(1).choice([1, 1e-20, 1e20], len(scores))
    queries = Queries.of(backend, rows)
    found = rows_of(backend.download(queries.ranker.rank(backend.upload(scores))))
    np.testing.assert_array_equal(found, np.lexsort([-scores, queries.of_row]))


def metric_of(name, labels, n_top):
    """Of labels in ranked order. NDCG counts every place, but is scaled by its best at the top."""
    places = np.arange(1, len(labels) + 1)
    if name == "rank:map":
        return (labels * labels.cumsum() / places).sum() / labels.sum()
    gains, discounts = 2**labels - 1, 1 / np.log2(places + 1)
    return gains @ discounts / (np.sort(gains)[::-1] * discounts)[:n_top].sum()


def pair_by_pair(name, labels, scores, n_top, damps_gaps):
    """One group's gradients and hessians, from what each swap really does to the metric."""
    order, stats = np.argsort(-scores, kind="stable"), np.zeros((len(labels), 2))
    total = 0.0
    for i, j in itertools.combinations(range(len(labels)), 2):
        if i >= n_top or labels[order[i]] == labels[order[j]]:
            continue
        swapped = order.copy()
        swapped[[i, j]] = order[[j, i]]
        change = abs(metric_of(name, labels[order], n_top) - metric_of(name, labels[swapped], n_top))
        worse, better = sorted(order[[i, j]], key=labels.item)
        gap = scores[better] - scores[worse]
        weight = (1 if name == "rank:pairwise" else change) / (abs(gap) + 0.01 if damps_gaps else 1)
        stats[[better, worse], 0] += weight * expit(-gap) * np.array([-1, 1])
        stats[[better, worse], 1] += 2 * weight * expit(gap) * expit(-gap)
        total += 2 * weight * expit(-gap)
    return stats, total


@pytest.mark.parametrize("name", RANKING_OBJECTIVES)
@pytest.mark.parametrize("normalizes", [True, False])
def test_gradients_follow_from_swapping_each_pair(backend, name, normalizes):
    rows, scores = make_groups([1, 2, 40, 7, 9], name)
    scores[3], scores[4], scores[-9:] = -1e9, 300, 0.25  # a masked row, a runaway one, and a group of ties
    switches = {"lambdarank_normalization": normalizes, "lambdarank_score_normalization": normalizes}
    objective = make_objective({"objective": name, "lambdarank_num_pair_per_sample": 6, **switches})
    found = backend.download(gradients_of(backend, objective, rows, scores[None]))[0]

    for own in itertools.starmap(slice, itertools.pairwise(rows.group_starts)):
        stats, total = pair_by_pair(
            name, rows.labels[own], scores[own], 6, normalizes and np.ptp(scores[own])
        )
        scale = rows.weights[own, None] * (np.log2(1 + total) / total if normalizes and total else 1)
        np.testing.assert_allclose(found[own], stats * scale, rtol=1e-6, atol=1e-11)


def test_sampled_pairs_are_drawn_evenly_from_other_labels():
    labels, scores = np.array([0.0, 2, 0, 1, 0, 2, 1, 1]), np.zeros((1, 8))
    params = {"objective": "rank:pairwise", "lambdarank_pair_method": "mean"}
    objective = make_objective(params | {"lambdarank_num_pair_per_sample": 20_000})
    rows = Dataset(None, labels, None, group_starts=np.array([0, 6, 8]))
    with open_backend("cpu", 1, 1) as backend:
        found = gradients_of(backend, objective, rows, scores)[0]
    signs = np.sign(labels[:6] - labels[:6, None])
    chances = abs(signs) / abs(signs).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found[:6, 0], (signs * (chances + chances.T)).sum(axis=1) / 2, atol=0.02)
    assert not found[6:].any()


def test_sampled_pairs_depend_on_the_seed_and_the_round():
    rows, scores = make_groups([50])
    params = {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}
    with open_backend("cpu", 1, 1) as backend:
        found = [
            gradients_of(backend, make_objective(params | {"random_state": seed}), rows, scores[None], index)
            for seed, index in [(0, 0), (0, 0), (1, 0), (0, 1)]
        ]
    assert len({stats.tobytes() for stats in found}) == 3


@pytest.mark.parametrize("name", RANKING_OBJECTIVES)
@pytest.mark.parametrize(("method", "n_pairs"), [("topk", None), ("mean", 2)])
def test_both_backends_give_the_same_bits(cuda, name, method, n_pairs):
    rows, scores = make_groups(SIZES, name)
    scores[:40], scores[100:200] = 0, scores[100:200] * 1e3
    params = {"objective": name, "lambdarank_pair_method": method, "lambdarank_num_pair_per_sample": n_pairs}
    stats = on_both(lambda backend: gradients_of(backend, make_objective(params), rows, scores[None], 3))
    assert np.isfinite(stats).all()
    assert (stats[..., 1] >= 0).all()


@pytest.mark.parametrize("name", RANKING_OBJECTIVES)
@pytest.mark.parametrize("method", ["topk", "mean"])
def test_a_huge_group_does_not_overflow(name, method):
    rows, scores = make_groups([3, 300_000], name)
    rows.labels[:35] = 0  # the top rows lose to most others, by the least gap: the largest sums there can be
    scores[:] = -1e-9 * np.arange(len(scores))
    objective = make_objective({"objective": name, "lambdarank_pair_method": method})
    with open_backend("cpu", None, 10**9) as backend:
        gradients, hessians = gradients_of(backend, objective, rows, scores[None])[0, 3:].astype(float).T
    assert (gradients[:32] > 0).all()
    assert (hessians[:32] > 0).all()
    assert abs(gradients.sum()) < 1e-6 * abs(gradients).sum()


def test_weights_are_by_group():
    rows, objective = make_groups([2, 3])[0], make_objective({"objective": "rank:ndcg"})
    weights = objective.training_weights(replace(rows, weights=np.array([2.0, 2, 6, 6, 6])))
    np.testing.assert_array_equal(weights, [0.5, 0.5, 1.5, 1.5, 1.5])
    with pytest.raises(ValueError, match="one weight per group"):
        objective.training_weights(replace(rows, weights=np.arange(1.0, 6)))


def make_queries(name):
    random, sizes = np.random.default_rng(0), [1, 60, 2, 37, 50, 10, 40]
    X = random.standard_normal((200, 3)).astype(np.float32)
    y = np.digitize(X[:, 0] + random.standard_normal(200), [0.5] if name == "rank:map" else [-1, 0, 1])
    return {"data": X, "label": y, "group": sizes, "weight": random.uniform(1, 4, len(sizes))}


@pytest.mark.parametrize("name", RANKING_OBJECTIVES)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"lambdarank_num_pair_per_sample": 4, "ndcg_exp_gain": False},
        {"lambdarank_normalization": False, "lambdarank_score_normalization": False},
    ],
)
def test_training_matches_xgboost(name, params):
    params = params | {"objective": name, "max_depth": 2, "min_child_weight": 0.1}
    if name == "rank:map":
        params.pop("ndcg_exp_gain", None)
    assert_trains_as_xgboost(params, make_queries(name))


@pytest.mark.parametrize("name", RANKING_OBJECTIVES)
@pytest.mark.parametrize("method", ["topk", "mean"])
def test_both_backends_train_the_same_model(cuda, name, method):
    params = {"objective": name, "lambdarank_pair_method": method, "min_child_weight": 0}
    assert_devices_train_alike(params, gpuboost.DMatrix(**make_queries(name)))


def test_sampled_pairs_resume_where_they_left_off():
    matrix = gpuboost.DMatrix(**make_queries("rank:ndcg"))
    params = {"objective": "rank:ndcg", "lambdarank_pair_method": "mean", "min_child_weight": 0}
    resumed = gpuboost.train(params, matrix, 2, xgb_model=gpuboost.train(params, matrix, 2))
    np.testing.assert_array_equal(resumed.predict(matrix), gpuboost.train(params, matrix, 4).predict(matrix))


@pytest.mark.parametrize("name", RANKING_OBJECTIVES)
def test_the_memory_estimate_is_near_the_peak(emulator, name):
    rows, scores = make_groups([10] * 400, name)
    objective = make_objective({"objective": name})
    with open_backend("cuda", None, 10**9) as backend:
        gradients_of(backend, objective, rows, scores[None])
    assert emulator.peak_bytes / 4000 - 16 == pytest.approx(objective.bytes_per_row, rel=0.15)


@pytest.fixture(scope="module")
def movies():
    return runpy.run_path(str(REPOSITORY / "examples/ranking.py"))["load_ratings"]()


def test_the_example_beats_ranking_by_mean_rating(capsys):
    runpy.run_path(str(REPOSITORY / "examples/ranking.py"), run_name="__main__")
    baseline, ranker = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-2:])
    assert ranker > baseline


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.slow) for name in RANKING_OBJECTIVES])
@pytest.mark.parametrize("method", ["topk", "mean"])
def test_held_out_quality_on_movielens(movies, name, method):
    X, y, users = movies
    y, is_held, scores = y >= 3 if name == "rank:map" else y, users % 3 == 0, []
    for library in (gpuboost, xgboost):
        model = library.XGBRanker(objective=name, lambdarank_pair_method=method, eval_metric="ndcg", n_jobs=1)
        model.set_params(n_estimators=60, max_depth=4, learning_rate=0.1)
        held = {"eval_set": [(X[is_held], y[is_held])], "eval_qid": [users[is_held]], "verbose": False}
        model.fit(X[~is_held], y[~is_held], qid=users[~is_held], **held)
        scores.append(model.evals_result()["validation_0"]["ndcg"][-1])
    assert scores[0] == pytest.approx(scores[1], abs=0.008)
