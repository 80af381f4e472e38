"""Which rows and features a tree sees. The twin of kernels/sampling.cu and kernels/random.cuh."""

import numpy as np

from gpuboost.backends.cpu.keys import narrow_down
from gpuboost.backends.cpu.runtime.call_graph import is_recorded
from gpuboost.backends.cpu.runtime.compiler import at, atomic_add, compiled, inlined, int64, internal, uint64
from gpuboost.backends.cpu.runtime.threads import parallel, parallel_for
from gpuboost.backends.layout import EVERY_ROW, NONZERO_ROWS, GrowParams

_ROW_STREAM, _TREE_STREAM, _LEVEL_STREAM, _NODE_STREAM = 2, 3, 4, 5  # 0 and 1 lead to a node's children
_TIE_STREAM = 6
_SHUFFLE_ROUNDS = 8


@inlined
def mix(key: int, counter: int) -> int:
    """Output `counter` of the SplitMix64 generator seeded with `key`."""
    z = uint64(key) + uint64(counter + 1) * uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z ^ (z >> uint64(31))


@inlined
def below(random: int, limit: int) -> int:
    return int64(((random >> uint64(32)) * uint64(limit)) >> uint64(32))


@internal
def _draw(place: int, n: int, n_drawn: int, key: int) -> int:
    """Where item `place` of `n` lands in a keyed shuffle, if that is among the first `n_drawn`; else -1.

    Swap-or-not shuffling needs no table, so each feature can be asked about on its own.
    """
    if place < 0 or n_drawn == n:
        return place
    for turn in range(_SHUFFLE_ROUNDS):
        random = mix(key, turn)
        partner = below(random, n) - place
        partner += n if partner < 0 else 0
        if mix(random, max(place, partner)) & uint64(1):
            place = partner
    place = (place + below(mix(key, _SHUFFLE_ROUNDS), n)) % n
    return place if place < n_drawn else -1


@inlined
def place_in_tree(feature: int, n_features: int, tree_key: int, params: GrowParams) -> int:
    """The feature's place among those that the tree may use, or -1."""
    return _draw(feature, n_features, params.features_per_tree, mix(tree_key, _TREE_STREAM))


@inlined
def node_may_use(place: int, depth: int, tree_key: int, node_key: int, params: GrowParams) -> bool:
    """Whether the feature at `place` in the tree's sample is also in the level's and in the node's."""
    level_key = mix(mix(tree_key, _LEVEL_STREAM), depth)
    place = _draw(place, params.features_per_tree, params.features_per_level, level_key)
    return _draw(place, params.features_per_level, params.features_per_node, mix(node_key, _NODE_STREAM)) >= 0


@inlined
def priority_of(feature: int, node_key: int, params: GrowParams) -> int:
    """With the lowest feature winning ties, a column of noise can take half the splits of a deep tree."""
    return int64(mix(mix(node_key, _TIE_STREAM), feature) >> uint64(32)) if params.is_cart else feature


@inlined
def first_draw(node_key: int, modulus: int) -> tuple[int, int]:
    """A start and a stride. Modulo a prime, they visit every feature, and any two draws are independent."""
    random = mix(node_key, _NODE_STREAM)
    return below(random, modulus), 1 + below(random << uint64(32), modulus - 1)


@parallel
def count_draws(
    tree: int,
    worker: int,
    keys: np.ndarray,
    n_draws: int,
    ends: np.ndarray,
    counts: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """`scratch` is (n_workers, 2, draws at a time) int64."""
    key, n_rows, block = mix(keys[tree], _ROW_STREAM), counts.shape[1], scratch.shape[2]
    total = ends[len(ends) - 1] if len(ends) else n_rows
    for first in range(0, n_draws, block):
        points, rows = scratch[worker, 0, : min(block, n_draws - first)], scratch[worker, 1]
        for i in range(len(points)):
            fraction = int64(mix(key, first + i) >> uint64(11)) * 2.0**-53
            point = min(int64(fraction * total), total - 1)
            points[i], rows[i] = point + 1, 0 if len(ends) else point
        narrow_down(ends, points, rows, len(ends), 1)
        for i in range(len(points)):
            counts[tree, at(rows[i])] += 1


@inlined
def is_sampled(tree_key: int, first_row: int, row: int, stats: np.ndarray, threshold: int) -> bool:
    if threshold == NONZERO_ROWS:
        return (stats[at(row), 0] != 0) | (stats[at(row), 1] != 0)
    return int64(mix(mix(tree_key, _ROW_STREAM), first_row + row) >> uint64(32)) < threshold


@internal
def _sample_chunk(
    task: int,
    worker: int,
    trees: np.ndarray,
    stats: np.ndarray,
    lists: np.ndarray,
    n_sampled: np.ndarray,
    first_row: int,
    threshold: int,
    buffers: np.ndarray,
) -> None:
    slot, chunk = task % len(trees), buffers.shape[1]
    begin = task // len(trees) * chunk
    end = min(begin + chunk, lists.shape[1])
    if threshold == EVERY_ROW:
        for row in range(begin, end):
            lists[slot, at(row)] = row
        atomic_add(n_sampled, slot, end - begin)
        return
    tree_key, of_tree, n_kept = trees[slot].key, stats[slot], 0
    for row in range(begin, end):
        buffers[worker, at(n_kept)] = row
        n_kept += is_sampled(tree_key, first_row, row, of_tree, threshold)
    first = atomic_add(n_sampled, slot, n_kept)
    for i in range(n_kept):
        lists[slot, at(first + i)] = buffers[worker, at(i)]


@compiled
def sample_rows(
    pool: np.ndarray,
    trees: np.ndarray,
    stats: np.ndarray,
    lists: np.ndarray,
    n_sampled: np.ndarray,
    first_row: int,
    threshold: int,
    buffers: np.ndarray,
) -> None:
    """Fill the start of each tree's row of `lists`, and count the entries in `n_sampled`."""
    if is_recorded(pool):
        return
    n_tasks = len(trees) * -(-lists.shape[1] // buffers.shape[1])
    parallel_for(
        pool, n_tasks, _sample_chunk, (trees, stats, lists, n_sampled, first_row, threshold, buffers)
    )
