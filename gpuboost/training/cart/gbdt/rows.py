"""Which rows are held out for early stopping."""

from typing import NamedTuple, Self

import numpy as np

from gpuboost.backends.arrays import take_rows
from gpuboost.backends.layout import Array
from gpuboost.training.member_draws import hold_out


class LabelledRows(NamedTuple):
    table: Array
    labels: np.ndarray  # float64; a class is its index
    weights: np.ndarray | None  # positive

    def split(self, seed: int, fraction: float, by_class: bool) -> tuple[Self, Self]:
        """The rows to train on, and `fraction` of them to validate on."""
        is_held = hold_out(seed, self.labels if by_class else np.zeros(len(self.labels)), fraction)
        if not is_held.any():
            raise ValueError(
                f"n_iter_no_change needs rows to hold out, but none of the {len(is_held)} sample(s) can be "
                "spared. Pass more rows, or n_iter_no_change=None."
            )
        return self._at(np.flatnonzero(~is_held)), self._at(np.flatnonzero(is_held))

    def _at(self, rows: np.ndarray) -> Self:
        return type(self)(
            take_rows(self.table, rows),
            self.labels[rows],
            None if self.weights is None else self.weights[rows],
        )
