"""Rounds that workers grow together, while the client keeps the callbacks."""

import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import accumulate, cycle, pairwise
from typing import Any, NamedTuple

import numpy as np
from distributed import Client

from gpuboost.dask.group import WorkerGroup
from gpuboost.dask.partitions import Placed, Reading, locate, survey_batch
from gpuboost.dask.worker import TableLayout, TrainingJob
from gpuboost.data.survey import Survey, survey_all
from gpuboost.data.table import Schema
from gpuboost.native.booster import Booster
from gpuboost.native.iterator import Batch
from gpuboost.native.rounds import AddRound, Functions
from gpuboost.native.session import with_max_bin
from gpuboost.native.state import Scores, State
from gpuboost.training.xgb.boosting import check_pageable
from gpuboost.training.xgb.codes import with_all_codes
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.parameters import warn_of_unused
from gpuboost.training.xgb.setup import BoostingParams

_SHORT_CALL_SECONDS = 0.25


class Partitioned:
    """What training needs to know of a DaskDMatrix."""

    client: Client
    batches: list[Batch]  # of futures
    missing: float | None
    feature_types: Sequence[str] | None
    of_columns: Mapping[str, Any]
    has_weights: bool
    classes: np.ndarray | None = None
    drops_weightless_categories = False  # as the estimators do
    max_bin: int | None = None
    reference: "Partitioned | None" = None


class _Surveyed(NamedTuple):
    matrix: Partitioned
    keeps_weightless: bool
    partitions: list[Placed]  # those that have rows
    survey: Survey


class RemoteState(State):
    """The trees stay on the workers until someone asks for `model`.

    Rounds that give no scores are only counted, and are ordered several at a time.
    """

    def __init__(self, group: WorkerGroup, names: Sequence[str]) -> None:
        self._group, self._names, self._has_new_rounds = group, names, False
        super().__init__(group.call("model", on_first_only=True)[0])
        self._owed: list[dict[str, Any]] = []  # for each round, the parameters that changed before it
        self._sent, self._rounds_at_once = dict(self.params), 1

    def add_round(self) -> Scores:
        self._owed.append(
            {name: value for name, value in self.params.items() if self._sent.get(name) is not value}
        )
        self._sent, self.n_rounds, self._has_new_rounds = dict(self.params), self.n_rounds + 1, True
        if len(self._owed) < self._rounds_at_once:
            return []
        start, found = time.monotonic(), self._order_rounds()
        if not self._names and time.monotonic() - start < _SHORT_CALL_SECONDS:
            self._rounds_at_once *= 2
        # Workers that share an eval set report the same scores.
        scores = {(name, metric): score for own in found for name, metric, score in own}
        return sorted(
            ((*key, score) for key, score in scores.items()), key=lambda each: self._names.index(each[0])
        )

    def _order_rounds(self) -> list[Scores]:
        owed, self._owed = self._owed, []
        return self._group.call("add_rounds", owed) if owed else []

    def _settled(self) -> BoostedModel | None:
        if self._has_new_rounds:
            self._order_rounds()
            self._model = self._group.call("model", on_first_only=True)[0]
            self._has_new_rounds, self._is_stale = False, True
        return super()._settled()


@contextmanager
def remote_rounds(
    booster: Booster, dtrain: Partitioned, evals: Sequence[tuple[Partitioned, str]], functions: Functions
) -> Iterator[AddRound]:
    params = with_max_bin(booster._state.params, dtrain.max_bin)
    _check_distributable(params, dtrain)
    earlier = booster.model if booster.num_boosted_rounds() else None
    # A custom objective alone knows what a weight means, so it gets the rows of weight 0 too.
    keeps_weightless = functions.objective is not None and dtrain.has_weights
    tables = [_survey(dtrain, with_all_codes(earlier.schema) if earlier else None, params, keeps_weightless)]
    places = {} if keeps_weightless else {dtrain: 0}
    for matrix, _ in evals:
        if matrix not in places:
            places[matrix] = len(tables)
            tables.append(_survey(matrix, tables[0].survey.schema, params, keeps_weightless=False))

    layouts, partitions = _assign(tables)
    job = TrainingJob(
        uuid.uuid4().hex,
        params,
        earlier,
        layouts,
        [(places[matrix], name) for matrix, name in evals],
        functions,
    )
    with closing(WorkerGroup(dtrain.client)) as group:
        group.start(job, partitions)
        device_name = group.call("begin")[0]
        state = RemoteState(group, [name for _, name in evals])
        state.device_name, state.given, state.classes = (
            device_name,
            booster._state.given,
            booster._state.classes,
        )
        booster._state = state
        warn_of_unused(state.params)
        yield lambda *_: state.add_round().copy
        booster._state = state.at_rest()


def _check_distributable(params: Mapping[str, Any], dtrain: Partitioned) -> None:
    checked = BoostingParams.of(params)
    check_pageable(checked)
    obstacles = {
        "sampling_method='gradient_based'": checked.samples_by_gradient,
        f"objective={params.get('objective')!r}": str(params.get("objective")).startswith("rank:"),
        "Training on a matrix that has a ref": dtrain.reference is not None,
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise ValueError(f"{obstacle} does not run distributed.")


def _survey(
    matrix: Partitioned, schema: Schema | None, params: Mapping[str, Any], keeps_weightless: bool
) -> _Surveyed:
    group, placed = WorkerGroup(matrix.client), locate(matrix.client, matrix.batches)
    missing = params.get("missing") if matrix.missing is None or np.isnan(matrix.missing) else matrix.missing
    reading = Reading(schema, missing, keeps_weightless, matrix.drops_weightless_categories)
    found: list[Survey | None] = []

    def survey_each(forced: Sequence[str] | None) -> list[Survey]:
        types = forced or matrix.feature_types
        found[:] = group.map(partial(survey_batch, reading, types), placed)
        return [each for each in found if each is not None]

    survey = survey_all(survey_each)
    filled = [partition for partition, own in zip(placed, found, strict=True) if own and own.sizes]
    return _Surveyed(matrix, keeps_weightless, filled, survey)


def _assign(tables: Sequence[_Surveyed]) -> tuple[list[TableLayout], dict[str, list[list[Batch]]]]:
    """Training rows stay where they are. Those of an eval set move if their worker has none to train on."""
    by_worker: dict[str, list[list[Batch]]] = {
        each.address: [[] for _ in tables] for each in tables[0].partitions
    }
    layouts, stand_ins = [], cycle(by_worker)
    for place, (matrix, keeps_weightless, partitions, survey) in enumerate(tables):
        runs: dict[str, list[range]] = {}
        for (holder, batch), ends in zip(
            partitions, pairwise(accumulate(survey.sizes, initial=0)), strict=True
        ):
            address = holder if holder in by_worker else next(stand_ins)
            runs.setdefault(address, []).append(range(*ends))
            by_worker[address][place].append(batch)
        layouts.append(TableLayout(survey, runs, keeps_weightless, matrix.classes, matrix.of_columns))
    return layouts, by_worker
