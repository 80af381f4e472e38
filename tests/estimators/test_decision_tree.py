"""Decision trees against scikit-learn's, and the cases in which binning could cost accuracy."""

import pickle

import numpy as np
import pytest
from sklearn import tree as sklearn_tree

import gpuboost
from gpuboost import DecisionTreeClassifier, DecisionTreeRegressor
from tests.helpers.support import assert_same_model, make_table

TASKS = [(None, "squared_error"), (2, "gini"), (4, "gini"), (3, "entropy")]
ARRAYS = (
    "children_left children_right feature threshold missing_go_to_left impurity n_node_samples value".split()
)


def fit_both(n_classes, X, y, weights=None, **params):
    name = "DecisionTreeClassifier" if n_classes else "DecisionTreeRegressor"
    ours, theirs = getattr(gpuboost, name)(max_bins=None, **params), getattr(sklearn_tree, name)(**params)
    return ours.fit(X, y, weights), theirs.fit(X, y, weights)


def untied_table(n_rows, n_classes, missing=0.0):
    """Random weights leave ties only between splits that part the rows alike."""
    X, y = make_table(n_rows, 4, n_classes, missing=missing)
    return X.astype(np.float32), y, np.random.default_rng(0).uniform(0.5, 2, n_rows)


def scores(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_depth": 4},
        {"min_samples_leaf": 7},
        {"min_samples_leaf": 0.05, "min_samples_split": 0.2},
        {"min_weight_fraction_leaf": 0.03},
        {"min_impurity_decrease": 0.004},
        {"max_leaf_nodes": 9},
        {"ccp_alpha": 0.005},
    ],
    ids=str,
)
@pytest.mark.parametrize(("n_classes", "criterion"), TASKS)
def test_exact_trees_predict_what_scikit_learn_s_do(device, n_classes, criterion, params):
    X, y, weights = untied_table(400, n_classes, missing=0.05)
    ours, theirs = fit_both(n_classes, X, y, weights, criterion=criterion, **params)
    np.testing.assert_allclose(scores(ours, X), scores(theirs, X), atol=1e-9)


@pytest.mark.parametrize(("n_classes", "criterion"), TASKS)
def test_structure_and_paths(device, n_classes, criterion):
    X, y, weights = untied_table(1500, n_classes)
    X[::9, 0] = np.nan
    ours, theirs = fit_both(n_classes, X, y, weights, criterion=criterion, max_depth=3, min_samples_leaf=30)
    for name in [*ARRAYS, "weighted_n_node_samples", "n_classes", "node_count", "n_outputs", "max_n_classes"]:
        np.testing.assert_allclose(
            getattr(ours.tree_, name), getattr(theirs.tree_, name), atol=1e-6, err_msg=name
        )
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    np.testing.assert_array_equal(ours.apply(X), theirs.apply(X))
    assert (ours.decision_path(X) != theirs.decision_path(X)).nnz == 0
    for model in (ours, pickle.loads(pickle.dumps(ours))):
        with pytest.raises(ValueError, match="read-only"):
            model.tree_.threshold[0] = 0


@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_histograms_give_the_exact_tree_where_every_value_has_a_bin(device, n_classes):
    X, y, weights = untied_table(4000, n_classes, missing=0.1)
    X[:, 0] = np.nan_to_num(X[:, 0])
    kind = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    trees = [kind(max_depth=3, max_bins=n).fit(np.round(X * 9), y, weights).tree_ for n in (255, None)]
    for name in ARRAYS:
        np.testing.assert_allclose(*(getattr(tree, name) for tree in trees), atol=1e-9, err_msg=name)


@pytest.mark.parametrize("n_classes", [None, 3])
def test_several_targets(device, n_classes):
    X, y, weights = untied_table(300, n_classes)
    Y = np.c_[y, X[:, 1] > 0.3]
    ours, theirs = fit_both(n_classes, X, Y, weights, max_depth=3, min_samples_leaf=15)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)
    np.testing.assert_allclose(ours.tree_.value, theirs.tree_.value, atol=1e-9)
    np.testing.assert_allclose(ours.tree_.impurity, theirs.tree_.impurity, atol=1e-9)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.5}, {0: 0, 1: 1, 2: 1}], ids=str)
def test_class_weight(class_weight):
    X, y, weights = untied_table(500, 3)
    y[:150] = 0
    ours, theirs = fit_both(3, X, y, weights, max_depth=2, class_weight=class_weight)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize(("n_classes", "criterion"), [(None, "squared_error"), (2, "gini"), (2, "entropy")])
def test_monotone_constraints(device, n_classes, criterion):
    X, y, weights = untied_table(500, n_classes)
    ours, theirs = fit_both(
        n_classes, X, y, weights, criterion=criterion, monotonic_cst=[1, 0, -1, 0], max_depth=3
    )
    np.testing.assert_allclose(scores(ours, X), scores(theirs, X), atol=1e-9)

    X, y = make_table(1300, 4, n_classes, missing=0.05)
    deep = ours.set_params(max_depth=None, max_bins=255).fit(X, y)
    before, raised, lowered = (
        scores(deep, X + step).reshape(1300, -1)[:, -1] for step in ([0] * 4, [1, 0, 0, 0], [0, 0, 1, 0])
    )
    assert (lowered <= before).all()
    assert (before <= raised).all()
    assert (before < raised).any()


