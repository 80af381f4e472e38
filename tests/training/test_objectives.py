"""The objectives that score each row on its own."""

import json

import numpy as np
import pytest
import xgboost
from scipy.special import expit, log_softmax

import gpuboost
from gpuboost.backends import open_backend
from gpuboost.backends.layout import Loss
from gpuboost.data.dataset import Dataset
from gpuboost.training.objectives import make_objective
from tests.helpers.boosters import assert_devices_train_alike, assert_trains_as_xgboost, gradients_of
from tests.helpers.objectives import (
    OBJECTIVES,
    RANKING_OBJECTIVES,
    Case,
    make_columns,
    make_rows,
    objective_case,
)
from tests.helpers.support import on_both, real_table

PLAIN_CASES = [objective_case(name) for name in OBJECTIVES if name not in RANKING_OBJECTIVES]
# Other parameters, other labels and several targets.
VARIED_CASES = [
    Case({"objective": "reg:squarederror"}, "any", 3),
    Case({"objective": "reg:squaredlog1perror"}, "positive", 2),
    Case({"objective": "reg:pseudohubererror", "huber_slope": 0.7}, "any"),
    Case({"objective": "reg:absoluteerror"}, "any", 2),
    Case({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.55]}, "any"),
    Case({"objective": "reg:tweedie", "tweedie_variance_power": 1.3}, "counts"),
    Case({"objective": "count:poisson"}, "counts", 2),
    Case({"objective": "binary:logistic", "scale_pos_weight": 3}, "binary", 3),
    Case({"objective": "binary:logitraw"}, "binary"),
]


def each_case_where(holds):
    cases = [case for case in PLAIN_CASES + VARIED_CASES if holds(make_objective(case.params))]
    ids = ["-".join(map(str, [*params.values(), kind, n_targets])) for params, kind, n_targets in cases]
    return pytest.mark.parametrize(Case._fields, cases, ids=ids)


def is_softmax(objective):
    return objective.loss == Loss.SOFTMAX


each_case = each_case_where(lambda objective: True)
pytestmark = pytest.mark.filterwarnings("ignore:.*is now deprecated")


@each_case
def test_both_backends_give_the_same_bits(cuda, params, kind, n_targets):
    objective, rows = make_objective(params, n_targets), make_rows(kind, n_targets, 2500)
    random = np.random.default_rng(1)
    scores = random.standard_normal((objective.n_outputs, 2500)) * random.choice([0, 1e-8, 1, 40, 900], 2500)
    assert np.isfinite(on_both(lambda backend: gradients_of(backend, objective, rows, scores))).all()
    assert np.isfinite(on_both(lambda backend: objective.predictions(backend, backend.upload(scores)))).all()


def spread(residuals, weights):
    return np.average(np.sqrt(abs(residuals)), weights=weights) ** 2


def smooth_pinball(residuals, scale, level):
    width = 0.04 * scale
    rounded = width * np.logaddexp(residuals / width, -residuals / width) / 2
    return scale * (rounded + (0.5 - level) * residuals)


def tweedie(scores, labels, power):
    return labels * np.exp((1 - power) * scores) / (power - 1) + np.exp((2 - power) * scores) / (2 - power)


def logistic(scores, labels, _, params):
    return np.where(labels == 1, params.scale_pos_weight, 1) * (np.logaddexp(0, scores) - labels * scores)


# Of scores, labels, the spread and the parameters. The last item tells if XGBoost's hessian is the true one.
FORMULAS = {
    "reg:squarederror": (lambda s, y, d, p: (s - y) ** 2 / 2, True),
    "reg:squaredlogerror": (lambda s, y, d, p: (np.log1p(s) - np.log1p(y)) ** 2 / 2, True),
    "reg:squaredlog1perror": (lambda s, y, d, p: (s - np.log1p(y)) ** 2 / 2, True),
    "reg:pseudohubererror": (lambda s, y, d, p: p.huber_slope * np.hypot(p.huber_slope, s - y), False),
    "reg:absoluteerror": (lambda s, y, d, p: d * np.hypot(d, s - y), False),
    "reg:quantileerror": (lambda s, y, d, p: smooth_pinball(s - y, d, *p.quantile_alpha), False),
    "reg:gamma": (lambda s, y, d, p: y * np.exp(-s) + s, False),
    "reg:tweedie": (lambda s, y, d, p: tweedie(s, y, p.tweedie_variance_power), False),
    "count:poisson": (lambda s, y, d, p: np.exp(s) - y * s, False),
    "reg:logistic": (logistic, True),
    "binary:logistic": (logistic, True),
    "binary:logitraw": (logistic, True),
    "binary:hinge": (lambda s, y, d, p: np.maximum(0, 1 - (2 * y - 1) * s), False),
}


