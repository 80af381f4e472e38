"""XGBoost's tree booster: from each round's gradients to its trees."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.grower import Grower, Problem
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array, Page
from gpuboost.data.binning import Bins, apply_bins, fit_bins
from gpuboost.model import Ensemble
from gpuboost.training.assembly import assemble
from gpuboost.training.selection import select_page
from gpuboost.training.tree_params import TreeParams


class Features(NamedTuple):
    """What the tree booster must know about the columns."""

    names: Sequence[Any] | None = None  # which constraints may use
    n_categories: Mapping[int, int] = {}  # by column, for those that hold the codes of categories


class Precision(NamedTuple):
    noise_gain: float  # a gain up to this is taken for rounding noise
    finest_shift: int  # small statistics need not be resolved below 2 ** -finest_shift


class Binned(NamedTuple):
    """Rows in a backend's memory. They serve all parameters of the same `tree_method` and `max_bin`."""

    bins: Bins
    page: Page
    features: Features
    table: Array | None  # only for tree_method="approx", which bins it again each round

    def like(self, backend: Backend, table: Array) -> "Binned":
        """Other rows, in the same bins."""
        page = apply_bins(backend, table, self.bins)
        return self._replace(page=page, table=None if self.table is None else table)

    def take(self, backend: Backend, rows: np.ndarray) -> "Binned":
        """Some of the rows, without binning them again."""
        page = select_page(backend, self.page, rows, np.arange(len(self.bins.offsets) - 1), self.bins)
        return self._replace(page=page, table=None if self.table is None else self.table[rows])


def bin_table(backend: Backend, table: Array, features: Features, params: TreeParams) -> Binned:
    bins, page = fit_bins(backend, table, params.max_bin)
    return Binned(bins, page, features, table if params.tree_method == "approx" else None)


class Scored(NamedTuple):
    rows: Binned
    scores: Array  # (n_outputs, n_rows) float64 on the backend; each new tree is added to them in place


class TreeTrainer:
    """Grows `num_parallel_tree` trees per output and round. Nothing waits for a GPU until `take_trees`."""

    def __init__(
        self,
        backend: Backend,
        training: Scored,
        watched: Sequence[Scored],
        params: TreeParams,
        precision: Precision,
        first_round: int = 0,
    ) -> None:
        """`first_round` counts the rounds of the model that this one continues."""
        self._params, self._bins = params, training.rows.bins
        problem = Problem(
            [training.rows.page],
            len(training.scores),
            [(rows.page, scores) for rows, scores in (training, *watched)],
            self._bins.offsets,
            self._bins.zero_bins,
            first_round * params.num_parallel_tree,
        )
        self._grower = Grower(backend, problem, params.rules(len(self._bins.offsets) - 1, *precision))

    @property
    def stats(self) -> Array:
        """Fill this before each round: weighted gradients and hessians, (n_outputs, n_rows, 2) float32.

        A value must be finite, and either zero or at least 2 ** -100 in size.
        """
        return self._grower.stats[0]

    def grow_round(self, learning_rate: float) -> None:
        self._grower.set_learning_rate(learning_rate / self._params.num_parallel_tree)
        for _ in range(self._params.num_parallel_tree):
            self._grower.grow_round()

    def take_trees(self, base_scores: np.ndarray) -> Ensemble:
        """The trees since the last call. Its `n_rounds` counts each of the parallel trees as a round."""
        return assemble(*self._grower.take_nodes(), self._bins, base_scores)
