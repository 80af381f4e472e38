"""The GPU's own rates, each kernel's time against its floor, and the time of a round as a graph."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

from benchmarks.datasets import Split
from benchmarks.gpu_visit.clock import Clock, Reading, event_clock
from benchmarks.gpu_visit.floors import Work, floor, least_work
from benchmarks.gpu_visit.rates import Rates, measure_rates
from benchmarks.machine import describe_machine
from benchmarks.matrix import MATRIX
from benchmarks.report import table
from benchmarks.results import add_to_json
from gpuboost import AdaBoostClassifier, GradientBoostingClassifier, RandomForestClassifier, XGBClassifier
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.launch import Gpu

_N_ROUNDS = 20
ESTIMATORS = {  # by row of the matrix
    "xgb-100k": XGBClassifier,
    "large-10m": XGBClassifier,
    "xgb-leaf-wise": XGBClassifier,
    "gbdt": GradientBoostingClassifier,
    "adaboost": AdaBoostClassifier,
    "forest-7-classes": RandomForestClassifier,
}


@contextmanager
def _timing_launches(clock: Clock) -> Iterator[dict[str, list[Reading]]]:
    readings, launch = defaultdict(list), Gpu.launch

    def timed_launch(gpu: Gpu, kernel: str, *arguments: Any) -> None:
        readings[kernel].append(clock(lambda: launch(gpu, kernel, *arguments)))

    with (
        mock.patch.object(Gpu, "launch", timed_launch),
        mock.patch.object(runtime, "record_graph", lambda run_round: run_round),
    ):
        yield readings


@contextmanager
def _timing_replays(clock: Clock) -> Iterator[list[Reading]]:
    readings, record = [], runtime.record_graph

    def timed_record(run_round: Callable[[], None]) -> Callable[[], None]:
        replay = record(run_round)
        return lambda: readings.append(clock(replay))

    with mock.patch.object(runtime, "record_graph", timed_record):
        yield readings


def measure(
    estimator: type, split: Split, settings: Mapping[str, Any], clock: Clock, rates: Rates
) -> dict[str, Any]:
    """Seconds by kernel, slowest first, for one fit and prediction; and the median seconds of a replay."""
    model = estimator(**settings, device="cuda")
    with _timing_replays(clock) as replays:  # first, since it also compiles the kernels
        model.fit(split.X, split.y).predict_proba(split.X_test)
    with _timing_launches(clock) as launches:
        model.fit(split.X, split.y).predict_proba(split.X_test)
    is_depth_wise = estimator is XGBClassifier and "max_leaves" not in settings
    work = least_work(model, split) if is_depth_wise else {}
    kernels = [
        {
            "kernel": name,
            "launches": len(readings),
            "seconds": sum(read() for read in readings),
            **floor(work.get(name, Work()), len(readings), rates),
        }
        for name, readings in launches.items()
    ]
    return {
        "estimator": estimator.__name__,
        "shape": split.X.shape,
        "settings": settings,
        "graph_round_seconds": median(read() for read in replays) if replays else None,
        "kernels": sorted(kernels, key=lambda kernel: -kernel["seconds"]),
    }


def describe(times: Mapping[str, Any]) -> str:
    total, n_rounds = sum(kernel["seconds"] for kernel in times["kernels"]), times["settings"]["n_estimators"]
    header = ["Kernel", "Launches", "All, ms", "Share", "Floor, ms", "Set by", "Over the floor"]
    rows = [
        [
            name,
            str(n),
            f"{1e3 * own:.2f}",
            f"{own / total:.1%}",
            f"{1e3 * least:.2f}",
            why,
            f"{own / least:.1f}x",
        ]
        for name, n, own, least, why in map(dict.values, times["kernels"])
    ]
    replay = times["graph_round_seconds"]
    graph = "No round ran as a graph." if replay is None else f"A round's graph: {1e3 * replay:.3f} ms."
    title = "{}, {:,} x {:,}, {} rounds.".format(times["estimator"], *times["shape"], n_rounds)
    return f"{title} {graph}\n\n{table(header, rows)}\n"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_visit.kernel_times", description=__doc__)
    parser.add_argument("path", type=Path, help="the JSON file to add to")
    path, machine, clock = parser.parse_args(argv).path, describe_machine(uses_gpu=True), event_clock()
    rates, tables = measure_rates(clock), []
    add_to_json(path, machine=machine._asdict(), rates=rates._asdict())
    print(rates.describe(), flush=True)
    for name, estimator in ESTIMATORS.items():
        row = MATRIX[name]
        split = row.load(row.scale_for(machine))
        tables.append(measure(estimator, split, {**row.settings, "n_estimators": _N_ROUNDS}, clock, rates))
        add_to_json(path, tables=tables)
        print(describe(tables[-1]), flush=True)


if __name__ == "__main__":
    main()
