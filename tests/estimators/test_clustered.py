"""ClusteredXGBClassifier: its members, its choice among them, its vote and its input."""

import pickle
import re
import runpy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import ThreadpoolController

from gpuboost import ClusteredXGBClassifier, XGBClassifier, XGBRegressor
from gpuboost.training.member_draws import draw_member, hold_out
from gpuboost.training.randomness import keys_of
from gpuboost.training.xgb import clustered, k_means
from tests.helpers.support import REPOSITORY, assert_same_model, make_table

# BaggingClassifier fails this check too.
BOOTSTRAP = {
    f"check_sample_weight_equivalence_on_{kind}_data": "repeating a row changes the draws"
    for kind in ("dense", "sparse")
}


def small(member=None, **params):
    estimator = XGBClassifier(**{"n_estimators": 4, "max_depth": 3} | (member or {}))
    return ClusteredXGBClassifier(estimator, **{"n_estimators": 6, "n_clusters": 3} | params)


def assert_same_ensemble(first, second):
    for name in ("cluster_labels_", "validation_scores_", "chosen_indices_", "member_features_"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name, strict=True)
    for pair in zip(first.estimators_, second.estimators_, strict=True):
        assert_same_model(*pair)


@pytest.mark.parametrize(("n_features", "n_classes", "max_bin"), [(5, 2, 256), (45, 3, 256), (5, 2, 1000)])
def test_a_member_is_an_xgb_model_of_its_bootstrap_and_features(n_features, n_classes, max_bin):
    X, y = make_table(600, n_features, n_classes, missing=0.1)
    # With a bin for each value, binning the whole table and binning the bootstrap allow the same splits.
    X = X if max_bin > len(X) else X.round(1)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    member_params = {"max_bin": max_bin, "subsample": 0.8}
    model = small(member_params, max_samples=300, random_state=7).fit(X, y, weights)
    training = np.setdiff1d(np.arange(len(y)), model.validation_indices_)
    for index, member in zip(model.chosen_indices_, model.estimators_, strict=True):
        draw = draw_member(7, index, (len(training), n_features), (300, int(0.8 * n_features)))
        rows, features = training[draw.rows], model.member_features_[index]
        own = X[rows][:, features]
        alone = clone(member).fit(own, y[rows], draw.counts * weights[rows])
        np.testing.assert_array_equal(member.predict_proba(X[rows]), alone.predict_proba(own))


@pytest.mark.parametrize(("metric", "score", "best"), [(None, log_loss, min), ("auc", roc_auc_score, max)])
def test_the_best_member_of_each_cluster_is_kept(metric, score, best):
    X, y = make_table(500, n_classes=2)
    weights = np.arange(len(y)) % 4
    model = small({"eval_metric": metric}, n_estimators=12, n_clusters=4).fit(X, y, weights)
    held = model.validation_indices_
    assert model.validation_metric_ == (metric or "logloss")
    assert model.cluster_labels_[model.chosen_indices_].tolist() == [0, 1, 2, 3]
    for cluster, (index, member) in enumerate(zip(model.chosen_indices_, model.estimators_, strict=True)):
        expected = score(y[held], member.predict_proba(X[held])[:, 1], sample_weight=weights[held])
        assert model.validation_scores_[index] == pytest.approx(expected)
        assert model.validation_scores_[index] == best(
            model.validation_scores_[model.cluster_labels_ == cluster]
        )


def test_members_that_predict_alike_share_a_cluster():
    X = np.random.default_rng(0).standard_normal((2000, 3))
    model = small(n_estimators=15, max_features=1).fit(X, X.sum(axis=1) > 0)
    features, clusters = model.member_features_[:, 0], model.cluster_labels_
    np.testing.assert_array_equal(features[:, None] == features, clusters[:, None] == clusters)


