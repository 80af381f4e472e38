"""Random forests: what they compute, how well, and that every backend and path agrees."""

import pickle

import numpy as np
import pytest
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.metrics import f1_score, root_mean_squared_error
from sklearn.model_selection import KFold, cross_val_score

import gpuboost
from gpuboost import RandomForestClassifier, RandomForestRegressor
from gpuboost.backends.cpu import CpuBackend, backend
from gpuboost.backends.cpu.exact import splitter
from gpuboost.backends.cpu.runtime import threads
from gpuboost.backends.cuda.backend import CudaBackend
from gpuboost.backends.memory import Budget
from tests.helpers.properties import for_all_draws
from tests.helpers.support import REPOSITORY, assert_same_model, make_table, real_table, run_python


def random_problem(draws):
    seed, random, pick = draws.seed, draws.random, draws.pick
    n_classes, n_rows, n_features = (
        pick(None, None, 2, 2, 5),
        pick(9, 200, 900, 1500, 3000),
        pick(1, 4, 9, 40),
    )
    X, y = make_table(n_rows, n_features, n_classes, seed, missing=pick(0, 0.05, 0.6))
    X[:, 1::3] = np.round(X[:, 1::3] * pick(0, 1, 10))
    X[:: pick(50, 3000), -1] = pick(np.inf, -np.inf, 1e-42, -0.0)
    X = np.asarray(X, pick(np.float32, np.float64), order=pick("C", "F"))
    y = y if n_classes else y * pick(1, 1e-9, 1e12) + pick(0, 1e3)
    params = {
        "max_depth": pick(3, 7) if n_rows * n_features > 20_000 else pick(None, None, 5),
        "max_features": pick("sqrt", "sqrt", 1, 0.6, None),
        "min_samples_leaf": pick(1, 1, 1, 4),
        "min_samples_split": pick(2, 2, 30, 400),
        "min_weight_fraction_leaf": pick(0, 0, 0, 0, 0.01),
        "max_bins": pick(255, 255, 255, 16, 1000, None),
        "bootstrap": pick(True, True, False),
    }
    if pick(True, False, False, False):
        y = np.c_[y, X[:, 0] > 0]
    elif (n_classes or 0) <= 2 and pick(True, False, False, False):
        params["monotonic_cst"] = random.integers(-1, 2, n_features)
    if n_classes:
        params |= {
            "criterion": pick("gini", "gini", "entropy"),
            "class_weight": pick(None, None, "balanced_subsample"),
        }
    model = (RandomForestClassifier if n_classes else RandomForestRegressor)(3, random_state=seed, **params)
    return model, X, y, pick(None, None, random.random(n_rows), random.lognormal(0, 4, n_rows))


@for_all_draws(40, n_slow=260)
def test_backends_and_thread_counts_agree(cuda, monkeypatch, draws):
    monkeypatch.setattr(backend, "CELLS_PER_THREAD", 1)
    monkeypatch.setattr(splitter, "MIN_SHARED_ROWS", 20)
    monkeypatch.setattr(threads, "_usable_cores", lambda: 2)
    model, X, y, weights = random_problem(draws)
    settings = [{"device": "cpu", "n_jobs": 1}, {"device": "cpu", "n_jobs": 2}, {"device": "cuda"}]
    first, *others = (clone(model).set_params(**where).fit(X, y, weights) for where in settings)
    for other in others:
        assert_same_model(first, other)
        assert first.predict(X * 1.1).tobytes() == other.predict(X * 1.1).tobytes()
        np.testing.assert_array_equal(first.apply(X), other.apply(X))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("store_bytes", [1, 2**20])
def test_how_many_trees_grow_at_once_changes_nothing(device, monkeypatch, n_classes, store_bytes):
    X, y = make_table(1800, 5, n_classes, missing=0.1)
    model = RandomForestClassifier(5, max_depth=7, random_state=0, oob_score=False)
    expected = clone(model).set_params(device="cpu").fit(X, y)
    for kind in (CpuBackend, CudaBackend):
        monkeypatch.setattr(kind, "budget", lambda _: Budget(2**30, 2**30, 1, 3, 1000, store_bytes))
    assert_same_model(expected, model.fit(X, y))


