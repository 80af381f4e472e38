"""A Booster's training in progress, which it keeps from one `update` to the next."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends import Backend, open_backend
from gpuboost.backends.layout import Array
from gpuboost.data.batches import BatchTable
from gpuboost.data.dataset import Dataset
from gpuboost.model.linear import LinearModel
from gpuboost.native.matrix import DMatrix, rows_of
from gpuboost.training.config import n_jobs_of
from gpuboost.training.metrics import Metric
from gpuboost.training.objectives import Objective
from gpuboost.training.xgb.boosting import Boosting, Watched, check_pageable, untrained
from gpuboost.training.xgb.codes import with_codes_of
from gpuboost.training.xgb.custom import fill_stats
from gpuboost.training.xgb.evaluation import Scorer, UnreadTotals, choose_metrics
from gpuboost.training.xgb.model import BoostedModel, default_objective, objective_of
from gpuboost.training.xgb.parameters import warn_of_unused
from gpuboost.training.xgb.rows import Rows
from gpuboost.training.xgb.setup import BoostingParams, Setup, check_extremes, set_up, set_up_custom


class SharedBackend:
    """A backend that stays open until the outermost `with` block ends. It can then be entered again."""

    def __init__(self, params: Mapping[str, Any], n_cells: int, table: Array) -> None:
        self.settings = (params.get("device"), n_jobs_of(params))
        table = None if params.get("booster") == "gblinear" else table  # whose devices agree only to rounding
        self.backend, self._depth = open_backend(*self.settings, n_cells, table), 0

    def __enter__(self) -> Backend:
        if self._depth == 0:
            self.backend.__enter__()
            self.unread = UnreadTotals(self.backend)  # of all its sessions, so that one wait serves all
        self._depth += 1
        return self.backend

    def __exit__(self, *exception: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            del self.unread
            self.backend.__exit__(*exception)


class Plan:
    """A session's inputs, checked on the host."""

    def __init__(
        self,
        params: Mapping[str, Any],
        earlier: BoostedModel | None,
        dtrain: DMatrix,
        watched: Sequence[tuple[DMatrix, str]],
        is_custom: bool,
    ) -> None:
        self.given, self.is_custom = rows_of(dtrain, "dtrain"), is_custom
        params, rows = _with_matrix(params, dtrain), self.given.with_missing(params.get("missing"))
        self.params = params = {"objective": default_objective(params), **params}
        earlier = earlier and replace(earlier, schema=with_codes_of(rows, earlier.schema))
        schema = rows.table.schema("Booster") if earlier is None else earlier.schema
        self.rows = rows if earlier is None else rows.conformed(schema, "dtrain")
        n_targets = params.get("num_target", rows.n_targets) if earlier is None else earlier.n_targets
        objective = objective_of(params, n_targets)
        self.metrics = choose_metrics(params, objective)
        earlier = earlier if earlier and earlier.n_rounds else None
        self.setup: Setup = (set_up_custom if is_custom else set_up)(
            self.rows.dataset(needs_labels=not is_custom),
            objective,
            BoostingParams.of(params),
            None if earlier is None else earlier.learned.base_scores,
        )
        self.start = earlier or BoostedModel(
            schema, untrained(self.setup, schema.n_features), params, n_targets
        )
        self.watched = {
            given: (replace(self.start, params=params).conformed(given, name), name)
            for given, name in ((rows_of(matrix, name), name) for matrix, name in watched)
        }
        if any(isinstance(each.table.values, BatchTable) for each in [rows, *self.watched]):
            check_pageable(self.setup.params)
        warn_of_unused(params)

    @property
    def n_cells(self) -> int:
        whole = self.rows.source.whole
        return whole.size * len(self.rows) // len(whole) * self.setup.objective.n_outputs


