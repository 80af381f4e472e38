"""Metrics agree with XGBoost's and scikit-learn's, and have the same bits on both backends."""

from dataclasses import replace

import numpy as np
import pytest
import xgboost
from scipy.special import expit, softmax
from sklearn import metrics

from gpuboost.backends import open_backend
from gpuboost.backends.layout import Targets
from gpuboost.backends.objectives import Measure
from gpuboost.data.dataset import Dataset
from gpuboost.training.metrics import higher_is_better, make_metric
from gpuboost.training.objectives import make_objective
from gpuboost.training.xgb.evaluation import Scorer, UnreadTotals
from tests.helpers.objectives import (
    LOGISTIC,
    METRICS,
    OBJECTIVES,
    QUANTILES,
    SOFTMAX,
    make_rows,
    metric_case,
    objective_case,
)
from tests.helpers.support import on_both

N_ROWS = 1500
GROUP_STARTS = np.cumsum([0, 1, 2, 3, 1, 40, 300, 33, *[8] * 140])
RANKING = {"objective": "rank:pairwise"}
# Beside each metric's plain case: the metrics, the parameters, the kind of labels and the number of targets.
VARIED = [
    ("rmse mae mape", {}, "any", 2),
    ("mphe", {"huber_slope": 2}, "any", 1),
    ("rmse", {"objective": "reg:gamma"}, "positive", 1),
    ("poisson-nloglik tweedie-nloglik@1.30 tweedie-nloglik@1", {"objective": "count:poisson"}, "counts", 1),
    ("error@0.5 error@0.7 rmse ndcg@9", LOGISTIC, "binary", 1),
    ("logloss error auc aucpr", LOGISTIC, "binary", 3),
    ("logloss error auc aucpr", LOGISTIC, "shares", 1),
    ("error auc", {"objective": "binary:hinge"}, "binary", 1),
    ("error@0 auc", {"objective": "binary:logitraw"}, "binary", 1),
    ("auc aucpr", SOFTMAX, "classes", 1),
    ("ndcg ndcg- ndcg@5 ndcg@5- auc", RANKING, "classes", 1),
    ("ndcg@3", RANKING | {"ndcg_exp_gain": False}, "positive", 1),
    ("map map- map@3 map@3- pre pre@4 aucpr", RANKING, "binary", 1),
]
CASES = [(name, *case) for name, case in map(metric_case, METRICS)]
CASES += [(name, *case) for names, *case in VARIED for name in names.split()]
each_case = pytest.mark.parametrize(("name", "params", "kind", "n_targets"), CASES)
pytestmark = pytest.mark.filterwarnings("ignore:.*is now deprecated")


def has_groups(objective):
    return objective.name.startswith("rank:")


def make_case(name, params, kind, n_targets, is_weighted):
    """Rows, and scores that follow their labels and often tie."""
    objective = make_objective(params, n_targets)
    is_unweighable = name.startswith(("map", "ndcg", "pre")) and not has_groups(objective)
    rows = make_rows(kind, n_targets, N_ROWS, is_weighted and not is_unweighable)
    if has_groups(objective):
        weights = np.repeat(rows.weights[GROUP_STARTS[:-1]], np.diff(GROUP_STARTS)) if is_weighted else None
        rows = replace(rows, weights=weights, group_starts=GROUP_STARTS)
    return objective, rows, np.round(rows.table.T[: objective.n_outputs] * 16).astype(float, order="C") / 16


def score(name, params, objective, rows, scores, device="cpu"):
    with open_backend(device, 1, 10**9) as backend:
        (found,) = Scorer(backend, objective, rows, [make_metric(name, params)])(
            backend.upload(scores)
        ).values()
    return found


