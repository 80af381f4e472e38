"""Groups of rows that are ranked among themselves, as objectives and metrics both need them."""

import math
from typing import Self

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.arithmetic import host_log
from gpuboost.backends.ranking import TILE_PLACES, Groups, rows_of
from gpuboost.data.dataset import Dataset
from gpuboost.training.objectives.labels import NOT_NEGATIVE, Domain, whole_numbers
from gpuboost.training.objectives.params import ObjectiveParams


def group_starts(dataset: Dataset) -> np.ndarray:
    """Without empty groups. As in XGBoost, rows that have no groups are one group."""
    given = [0, len(dataset.labels)] if dataset.group_starts is None else dataset.group_starts
    return np.unique(np.asarray(given, np.int64))


def group_weights(dataset: Dataset) -> np.ndarray:
    starts = group_starts(dataset)
    if dataset.weights is None:
        return np.ones(len(starts) - 1)
    weights = dataset.weights[starts[:-1]]
    if not np.array_equal(np.repeat(weights, np.diff(starts)), dataset.weights):
        raise ValueError("Ranking takes one weight per group, but rows of one group have different weights.")
    return weights


def relevance_domain(params: ObjectiveParams) -> Domain:
    return whole_numbers(31, "or set ndcg_exp_gain=False") if params.ndcg_exp_gain else NOT_NEGATIVE


class Queries:
    """The attributes are host arrays, but for `groups` and their `ranker`."""

    def __init__(self, backend: Backend, starts: np.ndarray) -> None:
        self.backend, self.starts, self.sizes = backend, starts, np.diff(starts)
        self.of_row = np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)
        self.ranks = np.arange(starts[-1]) - self.for_rows(starts[:-1])  # of the places, from 0
        tiles = np.flatnonzero(self.ranks % TILE_PLACES == 0).astype(np.int32)
        self.groups = Groups._make(
            [*map(backend.upload, (starts, self.of_row, tiles)), int(self.sizes.max())]
        )
        self.ranker = backend.ranker(self.groups)

    @classmethod
    def of(cls, backend: Backend, dataset: Dataset) -> Self:
        return cls(backend, group_starts(dataset))

    def for_rows(self, of_groups: np.ndarray) -> np.ndarray:
        return np.repeat(of_groups, self.sizes)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each group's sum, added in the order of its rows."""
        return np.bincount(self.of_row, values)

    def rank_labels(self, labels: np.ndarray) -> np.ndarray:
        """The entries (see backends/ranking.py) of each group by falling label, on the host."""
        return self.backend.download(self.ranker.rank(self.backend.upload(labels)))

    def discounts(self) -> np.ndarray:
        """What NDCG multiplies the gain at each place by."""
        return (math.log(2) / host_log(np.arange(self.groups.largest) + 2.0))[self.ranks]

    def ndcg_gains(self, labels: np.ndarray, params: ObjectiveParams, n_top: int) -> np.ndarray:
        """Each row's gain, as a share of the most that its group's top places could have, discounted."""
        gains = np.ldexp(1.0, labels.astype(np.int32)) - 1 if params.ndcg_exp_gain else labels
        ideal = self.totals(
            gains[rows_of(self.rank_labels(labels))] * self.discounts() * (self.ranks < n_top)
        )
        return gains / self.for_rows(np.where(ideal > 0, ideal, 1.0))