def test_members_that_are_all_alike_leave_one_voter():
    X, y = np.zeros((40, 2)), np.arange(40) % 2
    with pytest.warns(UserWarning, match="only 1 distinct cluster"):
        model = small({"base_score": 0.7, "learning_rate": 0}).fit(X, y)
    assert len(model.estimators_) == 1
    assert model.predict(X).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_vote(n_classes):
    X, y = make_table(400, n_classes=n_classes)
    model = small(n_clusters=4).fit(X, y)
    votes = sum(np.eye(n_classes)[member.predict(X)] for member in model.estimators_)
    assert (np.sort(votes)[:, -2:] == 2).all(axis=1).any(), "the table should hold a tie"
    np.testing.assert_array_equal(model.predict_proba(X), votes / 4)
    np.testing.assert_array_equal(model.predict(X), votes.argmax(axis=1))

    mean = sum(member.predict_proba(X) for member in model.estimators_) / 4
    np.testing.assert_array_equal(model.set_params(voting="soft").predict_proba(X), mean)
    np.testing.assert_array_equal(model.predict(X), mean.argmax(axis=1))


def test_members_stop_early_on_the_held_out_rows():
    X, y = make_table(400, n_classes=2, missing=0.1)
    model = small({"n_estimators": 200, "early_stopping_rounds": 3}, voting="soft").fit(X, y)
    for index, member in zip(model.chosen_indices_, model.estimators_, strict=True):
        assert member.ensemble_.n_rounds == member.best_iteration + 4
        assert member.best_score == model.validation_scores_[index]
    mean = sum(member.predict_proba(X) for member in model.estimators_) / 3
    np.testing.assert_array_equal(model.predict_proba(X), mean)


def test_the_table_is_binned_once(backend, monkeypatch):
    calls, fill_page = [], type(backend).fill_page
    monkeypatch.setattr(type(backend), "fill_page", lambda *args: calls.append(args) or fill_page(*args))
    member = {"n_estimators": 1, "early_stopping_rounds": 1}
    small(member, n_estimators=3).fit(*make_table(100, n_classes=2))
    assert len(calls) == 1


def test_a_long_table_is_clustered_on_some_of_its_rows(backend, monkeypatch):
    monkeypatch.setattr(k_means, "_MAX_COORDINATES", 3)
    second = np.arange(9) / 8
    point = k_means.to_point(backend, backend.upload(np.stack([1 - second, second], axis=1)))
    assert point.tolist() == [0, 1536, 3072]


@pytest.mark.parametrize(
    ("n_features", "n_classes", "member"),
    [(45, 2, {"subsample": 0.8}), (5, 3, {"early_stopping_rounds": 1, "max_bin": 300})],
)
def test_cuda_and_the_cpu_agree_to_the_bit(cuda, n_features, n_classes, member):
    X, y = make_table(320, n_features, n_classes, missing=0.1)
    weights = np.arange(len(y)) % 20 / 7
    model = small({"n_estimators": 2} | member, n_estimators=3, n_clusters=2)
    on_cpu, on_gpu = (clone(model).set_params(device=name).fit(X, y, weights) for name in ("cpu", "cuda"))
    assert (on_cpu.device_, on_gpu.device_) == ("cpu", "cuda:0")
    assert_same_ensemble(on_cpu, on_gpu)
    for voting in ("hard", "soft"):
        shares = [fitted.set_params(voting=voting).predict_proba(X) for fitted in (on_cpu, on_gpu)]
        np.testing.assert_array_equal(*shares, strict=True)


