"""The areas under the ROC curve and under the curve of precision against recall."""

from abc import abstractmethod

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.objectives import Link
from gpuboost.backends.ranking import Curves, rows_of
from gpuboost.data.dataset import Dataset
from gpuboost.training.metrics.base import Metric, Reduction, share_of_terms
from gpuboost.training.objectives import Objective, labels
from gpuboost.training.objectives.base import upload_weights
from gpuboost.training.objectives.queries import Queries, group_starts
from gpuboost.training.sums import fixed_sum, to_fixed_point

_FEWEST_TO_PAIR = 3  # rows; XGBoost leaves smaller groups out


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
    is_precision = False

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

    def _prepare(self, backend: Backend, objective: Objective, dataset: Dataset) -> Reduction:
        shares, starts = _curves(objective, dataset)
        ranker = Queries(backend, starts).ranker
        weights = 1.0 if dataset.weights is None else np.tile(dataset.weights, objective.n_outputs)
        classes = to_fixed_point(np.concatenate([shares * weights, (1 - shares) * weights]))[0].reshape(2, -1)
        totals = np.add.reduceat(classes, starts[:-1], axis=1)
        counts = totals.all(axis=0) * self._counts(totals[0], objective)
        factors = counts / fixed_sum(counts) / self._whole_area(*np.maximum(totals, 1.0))
        arrays = map(backend.upload, (classes, totals.cumsum(axis=1) - totals, factors))
        curves = Curves._make([*arrays, self.is_precision])

        def areas(predictions: Array) -> Array:
            return ranker.curve_areas(curves, ranker.rank(predictions.ravel()))

        return share_of_terms(backend, areas, len(shares), upload_weights(backend, None))

    def _counts(self, positives: np.ndarray, objective: Objective) -> np.ndarray:
        """What each curve counts for."""
        return np.ones(len(positives))

    @abstractmethod
    def _whole_area(self, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray: ...


class AreaUnderRoc(_Area):
    """With groups, it is the share of pairs that are in the order of their labels, which may be graded."""

    def _check_labels(self, objective: Objective, dataset: Dataset, whose: str) -> None:
        if dataset.group_starts is None or objective.n_outputs > 1:
            super()._check_labels(objective, dataset, whose)
        elif np.diff(dataset.group_starts).max() < _FEWEST_TO_PAIR:
            raise ValueError(f"{self._title} needs a group of three rows, but the labels{whose} have none.")

    def _prepare(self, backend: Backend, objective: Objective, dataset: Dataset) -> Reduction:
        if dataset.group_starts is None:
            return super()._prepare(backend, objective, dataset)
        queries = Queries.of(backend, dataset)
        rows = rows_of(queries.rank_labels(labels.label_columns(dataset)[0]))
        by_label, ranker = backend.linker(Link.IDENTITY, (1, len(rows)), rows), queries.ranker
        counts, n_pairs = queries.sizes >= _FEWEST_TO_PAIR, queries.sizes * (queries.sizes - 1) / 2
        factors = upload_weights(backend, queries.for_rows(counts / counts.sum() / np.maximum(n_pairs, 1)))

        def wins(predictions: Array) -> Array:
            return ranker.count_wins(by_label(predictions)[0])

        return share_of_terms(backend, wins, len(rows), factors)

    def _counts(self, positives: np.ndarray, objective: Objective) -> np.ndarray:
        return 1.0 * positives if objective.n_targets == 1 else super()._counts(positives, objective)

    def _whole_area(self, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
        return positives * negatives


class AreaUnderPrecision(_Area):
    is_precision = True

    def _whole_area(self, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
        return positives
