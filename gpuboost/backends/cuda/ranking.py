"""Launches of kernels/ranking.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.layout import Array
from gpuboost.backends.ranking import TILE_PLACES, Contest, Groups, Standings


def _for_each_row(gpu: Gpu, kernel: str, n_rows: int, *arguments: Any) -> None:
    gpu.launch(f"ranking.{kernel}", Variant(), gpu.shape_for(n_rows), *arguments, n_rows)


def rank_rows(gpu: Gpu, groups: Groups, scores: Array) -> Array:
    xp, n_rows = runtime.array_module(), len(scores)
    entries, spare = xp.empty(n_rows, np.int64), xp.empty(n_rows, np.int64)
    _for_each_row(gpu, "key_rows", n_rows, scores, entries)
    for doublings in range((groups.largest - 1).bit_length()):
        _for_each_row(gpu, "merge_runs", n_rows, groups, entries, spare, 2**doublings)
        entries, spare = spare, entries
    return entries


def pair_gradients(
    gpu: Gpu, contest: Contest, standings: Standings, scores: Array, key: int, stats: Array
) -> None:
    groups, pairs, room = contest
    n_rows, n_tiles, common = len(scores), len(groups.tiles), (groups, pairs, standings, room)
    totals = runtime.array_module().zeros(len(pairs.scales), np.int64)
    _for_each_row(gpu, "line_up", n_rows, *common, scores)
    if len(pairs.by_label):
        _for_each_row(gpu, "add_sampled_pairs", n_rows, *common, key)
    else:
        gpu.launch(
            "ranking.add_top_pairs", Variant(), gpu.shape_for(n_tiles * TILE_PLACES), *common, totals, n_tiles
        )
    _for_each_row(gpu, "store_pair_sums", n_rows, groups, pairs, room, totals, stats)


def count_wins(gpu: Gpu, groups: Groups, scores: Array) -> Array:
    out = runtime.array_module().empty(len(scores), np.float64)
    _for_each_row(gpu, "count_wins", len(scores), groups, scores, out)
    return out