@each_case
@pytest.mark.parametrize("is_weighted", [False, True])
def test_as_in_xgboost(name, params, kind, n_targets, is_weighted):
    objective, rows, scores = make_case(name, params, kind, n_targets, is_weighted)
    group = np.diff(GROUP_STARTS) if has_groups(objective) else None
    weights = rows.weights[GROUP_STARTS[:-1]] if has_groups(objective) and is_weighted else rows.weights
    matrix = xgboost.DMatrix(rows.table, rows.labels, weight=weights, base_margin=scores.T, group=group)
    line = xgboost.train(params | {"eval_metric": name, "eta": 0, "nthread": 1}, matrix, 1).eval(matrix)
    printed_name, expected = line.removeprefix("[0]\teval-").split(":")

    assert make_metric(name, params).name == printed_name
    assert score(name, params, objective, rows, scores) == pytest.approx(float(expected), rel=1e-5)


@each_case
def test_both_backends_give_the_same_bits_with_launches_alone(emulator, name, params, kind, n_targets):
    objective, rows, scores = make_case(name, params, kind, n_targets, is_weighted=True)
    if rows.weights is not None:
        rows.weights[7:47] = 0  # a whole group
    expected = [score(name, params, objective, rows, each) for each in (-scores, scores)]
    with open_backend("cuda", None, 10**9) as backend:
        scorer, unread = Scorer(backend, objective, rows, [make_metric(name, params)]), UnreadTotals(backend)
        first, second = backend.upload(-scores), backend.upload(scores)
        queued = [scorer.queue(first, unread)]
        before = emulator.counts.copy()
        queued.append(scorer.queue(second, unread))
        assert not (emulator.counts - before).keys() & {"syncs", "array operations", "allocations", "uploads"}
        assert [found for read in queued for found in read().values()] == expected
        assert emulator.counts["syncs"] == before["syncs"] + 1


@pytest.mark.parametrize("measure", Measure)
def test_sums_have_the_same_bits_in_any_launch(cuda, measure):
    columns = np.random.default_rng(0).random((3, 5000)) * np.array([[1], [1e3], [4]]) - [[0], [0], [2]]
    on_both(lambda backend: backend.total_error(measure, 1.25, Targets(*map(backend.upload, columns))))


def test_a_sum_of_many_blocks(backend):
    values = np.random.default_rng(0).random(1024**2 + 5000)
    terms, out = backend.upload(values), backend.zeros((1,), np.float64)
    backend.summer(Measure.PREDICTION, 0.0, len(values))(Targets(terms, terms[:0], terms), out)
    assert backend.download(out) == backend.download(backend.total(terms, terms[:0]))
    assert backend.download(out) == pytest.approx(values.sum(), rel=1e-14)


@pytest.mark.parametrize(
    ("name", "params", "kind", "link", "reference", "options"),
    [
        ("rmse", {}, "any", np.ravel, metrics.root_mean_squared_error, {}),
        ("mae", {}, "any", np.ravel, metrics.mean_absolute_error, {}),
        ("mape", {}, "any", np.ravel, metrics.mean_absolute_percentage_error, {}),
        ("quantile", {"quantile_alpha": 0.3}, "any", np.ravel, metrics.mean_pinball_loss, {"alpha": 0.3}),
        ("rmsle", {"objective": "reg:gamma"}, "positive", np.exp, metrics.root_mean_squared_log_error, {}),
        ("gamma-deviance", {"objective": "reg:gamma"}, "positive", np.exp, metrics.mean_gamma_deviance, {}),
        ("logloss", LOGISTIC, "binary", expit, metrics.log_loss, {}),
        ("logloss", {"objective": "binary:logitraw"}, "binary", expit, metrics.log_loss, {}),
        ("error@0.6", LOGISTIC, "binary", lambda s: expit(s) > 0.6, metrics.zero_one_loss, {}),
        ("auc", LOGISTIC, "binary", expit, metrics.roc_auc_score, {}),
        ("mlogloss", SOFTMAX, "classes", lambda s: softmax(s, axis=0), metrics.log_loss, {}),
        ("merror", SOFTMAX, "classes", lambda s: s.argmax(axis=0), metrics.zero_one_loss, {}),
    ],
)
def test_as_in_scikit_learn(name, params, kind, link, reference, options):
    objective, rows, scores = make_case(name, params, kind, 1, is_weighted=True)
    expected = reference(rows.labels, link(scores).T.squeeze(), sample_weight=rows.weights, **options)
    assert score(name, params, objective, rows, scores) == pytest.approx(expected, rel=1e-9)


