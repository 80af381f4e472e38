"""A fitted ensemble in the form that the prediction loops walk."""

from types import ModuleType
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from gpuboost.backends.keys import missing_key, threshold_keys
from gpuboost.backends.layout import Array, route_record
from gpuboost.model import LEAF, Ensemble


class PackedTrees(NamedTuple):
    routes: Array  # one for each node, on keys of the table's type
    values: Array  # `value_width` for each node
    roots: Array  # (n_rounds * trees in a round,)
    depths: Array
    features: Array  # the table's columns that some split uses; routes index this list
    base_scores: Array
    n_rounds: int
    n_outputs: int
    n_used_features: int
    value_width: int


class Outputs(NamedTuple):
    scores: Array  # (n_outputs, n_rows)
    leaves: Array  # (n_trees, n_rows)
    n_rows: int

    @classmethod
    def empty(cls, xp: ModuleType, n_rows: int, n_outputs: int = 0, n_trees: int = 0) -> Self:
        return cls(xp.empty((n_outputs, n_rows), np.float64), xp.empty((n_trees, n_rows), np.int32), n_rows)


_packed: WeakKeyDictionary[Ensemble, dict[np.dtype, PackedTrees]] = WeakKeyDictionary()


def pack_trees(ensemble: Ensemble, value_dtype: np.dtype, rounds: range) -> PackedTrees:
    """The trees of consecutive `rounds`, for tables of `value_dtype`. Host arrays, built once per model."""
    by_dtype = _packed.setdefault(ensemble, {})
    if value_dtype not in by_dtype:
        by_dtype[value_dtype] = _pack(ensemble, value_dtype)
    packed = by_dtype[value_dtype]
    trees = slice(rounds.start * ensemble.trees_per_round, rounds.stop * ensemble.trees_per_round)
    return packed._replace(roots=packed.roots[trees], depths=packed.depths[trees], n_rounds=len(rounds))


def _pack(ensemble: Ensemble, value_dtype: np.dtype) -> PackedTrees:
    splits = ensemble.left != LEAF
    features = np.unique(ensemble.feature[splits]) if splits.any() else np.zeros(1)
    tree_start = ensemble.tree_starts[ensemble.tree_of_nodes()]

    routes = np.zeros(len(splits), route_record(value_dtype.itemsize))
    routes["feature"] = np.searchsorted(features, ensemble.feature) * splits
    routes["left"] = np.where(splits, tree_start + ensemble.left, np.arange(len(splits)))
    routes["first_right"] = threshold_keys(ensemble.threshold, value_dtype) + 1
    # Unsigned arithmetic wraps to the right distance where `first_right` is negative.
    values_right = missing_key(value_dtype) - routes["first_right"].astype(routes["span"].dtype)
    routes["span"] = (values_right + ~ensemble.missing_left) * splits
    return PackedTrees(
        routes=routes,
        values=np.require(ensemble.value.ravel(), requirements="W"),
        roots=ensemble.tree_starts[:-1].astype(np.int32),
        depths=ensemble.depths(),
        features=features.astype(np.int32),
        base_scores=np.array(ensemble.base_scores),
        n_rounds=ensemble.n_rounds,
        n_outputs=ensemble.n_outputs,
        n_used_features=len(features),
        value_width=ensemble.value_width,
    )
