"""Sums of floats that come out the same on any device and in any order."""

import math
from types import ModuleType

import numpy as np

from gpuboost.backends.layout import Array


def to_fixed_point(values: Array, xp: ModuleType = np) -> tuple[Array, float]:
    """int64 values whose sum cannot overflow, and what 1 is worth in them."""
    largest = max(float(values.max()), -float(values.min()))
    if not math.isfinite(largest):
        raise OverflowError("Training diverged: a score is no longer finite. Lower learning_rate.")
    shift = min(62 - len(values).bit_length() - math.frexp(largest)[1], 1000)
    return xp.rint(values * 2.0**shift).astype(np.int64), 2.0**-shift


def fixed_sum(values: Array, xp: ModuleType = np) -> float:
    integers, unit = to_fixed_point(values, xp)
    return int(integers.sum()) * unit


def weighted_mean(values: Array, weights: Array | None, xp: ModuleType = np) -> float:
    if weights is None:
        return fixed_sum(values, xp) / len(values)
    return fixed_sum(values * weights, xp) / fixed_sum(weights, xp)
