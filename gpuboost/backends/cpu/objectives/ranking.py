"""Ranking the rows of each group, and LambdaRank's gradients. The twin of kernels/ranking.cu.

A task takes the groups that start in its block of rows. It works on each at the start of its own stretch of
the scratch arrays, which therefore stays in the cache.
"""

import numpy as np

from gpuboost.backends.cpu.arithmetic import exp, log, nearest_integer
from gpuboost.backends.cpu.keys import LANES, N_COUNTS, sort_keys
from gpuboost.backends.cpu.objectives.gradients import compute_logs, to_stat
from gpuboost.backends.cpu.runtime.compiler import at, inlined, int64, internal, use_widest_vectors
from gpuboost.backends.cpu.runtime.threads import ThreadPool, parallel
from gpuboost.backends.cpu.sampling import below, mix
from gpuboost.backends.layout import Array
from gpuboost.backends.ranking import (
    ROW_BITS,
    Curves,
    Groups,
    Pairs,
    Ranker,
    RankOrder,
    RankScratch,
    RankState,
    Relevance,
    TopPlaces,
    keys_of_entries,
    rows_of,
)

_BLOCK_ROWS = 2048
_ROW_MASK = 2**ROW_BITS - 1
_TOP_LOG_ODDS = 600.0  # of a group's best row, which leaves room for scores up to 1,300 below it
_LOG2_E = 1.4426950408889634


@inlined
def _first_group(groups: Groups, task: int) -> int:
    return groups.of_row[min(task * _BLOCK_ROWS, len(groups.of_row)) - 1] + 1 if task else 0


@parallel
def _rank(
    task: int,
    worker: int,
    groups: Groups,
    scores: np.ndarray,
    out: np.ndarray,
    room: np.ndarray,
    counts: np.ndarray,
) -> None:
    first = _first_group(groups, task)
    offset = 4 * (groups.starts[first] + LANES * task)
    for group in range(first, _first_group(groups, task + 1)):
        begin = groups.starts[group]
        n = groups.starts[group + 1] - begin
        layers = room[offset : offset + 4 * (n + LANES)].reshape(2, 2, n + LANES)
        keys, order = layers[0], layers[1]
        for i in range(n):
            bits = np.float32(to_stat(scores[at(begin + i)])).view(np.int32)
            keys[0, i] = bits & 0x7FFFFFFF if bits < 0 else -bits
        layer = sort_keys(keys, order, n, counts[worker])
        for i in range(n):
            out[at(begin + i)] = (int64(keys[layer, i]) << ROW_BITS) + begin + order[layer, i]


@inlined
def _add_pair(
    scratch: RankScratch,
    earlier: tuple[float, float, float],
    j: int,
    worth: float,
    damping: tuple[float, float],
) -> tuple[int, int]:
    """Add a pair to the later place `j`, and return the gradient and hessian that it gave that place."""
    score, odds, gain = earlier
    gain_gap = gain - scratch.gains[j]
    change = min(abs(gain_gap), 1.0) * worth
    divisor = abs(score - scratch.scores[j]) * damping[0] + damping[1]
    reciprocal = 1.0 / ((odds + scratch.odds[j]) * divisor)
    of_earlier, of_later = odds * reciprocal, scratch.odds[j] * reciprocal
    gradient = nearest_integer((of_later if gain_gap > 0.0 else -of_earlier) * change)
    hessian = nearest_integer(of_earlier * divisor * of_later * (2.0 * change))
    scratch.gradients[j] += gradient
    scratch.hessians[j] += hessian
    return gradient, hessian


@internal
def _add_top_pairs(
    scratch: RankScratch, order: RankOrder, n_top: int, scale: float, damping: tuple[float, float]
) -> int:
    """Returns the sum of the sizes of the pairs' gradients."""
    use_widest_vectors()
    n, total = len(order.ranked), 0
    for i in range(min(n_top, n - 1)):
        earlier, worth = (scratch.scores[i], scratch.odds[i], scratch.gains[i]), order.as_earlier[i]
        gradients = hessians = 0
        for later in range(n - i - 1):
            j = at(i + 1 + later)
            gradient, hessian = _add_pair(
                scratch, earlier, j, abs(worth - order.as_later[j]) * scale, damping
            )
            gradients, hessians, total = gradients + gradient, hessians + hessian, total + abs(gradient)
        scratch.gradients[i] -= gradients
        scratch.hessians[i] += hessians
    return total