def test_cost_complexity_path():
    X, y, weights = untied_table(300, None)
    ours, theirs = (
        model.cost_complexity_pruning_path(X, y, weights) for model in fit_both(None, X, y, max_depth=6)
    )
    np.testing.assert_allclose(ours.ccp_alphas, theirs.ccp_alphas, atol=1e-10)
    np.testing.assert_allclose(ours.impurities, theirs.impurities, atol=1e-10)
    sizes = [
        DecisionTreeRegressor(max_depth=6, ccp_alpha=a).fit(X, y, weights).get_n_leaves()
        for a in ours.ccp_alphas
    ]
    assert (np.diff(sizes) < 0).all()
    assert sizes[-1] == 1


def test_older_spellings():
    X, y = make_table(300, 9, n_classes=2)
    assert DecisionTreeClassifier(max_features="auto").fit(X, y).max_features_ == 3
    assert DecisionTreeRegressor(max_features="auto", criterion="mse").fit(X, y).max_features_ == 9
    tree = DecisionTreeClassifier(min_impurity_split=0.3).fit(X, y).tree_
    np.testing.assert_array_equal(tree.children_left >= 0, tree.impurity > 0.3)


@pytest.mark.parametrize("n_rows", [40, 4000])
def test_a_cut_falls_in_the_middle_of_the_node_s_own_gap(device, n_rows):
    """One half has only x = 0 and x = 10. The other fills the range."""
    x = np.r_[np.arange(n_rows) % 2 * 10, np.linspace(0, 10, n_rows)]
    half = np.repeat([0, 1], n_rows)
    tree = DecisionTreeRegressor().fit(np.c_[half, x], np.where(half, 100, x)).tree_
    assert tree.feature.tolist() == [0, 1, -2, -2, -2]
    assert tree.threshold[1] == pytest.approx(5, abs=0.02)


@pytest.mark.parametrize("n_rows", [60, 3000])
def test_drawing_goes_on_past_features_that_cannot_split(device, n_rows):
    X = np.zeros((n_rows, 30))
    X[:, 17] = np.arange(n_rows)
    y = np.arange(n_rows) * 4 // n_rows
    model = DecisionTreeRegressor(max_features=1, random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("n_rows", [60, 3000])
def test_a_split_that_gains_nothing_can_open_ones_that_do(device, n_rows):
    X = np.arange(n_rows)[:, None] >> np.arange(2) & 1
    y = X[:, 0] ^ X[:, 1]
    np.testing.assert_array_equal(DecisionTreeClassifier().fit(X, y).predict(X), y)


@pytest.mark.parametrize("n_rows", [300, 3000])
def test_pure_nodes_are_leaves_and_deep_leaves_are_exact(device, n_rows):
    X, y = make_table(n_rows, 2)
    weights = np.random.default_rng(0).lognormal(0, 2, n_rows)
    assert DecisionTreeRegressor().fit(X, np.full(n_rows, 0.1), weights).get_n_leaves() == 1
    assert DecisionTreeClassifier().fit(X, np.round(X[:, 0]) > 0, weights).get_n_leaves() <= 4
    y[:3] = 1e12
    np.testing.assert_array_equal(DecisionTreeRegressor().fit(X, y, weights).predict(X), y)


def test_awkward_values(device):
    for x, y in [([0, 1, np.inf, np.nan, np.nan], [0, 0, 0, 1, 1]), ([20180130, 20180131], [0, 1])]:
        X = np.array(x)[:, None]
        np.testing.assert_array_equal(DecisionTreeRegressor().fit(X, y).predict(X), y)


def test_rows_of_weight_zero_are_as_if_deleted(device):
    X, y = make_table(2400, 3, missing=0.1)
    model = DecisionTreeRegressor(max_depth=6, random_state=0)
    assert_same_model(model.fit(X, y, np.arange(2400) % 2).ensemble_, model.fit(X[1::2], y[1::2]).ensemble_)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("criterion", "poisson"), ("splitter", "random"), ("max_depth", 0), ("min_samples_split", 1)],
        *[
            ("min_samples_leaf", 1.0),
            ("min_weight_fraction_leaf", 0.6),
            ("max_features", "all"),
            ("max_features", 0),
        ],
        *[("max_leaf_nodes", 1), ("min_impurity_decrease", -1), ("ccp_alpha", None), ("max_bins", 1)],
        *[
            ("monotonic_cst", [1]),
            ("monotonic_cst", [1, 0, 0]),
            ("class_weight", "even"),
            ("random_state", 0.5),
        ],
        *[("class_weight", {"0": 2}), ("class_weight", {0: -1})],
    ],
)
def test_a_bad_parameter_is_named_before_any_kernel_runs(emulator, name, value):
    with pytest.raises(ValueError, match=name):
        DecisionTreeClassifier(**{name: value}).fit(*make_table(30, 3, n_classes=3))
    assert not emulator.launches


def test_too_many_classes():
    with pytest.raises(ValueError, match="3,000 classes; the limit is 2,048"):
        DecisionTreeClassifier().fit(np.zeros((3000, 1)), np.arange(3000))


def test_a_wave_of_subtrees_may_be_grown_in_several_calls(monkeypatch):
    """Ctrl-C is heard only between calls."""
    X, y = make_table(3000, 4, n_classes=3)
    expected = DecisionTreeClassifier(random_state=0).fit(X, y)
    monkeypatch.setattr("gpuboost.backends.cpu.exact.splitter._CELLS_PER_TASK", 200)
    assert_same_model(DecisionTreeClassifier(random_state=0).fit(X, y), expected)
