"""Coordinate descent, and the scores of a linear model. The twin of kernels/linear.cu."""

import numpy as np

from gpuboost.backends.cpu.memory import CpuArrays
from gpuboost.backends.cpu.runtime.compiler import at, compiled, inlined, int64, internal
from gpuboost.backends.cpu.runtime.threads import parallel, parallel_for
from gpuboost.backends.linear import LEAST_CURVATURE, Descent, Linear, Lines

_PIECE = 8192  # values of a column; pieces are summed apart, so the number of threads cannot matter
_BLOCK_ROWS = 1024


@inlined
def _present(value: float) -> float:
    return value if value == value else 0.0


@internal
def _sum_range(columns: Lines, descent: Descent, column: int, begin: int, end: int) -> tuple[float, float]:
    """The loss's slope and curvature along part of a column. Rows of negative hessian do not count."""
    slope, curvature, first, is_dense = 0.0, 0.0, columns.starts[column], len(columns.places) == 0
    for i in range(begin, end):
        row = at(i - first if is_dense else columns.places[at(i)])
        hessian = descent.stats[row, 1]
        value = 0.0 if hessian < 0 else _present(columns.values[at(i)])
        slope += (descent.stats[row, 0] + hessian * descent.moves[row]) * value
        curvature += hessian * value * value
    return slope, curvature


@inlined
def _step(columns: Lines, descent: Descent, column: int, slope: float, curvature: float) -> float:
    """To the penalised minimum along a column, or to a weight of 0 if that lies on the way."""
    if curvature < LEAST_CURVATURE:
        return 0.0
    if column == columns.n_lines - 1:
        return -slope / curvature
    weight = descent.weights[column]
    slope, curvature = slope + descent.l2 * weight, curvature + descent.l2
    if weight - slope / curvature >= 0:
        return max(-(slope + descent.l1) / curvature, -weight)
    return min(-(slope - descent.l1) / curvature, -weight)


@inlined
def _piece(columns: Lines, column: int, task: int) -> tuple[int, int]:
    begin = columns.starts[column] + task * _PIECE
    return begin, min(begin + _PIECE, columns.starts[column + 1])


@internal
def _sum_piece(
    task: int, worker: int, columns: Lines, descent: Descent, column: int, sums: np.ndarray
) -> None:
    begin, end = _piece(columns, column, task)
    sums[task, 0], sums[task, 1] = _sum_range(columns, descent, column, begin, end)


@internal
def _move_piece(task: int, worker: int, columns: Lines, moves: np.ndarray, column: int, step: float) -> None:
    begin, end = _piece(columns, column, task)
    if len(columns.places):
        for i in range(begin, end):
            moves[at(columns.places[at(i)])] += step * _present(columns.values[at(i)])
    else:
        values, piece = columns.values[begin:end], moves[task * _PIECE :]
        for i in range(len(values)):
            piece[i] += step * _present(values[i])


@compiled
def _descend(pool: np.ndarray, columns: Lines, descent: Descent, order: np.ndarray, sums: np.ndarray) -> None:
    """`sums` has a pair for each piece of the longest column."""
    for column in order:
        n_pieces = -(-columns.sizes[column] // _PIECE)
        if n_pieces > 1:
            parallel_for(pool, n_pieces, _sum_piece, (columns, descent, column, sums))
        else:
            _sum_piece(int64(0), int64(0), columns, descent, column, sums)
        slope, curvature = 0.0, 0.0
        for piece in range(n_pieces):
            slope, curvature = slope + sums[piece, 0], curvature + sums[piece, 1]
        step = descent.learning_rate * _step(columns, descent, column, slope, curvature)
        descent.weights[column] += step
        if step != 0 and n_pieces > 1:
            parallel_for(pool, n_pieces, _move_piece, (columns, descent.moves, column, step))
        elif step != 0:
            _move_piece(int64(0), int64(0), columns, descent.moves, column, step)


@parallel
def _propose_step(column: int, worker: int, columns: Lines, descent: Descent, steps: np.ndarray) -> None:
    slope, curvature = _sum_range(
        columns, descent, column, columns.starts[column], columns.starts[column + 1]
    )
    steps[column] = _step(columns, descent, column, slope, curvature)


@parallel
def _add_products(task: int, worker: int, rows: Lines, weights: np.ndarray, scores: np.ndarray) -> None:
    is_dense = len(rows.places) == 0
    for row in range(task * _BLOCK_ROWS, min((task + 1) * _BLOCK_ROWS, rows.n_lines)):
        first = rows.starts[row]
        for output in range(len(weights)):
            total = 0.0
            for i in range(first, rows.starts[row + 1]):
                column = at(i - first if is_dense else rows.places[at(i)])
                total += weights[output, column] * _present(rows.values[at(i)])
            scores[output, row] += total + weights[output, -1]


class CpuLinear(Linear, CpuArrays):
    def descend(self, columns: Lines, descent: Descent, order: np.ndarray) -> None:
        sums = np.empty((len(descent.moves) // _PIECE + 1, 2))
        self._pool.run(_descend, columns, descent, order, sums)

    def propose_steps(self, columns: Lines, descent: Descent) -> np.ndarray:
        steps = np.empty(columns.n_lines - 1)
        self._pool.for_each(_propose_step, len(steps), columns, descent, steps)
        return steps

    def add_products(self, rows: Lines, weights: np.ndarray, scores: np.ndarray) -> None:
        self._pool.for_each(_add_products, -(-rows.n_lines // _BLOCK_ROWS), rows, weights, scores)
