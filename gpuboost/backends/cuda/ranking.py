"""Launches of kernels/ranking.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.layout import Array
from gpuboost.backends.ranking import (
    TILE_PLACES,
    Curves,
    Groups,
    Ranker,
    RankOrder,
    RankState,
    Relevance,
    TopPlaces,
)

_MERGE_WAYS, _SORTED_RUN = 4, 1024  # as in kernels/ranking.cu
_MOST_TERMS = 3  # of a place in a scan, and the fields of a curve's step


class CudaRanker(Ranker):
    def __init__(self, gpu: Gpu, groups: Groups) -> None:
        self._gpu, self._groups, self._n_rows = gpu, groups, len(groups.of_row)
        self._arrays: dict[tuple[str, int], Array] = {}

    def rank(self, scores: Array) -> Array:
        groups, n_rows = self._groups, self._n_rows
        entries, width = self._array("entries", n_rows), _SORTED_RUN
        shape = self._gpu.shape_for(1)._replace(grid=(-(-n_rows // width),))
        self._gpu.launch(
            "ranking.sort_runs", Variant(), shape, groups, scores, entries, min(groups.largest, width), n_rows
        )
        spare = self._array("spare entries", n_rows if groups.largest > width else 0)
        while width < groups.largest:
            self._for_each("merge_runs", n_rows, groups, entries, spare, width)
            entries, spare, width = spare, entries, width * _MERGE_WAYS
        return entries

    def precision_order(self, relevance: Relevance, ranked: Array) -> RankOrder:
        worths = [self._array(name, self._n_rows, np.float64) for name in ("as earlier", "as later")]
        self._scan("scan_precisions", self._n_rows, relevance, ranked, *worths)
        return RankOrder(ranked, *worths)

    def pair_gradients(
        self, state: RankState, order: RankOrder, scores: Array, key: int, stats: Array
    ) -> None:
        groups, pairs, room = state
        n_rows, n_tiles, common = self._n_rows, len(groups.tiles), (groups, pairs, order, room)
        totals = self._array("totals", len(pairs.scales))
        self._for_each("line_up", n_rows, *common, totals, scores)
        if len(pairs.by_label):
            self._for_each("add_sampled_pairs", n_rows, *common, key)
        else:
            shape = self._gpu.shape_for(n_tiles * TILE_PLACES)
            self._gpu.launch("ranking.add_top_pairs", Variant(), shape, *common, totals, n_tiles)
        self._for_each("store_pair_sums", n_rows, groups, pairs, room, totals, stats)

    def count_wins(self, scores: Array) -> Array:
        out = self._array("terms", self._n_rows, np.float64)
        self._for_each("count_wins", self._n_rows, self._groups, scores, out)
        return out

    def top_gains(self, top: TopPlaces, ranked: Array) -> Array:
        hits, out = self._array("hits", len(top.firsts)), self._array("terms", len(top.places), np.float64)
        if len(hits):
            self._scan("scan_hits", len(hits), top, ranked, hits)
        self._for_each("gather_top_gains", len(out), top, ranked, hits, out)
        return out

    def curve_areas(self, curves: Curves, ranked: Array) -> Array:
        n_rows, out = self._n_rows, self._array("terms", self._n_rows, np.float64)
        steps, n_steps = self._array("steps", _MOST_TERMS * (n_rows + 1)), self._array("n_steps", 1)
        self._scan("scan_steps", n_rows, self._groups, curves, ranked, steps, n_steps)
        self._for_each("measure_steps", n_rows, curves, steps, n_steps, len(curves.factors), out)
        return out

    def _array(self, name: str, size: int, dtype: type = np.int64) -> Array:
        """Made at its first use, since no caller needs all of them."""
        if (name, size) not in self._arrays:
            self._arrays[name, size] = runtime.array_module().empty(size, dtype)
        return self._arrays[name, size]

    def _for_each(self, kernel: str, n_items: int, *arguments: Any) -> None:
        self._gpu.launch(f"ranking.{kernel}", Variant(), self._gpu.shape_for(n_items), *arguments, n_items)

    def _scan(self, kernel: str, n_items: int, *arguments: Any) -> None:
        block_sums = self._array("block sums", _MOST_TERMS * self._gpu.shape_for(n_items).grid[0])
        for writes in (False, True):
            self._for_each(kernel, n_items, *arguments, block_sums, writes)
