"""Gradient boosting, against worked examples, scikit-learn, and itself on another device."""

import math
import pickle
import re
import runpy

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, ensemble
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import DecisionTreeRegressor, GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.backends.cuda.source import Variant, kernel_parameters, kernel_source
from gpuboost.data.reading import class_labels, numeric_labels, read_dense_dataset
from gpuboost.training.cart import CartGrower
from gpuboost.training.cart.gbdt import split_validation
from tests.helpers.rounds import ONE_GRAPH, cost_of_a_round
from tests.helpers.support import REPOSITORY, assert_same_model, make_table

LOSSES = {
    "binomial": ("log_loss", 2),
    "multinomial": ("log_loss", 3),
    "exponential": ("exponential", 2),
} | {name: (name, None) for name in ("squared_error", "absolute_error", "huber", "quantile")}
every_loss = pytest.mark.parametrize("case", LOSSES)


def make(case, n_rows=300, missing=0.0, **params):
    """An unfitted model, and a table for it that scikit-learn's float32 does not round."""
    loss, n_classes = LOSSES[case]
    X, y = make_table(n_rows, n_classes=n_classes, missing=missing)
    kind = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    return kind(**{"loss": loss, "n_estimators": 10, "random_state": 0} | params), X.astype(np.float32), y


def make_weights(n_rows):
    return np.random.default_rng(1).uniform(0.2, 3, n_rows)


def counterpart(model):
    kind = getattr(ensemble, type(model).__name__)
    return kind(**{name: getattr(model, name) for name in kind().get_params()})


