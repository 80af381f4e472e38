"""Runs a workload: the libraries take turns, so that a slow spell of the machine falls on them all."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import trials
from benchmarks.families import Adapter, Job
from benchmarks.results import Result, Row
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import Workload

_CACHE_VARIABLES = ("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")


class Options(NamedTuple):
    libraries: Sequence[str] | None  # None is all that are installed
    devices: Sequence[str]
    repeats: int
    n_threads: int
    timeout: float  # seconds for one fit and prediction
    measures_compiling: bool


class Runner:
    def __init__(self, options: Options, scratch: Path, on_progress: Callable[[], None]) -> None:
        self._options, self._scratch, self._on_progress = options, scratch, on_progress
        self._caches: dict[tuple[Adapter, str], Path] = {}
        self._compile_seconds: dict[tuple[Adapter, str], float] = {}

    def run(self, workload: Workload, result: Result) -> None:
        """Fill in `result`, and call `on_progress` after each measurement."""
        try:
            has_missing = self._stage_data(workload, result)
        except ModuleNotFoundError as error:
            result.problem = f"Skipped: {error.name} is not installed."
            return
        result.rows = list(self._rows(workload))

        with ExitStack() as stack:
            workers = []
            for row in [row for row in result.rows if row.problem is None]:
                job = Job(
                    workload.settings, result.n_classes, has_missing, row.device, self._options.n_threads
                )
                entry = trials.Entry(workload.family[row.library], job, self._scratch)
                worker = Worker(entry, self._environment(entry), self._options.timeout)
                stack.callback(worker.close)
                workers.append((row, worker))
                with self._measuring(result, row, worker):
                    self._prepare(row, worker, entry.adapter)

            for repeat in range(self._options.repeats):
                for row, worker in workers:
                    if row.problem is None and repeat < workload.max_repeats.get(row.library, repeat + 1):
                        with self._measuring(result, row, worker):
                            _record(row, worker.call(trials.run_trial))

    def _stage_data(self, workload: Workload, result: Result) -> bool:
        """Put the data where workers find it. Returns whether it has missing values."""
        split = workload.load(result.scale)
        trials.save_split(split, self._scratch)
        result.shape, result.n_test_rows = split.X.shape, len(split.X_test)
        result.n_classes = int(split.y.max()) + 1 if split.y.dtype.kind == "i" else 0
        return bool(np.isnan(split.X.min()) or np.isnan(split.X_test.min()))

    def _rows(self, workload: Workload) -> Iterator[Row]:
        named = self._options.libraries
        for device in self._options.devices:
            for library, adapter in workload.family.items():
                if device not in adapter.devices or workload.max_repeats.get(library) == 0:
                    continue
                is_installed = find_spec(adapter.module) is not None
                if library in named if named else is_installed:
                    yield Row(library, device, problem=None if is_installed else "not installed")

    def _environment(self, entry: trials.Entry) -> dict[str, str]:
        environment = {"OMP_NUM_THREADS": str(entry.job.n_threads)}
        if self._options.measures_compiling:
            empty = self._scratch / f"cache-{len(self._caches)}"
            cache = self._caches.setdefault((entry.adapter, entry.job.device), empty)
            environment |= {name: str(cache / name) for name in _CACHE_VARIABLES}
        return environment

    def _prepare(self, row: Row, worker: Worker, adapter: Adapter) -> None:
        first_seconds, key = worker.call(trials.warm_up), (adapter, row.device)
        if self._options.measures_compiling and key not in self._compile_seconds:  # its caches were empty
            self._compile_seconds[key] = max(0.0, first_seconds - worker.call(trials.warm_up))
        row.compile_seconds = self._compile_seconds.get(key)
        row.version = worker.call(trials.library_version)
        if row.device == "cuda":
            row.device_bytes = worker.call(trials.device_peak)

    @contextmanager
    def _measuring(self, result: Result, row: Row, worker: Worker) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            row.problem = str(error)
            worker.close()
        news = row.problem or (f"{row.fit_seconds[-1]:.3f} s" if row.fit_seconds else "ready")
        print(f"{result.workload}, {row.library}, {row.device}: {news}", file=sys.stderr, flush=True)
        self._on_progress()


def _record(row: Row, trial: trials.Trial) -> None:
    row.fit_seconds.append(trial.fit_seconds)
    row.predict_seconds.append(trial.predict_seconds)
    row.quality = trial.quality
    if trial.host_bytes is not None:
        row.host_bytes = max(row.host_bytes or 0, trial.host_bytes)
