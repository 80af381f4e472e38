"""From a feature's histogram to its running gradients, followed by its running hessians.

Each function leaves the histogram all zero.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuboost.backends.cpu.accumulate import unpack
from gpuboost.backends.cpu.compiler import at, element_pointer, inlined, int64, uint64
from gpuboost.backends.cpu.vectors import load_vector

_WORD = ir.IntType(64)


@inlined
def of_wide(cells: np.ndarray, sums: np.ndarray) -> None:
    n_cells, flat = len(sums) // 2, cells.flat
    gradient = hessian = 0
    for cell in range(n_cells):
        gradient += flat[at(2 * cell)]
        hessian += flat[at(2 * cell + 1)]
        sums[at(cell)], sums[at(n_cells + cell)] = gradient, hessian
    for i in range(len(sums)):
        flat[i] = 0


@inlined
def _unpack_all(sums: np.ndarray) -> None:
    n_cells = len(sums) // 2
    for cell in range(n_cells):
        sums[at(cell)], sums[at(n_cells + cell)] = unpack(sums[at(cell)])


@inlined
def of_narrow(cells: np.ndarray, sums: np.ndarray) -> None:
    running = 0
    for cell in range(len(sums) // 2):
        running += cells[at(cell)]
        sums[at(cell)], cells[at(cell)] = running, 0
    _unpack_all(sums)


@intrinsic
def _find_occupied(_: Any, cells: Any, first: Any) -> Any:
    """A bit for each of 64 cells, set unless it is zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = load_vector(
            builder, element_pointer(context, builder, cells, *arguments), ir.VectorType(_WORD, 64)
        )
        return builder.bitcast(builder.icmp_signed("!=", values, values.type(None)), _WORD)

    return types.uint64(cells, types.int64), generate


@intrinsic
def _lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(bits), lambda _, builder, __, arguments: builder.cttz(arguments[0], ir.IntType(1)(1))


@inlined
def of_occupied(cells: np.ndarray, sums: np.ndarray, bins: np.ndarray) -> int:
    """As `of_narrow`, but only of the cells that hold something and the last two. Returns their number.

    No other can be the lowest bin of a best split. `bins` is filled with those that were taken.
    """
    last, n_taken, running = len(sums) // 2 - 2, 0, 0
    ends = cells[at(last)], cells[at(last + 1)]
    cells[at(last)] = cells[at(last + 1)] = 0
    for first in range(0, last, 64):
        bits = _find_occupied(cells, first)
        while bits:
            cell = at(first + _lowest_bit(bits))
            running += cells[cell]
            sums[at(n_taken)], bins[at(n_taken)], cells[cell] = running, int64(cell), 0
            n_taken, bits = n_taken + 1, bits & (bits - uint64(1))
    sums[at(n_taken)], sums[at(n_taken + 1)] = running + ends[0], running + ends[0] + ends[1]
    bins[at(n_taken)] = last
    _unpack_all(sums[: 2 * (n_taken + 2)])
    return n_taken + 2