def raw(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


def assert_close(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-8, equal_nan=False)


def test_the_worked_example(device):
    X, y = np.arange(1.0, 11)[:, None], [5.56, 5.70, 5.91, 6.40, 6.80, 7.05, 8.90, 8.70, 9.00, 9.05]
    model = GradientBoostingRegressor(n_estimators=2, max_depth=1, learning_rate=1).fit(X, y)
    assert model.init_.predict(X[:1]) == pytest.approx(7.307)
    assert model.estimators_[0, 0].tree_.threshold[0] == 6.5
    np.testing.assert_allclose(next(model.staged_predict(X)), [6.2367] * 6 + [8.9125] * 4, atol=5e-5)


@every_loss
@pytest.mark.parametrize("is_weighted", [False, True])
def test_exact_splits_predict_what_scikit_learn_does(case, is_weighted):
    # Gradients with two values tie often in small nodes, unless weights tell the rows apart.
    model, X, y = make(case, 1200, max_bins=None, max_depth=3 if is_weighted else 2, min_samples_leaf=30)
    model.set_params(n_estimators=10 if is_weighted else 6)
    weights = make_weights(len(y)) if is_weighted else None
    ours, theirs = model.fit(X, y, weights), counterpart(model).fit(X, y, weights)
    assert_close(raw(ours, X), raw(theirs, X))
    assert_close(ours.train_score_, theirs.train_score_)
    assert_close(ours.feature_importances_, theirs.feature_importances_)
    assert_close(ours.apply(X), theirs.apply(X))
    assert_close(ours.estimators_[-1, -1].predict(X), theirs.estimators_[-1, -1].predict(X))
    for name in ("n_estimators_", "n_trees_per_iteration_", "max_features_", "n_features_in_"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert_close(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))
    if is_classifier(ours):
        assert_close(ours.init_.class_prior_, theirs.init_.class_prior_)
        for name in ("predict", "predict_proba", "predict_log_proba"):
            assert_close(getattr(ours, name)(X), getattr(theirs, name)(X))
        for name in ("staged_decision_function", "staged_predict_proba"):
            assert_close(list(getattr(ours, name)(X)), list(getattr(theirs, name)(X)))


@pytest.mark.parametrize(
    "params",
    [
        {"init": "zero"},
        {"max_leaf_nodes": 5, "max_depth": None},
        {"min_impurity_decrease": 0.003},
        {"ccp_alpha": 0.003},
        {"min_weight_fraction_leaf": 0.1},
        {"min_samples_split": 0.3},
        {"learning_rate": 0.0},
    ],
    ids=str,
)
@pytest.mark.parametrize("case", ["binomial", "huber"])
def test_parameters_act_as_in_scikit_learn(case, params):
    # scikit-learn splits a tiny node of equal, clipped gradients on rounding noise.
    model, X, y = make(case, min_samples_leaf=5, **params)
    weights = make_weights(len(y))
    assert_close(raw(model.fit(X, y, weights), X), raw(counterpart(model).fit(X, y, weights), X))


def test_default_parameters_are_those_of_scikit_learn():
    for model in (GradientBoostingClassifier(), GradientBoostingRegressor()):
        assert getattr(ensemble, type(model).__name__)().get_params().items() <= model.get_params().items()


@pytest.fixture
def grown_on(monkeypatch):
    """The gradients and the weights of each tree that the CPU grows."""
    seen, grow = [], CartGrower.grow

    def note_and_grow(grower, labels, weights, keys):
        seen.append((labels.values[:, 0].copy(), weights[0].copy()))
        grow(grower, labels, weights, keys)

    monkeypatch.setattr(CartGrower, "grow", note_and_grow)
    return seen


@every_loss
def test_subsampled_rounds_match_scikit_learn_given_the_same_rows(case, grown_on, monkeypatch):
    model, X, y = make(case, subsample=0.6, min_samples_leaf=15, max_depth=2)
    ours = model.fit(X, y, make_weights(len(y)))
    masks = [weights > 0 for _, weights in grown_on[:: ours.n_trees_per_iteration_]]
    assert [mask.sum() for mask in masks] == [180] * 10
    monkeypatch.setattr("sklearn.ensemble._gb._random_sample_mask", lambda *_: masks.pop(0))
    theirs = counterpart(model).fit(X, y, make_weights(len(y)))
    assert_close(raw(ours, X), raw(theirs, X))
    for name in ("train_score_", "oob_scores_", "oob_score_"):
        assert_close(getattr(ours, name), getattr(theirs, name))
    first = int(case == "huber")  # scikit-learn measures its starting loss before it has chosen a delta
    assert_close(ours.oob_improvement_[first:], theirs.oob_improvement_[first:])
    assert not hasattr(ours.set_params(subsample=1.0).fit(X, y), "oob_score_")


def test_rounds_draw_rows_independently(grown_on):
    model, X, y = make("squared_error", 1000, n_estimators=100, max_depth=1, subsample=0.5)
    model.fit(X, y)
    masks = np.array([weights for _, weights in grown_on])
    assert abs(masks @ masks.T - 250)[np.triu_indices(100, 1)].max() < 45
    assert masks.sum(axis=0).std() == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("case", ["multinomial", "squared_error", "huber"])
def test_early_stopping_matches_scikit_learn_given_the_same_rows(case, monkeypatch):
    model, X, y = make(case, n_estimators=200, n_iter_no_change=3, tol=0.01, validation_fraction=0.2)
    model.set_params(learning_rate=0.3, min_samples_leaf=20)
    weights = make_weights(len(y))
    dataset = read_dense_dataset(X, y, weights, class_labels if is_classifier(model) else numeric_labels)
    training, held = split_validation(dataset, 0, 0.2)
    assert len(held.labels) == 60
    parts = [getattr(part, name) for name in ("values", "labels", "weights") for part in (training, held)]
    monkeypatch.setattr("sklearn.ensemble._gb.train_test_split", lambda *_, **__: parts)
    ours, theirs = model.fit(X, y, weights), counterpart(model).fit(X, y, weights)
    assert 3 < ours.n_estimators_ == theirs.n_estimators_ == len(ours) < 200
    assert_close(ours.train_score_, theirs.train_score_)


@every_loss
@pytest.mark.parametrize(
    ("n_rows", "is_varied", "is_weighted"), [(120, True, False), (1100, False, False), (1300, True, True)]
)
def test_cuda_and_the_cpu_agree_to_the_bit(cuda, case, n_rows, is_varied, is_weighted):
    varied = {"subsample": 0.7, "n_iter_no_change": 2, "max_features": 3} if is_varied else {}
    model, X, y = make(case, n_rows, missing=0.1, n_estimators=3, max_depth=2, **varied)
    weights = make_weights(n_rows) if is_weighted else None
    on_cuda, on_cpu = (clone(model).set_params(device=name).fit(X, y, weights) for name in ("cuda", "cpu"))
    assert on_cuda.device_.startswith("cuda")
    assert_same_model(on_cuda, on_cpu)
    for name in ["train_score_"] + ["oob_scores_", "oob_improvement_"] * is_varied:
        np.testing.assert_array_equal(getattr(on_cuda, name), getattr(on_cpu, name))


@every_loss
@pytest.mark.parametrize("is_varied", [False, True])
def test_a_later_round_is_one_graph(emulator, case, is_varied):
    varied = {"subsample": 0.7, "n_iter_no_change": 9} if is_varied else {}
    model, X, y = make(case, 1200 if case == "binomial" else 70, max_depth=1, **varied)
    weights = make_weights(len(y)) if is_varied else None
    assert (
        cost_of_a_round(emulator, lambda n: model.set_params(n_estimators=n).fit(X, y, weights)) == ONE_GRAPH
    )


@pytest.mark.parametrize(
    ("case", "n_launches"),
    [("squared_error", 2), ("binomial", 4), ("multinomial", 10), ("quantile", 10), ("huber", 20)],
)
def test_the_launches_between_trees(emulator, case, n_launches):
    model, X, y = make(case, 70, n_estimators=1)
    model.fit(X, y)
    kernels = {
        name
        for stage in ("gbdt", "line_search")
        for name in kernel_parameters(kernel_source(stage, Variant()))
    }
    n_at_start = 3  # the scores, the weights and the first gradients
    assert sum(emulator.launches[name] for name in kernels) == n_at_start + n_launches


@pytest.mark.parametrize("case", ["multinomial", "absolute_error"])
def test_rounds_past_a_stop_are_dropped(emulator, case, monkeypatch):
    monkeypatch.setattr("gpuboost.training.cart.grower._MAX_UNREAD_ROUNDS", 5)
    model, X, y = make(case, 100, n_estimators=50, max_depth=1, n_iter_no_change=6, tol=9.0, subsample=0.8)
    batched, unbatched = (clone(model).set_params(device=name).fit(X, y) for name in ("cuda", "cpu"))
    assert (batched.n_estimators_, emulator.launches["begin_gbdt_round"]) == (7, 10)
    assert_same_model(batched, unbatched)
    assert_same_model(batched.estimators_[-1, -1], unbatched.estimators_[-1, -1])
    np.testing.assert_array_equal(batched.oob_improvement_, unbatched.oob_improvement_)


@pytest.mark.parametrize(("case", "chunk_rows"), [("binomial", 64), ("multinomial", 512)])
def test_losses_agree_to_the_bit_over_many_chunks_or_long_ones(cuda, case, chunk_rows, monkeypatch):
    monkeypatch.setattr("gpuboost.training.cart.gbdt.chunk_rows_of", lambda n_rows: chunk_rows)
    model, X, y = make(case, 2500, n_estimators=1, max_depth=1, subsample=0.5)
    on_cuda, on_cpu = (clone(model).set_params(device=name).fit(X, y) for name in ("cuda", "cpu"))
    assert (on_cuda.train_score_, on_cuda.oob_score_) == (on_cpu.train_score_, on_cpu.oob_score_)


def test_trees_of_any_depth_agree_to_the_bit(cuda):
    model, X, y = make("huber", 400, n_estimators=2, max_depth=None)
    assert_same_model(*(clone(model).set_params(device=name).fit(X, y) for name in ("cuda", "cpu")))


def test_device_input_gives_device_results(cupy):
    model, X, y = make("multinomial", 60, n_estimators=1, max_depth=1, warm_start=True, n_iter_no_change=5)
    weights, on_device = np.arange(60) % 3.0, cupy.asarray(X)
    on_cpu = clone(model).set_params(device="cpu", n_estimators=2).fit(X, y, weights)
    for n_rounds in (1, 2):
        model.set_params(n_estimators=n_rounds).fit(on_device, cupy.asarray(y), cupy.asarray(weights))
    assert_same_model(model, on_cpu)
    for name in ("predict", "predict_proba", "decision_function", "apply"):
        np.testing.assert_array_equal(getattr(model, name)(on_device).get(), getattr(on_cpu, name)(X))
    assert_close(model.predict_log_proba(on_device).get(), on_cpu.predict_log_proba(X))
    *_, last = model.staged_predict_proba(on_device)
    np.testing.assert_array_equal(last.get(), on_cpu.predict_proba(X))


@every_loss
@pytest.mark.parametrize("subsample", [1.0, 0.5])
def test_ten_and_ten_rounds_equal_twenty(case, subsample):
    model, X, y = make(case, 1100, subsample=subsample, max_features=2, warm_start=True)
    whole = clone(model).set_params(n_estimators=20).fit(X, y)
    model = pickle.loads(pickle.dumps(model.fit(X, y))).set_params(n_estimators=20).fit(X, y)
    assert_same_model(model, whole)
    assert_same_model(model.estimators_[-1, 0], whole.estimators_[-1, 0])
    for name in ["train_score_"] + ["oob_scores_", "oob_improvement_"] * (subsample < 1):
        np.testing.assert_array_equal(getattr(model, name), getattr(whole, name))
    assert_same_model(model.fit(X, y), whole)


@every_loss
def test_rows_of_weight_zero_are_as_if_deleted(case):
    model, X, y = make(case, subsample=0.8, n_iter_no_change=4, min_samples_leaf=0.05)
    assert_same_model(clone(model).fit(X, y, 1 - np.arange(len(y)) % 2), model.fit(X[::2], y[::2]))


def test_stages_end_at_the_prediction_and_can_be_overwritten():
    model, X, y = make("squared_error")
    for stage in model.fit(X, y).staged_predict(X):
        last, stage[:] = stage.copy(), 0
    np.testing.assert_array_equal(last, model.predict(X))
    assert model.ensemble_.value.ndim == 1
    assert isinstance(model[0][0], DecisionTreeRegressor)


def test_a_monitor_sees_each_round_and_can_end_the_fit():
    model, X, y = make("binomial")
    seen = []
    model.fit(X, y, monitor=lambda i, so_far, _: seen.append(so_far.train_score_[i]) or i == 3)
    assert seen == model.train_score_.tolist()
    assert_same_model(model, clone(model).set_params(n_estimators=4).fit(X, y))


def test_older_parameters():
    assert make("binomial")[0].set_params(max_features="auto").fit(*make("binomial")[1:]).max_features_ == 2
    model, X, y = make("squared_error", max_features="auto", criterion="friedman_mse")
    assert model.fit(X, y).max_features_ == 5
    assert model.set_params(min_impurity_split=100).fit(X, y).ensemble_.depths().max() == 0


def test_verbose_shows_a_progress_bar(capsys):
    model, X, y = make("squared_error")
    model.fit(X, y)
    assert capsys.readouterr().err == ""
    model.set_params(verbose=1).fit(X, y)
    assert "10/10" in capsys.readouterr().err


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1]], ids=str)
def test_frames_missing_values_and_any_labels(labels):
    frame = pd.DataFrame({"x": [0, 1, np.inf, np.nan, np.nan], "constant": 1.0})
    y = np.array(labels)[[0, 0, 0, 1, 1]]
    model = GradientBoostingClassifier(n_estimators=10).fit(frame, y)
    np.testing.assert_array_equal(model.predict(frame[["constant", "x"]]), y, strict=True)
    assert model.feature_names_in_.tolist() == ["x", "constant"]


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "quantile"])
def test_a_constant_target_gives_single_leaves(loss):
    model, X, _ = make(loss, 1100)
    assert (model.fit(X, np.full(len(X), 0.1)).predict(X) == 0.1).all()
    assert model.ensemble_.depths().max() == 0
    assert not model.feature_importances_.any()


