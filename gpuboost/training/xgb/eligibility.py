"""Which features each node may split on, where that depends on its path or on weighted draws."""

import numpy as np

from gpuboost.training.objectives.intercepts import host_log
from gpuboost.training.randomness import fractions_of, mix

_TREE_STREAM, _LEVEL_STREAM, _NODE_STREAM = 3, 4, 5  # as in the backends' own draws


class Eligibility:
    """A `Restriction`. It must see the levels of a batch of trees in order, and keeps a row for each node."""

    def __init__(
        self, n_features: int, groups: np.ndarray | None, weights: np.ndarray | None, n_drawn: tuple[int, ...]
    ) -> None:
        """`n_drawn` features are drawn by their `weights` for a tree, for a level and for a node."""
        self._n_features, self._groups, self._weights, self._n_drawn = n_features, groups, weights, n_drawn

    def __call__(self, nodes: np.ndarray, parent_features: np.ndarray) -> np.ndarray:
        allowed = np.ones((len(nodes), self._n_features), bool)
        if self._groups is not None:
            allowed &= self._interacting(self._groups, nodes["parent_slot"], parent_features)
        if self._weights is not None:
            allowed &= self._drawn(self._weights, nodes)
        return allowed

    def _interacting(
        self, groups: np.ndarray, parents: np.ndarray, parent_features: np.ndarray
    ) -> np.ndarray:
        """The features on a node's path, and those of any group that holds all of these."""
        if len(parent_features) == 0:
            self._on_path = np.zeros((len(parents), self._n_features), bool)
            self._holds_path = np.ones((len(parents), len(groups)), bool)
            return ~self._on_path
        self._on_path = self._on_path[parents]
        self._on_path[np.arange(len(parents)), parent_features] = True
        self._holds_path = self._holds_path[parents] & groups.T[parent_features]
        return self._on_path | self._holds_path @ groups

    def _drawn(self, weights: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        per_tree, per_level, per_node = self._n_drawn
        if (depth := int(nodes["depth"][0])) == 0:
            self._first_tree, self._tree_keys = nodes["tree"][0], nodes["key"]
            every_tree = np.tile(weights, (len(nodes), 1))
            self._of_trees = _draw(mix(self._tree_keys, _TREE_STREAM), every_tree, per_tree)
        of_levels = _draw(mix(mix(self._tree_keys, _LEVEL_STREAM), depth), self._of_trees, per_level)
        return (
            _draw(mix(nodes["key"], _NODE_STREAM), of_levels[nodes["tree"] - self._first_tree], per_node) > 0
        )


def _draw(keys: np.ndarray, weights: np.ndarray, n_drawn: int) -> np.ndarray:
    """Each row of `weights`, zero but for `n_drawn` features, drawn one after another by their weights.

    Those are the first to arrive, if each waits an exponential time whose rate is its weight.
    """
    rows, features = np.nonzero(weights)
    if np.bincount(rows).max() <= n_drawn:
        return weights
    logs = host_log(fractions_of(mix(keys[rows], features.astype(np.uint64))))
    waits = np.full(weights.shape, np.inf)
    waits[rows, features] = -logs / weights[rows, features]
    return weights * (waits <= np.partition(waits, n_drawn - 1, axis=1)[:, n_drawn - 1, None])
