"""From a trunk to its twigs, and from both to an ensemble."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import key_dtype, missing_key, to_values
from gpuboost.backends.layout import Array
from gpuboost.backends.twigs import GROWN, TWIG, Grove
from gpuboost.data.binning import Bins, threshold_between
from gpuboost.model import LEAF, Ensemble
from gpuboost.training.cart.settings import TreeSettings


class Trunk(NamedTuple):
    """The records of the level loop. They are in order of depth."""

    nodes: np.ndarray
    routes: np.ndarray
    bins: Bins

    def splits(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that split, and their left children."""
        nodes = np.flatnonzero(self.routes["span"])
        return nodes, self.routes["left"][nodes]

    def entries(self) -> np.ndarray:
        """Where each node belongs in the grove: see backends/twigs.py."""
        entries, (_, left) = 2 * self.nodes["begin"].astype(np.int64), self.splits()
        entries[left] = entries[left + 1]
        entries[left + 1] += 1
        return entries


def _unbounded_twigs(n_twigs: int) -> np.ndarray:
    twigs = np.zeros(n_twigs, TWIG)
    twigs["lower"], twigs["upper"] = -np.inf, np.inf
    return twigs


def root_twigs(keys: np.ndarray, n_rows: int, n_listed: np.ndarray) -> np.ndarray:
    twigs, trees = _unbounded_twigs(len(keys)), np.arange(len(keys))
    twigs["key"], twigs["tree"], twigs["entry"] = keys, trees, 2 * trees * n_rows
    twigs["begin"], twigs["end"] = trees * n_rows, trees * n_rows + n_listed
    return twigs


def leaf_twigs(trunk: Trunk) -> np.ndarray:
    is_leaf = trunk.routes["span"] == 0
    leaves = trunk.nodes[is_leaf]
    twigs = _unbounded_twigs(len(leaves))
    for name in ("key", "tree", "begin", "depth"):
        twigs[name] = leaves[name]
    twigs["end"], twigs["entry"] = leaves["begin"] + leaves["n_rows"], trunk.entries()[is_leaf]
    return twigs


class Harvest(NamedTuple):
    """The nodes of some trees, on the host and in the order of their entries."""

    positions: np.ndarray  # of the row list, at which a node splits or a tree starts
    root_ranks: np.ndarray  # among the positions
    nodes: np.ndarray
    values: np.ndarray
    trunk: Trunk | None
    n_features: int
    table_dtype: np.dtype


def _entries(positions: np.ndarray, root_ranks: np.ndarray) -> np.ndarray:
    """Both entries of each position, but only the first of a root's."""
    entries = np.repeat(2 * positions, 2)
    entries[1::2] += 1
    return np.delete(entries, 2 * root_ranks + 1)


