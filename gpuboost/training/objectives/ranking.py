"""LambdaRank: the logistic loss of pairs of rows, each weighted by what swapping them does to a metric."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.communicator import Communicator
from gpuboost.backends.layout import Array
from gpuboost.backends.ranking import (
    Pairs,
    RankOrder,
    RankScratch,
    RankState,
    Relevance,
    keys_of_entries,
    rows_of,
)
from gpuboost.data.dataset import Dataset
from gpuboost.training.objectives.base import Gradients, Objective
from gpuboost.training.objectives.labels import BINARY, Domain, label_columns
from gpuboost.training.objectives.params import ObjectiveParams
from gpuboost.training.objectives.queries import Queries, group_weights, relevance_domain
from gpuboost.training.randomness import key_of, read_seed
from gpuboost.training.sums import weighted_mean

_EVERY_PLACE = 2**31 - 1
_FIRST_KEY = 2**40  # trees use the keys from 0 on


class _LambdaRank(Objective):
    takes_several_targets, gradient_bits = False, 12
    metric_name, bytes_per_row = "ndcg", 76

    def __init__(self, params: ObjectiveParams, n_targets: int) -> None:
        super().__init__(params, n_targets)
        if params.lambdarank_unbiased:
            raise ValueError("XGBoost's lambdarank_unbiased is not supported by gpuboost.")
        self._samples_pairs = params.lambdarank_pair_method == "mean"
        self._n_pairs = params.lambdarank_num_pair_per_sample or (1 if self._samples_pairs else 32)

    @property
    def default_metric(self) -> str:
        return self.metric_name if self._samples_pairs else f"{self.metric_name}@{self._n_pairs}"

    def training_weights(self, dataset: Dataset) -> np.ndarray | None:
        """As in XGBoost, the weights of the groups are scaled to a mean of 1."""
        return (
            None if dataset.weights is None else dataset.weights / weighted_mean(group_weights(dataset), None)
        )

    def _best_score(self, labels: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
        return 0.0

    @abstractmethod
    def _gains(self, queries: Queries, labels: np.ndarray) -> np.ndarray:
        """`Pairs.gains`."""

    @abstractmethod
    def _order(self, queries: Queries, labels: np.ndarray) -> Callable[[Array], RankOrder]:
        """A function of a round's ranked entries."""

    def gradients(self, backend: Backend, dataset: Dataset) -> Gradients:
        queries, labels = Queries.of(backend, dataset), label_columns(dataset)[0]
        room = RankScratch._make(backend.zeros(labels.shape, kind) for kind in "f8 f8 f8 i4 i8 i8".split())
        state = RankState(queries.groups, self._pairs(queries, labels, group_weights(dataset)), room)
        order, ranker = self._order(queries, labels), queries.ranker
        seed = read_seed(self.params.random_state) if self._samples_pairs else 0

        def fill(scores: Array, stats: Array, round_index: int) -> None:
            key = key_of(seed, _FIRST_KEY + round_index)
            ranker.pair_gradients(state, order(ranker.rank(scores[0])), scores[0], key, stats[0])

        return fill

    def _pairs(self, queries: Queries, labels: np.ndarray, weights: np.ndarray) -> Pairs:
        normalizes, sizes = self.params.lambdarank_normalization, queries.sizes
        if self._samples_pairs:
            ties, weights = _label_ties(queries, labels), weights / (self._n_pairs if normalizes else 1)
        else:
            ties = (np.empty(0, np.int32),) * 3
        # A pair's gradient is below 2**7. It must stay below 2**51, and its group's sum below 2**62.
        n_pairs = 1.0 * sizes * (self._n_pairs if self._samples_pairs else np.minimum(sizes, self._n_pairs))
        scales = np.ldexp(1.0, np.minimum(43, 55 - np.frexp(n_pairs)[1]))
        arrays = map(queries.backend.upload, (self._gains(queries, labels), scales, weights, *ties))
        damps_groups = normalizes and not self._samples_pairs
        return Pairs._make([*arrays, self._n_pairs, damps_groups, self.params.lambdarank_score_normalization])


def _label_ties(queries: Queries, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """`Pairs.by_label`, `ties_begin` and `ties_end`."""
    ranked = queries.rank_labels(labels)
    is_first = (np.diff(keys_of_entries(ranked), prepend=0) != 0) | (queries.ranks == 0)
    edges, rows = np.append(np.flatnonzero(is_first), len(labels)).astype(np.int32), rows_of(ranked)
    stretches = np.empty(len(labels), np.intp)
    stretches[rows] = is_first.cumsum() - 1
    return rows.astype(np.int32), edges[stretches], edges[stretches + 1]


class RankPairwise(_LambdaRank):
    """Every pair of different labels counts the same."""

    def _gains(self, queries: Queries, labels: np.ndarray) -> np.ndarray:
        ranked, gains = queries.rank_labels(labels), np.empty(len(labels))
        gains[rows_of(ranked)] = -keys_of_entries(ranked)  # whole numbers, so at least 1 apart
        return gains

    def _order(self, queries: Queries, labels: np.ndarray) -> Callable[[Array], RankOrder]:
        ones, zeros = (
            queries.backend.upload(np.ones(len(labels))),
            queries.backend.zeros(labels.shape, np.float64),
        )
        return lambda ranked: RankOrder(ranked, ones, zeros)


class RankNdcg(_LambdaRank):
    @property
    def domain(self) -> Domain:
        return relevance_domain(self.params)

    def _gains(self, queries: Queries, labels: np.ndarray) -> np.ndarray:
        return queries.ndcg_gains(labels, self.params, _EVERY_PLACE if self._samples_pairs else self._n_pairs)

    def _order(self, queries: Queries, labels: np.ndarray) -> Callable[[Array], RankOrder]:
        discounts = queries.backend.upload(queries.discounts())
        return lambda ranked: RankOrder(ranked, discounts, discounts)


class RankMap(_LambdaRank):
    metric_name, domain, bytes_per_row = "map", BINARY, 104

    def _gains(self, queries: Queries, labels: np.ndarray) -> np.ndarray:
        return labels / queries.for_rows(np.maximum(queries.totals(labels), 1))

    def _order(self, queries: Queries, labels: np.ndarray) -> Callable[[Array], RankOrder]:
        unit, hits = 2.0 ** (len(labels).bit_length() - 62), queries.totals(labels)
        arrays = labels, queries.for_rows(hits.cumsum() - hits), np.rint(1 / unit / (queries.ranks + 1))
        relevance = Relevance._make(
            [*(queries.backend.upload(each.astype(np.int64)) for each in arrays), unit]
        )
        return partial(queries.ranker.precision_order, relevance)
