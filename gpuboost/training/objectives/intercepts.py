"""The best constant predictions, with the same bits on any machine."""

from collections.abc import Sequence

import numpy as np

from gpuboost.backends import open_backend
from gpuboost.training.sums import to_fixed_point, weighted_mean

_RAREST_PRIOR = 1e-12


def host_log(values: np.ndarray) -> np.ndarray:
    # NumPy's logarithm differs in the last bit from one machine to another.
    with open_backend("cpu", n_jobs=1, n_cells=len(values)) as backend:
        return backend.log(np.ascontiguousarray(values, np.float64))


def host_exp(values: np.ndarray) -> np.ndarray:
    with open_backend("cpu", n_jobs=1, n_cells=len(values)) as backend:
        return backend.exp(np.ascontiguousarray(values, np.float64))


def label_quantiles(labels: np.ndarray, weights: np.ndarray | None, levels: Sequence[float]) -> np.ndarray:
    """For each level, the lowest label at or below which that share of the weight lies."""
    if weights is None:
        ordered, running = np.sort(labels), np.arange(1, len(labels) + 1)
    else:
        order = labels.argsort()
        ordered, running = labels[order], to_fixed_point(weights)[0][order].cumsum()
    # Where a level falls between two rows, its rounding picks one. XGBoost's levels are float32.
    shares = np.array(levels, np.float32).astype(np.float64)
    return ordered[np.searchsorted(running, shares * running[-1])] + 0.0


def mean_label(labels: np.ndarray, weights: np.ndarray | None) -> float:
    # Measured from the lowest label, the mean of a constant is that constant, with no rounding to fit.
    lowest = float(labels.min())
    return lowest + weighted_mean(labels - lowest, weights)


def log_odds(positive: float, negative: float) -> float:
    return float(np.diff(host_log(np.maximum([negative, positive], _RAREST_PRIOR)))[0])


def label_log_odds(labels: np.ndarray, weights: np.ndarray | None) -> float:
    return log_odds(weighted_mean(labels, weights), weighted_mean(1 - labels, weights))


def class_scores(labels: np.ndarray, weights: np.ndarray | None, n_classes: int) -> np.ndarray:
    """The logarithms of the classes' shares, centred."""
    totals = np.zeros(n_classes, np.int64)
    np.add.at(totals, labels.astype(np.intp), 1 if weights is None else to_fixed_point(weights)[0])
    logs = host_log(np.maximum(totals / totals.sum(), _RAREST_PRIOR))
    return logs - weighted_mean(logs, None)
