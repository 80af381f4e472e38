"""Metrics of the top places of each group, averaged by the groups' weights. Tied rows keep their order."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.ranking import TopPlaces
from gpuboost.data.dataset import Dataset
from gpuboost.training.metrics.base import Metric, Reduction, share_of_terms
from gpuboost.training.objectives import Objective
from gpuboost.training.objectives.labels import BINARY, Domain, label_columns
from gpuboost.training.objectives.queries import Queries, group_weights, relevance_domain
from gpuboost.training.sums import fixed_sum


class _Terms(NamedTuple):
    """A group's score is the sum, over its top places, of the place's factor times its row's gain."""

    gains: np.ndarray
    factors: np.ndarray


class _AtTop(Metric):
    higher_is_better = ranks_rows = True
    scores_empty_groups = True  # as 1, if none of their rows is relevant and the name has no final minus
    multiplies_by_hits = False  # each gain, by the number of relevant rows up to its place

    @property
    def domain(self) -> Domain:
        return BINARY

    def _read_suffix(self, suffix: str | None) -> None:
        text = "2147483647" if suffix is None else suffix.removesuffix("-")
        if not text.isdecimal() or int(text) == 0:
            raise ValueError(f"{self._title} needs a number of places after the @, such as 10.")
        self._n_top = min(int(text), 2**31)

    def _suits(self, objective: Objective) -> bool:
        return objective.n_outputs == 1

    def _check_labels(self, objective: Objective, dataset: Dataset, whose: str) -> None:
        self.domain.check(dataset.labels, self._title, whose)
        group_weights(dataset)

    @abstractmethod
    def _terms(self, queries: Queries, labels: np.ndarray) -> _Terms: ...

    def _prepare(self, backend: Backend, objective: Objective, dataset: Dataset) -> Reduction:
        queries, labels = Queries.of(backend, dataset), label_columns(dataset)[0]
        shares = group_weights(dataset)
        shares = shares / fixed_sum(shares)
        is_free = (queries.totals(labels) == 0) & self.scores_empty_groups & (not self.name.endswith("-"))
        constant, terms = fixed_sum(shares * is_free), self._terms(queries, labels)
        places = np.flatnonzero(queries.ranks < self._n_top)
        firsts = np.arange(len(places)) - queries.ranks[places] if self.multiplies_by_hits else places[:0]
        top, ranker = TopPlaces._make(map(backend.upload, (places, terms.gains, firsts))), queries.ranker
        factors = backend.upload((terms.factors * queries.for_rows(shares))[places])

        def gains(predictions: Array) -> Array:
            return ranker.top_gains(top, ranker.rank(predictions[0]))

        return share_of_terms(backend, gains, len(places), factors, constant)


class Ndcg(_AtTop):
    @property
    def domain(self) -> Domain:
        return relevance_domain(self._params)

    def _terms(self, queries: Queries, labels: np.ndarray) -> _Terms:
        return _Terms(queries.ndcg_gains(labels, self._params, self._n_top), queries.discounts())


class MeanAveragePrecision(_AtTop):
    multiplies_by_hits = True

    def _terms(self, queries: Queries, labels: np.ndarray) -> _Terms:
        most_hits = np.clip(queries.totals(labels), 1, self._n_top)
        return _Terms(labels, 1 / ((queries.ranks + 1) * queries.for_rows(most_hits)))


class PrecisionAtK(_AtTop):
    scores_empty_groups = False

    def _terms(self, queries: Queries, labels: np.ndarray) -> _Terms:
        return _Terms(labels, queries.for_rows(1 / np.minimum(queries.sizes, self._n_top)))
