"""Adding a round's trees to the scores of binned rows. The twin of kernels/scores.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.runtime.call_graph import is_recorded
from gpuboost.backends.cpu.runtime.compiler import at, compiled, inlined, int64, internal, uint64
from gpuboost.backends.cpu.runtime.threads import parallel_for
from gpuboost.backends.cpu.runtime.vectors import Memory, Value, Variable, in_vectors, loop
from gpuboost.backends.layout import TreeBuffer, record

BLOCK_ROWS, _LANES = 256, 64
_TASK_ROWS = 4 * BLOCK_ROWS
_TOP_SPLITS = 63  # trying a further level's splits on all rows would take longer than a step down
_FEATURE, _FIRST_RIGHT, _SPAN, _LABEL = range(4)

# The top of a tree. A row starts with label 0; going left it keeps its label, and split `k` gives it `k + 1`.
TOP = record(
    splits=("i4", (4 * _TOP_SPLITS,)),
    ends=("i8", (_TOP_SPLITS + 1,)),  # the node of each label
    values=("f8", (_TOP_SPLITS + 1,)),
    n_splits="i8",
    depth_below="i8",
)


@inlined
def goes_right(key: int, first_right: int, span: int) -> bool:
    return uint64(int64(key) - int64(first_right)) < uint64(span)


@inlined
def is_in_set(bin_: int, words: np.ndarray) -> int:
    return int64(words[at(bin_ >> 5)]) >> (bin_ & 31) & 1


@inlined
def child_of(node: int, bin_: int, buffer: TreeBuffer) -> int:
    route = buffer.routes[at(node)]
    if (route.first_right == 0) & (route.span > 0):
        return route.left + is_in_set(bin_, buffer.sets[at(node)])
    return route.left + goes_right(bin_, route.first_right, route.span)


@inlined
def _find_top(buffer: TreeBuffer, tree: Any, top: Any) -> None:
    """Take splits by threshold, level by level."""
    top.ends[0], top.n_splits, top.depth_below = tree.root, 0, 0
    for depth in range(tree.depth):
        for label in range(top.n_splits + 1):
            route, k = buffer.routes[top.ends[label]], top.n_splits
            if route.span and route.first_right and k < _TOP_SPLITS:
                top.splits[4 * k + _FEATURE], top.splits[4 * k + _LABEL] = route.feature, label
                top.splits[4 * k + _FIRST_RIGHT], top.splits[4 * k + _SPAN] = route.first_right, route.span
                top.ends[label], top.ends[k + 1], top.n_splits = route.left, route.left + 1, k + 1
            elif route.span:
                top.depth_below = max(top.depth_below, tree.depth - depth)
    for label in range(top.n_splits + 1):
        top.values[label] = buffer.nodes[top.ends[label]].value


@in_vectors
def _label_rows(splits: Memory, n_splits: Value, columns: Memory, begin: Value, labels: Memory) -> None:
    """Try each split on a whole block of rows, whose labels stay in vector registers."""
    states = {first: Variable(columns.zeros(_LANES)) for first in range(0, BLOCK_ROWS, _LANES)}
    for split in loop(n_splits):
        feature, first_right, span, label = (splits[split * 4 + field] for field in range(4))
        for first, state in states.items():
            bins = columns.load(feature * columns.shape[1] + begin + first, _LANES)
            moves = (bins - first_right).is_below(span) & state.value.equals(label)
            state.value = moves.choose(bins.like(split + 1), state.value)
    for first, state in states.items():
        labels.store(first, state.value.widened(32))


@inlined
def _walk(buffer: TreeBuffer, depth: int, columns: np.ndarray, begin: int, nodes: np.ndarray) -> None:
    """Take the `nodes` of the rows from `begin` on to their leaves.

    All rows take a step together, so that none waits for its own last load. A leaf leads to itself.
    """
    routes, sets = buffer.routes, buffer.sets
    for _ in range(depth):
        for i in range(0 if buffer.set_words else len(nodes)):
            route = routes[nodes[i]]
            bin_ = columns[at(route.feature), at(begin + i)]
            nodes[i] = route.left + goes_right(bin_, route.first_right, route.span)
        for i in range(len(nodes) if buffer.set_words else 0):
            route = routes[nodes[i]]
            bin_ = int64(columns[at(route.feature), at(begin + i)])
            # Both tests are made, as no branch could foresee which applies. A span holds any bin of a set.
            is_set = (route.first_right == 0) & (route.span > 0)
            is_right = is_in_set(bin_ * is_set, sets[nodes[i]]) | (not is_set)
            nodes[i] = route.left + (is_right & goes_right(bin_, route.first_right, route.span))


@internal
def _update_rows(
    task: int,
    worker: int,
    columns: np.ndarray,
    scores: np.ndarray,
    buffer: TreeBuffer,
    tops: np.ndarray,
    scratch: np.ndarray,
) -> None:
    n_rows = scores.shape[1]
    for begin in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, n_rows), BLOCK_ROWS):
        first = max(min(begin, n_rows - BLOCK_ROWS), 0)  # of a whole block, if the table has one
        labels = scratch[worker, begin - first : n_rows - first]
        for output in range(buffer.n_outputs):
            top, tree, own = tops[output], buffer.trees[output], scores[output, begin:]
            if n_rows < BLOCK_ROWS:
                for i in range(len(labels)):
                    labels[i] = tree.root
            else:
                _label_rows(top.splits[:], top.n_splits, columns, first, scratch[worker])
                if top.depth_below == 0:
                    for i in range(len(labels)):
                        own[i] += top.values[labels[i]]
                    continue
                for i in range(len(labels)):
                    labels[i] = top.ends[labels[i]]
            _walk(buffer, tree.depth if n_rows < BLOCK_ROWS else top.depth_below, columns, begin, labels)
            for i in range(len(labels)):
                own[i] += buffer.nodes[labels[i]].value


@compiled
def update_scores(
    pool: np.ndarray,
    columns: np.ndarray,
    scores: np.ndarray,
    buffer: TreeBuffer,
    tops: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """`tops` is room for a TOP for each output, and `scratch` is (n_workers, BLOCK_ROWS) uint32."""
    if is_recorded(pool):
        return
    for output in range(buffer.n_outputs):
        _find_top(buffer, buffer.trees[output], tops[output])
    n_tasks = -(-scores.shape[1] // _TASK_ROWS)
    parallel_for(pool, n_tasks, _update_rows, (columns, scores, buffer, tops, scratch))
