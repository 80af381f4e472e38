"""Importing gpuboost does not import Numba, and neither does training on a GPU."""

import os
import sys
from unittest import mock

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import gpuboost
from gpuboost.backends import devices
from gpuboost.backends.cuda import runtime
from tests.emulator import Device, emulating
from tests.helpers.families import FAMILIES, REGRESSION_FAMILIES, classifier, regressor
from tests.helpers.objectives import (
    LABELS,
    METRICS,
    OBJECTIVES,
    RANKING_OBJECTIVES,
    metric_case,
    objective_case,
)
from tests.helpers.support import make_table, run_python

X, VALUES = make_table(1100, 3, missing=0.05)  # enough rows for CART trees to be binned
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(city=np.resize(["Lima", "Oslo", "Pune"], len(X)))
TWO, THREE = (make_table(len(X), 3, n_classes)[1] for n_classes in (2, 3))
WEIGHTS = np.arange(len(X)) % 3
FEW = slice(120)
DEVIATES = np.random.default_rng(0).standard_normal(120)
GROUPS = {"group": [40] * 3, "eval_group": [[40] * 3]}


def _gap(y, predictions):
    return abs(y - predictions).mean()


def _xgb(y, table=X[FEW], kind=gpuboost.XGBRegressor, fit=None, **params):
    model, y = kind(n_estimators=2, max_depth=2, **params), y[FEW]
    return lambda: model.fit(table, y, eval_set=[(table[:], y)], verbose=False, **fit or {})


def _fitting(model, *arguments):
    return lambda: model.fit(*arguments)


def _native(function, **options):
    params = {"objective": "binary:logistic", "max_depth": 2}
    return lambda: function(params, gpuboost.DMatrix(X[FEW], TWO[FEW]), 2, **options)


def _trained(params, kind, **more):
    matrix = gpuboost.DMatrix(X[FEW], LABELS[kind](DEVIATES))
    params = params | {"max_depth": 2} | more
    return lambda: gpuboost.train(params, matrix, 2, [(matrix, "all")], verbose_eval=False)


def _continued(model, **more):
    return lambda: model.fit(X[FEW], TWO[FEW]).set_params(**more).fit(X[FEW], TWO[FEW])


def _fits():
    for family in FAMILIES:
        yield f"{family}, a frame", _fitting(classifier(family), FRAME, TWO, WEIGHTS)
        yield f"{family}, three classes", _fitting(classifier(family), X[FEW], THREE[FEW])
        yield f"{family}, sparse", _fitting(classifier(family), csr_array(X[FEW]), TWO[FEW])
    for family in REGRESSION_FAMILIES:
        yield f"{family}, regression", _fitting(regressor(family), X[FEW], VALUES[FEW])
    for loss in ("absolute_error", "huber", "quantile"):
        yield loss, _fitting(regressor("GradientBoosting", loss=loss, subsample=0.5), X[FEW], VALUES[FEW])
    stopping = classifier("GradientBoosting", loss="exponential", n_iter_no_change=1)
    yield "exponential", _fitting(stopping, X[FEW], TWO[FEW])
    forest = classifier(
        "RandomForest", oob_score=True, criterion="entropy", class_weight="balanced_subsample"
    )
    yield "out of bag", _fitting(forest, X[FEW], THREE[FEW])
    for family in ("RandomForest", "GradientBoosting"):
        yield f"{family}, warm start", _continued(classifier(family, warm_start=True), n_estimators=4)

    for params, kind, _ in map(objective_case, OBJECTIVES):
        yield params["objective"], _trained(params, kind)
    for metric, (params, kind, _) in map(metric_case, METRICS):
        yield f"scored by {metric}", _trained(params, kind, eval_metric=metric)
    yield "base score", _xgb(TWO, objective="binary:logitraw", base_score=0.3)
    for objective in RANKING_OBJECTIVES:
        yield f"{objective}, in groups", _xgb(TWO, kind=gpuboost.XGBRanker, objective=objective, fit=GROUPS)
    yield "quantiles", _xgb(VALUES, objective="reg:quantileerror", quantile_alpha=[0.1, 0.9])
    for y, metrics in [(TWO, ["auc", "aucpr", "error", "logloss"]), (THREE, ["auc", "merror", "mlogloss"])]:
        yield str(metrics), _xgb(y, FRAME[FEW], gpuboost.XGBClassifier, eval_metric=metrics)
    for params in (
        {"booster": "dart", "rate_drop": 1.0},
        {"tree_method": "exact"},
        {"tree_method": "approx"},
        {"grow_policy": "lossguide", "max_leaves": 3, "early_stopping_rounds": 1},
        {"sampling_method": "gradient_based", "subsample": 0.5, "colsample_bynode": 0.5},
        {"monotone_constraints": (1, 0, 0), "interaction_constraints": [[0, 1]], "num_parallel_tree": 2},
    ):
        yield str(params), _xgb(VALUES, **params)
    yield "gblinear", _fitting(gpuboost.XGBClassifier(n_estimators=2, booster="gblinear"), X[FEW], TWO[FEW])
    yield "own functions", _xgb(VALUES, objective=lambda y, raw: (raw - y, np.ones(len(y))), eval_metric=_gap)
    yield "cv", _native(gpuboost.cv, nfold=2)
    yield "more rounds", lambda: _native(gpuboost.train, xgb_model=_native(gpuboost.train)())()
    yield "on the device", lambda: classifier("XGB").fit(runtime.as_cupy(X[FEW]), TWO[FEW])


def fit_each_on_a_gpu():
    with emulating(gpu := Device()):
        with mock.patch.object(devices, "_TINY_CELLS", 0):
            for name, fit in _fits():
                n_launches = gpu.launches.total()
                fit()
                assert gpu.launches.total() > n_launches, name
                assert "numba" not in sys.modules, name
        # A tiny table makes "auto" ask Numba for the CPU's loops, and there are none on disk.
        assert _xgb(VALUES)().device_ == "cuda:0"


def test_no_fit_on_a_gpu_needs_numba(tmp_path):
    code = f"from {__name__} import fit_each_on_a_gpu; fit_each_on_a_gpu()"
    run_python(code, env=os.environ | {"GPUBOOST_DEVICE": "auto", "NUMBA_CACHE_DIR": str(tmp_path)})
    assert not list(tmp_path.rglob("*.nbi"))


def test_importing_gpuboost_imports_no_compiler():
    code = "import sys; from gpuboost import *; print({'numba', 'llvmlite', 'cupy'} & set(sys.modules))"
    assert run_python(code) == "set()\n"
