"""Eval sets, metrics and early stopping."""

import pickle

import numpy as np
import pytest
from sklearn import metrics

from gpuboost import XGBClassifier, XGBRegressor
from tests.helpers.support import make_table

EXPECTED = {
    "rmse": lambda y, p, w: metrics.root_mean_squared_error(y, p, sample_weight=w),
    "mae": lambda y, p, w: metrics.mean_absolute_error(y, p, sample_weight=w),
    "logloss": lambda y, p, w: metrics.log_loss(y, p, sample_weight=w),
    "error": lambda y, p, w: 1 - metrics.accuracy_score(y, p > 0.5, sample_weight=w),
    "mlogloss": lambda y, p, w: metrics.log_loss(y, p, sample_weight=w),
    "merror": lambda y, p, w: 1 - metrics.accuracy_score(y, p.argmax(axis=1), sample_weight=w),
    "auc": lambda y, p, w: metrics.roc_auc_score(
        y, p, sample_weight=w, multi_class="ovr", average="weighted"
    ),
}


@pytest.mark.parametrize(
    ("n_classes", "names"),
    [(None, ["rmse", "mae"]), (2, ["logloss", "error", "auc", "rmse"]), (3, ["mlogloss", "merror", "auc"])],
)
def test_scores_are_those_of_the_predictions(device, n_classes, names):
    X, y = make_table(700, 3, n_classes)
    X[400::9] = np.nan  # which training has not seen
    weights = [None, np.random.default_rng(0).integers(4, size=300) / 3]
    model = (XGBClassifier if n_classes else XGBRegressor)(n_estimators=3, max_depth=2, eval_metric=names)
    model.fit(
        X[:400], y[:400], eval_set=[(X[400:], y[400:])] * 2, sample_weight_eval_set=weights, verbose=False
    )

    for n_rounds in (1, 3):
        predictions = (model.predict_proba if n_classes else model.predict)(
            X[400:], iteration_range=(0, n_rounds)
        )
        predictions = predictions[:, 1] if n_classes == 2 else predictions
        for scores, weight in zip(model.evals_result().values(), weights, strict=True):
            for name in names:
                assert scores[name][n_rounds - 1] == pytest.approx(
                    EXPECTED[name](y[400:], predictions, weight), 1e-9
                )


@pytest.mark.parametrize(("metric", "best"), [("logloss", np.argmin), ("auc", np.argmax)])
def test_early_stopping_keeps_the_best_round(device, metric, best):
    X, y = make_table(300, 3, n_classes=2)
    model = XGBClassifier(
        learning_rate=0.8, max_depth=3, early_stopping_rounds=3, eval_metric=["error", metric]
    )
    model.fit(X[:150], y[:150], eval_set=[(X[:150], y[:150]), (X[150:], y[150:])], verbose=False)

    scores = model.evals_result()["validation_1"][metric]
    assert (model.best_iteration, model.best_score) == (best(scores), scores[best(scores)])
    assert len(scores) == model.ensemble_.n_rounds == model.best_iteration + 4 < 100
    shorter = XGBClassifier(n_estimators=model.best_iteration + 1, learning_rate=0.8, max_depth=3)
    expected = shorter.fit(X[:150], y[:150]).predict_proba(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), expected)


def test_without_early_stopping_all_rounds_are_used():
    X, y = make_table(100)
    model = XGBRegressor(n_estimators=9, early_stopping_rounds=1).fit(X, y, eval_set=[(X, -y)], verbose=0)
    model.set_params(early_stopping_rounds=None).fit(X, y, eval_set=[(X, -y)], verbose=0)
    assert not hasattr(model, "best_iteration")
    np.testing.assert_array_equal(model.predict(X), model.predict(X, iteration_range=(0, 9)))


@pytest.mark.parametrize(
    ("verbose", "rounds"), [(True, [0, 1, 2, 3, 4]), (3, [0, 3, 4]), (False, []), (None, [])]
)
def test_scores_are_printed_as_xgboost_prints_them(capsys, verbose, rounds):
    X, y = make_table(100)
    scores = XGBRegressor(n_estimators=5).fit(X, y, eval_set=[(X, y)], verbose=verbose).evals_result()
    expected = [
        f"[{index}]\tvalidation_0-rmse:{scores['validation_0']['rmse'][index]:.5f}" for index in rounds
    ]
    assert capsys.readouterr().out.splitlines() == expected
