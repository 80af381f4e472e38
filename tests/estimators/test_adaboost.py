"""AdaBoost against known answers, against scikit-learn's, and between the backends."""

import pickle
import re
import runpy
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, ensemble, tree
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    prediction,
)
from gpuboost.backends import open_backend
from gpuboost.training.randomness import keys_of
from gpuboost.training.sums import to_fixed_point
from tests.helpers.rounds import ONE_GRAPH, cost_of_a_round
from tests.helpers.support import REPOSITORY, assert_same_model, make_table

assert_close = partial(np.testing.assert_allclose, rtol=1e-7, atol=1e-9)
assert_equal = np.testing.assert_array_equal
each_task = pytest.mark.parametrize("n_classes", [2, 3, None])


def booster(n_classes, **params):
    kind = AdaBoostClassifier if n_classes else AdaBoostRegressor
    return kind(**{"n_estimators": 4, "random_state": 0} | params)


def uneven_weights(n_rows):
    return np.random.default_rng(1).uniform(0.2, 3, n_rows)


def assert_same_fit(first, second):
    assert_same_model(first, second)
    assert_equal(first.estimator_weights_, second.estimator_weights_)
    assert_equal(first.estimator_errors_, second.estimator_errors_)


def test_the_worked_example(device):
    X, y = np.arange(10.0)[:, None], np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
    model = AdaBoostClassifier(n_estimators=3, algorithm="SAMME").fit(X, y)
    assert [member.tree_.threshold[0] for member in model.estimators_] == [2.5, 8.5, 5.5]
    assert_close(model.estimator_errors_, [0.3, 0.21429, 0.18182], atol=1e-5)
    assert_close(model.estimator_weights_ / 2, [0.4236, 0.6496, 0.7520], atol=1e-4)
    assert_equal(model.predict(X), y)


def test_degenerate_weights(device):
    X, y = datasets.load_iris(return_X_y=True)
    model = AdaBoostClassifier(n_estimators=500, learning_rate=3, random_state=0).fit(X, y)
    for values in (model.estimator_weights_, model.feature_importances_, model.predict_proba(X)):
        assert np.isfinite(values).all()
    assert_close(model.feature_importances_.sum(), 1)


@each_task
@pytest.mark.parametrize("n_rows", [200, 2000])
@pytest.mark.parametrize("learning_rate", [1e-30, 30, 1e100])
def test_extreme_learning_rates(n_classes, n_rows, learning_rate):
    X, y = make_table(n_rows, n_classes=n_classes)
    model = booster(n_classes, n_estimators=10, learning_rate=learning_rate).fit(X, y)
    scores = model.predict_proba(X) if n_classes else model.predict(X)
    for values in (model.estimator_weights_, model.feature_importances_, scores):
        assert np.isfinite(values).all()


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    ("n_rows", "params"),
    [
        (300, {"max_depth": 1}),
        (1500, {"max_depth": 1}),
        (400, {"max_depth": 3, "criterion": "entropy", "min_samples_leaf": 25}),
        (400, {"max_depth": 2, "min_samples_leaf": 10, "class_weight": {0: 1.5}}),
        (400, {"max_depth": 2, "min_samples_leaf": 10, "class_weight": "balanced"}),
        (400, {"max_leaf_nodes": 4, "min_weight_fraction_leaf": 0.1}),
    ],
)
def test_exact_splits_give_sklearns_classifier(n_classes, n_rows, params):
    X, y = make_table(n_rows, n_classes=n_classes)
    X, weights = X.astype(np.float32), uneven_weights(n_rows)
    y[:20] = 0
    shared = {"estimator": tree.DecisionTreeClassifier(**params), "n_estimators": 12, "learning_rate": 0.7}
    ours = AdaBoostClassifier(**shared, max_bins=None, random_state=0).fit(X, y, weights)
    theirs = ensemble.AdaBoostClassifier(**shared, random_state=0).fit(X, y, weights)
    for name in ("estimator_weights_", "estimator_errors_", "feature_importances_", "classes_", "n_classes_"):
        assert_close(getattr(ours, name), getattr(theirs, name), err_msg=name)
    for name in ("predict", "decision_function", "predict_proba", "predict_log_proba"):
        assert_close(getattr(ours, name)(X), getattr(theirs, name)(X), err_msg=name)
    for name in ("staged_predict", "staged_decision_function", "staged_predict_proba"):
        assert_close(list(getattr(ours, name)(X)), list(getattr(theirs, name)(X)), err_msg=name)
    assert_close(list(ours.staged_score(X, y, weights)), list(theirs.staged_score(X, y, weights)))
    assert_close(ours[-1].predict_proba(X), theirs[-1].predict_proba(X))


