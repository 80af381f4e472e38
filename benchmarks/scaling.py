"""How a fit's CPU time and peak memory grow with the table, as a Markdown table."""

import argparse
import importlib
import multiprocessing
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.memory import watch_host_peak
from gpuboost import XGBClassifier

PARAMETERS = {
    "XGB": {"n_estimators": 20},
    "DecisionTree": {},
    "RandomForest": {"n_estimators": 4},
    "AdaBoost": {"n_estimators": 20},
    "GradientBoosting": {"n_estimators": 20},
    "ClusteredXGB": {"estimator": XGBClassifier(n_estimators=10), "n_estimators": 2, "n_clusters": 1},
}
_WARMING_ROWS = 60_000


class Shape(NamedTuple):
    n_rows: int
    n_features: int
    is_frame: bool = False

    def __str__(self) -> str:
        return f"{self.n_rows:,} x {self.n_features}" + " frame" * self.is_frame


GROWING = [Shape(100_000, 20), Shape(1_000_000, 20), Shape(100_000, 200)]
LARGE = [Shape(10**6, 20), Shape(10**6, 20, is_frame=True), Shape(10**6, 100), Shape(4 * 10**6, 8)]


def _measure(library: str, family: str, shape: Shape, n_fits: int) -> tuple[float, float]:
    random = np.random.default_rng(0)
    X = random.standard_normal(shape[:2], np.float32)
    y = (np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + random.standard_normal(len(X)) > 0).astype(np.int64)
    if shape.is_frame:
        X = pd.DataFrame(X.astype(np.float64)).astype({0: np.float32, 1: np.int64})
    kind = getattr(importlib.import_module(library), f"{family}Classifier")
    model = kind(**PARAMETERS[family], random_state=0, n_jobs=1, device="cpu")
    model.fit(X[:_WARMING_ROWS], y[:_WARMING_ROWS])
    peak, timer = watch_host_peak(), timeit.Timer(partial(model.fit, X, y), timer=time.process_time)
    first = timer.timeit(1)
    added_mib = (peak() or np.nan) / 2**20
    return min([first, *timer.repeat(n_fits - 1, 1)]), added_mib


def measure(library: str, family: str, shape: Shape, n_fits: int = 1) -> np.ndarray:
    """The least seconds of the fits, and the MiB that the first adds, in a new but warm process."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["gpuboost", "pandas"])  # importing takes longer than most fits
    with ProcessPoolExecutor(1, processes) as pool:
        return np.array(pool.submit(_measure, library, family, shape, n_fits).result())


def _report_growth(families: list[str], n_fits: int) -> None:
    print(f"| Family | {GROWING[0]} | Ten times the rows | Ten times the columns |\n|---|---|---|---|")
    for family in families:
        base, *larger = (measure("gpuboost", family, shape, n_fits) for shape in GROWING)
        growths = " | ".join("time x{:.1f}, memory x{:.1f}".format(*each / base) for each in larger)
        print(f"| {family} | {base[0]:.2f} s, {base[1]:.1f} MiB | {growths} |", flush=True)


def _report_beside_xgboost() -> None:
    print("| Table | gpuboost | XGBoost |\n|---|---|---|")
    for shape in LARGE:
        ours, theirs = (measure(library, "XGB", shape)[1] for library in ("gpuboost", "xgboost"))
        print(f"| {shape} | {ours:.0f} MiB | {theirs:.0f} MiB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=PARAMETERS, default=PARAMETERS)
    parser.add_argument("--fits", type=int, default=2, help="of which the quickest counts")
    parser.add_argument("--xgboost", action="store_true", help="instead, compare the memory with XGBoost's")
    arguments = parser.parse_args()
    if arguments.xgboost:
        _report_beside_xgboost()
    else:
        _report_growth(arguments.families, arguments.fits)


if __name__ == "__main__":
    main()
