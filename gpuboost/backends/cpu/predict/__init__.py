"""Predicting a table block by block, by a walk or with simd.py. The twin of kernels/predict.cu."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuboost.backends.arrays import ColumnTable
from gpuboost.backends.cpu.memory import CpuArrays, aligned_zeros
from gpuboost.backends.cpu.predict import shap
from gpuboost.backends.cpu.predict.blocks import Source, empty_keys, load_block, source_of, unload_block
from gpuboost.backends.cpu.predict.simd import SIMD_ROWS, sweep_trees
from gpuboost.backends.cpu.predict.top_levels import TopLevels, top_levels_of
from gpuboost.backends.cpu.predict.walks import (
    WALK_FIELDS,
    BlockScratch,
    RowBlock,
    close_totals,
    open_totals,
    walk_trees,
)
from gpuboost.backends.cpu.runtime.call_graph import CallGraph, is_recorded
from gpuboost.backends.cpu.runtime.compiler import compiled, internal
from gpuboost.backends.cpu.runtime.threads import ThreadPool, parallel_for
from gpuboost.backends.layout import Array
from gpuboost.backends.paths import Integral
from gpuboost.backends.predict import Outputs, PackedTrees, Predicting, derived

FEW_ROWS, FEW_CELLS = 32, 2**14  # a model keeps a call ready for each shape up to this
_WALKS_TOGETHER = 256  # a block of fewer rows walks several trees at once
# A tree is fetched anew for each block, so a large one needs long blocks.
_NODES_PER_ROW, _LONG_BLOCK_ROWS = 8, 3072
_KEY_BYTES = 2**22  # the most that a block's keys take, unless that leaves it under 16 rows
_WALKS_PER_CALL = 2**23  # per thread: about a tenth of a second, after which Ctrl-C is heard
_TREES_WORTH_A_SWEEP, _WALKS_WORTH_A_SWEEP = 8, 2**16


class CpuPredicting(Predicting, CpuArrays):
    def walk(self, table: Array, trees: PackedTrees, out: Outputs) -> None:
        if not isinstance(table, ColumnTable):
            return _walk(self._pool, table, trees, out)
        for rows, block in table.blocks():
            scores, leaves = out.scores[:, rows].copy(), out.leaves[:, rows].copy()
            self.walk(block, trees, out._replace(scores=scores, leaves=leaves, n_rows=len(block)))
            out.scores[:, rows], out.leaves[:, rows] = scores, leaves

    def predict(self, table: Array, trees: PackedTrees, start: Array | None = None) -> Array:
        is_few = type(table) is np.ndarray and len(table) <= FEW_ROWS and 0 < table.size <= FEW_CELLS
        if is_few and start is None and self._pool.size == 1:
            return _predict_few(table, trees)
        return super().predict(table, trees, start)

    def add_contributions(self, table: Array, trees: PackedTrees, integral: Integral, values: Array) -> None:
        shap.add_contributions(self._pool, table, trees, integral, values)


class _ReadyWalk(NamedTuple):
    """The call that walks a table of one shape. For a few rows, preparing it takes longer than making it."""

    rows: np.ndarray
    scores: np.ndarray
    play: Callable[[], None]


def _predict_few(rows: np.ndarray, trees: PackedTrees) -> np.ndarray:
    idle: dict[tuple[int, ...], _ReadyWalk] = derived(trees.roots, dict)
    ready = idle.pop(rows.shape, None) or _make_ready(rows, trees)  # no other thread can take it meanwhile
    ready.rows[...] = rows
    ready.play()
    scores, idle[rows.shape] = ready.scores.copy(), ready
    return scores


def _make_ready(example: np.ndarray, trees: PackedTrees) -> _ReadyWalk:
    rows, n_rows = np.empty(example.shape, example.dtype), len(example)
    trees = trees._replace(roots=trees.roots.copy())  # as `derived` asks
    source = source_of(rows, trees)
    out = Outputs.empty(np, n_rows, trees.n_outputs)
    graph = CallGraph(ThreadPool(1))
    scratch = _new_scratch(source, trees, out, 1, n_rows)
    graph.add(_predict_blocks, (0, n_rows, n_rows), source, trees, out, scratch, None, None)
    return _ReadyWalk(rows, out.scores, graph.player())


def _new_scratch(
    source: Source, trees: PackedTrees, out: Outputs, n_workers: int, block_rows: int
) -> BlockScratch:
    padding = 16 * (block_rows % 32 == 0)  # or a row's keys would compete for a few sets of the cache
    return BlockScratch(
        empty_keys(source, n_workers, trees.n_used_features, block_rows + padding),
        np.empty((n_workers, WALK_FIELDS, max(block_rows, _WALKS_TOGETHER)), np.uint32),
        np.empty((n_workers, len(out.scores) // trees.value_width, block_rows * trees.value_width)),
    )


def _walk(pool: ThreadPool, table: Array, trees: PackedTrees, out: Outputs) -> None:
    source, n_rows = source_of(table, trees), out.n_rows
    block_rows, tops = (1, None) if n_rows <= 1 else _plan(trees, n_rows, pool.size, table.dtype.itemsize)
    scratch, ranks = _new_scratch(source, trees, out, pool.size, block_rows), None
    if tops is not None:
        shape = (pool.size, -(-block_rows // SIMD_ROWS), len(tops.cuts) + 1, SIMD_ROWS)
        ranks = aligned_zeros(shape, np.uint8)
    step = pool.size * block_rows * max(4, _WALKS_PER_CALL // (block_rows * max(len(trees.roots), 1)))
    for first in range(0, n_rows, step):
        span = (first, min(first + step, n_rows), block_rows)
        pool.run(_predict_blocks, span, source, trees, out, scratch, tops, ranks)


def _plan(trees: PackedTrees, n_rows: int, n_threads: int, key_bytes: int) -> tuple[int, TopLevels | None]:
    """The rows in a block, and the top levels if sweeping them is quicker than walking."""
    n_trees, share = len(trees.roots), -(-n_rows // n_threads)
    n_nodes = int(trees.roots[1] - trees.roots[0]) if n_trees > 1 else len(trees.routes)
    n_runs = max(1, min(n_nodes // _NODES_PER_ROW, _LONG_BLOCK_ROWS, share // 4) // SIMD_ROWS)
    affordable_rows = max(16, _KEY_BYTES // (trees.n_used_features * key_bytes))
    block_rows = min(n_runs * SIMD_ROWS, affordable_rows, share)
    if block_rows < SIMD_ROWS // 2 or n_trees < max(_TREES_WORTH_A_SWEEP, _WALKS_WORTH_A_SWEEP / n_rows):
        return block_rows, None
    tops = derived(trees.roots, top_levels_of, trees)
    return block_rows, tops if 1.5 * len(tops.cuts) < tops.n_steps else None  # a rank costs 1.5 steps


@internal
def _predict_block(
    task: int,
    worker: int,
    span: tuple[int, int, int],
    source: Source,
    trees: PackedTrees,
    out: Outputs,
    scratch: BlockScratch,
    tops: TopLevels | None,
    ranks: Array,
) -> None:
    begin = span[0] + task * span[2]
    n_rows = min(span[2], span[1] - begin)
    keys, walks, totals = scratch.keys[worker], scratch.walks[worker], scratch.totals[worker]
    load_block(source, trees.features, begin, n_rows, keys)
    open_totals(trees, out, begin, n_rows, totals)
    block = RowBlock(begin, n_rows, keys, walks, totals)
    if tops is None:  # which its type tells, so only one branch is compiled
        walk_trees(trees, block, out)
    else:
        sweep_trees(trees, block, out, tops, ranks[worker])
    close_totals(out, trees.value_width, begin, n_rows, totals)
    unload_block(source, begin, n_rows, keys)


@compiled
def _predict_blocks(
    pool: np.ndarray,
    span: tuple[int, int, int],
    source: Source,
    trees: PackedTrees,
    out: Outputs,
    scratch: BlockScratch,
    tops: TopLevels | None,
    ranks: Array,
) -> None:
    """`span` is the first row, the row to stop at, and the rows in a block."""
    if is_recorded(pool):
        return
    n_tasks = -(-(span[1] - span[0]) // span[2])
    parallel_for(pool, n_tasks, _predict_block, (span, source, trees, out, scratch, tops, ranks))
