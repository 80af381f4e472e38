"""The best split of each node within each tile of features. The twin of kernels/split.cu.

Histograms are scanned and kept as running sums, one statistic after the other. A sibling's running sums
are then a plain subtraction, and the loop over a feature's thresholds becomes vector instructions.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.hist import running_sums
from gpuboost.backends.cpu.hist.accumulate import accumulate, accumulator_of
from gpuboost.backends.cpu.hist.criterion import (
    Criterion,
    Limits,
    bar_of,
    beats,
    criterion_of,
    limits_of,
    might_reach,
    plain_score,
    split_score,
)
from gpuboost.backends.cpu.hist.histogram import Step, choose_columns
from gpuboost.backends.cpu.hist.jobs import NO_SIBLING, Job, count_jobs, first_node, job_at, may_split_on
from gpuboost.backends.cpu.runtime.call_graph import is_recorded
from gpuboost.backends.cpu.runtime.compiler import at, compiled, inlined, int64, internal, use_widest_vectors
from gpuboost.backends.cpu.runtime.threads import parallel_for
from gpuboost.backends.cpu.sampling import place_in_tree, priority_of
from gpuboost.backends.layout import Level, Rows, Search

_ROWS_PER_BIN_TO_KEEP, _ROWS_PER_BIN_PAST_CACHE, _CELLS_IN_CACHE = 3, 12, 2**15


class Feature(NamedTuple):
    number: int
    priority: int
    zero_bin: int
    direction: int
    bins: np.ndarray  # those that the sums are of; empty if they are of all


@inlined
def _score_bins(
    score_of: Any,
    bins: tuple,
    extra: tuple,
    total: tuple,
    criterion: Criterion,
    limits: Limits,
    scores: np.ndarray,
) -> int:
    """Fill `scores` with the bits of each threshold's score, and return the highest."""
    gradients, hessians, first, stop = bins
    top, last = 0, len(hessians) - 2
    present = hessians[last]
    for bin_ in range(first, stop):
        hessian = hessians[at(bin_)]
        left = gradients[at(bin_)] + extra[0], hessian + extra[1]
        score = score_of(left, total, criterion, limits, bin_ < last)
        # The bits of non-negative floats are in their order, and an integer maximum vectorises.
        bits = int64(np.float64(score).view(np.int64)) if (hessian < present) | (bin_ == last) else 0
        scores[at(bin_)] = bits
        top = max(top, bits)
    return top


@inlined
def _scan_feature(
    sums: np.ndarray, feature: Feature, node: Any, criterion: Criterion, scores: np.ndarray, best: Any
) -> None:
    """Replace `best` if a split of this feature scores higher. Ties go to the lowest bin."""
    n_cells = len(sums) // 2
    gradients, hessians, last = sums[:n_cells], sums[n_cells:], n_cells - 2
    total = gradients[last + 1], hessians[last + 1]
    missing = total[0] - gradients[last], total[1] - hessians[last]
    has_missing = missing[0] != 0 or missing[1] != 0

    for missing_left in range(1 + has_missing):
        extra = missing[0] * missing_left, missing[1] * missing_left
        if not might_reach(bar_of(node, best, criterion), gradients, hessians, extra, total, criterion):
            continue
        # Missing against present is one split: at the last bin, with the missing on the right.
        first, stop = 0, last + (has_missing and not missing_left)
        if has_missing:
            while first < last and hessians[first] == 0:
                first += 1
        bins, limits = (gradients, hessians, first, stop), limits_of(node, feature.direction)
        if criterion.is_plain:
            top = _score_bins(plain_score, bins, extra, total, criterion, limits, scores)
        else:
            top = _score_bins(split_score, bins, extra, total, criterion, limits, scores)
        score = int64(top).view(np.float64)
        if top == 0 or score < best.score:
            continue
        bin_ = first
        while scores[bin_] != top:
            bin_ += 1
        left = gradients[bin_] + extra[0], hessians[bin_] + extra[1]
        bin_ = feature.bins[bin_] if len(feature.bins) else bin_
        if beats(score, feature.priority, best) or (best.feature == feature.number and bin_ < best.bin):
            best.score, best.feature, best.bin, best.priority = score, feature.number, bin_, feature.priority
            best.missing_left = missing_left if has_missing else feature.zero_bin <= bin_
            best.left_sums[0], best.left_sums[1] = left


@inlined
def _is_worth_keeping(slot: int, depth: int, rows: Rows, search: Search, level: Level) -> bool:
    """Building both children of a small node is quicker than storing its histogram and reading it back."""
    segment = rows.segments[depth % 2, slot]
    n_values = int64(segment.end - segment.begin) * search.n_features
    rows_per_bin = _ROWS_PER_BIN_TO_KEEP if search.n_cells < _CELLS_IN_CACHE else _ROWS_PER_BIN_PAST_CACHE
    return not level.has_all_rows or n_values > rows_per_bin * search.n_cells


