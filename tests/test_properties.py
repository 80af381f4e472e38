"""Random tables and parameters: no crash, no NaN prediction, and the same model on both backends."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from gpuboost.data.table import read_table
from tests.helpers.families import FAMILIES, REGRESSION_FAMILIES, assert_same_fit, classifier, regressor
from tests.helpers.properties import Draws, for_all_draws
from tests.helpers.support import make_table

COLUMNS = [
    lambda random, n: random.standard_normal(n),
    lambda random, n: random.lognormal(0, 30, n) * random.choice([-1, 1], n),
    lambda random, n: random.standard_normal(n).astype(np.float16),
    lambda random, n: random.choice(np.float32([0, -0.0, 1e-44, 2e-44, np.inf, -np.inf, 3e38]), n),
    lambda random, n: random.integers(-3, 3, n, np.int8),
    lambda random, n: random.integers(0, 300, n) + 2**60,
    lambda random, n: random.random(n) < 0.03,
    lambda random, n: np.full(n, 7.0),
]
FRAME_COLUMNS = [
    lambda random, n: random.integers(0, 10**9, n).astype("M8[s]").astype("M8[ms]"),
    lambda random, n: np.char.add("v", random.integers(0, random.choice([1, 3, 40, 400]), n).astype(str)),
]

TREE = {
    "max_depth": [1, 4, 1000],
    "min_samples_leaf": [1, 4, 0.2],
    "max_features": [None, 1, "sqrt"],
    "max_leaf_nodes": [None, 5],
    "max_bins": [2, 16, 255, 600, None],
    "ccp_alpha": [0.0, 0.01],
}
PARAMETERS = {
    "XGB": {
        "max_depth": [1, 4, 1000],
        "max_bin": [2, 16, 256, 600],
        "learning_rate": [0.0, 0.3, 2.0],
        "min_child_weight": [0, 1, 30],
        "reg_lambda": [0, 1],
        "reg_alpha": [0, 0.5],
        "subsample": [0.01, 0.6, 1],
        "colsample_bynode": [0.3, 1],
        "max_leaves": [0, 5],
        "grow_policy": ["depthwise", "lossguide"],
        "num_parallel_tree": [1, 2],
        "tree_method": ["hist", "hist", "approx", "exact"],
        "gamma": [0, 0, 0.5],
        "sampling_method": ["uniform", "gradient_based"],
        "max_cat_to_onehot": [1, 4, None],
        "max_cat_threshold": [1, 64],
        "monotone_constraints": [None, (1,), (-1,)],
        "interaction_constraints": [None, None, [[0]]],
        "missing": [np.nan, np.nan, 0, 7],
        "rate_drop": [None, None, 0.5],
    },
    "DecisionTree": TREE,
    "RandomForest": TREE | {"bootstrap": [False, True], "n_estimators": [1, 2]},
    "AdaBoost": {"learning_rate": [0.1, 3.0], "max_bins": TREE["max_bins"]},
    "GradientBoosting": TREE | {"subsample": [0.5, 1.0], "n_estimators": [1, 2]},
    "ClusteredXGB": {"max_samples": [0.3, 1.0], "max_features": [0.5, 1.0], "voting": ["hard", "soft"]},
}


def random_parameters(draws, family):
    return {name: draws.pick(*options) for name, options in PARAMETERS[family].items()}


def random_table(draws, n_rows):
    random, pick = draws.random, draws.pick
    holder, n_features = pick("array", "sparse", "pandas", "polars"), pick(1, 2, 5, 33)
    n_features = min(n_features, 5) if n_rows > 300 else n_features
    kinds = COLUMNS + (2 * FRAME_COLUMNS if holder in ("pandas", "polars") else [])
    columns = [pick(*kinds)(random, n_rows) for _ in range(n_features)]
    is_missing = random.random((n_rows, n_features)) < random.choice([0, 0, 0.05, 0.6, 1], n_features)
    if holder in ("pandas", "polars"):
        frame = pd.DataFrame({f"c{index}": column for index, column in enumerate(columns)})
        frame = frame.astype(dict.fromkeys(frame.select_dtypes("int64"), "Int64")).mask(is_missing)
        return frame if holder == "pandas" else pl.from_pandas(frame)
    with np.errstate(over="ignore"):
        values = np.where(is_missing, np.nan, np.stack(columns, axis=1)).astype(pick("f4", "f8"))
    if holder == "sparse":
        return sparse.csr_array(np.where(random.random(values.shape) < pick(0.02, 0.5), values, 0))
    return np.asarray(values, order=pick("C", "F"))


@pytest.mark.filterwarnings("ignore:No tree could split")
@for_all_draws(40, n_slow=200)
def test_random_problems(cuda, draws):
    random, pick = draws.random, draws.pick
    family = pick(*FAMILIES, *4 * ["XGB"])  # it has the most parameters, and so gets half of the problems
    n_classes = pick(2, 3) if family == "ClusteredXGB" else pick(0, 0, 2, 4)
    n_rows = max(pick(1, 2, 33, 65, 257, 1100), 2 * n_classes)
    X = random_table(draws, n_rows)
    y = np.arange(n_rows) % n_classes if n_classes else random.standard_cauchy(n_rows) * pick(1e-6, 1, 1e12)
    weights = pick(None, random.lognormal(0, 5, n_rows), random.integers(0, 3, n_rows))
    if weights is not None:
        weights[: max(2 * n_classes, 1)] = 1
    params = random_parameters(draws, family)
    if family == "XGB" and (categories := read_table(X).categories):  # which these two refuse
        params["tree_method"] = params["tree_method"].replace("exact", "hist")
        params["monotone_constraints"] = None if 0 in categories else params["monotone_constraints"]

    def fit(device):
        model = (classifier if n_classes else regressor)(family, device=device, **params)
        try:
            model.fit(X, y, sample_weight=weights)
        except ValueError as error:
            if "no better than random" not in str(error):  # AdaBoost's answer to a table that says nothing
                raise
            return None, np.empty(0)
        return model, model.predict_proba(X) if n_classes else model.predict(X)

    (on_cpu, expected), (on_gpu, found) = fit("cpu"), fit("cuda")
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(found, expected)
    if on_cpu is not None:
        assert_same_fit(on_gpu, on_cpu)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No tree could split")
@pytest.mark.parametrize("is_varied", [False, True])
@pytest.mark.parametrize(
    ("family", "n_classes"),
    [*((family, None) for family in REGRESSION_FAMILIES), *product(FAMILIES, [2, 3])],
)
def test_long_tables(cuda, family, n_classes, is_varied):
    """The CPU has shortcuts that only nodes of thousands of rows take."""
    X, y = make_table(20_000, 3, n_classes, missing=0.05)
    make, params, weights = classifier if n_classes else regressor, {}, None
    if is_varied:
        draws = Draws([FAMILIES.index(family), n_classes or 0])
        params, weights = random_parameters(draws, family), draws.random.random(len(y))
        if "max_depth" in params:
            params["max_depth"] = 3
    assert_same_fit(*(make(family, device=name, **params).fit(X, y, weights) for name in ("cpu", "cuda")))
