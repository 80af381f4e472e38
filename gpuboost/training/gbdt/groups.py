"""Weighted sums and quantiles over groups of rows, with the same bits on every backend."""

import math
from typing import NamedTuple, Self

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.training.sums import to_fixed_point

_SURE_BITS = 24  # of each sum, even if all of its rows were rounded the same way
_FINEST_SHIFT = 1000


class Groups(NamedTuple):
    """The rows of a table, divided among the leaves of a tree. Results are host arrays, by group."""

    backend: Backend
    of_rows: Array  # int64
    weights: Array | None
    sizes: np.ndarray  # how many rows of positive weight each group has

    @classmethod
    def single(cls, backend: Backend, n_rows: int, weights: Array | None) -> Self:
        return cls(backend, backend.zeros((n_rows,), np.int64), weights, np.array([n_rows]))

    def sums(self, values: Array) -> np.ndarray:
        """Whole numbers add up exactly in any order, so sum the values' leading digits, then the next.

        One pass is usually enough. More are for a group whose values are tiny beside those of another.
        """
        xp, totals = self.backend.xp, np.zeros(len(self.sizes))
        rest = values if self.weights is None else values * self.weights
        while largest := max(float(rest.max()), -float(rest.min())):
            shift = min(52 - len(rest).bit_length() - math.frexp(largest)[1], _FINEST_SHIFT)
            digits, unit = xp.rint(rest * math.ldexp(1, shift)), math.ldexp(1, -shift)
            totals += self.backend.download(xp.bincount(self.of_rows, digits, len(totals))) * unit
            if shift == _FINEST_SHIFT or not (abs(totals) < self.sizes * (unit * 2**_SURE_BITS)).any():
                break
            rest = rest - digits * unit
        return totals

    def quantiles(self, values: Array, level: float) -> np.ndarray:
        """The lowest value in each group with at least `level` of the group's weight at or below it.

        That of an empty group is arbitrary.
        """
        backend, xp, n_rows = self.backend, self.backend.xp, len(values)
        order, starts = values.argsort(), np.array([0, n_rows])
        if len(self.sizes) > 1:
            keys = self.of_rows.take(order) * n_rows + xp.arange(n_rows)
            keys.sort()
            order = order.take(keys % n_rows)
            starts = backend.download(xp.searchsorted(keys, xp.arange(len(self.sizes) + 1) * n_rows))

        if self.weights is None:
            places = backend.upload(_wanted(starts, level))
        else:
            running = backend.zeros((n_rows + 1,), np.int64)
            weights = xp.maximum(to_fixed_point(self.weights, xp)[0], self.weights > 0)
            xp.cumsum(weights.take(order), out=running[1:])
            wanted = _wanted(backend.download(running.take(backend.upload(starts))), level)
            places = xp.searchsorted(running, backend.upload(wanted))
        return backend.download(values.take(order.take(xp.minimum(places, n_rows) - 1)))


def _wanted(bounds: np.ndarray, level: float) -> np.ndarray:
    """The running weight at which each group reaches `level`, given that at its start and at its end."""
    totals = np.diff(bounds)
    # By way of a percentage, so that a level on the edge between two rows rounds as scikit-learn's does.
    shares = np.ceil(100 * level / 100 * totals).astype(np.int64)
    return bounds[:-1] + np.maximum(np.minimum(shares, totals), 1)
