"""The time that each kernel takes on the GPU, and the time of a round that is replayed as a graph."""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, Protocol
from unittest import mock

import numpy as np

from benchmarks.datasets import Split
from benchmarks.machine import describe_machine
from benchmarks.report import table
from benchmarks.results import write_whole
from benchmarks.workloads import WORKLOADS
from gpuboost import XGBClassifier
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.cuda.stages import CudaHistogramStages

HOLD_SOURCE = Path(__file__).with_name("hold.cu")
_HOLD_CYCLES = 1_000_000  # about half a millisecond
_N_ROUNDS = 20

Reading = Callable[[], float]


class Clock(Protocol):
    def __call__(self, queue_work: Callable[[], None]) -> Reading:
        """Queue some work. The result tells its seconds on the device, and may wait for it."""


def event_clock() -> Clock:
    cupy = runtime.array_module()
    hold = cupy.RawKernel(HOLD_SOURCE.read_text(), "hold")

    def clock(queue_work: Callable[[], None]) -> Reading:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        # An idle GPU would pass the first event at once, and count the time that Python takes to launch.
        hold((1,), (1,), (np.int64(_HOLD_CYCLES),))
        start.record()
        queue_work()
        end.record()

        def read() -> float:
            end.synchronize()
            return cupy.cuda.get_elapsed_time(start, end) / 1000

        return read

    return clock


@contextmanager
def _timing_launches(clock: Clock) -> Iterator[dict[str, list[Reading]]]:
    readings, launch = defaultdict(list), Gpu.launch

    def timed_launch(gpu: Gpu, kernel: str, *arguments: Any) -> None:
        readings[kernel].append(clock(lambda: launch(gpu, kernel, *arguments)))

    with (
        mock.patch.object(Gpu, "launch", timed_launch),
        mock.patch.object(CudaHistogramStages, "record", lambda _, run_round: run_round),
    ):
        yield readings


@contextmanager
def _timing_replays(clock: Clock) -> Iterator[list[Reading]]:
    readings, record = [], CudaHistogramStages.record

    def timed_record(stages: CudaHistogramStages, run_round: Callable[[], None]) -> Callable[[], None]:
        replay = record(stages, run_round)
        return lambda: readings.append(clock(replay))

    with mock.patch.object(CudaHistogramStages, "record", timed_record):
        yield readings


def measure(split: Split, settings: Mapping[str, Any], clock: Clock) -> dict[str, Any]:
    """Seconds by kernel, slowest first, for one fit and prediction; and the median seconds of a replay."""
    model = XGBClassifier(**settings, device="cuda")
    with _timing_replays(clock) as replays:  # first, since it also compiles the kernels
        model.fit(split.X, split.y).predict_proba(split.X_test)
    with _timing_launches(clock) as launches:
        model.fit(split.X, split.y).predict_proba(split.X_test)
    kernels = [
        {"kernel": name, "launches": len(readings), "seconds": sum(read() for read in readings)}
        for name, readings in launches.items()
    ]
    return {
        "shape": split.X.shape,
        "settings": settings,
        "graph_round_seconds": median(read() for read in replays) if replays else None,
        "kernels": sorted(kernels, key=lambda kernel: -kernel["seconds"]),
    }


def describe(times: Mapping[str, Any]) -> str:
    total, n_rounds = sum(kernel["seconds"] for kernel in times["kernels"]), times["settings"]["n_estimators"]
    rows = [
        [name, str(count), f"{1e6 * seconds / count:.1f}", f"{1e3 * seconds:.2f}", f"{seconds / total:.1%}"]
        for name, count, seconds in map(dict.values, times["kernels"])
    ]
    replay = times["graph_round_seconds"]
    graph = "No round ran as a graph." if replay is None else f"A round as a graph: {1e3 * replay:.3f} ms."
    title = "{:,} x {:,}, {} rounds.".format(*times["shape"], n_rounds)
    return f"{title} {graph}\n\n{table(['Kernel', 'Launches', 'Each, us', 'All, ms', 'Share'], rows)}\n"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_visit.kernel_times", description=__doc__)
    parser.add_argument("path", type=Path, help="the JSON file to write")
    path, machine, clock, tables = (
        parser.parse_args().path,
        describe_machine(uses_gpu=True),
        event_clock(),
        [],
    )
    for workload in (WORKLOADS["100k"], WORKLOADS["10m"]):
        split = workload.load(workload.scale_for(machine))
        tables.append(measure(split, {**workload.settings, "n_estimators": _N_ROUNDS}, clock))
        write_whole(path, json.dumps({"machine": machine._asdict(), "tables": tables}, indent=1) + "\n")
        print(describe(tables[-1]), flush=True)


if __name__ == "__main__":
    main()
