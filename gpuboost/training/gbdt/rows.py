"""Which rows are held out for early stopping, and which of the others each round draws."""

from typing import NamedTuple, Self

import numpy as np

from gpuboost.backends.arrays import take_rows
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.training.member_draws import hold_out
from gpuboost.training.randomness import keys_of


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


class Subsampler:
    """Draws a fixed number of rows without replacement, on the backend."""

    def __init__(self, backend: Backend, seed: int, n_rows: int, fraction: float) -> None:
        self._row_keys = backend.upload(keys_of(seed, range(n_rows)))
        self._n_drawn = max(1, int(fraction * n_rows))

    def draw(self, key: np.uint64) -> Array:
        """1.0 for each row drawn, and 0.0 for the others."""
        # An odd factor shuffles the rows' random keys and keeps them distinct.
        factor = key | np.uint64(1)
        ordered = self._row_keys * factor
        ordered.sort()
        return (self._row_keys * factor <= ordered[self._n_drawn - 1]).astype(np.float64)
