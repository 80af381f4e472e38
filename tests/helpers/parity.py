"""Random problems, and the check that both backends solve them alike."""

import numpy as np
from scipy import sparse
from sklearn.base import clone

from gpuboost import XGBClassifier, XGBRegressor
from tests.helpers.support import assert_same_model, make_table


def random_problem(draws):
    """An estimator, and the arguments of its `fit`."""
    seed, random, pick = draws.seed, draws.random, draws.pick
    n_classes, n_features = pick(None, None, 2, 2, 3, 5), pick(1, 3, 7, 13, 28, 33, 70)
    n_rows = pick(6, 31, 257, 700, 2500, 2500 if n_features > 20 else 9000)
    X, y = make_table(n_rows, n_features, n_classes, seed, missing=pick(0, 0, 0.05, 0.6))
    X[:, 1::3] = np.round(X[:, 1::3] * pick(0, 1, 10))
    X[:: pick(50, 3000), -1] = pick(np.inf, -np.inf, 1e-42, -0.0)
    X = np.asarray(X, pick(np.float32, np.float64), order=pick("C", "F"))
    weights = pick(None, None, random.random(n_rows), random.lognormal(0, 6, n_rows))
    if n_classes is None:
        y = y * pick(1, 1e-9, 1e12) + (random.random(n_rows) < 0.01) * pick(0, 1e6)

    model = (XGBClassifier if n_classes else XGBRegressor)(
        n_estimators=3,
        max_depth=pick(1, 2, 4, 6) if n_features * (n_classes or 1) > 30 else pick(1, 3, 6, 9, 14),
        learning_rate=pick(0.1, 0.3, 1.0),
        min_child_weight=pick(0, 0.5, 1, 10),
        gamma=pick(0, 0, 0.2),
        reg_lambda=pick(0, 1, 1, 7),
        reg_alpha=pick(0, 0, 0.4),
        max_delta_step=pick(0, 0, 0.5),
        subsample=pick(1, 1, 0.6, 0.1),
        colsample_bytree=pick(1, 1, 0.5),
        colsample_bylevel=pick(1, 1, 0.7),
        colsample_bynode=pick(1, 1, 0.4),
        max_bin=pick(2, 16, 256, 256, 256, 400, 5000),
        eval_metric={None: ["rmse", "mae"], 2: ["error", "auc", "logloss"]}.get(
            n_classes, ["auc", "mlogloss"]
        ),
        random_state=seed,
    )
    unseen = random.permuted(X, axis=0) * 1.5
    unseen[::5] = np.nan
    return model, {"X": X, "y": y, "sample_weight": weights, "eval_set": [(unseen, y)], "verbose": False}


def random_method(draws):
    """A random problem with a random mix of tree method, growth, constraints, categories and sparsity."""
    (model, arguments), random, pick = random_problem(draws), draws.random, draws.pick
    rows = slice(700)
    X, y, weights = arguments["X"][rows, :28], arguments["y"][rows], arguments["sample_weight"]
    tables, n_features = [X, arguments["eval_set"][0][0][rows, :28]], X.shape[1]
    directions = random.integers(-1, 2, n_features)
    kind = pick("dense", "sparse", "categories")
    if kind == "sparse":
        is_stored = random.random(X.shape) < pick(0.05, 0.05, 0.5)
        tables = [sparse.csr_array(np.where(is_stored, table, 0)) for table in tables]
        model.set_params(missing=pick(np.nan, 0))
    elif kind == "categories":
        scale, directions[::3] = pick(1, 10, 300), 0
        for table in tables:
            table[:, ::3] = np.rint(scale * abs(table[:, ::3]).clip(0, 9))
        types = ["q" if place % 3 else "c" for place in range(n_features)]
        model.set_params(
            feature_types=types, max_cat_to_onehot=pick(None, 1, 6), max_cat_threshold=pick(2, 5, 64)
        )
    model.set_params(
        tree_method=pick("hist", "hist", "approx", "hist" if kind == "categories" else "exact"),
        grow_policy=pick("depthwise", "lossguide"),
        max_leaves=pick(0, 0, 3, 10, 40),
        sampling_method=pick("uniform", "gradient_based"),
        num_parallel_tree=pick(1, 1, 1, 2),
        monotone_constraints=pick(None, directions),
        interaction_constraints=pick(None, None, random.integers(n_features, size=(3, 4))),
        feature_weights=pick(None, None, random.random(n_features)),
    )
    weights = None if weights is None else weights[rows]
    return model, arguments | {"X": tables[0], "y": y, "sample_weight": weights, "eval_set": [(tables[1], y)]}


def assert_backends_agree(model, arguments):
    """The GPU and the CPU, at one thread and two, give the same trees, scores and predictions."""
    settings = [{"device": "cpu", "n_jobs": 1}, {"device": "cpu", "n_jobs": 2}, {"device": "cuda"}]
    first, *others = (clone(model).set_params(**where).fit(**arguments) for where in settings)
    assert others[-1].device_.startswith("cuda")
    X = arguments["eval_set"][0][0]
    for other in others:
        assert_same_model(first, other)
        assert first.evals_result() == other.evals_result()
        for method in {"predict", "predict_proba"} & set(dir(model)):
            assert getattr(first, method)(X).tobytes() == getattr(other, method)(X).tobytes()