class OurDraws(np.random.RandomState):
    """Gives scikit-learn the bootstrap samples that seed 0 gives gpuboost."""

    n_rounds = 0

    def choice(self, rows, size, replace, p):
        key = keys_of(0, range(self.n_rounds, self.n_rounds + 1))
        self.n_rounds += 1
        with open_backend("cpu", 1, size) as backend:
            return rows.repeat(backend.count_draws(key, size, size, to_fixed_point(p)[0].cumsum())[0])


@pytest.mark.parametrize(
    ("loss", "params"),
    [
        ("linear", {"max_depth": 1}),  # deeper nodes can be small enough for two features to tie
        ("square", {"max_depth": 4, "min_samples_leaf": 30}),
        ("exponential", {"max_leaf_nodes": 6, "min_samples_split": 150}),
    ],
)
def test_the_same_draws_give_sklearns_regressor(loss, params):
    X, y = make_table(500)
    X, weights = np.rint(X * 64), uneven_weights(500)  # both then round every threshold alike
    shared = {"estimator": tree.DecisionTreeRegressor(**params), "loss": loss, "learning_rate": 0.7}
    ours = AdaBoostRegressor(**shared, n_estimators=10, random_state=0).fit(X, y, weights)
    theirs = ensemble.AdaBoostRegressor(**shared, n_estimators=10, random_state=OurDraws(0)).fit(
        X, y, weights
    )
    for name in ("estimator_weights_", "estimator_errors_", "feature_importances_"):
        assert_close(getattr(ours, name), getattr(theirs, name), err_msg=name)
    assert_close(ours.predict(X), theirs.predict(X))
    assert_close(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))
    assert_close(list(ours.staged_score(X, y)), list(theirs.staged_score(X, y)))
    assert sorted(ours[0].tree_.n_node_samples) == sorted(theirs[0].tree_.n_node_samples)


def test_the_regressor_s_error_counts_the_rows_that_were_not_drawn():
    X, y = make_table(20_000, 3)
    model = AdaBoostRegressor(n_estimators=1, random_state=0).fit(X, y)
    errors = abs(model.predict(X) - y)
    assert model.estimator_errors_[0] == pytest.approx(errors.mean() / errors.max())


def test_medians_do_not_depend_on_the_chunk(device, monkeypatch):
    X, y = make_table(101)
    model = booster(None).fit(X, y)
    whole = model.predict(X)
    monkeypatch.setattr(prediction, "_CHUNK_BITS", 6)
    assert_equal(model.predict(X), whole)


