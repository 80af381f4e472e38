"""The best split of each node by the Gini impurity or the entropy of its classes.

The twin of kernels/classes.cu. A thread copies a node's classes and weights once, then builds and scans one
feature's histogram at a time. That is laid out by class, so absent classes cost nothing and the loops over
thresholds become vector instructions.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.classes import NOISE, WEIGHT_BITS
from gpuboost.backends.cpu.arithmetic import bit_length, log, power_of_two
from gpuboost.backends.cpu.hist.criterion import can_split, criterion_of, set_value
from gpuboost.backends.cpu.hist.jobs import count_slots, first_node, place_segments
from gpuboost.backends.cpu.runtime.call_graph import is_recorded
from gpuboost.backends.cpu.runtime.compiler import (
    at,
    compiled,
    inlined,
    int64,
    internal,
    uint64,
    use_widest_vectors,
)
from gpuboost.backends.cpu.runtime.threads import parallel_for
from gpuboost.backends.cpu.sampling import first_draw
from gpuboost.backends.layout import GrowParams, Level, Rows, Search, TreeBuffer

_LOG2_E = 1.4426950408889634
_SHARED_NODES = 4  # for each thread: a node with more of the level's rows than one in so many is shared


class ClassScratch(NamedTuple):
    """Each array has a leading axis for the worker."""

    weights: np.ndarray  # (n_rows,) int64, of a node's rows
    first_cells: np.ndarray  # (n_rows,) uint32, of their classes
    totals: np.ndarray  # (n_classes,) int64
    sums: np.ndarray  # (n_classes * stride,) int64; zero between features
    below: np.ndarray  # (stride,) uint32: one class's weight up to each bin
    # For the missing on the right and on the left: each threshold's left weight and sums of squares; and its
    # score and sums of x log x.
    parts: np.ndarray  # (2, 3, stride) int64
    logs: np.ndarray  # (2, 3, stride) float64


class ClassStep(NamedTuple):
    columns: np.ndarray
    rows: Rows
    buffer: TreeBuffer
    search: Search
    level: Level
    params: GrowParams
    scratch: ClassScratch
    n_classes: int
    draw_modulus: int
    is_gini: bool


class ClassTotals(NamedTuple):
    """Of a node, in units that leave `WEIGHT_BITS` of its weight."""

    shift: int
    weight: int
    least_weight: int  # of a child
    score: float  # as a leaf


@inlined
def _x_log_x(weight: int) -> float:
    x = float(np.int32(weight))
    return x * log(max(x, 1.0))


@inlined
def _copy_rows(node: Any, worker: int, step: ClassStep) -> int:
    """Fill in the worker's weights, first cells and totals. Returns the node's weight."""
    scratch, stats, scale = step.scratch, step.rows.stats[node.tree], step.buffer.trees[node.tree].scale[1]
    rows = step.rows.lists[node.depth % 2, node.begin : node.begin + node.n_rows]
    weights, first_cells, totals = (
        scratch.weights[worker],
        scratch.first_cells[worker],
        scratch.totals[worker],
    )
    for k in range(step.n_classes):
        totals[k] = 0
    weight, stride = 0, scratch.below.shape[1]
    for i in range(len(rows)):
        k, amount = int64(stats[rows[i], 0]), int64(np.rint(stats[rows[i], 1] * scale))
        weights[i], first_cells[i] = amount, k * stride
        totals[at(k)] += amount
        weight += amount
    return weight


@inlined
def _add_class(
    below: np.ndarray, extra: int, total: int, parts: np.ndarray, logs: np.ndarray, is_gini: bool
) -> None:
    """Add to the sums of each threshold a class of weight `total`, of which `extra` always goes left."""
    for bin_ in range(len(below)):
        parts[0, bin_] += below[bin_] + extra
    for bin_ in range(len(below) if is_gini else 0):
        left, right = uint64(np.uint32(below[bin_] + extra)), uint64(np.uint32(total - extra - below[bin_]))
        parts[1, bin_] += int64(left * left)
        parts[2, bin_] += int64(right * right)
    for bin_ in range(0 if is_gini else len(below)):
        logs[1, bin_] += _x_log_x(below[bin_] + extra)
        logs[2, bin_] += _x_log_x(total - extra - below[bin_])


@inlined
def _best_bin(n_bins: int, parts: np.ndarray, logs: np.ndarray, totals: ClassTotals, is_gini: bool) -> int:
    """Score the thresholds by the fall in impurity. Returns the first of the best, or -1."""
    for bin_ in range(n_bins if is_gini else 0):
        left, right = float(np.int32(parts[0, bin_])), float(np.int32(totals.weight - parts[0, bin_]))
        logs[0, bin_] = (parts[1, bin_] * right + parts[2, bin_] * left) / (left * right) - totals.score
    for bin_ in range(0 if is_gini else n_bins):
        on_left = logs[1, bin_] - _x_log_x(parts[0, bin_])
        on_right = logs[2, bin_] - _x_log_x(totals.weight - parts[0, bin_])
        logs[0, bin_] = (on_left + on_right - totals.score) * _LOG2_E
    best, top = -1, -np.inf
    for bin_ in range(n_bins):
        is_heavy = min(parts[0, bin_], totals.weight - parts[0, bin_]) >= totals.least_weight
        if is_heavy & (logs[0, bin_] > top):
            best, top = bin_, logs[0, bin_]
    return best


@inlined
def _try_feature(
    feature: int, place: int, node: Any, totals: ClassTotals, worker: int, step: ClassStep, best: Any
) -> None:
    """Replace `best` if a split of this feature scores higher."""
    scratch, column = step.scratch, step.columns[feature]
    weights, first_cells, sums = scratch.weights[worker], scratch.first_cells[worker], scratch.sums[worker]
    rows = step.rows.lists[node.depth % 2, node.begin : node.begin + node.n_rows]
    for i in range(len(rows)):
        sums[at(first_cells[i]) + at(column[rows[i]])] += weights[i]

    n_bins = step.search.offsets[feature + 1] - step.search.offsets[feature] - 1
    stride = scratch.below.shape[1]
    class_totals, below, missing = scratch.totals[worker], scratch.below[worker, :n_bins], 0
    parts, logs = scratch.parts[worker], scratch.logs[worker]
    for k in range(step.n_classes):
        missing += sums[at(k * stride + n_bins)]
    n_sides = 2 if missing else 1
    for side in range(n_sides):
        for part in range(3):
            for bin_ in range(n_bins):
                parts[side, part, bin_] = logs[side, part, bin_] = 0
    for k in range(step.n_classes):
        if class_totals[k] == 0:
            continue
        running, total = 0, class_totals[k] >> totals.shift
        for bin_ in range(n_bins):
            running += sums[at(k * stride + bin_)]
            below[bin_] = running >> totals.shift
        for side in range(n_sides):
            extra = side * (total - (running >> totals.shift))
            _add_class(below, extra, total, parts[side], logs[side], step.is_gini)

    is_best = False
    for side in range(n_sides):
        bin_ = _best_bin(n_bins, parts[side], logs[side], totals, step.is_gini)
        if bin_ >= 0 and logs[side, 0, bin_] > best.score:
            best.score, best.feature, best.priority = logs[side, 0, bin_], feature, place
            best.bin, best.missing_left, is_best = bin_, side, True

    left, n_left_bins = 0, best.bin + 1 if is_best else 0
    for k in range(step.n_classes):
        for bin_ in range(n_left_bins if class_totals[k] else 0):
            left += sums[at(k * stride + bin_)]
        for bin_ in range(n_bins + 1 if class_totals[k] else 0):
            sums[at(k * stride + bin_)] = 0
    if is_best:
        best.left_sums[0], best.left_sums[1] = 0, left + best.missing_left * missing
        if left + missing == node.sums[1]:  # missing against present is cut after the last bin
            best.bin = n_bins - 1


@internal
def _search_group(task: int, worker: int, step: ClassStep, most_rows_alone: int) -> None:
    """Try a group of the features that a node draws. The first group of a small node takes them all."""
    use_widest_vectors()
    buffer, search, level, params = step.buffer, step.search, step.level, step.params
    job, group = divmod(task, search.n_groups)
    node = buffer.nodes[first_node(buffer, level.depth) + level.first_slot + job]
    best = search.candidates[job, group]
    tree, best.score = buffer.trees[node.tree], 0.0
    n_groups = search.n_groups if node.n_rows > most_rows_alone else 1
    criterion = criterion_of(tree, params)
    if group >= n_groups or not (level.depth == 0 or can_split(node, criterion, params)):
        return
    node_weight = _copy_rows(node, worker, step)
    if level.depth == 0:  # each of its groups writes the same
        node.sums[0], node.sums[1] = 0, node_weight
        set_value(node, -params.max_step, params.max_step, criterion, params)

    shift, n_present = max(bit_length(node_weight) - WEIGHT_BITS, 0), 0
    weight, squares, logs = 0, 0, 0.0
    for k in range(step.n_classes):
        total = step.scratch.totals[worker, k] >> shift
        weight, squares, n_present = weight + total, squares + total * total, n_present + (total > 0)
        logs += 0.0 if step.is_gini else _x_log_x(total)
    if n_present < 2:
        return
    least = np.ceil(min(max(params.min_child_weight * tree.scale[1] * power_of_two(-shift), 1.0), 2.0**31))
    totals = ClassTotals(
        shift, weight, int64(least), squares / weight if step.is_gini else logs - _x_log_x(weight)
    )

    (feature, stride), place = first_draw(node.key, step.draw_modulus), 0
    while place < (group + 1) * params.features_per_node // n_groups:
        if feature < search.n_features and place >= group * params.features_per_node // n_groups:
            _try_feature(feature, place, node, totals, worker, step, best)
        place += feature < search.n_features
        feature += stride - (step.draw_modulus if feature + stride >= step.draw_modulus else 0)
    is_real = best.score > NOISE * (node_weight >> shift)
    best.score = best.score * (power_of_two(shift) * tree.unit[1]) if is_real else 0.0


@compiled
def find_class_splits(pool: np.ndarray, step: ClassStep) -> None:
    """Fill `search.candidates`, and total the roots."""
    if is_recorded(pool):
        return
    buffer, level, n_groups = step.buffer, step.level, step.search.n_groups
    place_segments(step.columns.shape[1], step.rows, buffer, level)
    first, n_jobs, n_rows = first_node(buffer, level.depth) + level.first_slot, count_slots(buffer, level), 0
    for index in range(first, first + n_jobs):
        n_rows += buffer.nodes[index].n_rows
    parallel_for(pool, n_jobs * n_groups, _search_group, (step, n_rows // (_SHARED_NODES * n_groups)))
