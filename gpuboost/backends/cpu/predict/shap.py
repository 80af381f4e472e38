"""SHAP values: a block of rows tours each tree together. The twin of kernels/shap.cu, which explains it."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.cpu.memory import aligned_zeros
from gpuboost.backends.cpu.predict.blocks import passes_threshold, takes_right, used_feature
from gpuboost.backends.cpu.runtime.compiler import at, inlined, int64, use_widest_vectors
from gpuboost.backends.cpu.runtime.threads import ThreadPool, parallel
from gpuboost.backends.keys import to_keys
from gpuboost.backends.layout import Array
from gpuboost.backends.paths import FOLLOWS, HAS_STRAYED, N_POINTS, STRAYS, Integral, count_cells
from gpuboost.backends.predict import PackedTrees
from gpuboost.backends.tables import kind_of

_BLOCK_ROWS, _ROWS_ONE_BY_ONE = 64, 6
_VISITS_PER_CALL = 2**27  # of a row to a node, per thread: about a tenth of a second, so that Ctrl-C is heard
_NODE, _FEATURE = 0, 1

# The first row, the number of rows, and the lanes of a polynomial: a constant, to spare copies a loop.
_Rows = tuple[int, int, int]


class _Tour(NamedTuple):
    """One worker's memory, or with a first axis each worker's. A polynomial is flat, [point][lane]."""

    current: np.ndarray  # a polynomial, and a spare one
    kept: np.ndarray  # a polynomial for each level
    gains: np.ndarray  # the same
    states: np.ndarray  # (n_levels, _BLOCK_ROWS)
    path: np.ndarray  # (n_levels, 2): the node at each level, and the feature that led to it


def add_contributions(
    pool: ThreadPool, table: Array, trees: PackedTrees, integral: Integral, values: np.ndarray
) -> None:
    keys, n_used = to_keys(to_host(kind_of(table).dense_columns(trees.features)).T), trees.n_used_features
    sums = aligned_zeros((trees.n_outputs, count_cells(n_used, integral.has_pairs), len(table)), np.int64)
    _tour_trees(pool, keys, trees, integral, sums)
    places: Any = np.ix_(*[trees.features] * (1 + integral.has_pairs))
    for output, own in enumerate(sums):
        values[:, output][:, *places] = (
            _doubled_pairs(own, n_used) if integral.has_pairs else own
        ).T * integral.unit


def _doubled_pairs(sums: np.ndarray, n_used: int) -> np.ndarray:
    """Twice the interactions, (n_used, n_used, n_rows), from a triangle whose diagonal holds SHAP values."""
    features = np.arange(n_used)
    high, low = np.maximum.outer(features, features), np.minimum.outer(features, features)
    pairs = sums.take(high * (high + 1) // 2 + low, axis=0)
    pairs[features, features] = 3 * pairs[features, features] - pairs.sum(axis=1)
    return pairs


def _tour_trees(
    pool: ThreadPool, keys: np.ndarray, trees: PackedTrees, integral: Integral, sums: np.ndarray
) -> None:
    n_rows, levels, size = keys.shape[1], (pool.size, integral.n_levels), N_POINTS * _BLOCK_ROWS
    tours = _Tour(
        aligned_zeros((pool.size, 2, size), np.float64),
        aligned_zeros((*levels, size), np.float64),
        aligned_zeros((*levels, size), np.float64),
        aligned_zeros((*levels, _BLOCK_ROWS), np.int64),
        aligned_zeros((pool.size, 8 + integral.n_levels, 2), np.int64),  # padded, so workers share no line
    )
    block_rows = min(_BLOCK_ROWS, -(-n_rows // pool.size))
    n_visits = block_rows * len(trees.values) * integral.n_passes
    step = pool.size * block_rows * max(1, _VISITS_PER_CALL // n_visits)
    for first in range(0, n_rows, step):
        span = (first, min(first + step, n_rows), block_rows)
        n_tasks = len(sums) * -(-(span[1] - span[0]) // span[2])
        pool.for_each(_tour_block, n_tasks, span, keys, trees, integral, sums, tours)


@inlined
def _find_states(
    trees: PackedTrees, route: Any, is_right: bool, keys: np.ndarray, states: np.ndarray, n_rows: int
) -> None:
    for i in range(n_rows if route.feature >= 0 else 0):
        states[i] = FOLLOWS if passes_threshold(route, keys[i]) == is_right else STRAYS
    for i in range(n_rows if route.feature < 0 else 0):
        states[i] = FOLLOWS if takes_right(route, keys[i], trees.category_bits) == is_right else STRAYS


@inlined
def _take_edge(edge: Any, points: np.ndarray, tour: _Tour, depth: int, rows: _Rows) -> None:
    _, n_rows, n_lanes = rows
    current, gains, states = tour.current[0], tour.gains[depth], tour.states[depth]
    share, earlier, earlier_states = edge.share, edge.earlier_share, tour.states[at(edge.earlier_depth)]
    for i in range(n_rows):
        states[i] = states[i] if earlier_states[i] == FOLLOWS else HAS_STRAYED
    both = earlier * share
    for point in range(N_POINTS):
        t = points[point]
        rest = 1.0 - t
        before, after = earlier * rest + t, both * rest + t
        if_follows, gain_if_follows = after / before, (earlier - both) / (after * before)
        if_strays, gain_if_strays = both * rest / before, -1.0 / (rest * before)
        own, own_gains = current[at(point * n_lanes) :], gains[at(point * n_lanes) :]
        for i in range(n_rows):
            follows, strays = states[i] == FOLLOWS, states[i] == STRAYS
            own[i] *= if_follows if follows else if_strays if strays else share
            own_gains[i] = gain_if_follows if follows else gain_if_strays if strays else 0.0


@inlined
def _credit(first: np.ndarray, second: np.ndarray, sums: np.ndarray, rows: _Rows) -> None:
    begin, n_rows, n_lanes = rows
    own = sums[at(begin) :]
    for i in range(n_rows):
        total = 0.0
        for point in range(N_POINTS):
            total += first[at(point * n_lanes + i)] * second[at(point * n_lanes + i)]
        own[i] += int64(np.rint(total))


@inlined
def _credit_edge(tour: _Tour, depth: int, has_pairs: bool, sums: np.ndarray, rows: _Rows) -> None:
    current, spare, gains, own = (
        tour.current[0],
        tour.current[1],
        tour.gains[depth],
        tour.path[depth, _FEATURE],
    )
    _credit(current, gains, sums[at(own * (own + 3) // 2 if has_pairs else own)], rows)
    if not has_pairs:
        return
    for i in range(N_POINTS * rows[2]):
        spare[i] = current[i] * gains[i]
    for above in range(1, int64(depth)):
        high, low = max(own, tour.path[above, _FEATURE]), min(own, tour.path[above, _FEATURE])
        if high != low:
            _credit(spare, tour.gains[above], sums[at(high * (high + 1) // 2 + low)], rows)


@inlined
def _tour_tree(
    trees: PackedTrees,
    integral: Integral,
    start: tuple[int, int, int],
    keys: np.ndarray,
    sums: np.ndarray,
    rows: _Rows,
    tour: _Tour,
) -> None:
    """`start` is the root, the place of the wanted output in a leaf, and the first point of the pass."""
    (node, k, first_point), (begin, n_rows, n_lanes) = start, rows
    current, path, depth, size = tour.current[0], tour.path, at(0), N_POINTS * n_lanes
    path[0, _NODE] = node
    for i in range(size):
        current[i] = integral.weights[at(first_point + i // n_lanes)]
    while True:
        child = int64(trees.routes[at(node)].left)
        if child != node:
            kept = tour.kept[depth]
            for i in range(size):
                kept[i] = current[i]
        else:
            value = trees.values[at(node * trees.value_width + k)] * integral.scale
            for i in range(size):
                current[i] *= value
            while True:
                if depth == 0:
                    return
                _credit_edge(tour, depth, integral.has_pairs, sums, rows)
                depth -= at(1)
                child, node, kept = node + 1, path[depth, _NODE], tour.kept[depth]
                if child - 1 == trees.routes[at(node)].left:
                    break
                for i in range(size):
                    current[i] += kept[i]
            for i in range(size):
                current[i], kept[i] = kept[i], current[i]

        depth += at(1)
        route = trees.routes[at(node)]
        feature = used_feature(route)
        _find_states(trees, route, child != route.left, keys[feature, begin:], tour.states[depth], n_rows)
        _take_edge(integral.edges[at(child)], integral.points[first_point:], tour, depth, rows)
        path[depth, _NODE], path[depth, _FEATURE], node = child, feature, child


@parallel
def _tour_block(
    task: int,
    worker: int,
    span: tuple[int, int, int],
    keys: np.ndarray,
    trees: PackedTrees,
    integral: Integral,
    sums: np.ndarray,
    tours: _Tour,
) -> None:
    """`span` is the first row, the row to stop at, and the rows in a block."""
    use_widest_vectors()
    begin, output, width = span[0] + task // len(sums) * span[2], task % len(sums), trees.value_width
    n_rows = min(span[2], span[1] - begin)
    tour = _Tour(
        tours.current[worker],
        tours.kept[worker],
        tours.gains[worker],
        tours.states[worker],
        tours.path[worker],
    )
    for tree in range(output // width, len(trees.roots), len(sums) // width):
        for first_point in range(0, len(integral.points), N_POINTS):
            start = (int64(trees.roots[tree]), output % width, first_point)
            if n_rows > _ROWS_ONE_BY_ONE:
                _tour_tree(
                    trees, integral, start, keys, sums[output], (begin, n_rows, int64(_BLOCK_ROWS)), tour
                )
            else:
                for row in range(begin, begin + n_rows):
                    _tour_tree(trees, integral, start, keys, sums[output], (row, int64(1), int64(1)), tour)