@pytest.mark.parametrize("n_rows", [200, 1200])
@pytest.mark.parametrize(
    ("n_classes", "params"),
    [
        (2, {}),
        (3, {"estimator": DecisionTreeClassifier(max_depth=2, max_features=3, class_weight={0: 1.2})}),
        (None, {"loss": "linear"}),
        (None, {"loss": "square", "estimator": DecisionTreeRegressor(max_depth=2, min_samples_leaf=9)}),
        (None, {"loss": "exponential"}),
    ],
)
def test_both_backends_give_the_same_bits(cuda, n_rows, n_classes, params):
    X, y = make_table(n_rows, n_classes=n_classes, missing=0.05)
    on_gpu, on_cpu = (
        booster(n_classes, device=name, learning_rate=0.8, **params).fit(X, y, uneven_weights(n_rows))
        for name in ("cuda", "cpu")
    )
    assert (on_gpu.device_[:4], len(on_gpu)) == ("cuda", 4)
    assert_same_fit(on_gpu, on_cpu)
    assert_same_model(on_gpu[-1], on_cpu[-1])
    for name in ("predict", "decision_function", "predict_proba") if n_classes else ("predict",):
        assert_equal(getattr(on_gpu, name)(X), getattr(on_cpu, name)(X))


@each_task
@pytest.mark.parametrize("n_rows", [200, 1100])
def test_a_later_round_is_one_graph(emulator, n_classes, n_rows):
    X, y = make_table(n_rows, 2, n_classes)
    assert cost_of_a_round(emulator, lambda n: booster(n_classes, n_estimators=n).fit(X, y)) == ONE_GRAPH


def test_stumps_of_many_classes_need_little_memory_and_no_waits(emulator):
    X, y = make_table(1000, 2, n_classes=100)
    emulator.memory_bytes = 1_500_000  # less than the shares would take in two nodes for each row
    assert cost_of_a_round(emulator, lambda n: booster(100, n_estimators=n).fit(X, y)) == ONE_GRAPH
    assert_same_model(booster(100).fit(X, y), booster(100, device="cpu").fit(X, y))


@pytest.mark.parametrize(("n_classes", "seed", "n_kept", "n_run"), [(2, 10, 4, 6), (None, 21, 10, 12)])
def test_rounds_past_a_stop_are_dropped(emulator, n_classes, seed, n_kept, n_run, monkeypatch):
    monkeypatch.setattr("gpuboost.training.cart.grower._MAX_UNREAD_ROUNDS", 3)
    X, y = make_table(12, 3, n_classes, seed)
    given = (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(max_depth=2)
    batched, unbatched = (
        booster(n_classes, estimator=given, n_estimators=50, device=name).fit(X, y)
        for name in ("cuda", "cpu")
    )
    assert (len(batched), emulator.launches["weigh_tree"]) == (n_kept, n_run)
    assert_same_fit(batched, unbatched)


@each_task
def test_device_input_gives_device_results(cupy, n_classes):
    X, y = make_table(120, n_classes=n_classes)
    weights = np.arange(120.0) % 3
    model = booster(n_classes).fit(*map(cupy.asarray, (X, y, weights)))
    assert_same_fit(model, booster(n_classes, device="cpu").fit(X, y, weights))
    for name in ("predict", "decision_function", "predict_proba") if n_classes else ("predict",):
        expected = getattr(model, name)(X)
        assert_equal(getattr(model, name)(cupy.asarray(X)).get(), expected)
        assert_equal(list(getattr(model, f"staged_{name}")(cupy.asarray(X)))[-1].get(), expected)
    assert list(model.staged_score(cupy.asarray(X), cupy.asarray(y)))[-1] == model.score(X, y)


@pytest.mark.parametrize(
    ("name", "n_splits"),
    [
        *[(name, 4) for name in ("iris", "wine", "breast_cancer", "digits", "diabetes")],
        *[pytest.param(name, 30, marks=pytest.mark.slow) for name in ("breast_cancer", "digits", "diabetes")],
    ],
)
def test_held_out_quality_is_sklearns(hardware, name, n_splits):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    kind = AdaBoostRegressor if name == "diabetes" else AdaBoostClassifier
    ours, theirs = np.transpose(
        [
            [
                each(random_state=seed).fit(X[train], y[train]).score(X[test], y[test])
                for each in (kind, getattr(ensemble, kind.__name__))
            ]
            for seed, (train, test) in enumerate(
                ShuffleSplit(n_splits, test_size=0.3, random_state=0).split(X)
            )
        ]
    )
    print(f"{name}: {ours.mean():.4f} against {theirs.mean():.4f}, which varies by {theirs.std(ddof=1):.4f}")
    assert ours.mean() >= theirs.mean() - 2 * theirs.std(ddof=1) / np.sqrt(n_splits)


@each_task
@pytest.mark.parametrize("n_rows", [200, 2400])
def test_a_row_of_weight_zero_is_as_if_deleted(n_classes, n_rows):
    X, y = make_table(n_rows, n_classes=n_classes)
    y[1] = -7  # a class, or an outlier, that only a weightless row has
    weighted = booster(n_classes).fit(X, y, 1 - np.arange(n_rows) % 2)
    deleted = booster(n_classes).fit(X[::2], y[::2])
    assert_same_fit(weighted, deleted)
    assert_equal(weighted.predict(X), deleted.predict(X))


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [0, 1, 3], ["only"]])
def test_labels_and_frames(labels):
    X, codes = make_table(150, n_classes=len(labels), missing=0.1)
    frame, y = pd.DataFrame(X, columns=list("abcde")), np.array(labels)[codes]
    model, plain = booster(2).fit(frame, pd.Series(y)), booster(2).fit(X, codes)
    assert model.predict(frame[list("edcba")]).tolist() == [labels[code] for code in plain.predict(X)]
    assert model.classes_.tolist() == model[0].classes_.tolist() == labels
    assert list(model.feature_names_in_) == list("abcde")
    assert_close(model.predict_proba(frame).sum(axis=1), 1)


