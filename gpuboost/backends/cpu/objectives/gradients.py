"""Gradients of the losses, and their links. The twin of kernels/gradients.cu."""

import numpy as np

from gpuboost.backends.cpu.arithmetic import exp, log, sigmoid_pair
from gpuboost.backends.cpu.runtime.compiler import at, compiled, inlined, internal, use_widest_vectors
from gpuboost.backends.cpu.runtime.threads import parallel
from gpuboost.backends.layout import Loss, Targets

BLOCK_ROWS = 1024
_SMALLEST_STAT = 2.0**-100  # well above the subnormals, which a GPU would flush and a CPU would not
_LARGEST_STAT = 2.0**127
_LOGISTIC, _SOFTMAX = Loss.LOGISTIC.value, Loss.SOFTMAX.value


@inlined
def to_stat(value: float) -> np.float32:
    return np.float32(0.0 if abs(value) < _SMALLEST_STAT else min(max(value, -_LARGEST_STAT), _LARGEST_STAT))


@internal
def store_pairs(
    gradients: np.ndarray, hessians: np.ndarray, weights: np.ndarray, n_rows: int, pairs: np.ndarray
) -> None:
    use_widest_vectors()
    for i in range(len(weights)):
        gradients[i] *= weights[i]
        hessians[i] *= weights[i]
    for i in range(n_rows):
        pairs[at(2 * i)], pairs[at(2 * i + 1)] = to_stat(gradients[i]), to_stat(hessians[i])


@internal
def softmax(scores: np.ndarray, begin: int, n_rows: int, out: np.ndarray) -> None:
    """Put the class probabilities of a block of rows in the first rows of `out`, which has two to spare."""
    use_widest_vectors()
    n_classes = len(scores)
    top, total = out[n_classes], out[n_classes + 1]
    for i in range(n_rows):
        top[i], total[i] = -np.inf, 0.0
    for k in range(n_classes):
        for i in range(n_rows):
            top[i] = max(top[i], scores[k, at(begin + i)])
    for k in range(n_classes):
        for i in range(n_rows):
            out[k, i] = exp(scores[k, at(begin + i)] - top[i])
            total[i] += out[k, i]
    for k in range(n_classes):
        for i in range(n_rows):
            out[k, i] /= total[i]


@parallel
def compute_gradients(
    task: int, worker: int, loss: int, targets: Targets, stats: np.ndarray, scratch: np.ndarray
) -> None:
    """Fill `stats`, (n_outputs, 2 * n_rows). `scratch` is (n_workers, n_outputs + 2, BLOCK_ROWS)."""
    use_widest_vectors()
    begin = task * BLOCK_ROWS
    labels = targets.labels[begin : begin + BLOCK_ROWS]
    weights = targets.weights[begin : begin + BLOCK_ROWS]
    n_outputs, n_rows = len(stats), len(labels)
    if loss == _SOFTMAX:
        softmax(targets.scores, begin, n_rows, scratch[worker])
    gradients, hessians = scratch[worker, n_outputs], scratch[worker, n_outputs + 1]

    for k in range(n_outputs):
        scores = targets.scores[k, begin:]
        if loss == _SOFTMAX:
            for i in range(n_rows):
                # As in XGBoost from 3.5 on, the residual's size stands in for the hessian.
                residual = scratch[worker, k, i] - (1.0 if labels[i] == k else 0.0)
                gradients[i], hessians[i] = residual, abs(residual)
        elif loss == _LOGISTIC:
            for i in range(n_rows):
                q, p = sigmoid_pair(scores[i])
                gradients[i], hessians[i] = p - labels[i], p * q
        else:
            for i in range(n_rows):
                gradients[i], hessians[i] = scores[i] - labels[i], 1.0
        store_pairs(gradients, hessians, weights, n_rows, stats[k, 2 * begin :])


@parallel
def compute_probabilities(
    task: int, worker: int, loss: int, scores: np.ndarray, out: np.ndarray, scratch: np.ndarray
) -> None:
    begin = task * BLOCK_ROWS
    n_rows, block = min(BLOCK_ROWS, len(out) - begin), scratch[worker]
    if loss == _SOFTMAX:
        softmax(scores, begin, n_rows, block)
    else:
        for i in range(n_rows):
            block[0, i], block[1, i] = sigmoid_pair(scores[0, at(begin + i)])
    for k in range(out.shape[1]):
        for i in range(n_rows):
            out[at(begin + i), k] = block[k, i]


@compiled
def compute_sigmoids(values: np.ndarray, out: np.ndarray) -> None:
    use_widest_vectors()
    for i in range(len(values)):
        out[i] = sigmoid_pair(values[i])[1]


@compiled
def compute_logs(values: np.ndarray, out: np.ndarray) -> None:
    use_widest_vectors()
    for i in range(len(values)):
        out[i] = log(values[i])


@compiled
def compute_exps(values: np.ndarray, out: np.ndarray) -> None:
    use_widest_vectors()
    for i in range(len(values)):
        out[i] = exp(values[i])