@internal
def _add_sampled_pairs(
    scratch: RankScratch,
    order: RankOrder,
    pairs: Pairs,
    begin: int,
    key: int,
    scale: float,
    damping: tuple[float, float],
) -> None:
    n = len(order.ranked)
    for place in range(n):
        scratch.places[at((order.ranked[place] & _ROW_MASK) - begin)] = place
    for own in range(n):
        row = at(begin + own)
        n_ties, row_key = pairs.ties_end[row] - pairs.ties_begin[row], mix(key, begin + own)
        for draw in range(pairs.n_pairs if n_ties < n else 0):
            index = begin + below(mix(row_key, draw), n - n_ties)
            other = at(pairs.by_label[at(index + n_ties * (index >= pairs.ties_begin[row]))] - begin)
            i = at(min(scratch.places[own], scratch.places[other]))
            j = at(max(scratch.places[own], scratch.places[other]))
            worth = abs(order.as_earlier[i] - order.as_later[j]) * scale
            earlier = scratch.scores[i], scratch.odds[i], scratch.gains[i]
            gradient, hessian = _add_pair(scratch, earlier, j, worth, damping)
            scratch.gradients[i] -= gradient
            scratch.hessians[i] += hessian


@internal
def _gather_ranked(scratch: RankScratch, ranked: np.ndarray, scores: np.ndarray, gains: np.ndarray) -> None:
    use_widest_vectors()
    for i in range(len(ranked)):
        row = at(ranked[i] & _ROW_MASK)
        scratch.scores[i], scratch.gains[i] = scores[row], gains[row]
    best = scratch.scores[0]
    for i in range(len(ranked)):
        scratch.odds[i] = exp(min(scratch.scores[i] - best, 1.0) + _TOP_LOG_ODDS)
        scratch.gradients[i] = scratch.hessians[i] = 0


@parallel
def _pair_gradients(
    task: int,
    worker: int,
    state: RankState,
    everyone: RankOrder,
    scores: np.ndarray,
    key: int,
    stats: np.ndarray,
) -> None:
    groups, pairs, room = state
    first = _first_group(groups, task)
    own = slice(groups.starts[first], None)
    scratch = RankScratch(room[0][own], room[1][own], room[2][own], room[3][own], room[4][own], room[5][own])
    for group in range(first, _first_group(groups, task + 1)):
        begin, end, scale = groups.starts[group], groups.starts[group + 1], pairs.scales[group]
        ranked = everyone.ranked[begin:end]
        order = RankOrder(ranked, everyone.as_earlier[begin:end], everyone.as_later[begin:end])
        _gather_ranked(scratch, ranked, scores, pairs.gains)
        all_tie = ranked[0] >> ROW_BITS == ranked[-1] >> ROW_BITS
        damping = (1.0, 0.01) if pairs.damps_gaps and not all_tie else (0.0, 1.0)
        factor = pairs.weights[group] / scale
        if len(pairs.by_label):
            _add_sampled_pairs(scratch, order, pairs, begin, key, scale, damping)
        else:
            successor = 1.0 + 2.0 * _add_top_pairs(scratch, order, pairs.n_pairs, scale, damping) / scale
            if pairs.damps_groups and successor > 1.0:
                factor *= log(successor) * _LOG2_E / (successor - 1.0)
        for i in range(end - begin):
            row = at(ranked[i] & _ROW_MASK)
            stats[row, 0] = to_stat(scratch.gradients[i] * factor)
            stats[row, 1] = to_stat(scratch.hessians[i] * factor)