def test_device_input_gives_device_results(cupy):
    X, y = make_table(120, n_classes=2, missing=0.1)
    weights = np.arange(len(y)) % 5
    model = small({"n_estimators": 2}, n_estimators=3, n_clusters=2).fit(*map(cupy.asarray, (X, y, weights)))
    on_cpu = clone(model).set_params(device="cpu").fit(*map(cupy.asarray, (X, y, weights)))
    assert_same_ensemble(model, on_cpu)
    for fitted in (model, on_cpu, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(fitted.predict(cupy.asarray(X)).get(), on_cpu.predict(X))
        np.testing.assert_array_equal(fitted.predict_proba(cupy.asarray(X)).get(), on_cpu.predict_proba(X))


def test_the_seed_alone_decides_the_model():
    X, y = make_table(5000, n_classes=2)
    first = small(random_state=1, n_jobs=1).fit(X, y)
    assert_same_ensemble(first, small(random_state=1, n_jobs=2).fit(X, y))
    assert_same_ensemble(first, small({"random_state": 1}).fit(X, y))
    other = small({"random_state": 1}, random_state=2).fit(X, y)
    assert not np.array_equal(first.validation_indices_, other.validation_indices_)
    assert_same_ensemble(*(small(random_state=np.random.default_rng(3)).fit(X, y) for _ in range(2)))


def test_the_ensembles_device_overrides_the_estimators(cuda):
    X, y = make_table(60, n_classes=2)
    model = small({"n_estimators": 1, "device": "cpu"}, n_estimators=1, n_clusters=1)
    assert model.fit(X, y).device_ == "cpu"
    assert model.set_params(device="cuda").fit(X, y).device_ == "cuda:0"
    assert model.estimator.device == "cpu"


def test_draws_are_uniform_and_the_same_on_any_machine():
    assert keys_of(0, range(2)).tolist() == [
        0xE220A8397B1DCDAF,
        0x6E789E6AA1B965F4,
    ]  # SplitMix64's
    draws = [draw_member(0, index, (1000, 10), (1000, 3)) for index in range(300)]
    assert all(draw.counts.sum() == 1000 and len(set(draw.features)) == 3 for draw in draws)
    assert np.mean([len(draw.rows) for draw in draws]) == pytest.approx(632, abs=3)
    np.testing.assert_allclose(np.bincount(np.concatenate([draw.features for draw in draws])), 90, atol=30)


@pytest.mark.parametrize(
    ("fraction", "expected"), [(0.2, [0, 1, 20]), (0.999, [0, 1, 99]), (1e-9, [0, 1, 1])]
)
def test_every_class_keeps_a_row_to_train_on(fraction, expected):
    labels = np.random.default_rng(0).permutation(np.repeat([0.0, 1.0, 2.0], [1, 2, 100]))
    assert np.bincount(labels.astype(int), hold_out(0, labels, fraction)).tolist() == expected


def test_a_row_of_weight_zero_is_as_if_deleted():
    X, y = make_table(400, n_classes=2)
    weighted, deleted = small().fit(X, y, np.arange(400) % 2), small().fit(X[1::2], y[1::2])
    assert_same_ensemble(weighted, deleted)
    np.testing.assert_array_equal(weighted.validation_indices_, 2 * deleted.validation_indices_ + 1)


@pytest.mark.parametrize("labels", [[-1, 1], [False, True], [0, 1, 3], ["ash", "elm", "oak"]])
def test_any_labels(labels):
    X, codes = make_table(200, n_classes=len(labels))
    labels = np.array(labels)
    model, coded = small().fit(X, labels[codes]), small().fit(X, codes)
    for pair in [(model, coded), (model.estimators_[0], coded.estimators_[0])]:
        np.testing.assert_array_equal(pair[0].predict(X), labels[pair[1].predict(X)], strict=True)


def test_a_class_that_a_bootstrap_misses_keeps_its_column():
    X, y = make_table(300, n_classes=2)
    y[0] = 2
    shares = small(max_samples=0.2, voting="soft").fit(X, y).predict_proba(X)
    assert shares.shape == (300, 3)
    np.testing.assert_allclose(shares.sum(axis=1), 1)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_matched_by_name(library):
    X, y = make_table(200, n_classes=2, missing=0.1)
    frame = library.DataFrame(dict(zip("abcde", X.T, strict=True)))
    model = small().fit(frame, y)
    assert_same_ensemble(model, small().fit(X, y))
    for fitted in (model, model.estimators_[0]):
        assert fitted.feature_names_in_.tolist() == list("abcde")
        np.testing.assert_array_equal(fitted.predict(frame[list("edcba")]), fitted.predict(X))
        with pytest.raises(ValueError, match=r"missing: \['e'\]"):
            fitted.predict(frame[list("abcd")])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_estimators": 0}, "n_estimators must be"),
        ({"n_clusters": 2.0}, "n_clusters must be an integer"),
        ({"n_clusters": 7}, "n_clusters=7 must not exceed n_estimators=6"),
        ({"max_samples": 1.5}, r"max_samples must be a number in \(0, 1\]"),
        ({"max_samples": 81}, r"max_samples must be an integer in \[1, 80\]"),
        ({"max_features": 6}, r"max_features must be an integer in \[1, 5\]"),
        ({"max_features": "sqrt"}, "max_features must be"),
        ({"voting": "loud"}, "voting must be"),
        ({"validation_fraction": 1.0}, "validation_fraction must be"),
        ({"random_state": "x"}, "random_state must be"),
        ({"n_jobs": 1.5}, "n_jobs must be"),
        ({"device": "tpu"}, "device must be"),
        ({"verbose": "yes"}, "verbose must be"),
        ({"estimator": XGBRegressor()}, "estimator must be a gpuboost.XGBClassifier"),
        ({"estimator__max_depth": -1}, "max_depth must be"),
        ({"estimator__tree_method": "exact"}, "does not support this tree_method"),
        ({"estimator__base_score": 2}, "base_score must be"),
        ({"estimator__eval_metric": "loss"}, "Unknown eval_metric"),
    ],
)
def test_a_bad_parameter_is_refused_before_any_work(params, message, monkeypatch):
    monkeypatch.delattr(clustered, "bin_table")
    with pytest.raises((TypeError, ValueError), match=message):
        small().set_params(**params).fit(*make_table(100, n_classes=2))


