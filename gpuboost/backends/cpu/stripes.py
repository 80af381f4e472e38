"""Predicting many rows by trying every split of a crown on all of them, a vector of bytes at a time.

That is far more comparisons than a walk makes, but none needs a load that depends on another.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.blocks import Source, load_block, unload_block
from gpuboost.backends.cpu.compiler import at, compiled, element_pointer, internal
from gpuboost.backends.cpu.crowns import (
    LABEL,
    LADDER,
    LOWEST_RANK,
    RANK,
    RIGHT_LABEL,
    RUNGS,
    RUNGS_PER_FLIGHT,
    Crowns,
)
from gpuboost.backends.cpu.team import parallel_for
from gpuboost.backends.cpu.vectors import load_vector, splat
from gpuboost.backends.cpu.walks import (
    NODES,
    ROWS,
    Scratch,
    close_totals,
    descend,
    fetch_tree,
    open_totals,
    take_leaves,
)
from gpuboost.backends.packing import Outputs, PackedTrees

_VECTOR_BYTES = 64
_BYTES = ir.VectorType(cgutils.int8_t, _VECTOR_BYTES)
STRIPE_ROWS = 4 * _VECTOR_BYTES  # their labels stay in registers


@intrinsic
def _count_passed(_: Any, rungs: Any, first: Any, key: Any) -> Any:
    """How many of a flight of rungs are at most `key`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        keys = splat(builder, arguments[2], RUNGS_PER_FLIGHT)
        flight = load_vector(builder, element_pointer(context, builder, rungs, *arguments[:2]), keys.type)
        is_passed = builder.bitcast(builder.icmp_signed("<=", flight, keys), ir.IntType(RUNGS_PER_FLIGHT))
        return builder.ctpop(builder.zext(is_passed, ir.IntType(64)))

    return types.int64(rungs, types.int64, rungs.dtype), generate