@pytest.mark.parametrize("kind", [AdaBoostClassifier, AdaBoostRegressor])
def test_a_perfect_tree_ends_the_fit(device, kind):
    X, y = np.tile([0, 1, np.inf, np.nan, np.nan], 20)[:, None], np.tile([0, 0, 0, 1, 1], 20)
    model = kind(n_estimators=3, random_state=0).fit(X, y)
    assert len(model.estimators_) == len(list(model.staged_predict(X))) == 1
    assert (model.estimator_weights_.tolist(), model.estimator_errors_.tolist()) == ([1, 0, 0], [0, 1, 1])
    assert_equal(model.predict(X), y)


def test_a_tree_no_better_than_chance_ends_the_fit(device):
    X = np.zeros((10, 1))
    assert len(AdaBoostClassifier().fit(X, np.arange(10) < 3)) == 1
    with pytest.raises(ValueError, match="no better than random"):
        AdaBoostClassifier().fit(X, np.arange(10) < 5)
    model = AdaBoostRegressor(random_state=0).fit(np.zeros((200, 1)), np.arange(200) % 2)
    assert (len(model), model.estimator_weights_[0], model.feature_importances_[0]) == (1, 0, 0)
    assert_equal(model.predict(X), model[0].predict(X))


def test_the_tree_supplies_what_the_ensemble_leaves_at_its_default():
    X, y = make_table(1500, n_classes=2)
    given = DecisionTreeClassifier(max_depth=1, max_bins=2, max_features=1, random_state=3)
    inherited = AdaBoostClassifier(given, n_estimators=4).fit(X, y)
    plain = tree.DecisionTreeClassifier(max_depth=1, max_features=1)
    assert_same_fit(inherited, booster(2, estimator=plain, max_bins=2, random_state=3).fit(X, y))
    overridden = booster(2, estimator=given, max_bins=None, random_state=3).fit(X, y)
    assert not overridden.ensemble_.equals(inherited.ensemble_)
    assert (overridden.estimator_.max_bins, given.max_bins) == (None, 2)


