"""Small fits and predictions that reach every kernel and each kind of variant, for compute-sanitizer."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from scipy.sparse import csr_array

import gpuboost
from gpuboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    XGBClassifier,
    XGBRanker,
    XGBRegressor,
)
from gpuboost.backends import levels
from gpuboost.backends.arrays import to_host
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.launch import Gpu


class Case(NamedTuple):
    n_features: int  # sets the width of a tile
    n_classes: int  # 0 for regression
    settings: Mapping[str, Any]
    dtype: type = np.float32
    is_on_device: bool = False
    is_cramped: bool = False
    estimator: type | None = None  # by default, an XGB one
    n_categories: int = 0  # of the second and the third column, if any


_SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bylevel": 0.8, "colsample_bynode": 0.8}
_CONSTRAINTS = {"monotone_constraints": (1, 0, -1), "interaction_constraints": [[0], [1, 2]]}
_LEAF_WISE = {"grow_policy": "lossguide", "max_leaves": 6}
_CATEGORIES = {"feature_types": ["q", "c", "c"]}
_N_ROWS = 1100  # enough for CART trees to be binned

CASES = {
    "two classes, two tiles": Case(40, 2, {}),
    "three classes, sampling": Case(12, 3, _SAMPLING),
    "regression on a device table": Case(7, 0, {"reg_alpha": 0.1, "max_delta_step": 1}, is_on_device=True),
    "two-byte bins": Case(3, 2, {"max_bin": 1024}),
    "no depth limit": Case(3, 0, {"max_depth": 0, "min_child_weight": 30}),
    "cramped, float64": Case(24, 0, {"max_depth": 5, "colsample_bynode": 0.2}, np.float64, is_cramped=True),
    "cramped, two-byte bins": Case(3, 3, {"max_bin": 1024}, np.float64, is_cramped=True),
    "leaf-wise, three classes": Case(3, 3, _LEAF_WISE),
    "constraints": Case(3, 0, _CONSTRAINTS),
    "single categories": Case(3, 2, _CATEGORIES, n_categories=5),
    "sets of categories": Case(3, 0, _CATEGORIES | {"max_cat_to_onehot": 1}, n_categories=40),
    "exact, pruned": Case(3, 2, {"tree_method": "exact", "gamma": 5, "subsample": 0.7}),
    "cramped, exact": Case(3, 0, {"tree_method": "exact", "max_depth": 4}, is_cramped=True),
    "linear": Case(3, 3, {"booster": "gblinear", "max_depth": None, "feature_selector": "thrifty"}),
    "cramped, linear": Case(3, 0, {"booster": "gblinear", "max_depth": None}, is_cramped=True),
    "forest by histograms": Case(5, 2, {"max_depth": 6}, estimator=RandomForestClassifier),
    "forest by sorted bins": Case(
        5, 3, {"criterion": "entropy", "max_bins": 100}, np.float64, estimator=RandomForestClassifier
    ),
    "forest by counted bins": Case(
        3, 3, {"min_samples_leaf": 2, "max_depth": 2}, estimator=RandomForestClassifier
    ),
    "forest by merged rows": Case(
        3, 3, {"min_weight_fraction_leaf": 0.01, "max_bins": 40}, estimator=RandomForestClassifier
    ),
    "forest of few leaves": Case(
        3, 2, {"max_leaf_nodes": 70, "max_depth": 9}, estimator=RandomForestClassifier
    ),
    "AdaBoost": Case(3, 3, {}, estimator=AdaBoostClassifier),
    "AdaBoost, regression": Case(3, 0, {"loss": "exponential"}, estimator=AdaBoostRegressor),
    "GBDT, early stopping": Case(3, 3, {"n_iter_no_change": 2}, estimator=GradientBoostingClassifier),
    "GBDT, Huber": Case(3, 0, {"loss": "huber", "subsample": 0.7}, estimator=GradientBoostingRegressor),
    "GBDT, many medians": Case(
        3, 0, {"loss": "absolute_error", "max_depth": 6}, estimator=GradientBoostingRegressor
    ),
    "exact AdaBoost": Case(3, 2, {"max_bins": None}, estimator=AdaBoostClassifier),
}


def _cramped_gpus() -> AbstractContextManager[Any]:
    """Shrink the limits until a small table crosses those that only a large one would.

    It then travels in chunks, a level is built in parts, bins spill from shared to global memory, and
    prediction reads rows that it has no room to stage.
    """
    set_up = Gpu.__init__

    def set_up_cramped(gpu: Gpu, ordinal: int) -> None:
        set_up(gpu, ordinal)
        gpu.properties = gpu.properties._replace(shared_bytes_per_block=2**13)
        gpu.tuning = gpu.tuning._replace(
            chunk_bytes=2**15, max_jobs=4, min_share=64, job_overhead=16, short_column=99
        )

    return mock.patch.object(Gpu, "__init__", set_up_cramped)


def run_case(case: Case) -> None:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((_N_ROWS, case.n_features)).astype(case.dtype)
    y = X[:, 0] + X[:, 1] * X[:, -1] + rng.standard_normal(_N_ROWS)
    if case.n_classes:
        y = y.argsort().argsort() * case.n_classes // _N_ROWS
    if case.n_categories:
        X[:, 1:3] = X[:, 1:3].argsort(axis=0).argsort(axis=0) * case.n_categories // _N_ROWS
    X[rng.random(X.shape) < 0.05] = np.nan
    weights = rng.uniform(0.5, 2, _N_ROWS)
    table = runtime.as_cupy(X) if case.is_on_device else X

    estimator = case.estimator or (XGBClassifier if case.n_classes else XGBRegressor)
    watching = {} if case.estimator else {"eval_set": [(table[:99], y[:99])], "verbose": False}
    depth = {"max_depth": 3} if "max_depth" in estimator().get_params() else {}
    # The second round is replayed as a graph.
    model = estimator(**{"n_estimators": 2, **depth, **case.settings}, device="cuda")
    with _cramped_gpus() if case.is_cramped else nullcontext():
        model.fit(table, y, weights, **watching)
        predictions = model.predict_proba(table) if case.n_classes else model.predict(table)
    if not np.isfinite(to_host(predictions)).all():
        raise ArithmeticError("A prediction is not finite.")


def run_unexpected_depth() -> None:
    """Leaf-wise trees that go on below the levels that the host has launched."""
    with mock.patch.object(levels, "guess_levels", return_value=1):
        run_case(Case(20, 0, {"grow_policy": "lossguide", "max_leaves": 20, "max_depth": 0, "max_bin": 16}))


def run_ranking() -> None:
    rng = np.random.default_rng(0)
    X, y, sizes = rng.standard_normal((1200, 3)), rng.integers(2, size=1200), [1, 7, 1122, 70]
    for objective, method, metrics in [
        ("ndcg", "topk", ["auc", "ndcg@3"]),
        ("map", "mean", ["map", "aucpr"]),
    ]:
        model = XGBRanker(objective=f"rank:{objective}", lambdarank_pair_method=method, eval_metric=metrics)
        model.set_params(n_estimators=2, max_depth=2, min_child_weight=0, device="cuda")
        model.fit(X, y, group=sizes, eval_set=[(X, y)], eval_group=[sizes], verbose=False)


def run_explanations() -> None:
    """Sparse rows, and SHAP values of trees that fit shared memory and of trees that do not."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((40, 3)).clip(0), rng.standard_normal(40)
    model = XGBRegressor(n_estimators=2, max_depth=3, device="cpu").fit(X, y).set_params(device="cuda")
    model.predict(csr_array(X))
    model.shap_values(X.astype(np.float32))
    with _cramped_gpus():
        model.shap_interaction_values(X)


