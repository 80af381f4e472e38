"""The best splits in a list of entries, in time that follows their number. The twin of kernels/sweep.cu.

One pass over a feature's entries serves all nodes of a level, each of which keeps its own running sums. It
goes up to the absent bin from below and then from above, so that it never needs that bin's sums.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.accumulate import round_to_integer
from gpuboost.backends.cpu.compiler import at, compiled, inlined, int64, internal, prefetch
from gpuboost.backends.cpu.criterion import (
    Criterion,
    bar_of,
    can_split,
    criterion_of,
    limits_of,
    plain_fraction,
    split_score,
)
from gpuboost.backends.cpu.jobs import first_node, may_split_on
from gpuboost.backends.cpu.sampling import place_in_tree
from gpuboost.backends.cpu.team import parallel_for
from gpuboost.backends.layout import Forest, Level, Rules, Search, SparsePage, record

# What the sweep needs of a row, in one load. Its statistics are scaled but not yet rounded.
ROW = record(gradient="f4", hessian="f4", slot="i8")

# One node's progress along a feature, in a cache line.
TRACK = record(
    gradient="i8",
    hessian="i8",
    total_gradient="i8",
    total_hessian="i8",
    missing_gradient="i8",
    missing_hessian="i8",
    bar="f8",  # see `bar_of`
    cell="i4",  # of its last entry
    feature="i4",  # that the rest is about
)

_ENTRIES_AHEAD = 32


class Sweep(NamedTuple):
    page: SparsePage
    rows: np.ndarray  # (n_rows,) ROW
    forest: Forest
    search: Search  # with a candidate for each worker
    level: Level
    rules: Rules
    tracks: np.ndarray  # (n_workers, n_slots + 1) TRACK; the last takes the rows of all other nodes
    met: np.ndarray  # (n_workers, n_slots + 1) the tracks that the feature has reached


@inlined
def _place_of(row: Any, level: Level) -> int:
    return int64(min(at(row.slot - level.first_slot), at(level.n_slots)))


@inlined
def _open_tracks(worker: int, sweep: Sweep) -> None:
    _, _, forest, search, level, rules, tracks, _ = sweep
    for place in range(level.n_slots + 1):
        track = tracks[worker, place]
        track.feature, track.bar, track.gradient, track.hessian = -1, np.inf, 0, 0
        if place < level.n_slots:
            node = forest.nodes[first_node(forest, level.depth) + level.first_slot + place]
            track.total_gradient, track.total_hessian = node.sums[0], node.sums[1]
            search.candidates[place, worker].score = 0.0
            if can_split(node, criterion_of(forest.trees[node.tree], rules), rules):
                track.bar = bar_of(node, search.candidates[place, worker])


@internal
def _offer(place: int, below: tuple[int, int], cell: int, worker: int, sweep: Sweep) -> None:
    """Try the threshold after `cell` by all the rules, as the scan of a histogram would."""
    _, _, forest, search, level, rules, tracks, _ = sweep
    track, best = tracks[worker, place], search.candidates[place, worker]
    node, feature = forest.nodes[first_node(forest, level.depth) + level.first_slot + place], track.feature
    bin_, is_last = cell - search.offsets[feature], cell == search.offsets[feature + 1] - 2
    if below[1] == 0 or (not is_last and below[1] >= track.total_hessian - track.missing_hessian):
        return
    tree = forest.trees[node.tree]
    in_tree = place_in_tree(feature, search.n_features, tree.key, rules)
    if not may_split_on(feature, in_tree, level.first_slot + place, node, tree, search, rules):
        return
    has_missing, about = (track.missing_gradient | track.missing_hessian) != 0, search.features[feature]
    criterion, limits = criterion_of(tree, rules), limits_of(node, about.direction)
    for side in range(2 if has_missing and not is_last else 1):
        left = below[0] + side * track.missing_gradient, below[1] + side * track.missing_hessian
        score = split_score(left, (track.total_gradient, track.total_hessian), criterion, limits, not is_last)
        is_earlier = feature < best.feature or (feature == best.feature and bin_ < best.bin)
        if score > best.score or (score == best.score and is_earlier):
            best.score, best.feature, best.bin, best.priority = score, feature, bin_, feature
            best.missing_left = side if has_missing else about.zero_bin <= bin_
            best.left_sums[0], best.left_sums[1] = left
            track.bar = bar_of(node, best)


@inlined
def _is_promising(track: Any, has_missing: bool, criterion: Criterion) -> bool:
    """Whether parting the entries so far from the rest might beat the best split. It needs no division."""
    total, is_promising = (track.total_gradient, track.total_hessian), False
    for side in range(2 if has_missing else 1):
        part = track.gradient + side * track.missing_gradient, track.hessian + side * track.missing_hessian
        numerator, denominator, is_heavy = plain_fraction(part, total, criterion)
        is_promising |= is_heavy & (numerator >= track.bar * denominator)
    return is_promising


@inlined
def _above(track: Any) -> tuple[int, int]:
    """The present values, less the entries so far."""
    return (
        track.total_gradient - track.missing_gradient - track.gradient,
        track.total_hessian - track.missing_hessian - track.hessian,
    )


@inlined
def _pass_entries(span: tuple[int, int, int], feature: tuple, n_met: int, worker: int, sweep: Sweep) -> int:
    """Add entries to their tracks: `span` is the first, how many, and the step. Returns the new `n_met`."""
    page, rows, forest, _, level, rules, _, _ = sweep
    tracks, met = sweep.tracks[worker], sweep.met[worker]
    (first, n_entries, step), (number, has_missing, tries_splits) = span, feature
    criterion, last_entry = criterion_of(forest.trees[level.first_tree], rules), len(page.rows) - 1
    for i in range(n_entries):
        entry = first + i * step
        prefetch(rows, page.rows[min(at(entry + step * _ENTRIES_AHEAD), at(last_entry))])
        row, cell = rows[at(page.rows[at(entry)])], page.cells[at(entry)]
        place = _place_of(row, level)
        track = tracks[at(place)]
        if track.feature != number:
            track.feature, track.missing_gradient, track.missing_hessian = number, 0, 0
            met[at(n_met)], n_met = place, n_met + 1
        elif tries_splits and cell != track.cell and _is_promising(track, has_missing, criterion):
            if step > 0:
                _offer(place, (track.gradient, track.hessian), int64(track.cell), worker, sweep)
            else:
                _offer(place, _above(track), int64(cell), worker, sweep)
        track.gradient += round_to_integer(row.gradient)
        track.hessian += round_to_integer(row.hessian)
        track.cell = cell
    return n_met


@internal
def _sweep_features(task: int, worker: int, sweep: Sweep, shares: np.ndarray) -> None:
    page, _, forest, _, level, rules, tracks, met = sweep
    tree = forest.trees[level.first_tree]
    criterion = criterion_of(tree, rules)
    # Downwards, as positive values are passed, so that the entries of short columns are read in one stream.
    for feature in range(int64(shares[task + 1]) - 1, int64(shares[task]) - 1, -1):
        if place_in_tree(feature, page.n_features, tree.key, rules) < 0:
            continue
        starts, last_cell = page.column_starts[3 * feature :], int64(page.offsets[feature + 1]) - 2
        absent_cell = int64(page.offsets[feature] + page.absent_bins[feature])
        lacks_missing = absent_cell > last_cell  # the missing values are then those that have no entry
        missing_entries = (starts[0], starts[1]) if lacks_missing else (starts[2], starts[3])
        has_missing, n_met = missing_entries[1] > missing_entries[0], 0
        spans = (
            (missing_entries[0], missing_entries[1] - missing_entries[0], 1),
            (starts[0], starts[1] - starts[0], 1),  # up to the absent bin
            (starts[2] - 1, starts[2] - starts[1], -1),  # down to it
        )
        for turn in range(3):
            span = spans[turn]
            if span[1] == 0:
                continue
            n_met = _pass_entries(span, (feature, has_missing, turn > 0), n_met, worker, sweep)
            for place in met[worker, :n_met]:
                track = tracks[worker, place]
                if turn == 0:
                    missing = _above(track) if lacks_missing else (track.gradient, track.hessian)
                    track.missing_gradient, track.missing_hessian = missing
                # After the missing entries, this tries them against all present values.
                if _is_promising(track, has_missing, criterion):
                    if turn == 1:
                        _offer(place, (track.gradient, track.hessian), int64(track.cell), worker, sweep)
                    elif turn == 2:
                        _offer(place, _above(track), absent_cell, worker, sweep)
                    else:
                        track.gradient = track.hessian = 0
                        _offer(place, _above(track), last_cell, worker, sweep)
                track.gradient = track.hessian = 0


@compiled
def find_splits(board: np.ndarray, sweep: Sweep, shares: np.ndarray) -> None:
    """Fill `search.candidates`. Each task takes the features from one of `shares` to the next."""
    for worker in range(len(sweep.tracks)):
        _open_tracks(worker, sweep)
    parallel_for(board, len(shares) - 1, _sweep_features, (sweep, shares))
