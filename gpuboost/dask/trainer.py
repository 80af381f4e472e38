"""The client's Trainer, which runs the callbacks and orders its rounds from the workers' own."""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import accumulate, cycle, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuboost.dask.group import WorkerGroup
from gpuboost.dask.partitions import Placed, Reading, summarize_batch
from gpuboost.dask.worker import TableLayout, TrainingJob
from gpuboost.data.inference import BatchSummary, infer_schema
from gpuboost.data.table import Schema
from gpuboost.native.iterator import Batch
from gpuboost.training.xgb.features import with_all_codes
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.param_names import warn_of_unused
from gpuboost.training.xgb.params import BoostingParams
from gpuboost.training.xgb.setup import with_max_bin
from gpuboost.training.xgb.trainer import Evals, Scores, Trainer, TrainOptions

if TYPE_CHECKING:
    from gpuboost.dask.matrix import DaskDMatrix

_SHORT_CALL_SECONDS = 0.25


class _Summarized(NamedTuple):
    matrix: "DaskDMatrix"
    keeps_weightless: bool
    partitions: list[Placed]  # those that have rows
    summary: BatchSummary


class DaskTrainer(Trainer):
    """The trees stay on the workers until someone asks for `model`.

    Rounds that give no scores are only counted, and are ordered several at a time.
    """

    _has_new_rounds = False

    @contextmanager
    def hold(self, dtrain: Any, evals: Evals, options: TrainOptions, device: Any = None) -> Iterator[None]:
        """Each worker bins its own rows."""
        for matrix, name in evals:
            dtrain._checked(matrix, name)
        params, earlier = with_max_bin(self.params, dtrain.max_bin), self.settled()
        _check_distributable(params, dtrain)
        # A custom objective alone knows what a weight means, so it gets the rows of weight 0 too.
        keeps_weightless = options.objective is not None and dtrain._has_weights
        with closing(WorkerGroup(dtrain.client)) as self._group:
            schema = with_all_codes(earlier.schema) if earlier else None
            tables = [_summarize(self._group, dtrain, schema, params, keeps_weightless)]
            places, schema = {} if keeps_weightless else {dtrain: 0}, tables[0].summary.schema
            for matrix, _ in evals:
                if matrix not in places:
                    places[matrix] = len(tables)
                    tables.append(_summarize(self._group, matrix, schema, params, keeps_weightless=False))

            layouts, partitions = _assign(tables)
            placed_evals = [(places[matrix], name) for matrix, name in evals]
            job = TrainingJob(
                uuid.uuid4().hex, params, earlier, layouts, placed_evals, options._replace(callbacks=())
            )
            self._group.start(job, partitions)
            self.device_name = self._group.call("begin")[0]
            self._model = model = self._group.call("model", on_first_only=True)[0]
            self.params, self._sent, self._is_stale = dict(model.params), dict(model.params), True
            self._owed: list[dict[str, Any]] = []  # for each round, the parameters that changed before it
            self._rounds_at_once = 1
            warn_of_unused(self.params)
            yield

    def step(self, dtrain: Any, evals: Evals, options: TrainOptions, is_late: bool) -> Callable[[], Scores]:
        self._owed.append(
            {name: value for name, value in self.params.items() if self._sent.get(name) is not value}
        )
        self._sent, self.n_rounds, self._has_new_rounds = dict(self.params), self.n_rounds + 1, True
        if len(self._owed) < self._rounds_at_once:
            return list
        start, found = time.monotonic(), self._order_rounds()
        if not evals and time.monotonic() - start < _SHORT_CALL_SECONDS:
            self._rounds_at_once *= 2
        # Workers that share an eval set report the same scores.
        scores = {(name, metric): score for own in found for name, metric, score in own}
        return [(*key, score) for _, name in evals for key, score in scores.items() if key[0] == name].copy

    def settled(self) -> BoostedModel | None:
        if self._has_new_rounds:
            self._order_rounds()
            self._model = self._group.call("model", on_first_only=True)[0]
            self._has_new_rounds, self._is_stale = False, True
        return super().settled()

    def _order_rounds(self) -> list[Scores]:
        owed, self._owed = self._owed, []
        return self._group.call("add_rounds", owed) if owed else []


def _check_distributable(params: Mapping[str, Any], dtrain: "DaskDMatrix") -> None:
    checked = BoostingParams.of(params)
    checked.check_pageable()
    obstacles = {
        "sampling_method='gradient_based'": checked.samples_by_gradient,
        f"objective={params.get('objective')!r}": str(params.get("objective")).startswith("rank:"),
        "Training on a matrix that has a ref": dtrain.reference is not None,
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise ValueError(f"{obstacle} does not run distributed.")


def _summarize(
    group: WorkerGroup,
    matrix: "DaskDMatrix",
    schema: Schema | None,
    params: Mapping[str, Any],
    keeps_weightless: bool,
) -> _Summarized:
    placed = group.reserve(matrix.batches)
    missing = params.get("missing") if matrix.missing is None or np.isnan(matrix.missing) else matrix.missing
    reading = Reading(schema, missing, keeps_weightless, matrix.drops_weightless_categories)
    found: list[BatchSummary | None] = []

    def summarize_each(forced: Sequence[str] | None) -> list[BatchSummary]:
        types = forced or matrix.feature_types
        found[:] = group.map(partial(summarize_batch, reading, types), placed)
        return [each for each in found if each is not None]

    summary = infer_schema(summarize_each)
    filled = [partition for partition, own in zip(placed, found, strict=True) if own and own.sizes]
    return _Summarized(matrix, keeps_weightless, filled, summary)


def _assign(tables: Sequence[_Summarized]) -> tuple[list[TableLayout], dict[str, list[list[Batch]]]]:
    """Training rows stay where they are. Those of an eval set move if their worker has none to train on."""
    by_worker: dict[str, list[list[Batch]]] = {
        each.address: [[] for _ in tables] for each in tables[0].partitions
    }
    layouts, stand_ins = [], cycle(by_worker)
    for place, (matrix, keeps_weightless, partitions, summary) in enumerate(tables):
        runs: dict[str, list[range]] = {}
        for (holder, batch), ends in zip(
            partitions, pairwise(accumulate(summary.sizes, initial=0)), strict=True
        ):
            address = holder if holder in by_worker else next(stand_ins)
            runs.setdefault(address, []).append(range(*ends))
            by_worker[address][place].append(batch)
        layouts.append(TableLayout(summary, runs, keeps_weightless, matrix.classes, matrix.of_columns))
    return layouts, by_worker
