"""Try other values for each field of the CUDA backend's Tuning in turn, and keep those that are faster."""

import argparse
import hashlib
import sys
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import gpuboost
from benchmarks.datasets import Generated
from benchmarks.results import add_to_json
from gpuboost.backends.cuda import launch, runtime
from gpuboost.backends.cuda.launch import Tuning

_WORTH_A_CHANGE = 1.02  # a smaller gain may be noise

# The call that is timed, and a function from its result to the host array that no tuning may change.
Load = tuple[Callable[[], Any], Callable[[Any], np.ndarray]]


class Knob(NamedTuple):
    values: Sequence[int]
    loads: str  # those that it acts on


KNOBS = {  # most valuable first, as time may run out
    "histogram_threads": Knob((256, 384, 512, 1024), "small tall wide"),
    "block_threads": Knob((128, 256, 512), "small tall"),
    "grid_waves": Knob((1, 2, 4), "small tall"),
    "histogram_waves": Knob((1, 2, 4), "small tall"),
    "min_share": Knob((256, 512, 1024, 4096), "small tall"),
    "job_overhead": Knob((128, 512, 2048), "small tall"),
    "max_direct_rows": Knob((16, 64, 256), "small wide"),
    "wide_histogram_waves": Knob((1, 2, 4, 8), "wide"),
    "staging_threads": Knob((64, 128, 256, 512), "predict"),
    "chunk_bytes": Knob((2**23, 2**25, 2**27), "upload"),
    "large_subtree_threads": Knob((128, 256, 512), "forest"),
    "max_jobs": Knob((512, 2048, 8192), "forest"),
}


def _rounds(table: Generated, n_rounds: int, depth: int) -> Load:
    """The matrix keeps its bins on the device, so only the first call bins."""
    X, y, X_test, _ = table(1.0)
    params = {"objective": "binary:logistic", "max_depth": depth, "device": "cuda"}
    train = partial(gpuboost.train, params, gpuboost.QuantileDMatrix(X, y), n_rounds)
    return train, lambda booster: booster.inplace_predict(X_test)


def _prediction(table: Generated, n_rounds: int, depth: int, is_on_device: bool) -> Load:
    X, y, *_ = table(1.0)
    model = gpuboost.XGBRegressor(n_estimators=n_rounds, max_depth=depth, device="cuda").fit(X, y)
    rows = runtime.as_cupy(X) if is_on_device else X

    def predict() -> Any:
        values = model.predict(rows)
        runtime.array_module().cuda.get_current_stream().synchronize()
        return values

    return predict, lambda values: values.get() if is_on_device else values


def _forest(table: Generated, n_trees: int) -> Load:
    X, y, X_test, _ = table(1.0)
    forest = gpuboost.RandomForestClassifier(n_trees, random_state=0, device="cuda")
    return partial(forest.fit, X, y), lambda fitted: fitted.predict_proba(X_test)


LOADS: Mapping[str, Callable[[], Load]] = {
    "small": partial(_rounds, Generated(100_000, 28, test_share=0.1), 64, 8),
    "tall": partial(_rounds, Generated(10_000_000, 28, test_share=0.001), 16, 8),
    "wide": partial(_rounds, Generated(100_000, 2000, test_share=0.01), 4, 8),
    "predict": partial(_prediction, Generated(2_000_000, 28), 100, 8, is_on_device=True),
    "upload": partial(_prediction, Generated(4_000_000, 28), 2, 8, is_on_device=False),
    "forest": partial(_forest, Generated(100_000, 28, 3), 8),
}


def least_seconds(call: Callable[[], Any]) -> float:
    return min(timeit.repeat(call, number=1, repeat=3))


def sweep(
    knobs: Mapping[str, Knob], loads: Mapping[str, Callable[[], Load]], time: Callable[[Callable], float]
) -> Iterator[tuple[dict[str, Any], Tuning]]:
    """Each trial, and the best tuning so far. A value that fails or changes a result is never chosen."""
    best, prepared = launch.TUNING, cache(lambda name: loads[name]())

    @cache
    def measure(name: str, tuning: Tuning) -> tuple[float, bytes]:
        call, read = prepared(name)
        with mock.patch.object(launch, "TUNING", tuning):
            digest = hashlib.sha256(read(call()).tobytes()).digest()
            return time(call), digest

    def speed_up(name: str, start: Tuning, tuning: Tuning) -> float:
        (before, expected), (after, digest) = measure(name, start), measure(name, tuning)
        if digest != expected:
            raise ArithmeticError(f"the result of {name} changed")
        return before / after

    for field, knob in knobs.items():
        start, best_gain = best, _WORTH_A_CHANGE
        for value in (value for value in knob.values if value != getattr(start, field)):
            tuning, trial = start._replace(**{field: value}), {"field": field, "value": value}
            try:
                trial["speed_ups"] = {name: speed_up(name, start, tuning) for name in knob.loads.split()}
            except Exception as error:
                trial["problem"] = f"{type(error).__name__}: {error}"
            else:
                if (gain := geometric_mean(trial["speed_ups"].values())) > best_gain:
                    best, best_gain = tuning, gain
            yield trial, best


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if a value failed."""
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_visit.sweep", description=__doc__)
    parser.add_argument("path", type=Path, help="the JSON file to add to")
    path, trials = parser.parse_args(argv).path, []
    for trial, best in sweep(KNOBS, LOADS, least_seconds):
        trials.append(trial)
        add_to_json(path, best_tuning=best._asdict(), sweep=trials)
        print(trial, flush=True)
    print(f"The best, for gpuboost/backends/cuda/launch.py: {best}")
    return int(any("problem" in trial for trial in trials))


if __name__ == "__main__":
    sys.exit(main())
