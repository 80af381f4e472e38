"""Floats as integers of the same order.

Comparing keys instead of floats keeps subnormals distinct on a GPU, which flushes them, and gives NaN a
place in the order: last.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np


@cache
def key_dtype(value_dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{value_dtype.itemsize}")


def missing_key(dtype: np.dtype) -> int:
    return (1 << (8 * dtype.itemsize - 1)) - 1


@cache
def infinity_key(dtype: np.dtype) -> int:
    return np.array(np.inf, f"f{dtype.itemsize}").view(key_dtype(dtype)).item()


def to_keys(values: np.ndarray) -> np.ndarray:
    """C-ordered keys of float32 or float64 values. Both zeros get key 0."""
    bits = np.ascontiguousarray(values.view(key_dtype(values.dtype)))
    magnitude = bits & missing_key(bits.dtype)
    sign = bits >> (8 * bits.dtype.itemsize - 1)
    return np.where(magnitude > infinity_key(bits.dtype), missing_key(bits.dtype), (magnitude ^ sign) - sign)


def to_values(keys: np.ndarray) -> np.ndarray:
    """The float64 values of host keys."""
    return np.copysign(np.abs(keys).view(f"f{keys.itemsize}").astype(np.float64), keys)


def threshold_keys(thresholds: np.ndarray, value_dtype: np.dtype) -> np.ndarray:
    """The key of the largest `value_dtype` number that is at most each threshold."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(value_dtype)
    return to_keys(nearest) - (nearest > thresholds)


def widest(ranges: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """The lowest and the highest key in each cell, (2, n_cells), over several such ranges."""
    stacked = np.asarray(ranges)
    return np.stack([stacked[:, 0].min(axis=0), stacked[:, 1].max(axis=0)])
