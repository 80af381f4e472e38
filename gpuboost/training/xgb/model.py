"""All that a Booster knows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from gpuboost.data.dataset import Dataset
from gpuboost.data.table import Schema
from gpuboost.model import LEAF, Ensemble
from gpuboost.model.linear import LinearModel
from gpuboost.training.config import warn
from gpuboost.training.objectives import Objective, make_objective
from gpuboost.training.params import check_number

Learned = Ensemble | LinearModel

ALL_ROUNDS = (0, 0)  # the default iteration_range, which needs no checking
BEST = ("best_iteration", "best_score")  # the attributes that early stopping sets


@dataclass(frozen=True, eq=False)
class BoostedModel:
    """Host arrays and plain values, so that it loads and predicts anywhere."""

    schema: Schema
    learned: Learned  # an Ensemble counts each of `num_parallel_tree` trees as a round
    params: Mapping[str, Any]  # those that were given, as `parameters.canonical` returns them
    n_targets: int = 1  # the columns of the labels
    attributes: Mapping[str, str] = field(default_factory=dict)
    tree_weights: np.ndarray | None = None  # dart's, for further rounds; the leaf values include them
    classes: np.ndarray | None = None  # the labels of the classifier that trained it

    @cached_property
    def objective(self) -> Objective:
        return objective_of(self.params, self.n_targets)

    @property
    def num_parallel_tree(self) -> int:
        return self.params.get("num_parallel_tree", 1)

    @property
    def n_rounds(self) -> int:
        return self.learned.n_rounds // (
            1 if isinstance(self.learned, LinearModel) else self.num_parallel_tree
        )

    @property
    def ensemble(self) -> Ensemble:
        if not isinstance(self.learned, Ensemble):
            raise ValueError("booster='gblinear' has no trees, and keeps only the weights of its last round.")
        return self.learned

    def schema_for(self, validate_features: bool) -> Schema:
        return self.schema if validate_features else self.schema._replace(feature_names=None)

    def conformed(self, dataset: Dataset, name: str, validate_features: bool = True) -> Dataset:
        dataset = dataset.with_missing(self.params.get("missing"))
        return dataset.conformed(self.schema_for(validate_features), name)

    def tree_rounds(self, iteration_range: tuple[int, int] | None, ntree_limit: int | None = None) -> range:
        """The rounds of `learned` that an `iteration_range` stands for. A stop of 0 is the end."""
        if ntree_limit:
            if np.any(iteration_range):
                raise ValueError("ntree_limit is the older form of iteration_range. Give only one.")
            n_trees = check_number("ntree_limit", ntree_limit, f"[{self.num_parallel_tree}, inf)", Integral)
            iteration_range = (0, min(n_trees // self.num_parallel_tree, self.n_rounds))
        if iteration_range is None or iteration_range is ALL_ROUNDS:
            return range(self.learned.n_rounds)
        if np.shape(iteration_range) != (2,):
            raise ValueError(f"iteration_range must be a pair (first, stop), got {iteration_range!r}.")
        first, stop = (
            check_number("iteration_range", end, f"[0, {self.n_rounds}]", Integral) for end in iteration_range
        )
        if 0 < stop < first:
            raise ValueError(f"iteration_range must not end before it starts, got {iteration_range!r}.")
        if first == 0 and stop in (0, self.n_rounds):
            return range(self.learned.n_rounds)
        return range(self.ensemble.n_rounds)[
            first * self.num_parallel_tree : stop * self.num_parallel_tree or None
        ]

    def of_rounds(self, rounds: range) -> Self:
        """A model of just these boosting rounds, without what early stopping found."""
        ensemble = self.ensemble
        size = ensemble.n_outputs * self.num_parallel_tree
        if rounds.step == 1:
            parts = [ensemble.trees(rounds.start * size, rounds.stop * size)]
        else:
            parts = [ensemble.trees(index * size, (index + 1) * size) for index in rounds]
        weights = None if self.tree_weights is None else self.tree_weights.reshape(-1, size)[rounds].ravel()
        attributes = {key: text for key, text in self.attributes.items() if key not in BEST}
        return replace(self, learned=Ensemble.joined(parts), tree_weights=weights, attributes=attributes)

    def with_categories(self, schema: Schema) -> Self:
        """With the further categories of `schema`, which the trees so far still send with missing values."""
        trees, before = self.learned, self.schema.categories
        added = {
            index: np.arange(len(before[index]), len(known), dtype=np.int32)
            for index, known in schema.categories.items()
            if len(known) > len(before[index])
        }
        if not added:
            return self
        if isinstance(trees, Ensemble) and trees.categories is not None:
            sets = np.split(trees.categories, trees.category_starts()[1:-1])
            for node in np.flatnonzero(np.isin(trees.feature, list(added)) & ~trees.missing_left):
                if len(sets[node]):
                    sets[node] = np.union1d(sets[node], added[trees.feature[node]])
            sizes = np.array(list(map(len, sets)), np.int32)
            trees = replace(trees, n_categories=sizes, categories=np.concatenate(sets))
        return replace(self, schema=schema, learned=trees)

    def check_continuable(self, params: Mapping[str, Any]) -> None:
        """Refuse parameters under which the rounds so far would mean something else."""
        was_linear, n_outputs = isinstance(self.learned, LinearModel), self.learned.n_outputs
        changes = {
            "booster": (params.get("booster") == "gblinear") != was_linear,
            "num_parallel_tree": not was_linear
            and params.get("num_parallel_tree", 1) != self.num_parallel_tree,
            "the number of outputs": objective_of(params, self.n_targets).n_outputs != n_outputs,
        }
        for what, has_changed in changes.items():
            if has_changed and self.n_rounds:
                raise ValueError(f"Cannot change {what} of a model that has been trained for some rounds.")

    def warn_if_too_light(self) -> None:
        trees, least = self.learned, self.params.get("min_child_weight", 1)
        has_no_split = isinstance(trees, Ensemble) and trees.n_trees and (trees.left == LEAF).all()
        if has_no_split and (total := self.ensemble.cover.max()) < 2 * least:
            warn(
                self.params,
                f"No tree could split: the hessians of all rows add up to {total:.3g}, and each "
                f"child needs min_child_weight={least:g}. Lower it, or scale up sample_weight.",
            )


def objective_of(params: Mapping[str, Any], n_targets: int) -> Objective:
    return make_objective({"objective": default_objective(params), **params}, n_targets)


def default_objective(params: Mapping[str, Any]) -> str:
    return "reg:squarederror" if params.get("num_class", 0) in (0, 1) else "multi:softmax"


def leaves_only(n_features: int, base_scores: np.ndarray, n_trees: int = 0) -> Ensemble:
    """Trees that are a single leaf of value 0. With none, the model before the first round."""
    return Ensemble(
        n_features=n_features,
        base_scores=base_scores,
        tree_starts=np.arange(n_trees + 1),
        left=np.full(n_trees, LEAF, np.int32),
        feature=np.zeros(n_trees, np.int32),
        missing_left=np.zeros(n_trees, bool),
        threshold=np.zeros(n_trees),
        value=np.zeros(n_trees),
        gain=np.zeros(n_trees),
        cover=np.zeros(n_trees),
    )
