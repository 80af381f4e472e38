"""SHAP values: a block of rows tours each tree together. The twin of kernels/shap.cu, which explains it."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.blocks import passes_threshold, takes_right, used_feature
from gpuboost.backends.cpu.compiler import at, compiled, inlined, int64, internal, use_widest_vectors
from gpuboost.backends.cpu.stages import aligned_zeros
from gpuboost.backends.cpu.team import Team, parallel_for
from gpuboost.backends.packing import PackedTrees
from gpuboost.backends.paths import FOLLOWS, HAS_STRAYED, N_POINTS, STRAYS, Integral

_BLOCK_ROWS = 64
_VISITS_PER_CALL = 2**27  # of a row to a node, per thread: about a tenth of a second, so that Ctrl-C is heard
_NODE, _FEATURE = 0, 1


class _Tour(NamedTuple):
    """One worker's memory, or with a first axis each worker's. Polynomials are (N_POINTS * _BLOCK_ROWS,)."""

    current: np.ndarray  # a polynomial, and a spare one
    kept: np.ndarray  # a polynomial for each level
    gains: np.ndarray  # the same
    states: np.ndarray  # (n_levels, _BLOCK_ROWS)
    path: np.ndarray  # (n_levels, 2): the node at each level, and the feature that led to it


def add_contributions(
    team: Team, keys: np.ndarray, trees: PackedTrees, integral: Integral, sums: np.ndarray
) -> None:
    n_rows, levels, size = keys.shape[1], (team.size, integral.n_levels), N_POINTS * _BLOCK_ROWS
    tours = _Tour(
        aligned_zeros((team.size, 2, size), np.float64),
        aligned_zeros((*levels, size), np.float64),
        aligned_zeros((*levels, size), np.float64),
        aligned_zeros((*levels, _BLOCK_ROWS), np.int64),
        aligned_zeros((team.size, 8 + integral.n_levels, 2), np.int64),  # padded, so workers share no line
    )
    block_rows = min(_BLOCK_ROWS, -(-n_rows // team.size))
    n_visits = block_rows * len(trees.values) * integral.n_passes
    step = team.size * block_rows * max(1, _VISITS_PER_CALL // n_visits)
    for first in range(0, n_rows, step):
        span = (first, min(first + step, n_rows), block_rows)
        team.run(_tour_blocks, span, keys, trees, integral, sums, tours)


@inlined
def _place(point: int, row: int) -> int:
    return at(point * _BLOCK_ROWS + row)


@inlined
def _find_states(
    trees: PackedTrees, parent: int, child: int, keys: np.ndarray, earlier: np.ndarray, states: np.ndarray
) -> None:
    route = trees.routes[parent]
    is_right = child != route.left
    for i in range(len(keys) if route.feature >= 0 else 0):
        states[i] = FOLLOWS if passes_threshold(route, keys[i]) == is_right else STRAYS
    for i in range(len(keys) if route.feature < 0 else 0):
        states[i] = FOLLOWS if takes_right(route, keys[i], trees.category_bits) == is_right else STRAYS
    for i in range(len(keys)):
        states[i] = states[i] if earlier[i] == FOLLOWS else HAS_STRAYED


@inlined
def _take_edge(
    edge: np.void, points: np.ndarray, states: np.ndarray, current: np.ndarray, gains: np.ndarray
) -> None:
    share, earlier = edge["share"], edge["earlier_share"]
    both = earlier * share
    for point in range(N_POINTS):
        t = points[point]
        rest = 1.0 - t
        before, after = earlier * rest + t, both * rest + t
        if_follows, gain_if_follows = after / before, (earlier - both) / (after * before)
        if_strays, gain_if_strays = both * rest / before, -1.0 / (rest * before)
        for i in range(len(states)):
            follows, strays = states[i] == FOLLOWS, states[i] == STRAYS
            current[_place(point, i)] *= if_follows if follows else if_strays if strays else share
            gains[_place(point, i)] = gain_if_follows if follows else gain_if_strays if strays else 0.0


@inlined
def _credit(first: np.ndarray, second: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(sums)):
        total = 0.0
        for point in range(N_POINTS):
            total += first[_place(point, i)] * second[_place(point, i)]
        sums[i] += int64(np.rint(total))


@inlined
def _credit_pairs(tour: _Tour, depth: int, sums: np.ndarray, begin: int, stop: int) -> None:
    current, spare, gains, own = (
        tour.current[0],
        tour.current[1],
        tour.gains[depth],
        tour.path[depth, _FEATURE],
    )
    for point in range(N_POINTS):
        for i in range(stop - begin):
            spare[_place(point, i)] = current[_place(point, i)] * gains[_place(point, i)]
    for above in range(1, depth):
        high, low = max(own, tour.path[above, _FEATURE]), min(own, tour.path[above, _FEATURE])
        if high != low:
            _credit(spare, tour.gains[above], sums[at(high * (high + 1) // 2 + low), begin:stop])


@internal
def _tour_tree(
    trees: PackedTrees,
    integral: Integral,
    start: tuple[int, int, int],
    keys: np.ndarray,
    sums: np.ndarray,
    rows: tuple[int, int],
    tour: _Tour,
) -> None:
    """`start` is the root, the place of the wanted output in a leaf, and the first point of the pass."""
    use_widest_vectors()
    (node, k, first_point), (begin, stop) = start, rows
    n_rows, current, path, depth = stop - begin, tour.current[0], tour.path, at(0)
    path[0, _NODE] = node
    for point in range(N_POINTS):
        for i in range(n_rows):
            current[_place(point, i)] = integral.weights[first_point + point]
    while True:
        child = int64(trees.routes[at(node)].left)
        if child != node:
            kept = tour.kept[depth]
            for point in range(N_POINTS):
                for i in range(n_rows):
                    kept[_place(point, i)] = current[_place(point, i)]
        else:
            value = trees.values[at(node * trees.value_width + k)] * integral.scale
            for point in range(N_POINTS):
                for i in range(n_rows):
                    current[_place(point, i)] *= value
            while True:
                if depth == 0:
                    return
                feature = path[depth, _FEATURE]
                cell = feature * (feature + 3) // 2 if integral.has_pairs else feature
                _credit(current, tour.gains[depth], sums[at(cell), begin:stop])
                if integral.has_pairs:
                    _credit_pairs(tour, int64(depth), sums, begin, stop)
                depth -= at(1)
                child, node, kept = node + 1, path[depth, _NODE], tour.kept[depth]
                if child - 1 == trees.routes[at(node)].left:
                    break
                for point in range(N_POINTS):
                    for i in range(n_rows):
                        current[_place(point, i)] += kept[_place(point, i)]
            for point in range(N_POINTS):
                for i in range(n_rows):
                    place = _place(point, i)
                    current[place], kept[place] = kept[place], current[place]

        depth += at(1)
        edge, feature = integral.edges[at(child)], used_feature(trees.routes[at(node)])
        states, earlier = tour.states[depth, :n_rows], tour.states[at(edge.earlier_depth)]
        _find_states(trees, at(node), child, keys[feature, begin:stop], earlier, states)
        _take_edge(edge, integral.points[first_point:], states, current, tour.gains[depth])
        path[depth, _NODE], path[depth, _FEATURE], node = child, feature, child


@internal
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
    begin, output, width = span[0] + task // len(sums) * span[2], task % len(sums), trees.value_width
    rows = (begin, min(begin + span[2], span[1]))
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
            _tour_tree(trees, integral, start, keys, sums[output], rows, tour)


@compiled
def _tour_blocks(
    board: np.ndarray,
    span: tuple[int, int, int],
    keys: np.ndarray,
    trees: PackedTrees,
    integral: Integral,
    sums: np.ndarray,
    tours: _Tour,
) -> None:
    """`span` is the first row, the row to stop at, and the rows in a block."""
    n_tasks = len(sums) * -(-(span[1] - span[0]) // span[2])
    parallel_for(board, n_tasks, _tour_block, (span, keys, trees, integral, sums, tours))
