"""XGBoost's tree booster: from each round's gradients to its trees."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuboost.backends.grower import Grower, Problem
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import N_STATS, Array
from gpuboost.backends.paging import Pages
from gpuboost.model import Ensemble
from gpuboost.training.randomness import keys_of
from gpuboost.training.sums import to_fixed_point
from gpuboost.training.xgb.assembly import assemble
from gpuboost.training.xgb.binned import Binned, Features, bin_table
from gpuboost.training.xgb.constraints import read_directions, read_feature_weights, read_groups
from gpuboost.training.xgb.eligibility import Eligibility
from gpuboost.training.xgb.gradient_sampling import sample_by_gradient
from gpuboost.training.xgb.tree_params import TreeParams

__all__ = ["Binned", "Features", "Precision", "Scored", "TreeTrainer", "bin_table"]

_MEAN_MASS = 1024  # of a row, for tree_method="approx"


class Precision(NamedTuple):
    noise_gain: float  # a gain up to this is taken for rounding noise
    finest_shift: int  # small statistics need not be resolved below 2 ** -finest_shift


class Scored(NamedTuple):
    rows: Binned
    scores: Array  # (n_outputs, n_rows) float64 on the backend; each new tree is added to them in place


class TreeTrainer:
    """Grows `num_parallel_tree` trees per output and round.

    Fill `stats` before each round with weighted gradients and hessians: (n_outputs, n_rows, 2) float32. A
    value must be finite, and either zero or at least 2 ** -100 in size.
    """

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
        self._backend, self._params, self._scored = backend, params, [training, *watched]
        self._n_grown = first_round * params.num_parallel_tree
        features, n_features = training.rows.features, len(training.rows.bins.offsets) - 1

        self._directions = read_directions(params.monotone_constraints, n_features, features.names)
        for place in features.n_categories:
            if self._directions[place]:
                raise ValueError(
                    f"monotone_constraints cannot order the categories of column {features.name(place)}."
                )
        groups = read_groups(params.interaction_constraints, n_features, features.names)
        weights = read_feature_weights(params.feature_weights, n_features)
        n_drawn, every_feature = params.count_drawn_features(n_features), (n_features,) * 3
        weights = None if n_drawn == every_feature else weights
        is_free = groups is None and weights is None
        self._eligibility = None if is_free else Eligibility(n_features, groups, weights, n_drawn)
        rules = params.rules(n_drawn if weights is None else every_feature, *precision)
        self._rules = rules._replace(is_monotone=bool(self._directions.any()))

        self._in_earlier_bins: list[Ensemble] = []
        self._masses: Array | None = None
        self._grower = self._new_grower()
        self.stats = self._grower.stats
        if params.samples_by_gradient or params.tree_method == "approx":
            self.stats = backend.zeros((*training.scores.shape, N_STATS), np.float32)

    def grow_round(self, learning_rate: float) -> None:
        params, n_outputs = self._params, len(self.stats)
        if params.tree_method == "approx":
            self._renew_bins()
            self._grower.stats[...] = self.stats
        self._grower.set_learning_rate(learning_rate / params.num_parallel_tree)
        for _ in range(params.num_parallel_tree):
            if params.samples_by_gradient:
                trees = range(self._n_grown * n_outputs, (self._n_grown + 1) * n_outputs)
                for output, key in enumerate(keys_of(self._rules.seed, trees).tolist()):
                    sampled = sample_by_gradient(self._backend.xp, self.stats[output], params.subsample, key)
                    self._grower.stats[output] = sampled
            self._grower.grow_round()
            self._n_grown += 1

    def take_trees(self, base_scores: np.ndarray) -> Ensemble:
        """The trees since the last call. Its `n_rounds` counts each of the parallel trees as a round."""
        parts, self._in_earlier_bins = [*self._in_earlier_bins, self._take_latest()], []
        return replace(Ensemble.joined(parts), base_scores=base_scores)

    def _new_grower(self) -> Grower:
        scored = [(Pages.of(rows.page), scores) for rows, scores in self._scored]
        (pages, scores), columns = scored[0], self._scored[0].rows.bins.columns(self._directions)
        problem = Problem(pages, len(scores), scored, columns, self._n_grown, self._eligibility)
        return Grower(self._backend, problem, self._rules)

    def _renew_bins(self) -> None:
        """Cut each feature into equal sums of this round's hessians, unless those are as before."""
        backend, xp = self._backend, self._backend.xp
        hessians = to_fixed_point(abs(self.stats[..., 1]).astype(np.float64).ravel(), xp)[0]
        hessians = hessians.reshape(len(self.stats), -1).sum(axis=0)
        masses = hessians // (int(hessians.sum()) // (_MEAN_MASS * len(hessians)) + 1) + 1
        if self._masses is not None and not (masses != self._masses).any():
            return
        self._masses = masses
        self._in_earlier_bins.append(self._take_latest())
        training, *watched = self._scored
        binned = bin_table(backend, training.rows.table, training.rows.features, self._params, masses)
        self._scored = [Scored(binned, training.scores)]
        self._scored += [Scored(binned.like(backend, rows.table), scores) for rows, scores in watched]
        self._grower = self._new_grower()

    def _take_latest(self) -> Ensemble:
        return assemble(self._grower.take_nodes(), self._scored[0].rows.bins, np.zeros(len(self.stats)))