@parallel
def _count_wins(task: int, worker: int, groups: Groups, scores: np.ndarray, out: np.ndarray) -> None:
    use_widest_vectors()
    for row in range(task * _BLOCK_ROWS, min((task + 1) * _BLOCK_ROWS, len(out))):
        later, own, halves = scores[row + 1 : groups.starts[groups.of_row[row] + 1]], scores[row], 0
        for i in range(len(later)):
            halves += int64(own > later[i]) + int64(own >= later[i])
        out[row] = 0.5 * halves


def _running_totals(integers: np.ndarray) -> np.ndarray:
    """The sums of the first 0, 1, ... n values."""
    totals = np.zeros(len(integers) + 1, np.int64)
    np.cumsum(integers, out=totals[1:])
    return totals


class CpuRanker(Ranker):
    def __init__(self, pool: ThreadPool, groups: Groups) -> None:
        self._pool, self._groups, self._n_tasks = pool, groups, -(-len(groups.of_row) // _BLOCK_ROWS)

    def rank(self, scores: Array) -> Array:
        ranked = np.empty(len(scores), np.int64)
        room = np.empty(4 * (len(scores) + LANES * (len(scores) // _BLOCK_ROWS + 1)), np.int32)
        counts = np.empty((self._pool.size, N_COUNTS + LANES), np.int32)
        self._pool.for_each(_rank, self._n_tasks, self._groups, scores, ranked, room, counts)
        return ranked

    def precision_order(self, relevance: Relevance, ranked: Array) -> RankOrder:
        labels, earlier_hits, reciprocals, unit = relevance
        is_relevant = labels.take(rows_of(ranked))
        shares = reciprocals * is_relevant
        # The shares of earlier groups cancel in every difference.
        worth = (_running_totals(is_relevant)[:-1] - earlier_hits) * reciprocals - _running_totals(shares)[
            :-1
        ]
        return RankOrder(ranked, (worth + reciprocals - shares) * unit, (worth + shares) * unit)

    def pair_gradients(
        self, state: RankState, order: RankOrder, scores: Array, key: int, stats: Array
    ) -> None:
        self._pool.for_each(_pair_gradients, self._n_tasks, state, order, scores, np.uint64(key), stats)

    def count_wins(self, scores: Array) -> Array:
        out = np.empty_like(scores)
        self._pool.for_each(_count_wins, self._n_tasks, self._groups, scores, out)
        return out

    def top_gains(self, top: TopPlaces, ranked: Array) -> Array:
        found = top.gains.take(rows_of(ranked.take(top.places)))
        if len(top.firsts):
            hits = _running_totals(found.astype(np.int64))
            found *= hits[1:] - hits.take(top.firsts)
        return found

    def curve_areas(self, curves: Curves, ranked: Array) -> Array:
        keys, rows, is_edge = keys_of_entries(ranked), rows_of(ranked), np.empty(len(ranked) + 1, bool)
        is_edge[1:-1], is_edge[self._groups.starts] = keys[1:] != keys[:-1], True
        edges = np.flatnonzero(is_edge)
        groups = self._groups.of_row.take(edges[:-1])

        def steps(kind: int) -> tuple[np.ndarray, np.ndarray]:
            """The weight of one class before each run, and within it."""
            running = _running_totals(curves.weights[kind].take(rows)).take(edges)
            before = running[:-1] - curves.offsets[kind].take(groups)
            return before.astype(np.float64), (running[1:] - running[:-1]).astype(np.float64)

        (positives_before, positives), (negatives_before, negatives) = steps(0), steps(1)
        if curves.is_precision:  # its integral, as both classes grow evenly through a run
            before = np.maximum(positives_before + negatives_before, 1.0)
            within = np.maximum(positives + negatives, 1.0)
            tilt = (negatives_before * positives - positives_before * negatives) / within
            logs = np.empty_like(within)
            compute_logs(1.0 + within / before, logs)
            areas = positives / within * (positives - tilt * logs)
        else:
            areas = negatives * (positives_before + 0.5 * positives)
        areas *= curves.factors.take(groups)
        return areas
