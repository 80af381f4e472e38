"""XGBoost's tree booster: from each round's gradients to its trees."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuboost.backends.grower import Grower, Problem
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import N_STATS, Array
from gpuboost.backends.paging import Pages
from gpuboost.model import Ensemble
from gpuboost.training.objectives import Gradients
from gpuboost.training.randomness import keys_of
from gpuboost.training.sums import to_fixed_point
from gpuboost.training.xgb.assembly import assemble
from gpuboost.training.xgb.binned import bin_dataset, bin_like, bin_table, column_name
from gpuboost.training.xgb.constraints import read_directions, read_feature_weights, read_groups
from gpuboost.training.xgb.eligibility import Eligibility
from gpuboost.training.xgb.evaluation import EvalSet
from gpuboost.training.xgb.gradient_sampling import sample_by_gradient
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.setup import Setup

_MEAN_WEIGHT = 1024  # of a row, for tree_method="approx"


class GBTree:
    """Grows `num_parallel_tree` trees per output and round. On a GPU, a round waits for nothing."""

    def __init__(self, backend: Backend, setup: Setup, eval_sets: Sequence[EvalSet]) -> None:
        """The first of `eval_sets` is the one to train on."""
        self._backend, self.setup, self._eval_sets = backend, setup, eval_sets
        params, training = setup.params, eval_sets[0].dataset
        row_weights = setup.given_weights if setup.is_custom else setup.objective.bin_weights(setup.dataset)
        self._binned = [bin_dataset(backend, training, params, row_weights)]
        self._binned += [bin_like(backend, each.dataset, self._binned[0]) for each in eval_sets[1:]]
        self._ensemble, self._has_new_trees = setup.start.ensemble, False
        self._n_grown = self._ensemble.n_rounds

        table, n_features = training.table, training.n_features
        self._directions = read_directions(params.monotone_constraints, n_features, table.feature_names)
        for place in table.categories:
            if self._directions[place]:
                raise ValueError(
                    f"monotone_constraints cannot order the categories of column {column_name(table, place)}."
                )
        groups = read_groups(params.interaction_constraints, n_features, table.feature_names)
        weights = read_feature_weights(params.feature_weights, n_features)
        n_drawn, every_feature = params.count_drawn_features(n_features), (n_features,) * 3
        weights = None if n_drawn == every_feature else weights
        is_free = groups is None and weights is None
        self._eligibility = None if is_free else Eligibility(n_features, groups, weights, n_drawn)
        grow_params = params.grow_params(
            n_drawn if weights is None else every_feature, setup.noise_gain, setup.finest_shift
        )
        self._grow_params = grow_params._replace(is_monotone=bool(self._directions.any()))

        self._in_earlier_bins: list[Ensemble] = []
        self._sketch_weights: Array | None = None
        self._grower = self._new_grower()
        # Weighted gradients and hessians. Each is finite, and either zero or at least 2 ** -100 in size.
        self._stats = self._grower.stats
        if params.samples_by_gradient or params.tree_method == "approx":
            self._stats = backend.zeros((*eval_sets[0].scores.shape, N_STATS), np.float32)

    def boost(self, index: int, gradients: Gradients, learning_rate: float) -> None:
        """Add round number `index`, and update the scores of all eval sets."""
        gradients(self._eval_sets[0].scores, self._stats, index)
        params, n_outputs = self.setup.params, len(self._stats)
        if params.tree_method == "approx":
            self._renew_bins()
            self._grower.stats[...] = self._stats
        self._grower.set_learning_rate(learning_rate / params.num_parallel_tree)
        for _ in range(params.num_parallel_tree):
            if params.samples_by_gradient:
                trees = range(self._n_grown * n_outputs, (self._n_grown + 1) * n_outputs)
                for output, key in enumerate(keys_of(self._grow_params.seed, trees).tolist()):
                    sampled = sample_by_gradient(self._backend.xp, self._stats[output], params.subsample, key)
                    self._grower.stats[output] = sampled
            self._grower.grow_round()
            self._n_grown += 1
        self._has_new_trees = True

    def model(self) -> BoostedModel:
        """The whole model so far, on the host."""
        if self._has_new_trees:
            earlier = [self._ensemble] if self._ensemble.n_trees else []
            self._ensemble = Ensemble.joined([*earlier, self._take_trees()])
        if (weights := self.setup.start.tree_weights) is not None:  # dropout has ended
            weights = np.append(weights, np.ones(self._ensemble.n_trees - len(weights)))
        return replace(self.setup.start, learned=self._ensemble, tree_weights=weights)

    def _take_trees(self) -> Ensemble:
        """The trees since the last call. Its `n_rounds` counts each of the parallel trees as a round."""
        parts, self._in_earlier_bins = [*self._in_earlier_bins, self._take_latest()], []
        self._has_new_trees = False
        return replace(Ensemble.joined(parts), base_scores=self._ensemble.base_scores)

    def _new_grower(self) -> Grower:
        pairs = zip(self._binned, self._eval_sets, strict=True)
        scored = [(Pages.of(binned.page), each.scores) for binned, each in pairs]
        (pages, scores), columns = scored[0], self._binned[0].bins.columns(self._directions)
        problem = Problem(pages, len(scores), scored, columns, self._n_grown, self._eligibility)
        return Grower(self._backend, problem, self._grow_params)

    def _renew_bins(self) -> None:
        """Cut each feature into equal sums of this round's hessians, unless those are as before."""
        backend, xp = self._backend, self._backend.xp
        hessians = to_fixed_point(abs(self._stats[..., 1]).astype(np.float64).ravel(), xp)[0]
        hessians = hessians.reshape(len(self._stats), -1).sum(axis=0)
        sketch_weights = hessians // (int(hessians.sum()) // (_MEAN_WEIGHT * len(hessians)) + 1) + 1
        if self._sketch_weights is not None and not (sketch_weights != self._sketch_weights).any():
            return
        self._sketch_weights = sketch_weights
        self._in_earlier_bins.append(self._take_latest())
        table = self._eval_sets[0].dataset.own_table()
        binned = bin_table(backend, table, self.setup.params, None, sketch_weights)
        self._binned = [binned, *(binned.like(backend, each.dataset.values) for each in self._eval_sets[1:])]
        self._grower = self._new_grower()

    def _take_latest(self) -> Ensemble:
        return assemble(self._grower.take_nodes(), self._binned[0].bins, np.zeros(len(self._stats)))
