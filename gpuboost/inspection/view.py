"""What every family shows of itself, and a tree as the list of nodes that all outputs are written from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from gpuboost.inspection.features import FeatureView, FilePath
from gpuboost.model import LEAF, Ensemble, LinearModel
from gpuboost.model.structure import preorder
from gpuboost.training.params import check_number


class SplitView(NamedTuple):
    """Asks if a value is at most `threshold`, or among `categories`. With neither, if it is present."""

    feature: int
    threshold: float | None
    categories: list[Any] | None
    yes: int  # the numbers of nodes
    no: int
    missing: int


class NodeView(NamedTuple):
    number: int  # as `apply` and `pred_leaf` give it
    depth: int
    place: int  # in the arrays of the ensemble
    split: SplitView | None


@dataclass(frozen=True, eq=False)
class ModelView:
    learned: Ensemble | LinearModel
    features: FeatureView
    n_parallel_trees: int = 1
    criterion: str = ""  # the name of a CART tree's impurity
    classes: Sequence[np.ndarray] = ()  # of each target, if nodes know their shares
    shares: np.ndarray | None = None  # (n_nodes, the classes of all targets)

    def named(self, fmap: FilePath | None, feature_names: Sequence[Any] | None = None) -> Self:
        return replace(self, features=self.features.mapped(fmap).renamed(feature_names))

    @property
    def trees(self) -> Ensemble:
        if not isinstance(self.learned, Ensemble):
            raise ValueError("booster='gblinear' has no trees. Its weights are in get_score and get_dump.")
        return self.learned

    @property
    def is_cart(self) -> bool:
        return bool(self.criterion)

    def value(self, node: NodeView) -> list[float]:
        return self.trees.value[node.place].ravel().tolist()

    def class_shares(self, node: NodeView) -> list[np.ndarray]:
        """Those of each target."""
        assert self.shares is not None
        return np.split(self.shares[node.place], np.cumsum([len(each) for each in self.classes])[:-1])

    def output_of(self, tree: int) -> int:
        """The first output that a tree adds to."""
        return int(self._order[tree]) % self.trees.trees_per_round

    def nodes(self, tree: int) -> list[NodeView]:
        """Depth first, and the left side first."""
        trees = self.trees
        check_number("tree_idx", tree, f"[{-trees.n_trees}, {trees.n_trees})", Integral)
        root, stop = trees.tree_starts[self._order[tree] :][:2].tolist()
        numbers = preorder(trees)[root:stop].tolist() if self.is_cart else range(stop - root)
        lefts, nodes, pending = trees.left[root:stop].tolist(), [], [(0, 0)]
        while pending:
            index, depth = pending.pop()
            split = None
            if (left := lefts[index]) != LEAF:
                split = self._split(root + index, numbers[left], numbers[left + 1])
                pending += [(left + 1, depth + 1), (left, depth + 1)]
            nodes.append(NodeView(numbers[index], depth, root + index, split))
        return nodes

    @cached_property
    def _order(self) -> np.ndarray:
        return self.trees.by_output(self.n_parallel_trees).ravel()

    @cached_property
    def _category_starts(self) -> np.ndarray:
        return self.trees.category_starts()

    def _split(self, place: int, left: int, right: int) -> SplitView:
        trees, features = self.trees, self.features
        feature, threshold = int(trees.feature[place]), float(trees.threshold[place])
        missing = left if trees.missing_left[place] else right
        if trees.categories is not None:
            codes = trees.categories[slice(*self._category_starts[place : place + 2])]
            if len(codes):
                return SplitView(
                    feature, None, features.category_values(feature, codes), right, left, missing
                )
        if threshold == math.inf:
            return SplitView(feature, None, None, left, right, missing)
        if (known := features.schema.categories.get(feature)) is not None:  # a cut among their codes
            codes = np.flatnonzero(np.arange(len(known)) <= threshold)
            return SplitView(feature, None, features.category_values(feature, codes), left, right, missing)
        return SplitView(feature, threshold, None, left, right, missing)
