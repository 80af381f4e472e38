"""Sums of errors, in a fixed order. The twin of kernels/measures.cu."""

import numpy as np

from gpuboost.backends.cpu.arithmetic import exp, log
from gpuboost.backends.cpu.runtime.compiler import at, compiled, inlined, internal, use_widest_vectors
from gpuboost.backends.cpu.runtime.threads import parallel_for
from gpuboost.backends.layout import Targets
from gpuboost.backends.objectives import BLOCK_ROWS, LANES, Measure

_SMALLEST_PROBABILITY, _SMALLEST_MEAN, _SMALLEST_SUCCESSOR = 1e-16, 1e-100, 1e-6


@inlined
def _log_loss(label: float, prediction: float) -> float:
    of_one = log(max(prediction, _SMALLEST_PROBABILITY))
    return -label * of_one - (1.0 - label) * log(max(1.0 - prediction, _SMALLEST_PROBABILITY))


@inlined
def _tweedie(label: float, prediction: float, power: float) -> float:
    mean = max(prediction, _SMALLEST_MEAN)
    return exp((1.0 - power) * log(mean)) * (mean / (2.0 - power) - label / (1.0 - power))


@internal
def _errors(measure: int, parameter: float, y: np.ndarray, p: np.ndarray, out: np.ndarray) -> None:
    """Each measure has a loop of its own, so that it is vectorised."""
    use_widest_vectors()
    n = len(y)
    if measure == Measure.SQUARED.value:
        for i in range(n):
            out[i] = (p[i] - y[i]) * (p[i] - y[i])
    elif measure == Measure.SQUARED_LOG.value:
        for i in range(n):
            gap = log(max(1.0 + p[i], _SMALLEST_SUCCESSOR) / (1.0 + y[i]))
            out[i] = gap * gap
    elif measure == Measure.ABSOLUTE.value:
        for i in range(n):
            out[i] = abs(p[i] - y[i])
    elif measure == Measure.ROOT_ABSOLUTE.value:
        for i in range(n):
            out[i] = np.sqrt(abs(p[i] - y[i]))
    elif measure == Measure.RELATIVE.value:
        for i in range(n):
            out[i] = abs((p[i] - y[i]) / y[i])
    elif measure == Measure.PSEUDO_HUBER.value:
        for i in range(n):
            square = (p[i] - y[i]) * (p[i] - y[i])
            out[i] = square / (np.sqrt(1.0 + square / (parameter * parameter)) + 1.0)
    elif measure == Measure.PINBALL.value:
        for i in range(n):
            out[i] = (p[i] - y[i]) * (1.0 - parameter if p[i] > y[i] else -parameter)
    elif measure == Measure.LOG_LOSS.value:
        for i in range(n):
            out[i] = _log_loss(y[i], p[i])
    elif measure == Measure.MISCLASSIFIED.value:
        for i in range(n):
            out[i] = 1.0 - y[i] if p[i] > parameter else y[i]
    elif measure == Measure.POISSON.value:
        for i in range(n):
            mean = max(p[i], _SMALLEST_PROBABILITY)
            out[i] = mean - y[i] * log(mean)
    elif measure == Measure.GAMMA.value:
        for i in range(n):
            mean = max(p[i], _SMALLEST_MEAN)
            out[i] = y[i] / mean + log(mean)
    elif measure == Measure.TWEEDIE.value:
        for i in range(n):
            out[i] = _tweedie(y[i], p[i], parameter)
    else:
        for i in range(n):
            out[i] = p[i]


@internal
def _total_block(
    task: int,
    worker: int,
    measure: int,
    parameter: float,
    targets: Targets,
    out: np.ndarray,
    room: np.ndarray,
) -> None:
    use_widest_vectors()
    begin, terms = task * BLOCK_ROWS, room[worker]
    labels, weights = targets.labels[begin : begin + BLOCK_ROWS], targets.weights[begin : begin + BLOCK_ROWS]
    _errors(measure, parameter, labels, targets.scores[begin:], terms)
    for i in range(len(weights)):
        terms[i] *= weights[i]
    for i in range(len(labels), BLOCK_ROWS):
        terms[at(i)] = 0.0
    for turn in range(1, BLOCK_ROWS // LANES):
        for lane in range(LANES):
            terms[lane] += terms[at(turn * LANES + lane)]
    half = LANES // 2
    while half:
        for lane in range(half):
            terms[lane] += terms[at(lane + half)]
        half //= 2
    out[task] = terms[0]


@compiled
def total_blocks(
    pool: np.ndarray,
    measure: int,
    parameter: float,
    targets: Targets,
    totals: np.ndarray,
    room: np.ndarray,
    out: np.ndarray,
) -> None:
    """`room` is (n_workers, BLOCK_ROWS). Unless `out` is empty, the `totals` are added up into it."""
    n = -(-len(targets.labels) // BLOCK_ROWS)
    parallel_for(pool, n, _total_block, (measure, parameter, targets, totals, room))
    if len(out):
        while n > 1:
            of_blocks, n = Targets(totals[:n], totals[:0], totals), -(-n // BLOCK_ROWS)
            for block in range(n):
                _total_block(block, 0, Measure.PREDICTION.value, 0.0, of_blocks, totals, room)
        out[0] = totals[0]
