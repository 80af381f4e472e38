"""Scoring the eval sets after each round, and deciding when to stop."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.objectives import Link
from gpuboost.data.dataset import Dataset
from gpuboost.data.targets import check_magnitudes
from gpuboost.training.metrics import Metric, make_metric
from gpuboost.training.objectives import Objective
from gpuboost.training.xgb.custom import by_row, for_user

_N_CELLS = 4096


def choose_metrics(params: Mapping[str, Any], objective: Objective) -> list[Metric]:
    """Those in `eval_metric`, or else the objective's own."""
    default = [] if params.get("disable_default_eval_metric") else [objective.default_metric]
    return [make_metric(name, params) for name in dict.fromkeys(params.get("eval_metric") or default)]


def check_extremes(dataset: Dataset, whose: str = "") -> tuple[float, float]:
    """Refuse labels or weights of an unusable size. Returns the least and the greatest weight."""

    def extremes(values: np.ndarray) -> np.ndarray:
        return np.array([dataset.comm.lowest(values.min()), dataset.comm.highest(values.max())])

    weights = np.ones(2) if dataset.weights is None else extremes(dataset.weights)
    check_magnitudes(extremes(dataset.labels), weights, whose)
    return float(weights[0]), float(weights[1])


class UnreadTotals:
    """Cells on the device for the metrics' totals. Reading any of them reads all, in one wait."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._n_used = backend, 0
        self._cells: Array = ()
        self._values: list[float] = []  # of the cells in use, once they are read

    def reserve(self, n_cells: int) -> tuple[Array, Callable[[], list[float]]]:
        """Cells to fill before the next call, and a function that gives their values at any later time."""
        if self._n_used + n_cells >= len(self._cells):
            self._read()
            self._cells = self._backend.xp.empty(_N_CELLS + n_cells, np.float64)
        own, values = slice(self._n_used, self._n_used + n_cells), self._values
        self._n_used += n_cells

        def read() -> list[float]:
            if values is self._values:
                self._read()
            return values[own]

        return self._cells[own], read

    def _read(self) -> None:
        if self._n_used:
            self._values += self._backend.download(self._cells[: self._n_used]).tolist()
        self._values, self._n_used = [], 0


class Scorer:
    """The metrics of one eval set. Rows of weight 0 do not count."""

    def __init__(
        self, backend: Backend, objective: Objective, dataset: Dataset, metrics: Sequence[Metric]
    ) -> None:
        rows, dataset = dataset.weighted_rows(), dataset.without_weightless_rows()
        shape = (objective.n_outputs, len(dataset.labels))
        self._backend, self._counted = backend, backend.linker(Link.IDENTITY, shape, rows)
        self._metrics, self._n_totals = {}, 0
        for metric in metrics:
            reduction, first = metric.prepare(backend, objective, dataset), self._n_totals
            self._n_totals += reduction.n_totals
            self._metrics[metric.name] = metric.link(objective), reduction, slice(first, self._n_totals)
        links = dict.fromkeys(link for link, *_ in self._metrics.values())
        self._linkers = {link: backend.linker(link, shape, classes=dataset.labels.ravel()) for link in links}

    def __call__(self, scores: Array) -> dict[str, float]:
        return self.queue(scores, UnreadTotals(self._backend))()

    def queue(self, scores: Array, unread: UnreadTotals) -> Callable[[], dict[str, float]]:
        """Score the raw scores as they are now. Only calling the result waits for the device."""
        cells, read_cells = unread.reserve(self._n_totals)
        scores = self._counted(scores)
        predictions = {link: linked(scores) for link, linked in self._linkers.items()}
        for link, reduction, own in self._metrics.values():
            reduction.queue(predictions[link], cells[own])

        def read() -> dict[str, float]:
            totals = read_cells()
            found = {name: each.finish(totals[own]) for name, (_, each, own) in self._metrics.items()}
            if not all(map(math.isfinite, found.values())):
                raise OverflowError("Training diverged: a score is no longer finite. Lower learning_rate.")
            return found

        return read


@dataclass(eq=False)
class EvalSet:
    """Rows whose raw scores a booster keeps up to date, so that they can be scored after any round."""

    name: str
    dataset: Dataset  # with the model's columns
    backend: Backend
    objective: Objective
    metrics: Sequence[Metric]
    scores: Array = None  # (n_outputs, n_rows) float64 on the backend; each round adds to them in place

    @cached_property
    def scorer(self) -> Scorer:
        """Refuses labels that the metrics cannot take. Rows that are never scored need none."""
        whose = f" of {self.name}"
        dataset = self.dataset.checked(whose, needs_labels=bool(self.metrics))
        check_extremes(dataset, whose)
        counted = dataset.without_weightless_rows()
        if self.metrics:
            self.objective.check_labels(counted, whose)
        for metric in self.metrics:
            metric.check(self.objective, counted, whose)
        return Scorer(self.backend, self.objective, dataset, self.metrics)

    def predictions(self, output_margin: bool) -> Array:
        """For the user's code."""
        found = (
            by_row(self.scores) if output_margin else self.objective.predictions(self.backend, self.scores)
        )
        return for_user(found, self.dataset.table.values)


@dataclass
class Patience:
    """Keeps the best round, and runs out after `rounds` more that did not beat it by over `min_delta`."""

    rounds: int
    higher_is_better: bool
    min_delta: float = 0.0
    best_round: int | None = None
    best_score: float = math.nan

    def runs_out(self, index: int, score: float) -> bool:
        gain = score - self.best_score if self.higher_is_better else self.best_score - score
        is_first_number = math.isnan(self.best_score) and not math.isnan(score)
        if self.best_round is None or is_first_number or gain > self.min_delta:
            self.best_round, self.best_score = index, score
        return index - self.best_round >= self.rounds

    def rounds_left(self, index: int) -> int:
        """The fewest rounds from `index` on, the last of which it may run out at."""
        return (index if self.best_round is None else self.best_round) + self.rounds + 1 - index
