"""Time prediction and SHAP values beside each installed peer, as a Markdown table."""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import report
from benchmarks.datasets import Generated, Split
from benchmarks.families import Adapter, Job, fitted
from benchmarks.machine import describe_machine
from benchmarks.results import OURS
from benchmarks.trials import Entry, save_split
from benchmarks.worker import Worker, WorkerError
from gpuboost.backends.devices import cuda_obstacle

DEPTHS = {"depth-6": 6, "depth-8": 8, "forest": None}
ROWS = {"batch": 200_000, "one row": 1, "SHAP": 2000, "interactions": 500}
_N_TREES, _TIMEOUT = 100, 900

Contender = tuple[str, str]  # a library and a device


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.prediction", description=__doc__)
    add, devices = parser.add_argument, ["cpu"] if cuda_obstacle(None) else ["cpu", "cuda"]
    add("--workloads", nargs="+", choices=DEPTHS, default=list(DEPTHS), help="default: all")
    add("--libraries", nargs="+", choices=fitted.BOOSTERS | fitted.FORESTS, help="default: all installed")
    add("--devices", nargs="+", choices=devices, default=devices, help="default: all that work")
    add("--repeats", type=int, default=5, help="timed calls per library (default: 5)")
    add("--threads", type=int, help="CPU threads (default: all cores)")
    add("--scale", type=float, default=1.0, help="share of the rows, up to 1 (default: 1)")
    arguments = parser.parse_args(argv)
    if arguments.repeats < 1 or not 0 < arguments.scale <= 1 or (arguments.threads or 0) < 0:
        parser.error("--repeats and --threads must be above 0, and --scale above 0 and at most 1")
    return arguments


def _set_up(depth: int | None, split: Split, folder: Path) -> tuple[Mapping[str, Adapter], dict[str, Any]]:
    if depth is None:
        return fitted.FORESTS, {"folder": folder, "n_estimators": _N_TREES}
    import xgboost

    params = {"objective": "binary:logistic", "max_depth": depth, "learning_rate": 0.1}
    xgboost.train(params, xgboost.DMatrix(split.X, split.y), _N_TREES).save_model(folder / "model.json")
    return fitted.BOOSTERS, {"model_file": str(folder / "model.json")}


def _lines(workers: Mapping[Contender, Worker], call: str, n_rows: int, repeats: int) -> Iterator[list[str]]:
    """The libraries take turns, so that a slow spell of the machine falls on them all."""
    trial = partial(fitted.time_call, call, n_rows)
    results = {name: worker.call(trial)[1] for name, worker in workers.items()}
    turns = [{name: worker.call(trial)[0] for name, worker in workers.items()} for _ in range(repeats)]
    times = {name: sorted(1000 * turn[name] for turn in turns) for name in workers}
    reference = results.get(("xgboost", "cpu"))
    for (library, device), own in times.items():
        peers = [median(each) for name, each in times.items() if name[0] != OURS and name[1] == device]
        yield [
            f"{call} | {n_rows:,} | {library} | {device}",
            f"{median(own):.4g} ({own[0]:.4g} to {own[-1]:.4g})",
            f"{min(peers) / median(own):.2f}" if peers else "",
            "" if reference is None else f"{abs(results[library, device] - reference).max():.1e}",
        ]


def _run(workload: str, split: Split, folder: Path, arguments: argparse.Namespace) -> None:
    family, settings = _set_up(DEPTHS[workload], split, folder)
    with ExitStack() as stack:
        workers, calls = {}, {}
        for library, adapter in family.items():
            if library not in (arguments.libraries or family) or not find_spec(adapter.module):
                continue
            for device in sorted({*adapter.devices} & {*arguments.devices}):
                entry = Entry(adapter, Job(settings, 2, False, device, arguments.threads), folder)
                worker = Worker(entry, {"OMP_NUM_THREADS": str(arguments.threads)}, _TIMEOUT)
                stack.callback(worker.close)
                workers[library, device], calls[library, device] = worker, worker.call(fitted.load_model)
        for call, n_rows in ROWS.items():
            able = {name: worker for name, worker in workers.items() if call in calls[name]}
            for cells in _lines(able, call, max(1, int(n_rows * arguments.scale)), arguments.repeats):
                print(f"| {workload} | {' | '.join(cells)} |", flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if any library failed."""
    arguments, status = _parse(argv), 0
    machine = describe_machine(uses_gpu="cuda" in arguments.devices)
    arguments.threads = arguments.threads or machine.n_cores
    # The table is halved: one half to train on, and as many rows to predict.
    X, y, *_ = Generated(2 * ROWS["batch"], 28)(arguments.scale)
    split = Split(X[::2], y[::2], X[1::2], y[1::2])
    print(report.hardware(machine, arguments.threads), end="\n\n")
    print("| Model | Call | Rows | Library | Device | Time, ms | Speed | Difference |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory(prefix="gpuboost-benchmark-") as scratch:
        save_split(split, Path(scratch))
        for workload in arguments.workloads:
            try:
                _run(workload, split, Path(scratch), arguments)
            except (WorkerError, ModuleNotFoundError) as error:
                print(f"| {workload} | {error} |", flush=True)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