def test_ranking_metrics_as_in_scikit_learn():
    random = np.random.default_rng(0)
    labels, scores = random.random((30, 20)), random.random((30, 20))
    rows = Dataset(None, labels.ravel(), None, group_starts=np.arange(0, 601, 20))
    found = score("ndcg@7", {"ndcg_exp_gain": False}, make_objective(RANKING), rows, scores.reshape(1, -1))
    assert found == pytest.approx(metrics.ndcg_score(labels, scores, k=7), rel=1e-9)
    found = score(
        "map", {}, make_objective(RANKING), replace(rows, labels=rows.labels.round()), scores.reshape(1, -1)
    )
    assert found == pytest.approx(
        metrics.label_ranking_average_precision_score(labels.round(), scores), rel=1e-9
    )


def test_each_metric_knows_its_direction():
    """If a new metric fails this, say below whether more of it is better."""
    higher = {name for name, *_ in CASES if higher_is_better(name)}
    assert higher == {name for name, *_ in CASES if name.startswith(("auc", "ndcg", "map", "pre"))} - {"mape"}
    assert (higher_is_better("mape"), higher_is_better("my-own")) == (False, None)


@pytest.mark.parametrize(
    ("name", "params", "labels", "message"),
    [
        ("loglos", {}, [0, 1], "Did you mean 'logloss'"),
        ("aft-nloglik", {}, [0, 1], "not supported"),
        ("rmse@3", {}, [0, 1], "takes nothing after an @"),
        ("error@high", {}, [0, 1], "needs a number after an @"),
        ("tweedie-nloglik@2", {}, [0, 1], r"must be a number in \[1, 2\)"),
        ("ndcg@0", {}, [0, 1], "needs a number of places"),
        ("quantile", {}, [0, 1], "needs quantile_alpha"),
        ("mlogloss", LOGISTIC, [0, 1], "does not suit binary:logistic"),
        ("logloss", SOFTMAX, [0, 1], "Its own metric is 'mlogloss'"),
        ("mae", QUANTILES, [0, 1], "Its own metric is 'quantile'"),
        ("merror", SOFTMAX, [0, 3], "from 0 to 2"),
        ("mape", {}, [0, 1], "other than 0"),
        ("auc", {}, [0, 2], "between 0 and 1"),
        ("aucpr", LOGISTIC, [1, 1], "needs two classes"),
        ("map", {}, [0, 2], "0 or 1"),
    ],
)
def test_a_metric_that_cannot_score_is_refused(name, params, labels, message):
    with pytest.raises(ValueError, match=message):
        score(name, params, make_objective(params), Dataset(None, np.array(labels, float), None), None)


def test_divergence_is_an_error():
    with pytest.raises(OverflowError, match="diverged"):
        score("rmse", {}, make_objective({}), Dataset(None, np.zeros(2), None), np.array([[1e200, 0]]))


@pytest.mark.parametrize("name", OBJECTIVES)
def test_metrics_get_the_probabilities_that_users_get(backend, name):
    objective = make_objective(objective_case(name).params)
    scores = backend.upload(np.random.default_rng(0).normal(0, 3, (objective.n_outputs, 100)))
    found = backend.download(backend.linker(objective.probability_link, scores.shape)(scores)).T
    expected = backend.download(objective.class_probabilities(backend, scores))
    np.testing.assert_array_equal(found, expected[:, -objective.n_outputs :])