def run_sparse_linear() -> None:
    rng = np.random.default_rng(0)
    X, y = csr_array(rng.standard_normal((400, 3)).clip(0)), rng.standard_normal(400)
    XGBRegressor(booster="gblinear", n_estimators=2, device="cuda").fit(X, y)


class _Halves(gpuboost.DataIter):
    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        super().__init__(min_cache_page_bytes=0)
        self._X, self._y, self._half = X, y, 0

    def reset(self) -> None:
        self._half = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._half == 2:
            return False
        input_data(data=self._X[self._half :: 2], label=self._y[self._half :: 2])
        self._half += 1
        return True


def run_pages() -> None:
    """A table in two pages, and an objective that has a kernel of its own."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((400, 3)), rng.random(400)
    pages = gpuboost.ExtMemQuantileDMatrix(_Halves(X, y))
    params = {"objective": "reg:absoluteerror", "max_depth": 2, "subsample": 0.7, "device": "cuda"}
    gpuboost.train(params, pages, 2)


WORKLOADS: Mapping[str, Callable[[], None]] = {
    "deeper than expected": run_unexpected_depth,
    "pages": run_pages,
    "ranking": run_ranking,
    "explanations": run_explanations,
    "sparse, linear": run_sparse_linear,
    **{name: partial(run_case, case) for name, case in CASES.items()},
}


def run_all() -> None:
    for name, run in WORKLOADS.items():
        print(name, flush=True)
        run()


if __name__ == "__main__":
    # CuPy's pool rounds sizes up and reuses blocks, which hides overruns and reads of unwritten memory.
    runtime.array_module().cuda.set_allocator(None)
    run_all()