@pytest.mark.parametrize("case", ["binomial", "multinomial", "exponential"])
def test_steps_stay_sane_as_gradients_vanish(case):
    model, X, _ = make(case, 1100, n_estimators=60, learning_rate=1.0)
    y = np.digitize(X[:, 0].round(1), [0, 1][: LOSSES[case][1] - 1])
    model.fit(X.round(1), y)
    assert model.train_score_[-1] < 1e-12
    assert max(abs(tree.predict(X)).max() for tree in model.estimators_[10:].ravel()) < 1.01


@pytest.mark.parametrize("fault", ["labels", "weights", "offset"])
def test_extreme_scales_do_not_spoil_the_ordinary_rows(fault):
    model, X, y = make("squared_error", 2000, n_estimators=30, learning_rate=0.5)
    weights, labels = np.ones(len(y)), y + 1e9 * (fault == "offset")
    weights[:5] = 1e7 if fault == "weights" else 1
    labels[:3] = 1e6 if fault == "labels" else labels[:3]
    if fault == "offset":
        model.set_params(init="zero", learning_rate=1.0)
    ours, theirs = (
        np.median(abs(each.fit(X, labels, weights).predict(X) - labels))
        for each in (model, counterpart(model))
    )
    assert ours < 1.3 * theirs


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "huber"}, "loss must be one of"),
        ({"loss": "exponential"}, "needs two classes"),
        ({"init": DummyRegressor()}, "estimator is not supported"),
        ({"criterion": "gini"}, "criterion"),
        *(
            ({name: value}, name)
            for name, value in {
                "n_estimators": 0,
                "learning_rate": -1,
                "subsample": 0,
                "n_iter_no_change": 0,
                "validation_fraction": 1,
                "tol": -1,
                "max_depth": 0,
                "max_bins": 1,
                "warm_start": "yes",
                "verbose": "loud",
            }.items()
        ),
    ],
)
def test_bad_parameters_are_refused_before_the_device_is_used(emulator, params, message):
    model, X, y = make("multinomial", **params)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert not any(emulator.counts.values())
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_failed_fit_leaves_the_earlier_model():
    model, X, y = make("binomial", warm_start=True)
    before = model.fit(X, y).predict_proba(X)
    for params, data, message in [
        ({"n_estimators": 5}, (X, y), "at least the 10 fitted"),
        ({"n_estimators": 20}, (X, y + 1), "same classes"),
        ({}, (X[:, :2], y), "expecting 5 features"),
        ({}, (X, y, y), "only one class"),
        ({"loss": "exponential"}, (X, y), "cannot change"),
        ({"warm_start": False, "n_iter_no_change": 1}, (X[:2], [0, 1]), "rows to hold out"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.set_params(**params).fit(*data)
        np.testing.assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("n_rows", [100, 1100])
def test_divergence_is_an_error_that_leaves_the_earlier_model(n_rows):
    model, X, y = make("squared_error", n_rows)
    before = model.fit(X, y).predict(X)
    with pytest.raises(OverflowError, match="Lower learning_rate"):
        model.set_params(learning_rate=1e30).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("case", ["squared_error", "huber", "exponential"])
def test_trees_get_finite_gradients_after_a_divergence(case, grown_on):
    model, X, y = make(case, 100, learning_rate=1e150, subsample=0.9)
    with pytest.raises(OverflowError, match="Lower learning_rate"):
        model.fit(X, y, 1e20 * make_weights(len(y)))
    assert len(grown_on) == 10
    assert np.isfinite(grown_on).all()


@pytest.mark.parametrize("case", ["squared_error", "huber"])
def test_divergence_is_an_error_on_a_gpu(cuda, case):
    model, X, y = make(case, 1100, learning_rate=1e150, n_estimators=5, max_depth=2)
    with pytest.raises(OverflowError, match="Lower learning_rate"):
        model.fit(X, y)


@pytest.mark.parametrize(
    "name",
    ["iris", "wine", "diabetes"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("breast_cancer", "digits")],
)
def test_held_out_quality_is_that_of_scikit_learn(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    kind = GradientBoostingRegressor if name == "diabetes" else GradientBoostingClassifier
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

    def held_out_loss(model):
        model.fit(X_train, y_train)
        if is_classifier(model):
            return log_loss(y_test, model.predict_proba(X_test))
        return mean_squared_error(y_test, model.predict(X_test))

    models = [kind(random_state=seed) for seed in range(4)]
    ours = [held_out_loss(model) for model in models]
    theirs = [held_out_loss(counterpart(model)) for model in models]
    assert np.mean(ours) <= np.mean(theirs) + 2 * math.hypot(np.std(ours, ddof=1), np.std(theirs, ddof=1))


@parametrize_with_checks(
    [
        GradientBoostingClassifier(n_estimators=5),
        GradientBoostingRegressor(n_estimators=5, learning_rate=0.5),
    ],
    expected_failed_checks=lambda estimator: {
        "check_sample_weight_equivalence_on_dense_data": "repeated rows round tied gains differently"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_survives_pickling():
    model, X, y = make("binomial", 600, learning_rate=0.5)
    grid = {"gradientboostingclassifier__max_depth": [1, 4]}
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=3).fit(X, y)
    assert search.best_estimator_[-1].max_depth == 4
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X)
    )


def test_the_example(capsys):
    runpy.run_path(str(REPOSITORY / "examples/gradient_boosting_search.py"))
    assert float(re.search(r"accuracy (\S+)", capsys.readouterr().out)[1]) > 0.9
