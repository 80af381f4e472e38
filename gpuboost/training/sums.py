"""Sums of floats that come out the same on any device and in any order."""

import math
from types import ModuleType

import numpy as np

from gpuboost.backends.fixed_point import fixed_point_scale
from gpuboost.backends.layout import Array
from gpuboost.backends.peers import ALONE, Peers


def to_fixed_point(values: Array, xp: ModuleType = np, peers: Peers = ALONE) -> tuple[Array, float]:
    """int64 values whose sum cannot overflow, and what 1 is worth in them."""
    sizes, counts = zip(
        *peers.gather((max(float(values.max()), -float(values.min())), len(values))), strict=True
    )
    largest = max(sizes)
    if not math.isfinite(largest):
        raise OverflowError("Training diverged: a score is no longer finite. Lower learning_rate.")
    scale = float(fixed_point_scale(largest, sum(counts)))
    return xp.rint(values * scale).astype(np.int64), 1 / scale


def fixed_sum(values: np.ndarray, peers: Peers = ALONE) -> float:
    integers, unit = to_fixed_point(values, np, peers)
    return sum(peers.gather(int(integers.sum()))) * unit


def total_weight(weights: np.ndarray | None, n_rows: int, peers: Peers) -> float:
    return float(sum(peers.gather(n_rows))) if weights is None else fixed_sum(weights, peers)


def weighted_mean(values: np.ndarray, weights: np.ndarray | None, peers: Peers = ALONE) -> float:
    if weights is None:
        return fixed_sum(values, peers) / total_weight(None, len(values), peers)
    return fixed_sum(values * weights, peers) / fixed_sum(weights, peers)
