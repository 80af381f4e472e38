"""The best split of each node by the categories of one feature. The twin of kernels/categories.cu.

The chosen categories go right. They are a single one, or those with the lowest or the highest ratios of
gradient to hessian: whatever the penalties, the best of all partitions is among these. A category that no
training row has goes with the missing values.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.hist.criterion import Criterion, criterion_of, limits_of, split_score
from gpuboost.backends.cpu.hist.histogram import Step
from gpuboost.backends.cpu.hist.jobs import count_slots, first_node, may_split_on
from gpuboost.backends.cpu.runtime.call_graph import is_recorded
from gpuboost.backends.cpu.runtime.compiler import at, compiled, inlined, int64, internal, use_widest_vectors
from gpuboost.backends.cpu.runtime.threads import parallel_for
from gpuboost.backends.cpu.sampling import place_in_tree
from gpuboost.backends.layout import GrowParams, Level, Search, TreeBuffer

_LARGEST = 2**63 - 1
_BIN_MASK = 0xFFFF


class Cells(NamedTuple):
    """The value bins of one feature in one node."""

    gradients: np.ndarray  # running sums; in the end, whether each bin goes right
    hessians: np.ndarray
    keys: np.ndarray  # scratch


@inlined
def _cells_of(feature: int, place: int, search: Search) -> Cells:
    begin = search.features[feature].category_cell
    end = begin + search.offsets[feature + 1] - search.offsets[feature] - 1
    planes = search.categories[place]
    return Cells(planes[0, begin:end], planes[1, begin:end], planes[2, begin:end])


@inlined
def _sums_at(bin_: int, cells: Cells) -> tuple[int, int]:
    before = (cells.gradients[bin_ - 1], cells.hessians[bin_ - 1]) if bin_ else (0, 0)
    return cells.gradients[bin_] - before[0], cells.hessians[bin_] - before[1]


@internal
def _next_key(keys: np.ndarray, flip: int, after: int) -> int:
    """The lowest of the flipped keys that is above `after`."""
    use_widest_vectors()
    lowest = _LARGEST
    for i in range(len(keys)):
        key = keys[at(i)] ^ flip
        lowest = min(lowest, key if key > after else _LARGEST)
    return lowest


@inlined
def _note(score: float, left: tuple[int, int], missing_left: int, best: Any) -> None:
    best.score, best.missing_left = score, missing_left
    best.left_sums[0], best.left_sums[1] = left


@internal
def _choose_one(cells: Cells, node: Any, criterion: Criterion, best: Any) -> None:
    use_widest_vectors()
    (gradients, hessians, scores), limits, chosen = cells, limits_of(node, 0), 0
    total, present = (node.sums[0], node.sums[1]), (gradients[len(scores) - 1], hessians[len(scores) - 1])
    for bin_ in range(len(scores) - 1, 0, -1):
        gradients[at(bin_)] -= gradients[at(bin_ - 1)]
        hessians[at(bin_)] -= hessians[at(bin_ - 1)]
    for side in range(1 + (present != total)):
        rest, top = present if side else total, 0
        for bin_ in range(len(scores)):
            left = rest[0] - gradients[at(bin_)], rest[1] - hessians[at(bin_)]
            bits = int64(np.float64(split_score(left, total, criterion, limits, False)).view(np.int64))
            scores[at(bin_)] = bits = bits if gradients[at(bin_)] | hessians[at(bin_)] else 0
            top = max(top, bits)
        score, first = int64(top).view(np.float64), 0
        while scores[first] != top:
            first += 1
        if score > best.score or (score == best.score and first < chosen):
            _note(score, (rest[0] - gradients[first], rest[1] - hessians[first]), 1 - side, best)
            chosen = first
    for bin_ in range(len(scores)):
        gradients[at(bin_)] = bin_ == chosen


@internal
def _choose_several(cells: Cells, node: Any, criterion: Criterion, params: GrowParams, best: Any) -> None:
    n_held = 0
    for bin_ in range(len(cells.keys)):  # a key orders the bins that the node holds by their ratios
        sums = _sums_at(bin_, cells)
        if sums[0] | sums[1]:
            bits = int64(np.float64(-float(sums[0]) / float(max(sums[1], 1))).view(np.int64))
            cells.keys[n_held] = (-(bits & _LARGEST) if bits < 0 else bits) & ~_BIN_MASK | bin_
            n_held += 1

    keys, total, flip, last_key = cells.keys[:n_held], (node.sums[0], node.sums[1]), 0, 0
    # Without missing values, the lowest ratios are the complements of the highest, if all were tried.
    n_cells = len(cells.keys)
    is_mirrored = (
        n_held < params.max_cat_threshold
        and (cells.gradients[n_cells - 1], cells.hessians[n_cells - 1]) == total
    )
    for end in range(2 - is_mirrored):
        left, key = total, int64(-_LARGEST)
        for _ in range(min(n_held, params.max_cat_threshold - 1)):
            key = _next_key(keys, -end, key)
            sums = _sums_at((key ^ -end) & _BIN_MASK, cells)
            left = left[0] - sums[0], left[1] - sums[1]
            score = split_score(left, total, criterion, limits_of(node, 0), False)
            if score > best.score:
                _note(score, left, 1, best)
                flip, last_key = -end, key
    for bin_ in range(len(cells.keys)):
        cells.gradients[at(bin_)] = 0
    for key in keys:
        cells.gradients[key & _BIN_MASK] = key ^ flip <= last_key


@internal
def _scan_categories(task: int, worker: int, features: np.ndarray, step: Step) -> None:
    _, _, buffer, search, level, params, _ = step
    number, place = divmod(task, count_slots(buffer, level))
    feature, slot = int64(features[number]), level.first_slot + place
    node = buffer.nodes[first_node(buffer, level.depth) + slot]
    tree, best = buffer.trees[node.tree], search.candidates[place, search.n_groups - len(features) + number]
    best.score, best.feature, best.bin, best.priority = 0.0, feature, -1, feature
    in_tree = place_in_tree(feature, search.n_features, tree.key, params)
    if not may_split_on(feature, in_tree, slot, node, tree, search, params):
        return
    cells, criterion = _cells_of(feature, place, search), criterion_of(tree, params)
    if search.features[feature].n_categories < params.max_cat_to_onehot:
        _choose_one(cells, node, criterion, best)
    else:
        _choose_several(cells, node, criterion, params, best)


@compiled
def find_category_splits(pool: np.ndarray, features: np.ndarray, step: Step) -> None:
    """Fill the last of each node's candidates, one for each of the categorical `features`."""
    if is_recorded(pool):
        return
    n_tasks = count_slots(step.buffer, step.level) * len(features)
    parallel_for(pool, n_tasks, _scan_categories, (features, step))


@compiled
def note_sets(
    pool: np.ndarray, is_unseen: np.ndarray, buffer: TreeBuffer, search: Search, level: Level
) -> None:
    """Fill in the set of each node that was just split by category."""
    if is_recorded(pool):
        return
    for place in range(count_slots(buffer, level)):
        index = first_node(buffer, level.depth) + level.first_slot + place
        route, words = buffer.routes[index], buffer.sets[index]
        if route.span == 0 or route.first_right:
            continue
        is_chosen = _cells_of(route.feature, place, search).gradients
        first_cell = search.features[route.feature].category_cell
        n_bins, missing_right = len(is_chosen), int64(route.span) - len(is_chosen)
        for word in range(len(words)):
            bits = 0
            for bit in range(min(32, n_bins - 32 * word)):
                bin_ = at(32 * word + bit)
                bits |= (is_chosen[bin_] | (missing_right & is_unseen[at(first_cell) + bin_])) << bit
            words[word] = bits
        words[n_bins >> 5] |= missing_right << (n_bins & 31)