@pytest.mark.parametrize(
    ("n_classes", "params", "message"),
    [
        (2, {"algorithm": "SAMME.R"}, r"SAMME\.R is not supported"),
        (2, {"estimator": LogisticRegression()}, "estimator must be None or a DecisionTreeClassifier"),
        (2, {"estimator": tree.ExtraTreeClassifier()}, "estimator must be"),
        (2, {"estimator": DecisionTreeRegressor()}, "estimator must be"),
        (2, {"estimator": tree.DecisionTreeClassifier(splitter="random")}, "splitter"),
        (2, {"estimator": DecisionTreeClassifier(class_weight="even")}, "class_weight"),
        (2, {"n_estimators": 0}, "n_estimators"),
        (2, {"learning_rate": np.nan}, "learning_rate"),
        (2, {"max_bins": 1}, "max_bins"),
        (2, {"n_jobs": "all"}, "n_jobs"),
        (2, {"random_state": "seed"}, "random_state"),
        (None, {"loss": "huber"}, "loss must be one of"),
        (None, {"estimator": tree.DecisionTreeRegressor(criterion="poisson")}, "criterion"),
    ],
)
def test_a_bad_parameter_is_refused_before_any_device_work(emulator, n_classes, params, message):
    X, y = make_table(50, n_classes=n_classes)
    with pytest.raises((TypeError, ValueError), match=message):
        booster(n_classes, **params).fit(X, y)
    assert not any(emulator.counts.values())


def test_a_parameter_that_only_sklearns_tree_has_is_refused():
    with pytest.raises(ValueError, match=r"categorical_features=\[0\], which gpuboost's trees do not"):
        AdaBoostClassifier(tree.DecisionTreeClassifier(categorical_features=[0])).fit([[0], [1]], [0, 1])


def test_a_failed_fit_leaves_the_earlier_model():
    X, y = make_table(100, n_classes=3)
    model = booster(3)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = pickle.dumps(model.fit(X, y))
    for bad, message in [
        ((X, np.stack([y, y], axis=1)), "one target"),
        ((X, y, -np.ones(100)), "negative"),
        ((np.zeros((4, 1)), list("abab")), "no better than random"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*bad)
        assert pickle.dumps(model) == before


@each_task
def test_clone_and_pickle(n_classes):
    X, y = make_table(200, n_classes=n_classes)
    model = booster(n_classes).fit(X, y)
    last = model.estimators_[-1].predict(X)
    for copy in (pickle.loads(pickle.dumps(model)), clone(model).fit(X, y)):
        assert_same_fit(copy, model)
        assert_equal(copy.predict(X), model.predict(X))
        assert_equal(copy.estimators_[-1].predict(X), last)


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, tree.DecisionTreeClassifier])
def test_a_grid_search_reaches_the_tree_through_a_pipeline(kind):
    X, y = make_table(600, n_classes=2)
    pipeline = make_pipeline(StandardScaler(), booster(2, estimator=kind(), n_estimators=20))
    search = GridSearchCV(pipeline, {"adaboostclassifier__estimator__max_depth": [1, 4]}, cv=3).fit(X, y)
    assert search.best_estimator_[-1].estimators_[0].get_depth() == 4
    assert search.best_score_ > 0.8


@parametrize_with_checks(
    [AdaBoostClassifier(n_estimators=5), AdaBoostRegressor(n_estimators=5)],
    expected_failed_checks=lambda estimator: {
        f"check_sample_weight_equivalence_on_{kind}_data": "scikit-learn's AdaBoost fails it too"
        for kind in ("dense", "sparse")
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("verbose", [0, 1])
def test_the_progress_bar(capsys, verbose):
    booster(2, verbose=verbose).fit(*make_table(100, n_classes=2))
    assert ("4/4" in capsys.readouterr().err) == bool(verbose)


def test_the_example(capsys):
    runpy.run_path(str(REPOSITORY / "examples/adaboost_wine.py"))
    stump, boosted = np.array(re.findall(r"(\S+) in training, (\S+) held", capsys.readouterr().out), float)
    assert boosted[0] > stump[0]
    assert boosted[1] > 0.85
