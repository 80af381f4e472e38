"""The best constant predictions, with the same bits on any machine."""

from collections.abc import Sequence

import numpy as np

from gpuboost.backends.arithmetic import host_log
from gpuboost.backends.communicator import ALONE, Communicator
from gpuboost.backends.keys import to_keys, to_values
from gpuboost.training.sums import to_fixed_point, weighted_mean

_RAREST_PRIOR = 1e-12


def label_quantiles(
    labels: np.ndarray, weights: np.ndarray | None, levels: Sequence[float], comm: Communicator
) -> np.ndarray:
    """For each level, the lowest label at or below which that share of the weight lies."""
    keys = to_keys(labels)
    if weights is None:
        ordered, running = np.sort(keys), np.arange(len(keys) + 1)
    else:
        order = keys.argsort()
        ordered, running = keys[order], np.append(0, to_fixed_point(weights, comm=comm)[0][order].cumsum())
    # Where a level falls between two rows, its rounding picks one. XGBoost's levels are float32.
    goals = np.array(levels, np.float32).astype(np.float64) * comm.allreduce(running[[-1]])
    low, high = (np.full(len(levels), end) for end in (comm.lowest(ordered[0]), comm.highest(ordered[-1])))
    while (low < high).any():  # by bisection, so that no peer needs another's labels
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        is_enough = comm.allreduce(running[np.searchsorted(ordered, middle, side="right")]) >= goals
        low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
    return to_values(high)


def mean_label(labels: np.ndarray, weights: np.ndarray | None, comm: Communicator = ALONE) -> float:
    # Measured from the lowest label, the mean of a constant is that constant, with no rounding to fit.
    lowest = comm.lowest(float(labels.min()))
    return lowest + weighted_mean(labels - lowest, weights, comm=comm)


def log_odds(positive: float, negative: float) -> float:
    return float(np.diff(host_log(np.maximum([negative, positive], _RAREST_PRIOR)))[0])


def label_log_odds(labels: np.ndarray, weights: np.ndarray | None, comm: Communicator = ALONE) -> float:
    return log_odds(weighted_mean(labels, weights, comm=comm), weighted_mean(1 - labels, weights, comm=comm))


def class_scores(
    labels: np.ndarray, weights: np.ndarray | None, n_classes: int, comm: Communicator = ALONE
) -> np.ndarray:
    """The logarithms of the classes' shares, centred."""
    totals = np.zeros(n_classes, np.int64)
    np.add.at(totals, labels.astype(np.intp), 1 if weights is None else to_fixed_point(weights, comm=comm)[0])
    totals = comm.allreduce(totals)
    logs = host_log(np.maximum(totals / totals.sum(), _RAREST_PRIOR))
    return logs - weighted_mean(logs, None)
