"""The SIMD predictor: every split of a tree's top levels is tried on all rows, a vector of bytes at a time.

That is far more comparisons than a walk makes, but none needs a load that depends on another.
"""

import numpy as np

from gpuboost.backends.cpu.predict.top_levels import (
    CUTS,
    CUTS_PER_VECTOR,
    GROUP,
    LABEL,
    LOWEST_RANK,
    RANK,
    RIGHT_LABEL,
    TopLevels,
)
from gpuboost.backends.cpu.predict.walks import NODES, ROWS, RowBlock, descend, fetch_tree, take_leaves
from gpuboost.backends.cpu.runtime.compiler import at, inlined, internal
from gpuboost.backends.cpu.runtime.vectors import Memory, Value, Variable, in_vectors, loop
from gpuboost.backends.predict import Outputs, PackedTrees

_VECTOR_BYTES = 64
SIMD_ROWS = 4 * _VECTOR_BYTES  # their labels stay in registers


@in_vectors
def _count_passed(cuts: Memory, first: Value, key: Value) -> Value:
    """How many of a vector of cuts are at most `key`."""
    return ((cuts.load(first, CUTS_PER_VECTOR) > key).as_mask() ^ (2**CUTS_PER_VECTOR - 1)).count_ones()


@in_vectors
def _label_rows(forks: Memory, ranks: Memory, labels: Memory) -> None:
    """Fill `labels` with where one tree's `forks` take the rows of `ranks`, (n_groups, SIMD_ROWS)."""

    def in_each_byte(index: Value) -> Value:
        return forks.load(index, 1).pick([0] * (_VECTOR_BYTES // 4)).as_bytes()

    states = {first: Variable(labels.zeros(_VECTOR_BYTES)) for first in range(0, SIMD_ROWS, _VECTOR_BYTES)}
    for fork in loop(forks.size, 3 * 4):
        splits = [fork + 4 * split for split in range(3)]
        label = in_each_byte(fork + LABEL)
        right_labels = [in_each_byte(split + RIGHT_LABEL) for split in splits]
        tests = [(forks[split + GROUP] * SIMD_ROWS, in_each_byte(split + RANK)) for split in splits]
        for first, state in states.items():
            turns = [ranks.load(group + first, _VECTOR_BYTES) > limit for group, limit in tests]
            by_left = turns[1].choose(right_labels[1], label)
            by_right = turns[2].choose(right_labels[2], right_labels[0])
            state.value = state.value.equals(label).choose(turns[0].choose(by_right, by_left), state.value)
    for first, state in states.items():
        labels.store(first, state.value)


@internal
def _rank_rows(tops: TopLevels, keys: np.ndarray, first: int, n_rows: int, ranks: np.ndarray) -> None:
    missing = np.iinfo(keys.dtype).max
    for group in range(len(tops.cuts)):
        cuts, column = tops.cuts[group], keys[at(tops.features[group])]
        stand_in = tops.missing_keys[group]
        for i in range(n_rows):
            key = column[at(first + i)]
            key = stand_in if key == missing else key
            vector = CUTS_PER_VECTOR * _count_passed(cuts, CUTS, key)
            ranks[group, i] = LOWEST_RANK + vector + _count_passed(cuts, vector, key)


@inlined
def sweep_trees(
    trees: PackedTrees, block: RowBlock, out: Outputs, tops: TopLevels, ranks: np.ndarray
) -> None:
    """`ranks` is uint8, with a last row for labels: (in a block, n_groups + 1, SIMD_ROWS)."""
    begin, n_rows, keys, walks, totals = block
    nodes = walks[NODES, :n_rows]
    for first in range(0, n_rows, SIMD_ROWS):
        _rank_rows(tops, keys, first, min(SIMD_ROWS, n_rows - first), ranks[first // SIMD_ROWS])
    for i in range(n_rows):
        walks[ROWS, i] = i

    labels = ranks[0, len(tops.cuts)]
    for tree in range(len(trees.roots)):
        forks = tops.forks[tops.fork_starts[tree] : tops.fork_starts[tree + 1]]
        ends, values, depth = tops.ends[tree], tops.values[tree], tops.depths_below[tree]
        is_plain = depth == 0 and trees.value_width == 1 and len(out.leaves) == 0
        for first in range(0, n_rows, SIMD_ROWS):
            _label_rows(forks, ranks[first // SIMD_ROWS], labels)
            if is_plain:
                part = totals[tree % len(totals), first:]
                for i in range(min(SIMD_ROWS, n_rows - first)):
                    part[i] += values[labels[i]]
            else:
                for i in range(min(SIMD_ROWS, n_rows - first)):
                    nodes[at(first + i)] = ends[labels[i]]
        if not is_plain:
            fetch_tree(trees, tree, trees.routes, 1, n_rows)
            descend(trees, keys, walks, n_rows, depth)
            fetch_tree(trees, tree, trees.values, trees.value_width, n_rows)
            take_leaves(trees, tree, nodes, out, begin, totals)
