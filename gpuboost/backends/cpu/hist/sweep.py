"""The best splits in a list of entries, in time that follows their number. The twin of kernels/sweep.cu.

One pass over a feature's entries serves all nodes of a level, each of which keeps its own running sums. It
goes up to the absent bin from below and then from above, so that it never needs that bin's sums.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.hist.accumulate import round_to_integer
from gpuboost.backends.cpu.hist.criterion import (
    Criterion,
    bar_of,
    can_split,
    criterion_of,
    fixed_penalty,
    limits_of,
    split_score,
)
from gpuboost.backends.cpu.hist.jobs import first_node, may_split_on
from gpuboost.backends.cpu.runtime.compiler import (
    at,
    compiled,
    inlined,
    int64,
    internal,
    prefetch,
    use_widest_vectors,
)
from gpuboost.backends.cpu.runtime.threads import parallel_for
from gpuboost.backends.cpu.sampling import place_in_tree
from gpuboost.backends.layout import GrowParams, Level, Search, SparsePage, TreeBuffer, record

# What the sweep needs of a row, in one load. Its statistics are scaled but not yet rounded.
ROW = record(gradient="f4", hessian="f4", slot="i8")

# One node's progress along a feature. All that most entries need lies in the first of its two cache lines.
TRACK = record(
    gradient="i8",
    hessian="i8",
    cell="i8",  # of its last entry, or -1 before the feature's first
    total_hessian="i8",
    slope="f8",  # these two as in `_is_promising`
    bar="f8",
    missing_gradient="i8",
    missing_hessian="i8",
    total_gradient="i8",
    padding=("i8", (7,)),
)

_ENTRIES_AHEAD = 32
_NEVER = 2**63 - 1


class Sweep(NamedTuple):
    page: SparsePage
    rows: np.ndarray  # (n_rows,) ROW
    buffer: TreeBuffer
    search: Search  # with a candidate for each worker
    level: Level
    params: GrowParams
    tracks: np.ndarray  # (n_workers, n_slots + 1) TRACK; the last takes the rows of all other nodes
    met: np.ndarray  # (n_workers, n_slots + 2) the tracks that the feature has reached


@inlined
def _place_of(row: Any, level: Level) -> int:
    return int64(min(at(row.slot - level.first_slot), at(level.n_slots)))


@inlined
def _raise_bar(track: Any, node: Any, best: Any, criterion: Criterion) -> None:
    reg_hessian = track.total_hessian + 2.0 * fixed_penalty(criterion)
    track.slope = track.total_gradient / reg_hessian
    track.bar = bar_of(node, best, criterion) / reg_hessian - track.slope * track.slope


@inlined
def _is_promising(track: Any, has_missing: bool, penalty: float) -> bool:
    """Whether parting the entries so far from the rest might beat the best split.

    With gradients a and c, and regularised hessians b and d, the plain score is (b + d) times
    `slope**2 + (a - slope * b)**2 / (b * d)`, where the slope is (a + c) / (b + d) for every split of a node.
    """
    is_promising = False
    for side in range(2):
        hessian = track.hessian + side * track.missing_hessian
        b, d = hessian + penalty, (track.total_hessian - hessian) + penalty
        excess = (track.gradient + side * track.missing_gradient) - track.slope * b
        is_promising |= excess * excess >= track.bar * b * d
        if not has_missing:
            break
    return is_promising


@inlined
def _clear(track: Any) -> None:
    track.gradient = track.hessian = track.missing_gradient = track.missing_hessian = 0
    track.cell = -1


@inlined
def _open_tracks(worker: int, sweep: Sweep) -> None:
    _, _, buffer, search, level, params, tracks, _ = sweep
    criterion = criterion_of(buffer.trees[level.first_tree], params)
    for place in range(level.n_slots + 1):
        track = tracks[worker, place]
        _clear(track)
        track.bar = np.nan  # which nothing reaches
        if place < level.n_slots:
            node = buffer.nodes[first_node(buffer, level.depth) + level.first_slot + place]
            track.total_gradient, track.total_hessian = node.sums[0], node.sums[1]
            search.candidates[place, worker].score = 0.0
            if can_split(node, criterion, params):
                _raise_bar(track, node, search.candidates[place, worker], criterion)


@internal
def _offer(place: int, below: tuple[int, int], cell: int, feature: int, worker: int, sweep: Sweep) -> None:
    """Try the threshold after `cell` by all the rules, as the scan of a histogram would."""
    _, _, buffer, search, level, params, tracks, _ = sweep
    track, best = tracks[worker, place], search.candidates[place, worker]
    node = buffer.nodes[first_node(buffer, level.depth) + level.first_slot + place]
    bin_, is_last = cell - search.offsets[feature], cell == search.offsets[feature + 1] - 2
    if below[1] == 0 or (not is_last and below[1] >= track.total_hessian - track.missing_hessian):
        return
    tree = buffer.trees[node.tree]
    in_tree = place_in_tree(feature, search.n_features, tree.key, params)
    if not may_split_on(feature, in_tree, level.first_slot + place, node, tree, search, params):
        return
    has_missing, about = (track.missing_gradient | track.missing_hessian) != 0, search.features[feature]
    criterion, limits = criterion_of(tree, params), limits_of(node, about.direction)
    for side in range(2 if has_missing and not is_last else 1):
        left = below[0] + side * track.missing_gradient, below[1] + side * track.missing_hessian
        score = split_score(left, (track.total_gradient, track.total_hessian), criterion, limits, not is_last)
        is_earlier = feature < best.feature or (feature == best.feature and bin_ < best.bin)
        if score > best.score or (score == best.score and is_earlier):
            best.score, best.feature, best.bin, best.priority = score, feature, bin_, feature
            best.missing_left = side if has_missing else about.zero_bin <= bin_
            best.left_sums[0], best.left_sums[1] = left
            _raise_bar(track, node, best, criterion)


@inlined
def _above(track: Any) -> tuple[int, int]:
    """The present values, less the entries so far."""
    return (
        track.total_gradient - track.missing_gradient - track.gradient,
        track.total_hessian - track.missing_hessian - track.hessian,
    )


class Pass(NamedTuple):
    """Some of a feature's entries, as one worker goes through them."""

    first: int
    stop: int
    step: int
    has_missing: bool
    penalty: float  # lambda, in fixed point
    least_hessian: int  # of the entries so far, for a split to be tried


