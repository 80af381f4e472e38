"""Ranking on the CPU: the calls of the loops in ranking.py, and the steps that NumPy does well."""

import numpy as np

from gpuboost.backends.cpu import gradients, ranking
from gpuboost.backends.cpu.team import Team
from gpuboost.backends.layout import Array
from gpuboost.backends.ranking import (
    Contest,
    Curves,
    Groups,
    Ranker,
    Relevance,
    Standings,
    TopPlaces,
    keys_of_entries,
    rows_of,
)


def _running_totals(integers: np.ndarray) -> np.ndarray:
    """The sums of the first 0, 1, ... n values."""
    totals = np.zeros(len(integers) + 1, np.int64)
    np.cumsum(integers, out=totals[1:])
    return totals


class CpuRanker(Ranker):
    def __init__(self, team: Team, groups: Groups) -> None:
        self._team, self._groups = team, groups

    def rank(self, scores: Array) -> Array:
        return ranking.rank_rows(self._team, self._groups, scores)

    def precision_standings(self, relevance: Relevance, ranked: Array) -> Standings:
        labels, earlier_hits, reciprocals, unit = relevance
        is_relevant = labels.take(rows_of(ranked))
        shares = reciprocals * is_relevant
        # The shares of earlier groups cancel in every difference.
        worth = (_running_totals(is_relevant)[:-1] - earlier_hits) * reciprocals - _running_totals(shares)[
            :-1
        ]
        return Standings(ranked, (worth + reciprocals - shares) * unit, (worth + shares) * unit)

    def pair_gradients(
        self, contest: Contest, standings: Standings, scores: Array, key: int, stats: Array
    ) -> None:
        self._team.run(ranking.pair_gradients, contest, standings, scores, np.uint64(key), stats)

    def count_wins(self, scores: Array) -> Array:
        out = np.empty_like(scores)
        self._team.run(ranking.count_wins, self._groups, scores, out)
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
            gradients.compute_logs(1.0 + within / before, logs)
            areas = positives / within * (positives - tilt * logs)
        else:
            areas = negatives * (positives_before + 0.5 * positives)
        areas *= curves.factors.take(groups)
        return areas
