"""From the node store to finished trees. The twin of kernels/cart_trees.cu."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cart_trees import CartTrees, Listing, Pruning
from gpuboost.backends.cpu.exact.impurity import impurity_of_share
from gpuboost.backends.cpu.heap import pop, push
from gpuboost.backends.cpu.keys import FlatTable, key_of, read_bits
from gpuboost.backends.cpu.runtime.compiler import at, compiled, inlined, int64, internal
from gpuboost.backends.cpu.runtime.threads import parallel, parallel_for
from gpuboost.backends.exact import ExactParams, Impurity, NodeStore
from gpuboost.model import LEAF

WALK_ROWS = 1024  # per task
_VARIANCE, _ENTROPY = int(Impurity.VARIANCE), int(Impurity.ENTROPY)
_EPSILON, _LARGEST_FLOAT = 2.0**-52, float(np.finfo(np.float32).max)


class GrownTrees(NamedTuple):
    """Grown trees, and how to finish them."""

    store: NodeStore
    params: ExactParams
    pruning: Pruning
    listing: Listing
    missing_key: int


@inlined
def _slot_of(entry: int, store: NodeStore) -> int:
    return at(store.slots[at(entry)] if len(store.slots) else entry)


@inlined
def _children_of(node: Any, store: NodeStore) -> tuple[Any, Any]:
    return store.nodes[at(2 * int64(node.middle))], store.nodes[at(2 * int64(node.middle) + 1)]


@inlined
def _gain_of(node: Any, store: NodeStore, factor: float) -> float:
    left, right = _children_of(node, store)
    gain = node.weight * (node.impurity * factor) - left.weight * (left.impurity * factor)
    gain -= right.weight * (right.impurity * factor)
    return gain if gain > 0.0 else 0.0


@inlined
def _add_up_children(entry: int, store: NodeStore, params: ExactParams) -> None:
    node, values = store.nodes[entry], store.values[_slot_of(entry, store)]
    left, right = _children_of(node, store)
    of_left = store.values[_slot_of(2 * int64(node.middle), store)]
    of_right = store.values[_slot_of(2 * int64(node.middle) + 1, store)]
    node.weight, node.impurity = left.weight + right.weight, 0.0
    on_left, on_right = left.weight / node.weight, right.weight / node.weight
    for k in range(params.n_values):
        step = of_right[k] - of_left[k]
        values[k] = of_left[k] + on_right * step
        if params.impurity == _VARIANCE:
            between = on_left * on_right * step * step
            node.impurity += on_left * left.impurity + on_right * right.impurity + between
        else:
            node.impurity += impurity_of_share(values[k], params.impurity == _ENTROPY)


@inlined
def _may_stay(node: Any, all_weight: float, pruning: Pruning) -> bool:
    """Whether the rules that look at one node alone let its split stay."""
    is_impure = node.impurity * pruning.impurity_factor > pruning.pure_impurity
    gains_enough = node.gain / all_weight + _EPSILON >= pruning.min_decrease
    return (node.middle != 0) & is_impure & gains_enough & (np.rint(node.weight) >= pruning.min_split_draws)


@inlined
def _take_best_splits(root: int, heap: np.ndarray, nodes: np.ndarray, pruning: Pruning) -> None:
    """Take the best split on offer until the tree has its leaves."""
    size, first_offer, n_offers = 0, root, 1
    for _ in range(pruning.max_leaves - 1):
        for offer in range(first_offer, first_offer + n_offers):
            if _may_stay(nodes[offer], nodes[root].weight, pruning):
                push(offer, heap, size, nodes, True)
                size += 1
        if size == 0:
            break
        taken = nodes[pop(heap, size, nodes, True)]
        taken.is_taken, size, first_offer, n_offers = True, size - 1, 2 * int64(taken.middle), 2


@inlined
def _place_of(entry: int, root: int, node: Any) -> int:
    """Where a node that stays is stored: two places for each split left of its parent, after the root."""
    if entry == root:
        return 0
    return 2 * node.first_rank if entry % 2 else 2 * (node.first_rank + node.n_splits) + 1


@inlined
def _list_depth_first(root: int, entries: np.ndarray, stack: np.ndarray, nodes: np.ndarray) -> int:
    stack[0], top, n_listed = root, 1, 0
    while top:
        entries[at(n_listed)] = entry = stack[at(top - 1)]
        n_listed, top, middle = n_listed + 1, top - 1, int64(nodes[entry].middle)
        if middle:
            stack[at(top)], stack[at(top + 1)], top = 2 * middle + 1, 2 * middle, top + 2
    return n_listed


@internal
def _prune_tree(tree: int, worker: int, batch: GrownTrees) -> None:
    store, params, pruning, listing, _ = batch
    root, nodes, entries = 2 * tree * listing.n_rows, store.nodes, listing.entries[tree]
    n_entries = listing.n_entries[tree] = _list_depth_first(root, entries, listing.spare[tree], nodes)
    for i in range(n_entries - 1, -1, -1):
        node = nodes[entries[at(i)]]
        if node.middle and node.weight == 0.0:
            _add_up_children(int64(entries[at(i)]), store, params)
        node.gain = _gain_of(node, store, pruning.impurity_factor) if node.middle else 0.0
        node.is_taken = pruning.max_leaves == 0
    _take_best_splits(root, listing.spare[tree], nodes, pruning)

    all_weight, cost = nodes[root].weight, pruning.leaf_cost
    for i in range(n_entries - 1, -1, -1):
        node, profit = nodes[entries[at(i)]], 0.0
        node.n_splits = node.first_rank = 0
        if node.is_taken & _may_stay(node, all_weight, pruning):
            left, right = _children_of(node, store)
            profit = node.gain / all_weight - cost + left.gain + right.gain
            # A cost from `cost_complexity_path` prunes, however it was rounded.
            if cost == 0.0 or profit > 1e-12 * cost:
                node.n_splits = 1 + left.n_splits + right.n_splits
        node.gain = profit if profit > 0.0 else 0.0

    for i in range(n_entries):
        node = nodes[entries[i]]
        if node.middle == 0:
            continue
        left, right = _children_of(node, store)
        if node.first_rank < 0:
            left.first_rank = right.first_rank = node.first_rank
        elif node.n_splits == 0:
            left.first_rank = right.first_rank = ~_place_of(int64(entries[i]), root, node)
        else:
            left.first_rank, right.first_rank = node.first_rank, node.first_rank + left.n_splits + 1


@inlined
def _value_of(key: int, is_wide: bool) -> float:
    size = np.int64(abs(key)).view(np.float64) if is_wide else np.float64(np.int32(abs(key)).view(np.float32))
    return -size if key < 0 else size


@inlined
def _highest_key_up_to(x: float, is_wide: bool) -> int:
    size = np.float64(abs(x)).view(np.int64) if is_wide else int64(np.float32(abs(x)).view(np.int32))
    nearest = -size if x < 0.0 else size
    return nearest - (_value_of(nearest, is_wide) > x)


@inlined
def _threshold_between(low: float, high: float) -> float:
    """As in data/binning/."""
    middle = (-_LARGEST_FLOAT if low == -np.inf else low) / 2 + (
        _LARGEST_FLOAT if high == np.inf else high
    ) / 2
    rounded = np.float64(np.float32(min(max(middle, -_LARGEST_FLOAT), _LARGEST_FLOAT)))
    return rounded if low < rounded < high else middle if low <= middle < high else low


@internal
def _store_tree(tree: int, worker: int, batch: GrownTrees, trees: CartTrees) -> None:
    store, params, pruning, listing, missing_key = batch
    start, is_wide = trees.starts[trees.n_trees[0] + tree], missing_key >= 2**31
    for i in range(listing.n_entries[tree]):
        entry = int64(listing.entries[tree, i])
        node = store.nodes[at(entry)]
        if node.first_rank < 0:
            continue
        place = at(start + _place_of(entry, 2 * tree * listing.n_rows, node))
        stored, values, out = trees.nodes[place], store.values[_slot_of(entry, store)], trees.values[place]
        stored.cover, stored.impurity = node.weight, node.impurity * pruning.impurity_factor
        stored.n_rows = int64(np.rint(node.weight)) if pruning.min_split_draws else node.n_rows
        stored.threshold, stored.key, stored.gain = 0.0, 0, 0.0
        stored.left, stored.feature, stored.missing_left = LEAF, 0, 0
        if node.n_splits:
            between = _threshold_between(_value_of(node.low, is_wide), _value_of(node.high, is_wide))
            stored.threshold = np.inf if node.high == missing_key else between
            stored.key = _highest_key_up_to(stored.threshold, is_wide)
            stored.gain = _gain_of(node, store, pruning.impurity_factor)
            stored.left = 2 * (node.first_rank + _children_of(node, store)[0].n_splits) + 1
            stored.feature, stored.missing_left = node.feature, node.missing_left
        for k in range(params.n_values):
            out[at(trees.n_values - params.n_values + k)] = values[k]
        if pruning.adds_complement:
            out[0] = 1.0 - out[1]


@compiled
def store_trees(pool: np.ndarray, batch: GrownTrees, trees: CartTrees) -> None:
    n_trees, starts = len(batch.listing.entries), trees.starts[trees.n_trees[0] :]
    parallel_for(pool, n_trees, _prune_tree, (batch,))
    for tree in range(n_trees):
        starts[tree + 1] = starts[tree] + 2 * batch.store.nodes[2 * tree * batch.listing.n_rows].n_splits + 1
    parallel_for(pool, n_trees, _store_tree, (batch, trees))
    trees.n_trees[0] += n_trees


@compiled
def label_listed_rows(store: NodeStore, entries: np.ndarray, leaves: np.ndarray) -> None:
    """The rows that grew a lone tree are still listed by leaf, which spares reading the table."""
    for i in range(len(entries)):
        entry = int64(entries[i])
        node = store.nodes[entry]
        if node.middle == 0:
            leaf = ~node.first_rank if node.first_rank < 0 else _place_of(entry, 0, node)
            begin = entry // 2 - (node.n_rows if entry and entry % 2 == 0 else 0)
            rows = store.lists[node.row_list, begin:]
            for place in range(node.n_rows):
                leaves[rows[place]] = leaf


@parallel
def walk_rows(
    task: int,
    worker: int,
    table: FlatTable,
    nodes: np.ndarray,
    weights: np.ndarray,
    leaves: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """All rows take a step together, so that none waits for its own last load."""
    rows, n_live, missing = scratch[worker], 0, np.iinfo(table.bits.dtype).max
    for row in range(task * WALK_ROWS, min((task + 1) * WALK_ROWS, table.n_rows)):
        walks = weights[at(row)] == 0.0 if len(weights) else True
        rows[at(n_live)], leaves[at(row)] = row, leaves[at(row)] * (not walks)
        n_live += walks
    while n_live and nodes[0].left != LEAF:
        n_kept = 0
        for i in range(n_live):
            row = rows[i]
            node = nodes[at(leaves[row])]
            key = key_of(read_bits(table, int64(row), node.feature), table)
            leaves[row] = child = node.left + (
                (key > node.key) & ((key != missing) | (node.missing_left == 0))
            )
            rows[at(n_kept)] = row
            n_kept += nodes[at(child)].left != LEAF
        n_live = n_kept