def test_a_forest_is_the_mean_of_its_trees(device):
    X, y = make_table(200, 4, n_classes=3)
    forest = RandomForestClassifier(4, max_depth=5).fit(X, np.array(["a", "b", "c"])[y])
    np.testing.assert_allclose(
        forest.predict_proba(X), np.mean([member.predict_proba(X) for member in forest], 0)
    )
    np.testing.assert_allclose(
        forest.feature_importances_, np.mean([t.feature_importances_ for t in forest], 0)
    )
    np.testing.assert_array_equal(forest.apply(X).T, [member.apply(X) for member in forest.estimators_])
    paths, starts = forest.decision_path(X)
    assert (paths[:, starts[2] : starts[3]] != forest[2].decision_path(X)).nnz == 0
    assert (forest[0].max_depth, forest[0].max_features_, len(forest)) == (5, 2, 4)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(forest))[3].predict(X), forest[3].predict(X))


@pytest.mark.parametrize(("max_samples", "n_draws"), [(None, 300), (70, 70), (0.5, 150), (1.5, 450)])
def test_each_tree_is_grown_on_its_draws(device, max_samples, n_draws):
    X, y = make_table(300, 1)
    forest = RandomForestRegressor(2, max_samples=max_samples, max_depth=3, random_state=0).fit(X, y)
    for member, rows in zip(forest, forest.estimators_samples_, strict=True):
        assert len(rows) == member.tree_.weighted_n_node_samples[0] == n_draws
        alone = gpuboost.DecisionTreeRegressor(max_depth=3).fit(X, y, np.bincount(rows, minlength=300))
        np.testing.assert_allclose(member.predict(X), alone.predict(X), atol=1e-12)


def test_a_share_of_a_small_total_weight_warns():
    with pytest.warns(UserWarning, match="max_samples=0.5 .* only 1 draw"):
        RandomForestRegressor(2, max_samples=0.5).fit(*make_table(100), np.full(100, 0.01))


def test_weights_are_chances_of_being_drawn():
    weights = np.array([0, 1, 2, 5, 0.0])
    forest = RandomForestRegressor(20, max_samples=400).fit(np.eye(5), np.arange(5), weights)
    counts = np.bincount(np.concatenate(forest.estimators_samples_), minlength=5)
    np.testing.assert_allclose(counts, 1000 * weights, rtol=0.15)


def test_balanced_subsample_evens_out_each_sample(device):
    X, y = make_table(300, n_classes=10)
    forest = RandomForestClassifier(3, max_depth=1, class_weight="balanced_subsample").fit(X, y == 0)
    np.testing.assert_allclose([member.tree_.value[0, 0] for member in forest], 0.5)


@pytest.mark.parametrize("n_classes", [None, 3])
def test_out_of_bag_predictions(device, n_classes):
    X, y = make_table(120, 3, n_classes)
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    forest = kind(25, oob_score=True, max_depth=3, random_state=0).fit(X, y, np.arange(120) > 4)
    is_out = [~np.isin(np.arange(120), rows) for rows in forest.estimators_samples_]
    each = np.array(
        [getattr(member, "predict_proba", member.predict)(X).reshape(120, -1) for member in forest]
    )
    expected = (each * np.array(is_out)[..., None]).sum(axis=0) / np.sum(is_out, axis=0)[:, None]
    if n_classes:
        np.testing.assert_allclose(forest.oob_decision_function_, expected)
        assert forest.oob_score_ == np.mean(expected.argmax(axis=1) == y)
    else:
        np.testing.assert_allclose(forest.oob_prediction_, expected[:, 0], atol=1e-12)
        assert forest.oob_score_ == pytest.approx(1 - np.mean((expected[:, 0] - y) ** 2) / y.var())
    assert not hasattr(forest.set_params(oob_score=False, n_estimators=1).fit(X, y), "oob_score_")


def test_out_of_bag_with_few_trees_and_a_scorer():
    X, y = make_table(200, n_classes=2)
    with pytest.warns(UserWarning, match="no out-of-bag prediction"):
        forest = RandomForestClassifier(2, oob_score=f1_score).fit(X, y)
    shares = forest.oob_decision_function_
    is_scored = ~np.isnan(shares[:, 0])
    assert forest.oob_score_ == f1_score(y[is_scored], shares[is_scored].argmax(axis=1))


