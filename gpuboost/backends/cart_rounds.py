"""A backend's part in the work between the trees of forests, AdaBoost and gradient boosting."""

from abc import ABC, abstractmethod

import numpy as np

from gpuboost.backends.adaboost import AdaBoost, AdaBoostStages
from gpuboost.backends.gbdt import Gbdt, GbdtStages
from gpuboost.backends.layout import Array


class CartRounds(ABC):
    @abstractmethod
    def count_draws(self, keys: Array, n_draws: int, n_rows: int, ends: Array) -> Array:
        """For each uint64 key, how often each row comes up in `n_draws` draws: (n_keys, n_rows) int32.

        `ends` is the running total of the rows' chances as int64, or empty if all are equally likely.
        """

    @abstractmethod
    def repeat(self, values: np.ndarray, n_times: int) -> Array:
        """A row for each of the host's float64 `values`, which holds it `n_times`."""

    @abstractmethod
    def adaboost_stages(self, state: AdaBoost) -> AdaBoostStages:
        """The steps of AdaBoost's rounds."""

    @abstractmethod
    def gbdt_stages(self, state: Gbdt, max_nodes: int, first_round: int) -> GbdtStages:
        """The steps of gradient boosting's rounds, for trees of at most `max_nodes`."""
