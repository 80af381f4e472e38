"""Growing subtrees by sorting their rows. The twin of kernels/subtrees.cu.

A thread grows a whole subtree, depth first, so that its rows stay in that core's cache.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.exact import simd
from gpuboost.backends.cpu.exact.handoff import claim_slot
from gpuboost.backends.cpu.exact.impurity import Tally, Threshold, Totals, best_threshold, total_rows
from gpuboost.backends.cpu.exact.ranks import Ranks, sort_by_rank
from gpuboost.backends.cpu.keys import FlatTable, key_of, read_bits, sort_keys
from gpuboost.backends.cpu.runtime.compiler import at, atomic_add, inlined, int64, internal, prefetch
from gpuboost.backends.cpu.runtime.threads import parallel
from gpuboost.backends.cpu.sampling import first_draw, mix
from gpuboost.backends.exact import ExactParams, NodeStore, Sample, Wave

STACK_DEPTH = 34  # the smaller child is grown first, so each entry has at most half the rows of the one below
_RANKS_PER_PAIR = 0.5  # looking through so many ranks takes as long as comparing a pair of rows


class Scratch(NamedTuple):
    """One worker's scratch memory."""

    tally: Tally
    keys: np.ndarray  # (2, most rows + LANES)
    order: np.ndarray
    counts: np.ndarray
    stack: np.ndarray
    seats: np.ndarray
    lanes: simd.Lanes


class Inputs(NamedTuple):
    table: FlatTable
    ranks: Ranks
    sample: Sample
    params: ExactParams


class Choice(NamedTuple):
    threshold: Threshold
    feature: int
    key: int  # the highest on the left: a bin if `by_bins`
    by_bins: bool
    has_missing: bool
    missing_left: bool


@inlined
def _gather_keys(rows: np.ndarray, feature: int, by_bins: bool, source: Inputs, keys: np.ndarray) -> None:
    if by_bins:
        column, offsets = source.sample.columns[feature], source.sample.offsets
        missing_bin = offsets[feature + 1] - offsets[feature] - 1
        for i in range(len(rows)):
            keys[i] = np.iinfo(keys.dtype).max if column[rows[i]] == missing_bin else column[rows[i]]
    else:
        for i in range(len(rows)):
            keys[i] = read_bits(source.table, rows[i], feature)
        for i in range(len(rows)):
            keys[i] = key_of(keys[i], source.table)


@inlined
def _may_merge_rows(params: ExactParams) -> bool:
    return params.n_targets == 1 and params.n_values > 1 and params.min_leaf_rows == 1


@internal
def _merge_rows(rows: np.ndarray, column: np.ndarray, n_bins: int, n_classes: int, scratch: Scratch) -> int:
    """Instead of sorting: make one row of all that share a bin and a class. Returns how many that leaves.

    They follow the node's own rows in the tally, and the first row of `keys` and `order` lists them.
    """
    weights, classes, n = scratch.tally.weights, scratch.tally.amounts[0], len(rows)
    merged, n_merged = weights[n : n + n_bins * n_classes], 0
    for cell in range(len(merged)):
        merged[cell] = 0.0
    for i in range(n):
        merged[at(column[rows[i]] * n_classes + int64(classes[i]))] += weights[i]
    for bin_ in range(n_bins):
        key = bin_ if bin_ < n_bins - 1 else np.iinfo(scratch.keys.dtype).max
        for k in range(n_classes):
            cell = n + bin_ * n_classes + k
            scratch.keys[0, at(n_merged)], scratch.order[0, at(n_merged)], classes[at(cell)] = key, cell, k
            n_merged += weights[at(cell)] > 0.0
    return n_merged


