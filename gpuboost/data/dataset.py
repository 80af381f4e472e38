"""Rows with their labels."""

from typing import NamedTuple, Self

import numpy as np

from gpuboost.backends.arrays import take_rows
from gpuboost.backends.layout import Array
from gpuboost.backends.peers import ALONE, Peers


class Dataset(NamedTuple):
    table: Array  # (n_rows, n_features), on the host or the device; or a SparseTable
    labels: np.ndarray  # (n_rows,) or (n_rows, n_targets) float64; a class is its index
    weights: np.ndarray | None  # (n_rows,); in ranking, each row has the weight of its group
    base_margins: np.ndarray | None = None  # (n_rows, n_outputs) raw scores, in place of the base scores
    group_starts: np.ndarray | None = None  # (n_groups + 1,) int64, for ranking
    peers: Peers = ALONE  # with several, there are no groups and no rows of weight 0

    def take(self, rows: np.ndarray) -> Self:
        """The `rows`, in their order. Those of a group must stay together."""
        starts = self.group_starts
        if starts is not None:
            groups = np.searchsorted(starts, rows, side="right")
            starts = np.append(np.flatnonzero(np.diff(groups, prepend=0)), len(rows))
        weights, margins = (
            None if part is None else part[rows] for part in (self.weights, self.base_margins)
        )
        return type(self)(take_rows(self.table, rows), self.labels[rows], weights, margins, starts)

    def whole(self) -> Self:
        """The labels and weights of all peers, with a table of no columns."""
        labels = self.peers.whole(self.labels)
        weights = None if self.weights is None else self.peers.whole(self.weights)
        return type(self)(np.empty((len(labels), 0)), labels, weights)

    def weighted_rows(self) -> np.ndarray | None:
        """The rows whose weight is not 0, or None if that is all of them."""
        return None if self.weights is None or self.weights.all() else np.flatnonzero(self.weights)

    def without_weightless_rows(self) -> Self:
        rows = self.weighted_rows()
        return self if rows is None else self.take(rows)
