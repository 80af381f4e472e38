"""From a feature's histogram to its running gradients, followed by its running hessians.

Each function leaves the histogram all zero.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.accumulate import unpack
from gpuboost.backends.cpu.compiler import at, element_pointer, inlined, int64, uint64
from gpuboost.backends.cpu.vectors import load_vector, pick_lanes, splat, store_vector

_WORD, _LANES = ir.IntType(64), 8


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


@intrinsic
def _sum_whole_vectors(_: Any, cells: Any, gradients: Any, hessians: Any) -> Any:
    """`of_narrow` for as many cells as fill vectors. Returns their packed sum."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, index = ir.VectorType(_WORD, _LANES), cgutils.intp_t
        arrays = [
            context.make_array(array_type)(context, builder, array)
            for array_type, array in zip(signature.args, arguments, strict=True)
        ]
        carry, half = cgutils.alloca_once_value(builder, kind(None)), splat(builder, _WORD(32), _LANES)
        stop = builder.and_(arrays[1].nitems, index(-_LANES))
        with cgutils.for_range_slice(builder, index(0), stop, index(_LANES)) as (first, _):
            pointers = [builder.gep(array.data, [first]) for array in arrays]
            own = load_vector(builder, pointers[0], kind)
            for step in (1, 2, 4):
                own = builder.add(
                    own, pick_lanes(builder, kind(None), own, range(_LANES - step, 2 * _LANES - step))
                )
            before = builder.load(carry)
            builder.store(builder.add(before, pick_lanes(builder, own, own, [_LANES - 1] * _LANES)), carry)
            running = builder.add(before, own)
            low = builder.ashr(builder.shl(running, half), half)
            high = builder.ashr(builder.sub(running, low), half)
            for pointer, vector in zip(pointers, (kind(None), low, high), strict=True):
                store_vector(builder, pointer, vector)
        return builder.extract_element(builder.load(carry), index(0))

    return types.int64(cells, gradients, hessians), generate


@inlined
def of_narrow(cells: np.ndarray, sums: np.ndarray) -> None:
    n_cells = len(sums) // 2
    running = _sum_whole_vectors(cells, sums[:n_cells], sums[n_cells:])
    for cell in range(n_cells & -_LANES, n_cells):
        running += cells[at(cell)]
        (sums[at(cell)], sums[at(n_cells + cell)]), cells[at(cell)] = unpack(running), 0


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
    for cell in range(n_taken + 2):
        sums[at(cell)], sums[at(n_taken + 2 + cell)] = unpack(sums[at(cell)])
    return n_taken + 2