@each_case_where(lambda objective: not is_softmax(objective) and len(objective.params.quantile_alpha) < 2)
def test_gradients_are_numerical_derivatives(backend, params, kind, n_targets):
    objective = make_objective(params)
    assert objective.name in FORMULAS, f"Add the loss that {objective.name} minimises to FORMULAS."
    rows, (loss, has_true_hessian), step = make_rows(kind, 1, 300), FORMULAS[objective.name], 1e-4
    scores = np.random.default_rng(1).uniform(-0.5, 1.5, 300)
    gradients, hessians = backend.download(gradients_of(backend, objective, rows, scores[None]))[0].T

    fixed = rows.labels, spread(scores - rows.labels, rows.weights), objective.params
    below, at, above = (rows.weights * loss(scores + shift, *fixed) for shift in (-step, 0, step))
    np.testing.assert_allclose(gradients, (above - below) / (2 * step), rtol=1e-5, atol=1e-6)
    assert (hessians >= 0).all()
    if has_true_hessian:
        np.testing.assert_allclose(hessians, (above - 2 * at + below) / step**2, rtol=1e-4, atol=1e-5)


@each_case_where(is_softmax)
def test_softmax_gradients_are_numerical_derivatives(backend, params, kind, n_targets):
    rows, scores = make_rows(kind, n_targets, 100), np.random.default_rng(1).standard_normal((3, 100))
    objective = make_objective(params)
    found = backend.download(gradients_of(backend, objective, rows, scores))[..., 0]
    for k, shift in enumerate(1e-5 * np.eye(3)[:, :, None]):
        change = log_softmax(scores - shift, axis=0) - log_softmax(scores + shift, axis=0)
        expected = rows.weights * change[rows.labels.astype(int), np.arange(100)] / 2e-5
        np.testing.assert_allclose(found[k], expected, rtol=1e-5)


@each_case
def test_gradients_do_not_wait_for_the_device(emulator, params, kind, n_targets):
    objective, rows = make_objective(params, n_targets), make_rows(kind, n_targets, 40)
    with open_backend("cuda", None, 10**9) as backend:
        fill, shape = objective.gradients(backend, rows), (objective.n_outputs, 40)
        before = emulator.counts["syncs"], emulator.counts["bytes to device"]
        fill(backend.zeros(shape, np.float64), backend.zeros((*shape, 2), np.float32), 0)
        assert (emulator.counts["syncs"], emulator.counts["bytes to device"]) == before


@each_case
@pytest.mark.parametrize("is_weighted", [False, True])
def test_base_score_and_default_metric_are_xgboosts(params, kind, n_targets, is_weighted):
    objective, rows = make_objective(params, n_targets), make_rows(kind, n_targets, 200, is_weighted)
    matrix, history = xgboost.DMatrix(rows.table, rows.labels, weight=rows.weights), {}
    booster = xgboost.train(
        params | {"nthread": 1}, matrix, 1, evals=[(matrix, "all")], evals_result=history, verbose_eval=False
    )
    expected = json.loads(json.loads(booster.save_config())["learner"]["learner_model_param"]["base_score"])

    base_scores = objective.base_scores(rows, None)
    np.testing.assert_allclose(objective.given_base_score(base_scores), expected, atol=1e-5)
    np.testing.assert_allclose(objective.base_scores(rows, expected), base_scores, atol=1e-5)
    assert list(history["all"]) == [objective.default_metric]


@pytest.mark.parametrize(
    ("params", "labels", "message"),
    [
        ({"objective": "reg:squaredlogerror"}, [0, -1], "above -1.* 1 of the labels of valid .* first is -1"),
        ({"objective": "reg:gamma"}, [1, 0], "above 0"),
        ({"objective": "reg:tweedie"}, [1, -0.5], "0 or more"),
        ({"objective": "count:poisson"}, [1, -2], "0 or more"),
        ({"objective": "binary:logistic"}, [-1, 1], "between 0 and 1"),
        ({"objective": "binary:hinge"}, [0, 0.5], "0 or 1"),
        ({"objective": "multi:softmax", "num_class": 3}, [1, 3], r"from 0 to 2 \(num_class is 3\)"),
        ({"objective": "multi:softprob", "num_class": 3}, [1, 0.5], "whole numbers"),
        ({"objective": "rank:ndcg"}, [1, 32], "ndcg_exp_gain=False"),
        ({"objective": "rank:ndcg", "ndcg_exp_gain": False}, [0.5, -1], "0 or more"),
        ({"objective": "rank:map"}, [1, 2], "0 or 1"),
        ({}, [[1, 2]], r"have 2 column\(s\), but the model has 1"),
    ],
)
def test_labels_outside_the_domain_are_refused(params, labels, message):
    with pytest.raises(ValueError, match=message):
        make_objective(params).check_labels(Dataset(None, np.array(labels, float), None), " of valid")


