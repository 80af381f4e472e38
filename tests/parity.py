"""Seeded random problems, and the check that both backends solve them alike."""

import numpy as np
from sklearn.base import clone

from gpuboost import XGBClassifier, XGBRegressor
from tests.support import assert_same_model, make_table


def random_problem(seed):
    """An estimator, and the arguments of its `fit`."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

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