def test_warm_start_adds_the_trees_that_one_fit_would(device):
    X, y = make_table(1100, 3, n_classes=2)
    forest = RandomForestClassifier(2, max_depth=4, warm_start=True, random_state=1).fit(X, y)
    whole = clone(forest).set_params(n_estimators=5).fit(X, y)
    assert_same_model(forest.set_params(n_estimators=5).fit(X, y), whole)
    with pytest.warns(UserWarning, match="adds no trees"):
        assert_same_model(forest.fit(X, y), whole)
    for arguments, message in [((X, y + 1), "same targets and classes"), ((X[:, :2], y), "2 features")]:
        with pytest.raises(ValueError, match=message):
            forest.fit(*arguments)
    with pytest.raises(ValueError, match="n_estimators"):
        forest.set_params(n_estimators=4).fit(X, y)


def test_without_a_seed_numpy_s_global_state_decides():
    def fit():
        return RandomForestRegressor(1).fit(*make_table(50)).ensemble_

    np.random.seed(0)  # noqa: NPY002
    first, second = fit(), fit()
    np.random.seed(0)  # noqa: NPY002
    assert first.equals(fit())
    assert not first.equals(second)


@pytest.mark.parametrize("n_rows", [500, 5000])
@pytest.mark.parametrize("max_features", [None, 2])
def test_equal_features_share_the_splits(n_rows, max_features):
    x, y = make_table(n_rows, 1)
    forest = RandomForestRegressor(150, max_depth=3, max_features=max_features, random_state=0).fit(
        x.repeat(6, 1), y
    )
    np.testing.assert_allclose(forest.feature_importances_, 1 / 6, atol=0.07)


def test_verbose_shows_progress(capsys):
    RandomForestRegressor(7).fit(*make_table(30))
    assert capsys.readouterr() == ("", "")
    RandomForestRegressor(7, verbose=1).fit(*make_table(30))
    assert "7/7" in capsys.readouterr().err


@pytest.mark.parametrize(
    "params",
    [{"n_estimators": 0}, {"bootstrap": "no"}, {"max_samples": 0}, {"oob_score": 1}, {"warm_start": None}]
    + [{name: value, "bootstrap": False} for name, value in [("oob_score", True), ("max_samples", 5)]],
    ids=str,
)
def test_a_bad_parameter_is_named_before_any_kernel_runs(emulator, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        RandomForestRegressor(**params).fit(*make_table(30))
    assert not emulator.launches


@pytest.mark.parametrize(("n_rows", "n_noise"), [(2000, 0), (20_000, 0), (20_000, 3), (100_000, 1)])
def test_a_skewed_feature_is_fitted_as_well_as_by_scikit_learn(hardware, n_rows, n_noise):
    X = np.random.default_rng(0).lognormal(size=(2 * n_rows, 1 + n_noise))
    (train, test), (y, truth) = np.split(X, 2), np.split(X[:, 0] ** 2, 2)
    # A bootstrap decides which extreme rows a tree sees, and they decide the error. Here both see all.
    params = {"n_estimators": 100} if n_rows <= 2000 else {"n_estimators": 2, "bootstrap": False}
    ours, theirs = (
        root_mean_squared_error(
            truth, module.RandomForestRegressor(random_state=0, **params).fit(train, y).predict(test)
        )
        for module in (gpuboost, ensemble)
    )
    print(f"skew, {n_rows} rows: {ours / theirs:.3f} of scikit-learn's error")
    assert ours < 1.1 * theirs


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["iris", "wine", "breast_cancer", "digits", "diabetes", "diamonds", "flights"]
)
@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest"])
def test_held_out_quality_is_within_seed_noise_of_scikit_learn_s(hardware, family, name):
    X, y = real_table(name, max_rows=10_000)
    kind = family + ("Regressor" if y.dtype.kind == "f" else "Classifier")
    folds = KFold(3, shuffle=True, random_state=0)
    ours, theirs = (
        np.array([cross_val_score(estimator(random_state=seed), X, y, cv=folds).mean() for seed in range(4)])
        for estimator in (getattr(gpuboost, kind), getattr(ensemble, kind, None) or getattr(tree, kind))
    )
    print(kind, name, *(f"{scores.mean():.4f} ± {scores.std(ddof=1):.4f}" for scores in (ours, theirs)))
    assert ours.mean() > theirs.mean() - 3 * np.hypot(ours.std(ddof=1), theirs.std(ddof=1)) / 2 - 0.002


def test_the_example():
    printed = run_python((REPOSITORY / "examples/tree_and_forest.py").read_text())
    of_tree, of_forest = (float(line.split()[-1]) for line in printed.splitlines())
    assert 0.8 < of_tree < of_forest
