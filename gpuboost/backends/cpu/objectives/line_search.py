"""Sums and quantiles over the leaves of a tree. The twin of kernels/line_search.cu."""

import numpy as np

from gpuboost.backends.cpu.arithmetic import bit_length
from gpuboost.backends.cpu.runtime.compiler import at, compiled, inlined, int64, internal, uint64
from gpuboost.backends.cpu.runtime.threads import parallel, parallel_for
from gpuboost.backends.gbdt import GbdtLoss

MAX_DIGIT_BITS = 11
_HUBER, _EXPONENTIAL = GbdtLoss.HUBER.value, GbdtLoss.EXPONENTIAL.value
_MOST_TASKS = 256


@inlined
def _bits(value: float) -> int:
    return int64(np.float64(value).view(np.int64))


@parallel
def total_leaves(
    part: int,
    worker: int,
    loss: int,
    delta: float,
    values: np.ndarray,
    leaves: np.ndarray,
    weights: np.ndarray,
    medians: np.ndarray,
    scales: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Each leaf's curvature from gradients, or its clipped deviation from residuals, by part of the rows.

    Without `scales`, the bits of the leaf's largest term take the place of its sum.
    """
    own, n_rows = totals[part], len(leaves)
    for row in range(at(n_rows * part // len(totals)), at(n_rows * (part + 1) // len(totals))):
        leaf, term = at(leaves[row]), abs(values[row])
        if loss == _HUBER:
            term = min(max(values[row] - medians[leaf], -delta), delta)
        elif loss != _EXPONENTIAL:
            term *= 1.0 - term
        if len(weights):
            term *= weights[row]
        if len(scales):
            own[leaf] += int64(np.rint(term * scales[leaf]))
        elif _bits(abs(term)) > own[leaf]:
            own[leaf] = _bits(abs(term))


@inlined
def _ordered(bits: int) -> int:
    """A float's bits as an integer of the same order, and back."""
    return bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)


@internal
def _select_groups(
    task: int,
    worker: int,
    level: float,
    ranked: np.ndarray,
    ends: np.ndarray,
    histograms: np.ndarray,
    out: np.ndarray,
) -> None:
    """Keep the keys that have the wanted one's leading digit, until all are equal."""
    histogram = histograms[worker]
    for group in range(task, len(out), _MOST_TASKS):
        keys, weights = ranked[0, ends[group] : ends[group + 1]], ranked[1, ends[group] :]
        n, total = len(keys), 0
        for i in range(n):
            total += weights[i]
        wanted = max(min(int64(np.ceil(level * total)), total), 1)
        while n:
            low = high = keys[0]
            for i in range(n):
                low, high = min(low, keys[i]), max(high, keys[i])
            if low == high:
                out[group] = int64(_ordered(low)).view(np.float64)
                break
            bits = min(bit_length(n), MAX_DIGIT_BITS)
            shift = uint64(max(bit_length(uint64(high) - uint64(low)) - bits, 0))
            for digit in range(1 << bits):
                histogram[digit] = 0
            for i in range(n):
                histogram[(uint64(keys[i]) - uint64(low)) >> shift] += weights[i]
            digit, n_kept = 0, 0
            while histogram[digit] < wanted:
                wanted, digit = wanted - histogram[digit], digit + 1
            for i in range(n):
                if (uint64(keys[i]) - uint64(low)) >> shift == uint64(digit):
                    keys[n_kept], weights[n_kept], n_kept = keys[i], weights[i], n_kept + 1
            n = n_kept


@compiled
def select(
    pool: np.ndarray,
    residuals: np.ndarray,
    leaves: np.ndarray,
    weights: np.ndarray,
    bag: np.ndarray,
    weight_scale: float,
    level: float,
    ranked: np.ndarray,
    ends: np.ndarray,
    histograms: np.ndarray,
    out: np.ndarray,
) -> None:
    """A quantile of each leaf's residuals in the bag or, without `leaves`, of the sizes of them all.

    `ranked` is room for the keys and weights, leaf by leaf. `ends` holds two more zeros than there are nodes.
    """
    for row in range(len(leaves)):
        ends[at(leaves[row] + 2)] += 1
    for group in range(len(out)):
        ends[group + 2] += ends[group + 1]
    for row in range(len(residuals)):
        group, value = (at(leaves[row] + 1), residuals[row]) if len(leaves) else (at(1), abs(residuals[row]))
        place, ends[group] = at(ends[group]), ends[group] + 1
        weight = max(int64(np.rint(weights[row] * weight_scale)), 1) if len(weights) else 1
        ranked[0, place] = _ordered(_bits(value))
        ranked[1, place] = weight * (bag[row] != 0) if len(bag) else weight
    parallel_for(pool, min(len(out), _MOST_TASKS), _select_groups, (level, ranked, ends, histograms, out))
