"""A backend's part in predicting, and a fitted ensemble in the form that its loops walk."""

from abc import abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, Self, TypeVar
from weakref import WeakKeyDictionary, finalize

import numpy as np

from gpuboost.backends.keys import missing_key, threshold_keys
from gpuboost.backends.layout import Array, route_record
from gpuboost.backends.memory import Arrays
from gpuboost.backends.paths import Integral
from gpuboost.model import LEAF, Ensemble

# A split by category owns a run of bits, set for what goes right: missing values first, then each code.
MISSING_BIT, FIRST_CODE_BIT = 0, 1

_MAX_NODES = 2**31 - 1  # routes number them in an int32

_Derived = TypeVar("_Derived")


class PackedTrees(NamedTuple):
    """Routes are those of layout.py, on keys of the table's type, except where a split is by category.

    There `feature` is complemented, `first_right` is the first word of its bits, and `span` their number.
    """

    routes: Array
    category_bits: Array  # uint32 words; empty if no split is by category
    values: Array  # `value_width` for each node
    roots: Array  # (n_rounds * trees in a round,)
    depths: Array
    features: Array  # the table's columns that some split uses; routes index this list
    base_scores: Array
    n_rounds: int
    n_outputs: int
    n_used_features: int
    value_width: int
    depth: int  # of the deepest tree


class Outputs(NamedTuple):
    scores: Array  # (n_outputs, n_rows)
    leaves: Array  # (n_trees, n_rows)
    n_rows: int
    is_started: bool = False  # the trees add to what `scores` holds, rather than to the base scores

    @classmethod
    def empty(cls, xp: ModuleType, n_rows: int, n_outputs: int = 0, n_trees: int = 0) -> Self:
        return cls(xp.empty((n_outputs, n_rows), np.float64), xp.empty((n_trees, n_rows), np.int32), n_rows)


class _Packed(NamedTuple):
    whole: PackedTrees
    last_rounds: range
    last: PackedTrees


_packed: WeakKeyDictionary[Ensemble, dict[np.dtype, _Packed]] = WeakKeyDictionary()
_derived: dict[tuple[int, Callable[..., Any]], Any] = {}


def pack_trees(ensemble: Ensemble, value_dtype: np.dtype, rounds: range) -> PackedTrees:
    """The trees of consecutive `rounds`, for tables of `value_dtype`. Host arrays, built once per model.

    Asking for the same rounds twice running gives the same object.
    """
    by_dtype = _packed.get(ensemble) or _packed.setdefault(ensemble, {})
    known = by_dtype.get(value_dtype)
    if known is not None and known.last_rounds == rounds:
        return known.last
    whole = _pack(ensemble, value_dtype) if known is None else known.whole
    trees = slice(rounds.start * ensemble.trees_per_round, rounds.stop * ensemble.trees_per_round)
    roots, depths = whole.roots[trees], whole.depths[trees]
    chosen = whole._replace(
        roots=roots, depths=depths, n_rounds=len(rounds), depth=int(depths.max(initial=0))
    )
    by_dtype[value_dtype] = _Packed(whole, rounds, chosen)
    return chosen


def derived(owner: np.ndarray, build: Callable[..., _Derived], *arguments: Any) -> _Derived:
    """`build(*arguments)`, kept for as long as the array `owner` lives. The result must not refer to it."""
    key = (id(owner), build)
    if key not in _derived:
        _derived[key] = build(*arguments)
        finalize(owner, _derived.pop, key, None)
    return _derived[key]


def _pack(ensemble: Ensemble, value_dtype: np.dtype) -> PackedTrees:
    if (n_nodes := len(ensemble.left)) > _MAX_NODES:
        raise ValueError(
            f"This model has {n_nodes:,} nodes, and one that predicts may have {_MAX_NODES:,}. Use fewer or "
            "smaller trees."
        )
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
        category_bits=_route_categories(ensemble, routes),
        values=np.require(ensemble.value.ravel(), np.float64, "W"),
        roots=ensemble.tree_starts[:-1].astype(np.int32),
        depths=(depths := ensemble.depths()),
        features=features.astype(np.int32),
        base_scores=np.array(ensemble.base_scores, np.float64),
        n_rounds=ensemble.n_rounds,
        n_outputs=ensemble.n_outputs,
        n_used_features=len(features),
        value_width=ensemble.value_width,
        depth=int(depths.max(initial=0)),
    )


def _route_categories(ensemble: Ensemble, routes: np.ndarray) -> np.ndarray:
    """Rewrite the routes of the splits by category, and return their bits."""
    if ensemble.categories is None or ensemble.n_categories is None:
        return np.empty(0, np.uint32)
    nodes, places = np.flatnonzero(ensemble.n_categories), ensemble.categories + np.int64(FIRST_CODE_BIT)
    n_bits = places[ensemble.category_starts()[nodes + 1] - 1] + 1
    first_words = np.concatenate([[0], np.cumsum(-(-n_bits // 32))])
    routes["feature"][nodes] = ~routes["feature"][nodes]
    routes["first_right"][nodes], routes["span"][nodes] = first_words[:-1], n_bits

    words = np.zeros(first_words[-1], np.uint32)
    words[first_words[:-1]] = ~ensemble.missing_left[nodes] << MISSING_BIT
    owners = first_words[:-1].repeat(ensemble.n_categories[nodes])
    np.bitwise_or.at(words, owners + places // 32, (1 << places % 32).astype(np.uint32))
    return words


class Predicting(Arrays):
    @abstractmethod
    def walk(self, table: Array, trees: PackedTrees, out: Outputs) -> None:
        """Send each row down each tree, and fill those of the outputs that are not empty.

        Here a table may also be a `SparseTable`.
        """

    def predict(self, table: Array, trees: PackedTrees, start: Array | None = None) -> Array:
        """Raw scores, (n_outputs, n_rows). Trees add in order to the base scores, or a copy of `start`."""
        out = Outputs.empty(self.xp, len(table), n_outputs=trees.n_outputs)
        if start is not None:
            out.scores[...] = start
            out = out._replace(is_started=True)
        self.walk(table, trees, out)
        return out.scores

    def apply(self, table: Array, trees: PackedTrees) -> Array:
        """Each row's leaf, (n_trees, n_rows), counted from the root of its tree."""
        out = Outputs.empty(self.xp, len(table), n_trees=len(trees.roots))
        self.walk(table, trees, out)
        return out.leaves

    @abstractmethod
    def add_contributions(self, table: Array, trees: PackedTrees, integral: Integral, values: Array) -> None:
        """Write the SHAP values of the trees' features into zeroed `values`, (n_rows, n_outputs, width).

        With pairs, the last axis comes twice. On a GPU the table is a dense device array.
        """