class Session:
    """Binned rows and their scores, on a backend. It is made and used with that backend open."""

    def __init__(self, plan: Plan, shared: SharedBackend, scored: Sequence[DMatrix] = ()) -> None:
        """The metrics of the `scored` matrices are checked before any other work."""
        self.plan, self.shared, self.backend = plan, shared, shared.backend
        self._scorers: dict[Rows, Scorer] = {}
        for matrix in scored:
            self.scorer(matrix._rows)
        has_all_rows = plan.setup.kept_rows is None
        apart = {given: rows for given, (rows, _) in plan.watched.items() if given is not plan.given}
        if not has_all_rows and plan.given in plan.watched:
            apart[plan.given] = plan.rows
        self.boosting = Boosting(
            self.backend,
            plan.setup,
            plan.rows.source,
            [Watched(rows.source, rows.margins) for rows in apart.values()],
            plan.start.learned,
            plan.start.tree_weights,
        )
        self.scores: dict[Rows, Array] = dict(zip(apart, self.boosting.watched_scores, strict=True))
        if has_all_rows:
            self.scores[plan.given] = self.boosting.scores
        self.learning_rate = plan.setup.params.learning_rate

    def add_round(self, derivatives: Callable[[Array], Any] | None) -> None:
        """`derivatives` gives the user's gradients and hessians of raw scores."""
        if derivatives is None:
            return self.boosting.add_round(self.learning_rate)
        self.boosting.add_round(
            self.learning_rate, lambda scores, stats, _: fill_stats(self.backend, derivatives(scores), stats)
        )

    def scorer(self, given: Rows) -> Scorer:
        if given not in self._scorers:
            plan = self.plan
            rows, name = plan.watched.get(given, (plan.rows, "dtrain"))
            dataset = eval_dataset(rows, name, plan.setup.objective, plan.metrics)
            self._scorers[given] = Scorer(self.backend, plan.setup.objective, dataset, plan.metrics)
        return self._scorers[given]

    def model(self) -> BoostedModel:
        learner = self.boosting.learner
        learned, weights = learner.learned(), learner.tree_weights
        if weights is None and (earlier := self.plan.start.tree_weights) is not None:  # dropout has ended
            weights = np.append(earlier, np.ones(learned.n_rounds * learned.n_outputs - len(earlier)))
        return replace(self.plan.start, learned=learned, tree_weights=weights)


def eval_dataset(rows: Rows, name: str, objective: Objective, metrics: Sequence[Metric]) -> Dataset:
    dataset = rows.dataset(f" of {name}", needs_labels=bool(metrics))
    check_extremes(dataset, f" of {name}")
    counted = dataset.without_weightless_rows()
    if metrics:
        objective.check_labels(counted, f" of {name}")
    for metric in metrics:
        metric.check(objective, counted, f" of {name}")
    return dataset


def check_continuable(model: BoostedModel, params: Mapping[str, Any]) -> None:
    """Refuse parameters under which the rounds so far would mean something else."""
    was_linear = isinstance(model.learned, LinearModel)
    changes = {
        "booster": (params.get("booster") == "gblinear") != was_linear,
        "num_parallel_tree": not was_linear and params.get("num_parallel_tree", 1) != model.num_parallel_tree,
        "the number of outputs": objective_of(params, model.n_targets).n_outputs != model.learned.n_outputs,
    }
    for what, has_changed in changes.items():
        if has_changed and model.n_rounds:
            raise ValueError(f"Cannot change {what} of a model that has been trained for some rounds.")


def _with_matrix(params: Mapping[str, Any], dtrain: DMatrix) -> dict[str, Any]:
    """`params`, and those that the matrix brings."""
    params, chances = with_max_bin(params, dtrain._max_bin), dtrain._rows.feature_weights
    return params if chances is None else params | {"feature_weights": chances.tolist()}


def with_max_bin(params: Mapping[str, Any], max_bin: int | None) -> dict[str, Any]:
    params = dict(params)
    if max_bin is not None and params.setdefault("max_bin", max_bin) != max_bin:
        raise ValueError(f"max_bin is {params['max_bin']}, but the QuantileDMatrix was given {max_bin}.")
    return params
