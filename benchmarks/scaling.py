"""How a fit's CPU time and peak memory grow with the table: `python -m benchmarks.scaling [family ...]`."""

import multiprocessing
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from benchmarks.memory import watch_host_peak

ROWS, COLUMNS = 100_000, 20
PARAMETERS = {
    "XGB": {"n_estimators": 20},
    "DecisionTree": {},
    "RandomForest": {"n_estimators": 4},
    "AdaBoost": {"n_estimators": 20},
    "GradientBoosting": {"n_estimators": 20},
    "ClusteredXGB": {"n_estimators": 2, "n_clusters": 1},
}


def _measure(library: str, family: str, shape: tuple[int, int], is_frame: bool) -> tuple[float, float]:
    random = np.random.default_rng(0)
    X = random.standard_normal(shape, np.float32)
    y = (np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + random.standard_normal(len(X)) > 0).astype(np.int64)
    if is_frame:
        import pandas as pd

        X = pd.DataFrame(X.astype(np.float64)).astype({0: np.float32, 1: np.int64})
    model = getattr(__import__(library), f"{family}Classifier")(**PARAMETERS[family], n_jobs=1, device="cpu")
    model.fit(X[:60_000], y[:60_000])
    peak, fit = watch_host_peak(), partial(model.fit, X, y)
    first = timeit.timeit(fit, number=1, timer=time.process_time)
    added_mib = (peak() or np.nan) / 2**20
    return min(first, *timeit.repeat(fit, number=1, repeat=2, timer=time.process_time)), added_mib


def measure(library: str, family: str, shape: tuple[int, int], is_frame: bool = False) -> np.ndarray:
    """The least seconds of three fits, and the MiB that the first adds, in a new but warm process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return np.array(pool.submit(_measure, library, family, shape, is_frame).result())


def main(families: list[str]) -> None:
    print(
        f"| Family | {ROWS:,} x {COLUMNS} | Ten times the rows | Ten times the columns |\n|---|---|---|---|"
    )
    for family in families:
        shapes = [(ROWS, COLUMNS), (10 * ROWS, COLUMNS), (ROWS, 10 * COLUMNS)]
        base, *larger = (measure("gpuboost", family, shape) for shape in shapes)
        growths = " | ".join("time x{:.1f}, memory x{:.1f}".format(*each / base) for each in larger)
        print(f"| {family} | {base[0]:.2f} s, {base[1]:.0f} MiB | {growths} |", flush=True)
    if "XGB" in families:
        print("\n| Table | gpuboost | XGBoost |\n|---|---|---|")
        for *shape, is_frame in [
            (10**6, 20, False),
            (10**6, 20, True),
            (10**6, 100, False),
            (4 * 10**6, 8, False),
        ]:
            peaks = [
                measure(library, "XGB", tuple(shape), is_frame)[1] for library in ("gpuboost", "xgboost")
            ]
            kind = "frame" if is_frame else "array"
            print(
                f"| {shape[0]:,} x {shape[1]} {kind} | {peaks[0]:.0f} MiB | {peaks[1]:.0f} MiB |", flush=True
            )


if __name__ == "__main__":
    main(sys.argv[1:] or list(PARAMETERS))
