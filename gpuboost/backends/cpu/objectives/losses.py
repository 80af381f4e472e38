"""Gradients of the less common losses, apart so that most fits need not compile them.

Their twins are in kernels/gradients.cu, with the reasons for each formula.
"""

import numpy as np

from gpuboost.backends.cpu.arithmetic import exp, log
from gpuboost.backends.cpu.objectives.gradients import BLOCK_ROWS, store_pairs
from gpuboost.backends.cpu.runtime.compiler import inlined, use_widest_vectors
from gpuboost.backends.cpu.runtime.threads import parallel
from gpuboost.backends.layout import Loss, Targets


@inlined
def _squared_log(score: float, label: float) -> tuple[float, float]:
    successor = max(score + 1.0, 1e-6)
    gap = log(successor / (label + 1.0))
    return gap / successor, max((1.0 - gap) / (successor * successor), 1e-6)


@inlined
def _pseudo_huber(residual: float, slope: float) -> tuple[float, float]:
    norm = np.sqrt(slope * slope + residual * residual)
    curvature = slope / norm if norm > 0.0 else 1.0
    return residual * curvature, curvature


@inlined
def _quantile(residual: float, spread: float, level: float) -> tuple[float, float]:
    x = abs(residual) / (0.04 * spread) if spread > 0.0 else 0.0
    decay = exp(-2.0 * x)
    tanh = (1.0 - decay) / (1.0 + decay)
    gradient = spread * (0.5 * (tanh if residual > 0.0 else -tanh) + (0.5 - level))
    return gradient, 12.5 * (max(tanh / x, 3e-4) if x > 1e-5 else 1.0)


@inlined
def _tweedie(score: float, label: float, power: float) -> tuple[float, float]:
    observed, expected = label * exp((1.0 - power) * score), exp((2.0 - power) * score)
    return expected - observed, (power * observed + (3.0 - power) * expected) * (1 / 3)


@inlined
def _hinge(score: float, label: float) -> tuple[float, float]:
    sign = 2.0 * label - 1.0
    is_inside = 1.0 if score * sign < 1.0 else 0.0
    return -sign * is_inside, is_inside


@parallel
def compute_gradients(
    task: int,
    worker: int,
    loss: int,
    targets: Targets,
    params: np.ndarray,
    stats: np.ndarray,
    room: np.ndarray,
) -> None:
    """As `gradients.compute_gradients`, for one output."""
    use_widest_vectors()
    begin = task * BLOCK_ROWS
    labels, scores = targets.labels[begin : begin + BLOCK_ROWS], targets.scores[0, begin:]
    gradients, hessians, n_rows = room[worker, 0], room[worker, 1], len(labels)
    first, second = params[0], params[1]
    if loss == Loss.SQUARED_LOG.value:
        for i in range(n_rows):
            gradients[i], hessians[i] = _squared_log(scores[i], labels[i])
    elif loss == Loss.PSEUDO_HUBER.value:
        for i in range(n_rows):
            gradients[i], hessians[i] = _pseudo_huber(scores[i] - labels[i], first)
    elif loss == Loss.QUANTILE.value:
        for i in range(n_rows):
            gradients[i], hessians[i] = _quantile(scores[i] - labels[i], first, second)
    elif loss == Loss.TWEEDIE.value:
        for i in range(n_rows):
            gradients[i], hessians[i] = _tweedie(scores[i], labels[i], first)
    else:
        for i in range(n_rows):
            gradients[i], hessians[i] = _hinge(scores[i], labels[i])
    weights = targets.weights[begin : begin + BLOCK_ROWS]
    store_pairs(gradients, hessians, weights, n_rows, stats[0, 2 * begin :])