@inlined
def _try_feature(
    rows: np.ndarray,
    feature: int,
    by_bins: bool,
    subtree: Any,
    totals: Totals,
    source: Inputs,
    scratch: Scratch,
    best: Choice,
) -> Choice:
    n, row, n_missing = len(rows), 0, 0
    n_bins = source.sample.offsets[feature + 1] - source.sample.offsets[feature] if by_bins else n
    if by_bins and n >= n_bins * source.params.n_values // 2 and _may_merge_rows(source.params):
        n = _merge_rows(rows, source.sample.columns[feature], n_bins, source.params.n_values, scratch)
    elif not by_bins and 0 < source.ranks.keys.shape[1] < _RANKS_PER_PAIR * n * n:
        sort_by_rank(rows, source.ranks, feature, scratch.seats, scratch.keys[0], scratch.order[0])
    else:
        _gather_keys(rows, feature, by_bins, source, scratch.keys[0])
        n_equal = 1
        while n_equal < n and scratch.keys[0, at(n_equal)] == scratch.keys[0, 0]:
            n_equal += 1
        row = sort_keys(scratch.keys, scratch.order, n, scratch.counts) if n_equal < n else 0
    if scratch.keys[row, 0] == scratch.keys[row, at(n - 1)]:
        return best

    while scratch.keys[row, at(n - 1 - n_missing)] == np.iinfo(scratch.keys.dtype).max:
        n_missing += 1
    keys, order, direction = (
        scratch.keys[row, :n],
        scratch.order[row],
        int64(source.sample.directions[feature]),
    )
    for side in range(2 if n_missing else 1):
        found = best_threshold(
            keys, order, side * n_missing, scratch.tally, totals, subtree, direction, source.params
        )
        if found.score > best.threshold.score:
            best = Choice(found, feature, int64(keys[found.place]), by_bins, n_missing > 0, side == 1)
    return best


@inlined
def _try_drawn(
    rows: np.ndarray,
    n_drawn: int,
    by_bins: bool,
    subtree: Any,
    totals: Totals,
    source: Inputs,
    scratch: Scratch,
    best: Choice,
) -> Choice:
    """Try the first of `scratch.lanes.features`."""
    lanes, params = scratch.lanes, source.params
    uses_simd = (
        not by_bins
        and len(rows) <= min(simd.MAX_ROWS, 12 * n_drawn)
        and params.n_values == 1
        and totals.min_weight == 0.0
    )
    for lane in range(simd.LANES if uses_simd else 0):
        lanes.features[lane] = lanes.features[min(lane, n_drawn - 1)]
        uses_simd &= source.sample.directions[at(lanes.features[lane])] == 0
    if uses_simd and simd.gather_lanes(rows, source.table, lanes):
        score, place = simd.best_lane(len(rows), lanes, scratch.tally, totals.weight, params.min_leaf_rows)
        if score <= best.threshold.score:
            return best
        feature, key = lanes.features[place % simd.LANES], int64(lanes.keys[place])
        return Choice(Threshold(score, 0, 0.0, 0.0), feature, key, False, False, False)
    for lane in range(n_drawn):
        best = _try_feature(rows, lanes.features[lane], by_bins, subtree, totals, source, scratch, best)
    return best


@inlined
def _choose(rows: np.ndarray, subtree: Any, totals: Totals, source: Inputs, scratch: Scratch) -> Choice:
    """The best split among the features drawn. Drawing goes on while none of them can split."""
    params = source.params
    best = Choice(Threshold(-np.inf, 0, 0.0, 0.0), -1, 0, False, False, False)
    n_wanted = 1 if len(rows) == 2 else params.features_per_node  # all splits of two rows are the same
    for attempt in range(0 if len(rows) > params.max_exact_rows else 1, 2):
        (feature, stride), n_tried = first_draw(subtree.key, params.draw_modulus), 0
        while n_tried < params.n_features and (n_tried < n_wanted or best.feature < 0):
            n_drawn = 0
            while n_drawn < min(max(n_wanted - n_tried, 1), simd.LANES):
                scratch.lanes.features[at(n_drawn)] = feature
                n_drawn += feature < params.n_features
                feature += stride - (params.draw_modulus if feature + stride >= params.draw_modulus else 0)
            best = _try_drawn(rows, n_drawn, attempt == 0, subtree, totals, source, scratch, best)
            n_tried += n_drawn
        if best.feature >= 0:
            break
    return best