def test_too_few_rows_to_hold_out():
    with pytest.raises(ValueError, match="No row can be held out"):
        small().fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="'auc' needs two held-out classes"):
        small({"eval_metric": "auc"}).fit([[0], [1], [2]], [0, 0, 1])


def test_a_failed_fit_leaves_the_earlier_model(monkeypatch):
    X, y = make_table(200, n_classes=2)
    model = small().fit(X, y)
    earlier = pickle.loads(pickle.dumps(model))

    def run_out_of_memory(*_):
        raise MemoryError

    monkeypatch.setattr(clustered, "cluster", run_out_of_memory)
    with pytest.raises(MemoryError):
        model.fit(*make_table(100, 7, n_classes=3))
    assert_same_ensemble(model, earlier)
    np.testing.assert_array_equal(model.predict_proba(X), earlier.predict_proba(X))


def test_verbose_shows_a_progress_bar(capsys):
    X, y = make_table(100, n_classes=2)
    small().fit(X, y)
    assert capsys.readouterr() == ("", "")
    small(verbose=True).fit(X, y)
    assert "6/6" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:No tree could split", "ignore:The members' predictions")
@parametrize_with_checks(
    [small(n_estimators=4), small(n_estimators=3, n_clusters=2, voting="soft")],
    expected_failed_checks=lambda _: BOOTSTRAP,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline():
    X, y = make_table(600, n_classes=2)
    pipeline = make_pipeline(StandardScaler(), small({"n_estimators": 20}, max_features=1.0))
    depth = "clusteredxgbclassifier__estimator__max_depth"
    search = GridSearchCV(pipeline, {depth: [1, 5]}, cv=2).fit(X, y)
    assert search.best_params_ == {depth: 5}
    assert search.best_score_ > 0.75


def test_the_example(capsys):
    runpy.run_path(str(REPOSITORY / "examples/clustered.py"))
    accuracies = re.findall(r"accuracy (\S+)", capsys.readouterr().out)
    assert len(accuracies) == 3
    assert min(map(float, accuracies)) > 0.9


@pytest.mark.slow
def test_a_large_table(hardware):
    n_rows = 689_945
    X = np.random.default_rng(0).standard_normal((n_rows + 20_000, 51), np.float32)
    y = X[:, :8].sum(axis=1) + X[:, 49] * X[:, 50] > 0
    model = small({"n_estimators": 20, "max_depth": 5}).fit(X[:n_rows], y[:n_rows])
    assert len(model.validation_indices_) == pytest.approx(0.2 * n_rows, abs=1)
    assert len(model.estimators_) == 3
    assert model.score(X[n_rows:], y[n_rows:]) > 0.8


def test_k_means_has_one_thread_without_a_new_search_for_the_libraries(monkeypatch):
    X, y = make_table(100, 3, 2)
    k_means._thread_pools.cache_clear()  # other tests load libraries that K-means does not use
    small().fit(X, y)
    pools, fit, seen = ThreadpoolController(), k_means.KMeans.fit, []

    def watched_fit(self, points):
        seen.extend(pool["num_threads"] for pool in pools.info())
        return fit(self, points)

    monkeypatch.setattr(k_means.KMeans, "fit", watched_fit)
    monkeypatch.setattr(ThreadpoolController, "__init__", lambda self: pytest.fail("It searched again."))
    small().fit(X, y)
    assert set(seen) == {1}