def harvest(backend: Backend, grove: Grove, trunk: Trunk | None, n_trees: int, table: Array) -> Harvest:
    """Take the trees from a grove, which is left ready for others."""
    roots = np.arange(n_trees) * len(table)
    grove.is_split[backend.upload(trunk.entries() // 2 if trunk else roots)] = True
    positions = backend.xp.flatnonzero(grove.is_split)
    grove.is_split[positions] = False
    positions = to_host(positions)
    root_ranks = np.searchsorted(positions, roots)
    entries = backend.upload(_entries(positions, root_ranks))
    nodes = to_host(grove.nodes.take(entries, axis=0)).view(GROWN).ravel()
    values = to_host(grove.values.take(grove.slots.take(entries) if len(grove.slots) else entries, axis=0))
    return Harvest(positions, root_ranks, nodes, values, trunk, table.shape[1], table.dtype)


def assemble(grown: Harvest, settings: TreeSettings) -> Ensemble:
    """The finished trees. This needs no backend, so another thread can do it while more trees grow."""
    positions, root_ranks, nodes, values, trunk, n_features, table_dtype = grown
    tree_starts = np.append(2 * root_ranks - np.arange(len(root_ranks)), len(nodes))
    threshold = np.zeros(len(nodes))
    if trunk:
        places = np.searchsorted(_entries(positions, root_ranks), trunk.entries())
        nodes["middle"][places[trunk.splits()[0]]] = 0  # left over from earlier trees
    splits = np.flatnonzero(nodes["middle"])
    low, high = (nodes[side][splits].astype(key_dtype(table_dtype)) for side in ("low", "high"))
    between = threshold_between(to_values(low), to_values(high))
    threshold[splits] = np.where(high == missing_key(high.dtype), np.inf, between)
    if trunk:
        _fill_trunk(trunk, places, nodes, values, threshold)
        splits = np.flatnonzero(nodes["middle"])

    # A split's children lie after two entries for each earlier position of its tree, less one for the root.
    rank_at = np.empty(positions[-1] + 1, np.int32)
    rank_at[positions] = np.arange(len(positions), dtype=np.int32)
    tree = np.repeat(np.arange(len(root_ranks)), np.diff(np.searchsorted(splits, tree_starts)))
    in_tree = 2 * (rank_at[nodes["middle"][splits]] - root_ranks[tree]) - 1
    children = tree_starts[tree] + in_tree
    left, gain = np.full(len(nodes), LEAF, np.int32), np.zeros(len(nodes))
    left[splits] = in_tree
    cover, impurity = nodes["weight"].copy(), nodes["impurity"] * (2 if settings.is_binary_gini else 1)
    weighted = cover * impurity
    gain[splits] = np.maximum(weighted[splits] - weighted[children] - weighted[children + 1], 0)
    if settings.n_classes == (2,) and (settings.is_binary_gini or settings.monotonic_cst is not None):
        values = np.stack([1 - values[:, -1], values[:, -1]], axis=1)  # only the last was summed, or bounded

    trees = Ensemble(
        n_features=n_features,
        base_scores=np.zeros(values.shape[1]),
        tree_starts=tree_starts,
        left=left,
        feature=nodes["feature"].copy(),
        threshold=threshold,
        missing_left=nodes["missing_left"] != 0,
        value=values,
        gain=gain,
        cover=cover,
        n_rows=nodes["n_rows"].copy(),
        impurity=impurity,
    )
    # Rounding in a histogram can show a gain in a pure node.
    return settings.pruned(trees.collapsed(impurity == 0) if trunk else trees)


def _fill_trunk(
    trunk: Trunk, places: np.ndarray, nodes: np.ndarray, values: np.ndarray, threshold: np.ndarray
) -> None:
    """Describe the trunk's splits, whose places in the other arrays are given, and total their children."""
    (splits, lefts), bins = trunk.splits(), trunk.bins
    own, routes, at = trunk.nodes[splits], trunk.routes[splits], places[splits]
    first_cell = bins.offsets[routes["feature"]]
    missing_bin = bins.offsets[routes["feature"] + 1] - first_cell - 1
    low, high = (
        bins.ranges[1, first_cell + routes["first_right"] - 1],
        bins.ranges[0, first_cell + own["next_bin"]],
    )
    threshold[at] = np.where(own["next_bin"] == missing_bin, np.inf, threshold_between(low, high))
    learned_left = routes["first_right"] + routes["span"] <= missing_bin
    nodes["missing_left"][at] = np.where(own["top_bin"] == missing_bin, learned_left, own["left_surplus"] > 0)
    nodes["feature"][at], nodes["n_rows"][at] = routes["feature"], own["n_rows"]
    nodes["middle"][at] = trunk.nodes["begin"][lefts + 1]

    weight, impurity, mean = nodes["weight"], nodes["impurity"], values[:, 0]
    ends = np.flatnonzero(np.diff(own["depth"])) + 1
    for parent, left in reversed(list(zip(np.split(at, ends), np.split(places[lefts], ends), strict=True))):
        weight[parent] = weight[left] + weight[left + 1]
        on_left, on_right = weight[left] / weight[parent], weight[left + 1] / weight[parent]
        step = mean[left + 1] - mean[left]
        mean[parent] = mean[left] + on_right * step
        impurity[parent] = (
            on_left * impurity[left] + on_right * impurity[left + 1] + on_left * on_right * step * step
        )
