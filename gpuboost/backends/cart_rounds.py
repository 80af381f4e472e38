"""A backend's part in the work between the trees of AdaBoost and gradient boosting."""

from abc import ABC, abstractmethod

from gpuboost.backends.layout import (
    Array,
)


class CartRounds(ABC):
    @abstractmethod
    def count_draws(self, keys: Array, n_draws: int, n_rows: int, ends: Array) -> Array:
        """For each uint64 key, how often each row comes up in `n_draws` draws: (n_keys, n_rows) int32.

        `ends` is the running total of the rows' chances as int64, or empty if all are equally likely.
        """
