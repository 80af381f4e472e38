"""Predicting many rows by trying every split of a crown on all of them, a vector of bytes at a time.

That is far more comparisons than a walk makes, but none needs a load that depends on another.
"""

import numpy as np

from gpuboost.backends.cpu.compiler import at, inlined, internal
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
from gpuboost.backends.cpu.vectors import Memory, Value, Variable, in_vectors, loop
from gpuboost.backends.cpu.walks import NODES, ROWS, RowBlock, descend, fetch_tree, take_leaves
from gpuboost.backends.packing import Outputs, PackedTrees

_VECTOR_BYTES = 64
STRIPE_ROWS = 4 * _VECTOR_BYTES  # their labels stay in registers


@in_vectors
def _count_passed(rungs: Memory, first: Value, key: Value) -> Value:
    """How many of a flight of rungs are at most `key`."""
    return ((rungs.load(first, RUNGS_PER_FLIGHT) > key).as_mask() ^ (2**RUNGS_PER_FLIGHT - 1)).count_ones()


@in_vectors
def _sweep_stripe(forks: Memory, ranks: Memory, labels: Memory) -> None:
    """Fill `labels` with where one crown's `forks` take the rows of `ranks`, (n_ladders, STRIPE_ROWS)."""

    def in_each_byte(index: Value) -> Value:
        return forks.load(index, 1).pick([0] * (_VECTOR_BYTES // 4)).as_bytes()

    states = {first: Variable(labels.zeros(_VECTOR_BYTES)) for first in range(0, STRIPE_ROWS, _VECTOR_BYTES)}
    for fork in loop(forks.size, 3 * 4):
        splits = [fork + 4 * split for split in range(3)]
        label, right_labels = (
            in_each_byte(fork + LABEL),
            [in_each_byte(split + RIGHT_LABEL) for split in splits],
        )
        tests = [(forks[split + LADDER] * STRIPE_ROWS, in_each_byte(split + RANK)) for split in splits]
        for first, state in states.items():
            turns = [ranks.load(ladder + first, _VECTOR_BYTES) > limit for ladder, limit in tests]
            by_left, by_right = (
                turns[1].choose(right_labels[1], label),
                turns[2].choose(right_labels[2], right_labels[0]),
            )
            state.value = state.value.equals(label).choose(turns[0].choose(by_right, by_left), state.value)
    for first, state in states.items():
        labels.store(first, state.value)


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


@inlined
def sweep_trees(
    trees: PackedTrees, block: RowBlock, out: Outputs, crowns: Crowns, stripes: np.ndarray
) -> None:
    """`stripes` is uint8 room for ranks and labels: (in a block, n_ladders + 1, STRIPE_ROWS)."""
    begin, n_rows, keys, walks, totals = block
    nodes = walks[NODES, :n_rows]
    for first in range(0, n_rows, STRIPE_ROWS):
        _rank_stripe(crowns, keys, first, min(STRIPE_ROWS, n_rows - first), stripes[first // STRIPE_ROWS])
    for i in range(n_rows):
        walks[ROWS, i] = i

    labels = stripes[0, len(crowns.rungs)]
    for tree in range(len(trees.roots)):
        forks = crowns.forks[crowns.fork_starts[tree] : crowns.fork_starts[tree + 1]]
        ends, values, depth = crowns.ends[tree], crowns.values[tree], crowns.depths_below[tree]
        is_plain = depth == 0 and trees.value_width == 1 and len(out.leaves) == 0
        for first in range(0, n_rows, STRIPE_ROWS):
            _sweep_stripe(forks, stripes[first // STRIPE_ROWS], labels)
            if is_plain:
                part = totals[tree % len(totals), first:]
                for i in range(min(STRIPE_ROWS, n_rows - first)):
                    part[i] += values[labels[i]]
            else:
                for i in range(min(STRIPE_ROWS, n_rows - first)):
                    nodes[at(first + i)] = ends[labels[i]]
        if not is_plain:
            fetch_tree(trees, tree, trees.routes, 1, n_rows)
            descend(trees, keys, walks, n_rows, depth)
            fetch_tree(trees, tree, trees.values, trees.value_width, n_rows)
            take_leaves(trees, tree, nodes, out, begin, totals)