@inlined
def _scan_nodes(index: int, tile: int, job: Job, worker: int, step: Step, scratch: np.ndarray) -> None:
    """Scan a tile of the job's node and of its sibling. `index` is the job's place in `built`, or -1."""
    page, rows, buffer, search, level, params, accumulators = step
    tree, accumulator = buffer.trees[job.tree], accumulator_of(worker, accumulators)
    criterion = criterion_of(tree, params)
    n_columns = choose_columns(accumulator.columns, tile, job, step)
    segment, is_wide = rows.segments[level.depth % 2, job.slot], False
    if n_columns and index < 0:
        own_rows = rows.lists[level.depth % 2, segment.begin : segment.end]
        is_wide = accumulate(accumulator, n_columns, page.tiles[tile], rows.stats[job.tree], tree, own_rows)

    for i in range(n_columns):
        feature = tile * page.tiles.shape[2] + accumulator.columns[i]
        begin, end, about = search.offsets[feature], search.offsets[feature + 1], search.features[feature]
        place, n_cells = place_in_tree(feature, search.n_features, tree.key, params), end - begin
        own_sums = scratch[0]
        for side in range(1 if job.sibling_slot == NO_SIBLING else 2):
            slot = job.slot ^ side
            node = buffer.nodes[first_node(buffer, level.depth) + slot]
            sums, bins = scratch[side, : 2 * n_cells], scratch[1, :0]
            is_kept = level.keeps and _is_worth_keeping(slot, level.depth, rows, search, level)
            if is_kept:
                sums = search.kept[level.depth % 2, slot, 2 * begin : 2 * end]
            needs_all_cells = is_kept | (job.sibling_slot != NO_SIBLING) | (about.category_cell >= 0)
            if side:
                parent_sums = search.kept[1 - level.depth % 2, node.parent_slot, 2 * begin :]
                for j in range(len(sums)):
                    sums[j] = parent_sums[j] - own_sums[j]
            elif index >= 0 or is_wide:
                running_sums.of_wide(
                    search.built[index, begin:end] if index >= 0 else accumulator.wide[i], sums
                )
            elif needs_all_cells or segment.end - segment.begin > n_cells:
                running_sums.of_narrow(accumulator.narrow[i], sums)
            else:
                bins = scratch[1]
                sums = sums[: 2 * running_sums.of_occupied(accumulator.narrow[i], sums, bins)]
            own_sums = sums
            if about.category_cell >= 0:  # left for categories.py
                cells = search.categories[slot - level.first_slot]
                for j in range(n_cells):
                    cells[0, at(about.category_cell + j)] = sums[at(j)]
                    cells[1, at(about.category_cell + j)] = sums[at(n_cells + j)]
            elif may_split_on(feature, place, slot, node, tree, search, params):
                priority = priority_of(feature, node.key, params)
                drawn = Feature(feature, priority, int64(about.zero_bin), int64(about.direction), bins)
                best = search.candidates[slot - level.first_slot, tile]
                _scan_feature(sums, drawn, node, criterion, scratch[2], best)


@internal
def _scan_tile(task: int, worker: int, step: Step, scratch: np.ndarray) -> None:
    use_widest_vectors()
    _, rows, buffer, search, level, params, _ = step
    tile, index = divmod(task, count_jobs(buffer, level))
    job = job_at(index, buffer, level, params)
    if not job.is_needed:
        return
    is_built = not level.has_all_rows or rows.work_starts[index + 1] > rows.work_starts[index]
    parent_slot = buffer.nodes[first_node(buffer, level.depth) + job.slot].parent_slot
    subtracts = level.subtracts and _is_worth_keeping(parent_slot, level.depth - 1, rows, search, level)
    for side in range(1 + level.subtracts):
        search.candidates[(job.slot ^ side) - level.first_slot, tile].score = 0.0
    for side in range(2 if level.subtracts and not subtracts else 1):
        part = Job(job.slot ^ side, job.sibling_slot if subtracts else NO_SIBLING, job.tree, True)
        _scan_nodes(index if is_built and side == 0 else -1, tile, part, worker, step, scratch[worker])


@compiled
def find_splits(pool: np.ndarray, step: Step, scratch: np.ndarray) -> None:
    """Fill `search.candidates`. `scratch` is (n_workers, 3, 2 * max_bins) int64."""
    if is_recorded(pool):
        return
    parallel_for(
        pool, count_jobs(step.buffer, step.level) * len(step.page.tiles), _scan_tile, (step, scratch)
    )
