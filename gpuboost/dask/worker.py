"""One worker's part in training: an ordinary Trainer, on a matrix that has workers."""

import asyncio
import time
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker, secede
from distributed.worker import WORKER_ANY_RUNNING

from gpuboost.backends.arrays import to_host
from gpuboost.backends.communicator import ALONE, Communicator
from gpuboost.dask.failures import Failure
from gpuboost.dask.partitions import prepared
from gpuboost.dask.transport import Transport, WorkerCommunicator
from gpuboost.data.batches import Paging
from gpuboost.data.dataset import Dataset
from gpuboost.data.inference import BatchSummary
from gpuboost.data.targets import read_known_classes
from gpuboost.native.iterator import Batch, count_rows, join_infos, read_info
from gpuboost.native.matrix import DMatrix
from gpuboost.training.config import set_config
from gpuboost.training.xgb.custom import CustomMetric
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.trainer import Scores, Trainer, TrainOptions


@dataclass(frozen=True)
class TableLayout:
    """A table, and where its rows are."""

    summary: BatchSummary
    runs: Mapping[str, Sequence[range]]  # by worker, those of its partitions in the whole table
    keeps_weightless: bool
    classes: np.ndarray | None  # which the labels are among, if they are to be coded
    of_columns: Mapping[str, Any]  # arguments of `set_info`


@dataclass(frozen=True)
class TrainingJob:
    name: str
    params: Mapping[str, Any]
    earlier: BoostedModel | None
    tables: Sequence[TableLayout]  # the first is to train on
    evals: Sequence[tuple[int, str]]  # a place in `tables`, and a name
    options: TrainOptions  # without the callbacks


class Outcome(NamedTuple):
    """Errors travel as values, so that any that is raised is one of the connection."""

    value: Any = None
    failure: Failure | None = None


def stay_busy() -> None:
    """A task that runs until it is cancelled, or its client is gone. It takes none of the worker's threads.

    An actor's calls are not tasks, so without it an idle timeout or adaptive scaling would end the run.
    """
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    secede()
    while task.state in ("executing", "long-running") and worker.status in WORKER_ANY_RUNNING:
        time.sleep(0.1)


class TrainingActor:
    """A Dask actor. It computes on a thread of its own, so that two runs cannot block each other."""

    def __init__(self, job: TrainingJob, partitions: Sequence[Sequence[Batch]]) -> None:
        self._job, self._partitions = job, partitions
        self._transport, self._open = Transport(job.name), ExitStack()
        n_threads = get_worker().state.nthreads
        self._thread = ThreadPoolExecutor(1, initializer=lambda: set_config(verbosity=0, nthread=n_threads))
        # It also ends if the client is gone.
        self._end = weakref.finalize(self, self._thread.submit, self._open.close)
        self._end.atexit = False

    async def call(self, method: str, *arguments: Any) -> Outcome:
        return await asyncio.wrap_future(self._thread.submit(self._outcome, method, arguments))

    def _outcome(self, method: str, arguments: Sequence[Any]) -> Outcome:
        try:
            return Outcome(getattr(self, method)(*arguments))
        except BaseException as error:  # a SystemExit would stop the worker's event loop
            return Outcome(failure=Failure.of(error, self._transport.address))

    async def close(self) -> None:
        self._transport.close()
        self._end()

    def begin(self) -> str:
        """Bin the rows. Returns the device."""
        job, self._trainer = self._job, Trainer(self._job.earlier)
        self._trainer.set_params(job.params)
        matrices = {place: self._matrix(place) for place, own in enumerate(self._partitions) if own}
        evals = [(matrices[place], name) for place, name in job.evals if place in matrices]
        options = job.options._replace(metric=job.options.metric and _on_all_rows(job.options.metric))
        self._task = matrices[0], evals, options
        self._open.enter_context(self._trainer.hold(*self._task))
        return self._trainer.device_name

    def add_rounds(self, changes_by_round: Sequence[Mapping[str, Any]]) -> Scores:
        """The last round's scores, on the eval sets of which this worker has some rows."""
        for changes in changes_by_round:
            self._trainer.set_params(changes)
            scores = self._trainer.step(*self._task, is_late=False)()
        return scores

    def model(self) -> BoostedModel:
        return self._trainer.model

    def _matrix(self, place: int) -> DMatrix:
        layout = self._job.tables[place]
        batches = [prepared(batch, layout.keeps_weightless) for batch in self._partitions[place]]
        comm: Communicator = ALONE
        if len(layout.runs) > 1:
            runs, n_rows = layout.runs[self._transport.address], sum(layout.summary.sizes)
            comm = WorkerCommunicator(self._transport, str(place), list(layout.runs), runs, n_rows)
        paging = Paging(numbers_rows=place == 0 and self._job.params.get("subsample", 1) < 1)
        table = layout.summary.table(lambda: (batch["data"] for batch in batches), paging, comm)
        dataset = Dataset.of(table)
        info = join_infos([read_info(_coded(each, layout.classes)) for each in batches])
        if "weight" in info and comm.highest(has_weight := info["weight"].any()) and not has_weight:
            dataset = replace(dataset, weights=np.zeros(len(info.pop("weight"))))  # `set_info` refuses these
        matrix = DMatrix.of(dataset)
        matrix.set_info(**info)
        matrix.set_info(**layout.of_columns)
        return matrix


def _coded(batch: Batch, classes: np.ndarray | None) -> Batch:
    if classes is None:
        return batch
    return {**batch, "label": read_known_classes(batch["label"], count_rows(batch["data"]), classes, "y")}


def _on_all_rows(metric: CustomMetric) -> CustomMetric:
    """A custom metric need not be a mean, so it gets all predictions, labels and weights."""
    wholes: dict[DMatrix, DMatrix] = {}

    def of_whole(predictions: Any, matrix: DMatrix) -> Any:
        if (comm := matrix._dataset.comm).size == 1:
            return metric(predictions, matrix)
        if matrix not in wholes:
            whole = matrix._dataset.checked().whole()
            labels, weights = whole.labels, whole.weights
            wholes[matrix] = DMatrix(np.full((len(labels), 1), np.nan, np.float32), labels, weight=weights)
        return metric(comm.whole(to_host(predictions)), wholes[matrix])

    return of_whole
