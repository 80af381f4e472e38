"""Runs a row: the libraries take turns, so that a slow spell of the machine falls on them all."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from benchmarks import quality
from benchmarks.families import Job
from benchmarks.results import Result, Task, Timing
from benchmarks.rows import OURS, Row
from benchmarks.trials import Bench, Entry, save_split
from benchmarks.worker import Worker, WorkerError

_CACHE_VARIABLES = ("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
_CLOSE = 1.3  # a peer within this factor of the fastest might yet prove faster


class Options(NamedTuple):
    libraries: Sequence[str] | None  # None is all that are installed
    devices: Sequence[str]
    repeats: int
    patience: float  # a peer that has used so many seconds on a row is not run again
    n_threads: int
    timeout: float  # seconds for one call
    measures_compiling: bool


class _Table(NamedTuple):
    folder: Path
    shape: tuple[int, int]
    n_test_rows: int
    n_classes: int
    metric: str


class Runner:
    """Tables are made once and workers are kept, since either costs more than most rows' trials."""

    def __init__(self, options: Options, scratch: Path) -> None:
        self._options, self._scratch = options, scratch
        self._tables: dict[tuple[Callable, float], _Table] = {}
        self._workers: dict[tuple[str, str], Worker] = {}

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def entry(self, row: Row, scale: float, library: str, device: str) -> Entry:
        table, task = self._table(row, scale), self._task(row, scale)
        job = Job(row.settings, table.n_classes, device, task.n_threads, table.folder)
        return Entry(row.family[library], job, task.metric, row.n_predicted and task.n_rows)

    def run(self, row: Row, scale: float) -> Result:
        start, result = perf_counter(), Result(self._task(row, scale), list(self._timings(row)))
        for timing in _unharmed(result):
            with self._using(timing) as worker:
                self._prepare(timing, worker, self.entry(row, scale, timing.library, timing.device))
        for _ in range(self._options.repeats):
            for timing in [each for each in _unharmed(result) if self._is_worth_a_run(each, result)]:
                with self._using(timing) as worker:
                    seconds, timing.quality, host_bytes = worker.call(Bench.run_trial)
                    timing.seconds.append(seconds)
                    timing.host_bytes = host_bytes and max(timing.host_bytes or 0, host_bytes)
        for timing in _unharmed(result):
            with self._using(timing) as worker:
                worker.call(Bench.close)
        result.wall_seconds = perf_counter() - start
        return result

    def _table(self, row: Row, scale: float) -> _Table:
        if (key := (row.load, scale)) not in self._tables:
            split, folder = row.load(scale), Path(tempfile.mkdtemp(dir=self._scratch))
            save_split(split, folder)
            metric = quality.usual_metric(split.y)
            self._tables[key] = _Table(folder, split.X.shape, len(split.y_test), split.n_classes, metric)
        return self._tables[key]

    def _task(self, row: Row, scale: float) -> Task:
        table = self._table(row, scale)
        n_predicted = min(table.n_test_rows, max(1, round(scale * row.n_predicted)))
        return Task(
            n_predicted if row.n_predicted else table.shape[0],
            table.shape[1],
            scale,
            ", ".join(f"{name}={value}" for name, value in row.settings.items()),
            row.metric or table.metric,
            row.n_threads or self._options.n_threads,
        )

    def _timings(self, row: Row) -> Iterator[Timing]:
        named = self._options.libraries
        for device in self._options.devices:
            for library, adapter in row.adapters.items():
                is_installed = find_spec(adapter.module) is not None
                if device in adapter.devices and (library in named if named else is_installed):
                    yield Timing(library, device, problem=None if is_installed else "not installed")

    def _is_worth_a_run(self, timing: Timing, result: Result) -> bool:
        if timing.library == OURS or not timing.seconds:
            return True
        is_close = min(timing.seconds) <= _CLOSE * result.fastest_peer(timing.device).median
        return is_close and sum(timing.seconds) < self._options.patience

    def _start_worker(self, **environment: str) -> Worker:
        return Worker({"OMP_NUM_THREADS": str(self._options.n_threads), **environment}, self._options.timeout)

    @contextmanager
    def _using(self, timing: Timing) -> Iterator[Worker]:
        """A worker that fails is replaced when it is next needed."""
        if (key := (timing.library, timing.device)) not in self._workers:
            self._workers[key] = self._start_worker()
        try:
            yield self._workers[key]
        except WorkerError as error:
            timing.problem = str(error)
            self._workers.pop(key).close()

    def _prepare(self, timing: Timing, worker: Worker, entry: Entry) -> None:
        if self._options.measures_compiling and entry.compiles:
            empty = Path(tempfile.mkdtemp(dir=self._scratch))
            with closing(
                self._start_worker(**{name: str(empty / name) for name in _CACHE_VARIABLES})
            ) as cold:
                cold.call(entry)
                timing.compile_seconds = max(0.0, cold.call(Bench.warm_up) - cold.call(Bench.warm_up))
        worker.call(entry)
        worker.call(Bench.warm_up)
        timing.version = worker.call(Bench.library_version)
        if timing.device == "cuda":
            timing.device_bytes = worker.call(Bench.device_peak)


def _unharmed(result: Result) -> list[Timing]:
    return [timing for timing in result.timings if timing.problem is None]
