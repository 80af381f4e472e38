"""The areas under the ROC curve and under the curve of precision against recall."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array
from gpuboost.training.dataset import Dataset
from gpuboost.training.metrics.base import Metric, Scorer, fetch
from gpuboost.training.objectives import Objective, labels
from gpuboost.training.objectives.base import upload_weights
from gpuboost.training.objectives.queries import (
    Queries,
    group_starts,
    keys_of_entries,
    rows_of,
    running_totals,
)
from gpuboost.training.sums import fixed_sum, to_fixed_point

_FEWEST_TO_PAIR = 3  # rows; XGBoost leaves smaller groups out


class _Steps(NamedTuple):
    """The weight of one class along a curve, for each run of tied predictions."""

    before: Array
    within: Array


def _curves(objective: Objective, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """How positive each row of each curve is, and where each curve starts: one per group, class or target."""
    columns, n_rows = labels.label_columns(dataset), len(dataset.labels)
    if dataset.group_starts is not None:
        return columns[0], group_starts(dataset)
    if objective.n_outputs > objective.n_targets:
        columns = (columns == np.arange(objective.n_outputs)[:, None]).astype(np.float64)
    return columns.ravel(), np.arange(0, columns.size + 1, n_rows)


class _Area(Metric):
    """The mean over those curves that have both positive and negative rows."""

    higher_is_better = ranks_rows = True

    def _suits(self, objective: Objective) -> bool:
        return super()._suits(objective) or objective.params.num_class > 1

    def _check_labels(self, objective: Objective, dataset: Dataset, whose: str) -> None:
        if dataset.group_starts is not None and objective.n_outputs > 1:
            raise ValueError(f"{self._title} cannot score groups for a model with several outputs.")
        has_classes = objective.n_outputs > objective.n_targets
        domain = labels.classes(objective.n_outputs) if has_classes else labels.PROBABILITY
        domain.check(dataset.labels, self._title, whose)
        shares, starts = _curves(objective, dataset)
        lowest, highest = (extreme.reduceat(shares, starts[:-1]) for extreme in (np.minimum, np.maximum))
        if not ((highest > 0) & (lowest < 1)).any():
            raise ValueError(f"{self._title} needs two classes, but the labels{whose} have only one.")

    def _scorer(self, backend: Backend, objective: Objective, dataset: Dataset) -> Scorer:
        shares, starts = _curves(objective, dataset)
        queries, xp = Queries(backend, starts), backend.xp
        weights = 1.0 if dataset.weights is None else np.tile(dataset.weights, objective.n_outputs)
        classes = to_fixed_point(np.concatenate([shares * weights, (1 - shares) * weights]))[0].reshape(2, -1)
        totals = np.add.reduceat(classes, starts[:-1], axis=1)
        counts = totals.all(axis=0) * self._counts(totals[0], objective)
        factors = backend.upload(counts / fixed_sum(counts) / self._whole_area(*np.maximum(totals, 1.0)))
        class_weights, offsets = backend.upload(classes), backend.upload(totals.cumsum(axis=1) - totals)
        is_start = backend.upload(np.append(queries.ranks == 0, True))

        def steps(kind: int, rows: Array, edges: Array, curves: Array) -> _Steps:
            running = running_totals(backend, class_weights[kind].take(rows)).take(edges)
            before = running[:-1] - offsets[kind].take(curves)
            return _Steps(before.astype(np.float64), (running[1:] - running[:-1]).astype(np.float64))

        def score(scores: Array) -> float:
            ranked = queries.rank(objective.linked(backend, scores).ravel())
            keys, rows, is_edge = keys_of_entries(ranked), rows_of(ranked), is_start.copy()
            is_edge[1:-1] |= keys[1:] != keys[:-1]
            edges = xp.flatnonzero(is_edge)
            curves = queries.groups.of_row.take(edges[:-1])
            areas = self._areas(backend, steps(0, rows, edges, curves), steps(1, rows, edges, curves))
            return min(fetch(backend, backend.total(areas, factors.take(curves))), 1.0)

        return score

    def _counts(self, positives: np.ndarray, objective: Objective) -> np.ndarray:
        """What each curve counts for."""
        return np.ones(len(positives))

    @abstractmethod
    def _whole_area(self, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _areas(self, backend: Backend, positives: _Steps, negatives: _Steps) -> Array: ...


class AreaUnderRoc(_Area):
    """With groups, it is the share of pairs that are in the order of their labels, which may be graded."""

    def _check_labels(self, objective: Objective, dataset: Dataset, whose: str) -> None:
        if dataset.group_starts is None or objective.n_outputs > 1:
            super()._check_labels(objective, dataset, whose)
        elif np.diff(dataset.group_starts).max() < _FEWEST_TO_PAIR:
            raise ValueError(f"{self._title} needs a group of three rows, but the labels{whose} have none.")

    def _scorer(self, backend: Backend, objective: Objective, dataset: Dataset) -> Scorer:
        if dataset.group_starts is None:
            return super()._scorer(backend, objective, dataset)
        queries = Queries.of(backend, dataset)
        by_label = backend.upload(rows_of(queries.rank_labels(labels.label_columns(dataset)[0])))
        counts, n_pairs = queries.sizes >= _FEWEST_TO_PAIR, queries.sizes * (queries.sizes - 1) / 2
        factors = upload_weights(backend, queries.for_rows(counts / counts.sum() / np.maximum(n_pairs, 1)))

        def score(scores: Array) -> float:
            wins = backend.count_wins(queries.groups, objective.linked(backend, scores)[0].take(by_label))
            return min(fetch(backend, backend.total(wins, factors)), 1.0)

        return score

    def _counts(self, positives: np.ndarray, objective: Objective) -> np.ndarray:
        return 1.0 * positives if objective.n_targets == 1 else super()._counts(positives, objective)

    def _whole_area(self, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
        return positives * negatives

    def _areas(self, backend: Backend, positives: _Steps, negatives: _Steps) -> Array:
        return negatives.within * (positives.before + 0.5 * positives.within)


class AreaUnderPrecision(_Area):
    def _whole_area(self, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
        return positives

    def _areas(self, backend: Backend, positives: _Steps, negatives: _Steps) -> Array:
        """The integral of the precision, as both classes grow evenly through a run."""
        before = backend.xp.maximum(positives.before + negatives.before, 1.0)
        within = backend.xp.maximum(positives.within + negatives.within, 1.0)
        tilt = (negatives.before * positives.within - positives.before * negatives.within) / within
        return positives.within / within * (positives.within - tilt * backend.log(1.0 + within / before))
