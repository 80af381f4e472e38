"""From a feature's histogram to its running gradients, followed by its running hessians.

Each function leaves the histogram all zero.
"""

import numpy as np

from gpuboost.backends.cpu.hist.accumulate import LANES, unpack, unpack_lanes
from gpuboost.backends.cpu.runtime.compiler import at, inlined, int64, uint64
from gpuboost.backends.cpu.runtime.vectors import (
    Memory,
    Value,
    Variable,
    find_occupied,
    in_vectors,
    loop,
    lowest_bit,
)


def _run_on(own: Value, before: Variable) -> Value:
    """The running sums of a vector's lanes, on top of those `before` it."""
    for step in (1, 2, 4):
        own += own.like(0).pick(range(LANES - step, 2 * LANES - step), own)
    running = before.value + own
    before.value += own.pick([LANES - 1] * LANES)
    return running


@in_vectors
def _sum_wide_vectors(cells: Memory, gradients: Memory, hessians: Memory) -> None:
    totals = [Variable(cells.zeros(LANES)) for _ in range(2)]
    for first in loop(gradients.size & -LANES, LANES):
        pairs = cells.load(first * 2, 2 * LANES)
        cells.store(first * 2, pairs.like(0))
        for stat, sums in enumerate([gradients, hessians]):
            sums.store(first, _run_on(pairs.pick(range(stat, 2 * LANES, 2)), totals[stat]))


@inlined
def of_wide(cells: np.ndarray, sums: np.ndarray) -> None:
    n_cells = len(sums) // 2
    _sum_wide_vectors(cells, sums[:n_cells], sums[n_cells:])
    for cell in range(n_cells & -LANES, n_cells):
        for stat in range(2):
            place = stat * n_cells + cell
            sums[at(place)] = cells[at(cell), stat] + (sums[at(place - 1)] if cell else 0)
            cells[at(cell), stat] = 0


@in_vectors
def _sum_narrow_vectors(cells: Memory, gradients: Memory, hessians: Memory) -> Value:
    total = Variable(cells.zeros(LANES))
    for first in loop(gradients.size & -LANES, LANES):
        stats = unpack_lanes(_run_on(cells.load(first, LANES), total))
        cells.store(first, cells.zeros(LANES))
        gradients.store(first, stats[0])
        hessians.store(first, stats[1])
    return total.value[0]


@inlined
def of_narrow(cells: np.ndarray, sums: np.ndarray) -> None:
    n_cells = len(sums) // 2
    running = _sum_narrow_vectors(cells, sums[:n_cells], sums[n_cells:])
    for cell in range(n_cells & -LANES, n_cells):
        running += cells[at(cell)]
        (sums[at(cell)], sums[at(n_cells + cell)]), cells[at(cell)] = unpack(running), 0


@inlined
def of_occupied(cells: np.ndarray, sums: np.ndarray, bins: np.ndarray) -> int:
    """As `of_narrow`, but only of the cells that hold something and the last two. Returns their number.

    No other can be the lowest bin of a best split. `bins` is filled with those that were taken.
    """
    last, n_taken, running = len(sums) // 2 - 2, 0, 0
    ends = cells[at(last)], cells[at(last + 1)]
    cells[at(last)] = cells[at(last + 1)] = 0
    for first in range(0, last, 64):
        bits = uint64(find_occupied(cells, first))
        while bits:
            cell = at(first + lowest_bit(bits))
            running += cells[cell]
            sums[at(n_taken)], bins[at(n_taken)], cells[cell] = running, int64(cell), 0
            n_taken, bits = n_taken + 1, bits & (bits - uint64(1))
    sums[at(n_taken)], sums[at(n_taken + 1)] = running + ends[0], running + ends[0] + ends[1]
    bins[at(n_taken)] = last
    for cell in range(n_taken + 2):
        sums[at(cell)], sums[at(n_taken + 2 + cell)] = unpack(sums[at(cell)])
    return n_taken + 2
