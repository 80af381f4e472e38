"""Sums of floats that come out the same on any device and in any order."""

import math
from types import ModuleType

import numpy as np

from gpuboost.backends.arithmetic import fixed_point_scale
from gpuboost.backends.communicator import ALONE, Communicator
from gpuboost.backends.layout import Array


def to_fixed_point(values: Array, xp: ModuleType = np, comm: Communicator = ALONE) -> tuple[Array, float]:
    """int64 values whose sum cannot overflow, and what 1 is worth in them."""
    sizes, counts = zip(
        *comm.allgather((max(float(values.max()), -float(values.min())), len(values))), strict=True
    )
    largest = max(sizes)
    if not math.isfinite(largest):
        raise OverflowError("Training diverged: a score is no longer finite. Lower learning_rate.")
    scale = float(fixed_point_scale(largest, sum(counts)))
    return xp.rint(values * scale).astype(np.int64), 1 / scale


def fixed_sum(values: np.ndarray, comm: Communicator = ALONE) -> float:
    integers, unit = to_fixed_point(values, np, comm)
    return sum(comm.allgather(int(integers.sum()))) * unit


def total_weight(weights: np.ndarray | None, n_rows: int, comm: Communicator) -> float:
    return float(sum(comm.allgather(n_rows))) if weights is None else fixed_sum(weights, comm)


def weighted_mean(values: np.ndarray, weights: np.ndarray | None, comm: Communicator = ALONE) -> float:
    if weights is None:
        return fixed_sum(values, comm) / total_weight(None, len(values), comm)
    return fixed_sum(values * weights, comm) / fixed_sum(weights, comm)