def _take_fork(builder: Any, fork: Any, ranks: Any, states: list[Any]) -> None:
    """Move on the rows whose label is that of the fork's first node. Each of `states` holds some labels."""
    index = cgutils.intp_t

    def field(split: int, name: int) -> Any:
        return builder.load(builder.gep(fork, [index(4 * split + name)]))

    def in_each_byte(split: int, name: int) -> Any:
        return builder.bitcast(splat(builder, field(split, name), _VECTOR_BYTES // 4), _BYTES)

    label, right_labels = in_each_byte(0, LABEL), [in_each_byte(split, RIGHT_LABEL) for split in range(3)]
    limits = [in_each_byte(split, RANK) for split in range(3)]
    offsets = [
        builder.mul(builder.zext(field(split, LADDER), index), index(STRIPE_ROWS)) for split in range(3)
    ]
    for part, state in enumerate(states):
        pointers = (
            builder.gep(ranks, [builder.add(offset, index(part * _VECTOR_BYTES))]) for offset in offsets
        )
        turns = [
            builder.icmp_signed(">", load_vector(builder, pointer, _BYTES), limit)
            for pointer, limit in zip(pointers, limits, strict=True)
        ]
        by_left = builder.select(turns[1], right_labels[1], label)
        by_right = builder.select(turns[2], right_labels[2], right_labels[0])
        before, after = builder.load(state), builder.select(turns[0], by_right, by_left)
        builder.store(builder.select(builder.icmp_signed("==", before, label), after, before), state)


@intrinsic
def _sweep_stripe(_: Any, forks: Any, ranks: Any, labels: Any) -> Any:
    """Fill `labels` with where one crown's `forks` take the rows of `ranks`, (n_ladders, STRIPE_ROWS)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table, all_ranks, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        states = [
            cgutils.alloca_once_value(builder, _BYTES(None)) for _ in range(STRIPE_ROWS // _VECTOR_BYTES)
        ]
        with cgutils.for_range(builder, builder.extract_value(table.shape, 0)) as loop:
            fork = builder.gep(table.data, [builder.mul(loop.index, cgutils.intp_t(3 * 4))])
            _take_fork(builder, fork, all_ranks.data, states)
        for part, state in enumerate(states):
            target = builder.gep(
                builder.bitcast(out.data, state.type), [cgutils.intp_t(part)], source_etype=_BYTES
            )
            builder.store(builder.load(state), target, align=1)

    return types.void(forks, ranks, labels), generate


@internal
def _rank_stripe(crowns: Crowns, keys: np.ndarray, first: int, n_rows: int, ranks: np.ndarray) -> None:
    missing = np.iinfo(keys.dtype).max
    for ladder in range(len(crowns.rungs)):
        rungs, column = crowns.rungs[ladder], keys[at(crowns.features[ladder])]
        stand_in = crowns.missing_keys[ladder]
        for i in range(n_rows):
            key = column[at(first + i)]
            key = stand_in if key == missing else key
            flight = RUNGS_PER_FLIGHT * _count_passed(rungs, RUNGS, key)
            ranks[ladder, i] = LOWEST_RANK + flight + _count_passed(rungs, flight, key)


@internal
def _sweep_block(
    task: int,
    worker: int,
    span: tuple[int, int, int],
    source: Source,
    trees: PackedTrees,
    out: Outputs,
    scratch: Scratch,
    crowns: Crowns,
    stripes: np.ndarray,
) -> None:
    begin = span[0] + task * span[2]
    n_rows = min(span[2], span[1] - begin)
    keys, walks, totals = scratch.keys[worker], scratch.walks[worker], scratch.totals[worker]
    nodes = walks[NODES, :n_rows]
    load_block(source, trees.features, begin, n_rows, keys)
    open_totals(trees, out, begin, n_rows, totals)
    for first in range(0, n_rows, STRIPE_ROWS):
        _rank_stripe(
            crowns, keys, first, min(STRIPE_ROWS, n_rows - first), stripes[worker, first // STRIPE_ROWS]
        )
    for i in range(n_rows):
        walks[ROWS, i] = i

    labels = stripes[worker, 0, len(crowns.rungs)]
    for tree in range(len(trees.roots)):
        forks = crowns.forks[crowns.fork_starts[tree] : crowns.fork_starts[tree + 1]]
        ends, depth = crowns.ends[tree], crowns.depths_below[tree]
        is_plain = depth == 0 and trees.value_width == 1 and len(out.leaves) == 0
        for first in range(0, n_rows, STRIPE_ROWS):
            _sweep_stripe(forks, stripes[worker, first // STRIPE_ROWS], labels)
            if is_plain:
                part = totals[tree % len(totals), first:]
                for i in range(min(STRIPE_ROWS, n_rows - first)):
                    part[i] += trees.values[ends[labels[i]]]
            else:
                for i in range(min(STRIPE_ROWS, n_rows - first)):
                    nodes[at(first + i)] = ends[labels[i]]
        if not is_plain:
            fetch_tree(trees, tree, trees.routes, 1, n_rows)
            descend(trees, keys, walks, n_rows, depth)
            fetch_tree(trees, tree, trees.values, trees.value_width, n_rows)
            take_leaves(trees, tree, nodes, out, begin, totals)
    close_totals(out, trees.value_width, begin, n_rows, totals)
    unload_block(source, begin, n_rows, keys)


@compiled
def sweep_blocks(
    board: np.ndarray,
    span: tuple[int, int, int],
    source: Source,
    trees: PackedTrees,
    out: Outputs,
    scratch: Scratch,
    crowns: Crowns,
    stripes: np.ndarray,
) -> None:
    """`stripes` is uint8 room for ranks and labels: (n_workers, in a block, n_ladders + 1, STRIPE_ROWS)."""
    n_tasks = -(-(span[1] - span[0]) // span[2])
    parallel_for(board, n_tasks, _sweep_block, (span, source, trees, out, scratch, crowns, stripes))
