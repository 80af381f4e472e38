"""The fixed-point scale of each statistic. The twin of kernels/scales.cu; docs/design.md gives the rule."""

import numpy as np

from gpuboost.backends.cpu.arithmetic import bit_length, power_of_two
from gpuboost.backends.cpu.runtime.call_graph import is_recorded
from gpuboost.backends.cpu.runtime.compiler import at, atomic_add, compiled, inlined, internal
from gpuboost.backends.cpu.runtime.threads import even_tasks, parallel_for
from gpuboost.backends.layout import N_EXPONENTS, TreeBuffer

N_TALLIES = 4  # neighbouring rows count in different tallies, so that none waits for the one before
_CHUNK_ROWS = 16384
_EXPONENT_BIAS = 126  # a float32 with exponent field e is below 2 ** (e - 126)


@internal
def _count_chunk(
    task: int, worker: int, bits: np.ndarray, length: int, magnitudes: np.ndarray, scratch: np.ndarray
) -> None:
    n_outputs, n_stats = len(bits), bits.shape[2]
    tree, begin = task % n_outputs, task // n_outputs * length
    chunk, tallies = bits[tree, begin : begin + length], scratch[worker]
    for stat in range(n_stats):
        n_whole = len(chunk) // N_TALLIES
        for group in range(n_whole):
            for i in range(N_TALLIES):
                tallies[at(i * N_EXPONENTS + ((chunk[at(group * N_TALLIES + i), stat] >> 23) & 255))] += 1
        for row in range(n_whole * N_TALLIES, len(chunk)):
            tallies[(chunk[row, stat] >> 23) & 255] += 1
        for i in range(N_TALLIES * N_EXPONENTS):
            if tallies[i]:
                atomic_add(magnitudes[tree, stat], i % N_EXPONENTS, tallies[i])
                tallies[i] = 0


@compiled
def count_magnitudes(pool: np.ndarray, bits: np.ndarray, magnitudes: np.ndarray, scratch: np.ndarray) -> None:
    """`bits` is the statistics viewed as int32. `scratch` is (n_workers, N_TALLIES * N_EXPONENTS) zeros."""
    if is_recorded(pool):
        return
    n_chunks, length = even_tasks(pool, bits.shape[1], _CHUNK_ROWS)
    parallel_for(pool, len(bits) * n_chunks, _count_chunk, (bits, length, magnitudes, scratch))


@inlined
def _choose_shift(counts: np.ndarray, finest_shift: int) -> int:
    n_rows = 0
    for exponent in range(1, N_EXPONENTS):  # exponent 0 holds the zeros
        n_rows += counts[exponent]
    seen = low = high = heaviest = 0
    for exponent in range(1, N_EXPONENTS):
        low += 16 * seen < n_rows
        high += 16 * seen < 15 * n_rows
        if counts[exponent]:
            heaviest = max(heaviest, exponent + bit_length(counts[exponent]))
        seen += counts[exponent]
    wanted = max(max(32 - bit_length(n_rows), 16) - high, min(6 - low, finest_shift - _EXPONENT_BIAS))
    overflow_limit = 62 - 8 - heaviest  # 8 bits for adding up the totals of 256 exponents
    return min(max(min(wanted, overflow_limit) + _EXPONENT_BIAS, -126), 126)


@compiled
def choose_scales(pool: np.ndarray, buffer: TreeBuffer, finest_shift: int) -> None:
    if is_recorded(pool):
        return
    for index in range(buffer.n_outputs):
        tree = buffer.trees[index]
        for stat in range(buffer.magnitudes.shape[1]):
            counts = buffer.magnitudes[index, stat]
            shift = _choose_shift(counts, finest_shift)
            tree.scale[stat], tree.unit[stat] = power_of_two(shift), power_of_two(-shift)
            for exponent in range(N_EXPONENTS):
                counts[exponent] = 0
    buffer.cursor[0].n_rounds += 1