@inlined
def _move_rows(
    rows: np.ndarray, target: np.ndarray, best: Choice, source: Inputs, scratch: Scratch, node: Any
) -> int:
    """Send the rows to the front or the back of `target`, and note the keys on either side of the cut."""
    sides, keys = scratch.keys[0 if best.by_bins else 1], scratch.keys[1]
    for attempt in range(0 if best.by_bins else 1, 2):
        _gather_keys(rows, best.feature, attempt == 0, source, scratch.keys[attempt])
    missing = int64(np.iinfo(keys.dtype).max)
    low, high, n_left = -missing, missing, 0
    for i in range(len(rows)):
        key, is_below = int64(keys[i]), sides[i] <= best.key
        low, high = max(low, key if is_below else -missing), min(high, missing if is_below else key)
        target[at(n_left)] = target[at(len(rows) - 1 - i + n_left)] = rows[i]
        n_left += is_below | (best.missing_left & (key == missing))
    node.low, node.high, node.feature = low, high, best.feature
    node.missing_left = best.missing_left if best.has_missing else 2 * n_left > len(rows)
    return n_left


@inlined
def _grow_node(top: int, source: Inputs, store: NodeStore, scratch: Scratch) -> bool:
    """Fill in the node of subtree `top` of the stack. Its children, if any, take that place and the next."""
    subtree, params = scratch.stack[top], source.params
    begin, end, depth, key = subtree.begin, subtree.end, subtree.depth, subtree.key
    node, values = store.nodes[subtree.entry], store.values[claim_slot(subtree.entry, store)]
    rows = store.lists[depth % 2, begin:end]
    totals = total_rows(rows, subtree, source.sample, params, scratch.tally, node, values)
    # the node is not yet in the cache, so reading it is slow
    if subtree.lower > -np.inf or subtree.upper < np.inf:
        values[params.n_values - 1] = min(max(values[params.n_values - 1], subtree.lower), subtree.upper)
    node.middle, node.row_list = 0, depth % 2
    is_too_small = len(rows) < params.min_split_rows or totals.weight < 2.0 * totals.min_weight
    if totals.is_pure or is_too_small or depth >= params.max_depth:
        return False
    best = _choose(rows, subtree, totals, source, scratch)
    if best.feature < 0:
        return False

    middle = begin + _move_rows(rows, store.lists[1 - depth % 2, begin:], best, source, scratch, node)
    node.middle = middle
    if depth == 0:
        subtree.min_weight *= node.weight
    prefetch(store.nodes, 2 * middle)
    prefetch(store.nodes, 2 * middle + 1)
    prefetch(store.values, 0 if len(store.slots) else 2 * middle * params.n_values)
    direction = source.sample.directions[best.feature]
    between = best.threshold.left_mean / 2.0 + best.threshold.right_mean / 2.0
    scratch.stack[top + 1] = subtree
    for side in range(2):
        child = scratch.stack[top + (side == (middle - begin > end - middle))]
        child.key, child.depth, child.entry = mix(key, side), depth + 1, 2 * int64(middle) + side
        child.begin, child.end = (middle, int64(end)) if side else (int64(begin), middle)
        if direction and (direction > 0) == (side == 1):
            child.lower = between
        elif direction:
            child.upper = between
    return True


@parallel
def grow_subtrees(
    task: int, worker: int, wave: Wave, source: Inputs, store: NodeStore, all_: Scratch, limit: int
) -> None:
    """Grow a wave's subtrees. One of over `limit` rows is split only once, so threads share the rest."""
    of_all = all_.tally
    tally = Tally(
        of_all.weights[worker],
        of_all.amounts[worker],
        of_all.totals[worker],
        of_all.left[worker],
        of_all.present[worker],
    )
    lanes = simd.Lanes(all_.lanes.features[worker], all_.lanes.keys[worker], all_.lanes.sums[worker])
    scratch = Scratch(
        tally,
        all_.keys[worker],
        all_.order[worker],
        all_.counts[worker],
        all_.stack[worker],
        all_.seats[worker],
        lanes,
    )
    scratch.stack[0] = root = wave.subtrees[task]
    top, hands_on = 0 if root.end > root.begin else -1, root.end - root.begin > limit
    while top >= 0:
        top += 1 if _grow_node(top, source, store, scratch) else -1
        if hands_on and top > 0:
            first = atomic_add(wave.n_children, 0, 2)
            wave.children[first], wave.children[first + 1] = scratch.stack[0], scratch.stack[1]
            return