@internal
def _advance(entry: int, n_met: int, course: Pass, worker: int, sweep: Sweep) -> tuple[int, int]:
    """Add entries to their tracks, and stop at one before which a split is promising.

    Returns that entry and `n_met`. The first is always added.
    """
    use_widest_vectors()  # and so its own registers
    page, rows, level = sweep.page, sweep.rows, sweep.level
    tracks, met = sweep.tracks[worker], sweep.met[worker]
    ahead, last_entry, tried = course.step * _ENTRIES_AHEAD, at(len(page.rows) - 1), entry
    while entry != course.stop:
        prefetch(rows, page.rows[min(at(entry + ahead), last_entry)])
        row, cell = rows[at(page.rows[at(entry)])], page.cells[at(entry)]
        place = _place_of(row, level)
        track = tracks[at(place)]
        is_new = (cell != track.cell) & (track.hessian >= course.least_hessian)
        if _is_promising(track, course.has_missing, course.penalty) & is_new and entry != tried:
            break
        met[at(n_met)], n_met = place, n_met + (track.cell < 0)
        track.gradient += round_to_integer(row.gradient)
        track.hessian += round_to_integer(row.hessian)
        track.cell, entry = cell, entry + course.step
    return entry, n_met


@inlined
def _pass_entries(course: Pass, feature: int, n_met: int, worker: int, sweep: Sweep) -> int:
    """Add entries to their tracks, and offer the splits between them. Returns the new `n_met`."""
    entry, n_met = _advance(course.first, n_met, course, worker, sweep)
    while entry != course.stop:
        place = _place_of(sweep.rows[sweep.page.rows[entry]], sweep.level)
        track = sweep.tracks[worker, place]
        if track.cell >= 0 and course.step > 0:
            _offer(place, (track.gradient, track.hessian), track.cell, feature, worker, sweep)
        elif track.cell >= 0:
            _offer(place, _above(track), int64(sweep.page.cells[entry]), feature, worker, sweep)
        entry, n_met = _advance(entry, n_met, course, worker, sweep)
    return n_met


@internal
def _sweep_features(task: int, worker: int, sweep: Sweep, shares: np.ndarray) -> None:
    page, _, buffer, _, level, params, tracks, met = sweep
    tree = buffer.trees[level.first_tree]
    criterion = criterion_of(tree, params)
    penalty = fixed_penalty(criterion)
    least_hessian = int64(min(criterion.min_hessian / tree.unit[1], _NEVER / 2))
    # Downwards, as positive values are passed, so that the entries of short columns are read in one stream.
    for feature in range(int64(shares[task + 1]) - 1, int64(shares[task]) - 1, -1):
        if place_in_tree(feature, page.n_features, tree.key, params) < 0:
            continue
        starts, last_cell = page.column_starts[3 * feature :], int64(page.offsets[feature + 1]) - 2
        absent_cell = int64(page.offsets[feature] + page.absent_bins[feature])
        lacks_missing = absent_cell > last_cell  # the missing values are then those that have no entry
        missing_entries = (starts[0], starts[1]) if lacks_missing else (starts[2], starts[3])
        has_missing, n_met = missing_entries[1] > missing_entries[0], 0
        spans = (
            (missing_entries[0], missing_entries[1], 1),
            (starts[0], starts[1], 1),  # up to the absent bin
            (starts[2] - 1, starts[1] - 1, -1),  # down to it
        )
        for turn in range(3):
            first, stop, step = spans[turn]
            if first == stop:
                continue
            least = _NEVER if turn == 0 else -_NEVER if has_missing else least_hessian
            course = Pass(first, stop, step, has_missing, penalty, least)
            n_met = _pass_entries(course, feature, n_met, worker, sweep)
            for place in met[worker, :n_met]:
                track = tracks[worker, at(place)]
                if turn == 0:
                    missing = _above(track) if lacks_missing else (track.gradient, track.hessian)
                    track.missing_gradient, track.missing_hessian = missing
                # After the missing entries, this tries them against all present values.
                if _is_promising(track, has_missing, penalty):
                    if turn == 1:
                        _offer(place, (track.gradient, track.hessian), track.cell, feature, worker, sweep)
                    elif turn == 2:
                        _offer(place, _above(track), absent_cell, feature, worker, sweep)
                    else:
                        track.gradient = track.hessian = 0
                        _offer(place, _above(track), last_cell, feature, worker, sweep)
                track.gradient = track.hessian = 0
        for place in met[worker, :n_met]:
            _clear(tracks[worker, at(place)])


@compiled
def find_splits(pool: np.ndarray, sweep: Sweep, shares: np.ndarray) -> None:
    """Fill `search.candidates`. Each task takes the features from one of `shares` to the next."""
    for worker in range(len(sweep.tracks)):
        _open_tracks(worker, sweep)
    parallel_for(pool, len(shares) - 1, _sweep_features, (sweep, shares))
