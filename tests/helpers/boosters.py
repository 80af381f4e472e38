"""Checks of an objective: against XGBoost, and against itself on another device."""

import numpy as np
import xgboost

import gpuboost
from tests.helpers.support import assert_same_model


def gradients_of(backend, objective, dataset, scores, round_index=0):
    stats = backend.zeros((*scores.shape, 2), np.float32)
    objective.gradients(backend, dataset)(backend.upload(scores), stats, round_index)
    return stats


def assert_trains_as_xgboost(params, columns):
    """Predictions, raw scores and each round's metric agree on the training rows."""
    results = []
    for library in (gpuboost, xgboost):
        matrix, log = library.DMatrix(**columns), {}
        booster = library.train(
            params | {"nthread": 1}, matrix, 6, evals=[(matrix, "all")], evals_result=log, verbose_eval=False
        )
        # XGBoost's default metric of binary:logitraw takes raw scores for probabilities.
        scores = [] if params["objective"] == "binary:logitraw" else list(log["all"].values())
        results.append([booster.predict(matrix), booster.predict(matrix, output_margin=True), scores])
    assert np.ptp(results[0][1]) > 0.1
    for ours, theirs in zip(*results, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def assert_devices_train_alike(params, matrix):
    logs, params = [{}, {}], params | {"max_depth": 2, "max_bin": 16}
    first, second = (
        gpuboost.train(
            params | {"device": name}, matrix, 3, [(matrix, "all")], evals_result=log, verbose_eval=0
        )
        for name, log in zip(["cpu", "cuda"], logs, strict=True)
    )
    assert_same_model(first.model.learned, second.model.learned)
    assert logs[0] == logs[1]