@pytest.mark.parametrize(
    ("params", "n_targets", "message"),
    [
        ({"objective": "reg:squarrederror"}, 1, "Did you mean 'reg:squarederror'"),
        ({"objective": "survival:cox"}, 1, "XGBoost's objective 'survival:cox' is not supported"),
        ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, 1, "lambdarank_unbiased is not supported"),
        ({"objective": "rank:ndcg", "lambdarank_pair_method": "all"}, 1, "lambdarank_pair_method must be"),
        ({"objective": "rank:map"}, 2, "takes one label per row"),
        ({"objective": "multi:softprob"}, 1, "needs num_class"),
        ({"objective": "binary:logistic", "num_class": 2}, 1, "num_class=2 does not suit"),
        ({"objective": "reg:quantileerror"}, 1, "needs quantile_alpha"),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.9, 0.1]}, 1, "in increasing order"),
        ({"objective": "reg:quantileerror", "quantile_alpha": 90}, 1, "quantile_alpha must be"),
        ({"objective": "reg:tweedie", "tweedie_variance_power": 2}, 1, "tweedie_variance_power must be"),
        ({"objective": "reg:pseudohubererror", "huber_slope": 0}, 1, "huber_slope must be"),
        ({"objective": "binary:hinge", "scale_pos_weight": 2}, 1, "scale_pos_weight=2.0 has no meaning"),
    ],
)
def test_bad_parameters_are_refused(params, n_targets, message):
    with pytest.raises(ValueError, match=message):
        make_objective(params, n_targets)


def test_a_parameter_of_another_objective_is_pointed_out():
    matrix = gpuboost.DMatrix(*make_columns("positive", 1, 20)[:2])
    with pytest.warns(UserWarning, match="mean nothing to this objective: tweedie_variance_power"):
        gpuboost.train({"objective": "reg:gamma", "tweedie_variance_power": 1.2}, matrix, 1)


def test_the_error_names_the_eval_set_whose_labels_do_not_suit():
    X, y, _ = make_columns("positive", 1, 20)
    evals = [(gpuboost.DMatrix(X, y * 0), "valid")]
    with pytest.raises(ValueError, match=r"'mape' needs labels that are other than 0, .* of valid"):
        gpuboost.train({"eval_metric": "mape"}, gpuboost.DMatrix(X, y), 1, evals)


@each_case
@pytest.mark.parametrize("base_score", [None, 0.3])
def test_training_matches_xgboost(params, kind, n_targets, base_score):
    X, y, weights = make_columns(kind, n_targets, 200)
    params = params | {"max_depth": 3, "base_score": base_score}
    assert_trains_as_xgboost(params, {"data": X, "label": y, "weight": weights})


@each_case
def test_both_backends_train_the_same_model(cuda, params, kind, n_targets):
    X, y, weights = make_columns(kind, n_targets, 120)
    assert_devices_train_alike(params, gpuboost.DMatrix(X[:, :2], y, weight=weights))


@pytest.mark.parametrize("name", ["reg:absoluteerror", "reg:quantileerror", "reg:gamma", "reg:tweedie"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_unit_of_the_labels_does_not_matter(name, unit):
    X, y, _ = make_columns("positive", 1, 200)
    params = {"objective": name, "max_depth": 2, "lambda": 0, "min_child_weight": 0}
    params |= {"quantile_alpha": 0.7} if name == "reg:quantileerror" else {}
    plain, scaled = (
        gpuboost.train(params, gpuboost.DMatrix(X, y * each), 5).inplace_predict(X) for each in (1, unit)
    )
    np.testing.assert_allclose(scaled / unit, plain, rtol=1e-4)


@each_case_where(lambda objective: not is_softmax(objective))
def test_constant_labels_are_predicted(params, kind, n_targets):
    X, y, _ = make_columns(kind, n_targets, 50)
    booster = gpuboost.train(params | {"min_child_weight": 0}, gpuboost.DMatrix(X, y * 0 + 1), 3)
    found = booster.inplace_predict(X)
    np.testing.assert_allclose(expit(found) if "logitraw" in params["objective"] else found, 1, rtol=1e-9)


def test_quantiles_cover_their_share_of_held_out_rows():
    X, y = real_table("diamonds", 6000)
    levels = [0.1, 0.5, 0.9]
    model = gpuboost.XGBRegressor(objective="reg:quantileerror", quantile_alpha=levels, max_depth=3)
    found = model.fit(X[:4000], y[:4000]).predict(X[4000:])
    assert (np.diff(found) >= 0).all()
    np.testing.assert_allclose((y[4000:, None] <= found).mean(axis=0), levels, atol=0.05)
